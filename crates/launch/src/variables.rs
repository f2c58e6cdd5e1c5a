//! The variables through which a launcher talks to its ranks.

use std::num::NonZeroUsize;
use std::str::FromStr;
use std::{env, thread};

use crate::LaunchError;

/// The launcher's own variables; the others are named as torchrun names them.
pub(crate) const INPUT: &str = "NHOP_INPUT";
pub(crate) const REPORT: &str = "NHOP_REPORT";
pub(crate) const LISTENER: &str = "NHOP_LISTENER";
pub(crate) const THREADS: &str = "NHOP_THREADS";
pub(crate) const PARENT: &str = "NHOP_PARENT";
pub(crate) const JOB: &str = "NHOP_JOB_ID";
pub(crate) const RESTART_OF: &str = "NHOP_RESTART_OF";

pub(crate) fn variable<T: FromStr>(name: &'static str) -> Result<T, LaunchError> {
    env::var(name).ok().and_then(|text| text.parse().ok()).ok_or(LaunchError::Environment { name })
}

/// The cores that this process may use, divided among `ranks`; at least one each.
pub fn threads_per_rank(ranks: usize) -> usize {
    (thread::available_parallelism().map_or(1, NonZeroUsize::get) / ranks.max(1)).max(1)
}
