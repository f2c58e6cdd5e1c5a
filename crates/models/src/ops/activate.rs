//! Bias, activation and dropout in one pass.

use nhop_torch::record_with_note;

use super::{activations, check_dropout, floats};
use crate::tch::{Kind, Tensor};
use crate::{Epilogue, Pass, Result, cpu};

/// `epilogue(x + bias)`.
pub fn activate(
    pass: &Pass,
    x: &Tensor,
    bias: Option<&Tensor>,
    epilogue: &Epilogue,
) -> Result<Tensor> {
    if bias.is_none() && epilogue.is_none() {
        return Ok(x.shallow_clone());
    }
    let x = activations(pass, "the input of an activation", x, [None, None])?;
    let (rows, columns) = x.size2()?;
    let bias = bias.map(|bias| floats(pass, "the bias", bias, &[Some(columns)])).transpose()?;
    check_dropout(pass, epilogue.dropout.as_ref(), rows)?;
    let output = match pass.kernels() {
        Some(gpu) => gpu.activate(&x, bias.as_ref(), epilogue)?,
        None => cpu::activate(&x, bias.as_ref(), epilogue)?,
    };

    let inputs: Vec<_> = [Some(&x), bias.as_ref()].into_iter().flatten().collect();
    // With the note, an aggregation of the output takes its gradient through here in the same pass.
    let (pass, note, epilogue) = (pass.clone(), epilogue.clone(), epilogue.clone());
    Ok(record_with_note(output.shallow_clone(), &inputs, &[&output], note, move |back| {
        if let Some(gpu) = pass.kernels() {
            return Ok(gpu.activate_backward(
                [back.gradient(), back.saved(0)],
                &epilogue,
                back.needs(1),
            )?);
        }
        let gradient = cpu::activate_backward(back.gradient(), back.saved(0), &epilogue)?;
        let for_bias = back.needs(1).then(|| gradient.f_sum_dim_intlist(0, false, Kind::Float));
        Ok(vec![Some(gradient), for_bias.transpose()?])
    })?)
}
