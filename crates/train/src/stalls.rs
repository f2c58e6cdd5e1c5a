//! What counts as a stall, and how it ends a rank. `nhop_dist` keeps the time.

use nhop_dist::{DistError, Group};
use nhop_launch::{Outcome, Rank};

use crate::{Job, Result, TaskKind};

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

/// How much of a computation reports its progress.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reporting {
    /// All but a brief end, which is timed too: a GPU may only then run what was queued.
    Throughout,
    /// Only the inference, which a long ranking of links may follow.
    Inference,
    Never,
}

impl Reporting {
    /// For scoring `task`.
    pub fn of(task: TaskKind) -> Self {
        match task {
            TaskKind::Link => Self::Inference,
            TaskKind::Walk => Self::Never,
            _ => Self::Throughout,
        }
    }
}

/// Times an inference as `stage`, from now until the result is dropped. That is to be told the rows done
/// and their total, which it passes on to `report`.
pub(crate) fn timed_inference<F: FnMut(usize, usize) -> Result<()>>(
    group: &Group,
    (stage, reporting): (&'static str, Reporting),
    mut report: F,
) -> impl FnMut(usize, usize) -> Result<()> {
    let mut stretch = (reporting != Reporting::Never).then(|| group.timed(stage));
    move |done, total| {
        group.advance();
        report(done, total)?;
        stretch.take_if(|_| done == total && reporting == Reporting::Inference);
        Ok(())
    }
}
