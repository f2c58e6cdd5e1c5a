//! What counts as a stall, and how it ends a rank. `nhop_dist` keeps the time.

use nhop_dist::{DistError, Group};
use nhop_launch::{Outcome, Rank};

use crate::{Event, Job, Result};

/// The stages that are timed, as a message names them.
pub(crate) const TRAINING: &str = "training";
pub(crate) const EVALUATING: &str = "evaluating";
pub(crate) const PREDICTING: &str = "predicting";
pub(crate) const SAVING: &str = "saving a checkpoint";
pub(crate) const LOADING: &str = "loading a checkpoint";
pub(crate) const WALKING: &str = "learning from walks";

impl Job {
    /// Has this process exit if it stalls. It is `rank`, or else works alone.
    pub(crate) fn exit_on_stall(&self, group: &Group, rank: Option<&Rank>) -> Result<()> {
        if self.stall_timeout.is_zero() {
            return Ok(());
        }
        let rank = rank.cloned();
        let exit = move |stall: DistError| {
            let outcome = match stall {
                DistError::Deadlocked { .. } => Outcome::LostPeer(stall.to_string()),
                _ => Outcome::Crashed(stall.to_string()),
            };
            nhop_launch::abandon(rank, outcome)
        };
        Ok(group.on_stall(self.stall_timeout, exit)?)
    }
}

/// Times scoring as `stage`, from now until the result is dropped. That is an [`Observer`](crate::progress::Observer),
/// which passes what it is told on to `report`.
pub(crate) fn timed_scoring(
    group: &Group,
    stage: &'static str,
    mut report: impl FnMut(Event) -> Result<()>,
) -> impl FnMut(&'static str, usize, usize) -> Result<()> {
    let stretch = group.timed(stage);
    move |name, done, total| {
        let _held = &stretch;
        group.advance();
        report(Event::of_stage(name, done, total))
    }
}
