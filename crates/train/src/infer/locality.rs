//! An order of the nodes in which those near each other share neighbours.
//!
//! Aggregating over all neighbours waits for memory, a row per edge. In this order many of those
//! rows are still in the cache. Each node's sum keeps its own order, so results do not change.

use std::cell::OnceCell;

use nhop_graph::{Graph, NodeId};
use rayon::prelude::*;

use crate::Result;

/// A cluster's rows should fit in the last cache.
const MAX_CLUSTER: u32 = 4096;
/// How many of a node's neighbours vote on its cluster.
const VOTERS: usize = 24;
/// Later rounds of label propagation gain less than they cost.
const ROUNDS: usize = 2;
/// The nodes choose in this many turns. Those of one turn do not see each other's choices, so threads change nothing.
const TURNS: usize = 128;

/// The cluster of each node of a graph, once that has been worth finding.
#[derive(Debug, Default)]
pub(crate) struct Clusters(OnceCell<Vec<u32>>);

impl Clusters {
    /// Finds them if that costs much less than a sweep over `edges` edges gains from it.
    pub(super) fn find_for(&self, graph: &Graph, edges: usize) -> Result<()> {
        let pays = graph.node_count() > 8 * MAX_CLUSTER as usize && edges > 16 * graph.node_count();
        if pays && self.0.get().is_none() {
            let _ = self.0.set(clusters(graph)?);
        }
        Ok(())
    }

    /// The positions in `nodes`, cluster by cluster, if those are known.
    pub(super) fn order(&self, nodes: &[NodeId]) -> Option<Vec<u32>> {
        let clusters = self.0.get()?;
        let key = |(node, at): (&NodeId, u64)| u64::from(clusters[node.index()]) << 32 | at;
        let mut keys = Vec::from_iter(nodes.iter().zip(0..).map(key));
        keys.par_sort_unstable();
        Some(keys.into_iter().map(|key| key as u32).collect())
    }
}

/// The cluster that most of the `voters` are in, the larger on a tie, unless that is full.
fn choose(current: u32, voters: &[NodeId], [clusters, sizes]: [&[u32]; 2]) -> u32 {
    let mut votes = [u32::MAX; VOTERS];
    votes.iter_mut().zip(voters).for_each(|(vote, voter)| *vote = clusters[voter.index()]);
    let rank = |&cluster: &u32| {
        let (count, size) = (
            votes.iter().map(|&vote| u32::from(vote == cluster)).sum::<u32>(),
            sizes[cluster as usize],
        );
        let merit = if size < MAX_CLUSTER || cluster == current { count << 16 | size } else { 0 };
        u64::from(merit) << 32 | u64::from(cluster)
    };
    votes[..voters.len()]
        .iter()
        .map(rank)
        .max()
        .filter(|best| best >> 32 > 0)
        .map_or(current, |best| best as u32)
}

fn clusters(graph: &Graph) -> Result<Vec<u32>> {
    let mut clusters: Vec<_> = graph.nodes().map(NodeId::get).collect();
    let (count, mut sizes) = (clusters.len(), vec![1; clusters.len()]);
    let each = count.div_ceil(TURNS).max(1);
    for first in (0..ROUNDS).flat_map(|_| (0..count).step_by(each)) {
        let wish = |node: usize| {
            let later = graph.offsets()[count.min(node + 4)] as usize;
            nhop_shm::prefetch(graph.sources(), later, VOTERS);
            let edges = graph.in_edges(NodeId::new(node as u32))?;
            let voters = &graph.sources()[edges.start..edges.end.min(edges.start + VOTERS)];
            graph.check_sources(voters)?;
            Ok(choose(clusters[node], voters, [&clusters, &sizes]))
        };
        let wishes = (first..count.min(first + each))
            .into_par_iter()
            .map(wish)
            .collect::<Result<Vec<_>>>()?;
        for (cluster, wish) in clusters[first..].iter_mut().zip(wishes) {
            if sizes[wish as usize] < MAX_CLUSTER {
                sizes[*cluster as usize] -= 1;
                sizes[wish as usize] += 1;
                *cluster = wish;
            }
        }
    }
    Ok(clusters)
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
        let graph = GraphBuilder::new(60, &sources, &destinations).build().unwrap();
        let order = Clusters(clusters(&graph).unwrap().into())
            .order(&Vec::from_iter(graph.nodes()))
            .unwrap();
        let runs: Vec<_> = order.chunk_by(|a, b| a % 3 == b % 3).map(<[_]>::len).collect();
        assert_eq!(runs, [20; 3]);
    }
}
