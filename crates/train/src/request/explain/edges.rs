//! What each edge adds to a score, as all messages rise together from nothing.

use foldhash::HashMap;
use nhop_graph::UserEdge;
use nhop_torch::tch::{Kind, Tensor};

use super::subject::{Score, Subject};
use crate::Result;

/// A masked edge has a row of its own, so a layer with more is left as it is, unless it is the last.
const MOST_MASKED: usize = 1 << 17;
const STEPS: usize = 16;

/// The effects, largest first, and the number of layers whose edges they are of.
pub(super) fn effects(subject: &Subject, score: Score) -> Result<(Vec<(UserEdge, f32)>, usize)> {
    let (worker, mut numbers, mut edges) = (subject.gnn.worker, HashMap::default(), Vec::new());
    let mut masked = Vec::new();
    for (block, of_layer) in subject.layers.iter().rev() {
        if of_layer.len() > MOST_MASKED && !masked.is_empty() {
            break;
        }
        let number = |&edge: &UserEdge| {
            *numbers.entry(edge).or_insert_with(|| {
                edges.push(edge);
                edges.len() as u32 - 1
            })
        };
        masked.push((*block, worker.indices(&Vec::from_iter(of_layer.iter().map(number)))?));
    }
    if edges.is_empty() {
        return Ok((Vec::new(), masked.len()));
    }
    let ones = Tensor::f_ones([edges.len() as i64], (Kind::Float, worker.device()))?;
    let effects = subject.mean_gradient(
        ([&ones.f_zeros_like()?, &ones], STEPS),
        score,
        |blocks, x, masks| {
            let mut blocks = blocks.to_vec();
            for (at, numbers) in &masked {
                blocks[*at] = blocks[*at]
                    .with_edge_masks(&masks.f_index_select(1, numbers)?.f_flatten(0, 1)?)?;
            }
            subject.scene.outputs_with(subject.gnn, &blocks, x)
        },
    )?;
    let mut effects = Vec::from_iter(edges.into_iter().zip(Vec::<f32>::try_from(effects)?));
    effects.sort_by(|a, b| b.1.abs().total_cmp(&a.1.abs()));
    Ok((effects, masked.len()))
}
