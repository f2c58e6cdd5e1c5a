//! Running a function on several ranks over one copy of the data.

use std::env;
use std::fmt::Display;
use std::os::unix::process::CommandExt;
use std::panic::Location;
use std::process::Command;

use nhop_dist::Group;
use nhop_graph::Dataset;
use nhop_launch::Launcher;
use nhop_torch::tch;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::rank_input::{RankInput, Settings};
use crate::{Config, Job, Plan, Result, TrainError, Worker};

impl Job {
    /// Calls `prepare` once on each host, then `work` on every rank with the data and the settings that it
    /// made. Returns the result of rank 0, on its host alone: elsewhere the process exits.
    ///
    /// For several ranks, the program is started again with the same arguments, unless torchrun or `srun` has
    /// started them. So whatever precedes this call runs in each of them: put everything costly into
    /// `prepare`. That runs in this process, or with several hosts or restarts in each host's first rank.
    /// `work` cannot capture, because ranks share no variables.
    #[track_caller]
    pub fn run<S, T, E>(
        &self,
        prepare: impl FnOnce() -> Result<(Dataset, S), E>,
        work: fn(&Worker, S) -> Result<T, E>,
    ) -> Result<T, E>
    where
        S: Settings,
        T: Serialize + DeserializeOwned,
        E: From<TrainError> + Display,
    {
        let call_site = Location::caller().to_string();
        let for_ranks = |job: &Self, (mut data, settings): (Dataset, S)| -> Result<_, E> {
            let plan = job.plan(&mut data, settings.config())?;
            Ok(RankInput { call_site: call_site.clone(), data, plan, settings })
        };
        if let Some(rank) = self.rank()? {
            return self.clone().for_rank(&rank)?.take_part(
                &rank,
                &call_site,
                |job| for_ranks(job, prepare()?),
                work,
            );
        }
        self.check()?;
        if self.among_hosts().is_some() || self.max_restarts > 0 {
            return Ok(self.launch(Value::Null)?);
        }
        if self.rank_count() > 1 {
            self.load_backend()?;
            // The ranks reach the data through this process, and the settings may hold a lock, so both
            // are kept until the ranks have ended.
            let mut input = for_ranks(self, prepare()?)?;
            return Ok(self.launch(input.share()?)?);
        }
        self.set_up_process()?;
        let (data, settings) = prepare()?;
        work(&self.worker(data, &settings)?, settings)
    }

    /// The one rank of this job, in this process and on this thread. For several, use [`run`](Self::run).
    pub fn worker(&self, mut data: Dataset, settings: &impl Settings) -> Result<Worker> {
        self.check()?;
        if self.rank_count() > 1 || self.among_hosts().is_some() {
            return Err(TrainError::setting(
                "the number of ranks",
                "more",
                "1, unless `Job::run` starts them",
            ));
        }
        self.set_up_process()?;
        // Held from planning to use, so that the GPU's context is made once.
        let _gpu =
            self.request.gpus.first().map(|&index| nhop_cuda::Gpu::open(index)).transpose()?;
        let plan = self.plan(&mut data, settings.config())?;
        let mut worker = self.new_worker(data, Group::single())?;
        self.exit_on_stall(worker.group(), None)?;
        self.occupy(&mut worker, plan, 0)?;
        self.lead_threads();
        Ok(worker)
    }

    /// Makes `data` ready for the ranks, and says where their GPUs keep it.
    fn plan(&self, data: &mut Dataset, config: Option<&Config>) -> Result<Option<Plan>> {
        self.verify(data)?;
        if config.is_some_and(|config| config.inductive) {
            data.make_inductive()?;
        }
        self.place(data, config)
    }

    /// Before anything uses libtorch, `prepare` included.
    fn load_backend(&self) -> Result<()> {
        if !self.request.gpus.is_empty() {
            nhop_models::Accelerator::load_backend()?;
        }
        Ok(())
    }

    pub(crate) fn set_up_process(&self) -> Result<()> {
        self.load_backend()?;
        nhop_torch::reuse_buffers();
        tch::set_num_threads(self.thread_count() as i32);
        // This fails only if the program has set up the pool itself, and then its choice stands.
        let _ = rayon::ThreadPoolBuilder::new().num_threads(self.thread_count()).build_global();
        Ok(())
    }

    /// Makes this thread one of those that compute, so that a small operator need not wait for another to
    /// wake. Other threads keep the global pool, which never waits for this one.
    pub(crate) fn lead_threads(&self) {
        // This fails only if the thread is in a pool already. It stays there, so the pool must live on.
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(self.thread_count())
            .use_current_thread()
            .build();
        std::mem::forget(pool);
    }

    pub(super) fn new_worker(&self, data: Dataset, group: Group) -> Result<Worker> {
        // The budget decides how inference is cut up, in which all ranks must agree.
        let memory_budget =
            group.gather(&self.memory_budget_per_rank())?.into_iter().min().unwrap_or(0);
        let (threads, sampling_threads) = (self.thread_count(), self.request.sampling_threads);
        let streams_features = Self::streams_features(&data);
        let tables = data.node_types().iter().filter_map(|node_type| node_type.features()?.bytes());
        tables.filter(|_| streams_features).for_each(|bytes| bytes.expect_random_reads());
        Ok(Worker {
            sharding: self.request.sharding(group.size()),
            streams_features,
            group,
            data,
            threads,
            sampling_threads,
            memory_budget,
            gpu_memory_budget: self.memory_budget.map(|_| memory_budget),
            pipeline: self.request.pipeline.clone(),
            gpu_data: None,
        })
    }

    pub(crate) fn occupy(
        &self,
        worker: &mut Worker,
        plan: Option<Plan>,
        local_rank: usize,
    ) -> Result<()> {
        plan.map_or(Ok(()), |plan| {
            worker.occupy(self.request.gpus[local_rank % self.request.gpus.len()], plan)
        })
    }

    fn launch<T: DeserializeOwned>(&self, input: Value) -> Result<T> {
        let program = env::current_exe().map_err(TrainError::system("find this program's file"))?;
        let launcher = Launcher::new(self.rank_count())
            .threads(self.thread_count())
            .max_restarts(self.max_restarts)
            .timeout(self.timeout);
        let hosts = self.among_hosts();
        let mut results =
            hosts.iter().cloned().fold(launcher, Launcher::hosts).input(input).run(|rank| {
                let (mut command, mut arguments) = (Command::new(&program), env::args_os());
                command.arg0(arguments.next().unwrap_or_default()).args(arguments);
                if hosts.is_none() && env::var_os("NCCL_SOCKET_IFNAME").is_none() {
                    command.env("NCCL_SOCKET_IFNAME", "lo");
                }
                if env::var_os("NCCL_DEBUG").is_some() {
                    // NCCL logs to standard output, which is for the result.
                    command.stdout(std::io::stderr());
                }
                if self.request.share_gpus {
                    // NCCL refuses two ranks on one GPU, unless they seem to be on different hosts.
                    let apart = [
                        ("NCCL_P2P_DISABLE", "1"),
                        ("NCCL_SHM_DISABLE", "1"),
                        ("NCCL_NET", "Socket"),
                    ];
                    command.envs(apart).env("NCCL_HOSTID", format!("nhop-rank-{rank}"));
                }
                command
            })?;
        if !self.is_first_host() {
            std::process::exit(0);
        }
        Ok(serde_json::from_value(results.swap_remove(0))?)
    }
}
