//! What a user wants to know of a graph before training on it.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{Graph, GraphError, NodeId};

/// Counts that take a pass over all edges. A saved data set keeps them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Statistics {
    /// The nodes of in-degree 0, 1, 2 to 3, 4 to 7 and so on.
    pub degree_histogram: Vec<usize>,
    /// The largest in-degree.
    pub max_degree: usize,
    /// Nodes that no edge touches.
    pub isolated_nodes: usize,
    /// Edges that repeat an earlier one of the same relation.
    pub duplicate_edges: usize,
    /// Edges from a node to itself.
    pub self_loops: usize,
}

impl Statistics {
    fn count(&mut self, bin: usize, nodes: usize) {
        self.degree_histogram.resize(self.degree_histogram.len().max(bin + 1), 0);
        self.degree_histogram[bin] += nodes;
    }

    fn add_node(mut self, graph: &Graph, node: NodeId) -> Result<Self, GraphError> {
        let (sources, relations) = (graph.in_neighbors(node)?, graph.in_relations(node)?);
        self.count(sources.len().checked_ilog2().map_or(0, |log| log as usize + 1), 1);
        self.max_degree = self.max_degree.max(sources.len());
        self.self_loops += sources.iter().filter(|&&source| source == node).count();
        let repeats = |&edge: &usize| {
            sources[edge] == sources[edge - 1] && relations.get(edge) == relations.get(edge - 1)
        };
        self.duplicate_edges += (1..sources.len()).filter(repeats).count();
        Ok(self)
    }

    fn merge(mut self, other: Self) -> Result<Self, GraphError> {
        (0..).zip(other.degree_histogram).for_each(|(bin, nodes)| self.count(bin, nodes));
        self.max_degree = self.max_degree.max(other.max_degree);
        self.self_loops += other.self_loops;
        self.duplicate_edges += other.duplicate_edges;
        Ok(self)
    }
}

impl Graph {
    /// The graph's statistics. Unless it was opened from a directory, the first call reads all edges.
    pub fn statistics(&self) -> Result<&Statistics, GraphError> {
        if let Some(known) = self.statistics.get() {
            return Ok(known);
        }
        let mut found = (0..self.node_count() as u32)
            .into_par_iter()
            .try_fold(Statistics::default, |sums, node| sums.add_node(self, NodeId::new(node)))
            .try_reduce(Statistics::default, Statistics::merge)?;
        if found.degree_histogram.first().is_some_and(|&unreached| unreached > 0) {
            let sends = self.senders()?;
            let is_isolated = |node: &NodeId| {
                !sends(*node) && self.offsets[node.index()] == self.offsets[node.index() + 1]
            };
            found.isolated_nodes = self.nodes().filter(is_isolated).count();
        }
        Ok(self.statistics.get_or_init(|| found))
    }

    /// A test of whether a node has an out-edge.
    pub(crate) fn senders(&self) -> Result<impl Fn(NodeId) -> bool + use<>, GraphError> {
        self.check_sources(&self.sources)?;
        let mut bits = vec![0u64; self.node_count().div_ceil(64)];
        self.sources.iter().for_each(|node| bits[node.index() / 64] |= 1 << (node.get() % 64));
        Ok(move |node: NodeId| bits[node.index() / 64] >> (node.get() % 64) & 1 == 1)
    }
}
