//! An aggregation and the linear layer after it.

use nhop_torch::record;

use super::{Reduce, aggregate_beside_self, check_dropout, dense, floats, source_rows};
use crate::tch::{Kind, Tensor};
use crate::{Block, Epilogue, Pass, Precision, Result, cpu};

/// [`dense`] of [`aggregate_beside_self`]. On a CPU, over a block with about as many sources as destinations, nothing
/// between the two is stored.
pub(crate) fn convolve(
    pass: &Pass,
    (block, reduce): (&Block, &Reduce),
    [x, weight, bias]: [&Tensor; 3],
    epilogue: &Epilogue,
) -> Result<Tensor> {
    let is_f32_on_cpu =
        pass.kernels().is_none() && pass.precision != Precision::Bf16 && x.kind() == Kind::Float;
    // Apart, an input without a gradient needs no pass back along the edges.
    let goes_back = x.requires_grad() || !pass.is_training();
    if !(is_f32_on_cpu && goes_back && cpu::convolving_pays(block, reduce, &weight.size())) {
        let gathered = aggregate_beside_self(pass, block, x, reduce)?;
        return dense(pass, &gathered, weight, Some(bias), epilogue);
    }
    let weight = floats(pass, "the weight", weight, &[None, None])?;
    let (inputs, outputs) = weight.size2()?;
    let x = floats(
        pass,
        "the input of a layer",
        &source_rows(pass, block, x)?,
        &[None, Some(inputs / 2)],
    )?;
    let bias = floats(pass, "the bias", bias, &[Some(outputs)])?;
    check_dropout(pass, epilogue.dropout.as_ref(), block.destination_count() as i64)?;
    let output = cpu::convolve((block, reduce), [&x, &weight, &bias], epilogue)?;

    // Only an activation reads the output again.
    let saved = [&x, &weight, if epilogue.is_none() { &x } else { &output }];
    let (block, reduce, epilogue) = (block.clone(), reduce.clone(), epilogue.clone());
    Ok(record(output.shallow_clone(), &[&x, &weight, &bias], &saved, move |back| {
        let gradient = match epilogue.is_none() {
            true => back.gradient().shallow_clone(),
            false => cpu::activate_backward(back.gradient(), back.saved(2), &epilogue)?,
        };
        let tensors = [&gradient, back.saved(0), back.saved(1)];
        Ok(cpu::convolve_backward((&block, &reduce), tensors, back.needs(0))?.into())
    })?)
}
