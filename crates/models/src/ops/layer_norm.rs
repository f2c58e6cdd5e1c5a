//! Layer norm, activation, dropout and a residual in one pass.

use nhop_torch::record;

use super::{activations, check_dropout, floats};
use crate::arguments::NormInput;
use crate::tch::Tensor;
use crate::{Epilogue, Pass, Result, cpu};

/// `epilogue(standardised(x) * weight + bias) + residual`, with each row standardised by itself (Ba, Kiros and
/// Hinton, 2016).
pub fn layer_norm(
    pass: &Pass,
    x: &Tensor,
    [weight, bias]: [&Tensor; 2],
    epilogue: &Epilogue,
    residual: Option<&Tensor>,
) -> Result<Tensor> {
    let x = activations(pass, "the input of a layer norm", x, [None, None])?;
    let (rows, columns) = x.size2()?;
    let like_x =
        |residual| activations(pass, "the residual", residual, [Some(rows), Some(columns)]);
    let residual = residual.map(like_x).transpose()?;
    let weight = floats(pass, "the weight", weight, &[Some(columns)])?;
    let bias = floats(pass, "the bias", bias, &[Some(columns)])?;
    check_dropout(pass, epilogue.dropout.as_ref(), rows)?;
    let input = NormInput { x: &x, weight: &weight, bias: &bias, epilogue };
    let (output, moments) = match pass.kernels() {
        Some(gpu) => gpu
            .layer_norm(input, residual.as_ref())
            .map(|[output, moments]| (output, Some(moments)))?,
        None => (cpu::layer_norm(input, residual.as_ref())?, None),
    };

    let saved = [&x, &weight, &bias];
    let inputs = [&saved, residual.as_ref().as_slice()].concat();
    let (pass, epilogue, has_residual) = (pass.clone(), epilogue.clone(), residual.is_some());
    Ok(record(output, &inputs, &saved, move |back| {
        let [x, weight, bias] = std::array::from_fn(|index| back.saved(index));
        let input = NormInput { x, weight, bias, epilogue: &epilogue };
        let [for_x, sums] = match pass.kernels().zip(moments.as_ref()) {
            Some((gpu, moments)) => gpu.layer_norm_backward(input, [back.gradient(), moments])?,
            None => cpu::layer_norm_backward(input, back.gradient())?,
        };
        let for_residual = has_residual.then(|| back.gradient().shallow_clone());
        let gradients = [for_x, sums.f_get(1)?, sums.f_get(0)?].into_iter().chain(for_residual);
        Ok(gradients.map(Some).collect())
    })?)
}
