//! The nodes that each layer must compute for the asked-for ones.

use nhop_graph::{Graph, NodeId};

use super::locality;
use crate::Result;

/// The nodes that a table has rows for, in the order of its rows.
#[derive(Debug)]
pub(super) struct NodeSet {
    pub nodes: Vec<NodeId>,
    /// The row of each node of the graph that is in the set. Empty if row `i` is node `i`.
    rows: Vec<u32>,
}

impl NodeSet {
    /// Nodes in any order, perhaps repeated, whose rows are never looked up.
    pub fn listed(nodes: &[NodeId]) -> Self {
        Self { nodes: nodes.to_vec(), rows: Vec::new() }
    }

    #[inline]
    pub fn row(&self, node: NodeId) -> u32 {
        if self.rows.is_empty() { node.get() } else { self.rows[node.index()] }
    }

    /// These nodes and all their in-neighbours, and the number of their in-edges. They follow
    /// `order`, which is worked out once there are enough edges for that to pay.
    pub fn with_neighbors(
        &self,
        graph: &Graph,
        order: &mut Option<Vec<NodeId>>,
    ) -> Result<(Self, usize)> {
        let (mut needed, mut edges) = (vec![false; graph.node_count()], 0);
        for &node in &self.nodes {
            edges += graph.in_edges(node)?.len();
            needed[node.index()] = true;
        }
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
        let mut rows = Vec::new();
        if order.is_some() || nodes.len() < graph.node_count() {
            rows.resize(graph.node_count(), u32::MAX);
            (0..).zip(&nodes).for_each(|(row, node)| rows[node.index()] = row);
        }
        Ok((Self { nodes, rows }, edges))
    }
}

#[cfg(test)]
mod tests {
    use nhop_graph::GraphBuilder;

    use super::*;

    #[test]
    fn only_what_the_asked_for_nodes_need_is_reached() {
        let chain = GraphBuilder::new(9, &[0, 1, 2, 3, 4, 5], &[1, 2, 3, 4, 5, 6]).build().unwrap();
        let (first, edges) =
            NodeSet::listed(&[5, 8, 5].map(NodeId::new)).with_neighbors(&chain, &mut None).unwrap();
        let (second, _) = first.with_neighbors(&chain, &mut None).unwrap();
        assert_eq!(
            (edges, &second.nodes[..], second.row(NodeId::new(8))),
            (2, &[3, 4, 5, 8].map(NodeId::new)[..], 3)
        );
    }
}
