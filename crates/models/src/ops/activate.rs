//! Bias, activation and dropout in one pass.

use nhop_torch::record;

use super::{matrix, operand};
use crate::tch::{Kind, Tensor};
use crate::{Finish, Pass, Result, cpu};

/// `finish(x + bias)`.
pub fn activate(
    _pass: &Pass,
    x: &Tensor,
    bias: Option<&Tensor>,
    finish: &Finish,
) -> Result<Tensor> {
    if bias.is_none() && finish.is_none() {
        return Ok(x.shallow_clone());
    }
    let (x, rows, columns) = matrix("the input of an activation", x)?;
    let bias = bias.map(|bias| operand("the bias", bias, &[Some(columns)])).transpose()?;
    finish.check_rows(rows)?;
    let output = cpu::activate(&x, bias.as_ref(), finish)?;

    let inputs: Vec<_> = [Some(&x), bias.as_ref()].into_iter().flatten().collect();
    let finish = finish.clone();
    Ok(record(output.shallow_clone(), &inputs, &[&output], move |back| {
        let gradient = cpu::activate_backward(back.gradient(), back.saved(0), &finish)?;
        let for_bias = back.needs(1).then(|| gradient.f_sum_dim_intlist(0, false, Kind::Float));
        Ok(vec![Some(gradient), for_bias.transpose()?])
    })?)
}
