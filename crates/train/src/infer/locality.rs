//! An order of the nodes in which those near each other share neighbours.
//!
//! Aggregating over all neighbours waits for memory, a row per edge. In this order many of those
//! rows are still in the cache. Each node's sum keeps its own order, so results do not change.

use nhop_graph::{Graph, NodeId};

use crate::Result;

/// A cluster's rows should fit in the last cache.
const MAX_CLUSTER: u32 = 4096;
/// How many of a node's neighbours vote on its cluster.
const VOTERS: usize = 32;
/// Later rounds of label propagation gain less than they cost.
const ROUNDS: usize = 2;

/// Whether ordering costs much less than a sweep over `edges` edges gains from it.
pub(super) fn pays(graph: &Graph, edges: usize) -> bool {
    graph.node_count() > 8 * MAX_CLUSTER as usize && edges > 16 * graph.node_count()
}

/// All nodes, grouped by cluster. Each in turn joins the cluster that most of its neighbours are in,
/// the larger on a tie, unless that is full.
pub(super) fn clustered(graph: &Graph) -> Result<Vec<NodeId>> {
    let mut clusters: Vec<_> = graph.nodes().map(NodeId::get).collect();
    let (mut sizes, mut votes) = (vec![1; clusters.len()], Vec::with_capacity(VOTERS));
    for node in (0..ROUNDS).flat_map(|_| graph.nodes()) {
        let edges = graph.in_edges(node)?;
        let voters = &graph.sources()[edges.start..edges.end.min(edges.start + VOTERS)];
        graph.check_sources(voters)?;
        votes.clear();
        votes.extend(voters.iter().map(|voter| clusters[voter.index()]));

        let current = clusters[node.index()];
        let rank = |&cluster: &u32| {
            let (count, size) = (
                votes.iter().map(|&vote| u32::from(vote == cluster)).sum::<u32>(),
                sizes[cluster as usize],
            );
            let merit =
                if size < MAX_CLUSTER || cluster == current { count << 16 | size } else { 0 };
            u64::from(merit) << 32 | u64::from(cluster)
        };
        let chosen = votes
            .iter()
            .map(rank)
            .max()
            .filter(|best| best >> 32 > 0)
            .map_or(current, |best| best as u32);
        sizes[current as usize] -= 1;
        sizes[chosen as usize] += 1;
        clusters[node.index()] = chosen;
    }
    let mut nodes: Vec<_> = graph.nodes().collect();
    nodes.sort_by_cached_key(|node| clusters[node.index()]);
    Ok(nodes)
}

#[cfg(test)]
mod tests {
    use nhop_graph::GraphBuilder;

    use super::*;

    #[test]
    fn interleaved_cliques_are_brought_together() {
        let pairs = (0..60)
            .flat_map(|a| (0..60).map(move |b| (a, b)))
            .filter(|(a, b)| a != b && a % 3 == b % 3);
        let (sources, destinations): (Vec<_>, Vec<_>) = pairs.unzip();
        let order =
            clustered(&GraphBuilder::new(60, &sources, &destinations).build().unwrap()).unwrap();
        let runs: Vec<_> =
            order.chunk_by(|a, b| a.get() % 3 == b.get() % 3).map(<[_]>::len).collect();
        assert_eq!(runs, [20; 3]);
    }
}
