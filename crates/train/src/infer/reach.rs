//! The nodes that each layer must compute for the asked-for ones.

use nhop_graph::{Graph, NodeId};

use crate::Result;

/// A neighbourhood that is this many times smaller than the graph is sorted, and not marked among all nodes.
const SMALL: usize = 64;
/// If at most one in this many nodes is not needed, all are computed, and no row has to be looked up.
const NEARLY_ALL: usize = 8;

#[derive(Debug)]
enum Rows {
    /// Row `i` is node `i`.
    ByNode,
    /// The nodes ascend.
    Sorted,
    /// For each node of the graph that is in the set.
    Listed(Vec<u32>),
}

/// The nodes that a table has rows for, in the order of its rows.
#[derive(Debug)]
pub(super) struct NodeSet {
    pub nodes: Vec<NodeId>,
    rows: Rows,
}

impl NodeSet {
    /// Nodes in any order, perhaps repeated, whose rows are never looked up.
    pub fn listed(nodes: &[NodeId]) -> Self {
        Self { nodes: nodes.to_vec(), rows: Rows::Listed(Vec::new()) }
    }

    pub fn is_by_node(&self) -> bool {
        matches!(self.rows, Rows::ByNode)
    }

    #[inline]
    pub fn row(&self, node: NodeId) -> u32 {
        match &self.rows {
            Rows::ByNode => node.get(),
            Rows::Sorted => self.nodes.partition_point(|&other| other < node) as u32,
            Rows::Listed(rows) => rows[node.index()],
        }
    }

    /// These nodes and at least all their in-neighbours, and the number of their in-edges.
    pub fn with_neighbors(&self, graph: &Graph) -> Result<(Self, usize)> {
        let degrees = self.nodes.iter().map(|&node| Ok(graph.in_edges(node)?.len()));
        let (edges, count) = (degrees.sum::<Result<usize>>()?, graph.node_count());
        if self.nodes.len() + edges < count / SMALL {
            let mut nodes = self.nodes.clone();
            for &node in &self.nodes {
                nodes.extend(graph.in_neighbors(node)?);
            }
            nodes.sort_unstable();
            nodes.dedup();
            return Ok((Self { nodes, rows: Rows::Sorted }, edges));
        }
        let mut needed = vec![false; count];
        let is_most =
            |needed: &[bool]| needed.iter().filter(|&&is| !is).count() <= count / NEARLY_ALL;
        self.nodes.iter().for_each(|node| needed[node.index()] = true);
        if !is_most(&needed) {
            for &node in &self.nodes {
                graph.in_neighbors(node)?.iter().for_each(|source| needed[source.index()] = true);
            }
        }
        if is_most(&needed) {
            return Ok((Self { nodes: graph.nodes().collect(), rows: Rows::ByNode }, edges));
        }
        let (nodes, mut rows) = (
            Vec::from_iter(graph.nodes().filter(|node| needed[node.index()])),
            vec![u32::MAX; count],
        );
        (0..).zip(&nodes).for_each(|(row, node)| rows[node.index()] = row);
        Ok((Self { nodes, rows: Rows::Listed(rows) }, edges))
    }
}

#[cfg(test)]
mod tests {
    use nhop_graph::GraphBuilder;

    use super::*;

    #[test]
    fn only_what_the_asked_for_nodes_need_is_reached() {
        for count in [9, 9 * SMALL] {
            let chain =
                GraphBuilder::new(count, &[0, 1, 2, 3, 4, 5], &[1, 2, 3, 4, 5, 6]).build().unwrap();
            let (first, edges) =
                NodeSet::listed(&[5, 8, 5].map(NodeId::new)).with_neighbors(&chain).unwrap();
            let (second, _) = first.with_neighbors(&chain).unwrap();
            assert_eq!(
                (edges, &second.nodes[..], second.row(NodeId::new(8))),
                (2, &[3, 4, 5, 8].map(NodeId::new)[..], 3)
            );
            assert_eq!(matches!(second.rows, Rows::Sorted), count > 9);
        }
    }
}
