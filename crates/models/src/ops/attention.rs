//! Graph attention as one operator: scores, softmax over in-edges, dropout and the weighted sum.

use nhop_torch::record;

use super::{Attention, floats, source_rows};
use crate::tch::Tensor;
use crate::{Block, ModelError, Pass, Result, cpu};

/// For each destination and head, the sum of its neighbours' rows of `x`, weighted by the softmax
/// of `leaky_relu(source score + destination score)`. No neighbours give zeros.
///
/// `scores` has a row per source: each head's score as a source, then each one's as a destination.
/// Or else they are given [by edge](Attention::by_edge).
pub fn attention(
    pass: &Pass,
    block: &Block,
    x: &Tensor,
    scores: &Tensor,
    how: &Attention,
) -> Result<Tensor> {
    let x = source_rows(pass, block, x)?;
    let (rows, columns) = x.size2()?;
    if how.heads == 0 || !(how.whole_rows || (columns as usize).is_multiple_of(how.heads)) {
        return Err(ModelError::mismatch(
            "the number of heads",
            how.heads,
            format!("a divisor of {columns}"),
        ));
    }
    let rows = how.scored.as_ref().map_or(rows, |scored| scored.block.source_count as i64);
    let roles = 2 * how.heads as i64;
    let shape = match (how.by_edge, how.by_vectors) {
        (true, _) => [(block.sources.numel() + block.destination_count()) as i64, roles / 2],
        (_, true) => [roles, columns],
        _ => [rows, roles],
    };
    let scores = floats(pass, "the matrix of scores", scores, &shape.map(Some))?;
    super::check_dropout(pass, how.dropout.as_ref(), block.destination_count() as i64)?;
    let (output, kept) = match pass.kernels() {
        Some(gpu) => {
            gpu.attention(block, &x, &scores, how).map(|(output, kept)| (output, Some(kept)))?
        }
        None => (cpu::attention(block, &x, &scores, how)?, None),
    };
    let saved = Vec::from_iter([&x, &scores].into_iter().chain(kept.iter().flatten()));
    let (pass, block, how) = (pass.clone(), block.clone(), how.clone());
    Ok(record(output.shallow_clone(), &[&x, &scores], &saved, move |back| {
        let (gradient, saved, for_input) =
            (back.gradient(), |index| back.saved(index), back.needs(0));
        let (for_x, for_scores) = match pass.kernels() {
            Some(gpu) => {
                gpu.attention_backward(&block, gradient, [0, 1, 2, 3].map(saved), &how, for_input)?
            }
            None => cpu::attention_backward(&block, gradient, [0, 1].map(saved), &how, for_input)?,
        };
        Ok(vec![for_x, Some(for_scores)])
    })?)
}
