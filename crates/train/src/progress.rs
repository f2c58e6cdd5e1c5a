//! What a run tells as it goes, and at its end.

use serde::{Deserialize, Serialize};

/// Something that happened in [`Trainer::fit`](crate::Trainer::fit). Only rank 0 is told.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// Training is about to start.
    #[non_exhaustive]
    Start {
        /// Why steps are not replayed as a CUDA graph, if they are not.
        eager_because: Option<&'static str>,
    },
    /// A step has been taken.
    #[non_exhaustive]
    Step {
        /// The epoch, from 1.
        epoch: usize,
        /// The steps done in this epoch.
        done: usize,
        /// The steps in an epoch.
        total: usize,
    },
    /// An epoch has ended.
    Epoch(&'a EpochRecord),
}

/// The figures of one epoch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EpochRecord {
    /// The epoch, from 1.
    pub epoch: usize,
    /// The mean loss of the training nodes.
    pub train_loss: f64,
    /// The share of them that were predicted right, under sampling and dropout.
    pub train_accuracy: f64,
    /// The validation score, if this epoch was validated.
    pub valid: Option<f64>,
    /// The time spent training.
    pub seconds: f64,
}

/// The result of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The mean training loss of each epoch.
    pub train_loss: Vec<f64>,
    /// The name of the score in `valid` and `test`.
    pub metric: String,
    /// The epoch with the best validation score; without validation nodes, the last.
    pub best_epoch: usize,
    /// The validation score at that epoch.
    pub valid: Option<f64>,
    /// The test score at that epoch.
    pub test: Option<f64>,
}
