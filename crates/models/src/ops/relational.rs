//! The sum over a destination's edges of each source times the matrix of the edge's relation.

use nhop_torch::record;

use super::{floats, source_rows};
use crate::relations::{Segments, TypedEdges};
use crate::tch::Tensor;
use crate::{Block, ModelError, Pass, Result, cpu};

/// What each edge's message is multiplied by.
#[derive(Debug, Default)]
#[non_exhaustive]
pub enum EdgeNorm {
    /// One over the number of the destination's edges in the block that have the same relation.
    #[default]
    Mean,
    /// One.
    Sum,
    /// A constant for each edge of the block.
    Given(Tensor),
}

fn product(pass: &Pass, segments: &Segments, x: &Tensor, weights: &Tensor) -> Result<Tensor> {
    match pass.kernels() {
        Some(gpu) => gpu.relational(segments, x, weights),
        None => cpu::relational(segments, x, weights),
    }
}

/// For each destination, the sum over its edges of `norm * x[source] @ weights[relation]`, in f32.
///
/// `weights` is `[relations, blocks, in / blocks, out / blocks]`: each matrix is block-diagonal. With
/// `self_loop`, the last of them is not a relation's, and is applied to the destination's own row.
pub fn relational(
    pass: &Pass,
    block: &Block,
    x: &Tensor,
    weights: &Tensor,
    norm: &EdgeNorm,
    self_loop: bool,
) -> Result<Tensor> {
    let (x, weights) = (
        source_rows(pass, block, x)?,
        floats(pass, "the relations' weights", weights, &[None; 4])?,
    );
    let (matrices, blocks, inputs, _) = weights.size4()?;
    if blocks * inputs != x.size()[1] || weights.numel() == 0 {
        let wanted = format!("blocks that together have {} rows", x.size()[1]);
        return Err(ModelError::mismatch(
            "the shape of the relations' weights",
            weights.size(),
            wanted,
        ));
    }
    let edges = TypedEdges::of(block, matrices as usize - usize::from(self_loop), norm, self_loop)?;
    let segments = edges.segments();
    let (output, pass) = (product(pass, &segments, &x, &weights)?, pass.clone());
    Ok(record(output, &[&x, &weights], &[&x, &weights], move |back| {
        let (gradient, x, weights) = (back.gradient(), back.saved(0), back.saved(1));
        let for_x = back.needs(0).then(|| {
            product(
                &pass,
                &edges.reversed_segments(),
                gradient,
                &weights.f_transpose(2, 3)?.f_contiguous()?,
            )
        });
        let for_weights = back.needs(1).then(|| match pass.kernels() {
            Some(gpu) => gpu.relational_backward(&segments, x, gradient, weights),
            None => cpu::relational_backward(&segments, x, gradient, weights),
        });
        Ok(vec![for_x.transpose()?, for_weights.transpose()?])
    })?)
}
