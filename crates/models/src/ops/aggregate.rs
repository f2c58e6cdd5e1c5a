//! Gathering and reducing each destination's neighbours.

use nhop_torch::record;

use super::matrix;
use crate::tch::Tensor;
use crate::{Block, ModelError, Pass, Result, cpu};

/// How a destination's neighbours are combined. No neighbours give zeros.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Reduce {
    /// Their mean.
    Mean,
    /// The mean of them and the destination itself.
    MeanWithSelf,
    /// Their maximum, column by column.
    Max,
}

/// For each destination of `block`, its neighbours' rows of `x` reduced to one.
pub fn aggregate(pass: &Pass, block: &Block, x: &Tensor, reduce: &Reduce) -> Result<Tensor> {
    run(pass, block, x, reduce, false)
}

/// As [`aggregate`], twice as wide: each result follows the destination's own row.
pub fn aggregate_beside_self(
    pass: &Pass,
    block: &Block,
    x: &Tensor,
    reduce: &Reduce,
) -> Result<Tensor> {
    run(pass, block, x, reduce, true)
}

fn run(
    _pass: &Pass,
    block: &Block,
    x: &Tensor,
    reduce: &Reduce,
    beside_self: bool,
) -> Result<Tensor> {
    let (x, rows, _) = matrix("the input of a layer", x)?;
    if rows as usize != block.source_count {
        return Err(ModelError::mismatch("the number of input rows", rows, block.source_count));
    }
    let (output, winners) = cpu::aggregate(block, &x, reduce, beside_self)?;
    let (block, reduce) = (block.clone(), reduce.clone());
    Ok(record(output, &[&x], &[], move |back| {
        Ok(vec![Some(cpu::aggregate_backward(
            &block,
            back.gradient(),
            &reduce,
            beside_self,
            winners.as_ref(),
        )?)])
    })?)
}
