//! The linear layer.

use nhop_torch::{record, record_with_note};

use super::product::Product;
use super::{
    Reduce, activate, activations, aggregate, check_dropout, edge_features, floats, source_rows,
};
use crate::tch::{Kind, Tensor};
use crate::{Activation, Block, Epilogue, ModelError, Pass, Precision, Result, cpu};

/// Up to this many groups, a GPU multiplies by one block-diagonal matrix. The zeros cost less than a batched
/// product, whose gradient for the weights cuBLAS does not divide among the multiprocessors.
const MAX_DIAGONAL_GROUPS: i64 = 8;

/// `epilogue(x @ weight + bias)`, with `weight` as `[in, out]`.
pub fn dense(
    pass: &Pass,
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    epilogue: &Epilogue,
) -> Result<Tensor> {
    dense_by_group(pass, x, weight, 1, bias, epilogue)
}

/// As [`dense`], with the columns of `x` and of `weight` each cut into `groups` equal parts, and each
/// part of `x` multiplied by its own part of `weight`.
pub fn dense_by_group(
    pass: &Pass,
    x: &Tensor,
    weight: &Tensor,
    groups: usize,
    bias: Option<&Tensor>,
    epilogue: &Epilogue,
) -> Result<Tensor> {
    let weight = floats(pass, "the weight", weight, &[None, None])?;
    let (inputs, outputs) = weight.size2()?;
    let groups = groups as i64;
    if groups == 0 || outputs % groups != 0 {
        return Err(ModelError::mismatch(
            "the number of groups",
            groups,
            format!("a divisor of {outputs}"),
        ));
    }
    let x = activations(pass, "the input of a linear layer", x, [None, Some(groups * inputs)])?;
    // cuBLAS on a GPU, and oneDNN for a CPU's bf16 instructions.
    if pass.kernels().is_some() || pass.precision == Precision::Bf16 {
        let kind = if pass.precision == Precision::Bf16 { Kind::BFloat16 } else { Kind::Float };
        let (x, weight, rows) = (x.f_to_kind(kind)?, weight.f_to_kind(kind)?, x.size()[0]);
        let product = if groups == 1 {
            x.f_mm(&weight)?
        } else if pass.kernels().is_some() && groups <= MAX_DIAGONAL_GROUPS {
            let is_own =
                Tensor::f_eye(groups, (kind, x.device()))?.f_view([groups, 1, groups, 1])?;
            let diagonal = weight.f_view([1, inputs, groups, outputs / groups])?.f_mul(&is_own)?;
            x.f_mm(&diagonal.f_view([groups * inputs, outputs])?)?
        } else {
            let weights = weight.f_view([inputs, groups, outputs / groups])?.f_transpose(0, 1)?;
            let parts = x.f_view([rows, groups, inputs])?.f_transpose(0, 1)?.f_bmm(&weights)?;
            parts.f_transpose(0, 1)?.f_reshape([rows, outputs])?
        };
        let stored = pass.kernels().map_or(Kind::Float, |gpu| gpu.kind);
        return activate(pass, &product.f_to_kind(stored)?, bias, epilogue);
    }

    let bias = bias.map(|bias| floats(pass, "the bias", bias, &[Some(outputs)])).transpose()?;
    check_dropout(pass, epilogue.dropout.as_ref(), x.size()[0])?;
    let output = cpu::dense(&x, &weight, (bias.as_ref(), None), epilogue)?;

    let inputs: Vec<_> = [Some(&x), Some(&weight), bias.as_ref()].into_iter().flatten().collect();
    // Only an activation reads the output again; without one it can be freed or changed.
    let saved = [&x, &weight, if epilogue.is_none() { &x } else { &output }];
    let note = Product {
        x: x.shallow_clone(),
        weight: weight.shallow_clone(),
        epilogue: epilogue.clone(),
    };
    let epilogue = epilogue.clone();
    Ok(record_with_note(output.shallow_clone(), &inputs, &saved, note, move |back| {
        let output = if epilogue.is_none() { back.gradient() } else { back.saved(2) };
        let (x, weight) = (back.saved(0), back.saved(1));
        Ok(cpu::dense_backward(back.gradient(), x, weight, output, &epilogue, back.needs(0))?
            .into())
    })?)
}

/// For a `block` in which each destination has one edge: `activation(features @ weight + bias + x[source])`, with the
/// features of that edge. On a CPU it is one pass over the rows.
pub(crate) fn dense_beside_source(
    pass: &Pass,
    (block, x): (&Block, &Tensor),
    [weight, bias]: [&Tensor; 2],
    activation: Activation,
) -> Result<Tensor> {
    let (x, epilogue) = (source_rows(pass, block, x)?, Epilogue::new(activation));
    let weight = floats(pass, "the weight", weight, &[None, Some(x.size()[1])])?;
    let features = edge_features(block, weight.size()[0])?;
    if block.sources.numel() != block.destination_count() {
        return Err(ModelError::BadBlock("it needs one edge for each destination"));
    }
    if pass.kernels().is_some() || pass.precision == Precision::Bf16 {
        let of_edges = dense(pass, features, &weight, None, &Epilogue::none())?;
        let sum = of_edges.f_add(&aggregate(pass, block, &x, &Reduce::Sum)?)?;
        return activate(pass, &sum, Some(bias), &epilogue);
    }
    let bias = floats(pass, "the bias", bias, &[Some(x.size()[1])])?;
    let output =
        cpu::dense(features, &weight, (Some(&bias), Some([&x, &block.sources])), &epilogue)?;
    let (block, saved) = (block.clone(), [features, &weight, &output]);
    Ok(record(output.shallow_clone(), &[&x, &weight, &bias], &saved, move |back| {
        let gradient = &cpu::activate_backward(back.gradient(), back.saved(2), &epilogue)?;
        let for_x = back
            .needs(0)
            .then(|| cpu::aggregate_backward(&block, gradient, &Reduce::Sum, false, None));
        let (features, weight) = (back.saved(0), back.saved(1));
        let [_, for_weight, for_bias] =
            cpu::dense_backward(gradient, features, weight, gradient, &Epilogue::none(), false)?;
        Ok(vec![for_x.transpose()?, for_weight, for_bias])
    })?)
}
