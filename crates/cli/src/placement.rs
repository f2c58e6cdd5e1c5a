//! The flags that say where a run happens.

use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use clap::ValueEnum;
use nhop_train::{Hosts, Job, Location, TrainError, Worker};

use crate::Usage;
use crate::output::tell;

#[derive(clap::Args)]
#[command(next_help_heading = "Where it runs")]
pub struct PlacementFlags {
    /// Processes on this host, which compute what one would [default: 1]
    #[arg(long, value_name = "N")]
    ranks: Option<usize>,
    /// The GPUs, with a rank on each; -1 is the CPU
    #[arg(long, value_name = "0,1,2", value_delimiter = ',', allow_hyphen_values = true)]
    gpu: Vec<i32>,
    /// The peers' benchmarks' way to say `--gpu -1` and `--gpu 0`
    #[arg(long, value_parser = ["cpu", "cuda"], conflicts_with = "gpu", hide = true)]
    device: Option<String>,
    /// Where the graph and the features are kept [default: the fastest that fits]
    #[arg(long)]
    mode: Option<Mode>,
    /// Where the graph is kept
    #[arg(long, value_name = "DEVICE")]
    graph_device: Option<Device>,
    /// Where the features are kept
    #[arg(long, value_name = "DEVICE")]
    data_device: Option<Device>,
    /// The tables to divide among the ranks, which then exchange the rows that they need
    #[arg(long, value_name = "TABLES", value_delimiter = ',', value_parser = ["embeddings", "features"])]
    shard: Vec<String>,
    /// With pinned or sharded features, the size of the hot rows that each rank keeps, such as 4GiB
    #[arg(long, value_name = "BYTES")]
    cache_size: Option<ByteSize>,
    /// Launch each step's kernels one by one, instead of replaying a CUDA graph
    #[arg(long)]
    eager: bool,
    /// Computing threads per rank [default: the cores, divided among the ranks]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// CPU threads that sample, per rank; 0 lets nhop choose
    #[arg(long, alias = "workers", value_name = "N", default_value_t = 0)]
    pub num_workers: usize,
    /// Memory for exact inference, over all ranks; beyond it, a file in TMPDIR [default: half a GPU's, or a quarter of the host's]
    #[arg(long, value_name = "BYTES")]
    memory_budget: Option<ByteSize>,
    /// Seconds that a host has to arrive, and that a rank may show no sign of life [default: 300]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u32>,
    /// Seconds that a rank may hang in a step, an inference or a checkpoint; 0 is no limit [default: 1800]
    #[arg(long, value_name = "SECONDS")]
    stall_timeout: Option<u32>,
    #[command(flatten)]
    hosts: HostFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Several hosts (torchrun and srun need none of these)")]
pub struct HostFlags {
    /// Hosts, on each of which the same command is run
    #[arg(long, value_name = "N", requires_all = ["host_rank", "rendezvous"])]
    hosts: Option<usize>,
    /// This host's number, from 0
    #[arg(long, value_name = "I", requires = "hosts")]
    host_rank: Option<usize>,
    /// Where they meet: an address of host 0 on a private network, and a free port
    #[arg(long, value_name = "HOST:PORT", requires = "hosts")]
    rendezvous: Option<String>,
    /// Admit only hosts that give the same
    #[arg(long, value_name = "TEXT", requires = "hosts")]
    job_id: Option<String>,
    /// After a crash or a lost host, go on from the last checkpoint at most this often
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub max_restarts: usize,
}

impl HostFlags {
    pub fn hosts(&self) -> Result<Option<Hosts>, TrainError> {
        let Some(((count, index), place)) =
            self.hosts.zip(self.host_rank).zip(self.rendezvous.as_ref())
        else {
            return Ok(None);
        };
        Ok(Some(
            Hosts::new(count, index, place)?.job_id(self.job_id.as_deref().unwrap_or_default()),
        ))
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    /// CPU threads sample and gather; the GPU computes
    #[value(name = "cpu-cuda")]
    Host,
    /// The GPU samples and gathers from host memory
    #[value(name = "pinned-cuda")]
    Pinned,
    /// Everything is on the GPU
    #[value(name = "cuda-cuda")]
    Device,
}

#[derive(Clone, Copy, ValueEnum)]
enum Device {
    Cpu,
    Uva,
    Gpu,
}

/// In the order of both [`Mode`] and [`Device`].
const LOCATIONS: [Location; 3] = [Location::Host, Location::Pinned, Location::Device];

impl PlacementFlags {
    pub fn on_gpu(&self) -> bool {
        self.gpus().is_ok_and(|gpus| !gpus.is_empty())
    }

    pub fn leaves_gpu_placement_open(&self) -> bool {
        let devices = self.graph_device.or(self.data_device);
        self.on_gpu() && self.mode.is_none() && devices.is_none() && self.cache_size.is_none()
    }

    fn gpus(&self) -> Result<Vec<usize>, Usage> {
        match (&self.gpu[..], self.device.as_deref()) {
            (_, Some("cuda")) => Ok(vec![0]),
            ([-1], _) => Ok(Vec::new()),
            (gpus, _) => {
                gpus.iter().map(|&gpu| usize::try_from(gpu)).collect::<Result<_, _>>().map_err(
                    |_| Usage("--gpu takes GPU numbers from 0, or -1 alone for the CPU".into()),
                )
            }
        }
    }

    /// Whether the job was asked to run on several hosts, or to start its ranks again.
    pub fn has_hosts_or_restarts(&self) -> bool {
        self.hosts.hosts.is_some() || self.hosts.max_restarts > 0
    }

    /// Whether the number of ranks is left to nhop.
    pub fn leaves_ranks_open(&self) -> bool {
        self.ranks.is_none() && self.threads.is_none() && !self.on_gpu()
    }

    pub fn job(&self) -> Result<Job> {
        fn given<T>(job: Job, value: Option<T>, set: impl FnOnce(Job, T) -> Job) -> Job {
            match value {
                Some(value) => set(job, value),
                None => job,
            }
        }
        let mut job =
            Job::new().gpus(self.gpus()?).sampling_threads(self.num_workers).eager(self.eager);
        let shards = |table: &str| self.shard.iter().any(|name| name == table);
        job = job.shard_embeddings(shards("embeddings")).shard_features(shards("features"));
        job = given(job.max_restarts(self.hosts.max_restarts), self.hosts.hosts()?, Job::hosts);
        job = given(job, self.ranks, Job::ranks);
        job = given(job, self.threads, Job::threads);
        job = given(job, self.mode.map(|mode| LOCATIONS[mode as usize]), Job::mode);
        job = given(
            job,
            self.graph_device.map(|device| LOCATIONS[device as usize]),
            Job::graph_location,
        );
        job = given(
            job,
            self.data_device.map(|device| LOCATIONS[device as usize]),
            Job::feature_location,
        );
        job = given(job, self.cache_size.map(|size| size.as_u64() as usize), Job::cache_size);
        job = given(job, self.memory_budget.map(|size| size.as_u64() as usize), Job::memory_budget);
        let seconds = |seconds: u32| Duration::from_secs(seconds.into());
        job = given(job, self.timeout.map(seconds), Job::timeout);
        Ok(given(job, self.stall_timeout.map(seconds), Job::stall_timeout))
    }
}

/// On rank 0, says where the run happens, and why.
pub fn announce(worker: &Worker) -> Result<()> {
    let (ranks, threads) = (worker.group().size(), worker.threads());
    match worker.gpu().zip(worker.plan()) {
        _ if worker.group().rank() > 0 => {}
        Some((gpu, plan)) => tell(format!("on {ranks} x {}, {plan}", gpu.gpu().info()?.name)),
        None => tell(format!(
            "on the CPU ({}): --ranks {ranks} --threads {threads}",
            nhop_models::instruction_set()
        )),
    }
    Ok(())
}
