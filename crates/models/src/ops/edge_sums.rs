//! Operators that read the features and weights of edges, and store nothing as wide as a row for any.

use nhop_torch::record;

use super::{Reduce, aggregate, check_device, floats};
use crate::arguments::EdgeInput;
use crate::tch::{Kind, Tensor};
use crate::{Block, ModelError, Pass, Precision, Result, cpu};

/// For each destination of `block`, the sum over its edges of `relu(x[source] + y[destination] + features * weight)`,
/// as in GINE (Hu and others, 2020). If the edges have weights, each term is scaled by its own.
pub fn edge_messages(
    pass: &Pass,
    block: &Block,
    [x, y]: [&Tensor; 2],
    weight: &Tensor,
) -> Result<Tensor> {
    run(pass, EdgeInput { block, x, y, weight: Some(weight), attention: None })
}

/// For each edge of `block` and each head, the product of that head's row of `attention` with its columns of
/// `leaky_relu(x[source] + y[destination] + features * weight)`, as in GATv2 (Brody, Alon and Yahav, 2022). After the
/// edges, padding included, come the destinations' self loops, which have no features.
pub fn edge_scores(
    pass: &Pass,
    block: &Block,
    [x, y]: [&Tensor; 2],
    weight: Option<&Tensor>,
    attention: &Tensor,
) -> Result<Tensor> {
    run(pass, EdgeInput { block, x, y, weight, attention: Some(attention) })
}

/// For each destination, the sum of its edges' `rows`, which are constants. It is f32.
pub(crate) fn sum_over_edges(pass: &Pass, block: &Block, rows: &Tensor) -> Result<Tensor> {
    aggregate(
        &pass.clone().precision(Precision::F32),
        &block.over_edges()?,
        &rows.f_detach()?,
        &Reduce::Sum,
    )
}

/// For each destination, the sum of its edges' weights; or if they have none, their number.
pub(crate) fn block_degrees(pass: &Pass, block: &Block) -> Result<Tensor> {
    Ok(match &block.edge_weights {
        Some(weights) => sum_over_edges(pass, block, &weights.f_unsqueeze(1)?)?.f_squeeze_dim(1)?,
        None => block.offsets.f_diff::<Tensor>(1, 0, None, None)?.f_to_kind(Kind::Float)?,
    })
}

/// For each destination, what turns the sum of its messages into their mean.
pub(crate) fn mean_factors(pass: &Pass, block: &Block) -> Result<Tensor> {
    let degrees = block_degrees(pass, block)?;
    Ok(degrees.f_masked_fill(&degrees.f_lt(1e-30)?, 1.0)?.f_reciprocal()?)
}

/// The features of the block's edges, of which a layer needs `count`.
pub(crate) fn edge_features(block: &Block, count: i64) -> Result<&Tensor> {
    let found = block.edge_features.as_ref().map_or(0, |features| features.size()[1]);
    let features = block.edge_features.as_ref().filter(|_| found == count);
    features.ok_or_else(|| ModelError::mismatch("the number of an edge's features", found, count))
}

fn run(pass: &Pass, EdgeInput { block, x, y, weight, attention }: EdgeInput) -> Result<Tensor> {
    check_device(pass, "the block", &block.offsets)?;
    let x = floats(pass, "the input of a layer", x, &[Some(block.source_count as i64), None])?;
    let width = Some(x.size()[1]);
    let y = floats(
        pass,
        "the destinations' rows",
        y,
        &[Some(block.destination_count() as i64), width],
    )?;
    let weight =
        weight.map(|all| floats(pass, "the edges' weight", all, &[None, width])).transpose()?;
    weight.as_ref().map(|weight| edge_features(block, weight.size()[0])).transpose()?;
    let attention =
        attention.map(|all| floats(pass, "the attention", all, &[None; 2])).transpose()?;
    if let Some(vectors) = attention.as_ref().filter(|all| Some(all.numel() as i64) != width) {
        return Err(ModelError::mismatch(
            "the attention",
            vectors.size(),
            "a value for each column",
        ));
    }
    let input =
        EdgeInput { block, x: &x, y: &y, weight: weight.as_ref(), attention: attention.as_ref() };
    let output = match pass.kernels() {
        Some(gpu) => gpu.edge_sums(input)?,
        None => cpu::edge_sums(input)?,
    };

    let inputs = Vec::from_iter([&x, &y].into_iter().chain(&weight).chain(&attention));
    let (has_weight, has_attention) = (weight.is_some(), attention.is_some());
    let (pass, block) = (pass.clone(), block.clone());
    Ok(record(output, &inputs, &inputs, move |back| {
        let (weight, gradient) = (has_weight.then(|| back.saved(2)), back.gradient());
        let attention = has_attention.then(|| back.saved(2 + usize::from(has_weight)));
        let input =
            EdgeInput { block: &block, x: back.saved(0), y: back.saved(1), weight, attention };
        let for_x = back.needs(0).then(|| match pass.kernels() {
            Some(gpu) => gpu.edge_sources_backward(input, gradient),
            None => cpu::edge_sources_backward(input, gradient),
        });
        let [for_y, sums] = match pass.kernels() {
            Some(gpu) => gpu.edge_destinations_backward(input, gradient)?,
            None => cpu::edge_destinations_backward(input, gradient)?,
        };
        let mut gradients = vec![for_x.transpose()?, Some(for_y)];
        if has_weight {
            gradients.push(Some(sums.f_narrow(0, 0, input.features() as i64)?));
        }
        if let Some(vectors) = attention {
            gradients.push(Some(sums.f_get(input.features() as i64)?.f_view_as(vectors)?));
        }
        Ok(gradients)
    })?)
}
