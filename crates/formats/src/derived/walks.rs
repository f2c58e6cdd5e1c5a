//! Features that a node's place in the graph gives it (Dwivedi and others, 2022).

use nhop_graph::{Graph, GraphError, NodeId};
use rayon::prelude::*;

/// A walk is not followed along edges that it takes with a smaller chance, which bounds the work for each node.
const LEAST_CHANCE: f64 = 1.0 / 16384.0;

/// Where a walk may be, with the chances.
type Spread = foldhash::HashMap<NodeId, f64>;

/// For each of `nodes` the logarithm of one more than its in-degree, and then for each of `steps` steps the chance that a
/// random walk against the edges is back where it began.
pub fn encode(graph: &Graph, nodes: &[NodeId], steps: usize) -> Result<Vec<f32>, GraphError> {
    let mut values = nhop_shm::zeroed(nodes.len() * (1 + steps))?;
    let walk = |(next, now): &mut (Spread, Vec<_>), (row, &start): (&mut [f32], &NodeId)| {
        row[0] = (graph.in_edges(start)?.len() as f32).ln_1p();
        *now = vec![(start, 1.0)];
        for back in &mut row[1..] {
            for &(node, chance) in &*now {
                let each = chance / graph.in_edges(node)?.len() as f64;
                if each >= LEAST_CHANCE {
                    graph
                        .in_neighbors(node)?
                        .iter()
                        .for_each(|&to| *next.entry(to).or_default() += each);
                }
            }
            *back = next.get(&start).map_or(0.0, |&chance| chance as f32);
            now.clear();
            now.extend(next.drain());
            // So that sums are added in the same order each time.
            now.sort_unstable_by_key(|entry| entry.0);
        }
        Ok::<_, GraphError>(())
    };
    values.par_chunks_mut(1 + steps).zip(nodes).try_for_each_init(Default::default, walk)?;
    Ok(values)
}

#[cfg(test)]
mod tests {
    use nhop_graph::GraphBuilder;

    #[test]
    fn a_walk_returns_to_a_triangle_in_three_steps_and_never_to_a_path() {
        let graph = GraphBuilder::new(6, &[0, 1, 2, 3], &[1, 2, 0, 4]).undirected(true).build();
        let graph = graph.unwrap();
        let values = super::encode(&graph, &Vec::from_iter(graph.nodes()), 3).unwrap();
        assert_eq!(values[..4], [2f32.ln_1p(), 0.0, 0.5, 0.25]);
        assert_eq!(values[12..16], [1f32.ln_1p(), 0.0, 1.0, 0.0]);
        assert_eq!(values[20..], [0.0; 4]);
    }
}
