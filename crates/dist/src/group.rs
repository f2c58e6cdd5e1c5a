//! The group and its collectives.

use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use nhop_cuda::{Span, Stream};
use nhop_launch::Rank;
use nhop_torch::TorchError;
use nhop_torch::c10d::{Gloo, Work};
use nhop_torch::tch::Tensor;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::gpu_waits::GpuWaits;
use crate::heartbeat::Heartbeat;
use crate::nccl::{Communicator, Library};
use crate::rendezvous::{self, Meeting};
use crate::stall::{Progress, StageGuard, WORD_SPREADS, await_stall};
use crate::{DistError, LIVE_DEADLINE};

/// The least time that ranks on one host are given to start.
const START_DEADLINE: Duration = Duration::from_secs(60);

/// The ranks of a job, as one of them sees it. Clones are the same group, for any thread.
#[derive(Clone, Debug)]
pub struct Group {
    rank: usize,
    size: usize,
    /// Each rank's host.
    hosts: Arc<[usize]>,
    peers: Arc<Mutex<Option<Peers>>>,
    pub(crate) progress: Arc<Progress>,
}

#[derive(Debug)]
struct Peers {
    /// Dropped only by [`Group::leave`]: after a failure, dropping it would wait for the dead.
    gloo: ManuallyDrop<Gloo>,
    heartbeat: Heartbeat,
    lost: bool,
    is_cause_known: bool,
    has_nccl_failed: bool,
    nccl: Option<Communicator>,
    gpu_waits: Option<GpuWaits>,
}

impl Peers {
    fn note(&mut self, error: &DistError) {
        self.is_cause_known = matches!(error, DistError::Silent { .. });
        self.has_nccl_failed = matches!(error, DistError::Nccl(_));
        self.lost = self.is_cause_known
            || matches!(
                error,
                DistError::LostPeer(_) | DistError::Nccl(_) | DistError::Failed { .. }
            );
    }

    /// Runs `work` on the communicator, and aborts that if it fails, which ends its kernels.
    fn on_gpus(
        &mut self,
        work: impl FnOnce(&mut Communicator, &Heartbeat) -> Result<(), DistError>,
    ) -> Result<(), DistError> {
        let communicator = self
            .nccl
            .as_mut()
            .ok_or_else(|| DistError::Nccl("the GPUs are not connected".into()))?;
        work(communicator, &self.heartbeat).inspect_err(|error| {
            self.note(error);
            self.nccl = None;
        })
    }

    /// As [`on_gpus`](Self::on_gpus), for `work` that queues a collective, on the usual stream or on `stream`.
    fn queue_on_gpus(
        &mut self,
        stream: Option<&Stream>,
        work: impl FnOnce(&mut Communicator, &Heartbeat) -> Result<(), DistError>,
    ) -> Result<(), DistError> {
        match self.gpu_waits.clone() {
            Some(gpu_waits) => gpu_waits.on(stream).around(|| self.on_gpus(work)),
            None => self.on_gpus(work),
        }
    }

    fn finish(
        &mut self,
        start: impl FnOnce(&Gloo) -> Result<Work, TorchError>,
    ) -> Result<(), DistError> {
        let work = start(&self.gloo)?;
        let waited = self
            .heartbeat
            .wait_on_host(|patience| work.wait(patience).map_err(DistError::LostPeer));
        waited.inspect_err(|error| self.note(error))
    }
}

impl Group {
    /// The group of a process that works alone. Its collectives do nothing.
    pub fn single() -> Self {
        Self {
            rank: 0,
            size: 1,
            hosts: [0].into(),
            peers: Arc::default(),
            progress: Arc::default(),
        }
    }

    /// Meets the other ranks. They have `timeout` to arrive, and from then on one that is silent for so long
    /// is taken for dead. Connections use the interface that leads to the rendezvous, or `GLOO_SOCKET_IFNAME`.
    pub fn join(rank: &Rank, timeout: Duration) -> Result<Self, DistError> {
        if rank.count() == 1 {
            return Ok(Self::single());
        }
        let patience =
            timeout.max(if rank.is_watched() { START_DEADLINE } else { START_DEADLINE / 10 });
        let Meeting { stores: [store, for_heartbeat], rank, hosts, address } =
            rendezvous::meet(rank, patience)?;
        let (size, hosts, (sender, receiver)) =
            (hosts.len(), Arc::<[_]>::from(hosts), mpsc::channel());
        let progress = Arc::<Progress>::default();
        let heartbeat =
            Heartbeat::start(for_heartbeat, rank, Arc::clone(&hosts), timeout, &progress)?;
        // On a thread of its own, because Gloo would wait for a dead rank until its own, far deadline.
        let connect = move || {
            let interface = std::env::var("GLOO_SOCKET_IFNAME").ok();
            drop(
                sender.send(
                    Gloo::connect(
                        &store,
                        rank,
                        size,
                        (interface.as_deref(), address),
                        LIVE_DEADLINE,
                    )
                    .map(ManuallyDrop::new),
                ),
            );
        };
        thread::Builder::new().name("connect".into()).spawn(connect).map_err(DistError::Spawn)?;
        let (mut gloo, start) = (None, Instant::now());
        heartbeat.wait(|period| {
            gloo = receiver.recv_timeout(period).ok();
            Ok(gloo.is_some() || start.elapsed() > patience.max(2 * timeout))
        })?;
        let what = "the ranks met, but cannot connect to each other; open all ports between the hosts, set GLOO_SOCKET_IFNAME".into();
        let gloo =
            gloo.ok_or(DistError::Absent { what, patience })?.map_err(DistError::LostPeer)?;
        Ok(Self {
            rank,
            size,
            hosts,
            peers: Arc::new(Mutex::new(Some(Peers {
                gloo,
                heartbeat,
                lost: false,
                is_cause_known: false,
                has_nccl_failed: false,
                nccl: None,
                gpu_waits: None,
            }))),
            progress,
        })
    }

    fn peers(&self) -> MutexGuard<'_, Option<Peers>> {
        self.peers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with_peers(
        &self,
        work: impl FnOnce(&mut Peers) -> Result<(), DistError>,
    ) -> Result<(), DistError> {
        self.peers().as_mut().map_or(Ok(()), work)
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    fn local_ranks(&self) -> impl Iterator<Item = usize> {
        (0..self.size).filter(|&rank| self.hosts[rank] == self.hosts[self.rank])
    }

    /// The number of ranks on this host.
    pub fn local_size(&self) -> usize {
        self.local_ranks().count()
    }

    /// The first rank on this host.
    pub fn local_leader(&self) -> usize {
        self.local_ranks().next().unwrap_or(self.rank)
    }

    /// Tells the other ranks why this one is about to exit, and whether a restart would fail too.
    pub fn announce_failure(&self, cause: &str, is_final: bool) {
        self.peers()
            .iter()
            .for_each(|peers| peers.heartbeat.announce((self.rank, cause.into(), is_final)));
    }

    /// Once a peer is lost, takes a few seconds to find the first cause, unless the error has named it.
    pub fn diagnose(&self) -> Option<DistError> {
        self.peers().as_ref().filter(|peers| !peers.is_cause_known)?.heartbeat.diagnose()
    }

    /// Whether this rank's failure probably echoes another's.
    pub fn has_lost_a_peer(&self) -> bool {
        self.peers().as_ref().is_some_and(|peers| peers.lost)
    }

    /// Whether NCCL reported that loss. Its error may then be the first cause, and not an echo.
    pub fn has_nccl_failed(&self) -> bool {
        self.peers().as_ref().is_some_and(|peers| peers.has_nccl_failed)
    }

    /// Replaces the CPU tensor `tensor` by its sum over all ranks. Every rank gets the same bits.
    pub fn sum(&self, tensor: &mut Tensor) -> Result<(), DistError> {
        self.with_peers(|peers| peers.finish(|gloo| gloo.sum(tensor)))
    }

    /// Replaces `tensor` by that of rank `root`.
    pub fn broadcast(&self, tensor: &mut Tensor, root: usize) -> Result<(), DistError> {
        self.with_peers(|peers| peers.finish(|gloo| gloo.broadcast(tensor, root)))
    }

    /// Sends each rank in turn its count in `sent` of the rows of the CPU tensor `rows`. Returns the
    /// rows that they send, of which there must be `received`.
    pub fn all_to_all(
        &self,
        rows: &Tensor,
        sent: &[usize],
        received: &[usize],
    ) -> Result<Tensor, DistError> {
        if self.size == 1 {
            return Ok(rows.shallow_clone());
        }
        let mut shape = rows.size();
        shape.iter_mut().take(1).for_each(|rows| *rows = received.iter().sum::<usize>() as i64);
        let rows = rows.f_contiguous().map_err(TorchError::from)?;
        let mut result =
            rows.f_new_empty(shape, (rows.kind(), rows.device())).map_err(TorchError::from)?;
        self.with_peers(|peers| {
            peers.finish(|gloo| gloo.all_to_all((&rows, sent), (&mut result, received)))
        })?;
        Ok(result)
    }

    /// Sends each rank in turn its count in `sent` of `ids`. Returns what they send, and how many each.
    pub fn trade(&self, ids: &[u32], sent: &[usize]) -> Result<(Vec<u32>, Vec<usize>), DistError> {
        let swap = |ids: &[u32], sent: &[usize], received: &[usize]| {
            let ids =
                Tensor::f_from_slice::<i32>(bytemuck::cast_slice(ids)).map_err(TorchError::from)?;
            let ids = Vec::<i32>::try_from(self.all_to_all(&ids, sent, received)?)
                .map_err(TorchError::from)?;
            Ok::<Vec<u32>, DistError>(bytemuck::cast_vec(ids))
        };
        let (counts, ones) =
            (Vec::from_iter(sent.iter().map(|&count| count as u32)), vec![1; self.size]);
        let received =
            Vec::from_iter(swap(&counts, &ones, &ones)?.into_iter().map(|count| count as usize));
        Ok((swap(ids, sent, &received)?, received))
    }

    /// Each rank's `value`.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>, DistError> {
        let mut text = serde_json::to_vec(value)?;
        text.resize(text.len().next_multiple_of(4), b' ');
        let words = bytemuck::pod_collect_to_vec::<u8, u32>(&text);
        let (all, counts) = self.trade(&words.repeat(self.size), &vec![words.len(); self.size])?;
        let mut rest = bytemuck::cast_slice::<_, u8>(&all);
        counts
            .into_iter()
            .map(|count| {
                Ok(serde_json::from_slice(rest.split_off(..4 * count).unwrap_or_default())?)
            })
            .collect()
    }

    /// Queues sending `from[i]` to rank `i`, and receiving `to[i]` from it.
    ///
    /// # Safety
    /// The spans must be on this rank's GPU, and stay valid until the exchange has run.
    pub unsafe fn all_to_all_on_gpu(&self, from: &[Span], to: &[Span]) -> Result<(), DistError> {
        self.with_peers(|peers| {
            // SAFETY: guaranteed by the caller.
            peers.queue_on_gpus(None, |communicator, heartbeat| unsafe {
                communicator.exchange(from, to, heartbeat)
            })
        })
    }

    /// Connects the ranks' GPUs by NCCL, for [`sum_on_gpu`](Self::sum_on_gpu) on `stream`.
    pub fn connect_gpus(&self, stream: &Stream) -> Result<(), DistError> {
        if self.size == 1 {
            return Ok(());
        }
        let library = Library::load()?;
        let mut id = if self.rank == 0 { library.unique_id()? } else { [0; 128] };
        let mut shared = Tensor::f_from_slice(&id).map_err(TorchError::from)?;
        self.broadcast(&mut shared, 0)?;
        shared.f_copy_data(&mut id, 128).map_err(TorchError::from)?;
        self.with_peers(|peers| {
            peers.nccl = Some(Communicator::start(library, id, self.rank, self.size, stream)?);
            peers.gpu_waits = Some(GpuWaits::start(stream, Arc::clone(&self.progress))?);
            peers.on_gpus(|communicator, heartbeat| communicator.settle(heartbeat))
        })
    }

    /// Queues replacing the `f32` values in `span` by their sum over all ranks. The host waits only
    /// for sums queued earlier, and only if it has run ahead.
    ///
    /// # Safety
    /// `span` must be memory on this rank's GPU that stays valid until the sum has run.
    pub unsafe fn sum_on_gpu(&self, span: Span) -> Result<(), DistError> {
        self.with_peers(|peers| {
            // SAFETY: guaranteed by the caller.
            peers.queue_on_gpus(None, |communicator, heartbeat| unsafe {
                communicator.sum(span, None, heartbeat)
            })
        })
    }

    /// As [`sum_on_gpu`](Self::sum_on_gpu), on another `stream` of the same GPU.
    ///
    /// # Safety
    /// As there.
    pub unsafe fn sum_on_stream(&self, span: Span, stream: &Stream) -> Result<(), DistError> {
        self.with_peers(|peers| {
            // SAFETY: guaranteed by the caller.
            peers.queue_on_gpus(Some(stream), |communicator, heartbeat| unsafe {
                communicator.sum(span, Some(stream), heartbeat)
            })
        })
    }

    /// Waits for the sums queued on the GPU. Call it before reading anything back, because a plain
    /// read would wait for a dead rank for ever.
    pub fn finish_gpu_sums(&self) -> Result<(), DistError> {
        match &mut *self.peers() {
            Some(peers) if peers.nccl.is_some() => {
                peers.on_gpus(|communicator, heartbeat| communicator.drain(0, heartbeat))
            }
            _ => Ok(()),
        }
    }

    /// The sums of `values` over all ranks.
    pub fn sum_values(&self, values: &mut [f64]) -> Result<(), DistError> {
        let mut tensor = Tensor::f_from_slice(values).map_err(TorchError::from)?;
        self.sum(&mut tensor)?;
        Ok(tensor.f_copy_data(values, values.len()).map_err(TorchError::from)?)
    }

    /// Whether `flag` is set on any rank. Also a barrier.
    pub fn any(&self, flag: bool) -> Result<bool, DistError> {
        let mut count = [f64::from(flag)];
        self.sum_values(&mut count).map(|()| count[0] > 0.0)
    }

    /// Calls `end`, on another thread, once this rank has made no progress for `timeout` in a
    /// [`timed`](Self::timed) stage. By then the other ranks have been told, and their collectives
    /// fail. `end` should exit, because nothing can wake the thread that hangs.
    pub fn on_stall(
        &self,
        timeout: Duration,
        end: impl FnOnce(DistError) + Send + 'static,
    ) -> Result<(), DistError> {
        let (progress, has_peers) = (Arc::downgrade(&self.progress), self.size() > 1);
        let watch = move || {
            let Some(stall) = await_stall(&progress, timeout) else { return };
            if has_peers {
                thread::sleep(WORD_SPREADS);
            }
            end(stall);
        };
        thread::Builder::new().name("stalls".into()).spawn(watch).map_err(DistError::Spawn)?;
        Ok(())
    }

    /// Begins a stage in which this rank must [`advance`](Self::advance). `stage` completes the
    /// sentence "it made no progress while".
    pub fn timed(&self, stage: &'static str) -> StageGuard<'_> {
        self.progress.enter(Some(stage))
    }

    /// Begins a stage that may take any time.
    pub fn untimed(&self) -> StageGuard<'_> {
        self.progress.enter(None)
    }

    /// Notes progress. So do both ends of a stage, and the end of a collective on the host.
    pub fn advance(&self) {
        self.progress.advance();
    }

    /// Waits for all ranks to finish, then closes the connections. Collectives then do nothing.
    pub fn leave(&mut self) -> Result<(), DistError> {
        self.finish_gpu_sums()?;
        self.any(false)?;
        let Some(Peers { gloo, heartbeat, nccl, .. }) = self.peers().take() else { return Ok(()) };
        drop(nccl);
        // Rank 0 takes the store with it, so every heartbeat must stop first.
        heartbeat.stop();
        let stopped = gloo.sum(&mut Tensor::from_slice(&[0f32]))?.wait(START_DEADLINE);
        if stopped.map_err(DistError::LostPeer)? {
            drop(ManuallyDrop::into_inner(gloo));
        }
        Ok(())
    }
}
