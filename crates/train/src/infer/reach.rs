//! The nodes that each layer must compute for the asked-for ones.

use nhop_graph::{Graph, NodeId};

use super::locality;
use crate::Result;

/// A neighbourhood that is this many times smaller than the graph is sorted, and not marked among all nodes.
const SMALL: usize = 64;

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
        Self { nodes: nodes.to_vec(), rows: Rows::ByNode }
    }

    #[inline]
    pub fn row(&self, node: NodeId) -> u32 {
        match &self.rows {
            Rows::ByNode => node.get(),
            Rows::Sorted => self.nodes.partition_point(|&other| other < node) as u32,
            Rows::Listed(rows) => rows[node.index()],
        }
    }

    /// These nodes and all their in-neighbours, and the number of their in-edges. They follow
    /// `order`, which is worked out once there are enough edges for that to pay.
    pub fn with_neighbors(
        &self,
        graph: &Graph,
        order: &mut Option<Vec<NodeId>>,
    ) -> Result<(Self, usize)> {
        let degrees = self.nodes.iter().map(|&node| Ok(graph.in_edges(node)?.len()));
        let edges = degrees.sum::<Result<usize>>()?;
        if self.nodes.len() + edges < graph.node_count() / SMALL {
            let mut nodes = self.nodes.clone();
            for &node in &self.nodes {
                nodes.extend(graph.in_neighbors(node)?);
            }
            nodes.sort_unstable();
            nodes.dedup();
            return Ok((Self { nodes, rows: Rows::Sorted }, edges));
        }
        let mut needed = vec![false; graph.node_count()];
        self.nodes.iter().for_each(|node| needed[node.index()] = true);
        if needed.contains(&false) {
            for &node in &self.nodes {
                graph.in_neighbors(node)?.iter().for_each(|source| needed[source.index()] = true);
            }
        }
        if order.is_none() && locality::pays(graph, edges) {
            *order = Some(locality::clustered(graph)?);
        }
        let mut nodes = order.clone().unwrap_or_else(|| graph.nodes().collect());
        nodes.retain(|node| needed[node.index()]);
        if order.is_none() && nodes.len() == graph.node_count() {
            return Ok((Self { nodes, rows: Rows::ByNode }, edges));
        }
        let mut rows = vec![u32::MAX; graph.node_count()];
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
            let (first, edges) = NodeSet::listed(&[5, 8, 5].map(NodeId::new))
                .with_neighbors(&chain, &mut None)
                .unwrap();
            let (second, _) = first.with_neighbors(&chain, &mut None).unwrap();
            assert_eq!(
                (edges, &second.nodes[..], second.row(NodeId::new(8))),
                (2, &[3, 4, 5, 8].map(NodeId::new)[..], 3)
            );
            assert_eq!(matches!(second.rows, Rows::Sorted), count > 9);
        }
    }
}
