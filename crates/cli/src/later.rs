//! Splitting later data by what an earlier run has seen.

use anyhow::Result;
use nhop_formats::Notes;
use nhop_graph::Dataset;
use nhop_train::{Run, TrainError};

use crate::output::tell;

/// `data` after `split`, which is [`Run::keeping_split`] or [`Run::testing_unseen`].
pub fn split(
    run: &Run,
    data: Dataset,
    split: fn(&Run, Dataset) -> Result<Dataset, TrainError>,
) -> Result<Dataset> {
    let [known, most] = run.known_examples(&data)?;
    if 2 * known < most {
        tell(format!(
            "warning: only {known} examples of this data are known to the run; if others are its own, with their ids or \
             times written otherwise, the test score is of what it has learned"
        ));
    }
    Ok(Notes::of(&data)?.reorder(split(run, data)?)?)
}
