//! A layer over a batch of feature matrices that share one graph.

use crate::tch::Tensor;
use crate::{Block, Epilogue, Pass, Result, ops};

/// What `layer(block, matrix)` gives for each matrix in `x`, which is `[batch, sources, width]`, and
/// then `epilogue`. It is called once, over as many disjoint copies of `block`, so any dropout inside it
/// has the same mask for every matrix.
pub fn over_batch(
    pass: &Pass,
    block: &Block,
    x: &Tensor,
    epilogue: &Epilogue,
    layer: impl FnOnce(&Block, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let (batch, rows) = (x.size3()?.0, block.destination_count() as i64);
    let output = layer(&block.repeated(batch as usize)?, &x.f_flatten(0, 1)?)?;
    let width = output.size2()?.1;
    let output = output.f_view([batch, rows, width])?;
    if epilogue.is_none() || batch == 0 {
        return Ok(output);
    }
    // Side by side, each matrix gets a dropout mask of its own.
    let finished =
        ops::activate(pass, &output.f_transpose(0, 1)?.f_flatten(1, 2)?, None, epilogue)?;
    Ok(finished.f_view([rows, batch, width])?.f_transpose(0, 1)?)
}
