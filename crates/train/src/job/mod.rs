//! Where a run happens: the user's choices, and their checks.

mod agreement;
mod host_room;
mod member;
mod place;
mod rank_input;
mod ranks;
mod sizes;

use std::env;
use std::sync::Arc;
use std::time::Duration;

use nhop_cuda::Gpu;
use nhop_graph::Dataset;
use nhop_launch::{Hosts, LaunchError, Launcher, Rank, threads_per_rank};

pub use self::rank_input::Settings;
use crate::runtime::memory;
use crate::runtime::placement::Request;
use crate::{FeatureStore, Location, Result, Stage, TrainError};

const MAX_THREADS: usize = 1024;
const MIN_BUDGET: usize = 1 << 20;

/// Where a run happens: on which processes, threads and GPUs, and with the data kept where.
#[derive(Clone, Debug)]
#[must_use]
pub struct Job {
    ranks: Option<usize>,
    /// On all hosts, once they have met.
    total_ranks: Option<usize>,
    hosts: Option<Hosts>,
    pub(crate) max_restarts: usize,
    threads: Option<usize>,
    pub(crate) memory_budget: Option<usize>,
    pub(crate) timeout: Duration,
    pub(crate) stall_timeout: Duration,
    pub(crate) request: Request,
}

impl Default for Job {
    fn default() -> Self {
        let request =
            Request { share_gpus: env::var_os("NHOP_SHARE_GPU").is_some(), ..Request::default() };
        Self {
            ranks: None,
            total_ranks: None,
            hosts: None,
            max_restarts: 0,
            threads: None,
            memory_budget: None,
            timeout: Duration::from_secs(300),
            stall_timeout: Duration::from_secs(1800),
            request,
        }
    }
}

impl Job {
    /// One rank, in this process, on all cores.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes this one of several hosts, on each of which the program is run. torchrun and `srun` need no such call.
    pub fn hosts(self, hosts: Hosts) -> Self {
        Self { hosts: Some(hosts), ..self }
    }

    /// Starts the ranks again, at most this often, after a crash or a lost connection. `prepare` then runs again.
    /// Hosts that do not come back within the timeout are left out, unless one is host 0.
    pub fn max_restarts(self, max_restarts: usize) -> Self {
        Self { max_restarts, ..self }
    }

    /// This process's rank, if it is one. A scheduler's task that is given [`hosts`](Self::hosts) is a launcher.
    pub fn rank(&self) -> Result<Option<Rank>> {
        Ok(Rank::current()?.filter(|rank| self.among_hosts().is_none() || rank.has_parent()))
    }

    /// The hosts that were given; or those of a scheduler that starts a process on each, if that is to launch ranks.
    pub(crate) fn among_hosts(&self) -> Option<Hosts> {
        let launches = self.rank_count() > 1 || self.max_restarts > 0;
        self.hosts.clone().or_else(|| Rank::current().ok()??.as_host().filter(|_| launches))
    }

    /// Whether this is the host of rank 0, which alone writes files.
    pub fn is_first_host(&self) -> bool {
        self.rank()
            .ok()
            .flatten()
            .map_or(self.among_hosts().as_ref().map_or(0, Hosts::index), |rank| rank.host())
            == 0
    }

    pub(crate) fn for_rank(self, rank: &Rank) -> Result<Self> {
        let count = rank.local_count();
        if let Some(ranks) = self.ranks.filter(|&ranks| ranks != count) {
            return Err(TrainError::Contradiction(format!(
                "--ranks is {ranks}, but {count} were started on this host; leave it out"
            )));
        }
        if self.max_restarts > 0 && !rank.has_parent() {
            let problem = "--max-restarts has no effect on ranks that another program starts; use its restarts, with --resume";
            return Err(TrainError::Contradiction(problem.into()));
        }
        // Slurm may show each task only its own GPU.
        let has_own_gpu = self.request.gpus == [0]
            && Gpu::count().is_ok_and(|visible| visible == 1)
            && !rank.has_parent();
        let job = self.default_threads(rank.threads()).ranks(count);
        Ok(if has_own_gpu {
            job.with(|request| (request.gpus, request.share_gpus) = (vec![0; count], true))
        } else {
            job
        })
    }

    pub(crate) fn among(self, total_ranks: usize) -> Self {
        Self { total_ranks: Some(total_ranks), ..self }
    }

    /// Sets the number of processes on this host.
    pub fn ranks(self, ranks: usize) -> Self {
        Self { ranks: Some(ranks), ..self }
    }

    /// Sets the computing threads of each rank. By default the ranks divide the cores.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Sets how long a host may take to arrive, and a rank may show no sign of life. A rank that is only slow still shows them.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets how long a rank may make no progress in [`Trainer::fit`](crate::Trainer::fit), a
    /// [`Predictor`](crate::Predictor) or an [`Embedder`](crate::Embedder), not counting their observers or
    /// its waits for other ranks. The default is 30 minutes, and zero is no limit.
    ///
    /// A thread that hangs cannot be made to return, so that rank's process exits. If it is the only one,
    /// it prints the cause and the program ends with status 1.
    pub fn stall_timeout(self, stall_timeout: Duration) -> Self {
        Self { stall_timeout, ..self }
    }

    /// Sets the bytes that exact inference may keep in memory on this host, over all ranks, whether on their
    /// GPUs or not. Beyond that it spills to a file in the temporary folder. The default is half of a GPU's
    /// free memory, or else a quarter of the host's.
    pub fn memory_budget(self, bytes: usize) -> Self {
        Self { memory_budget: Some(bytes), ..self }
    }

    pub(crate) fn memory_budget_per_rank(&self) -> usize {
        self.memory_budget.unwrap_or_else(|| memory::limit() / 4) / self.rank_count()
    }

    /// Whether the features of `data` are files that are too large to stay in memory.
    pub(crate) fn streams_features(data: &Dataset) -> bool {
        let tables = data.node_types().iter().filter_map(|node_type| node_type.features()?.bytes());
        let mapped = tables.filter(|bytes| bytes.origin().is_some() && !bytes.is_segment());
        mapped.map(|bytes| bytes.len()).sum::<usize>() > memory::limit() / 4 * 3
    }

    /// Compares the arrays of `data` with their checksums, unless one is too large for memory or is only read in part.
    pub(crate) fn verify(&self, data: &Dataset) -> Result<()> {
        let reads_features = !self.request.shard_features && !Self::streams_features(data);
        Ok(data.verify_up_to(memory::limit() / 4 * 3, reads_features)?)
    }

    pub(crate) fn default_threads(self, threads: usize) -> Self {
        Self { threads: self.threads.or(Some(threads)), ..self }
    }

    fn with(mut self, change: impl FnOnce(&mut Request)) -> Self {
        change(&mut self.request);
        self
    }

    /// Has this many CPU threads of each rank sample; 0, the default, lets nhop choose.
    pub fn sampling_threads(self, threads: usize) -> Self {
        self.with(|request| request.sampling_threads = threads)
    }

    /// Runs one rank on each of these GPUs.
    pub fn gpus(self, gpus: impl Into<Vec<usize>>) -> Self {
        self.with(|request| request.gpus = gpus.into())
    }

    /// Keeps both the graph and the features at `location`. The default is the fastest that fits.
    pub fn mode(self, location: Location) -> Self {
        self.with(|request| request.mode = Some(location))
    }

    /// Keeps the graph at `location`.
    pub fn graph_location(self, location: Location) -> Self {
        self.with(|request| request.graph = Some(location))
    }

    /// Keeps the features at `location`.
    pub fn feature_location(self, location: Location) -> Self {
        self.with(|request| request.features = Some(location))
    }

    /// Keeps this many bytes of the hottest rows of features on each rank. Unless they are sharded,
    /// that needs a GPU, and pins them.
    pub fn cache_size(self, bytes: usize) -> Self {
        self.with(|request| request.cache_bytes = Some(bytes))
    }

    /// Divides learned tables, and their optimiser's state, among the ranks.
    pub fn shard_embeddings(self, shard: bool) -> Self {
        self.with(|request| request.shard_embeddings = shard)
    }

    /// Divides the features among the ranks, each of which also caches the hottest rows.
    pub fn shard_features(self, shard: bool) -> Self {
        self.with(|request| request.shard_features = shard)
    }

    /// Launches every step's kernels one by one, even where a CUDA graph could replay them.
    pub fn eager(self, eager: bool) -> Self {
        self.with(|request| request.eager = eager)
    }

    /// Takes features from `store` instead of the data set.
    pub fn feature_store(self, store: impl FeatureStore + 'static) -> Self {
        self.with(|request| request.pipeline.store = Some(Arc::new(store)))
    }

    /// Adds `stage` after those added so far.
    pub fn stage(self, stage: impl Stage + 'static) -> Self {
        self.with(|request| request.pipeline.stages.push(Arc::new(stage)))
    }

    /// The number of ranks on this host.
    pub fn rank_count(&self) -> usize {
        self.ranks.unwrap_or(self.request.gpus.len().max(1))
    }

    /// The computing threads of each rank.
    pub fn thread_count(&self) -> usize {
        self.threads.unwrap_or_else(|| threads_per_rank(self.rank_count()))
    }

    /// Refuses contradictions, and then GPUs that are not there. [`run`](Self::run) starts with this.
    pub fn check(&self) -> Result<()> {
        if !(1..=Launcher::MAX_RANKS).contains(&self.rank_count()) {
            return Err(LaunchError::RankCount(self.rank_count()).into());
        }
        let counts = [
            ("--threads", self.thread_count(), 1),
            ("--num-workers", self.request.sampling_threads, 0),
        ];
        for (flag, count, least) in counts {
            if !(least..=MAX_THREADS).contains(&count) {
                return Err(TrainError::setting(
                    flag,
                    count,
                    format!("between {least} and {MAX_THREADS}"),
                ));
            }
        }
        if self.timeout < Duration::from_secs(1) {
            return Err(TrainError::setting(
                "--timeout",
                self.timeout.as_secs_f64(),
                "at least 1 second",
            ));
        }
        if !self.stall_timeout.is_zero() && self.stall_timeout < Duration::from_secs(1) {
            return Err(TrainError::setting(
                "--stall-timeout",
                self.stall_timeout.as_secs_f64(),
                "at least 1 second, or 0 for no limit",
            ));
        }
        if let Some(bytes) = self.memory_budget.filter(|&bytes| bytes < MIN_BUDGET) {
            return Err(TrainError::setting(
                "--memory-budget",
                format!("{bytes} bytes"),
                "at least 1MiB",
            ));
        }
        self.request.check(self.ranks)?;
        Ok(self.request.gpus.iter().try_for_each(|&gpu| Gpu::check(gpu))?)
    }
}
