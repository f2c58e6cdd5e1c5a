//! One rank's share of a step's examples, and the seeds that it becomes.

use std::ops::Range;

use nhop_graph::{Dataset, Key, NodeId};
use nhop_torch::tch::Tensor;

use super::past::Questions;
use crate::runtime::share;

/// One rank's share of a step's examples, before sampling.
#[derive(Clone, Debug)]
pub struct Share<'a> {
    data: &'a Dataset,
    batch: &'a [NodeId],
    positions: Range<usize>,
    key: Key,
}

impl<'a> Share<'a> {
    pub(crate) fn new(
        data: &'a Dataset,
        batch: &'a [NodeId],
        [rank, ranks]: [usize; 2],
        key: Key,
    ) -> Self {
        Self { data, batch, positions: share(batch.len(), rank, ranks), key }
    }

    /// The data.
    pub fn data(&self) -> &'a Dataset {
        self.data
    }

    /// This rank's examples. There may be none.
    pub fn examples(&self) -> &'a [NodeId] {
        &self.batch[self.positions()]
    }

    /// Those of all ranks.
    pub fn batch(&self) -> &'a [NodeId] {
        self.batch
    }

    /// Where this rank's are among them.
    pub fn positions(&self) -> Range<usize> {
        self.positions.clone()
    }

    /// The step's key. What is drawn from it and an example's position is the same on any number of ranks.
    pub fn key(&self) -> Key {
        self.key
    }

    /// The labels of its examples, which must be in range; none if the data has none.
    pub(super) fn labels(&self) -> Vec<f32> {
        let rows = self
            .data
            .labels()
            .into_iter()
            .flat_map(|all| self.examples().iter().map(|&example| all.row(example)));
        rows.flatten().copied().collect()
    }
}

/// The nodes whose outputs a share of examples needs, and what the loss compares those with.
#[derive(Debug, Default)]
pub struct Seeds {
    pub(crate) nodes: Vec<NodeId>,
    /// The labels of each node or graph; or else `targets`.
    pub(crate) labels: Vec<f32>,
    pub(crate) targets: Option<Tensor>,
    /// Ascending.
    pub(crate) hidden: Vec<[NodeId; 2]>,
    /// If the examples are graphs, where each one's nodes start, and last their end.
    pub(crate) graph_offsets: Vec<u32>,
    /// In time, these take the place of `nodes`.
    pub(crate) questions: Questions,
}

impl Seeds {
    /// The model will give a row for each of `nodes`. The loss gets those, and `targets` on the same device.
    pub fn new(nodes: Vec<NodeId>, targets: Tensor) -> Self {
        Self { nodes, targets: Some(targets), ..Self::default() }
    }

    /// Keeps sampling from the edges between these pairs of a destination and a source. For all ranks to sample as one
    /// would, give each the pairs of the whole [batch](Share::batch).
    #[must_use]
    pub fn hiding(self, mut hidden: Vec<[NodeId; 2]>) -> Self {
        hidden.sort_unstable();
        Self { hidden, ..self }
    }
}
