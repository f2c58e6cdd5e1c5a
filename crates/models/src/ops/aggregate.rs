//! Gathering and reducing each destination's neighbours.

use nhop_torch::record;

use super::source_rows;
use crate::tch::Tensor;
use crate::{Block, Pass, Result, cpu};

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
    pass: &Pass,
    block: &Block,
    x: &Tensor,
    reduce: &Reduce,
    beside_self: bool,
) -> Result<Tensor> {
    let x = source_rows(pass, block, x)?;
    let (output, winners) = match pass.kernels() {
        Some(gpu) => gpu.aggregate(block, &x, reduce, beside_self)?,
        None => cpu::aggregate(block, &x, reduce, beside_self)?,
    };
    let (pass, block, reduce) = (pass.clone(), block.clone(), reduce.clone());
    Ok(record(output, &[&x], &[], move |back| {
        let (gradient, winners) = (back.gradient(), winners.as_ref());
        Ok(vec![Some(match pass.kernels() {
            Some(gpu) => gpu.aggregate_backward(&block, gradient, &reduce, beside_self, winners)?,
            None => cpu::aggregate_backward(&block, gradient, &reduce, beside_self, winners)?,
        })])
    })?)
}
