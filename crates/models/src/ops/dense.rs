//! The linear layer.

use nhop_torch::record;

use super::{activate, matrix, operand};
use crate::tch::{Kind, Tensor};
use crate::{Finish, Pass, Precision, Result, cpu};

/// `finish(x @ weight + bias)`, with `weight` as `[in, out]`.
pub fn dense(
    pass: &Pass,
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    finish: &Finish,
) -> Result<Tensor> {
    let (weight, inputs, outputs) = matrix("the weight", weight)?;
    let x = operand("the input of a linear layer", x, &[None, Some(inputs)])?;
    if pass.precision == Precision::Bf16 {
        let product = x.f_to_kind(Kind::BFloat16)?.f_mm(&weight.f_to_kind(Kind::BFloat16)?)?;
        return activate(pass, &product.f_to_kind(Kind::Float)?, bias, finish);
    }

    let bias = bias.map(|bias| operand("the bias", bias, &[Some(outputs)])).transpose()?;
    finish.check_rows(x.size()[0])?;
    let output = cpu::dense(&x, &weight, bias.as_ref(), finish)?;

    let inputs: Vec<_> = [Some(&x), Some(&weight), bias.as_ref()].into_iter().flatten().collect();
    // Only an activation reads the output again; without one it can be freed or changed.
    let saved = [&x, &weight, if finish.is_none() { &x } else { &output }];
    let finish = finish.clone();
    Ok(record(output.shallow_clone(), &inputs, &saved, move |back| {
        let output = if finish.is_none() { back.gradient() } else { back.saved(2) };
        let (x, weight) = (back.saved(0), back.saved(1));
        Ok(cpu::dense_backward(back.gradient(), x, weight, output, &finish, back.needs(0))?.into())
    })?)
}
