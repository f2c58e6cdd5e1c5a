//! Batches of walks within one relation each.

use nhop_graph::{Graph, NodeId, Purpose};
use nhop_sampler::Walker;
use nhop_torch::tch::Tensor;

use crate::data::links::negatives::draw;
use crate::runtime::distinct;
use crate::{Config, Result, Seeds, Share, TrainError};

/// An example is a relation and a node that has an edge of it, numbered as `relation * nodes + node`.
pub(super) fn walk_starts(graph: &Graph) -> Result<Vec<NodeId>> {
    let (nodes, mut starts) = (graph.node_count(), Vec::new());
    if nodes * graph.relation_count() > Graph::MAX_NODES {
        return Err(TrainError::Missing(
            "fewer than 2^32 nodes times relations, which GATNE needs",
        ));
    }
    for node in graph.nodes() {
        let relations = if graph.relations().is_some() {
            graph.in_relations(node)?
        } else {
            &[0][..graph.in_edges(node)?.len().min(1)]
        };
        starts.extend(
            relations
                .chunk_by(u16::eq)
                .map(|run| NodeId::new((usize::from(run[0]) * nodes) as u32 + node.get())),
        );
    }
    Ok(starts)
}

/// Its targets are, for each walk, its relation, its nodes (-1 after a dead end) and its negatives.
pub(super) fn seeds(share: &Share, config: &Config) -> Result<Seeds> {
    let (data, examples, key) = (share.data(), share.examples(), share.key());
    let (nodes, count, mut visited) = (data.graph().node_count(), examples.len(), Vec::new());
    for (position, example) in share.positions().zip(examples) {
        let (number, key) = (example.index(), key.of(Purpose::Walks).at(position as u64));
        let walker = Walker::new(data.graph()).metapath(vec![(number / nodes) as u16]);
        visited.extend(
            walker
                .walk(&[NodeId::new((number % nodes) as u32)], config.walk_length, key)?
                .into_iter()
                .map(NodeId::get),
        );
        visited.extend((1..=config.negatives as u64).map(|index| {
            draw(data, &(0..nodes), config.negatives_by_degree, key.at(index)) as u32
        }));
    }
    let (mut seeds, positions) = distinct(&visited);
    seeds.pop_if(|last| *last == Walker::END.get());
    let (columns, mut numbers) = (1 + config.walk_length + config.negatives, Vec::new());
    for (example, positions) in examples.iter().zip(positions.chunks(columns)) {
        numbers.push((example.index() / nodes) as i64);
        numbers.extend(
            positions
                .iter()
                .map(|&at| if (at as usize) < seeds.len() { i64::from(at) } else { -1 }),
        );
    }
    let positions = Tensor::f_from_slice(&numbers)?.f_view([count as i64, 1 + columns as i64])?;
    Ok(Seeds::new(bytemuck::cast_vec(seeds), positions))
}
