//! Opening the folder of a run to train in, which only the host of rank 0 has to have.

use std::path::Path;
use std::time::SystemTime;

use anyhow::{Result, bail};
use nhop_graph::Dataset;
use nhop_train::{Config, Job, Run, Worker};
use serde_json::Value;

use crate::Usage;

pub const INTERRUPTED: &str =
    "interrupted; the run is saved, and the same command with --resume continues it";

pub struct Destination<'a> {
    path: &'a Path,
    is_here: bool,
    replaces: bool,
    /// The run that is to be continued.
    pub earlier: Option<Run>,
}

/// When this job began, if an earlier attempt of it has failed. What it has saved since is to be continued.
pub fn restart_of(job: &Job) -> Result<Option<SystemTime>> {
    Ok(job.rank()?.and_then(|rank| rank.restart_of()))
}

pub fn check_force(job: &Job, force: bool) -> Result<()> {
    if force && job.rank()?.is_some_and(|rank| rank.is_repeatable()) {
        let problem = "with --force, torchrun's restarts would discard this job's own checkpoint; remove the old run, and pass --resume";
        return Err(Usage(problem.into()).into());
    }
    Ok(())
}

/// Only host 0 gets a job's result, so after an interrupt the others learn from this that it is not done.
pub fn tell_hosts_of_interrupt(worker: &Worker) -> Result<()> {
    let group = worker.group();
    // Not before rank 0 has saved.
    if group.any(group.local_size() < group.size())? {
        bail!(INTERRUPTED);
    }
    Ok(())
}

impl<'a> Destination<'a> {
    /// Checks `path`, for `--resume` and `--force`.
    pub fn new(job: &Job, path: &'a Path, resumes: bool, replaces: bool) -> Result<Self> {
        let (is_here, begun) = (job.is_first_host(), restart_of(job)?);
        let earlier = ((resumes || begun.is_some()) && Run::is_at(path))
            .then(|| Run::open(path))
            .transpose()?;
        let earlier = earlier.filter(|run| resumes || Some(run.started()) >= begun);
        if is_here && earlier.is_none() {
            Run::check_destination(path, replaces)?;
        }
        Ok(Self { path, is_here, replaces, earlier })
    }

    pub fn open(self, config: &Config, data: &Dataset, source: Value) -> Result<Run> {
        Ok(match self.earlier {
            _ if !self.is_here => Run::elsewhere(self.path, config, data)?,
            Some(mut run) => run.resume(config, data, source).map(|()| run)?,
            None => Run::create(self.path, config, data, source, self.replaces)?,
        })
    }
}
