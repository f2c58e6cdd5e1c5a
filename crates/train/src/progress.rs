//! What a run tells as it goes, and at its end.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{AddAssign, Sub};

use nhop_sampler::Fanout;
use serde::{Deserialize, Serialize};

use crate::{Calibration, Metric};

/// Something that happened in [`Trainer::fit`](crate::Trainer::fit). Only rank 0 is told.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// Training is about to start.
    #[non_exhaustive]
    Start {
        /// Why steps are not replayed as a CUDA graph, if they are not.
        eager_because: Option<&'static str>,
        /// The steps that an earlier run has taken.
        resumed_steps: usize,
        /// If the model is [trained again](crate::Config::refit), for how many epochs.
        refit_epochs: Option<usize>,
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
    /// The figures of the last [`log_every`](crate::Config::log_every) steps.
    #[non_exhaustive]
    Log {
        /// The steps taken in all.
        step: usize,
        /// Their means.
        means: Means,
        /// Their seeds per second, over all ranks.
        seeds_per_second: f64,
        /// The most memory that has been in use on this rank's GPU.
        peak_gpu_bytes: Option<usize>,
    },
    /// Part of an evaluation or prediction is done.
    #[non_exhaustive]
    Inference {
        /// The rows computed, over all layers.
        done: usize,
        /// The rows to compute.
        total: usize,
    },
    /// Part of another long stage is done, such as ranking links.
    #[non_exhaustive]
    Stage {
        /// What it does.
        name: &'static str,
        /// The parts done.
        done: usize,
        /// The parts in all.
        total: usize,
    },
    /// An [`Embedder`](crate::Embedder) is about to start, or has learned from more walks.
    #[non_exhaustive]
    Walks {
        /// The walks done, by earlier runs too. LINE's are eight edges each.
        done: usize,
        /// The walks in all.
        total: usize,
    },
    /// An epoch has ended.
    Epoch(&'a EpochRecord),
    /// A trial of a [`Search`](crate::Search) has ended. The rank that ran it is told.
    Trial(&'a Trial),
}

/// How a trial ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Ending {
    /// It trained as a run would.
    Complete,
    /// It was behind most earlier trials at the same point.
    Pruned,
    /// It would not have ended within the budget.
    OutOfTime,
    /// With the cause.
    Failed(String),
}

/// One model that a [`Search`](crate::Search) has tried. It has no test score.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Trial {
    /// Its number, from 1.
    pub trial: usize,
    /// The settings that a search varies, by their flags.
    pub settings: serde_json::Map<String, serde_json::Value>,
    /// Its best validation score.
    pub valid: Option<f64>,
    /// How it ended.
    pub ending: Ending,
    /// How long it took.
    pub seconds: f64,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Complete => f.write_str("complete"),
            Self::Pruned => f.write_str("pruned"),
            Self::OutOfTime => f.write_str("out of time"),
            Self::Failed(cause) => write!(f, "failed: {cause}"),
        }
    }
}

/// The stage of [`Event::Inference`].
pub(crate) const INFERENCE: &str = "inference";

/// Told a stage, and how many of how many parts of it are done. An error from it ends the work. All ranks call it
/// equally often.
pub(crate) type Observer<'a> = &'a mut dyn FnMut(&'static str, usize, usize) -> crate::Result<()>;

impl Event<'_> {
    pub(crate) fn of_stage(name: &'static str, done: usize, total: usize) -> Self {
        if name == INFERENCE {
            Self::Inference { done, total }
        } else {
            Self::Stage { name, done, total }
        }
    }
}

/// Means over some steps, under sampling and dropout.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Means {
    /// The loss.
    pub loss: f64,
    /// The share of right predictions, unless the targets are numbers.
    pub accuracy: Option<f64>,
}

/// Sums over some steps and all ranks.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub loss: f64,
    pub weight: f64,
    pub hits: f64,
    pub targets: f64,
    pub seeds: f64,
}

impl Sub for Tally {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            loss: self.loss - earlier.loss,
            weight: self.weight - earlier.weight,
            hits: self.hits - earlier.hits,
            targets: self.targets - earlier.targets,
            seeds: self.seeds - earlier.seeds,
        }
    }
}

/// Where rank 0's time went, in seconds.
///
/// `sample`, `gather` and `copy` are summed over the loading threads, and overlap the other two.
/// Work that a GPU does for itself shows as `compute`, or as `wait` if the host has run ahead of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Timings {
    /// Drawing neighbours.
    pub sample: f64,
    /// Fetching features. A layer that reads them in place does so within `compute`.
    pub gather: f64,
    /// Staging batches for a GPU.
    pub copy: f64,
    /// The forward and backward pass, and the update.
    pub compute: f64,
    /// Waiting for a batch, or for the other ranks.
    pub wait: f64,
}

impl AddAssign for Timings {
    fn add_assign(&mut self, more: Self) {
        self.sample += more.sample;
        self.gather += more.gather;
        self.copy += more.copy;
        self.compute += more.compute;
        self.wait += more.wait;
    }
}

/// The figures of one epoch: a line of `metrics.jsonl`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EpochRecord {
    /// The epoch, from 1.
    pub epoch: usize,
    /// The mean loss of the training nodes.
    pub train_loss: f64,
    /// The share of their predictions that were right, unless the targets are numbers.
    pub train_accuracy: Option<f64>,
    /// The validation score, if this epoch was validated.
    pub valid: Option<f64>,
    /// The learning rate of the epoch's last step.
    pub lr: f64,
    /// The time spent training.
    pub seconds: f64,
    /// Its parts.
    pub time: Timings,
}

/// The result of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The mean training loss of each epoch.
    pub train_loss: Vec<f64>,
    /// The score in `valid` and `test`.
    pub metric: Metric,
    /// The epoch with the best validation score; without one, the last.
    pub best_epoch: usize,
    /// The validation score of that epoch's weights.
    pub valid: Option<f64>,
    /// Their test score.
    pub test: Option<f64>,
    /// Of two classes, the one that the score is about, if it is about one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub positive: Option<String>,
    /// What makes its probabilities, if there were classes and enough examples to validate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calibration: Option<Calibration>,
    /// The test score of an answer that needs no model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<f64>,
    /// That answer, such as `the commonest class`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline_name: Option<String>,
    /// The share of the test links that the graph [gives away](nhop_graph::Dataset::leaking_links), if the split came
    /// with the data and any are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leaking_share: Option<f64>,
    /// The test links that no score covers, because both their ends are joined to all that they could be.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub links_without_negatives: Option<usize>,
    /// For links: every test score by name, and as `probe` that of a logistic regression from the
    /// embeddings to the nodes' classes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub scores: BTreeMap<String, f64>,
    /// For links that are ranked one by one: each relation's test scores, and the number of `queries` that they are of.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub relations: BTreeMap<String, BTreeMap<String, f64>>,
    /// For links: how often each case that needs a treatment of its own occurs in the test.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub counts: BTreeMap<String, usize>,
    /// Whether the tested model was [trained again](crate::Config::refit), with the links that gave `valid`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub refitted: bool,
    /// After cross-validation, each fold's test score.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub folds: Vec<Option<f64>>,
    /// After runs from several seeds, each one's test score.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<Option<f64>>,
    /// The standard deviation of those, as an estimate of one run's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub test_std: Option<f64>,
    /// For the winner of a [`Search`](crate::Search), all that was tried.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trials: Vec<Trial>,
    /// If the scores come from samples and not from exact inference, the fanouts of those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub eval_fanouts: Vec<Fanout>,
    /// Whether a signal stopped the run, which was saved but not scored.
    pub interrupted: bool,
}

impl Report {
    /// What was done with each case that its [`counts`](Self::counts) have, a sentence each.
    pub fn treatments(&self) -> Vec<String> {
        let treatments = [
            (
                "unknown_users",
                "test users have no edge to learn from and no features, and are given the most popular items",
            ),
            ("empty_lists", "test users have seen everything, get no list, and score 0"),
            (
                "short_lists",
                "test users have fewer items left than --hits-k, and are given all of those",
            ),
            (
                "links_with_unseen_ends",
                "test links have an end without any edge to learn from, and are scored like all others",
            ),
        ];
        let told = |(name, treatment)| {
            Some(format!("{} {treatment}", self.counts.get(name).filter(|&&count| count > 0)?))
        };
        treatments.into_iter().filter_map(told).collect()
    }

    /// Why the test score should not be taken at its word, a sentence each.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.links_without_negatives.map(|count| {
            format!("{count} test links have no negative, since their ends are joined to all others, and are left out of the scores")
        }));
        let (metric, name) = (self.metric, self.baseline_name.as_deref().unwrap_or_default());
        let Some((test, baseline)) = self.test.zip(self.baseline) else { return warnings };
        let is_nearly_perfect = match metric.is_error() {
            true => test <= 0.05 * baseline,
            false => test >= 0.99 && 1.0 - test <= 0.2 * (1.0 - baseline),
        };
        if !metric.is_better(test, baseline) {
            warnings.push(format!(
                "the model does not beat the baseline: its test {metric} is {test:.4}, and that of {name} {baseline:.4}"
            ));
        } else if is_nearly_perfect {
            warnings.push(format!(
                "a test {metric} of {test:.4} is nearly perfect, which often means a leak: a column or an edge that was made \
                 from the label or after it, reverse edges that carry the future back (see --reverse-relations=false and \
                 --undirected), or test examples that repeat training ones"
            ));
        }
        warnings
    }
}
