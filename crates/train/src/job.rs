//! Running a function on several ranks over one copy of the data.

use std::env;
use std::fmt::Display;
use std::os::unix::process::CommandExt;
use std::panic::{self, AssertUnwindSafe, Location};
use std::process::Command;
use std::time::Duration;

use nhop_dist::Group;
use nhop_graph::{Dataset, SharedDataset};
use nhop_launch::{Launcher, Outcome, Rank, threads_per_rank};
use nhop_torch::tch;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Result, TrainError};

const MAX_THREADS: usize = 1024;

/// Where a run happens: on how many processes, with how many threads each.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use]
pub struct Job {
    ranks: usize,
    threads: Option<usize>,
    sampling_threads: usize,
    timeout: Duration,
}

/// What the launcher hands to each rank.
#[derive(Serialize, Deserialize)]
struct Orders<S> {
    call_site: String,
    job: Job,
    data: SharedDataset,
    settings: S,
}

/// One rank of a running [`Job`].
#[derive(Debug)]
pub struct Worker {
    data: Dataset,
    group: Group,
    threads: usize,
    sampling_threads: usize,
}

impl Default for Job {
    fn default() -> Self {
        Self { ranks: 1, threads: None, sampling_threads: 0, timeout: Duration::from_secs(300) }
    }
}

impl Job {
    /// One rank, in this process, on all cores.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the number of processes.
    pub fn ranks(self, ranks: usize) -> Self {
        Self { ranks, ..self }
    }

    /// Sets the computing threads of each rank. By default the ranks divide the cores.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Sets the sampling threads of each rank; 0, the default, lets nhop choose.
    pub fn sampling_threads(self, sampling_threads: usize) -> Self {
        Self { sampling_threads, ..self }
    }

    /// Sets how long a rank may show no sign of life. A rank that is only slow still shows them.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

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
        S: Serialize + DeserializeOwned,
        T: Serialize + DeserializeOwned,
        E: From<TrainError> + Display,
    {
        let call_site = Location::caller().to_string();
        let rank = Rank::current().map_err(TrainError::from)?;
        if let Some(rank) = rank {
            let orders = rank.input::<Orders<S>>().map_err(TrainError::from)?;
            let (mut echo, has_parent) = (false, orders.is_some());
            let result = panic::catch_unwind(AssertUnwindSafe(|| {
                let (job, (data, settings)) = match orders {
                    Some(orders) => orders.accept(call_site)?,
                    None => (self.clone().threads(rank.threads()), prepare()?),
                };
                job.work_as(&rank, data, &mut echo, |worker| work(worker, settings))
            }));
            match result {
                // Under `nhop launch` no parent takes the result, so rank 0 carries on with it.
                Ok(Ok(result)) if !has_parent && rank.index() == 0 => return Ok(result),
                result => rank.finish(&outcome(result, echo)),
            }
        }
        self.check()?;
        if self.ranks == 1 {
            self.set_up_process();
            let (data, settings) = prepare()?;
            return work(&self.worker(data, Group::single()), settings);
        }
        let (data, settings) = prepare()?;
        Ok(self.launch(call_site, data, settings)?)
    }

    fn check(&self) -> Result<()> {
        if !(1..=Launcher::MAX_RANKS).contains(&self.ranks) {
            return Err(nhop_launch::LaunchError::RankCount(self.ranks).into());
        }
        for (flag, count, least) in
            [("--threads", self.thread_count(), 1), ("--num-workers", self.sampling_threads, 0)]
        {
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
        Ok(())
    }

    fn thread_count(&self) -> usize {
        self.threads.unwrap_or_else(|| threads_per_rank(self.ranks))
    }

    fn set_up_process(&self) {
        nhop_torch::reuse_buffers();
        tch::set_num_threads(self.thread_count() as i32);
        // This fails only if the program has set up the pool itself, and then its choice stands.
        let _ = rayon::ThreadPoolBuilder::new().num_threads(self.thread_count()).build_global();
    }

    fn worker(&self, data: Dataset, group: Group) -> Worker {
        Worker {
            data,
            group,
            threads: self.thread_count(),
            sampling_threads: self.sampling_threads,
        }
    }

    /// Leaves `echo` set if a failure would only echo another rank's.
    fn work_as<T, E: From<TrainError>>(
        &self,
        rank: &Rank,
        data: Dataset,
        echo: &mut bool,
        work: impl FnOnce(&Worker) -> Result<T, E>,
    ) -> Result<T, E> {
        self.set_up_process();
        *echo = true;
        let worker = self.worker(data, Group::join(rank, self.timeout).map_err(TrainError::from)?);
        *echo = false;
        let result = work(&worker);
        *echo = result.is_ok() || worker.group.has_lost_a_peer();
        let result = result?;
        worker.group.leave().map_err(TrainError::from)?;
        Ok(result)
    }

    fn launch<S: Serialize, T: DeserializeOwned>(
        &self,
        call_site: String,
        mut data: Dataset,
        settings: S,
    ) -> Result<T> {
        let orders = Orders { call_site, job: self.clone(), data: data.share()?, settings };
        let launcher = Launcher::new(self.ranks).threads(self.thread_count());
        let program = env::current_exe().map_err(TrainError::system("find this program's file"))?;
        let mut results = launcher.input(serde_json::to_value(orders)?).run(|_| {
            let (mut command, mut arguments) = (Command::new(&program), env::args_os());
            command.arg0(arguments.next().unwrap_or_default()).args(arguments);
            command
        })?;
        // The ranks reach the data through this process, so it is kept until they have ended.
        drop(data);
        Ok(serde_json::from_value(results.swap_remove(0))?)
    }
}

impl<S> Orders<S> {
    fn accept(self, call_site: String) -> Result<(Job, (Dataset, S))> {
        if self.call_site != call_site {
            return Err(TrainError::WrongJob { started: self.call_site, reached: call_site });
        }
        Ok((self.job, (self.data.attach()?, self.settings)))
    }
}

fn outcome<T: Serialize, E: Display>(
    result: std::thread::Result<Result<T, E>>,
    echo: bool,
) -> Outcome {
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

impl Worker {
    /// The data, which all ranks of the host share.
    pub fn data(&self) -> &Dataset {
        &self.data
    }

    /// The ranks of the job.
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// This rank's computing threads.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// This rank's sampling threads. Unless set, one for eight computing threads, which it outruns.
    pub fn sampling_threads(&self) -> usize {
        match self.sampling_threads {
            0 => self.threads.div_ceil(8),
            chosen => chosen,
        }
    }
}
