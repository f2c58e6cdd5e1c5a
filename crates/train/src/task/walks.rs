//! Batches of walks within one relation each, and their skip-gram loss.

use std::ops::Range;

use nhop_graph::{Dataset, Graph, Key, NodeId, Purpose};
use nhop_sampler::Walker;
use nhop_torch::tch::{Kind, Tensor};

use super::Share;
use super::negatives::draw;
use crate::input::distinct;
use crate::{Config, Result, TrainError};

/// An example is a relation and a node that has an edge of it, numbered as `relation * nodes + node`.
pub(crate) fn walk_starts(graph: &Graph) -> Result<Vec<NodeId>> {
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

/// Its positions are, for each walk, its relation, its nodes (-1 after a dead end) and its negatives.
pub(super) fn share(
    config: &Config,
    data: &Dataset,
    global: &[NodeId],
    own: Range<usize>,
    key: Key,
) -> Result<Share> {
    let (nodes, count, mut visited) = (data.graph().node_count(), own.len(), Vec::new());
    for position in own.clone() {
        let (number, key) = (global[position].index(), key.of(Purpose::Walks).at(position as u64));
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
    for (example, positions) in global[own].iter().zip(positions.chunks(columns)) {
        numbers.push((example.index() / nodes) as i64);
        numbers.extend(
            positions
                .iter()
                .map(|&at| if (at as usize) < seeds.len() { i64::from(at) } else { -1 }),
        );
    }
    let positions = Tensor::f_from_slice(&numbers)?.f_view([count as i64, 1 + columns as i64])?;
    Ok(Share { seeds: bytemuck::cast_vec(seeds), positions: Some(positions), ..Share::default() })
}

/// The summed loss of `walks`, whose nodes have a vector for each relation and then a context in `outputs`;
/// and how many pairs are on the right side of zero. The pairs of a whole walk count as one, and so do
/// their negatives.
pub(crate) fn walk_loss(
    outputs: &Tensor,
    walks: &Tensor,
    config: &Config,
) -> Result<(Tensor, Tensor)> {
    let [width, length, negatives] =
        [config.hidden, config.walk_length + 1, config.negatives].map(|len| len as i64);
    let ((rows, columns), count) = (outputs.size2()?, walks.size()[0]);
    let (parts, nodes) = (columns / width, walks.f_narrow(1, 1, length + negatives)?);
    let (table, starts) =
        (outputs.f_view([rows * parts, width])?, nodes.f_clamp_min(0)?.f_mul_scalar(parts)?);
    // One look-up for both, so that the backward pass makes one table of gradients.
    let wanted = [
        starts.f_narrow(1, 0, length)?.f_add(&walks.f_narrow(1, 0, 1)?)?,
        starts.f_add_scalar(parts - 1)?,
    ];
    let found = table.f_index_select(
        0,
        &Tensor::f_cat(&wanted, 1)?.f_view([count * (2 * length + negatives)])?,
    )?;
    let sides = found
        .f_view([count, 2 * length + negatives, width])?
        .f_split_with_sizes([length, length + negatives], 1)?;
    let scores = sides[0].f_bmm(&sides[1].f_transpose(1, 2)?)?;

    let is_near =
        |pair: i64| (1..=config.window as u64).contains(&(pair / length).abs_diff(pair % length));
    let near = Vec::from_iter((0..length * length).map(|pair| f32::from(is_near(pair))));
    let window = Tensor::f_from_slice(&near)?
        .f_div_scalar(f64::from(near.iter().sum::<f32>()))?
        .f_view([length, length])?;
    let is_node = nodes.f_narrow(1, 0, length)?.f_ge(0)?.f_unsqueeze(2)?;
    let pairs = is_node
        .f_mul(&is_node.f_transpose(1, 2)?)?
        .f_mul(&window.f_to_device(outputs.device())?)?;
    let (real, made, each) = (
        scores.f_narrow(2, 0, length)?,
        scores.f_narrow(2, length, negatives)?,
        pairs.f_sum_dim_intlist(2, true, Kind::Float)?,
    );
    let total = |real: Tensor, made: Tensor| {
        real.f_mul(&pairs)?.f_sum(Kind::Float)?.f_add(&made.f_mul(&each)?.f_sum(Kind::Float)?)
    };
    let hits = total(real.f_gt(0.0)?, made.f_le(0.0)?.f_div_scalar(negatives as f64)?)?;
    Ok((total(real.f_neg()?.f_softplus()?, made.f_softplus()?)?, hits))
}
