//! Opening the folder of a run to train in, which only the host of rank 0 has to have.

use std::path::Path;

use anyhow::Result;
use nhop_graph::Dataset;
use nhop_train::{Config, Job, Run};
use serde_json::Value;

pub struct Destination<'a> {
    path: &'a Path,
    is_here: bool,
    replaces: bool,
    /// The run that is to be continued.
    pub earlier: Option<Run>,
}

/// Whether an earlier attempt of this job has failed, so that its checkpoint is to be continued.
pub fn is_restart(job: &Job) -> Result<bool> {
    Ok(job.rank()?.is_some_and(|rank| rank.is_restart()))
}

impl<'a> Destination<'a> {
    /// Checks `path`, for `--resume` and `--force`.
    pub fn new(job: &Job, path: &'a Path, resumes: bool, replaces: bool) -> Result<Self> {
        let (is_here, resumes) = (job.is_first_host(), resumes || is_restart(job)?);
        let exists = if is_here { Run::is_at(path) } else { Run::is_described_at(path) };
        let earlier = (resumes && exists).then(|| Run::open(path)).transpose()?;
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
