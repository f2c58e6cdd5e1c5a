//! Running a function on several ranks over one copy of the data.

use std::fmt::Display;
use std::os::unix::process::CommandExt;
use std::panic::{self, AssertUnwindSafe, Location};
use std::process::Command;
use std::{env, thread};

use nhop_dist::Group;
use nhop_graph::{Dataset, SharedDataset};
use nhop_launch::{Launcher, Outcome, Rank};
use nhop_torch::tch;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Config, Job, Plan, Result, TrainError, Worker};

/// What a job's preparation hands to every rank beside the data.
pub trait Settings: Serialize + DeserializeOwned {
    /// The training that will be done, which says whether to hide edges from it and how
    /// much of a GPU's memory it needs.
    fn config(&self) -> Option<&Config> {
        None
    }
}

impl Settings for () {}

impl Settings for Config {
    fn config(&self) -> Option<&Config> {
        Some(self)
    }
}

impl<T: Serialize + DeserializeOwned> Settings for (T, Config) {
    fn config(&self) -> Option<&Config> {
        Some(&self.1)
    }
}

/// What a rank starts from. `D` is the data, or a handle to it.
#[derive(Serialize, Deserialize)]
struct Orders<D, S> {
    call_site: String,
    data: D,
    plan: Option<Plan>,
    settings: S,
}

impl<S> Orders<SharedDataset, S> {
    fn accept(self, call_site: &str) -> Result<Orders<Dataset, S>> {
        if self.call_site != call_site {
            return Err(TrainError::WrongJob {
                started: self.call_site,
                reached: call_site.into(),
            });
        }
        Ok(Orders {
            data: self.data.attach()?,
            call_site: self.call_site,
            plan: self.plan,
            settings: self.settings,
        })
    }
}

impl Job {
    /// Calls `prepare` once, in this process, then `work` on every rank with the data and the
    /// settings that it made. Returns the result of rank 0.
    ///
    /// For several ranks, the program is started again with the same arguments. In those processes
    /// this call skips `prepare` and never returns, so whatever precedes it runs in each of them:
    /// put everything costly into `prepare`. `work` cannot capture, because ranks share no variables.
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
        let rank = Rank::current().map_err(TrainError::from)?;
        let job = match &rank {
            Some(rank) => self.clone().ranks(rank.count()).default_threads(rank.threads()),
            None => self.clone(),
        };
        let prepare = || -> Result<_, E> {
            let (mut data, settings) = prepare()?;
            if settings.config().is_some_and(|config| config.inductive) {
                data.make_inductive().map_err(TrainError::from)?;
            }
            let plan = job.place(&mut data, settings.config())?;
            Ok(Orders { call_site: call_site.clone(), data, plan, settings })
        };
        let Some(rank) = rank else {
            job.check()?;
            if job.rank_count() > 1 {
                job.load_backend()?;
                return Ok(job.launch(prepare()?)?);
            }
            job.set_up_process()?;
            // Held from planning to use, so that the GPU's context is made once.
            let _gpu = job
                .request
                .gpus
                .first()
                .map(|&index| nhop_cuda::Gpu::open(index))
                .transpose()
                .map_err(TrainError::from)?;
            let Orders { data, plan, settings, .. } = prepare()?;
            let mut worker = job.worker(data, Group::single());
            job.occupy(&mut worker, plan)?;
            job.lead_threads();
            return work(&worker, settings);
        };

        let sent = rank.input::<Orders<SharedDataset, S>>().map_err(TrainError::from)?;
        // Outside the closure, so that the connections stay open until the outcome is reported.
        let (mut worker, mut echo, has_parent) = (None, false, sent.is_some());
        let result = panic::catch_unwind(AssertUnwindSafe(|| -> Result<T, E> {
            job.check()?;
            job.set_up_process()?;
            let orders = sent.map_or_else(prepare, |sent| Ok(sent.accept(&call_site)?))?;
            let group = Group::join(&rank, job.timeout)
                .inspect_err(|_| echo = true)
                .map_err(TrainError::from)?;
            let running = worker.insert(job.worker(orders.data, group));
            job.occupy(running, orders.plan)?;
            job.lead_threads();
            let result = work(running, orders.settings)?;
            running.group.leave().map_err(TrainError::from)?;
            Ok(result)
        }));
        match result {
            // Under `nhop launch` no parent takes the result, so rank 0 carries on with it.
            Ok(Ok(result)) if !has_parent && rank.index() == 0 => Ok(result),
            result => rank.finish(&outcome(
                result,
                echo || worker.as_ref().is_some_and(|worker| worker.group.has_lost_a_peer()),
            )),
        }
    }

    /// Before anything uses libtorch, `prepare` included.
    fn load_backend(&self) -> Result<()> {
        if !self.request.gpus.is_empty() {
            nhop_models::Accelerator::load_backend()?;
        }
        Ok(())
    }

    fn set_up_process(&self) -> Result<()> {
        self.load_backend()?;
        nhop_torch::reuse_buffers();
        tch::set_num_threads(self.thread_count() as i32);
        // This fails only if the program has set up the pool itself, and then its choice stands.
        let _ = rayon::ThreadPoolBuilder::new().num_threads(self.thread_count()).build_global();
        Ok(())
    }

    /// Makes this thread one of those that compute, so that a small operator need not wait for another to
    /// wake. Other threads keep the global pool, which never waits for this one.
    fn lead_threads(&self) {
        // This fails only if the thread is in a pool already. It stays there, so the pool must live on.
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(self.thread_count())
            .use_current_thread()
            .build();
        std::mem::forget(pool);
    }

    fn worker(&self, data: Dataset, group: Group) -> Worker {
        let (threads, sampling_threads) = (self.thread_count(), self.request.sampling_threads);
        let streams_features = Self::streams_features(&data);
        let tables = data.node_types().iter().filter_map(|own| own.features()?.bytes());
        tables.filter(|_| streams_features).for_each(|bytes| bytes.expect_random_reads());
        Worker {
            shards: self.request.shards(group.size()),
            streams_features,
            group,
            data,
            threads,
            sampling_threads,
            memory_budget: self.memory_budget_per_rank(),
            pipeline: self.request.pipeline.clone(),
            resident: None,
        }
    }

    fn occupy(&self, worker: &mut Worker, plan: Option<Plan>) -> Result<()> {
        plan.map_or(Ok(()), |plan| worker.occupy(self.request.gpus[worker.group.rank()], plan))
    }

    fn launch<S: Serialize, T: DeserializeOwned>(&self, orders: Orders<Dataset, S>) -> Result<T> {
        // The ranks reach the data through this process, and the settings may hold a lock, so both
        // are kept until the ranks have ended.
        let Orders { call_site, mut data, plan, settings } = orders;
        let orders = serde_json::to_value(Orders {
            call_site,
            data: data.share()?,
            plan,
            settings: &settings,
        })?;
        let program = env::current_exe().map_err(TrainError::system("find this program's file"))?;
        let mut results = Launcher::new(self.rank_count())
            .threads(self.thread_count())
            .input(orders)
            .run(|rank| {
                let (mut command, mut arguments) = (Command::new(&program), env::args_os());
                command.arg0(arguments.next().unwrap_or_default()).args(arguments);
                command.env(
                    "NCCL_SOCKET_IFNAME",
                    env::var_os("NCCL_SOCKET_IFNAME").unwrap_or("lo".into()),
                );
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
        Ok(serde_json::from_value(results.swap_remove(0))?)
    }
}

fn outcome<T: Serialize, E: Display>(result: thread::Result<Result<T, E>>, echo: bool) -> Outcome {
    match result {
        Ok(Ok(result)) => serde_json::to_value(result).map_or_else(
            |error| Outcome::Failed(TrainError::from(error).to_string()),
            Outcome::Done,
        ),
        Ok(Err(error)) if echo => Outcome::LostPeer(format!("{error:#}")),
        Ok(Err(error)) => Outcome::Failed(format!("{error:#}")),
        Err(_) => Outcome::Failed("it panicked, as it printed above".into()),
    }
}
