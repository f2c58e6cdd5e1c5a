//! The sum over a destination's edges of each source times the matrix of the edge's relation.

use nhop_torch::record;

use super::{EdgeNorm, floats, segments, source_rows};
use crate::relations::TypedEdges;
use crate::tch::{Kind, Tensor};
use crate::{Block, ModelError, Pass, Result, cpu};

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
    let relations = matrices as usize - usize::from(self_loop);
    if let Some(gpu) = pass.kernels() {
        let segments = gpu.segments(block, (relations, self_loop), blocks > 1)?;
        let sums = segments::reduce(pass, block, &segments, &x, norm)?;
        return Ok(segments::product(pass, &segments, &sums, &weights)?.f_to_kind(Kind::Float)?);
    }
    over_edges(TypedEdges::of(block, relations, norm, self_loop)?, &x, &weights)
}

/// The same on the CPU, over some of a block's `edges`. The tensors have been checked.
pub(crate) fn over_edges(edges: TypedEdges, x: &Tensor, weights: &Tensor) -> Result<Tensor> {
    let segments = edges.segments();
    let output = cpu::relational(&segments, x, weights)?;
    Ok(record(output, &[x, weights], &[x, weights], move |back| {
        let (gradient, x, weights) = (back.gradient(), back.saved(0), back.saved(1));
        let for_x = back.needs(0).then(|| {
            let transposed = weights.f_transpose(2, 3)?.f_contiguous()?;
            cpu::relational(&edges.reversed_segments(), gradient, &transposed)
        });
        let for_weights =
            back.needs(1).then(|| cpu::relational_backward(&segments, x, gradient, weights));
        Ok(vec![for_x.transpose()?, for_weights.transpose()?])
    })?)
}
