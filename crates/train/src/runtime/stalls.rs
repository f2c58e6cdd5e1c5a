//! What counts as a stall. `nhop_dist` keeps the time.

use nhop_dist::Group;

use crate::{Event, Result};

/// The stages that are timed, as a message names them.
pub(crate) const TRAINING: &str = "training";
pub(crate) const EVALUATING: &str = "evaluating";
pub(crate) const PREDICTING: &str = "predicting";
pub(crate) const SAVING: &str = "saving a checkpoint";
pub(crate) const LOADING: &str = "loading a checkpoint";
pub(crate) const WALKING: &str = "learning from walks";

/// Times scoring as `stage`, from now until the result is dropped. That is an [`Observer`](crate::progress::Observer),
/// which passes what it is told on to `report`.
pub(crate) fn timed_scoring(
    group: &Group,
    stage: &'static str,
    mut report: impl FnMut(Event) -> Result<()>,
) -> impl FnMut(&'static str, usize, usize) -> Result<()> {
    let guard = group.timed(stage);
    move |name, done, total| {
        let _held = &guard;
        group.advance();
        report(Event::of_stage(name, done, total))
    }
}
