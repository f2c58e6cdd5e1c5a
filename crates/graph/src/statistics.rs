//! What a user wants to know of a graph before training on it.

use serde::{Deserialize, Serialize};

use crate::{GraphError, NodeId};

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

    pub(crate) fn add_node(mut self, node: NodeId, sources: &[NodeId], relations: &[u16]) -> Self {
        self.count(sources.len().checked_ilog2().map_or(0, |log| log as usize + 1), 1);
        self.max_degree = self.max_degree.max(sources.len());
        self.self_loops += sources.iter().filter(|&&source| source == node).count();
        let repeats = |&edge: &usize| {
            sources[edge] == sources[edge - 1] && relations.get(edge) == relations.get(edge - 1)
        };
        self.duplicate_edges += (1..sources.len()).filter(repeats).count();
        self
    }

    pub(crate) fn merge(mut self, other: Self) -> Result<Self, GraphError> {
        (0..).zip(other.degree_histogram).for_each(|(bin, nodes)| self.count(bin, nodes));
        self.max_degree = self.max_degree.max(other.max_degree);
        self.self_loops += other.self_loops;
        self.duplicate_edges += other.duplicate_edges;
        Ok(self)
    }
}
