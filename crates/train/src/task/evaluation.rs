//! What a head has to score a model with, and what it reports.

use std::collections::BTreeMap;

use nhop_graph::{Array, NodeId, Split, Splits};
use nhop_torch::tch::Tensor;

use crate::gnn::Gnn;
use crate::progress::Observer;
use crate::{Breakdown, Calibration, Result, Worker};

/// A model that is being scored, without dropout.
pub struct Evaluation<'a, 'worker> {
    pub(crate) gnn: &'a Gnn<'worker>,
    pub(crate) splits: &'a Splits,
    /// If not, outputs come from samples.
    pub(crate) is_exact: bool,
    pub(crate) watch: Observer<'a>,
    /// That of a finished run. Otherwise a test fits its own, on the examples that validate.
    pub(crate) calibration: Option<&'a Calibration>,
}

impl<'a> Evaluation<'a, '_> {
    /// This rank, and through it the data.
    pub fn worker(&self) -> &'a Worker {
        self.gnn.worker
    }

    /// What [`Task::splits`](crate::Task::splits) listed.
    pub fn examples(&self, split: Split) -> &'a Array<NodeId> {
        self.splits.nodes(split)
    }

    /// The model's row for each of `seeds`, on the rank's device. The ranks share the work, and each gets all rows.
    pub fn outputs(&mut self, seeds: &[NodeId]) -> Result<Tensor> {
        let outputs =
            self.gnn.infer(&seeds.to_vec().into(), (self.is_exact, false), self.watch)?.outputs;
        Ok(outputs.f_to_kind(nhop_torch::tch::Kind::Float)?.f_to_device(self.worker().device())?)
    }
}

/// What a [`Report`](crate::Report) says of the test split.
#[derive(Debug, Default)]
#[must_use]
pub struct TestScores {
    pub(crate) main: Option<f64>,
    pub(crate) others: BTreeMap<String, f64>,
    pub(crate) breakdown: Breakdown,
    pub(crate) calibration: Option<Calibration>,
    pub(crate) positive: Option<String>,
    pub(crate) baseline: Option<(&'static str, f64)>,
    pub(crate) links_without_negatives: usize,
    pub(crate) relations: BTreeMap<String, BTreeMap<String, f64>>,
    pub(crate) counts: BTreeMap<String, usize>,
}

impl TestScores {
    /// The run's metric alone.
    pub fn new(main: Option<f64>) -> Self {
        Self { main, ..Self::default() }
    }

    /// Adds another score, if it is defined.
    pub fn with(mut self, name: &str, score: Option<f64>) -> Self {
        self.others.extend(score.map(|score| (name.into(), score)));
        self
    }

    /// Adds the metric of an answer that needs no model.
    pub fn with_baseline(self, name: &'static str, score: Option<f64>) -> Self {
        Self { baseline: score.map(|score| (name, score)), ..self }
    }
}
