//! From a step's number to this rank's batch.
//!
//! Loading threads do whatever is placed on the host ([`host`]) and, for a GPU, queue the copy.
//! What is placed on the GPU is queued by the training thread: sampling one batch ahead ([`prefetch`]), and the
//! rest ([`device`]) as part of the step.

mod arena;
mod batch;
mod device;
mod host;
mod prefetch;
mod sampler;
mod shape;
mod tensors;

use std::cell::OnceCell;
use std::iter;
use std::ops::Range;
use std::rc::Rc;

use nhop_sampler::{Prefetcher, Sampling};
use nhop_torch::tch::Tensor;

pub use self::batch::Batch;
pub(crate) use self::batch::BatchStorage;
pub(crate) use self::device::DeviceSide;
use self::host::{Content, HostBatch, HostSide};
pub(crate) use self::prefetch::{GpuBatch, StaticBatch};
use self::prefetch::{GpuPrefetcher, Pending};
pub(crate) use self::shape::{BatchSource, Shape};
pub use self::tensors::BatchTensors;
pub(crate) use self::tensors::OnDevice;
use crate::runtime::placement::Nonzeros;
use crate::{Examples, Location, Result, Schedule, TrainError, Worker};

/// How a batch gets its features.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Inputs {
    /// It has none.
    None,
    /// A copy of each distinct node's row.
    Gathered,
    /// The whole table, which the first block indexes by node. Where the computing device does not
    /// hold the table as dense f32, this is the same as `Gathered`.
    InPlace,
}

/// A batch that has left its loading thread.
enum Started {
    Ready(BatchStorage),
    Sampling(Rc<GpuPrefetcher>, Pending),
}

/// Makes a rank's batches ahead of time, on threads or on its GPU.
#[derive(Debug)]
pub struct Loader<'a> {
    worker: &'a Worker,
    schedule: Schedule,
    sampling: Sampling,
    inputs: Inputs,
    examples: Examples,
    /// Set if the sizes of a batch include its nodes' values in bags.
    pub(crate) nonzeros: Option<Nonzeros>,
    /// Whether all ranks take the same batches from their loaders, and need them padded alike.
    pub(crate) is_in_lockstep: bool,
    /// Whether a backward pass follows.
    pub(crate) is_for_training: bool,
    device: Option<Rc<DeviceSide>>,
    table_copy: Rc<OnceCell<Tensor>>,
    /// Made at first use, if the GPU samples.
    prefetcher: OnceCell<Rc<GpuPrefetcher>>,
}

impl<'a> Loader<'a> {
    /// A loader of `schedule`'s steps.
    pub fn new(
        worker: &'a Worker,
        schedule: Schedule,
        sampling: Sampling,
        inputs: Inputs,
    ) -> Result<Self> {
        let holds_table = worker.plan().is_none_or(|plan| plan.features == Some(Location::Device));
        let is_plain = || worker.host_features()?.in_place().map(|table| table.is_some());
        let inputs = match inputs {
            Inputs::InPlace if !(holds_table && worker.pipeline.is_empty() && is_plain()?) => {
                Inputs::Gathered
            }
            inputs => inputs,
        };
        let sampling = sampling.relabel_last_hop(inputs != Inputs::InPlace);
        Ok(Self {
            worker,
            schedule,
            sampling,
            inputs,
            examples: Examples::nodes(),
            nonzeros: None,
            is_in_lockstep: false,
            is_for_training: false,
            table_copy: Rc::default(),
            device: DeviceSide::new(worker, inputs).map(Rc::new),
            prefetcher: OnceCell::new(),
        })
    }

    /// Makes the schedule's numbers those of `examples`. Without this, they are nodes.
    #[must_use]
    pub fn of(self, examples: Examples) -> Self {
        Self { examples, prefetcher: OnceCell::new(), ..self }
    }

    /// The GPU, if it samples these examples.
    fn sampling_side(&self) -> Option<&Rc<DeviceSide>> {
        self.device.as_ref().filter(|side| match self.examples.in_time {
            Some(_) => side.gpu_data.history.is_some(),
            None => side.gpu_data.graph.is_some() && !self.examples.are_sampled_on_host(),
        })
    }

    fn prefetcher(&self) -> Result<Option<Rc<GpuPrefetcher>>> {
        let Some(side) = self.sampling_side() else { return Ok(None) };
        let prefetcher = self
            .prefetcher
            .get()
            .cloned()
            .map_or_else(|| GpuPrefetcher::new(self, side).map(Rc::new), Ok)?;
        Ok(Some(Rc::clone(self.prefetcher.get_or_init(|| prefetcher))))
    }

    /// Why steps on these batches cannot be replayed as a CUDA graph, if they cannot.
    pub(crate) fn obstacle_to_replay(&self) -> Option<&'static str> {
        let obstacle =
            self.device.as_ref().map_or(Some("the CPU computes"), |side| side.obstacle_to_replay());
        obstacle.or(self.sampling_side().is_none().then_some("CPU threads sample, so sizes vary"))
    }

    /// The batches of `steps`, in order. Every rank gets one for each step, even if it is empty.
    pub fn batches(
        &self,
        steps: Range<usize>,
    ) -> Result<impl Iterator<Item = Result<Batch>> + use<>> {
        let (device, prefetcher) = (self.device.clone(), self.prefetcher()?);
        let thread = |_| {
            let mut side =
                HostSide::new(self, prefetcher.as_ref().map(|prefetcher| prefetcher.header))?;
            Ok(move |step| side.make(step))
        };
        let threads = (0..self.worker.sampling_threads()).map(thread).collect::<Result<_>>()?;
        let table_copy = (self.inputs == Inputs::InPlace && device.is_none())
            .then(|| Rc::clone(&self.table_copy));
        let looks_ahead = prefetcher.is_some();
        let start = move |content| match (content, &device, &prefetcher) {
            (Content::Seeds(staged, examples), _, Some(prefetcher)) => {
                Ok(Started::Sampling(Rc::clone(prefetcher), prefetcher.start(staged, examples)?))
            }
            (Content::Sampled(tensors, Some(staged)), Some(side), _) => {
                let (tensors, lease) = side.receive(&tensors, staged)?;
                Ok(Started::Ready(BatchStorage::Copied(tensors, Rc::clone(side), lease)))
            }
            (Content::Sampled(tensors, _), ..) => Ok(Started::Ready(BatchStorage::OnHost(tensors))),
            (Content::Seeds(..), ..) => Err(TrainError::Missing("graph on the GPU")),
        };
        let mut started = Prefetcher::new(steps, threads)?
            .map(move |made| -> Result<_> {
                let HostBatch { content, global_seeds, time } = made??;
                Ok((start(content)?, global_seeds, time))
            })
            .peekable();
        Ok(iter::from_fn(move || {
            let next = started.next()?;
            if looks_ahead {
                started.peek();
            }
            Some(next.and_then(|(started, global_seeds, time)| {
                let storage = match started {
                    Started::Ready(storage) => storage,
                    Started::Sampling(prefetcher, pending) => {
                        BatchStorage::Sampled(prefetcher.finish(pending)?)
                    }
                };
                Ok(Batch { storage, global_seeds, time, table_copy: table_copy.clone() })
            }))
        }))
    }
}
