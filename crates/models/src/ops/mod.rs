//! The fused operators. Each checks its arguments here, runs a kernel for the pass's device, and
//! records its own backward pass.

mod activate;
mod adam;
mod aggregate;
mod attention;
mod convolve;
mod dense;
mod edge_sums;
mod layer_norm;
mod log_sum_exp;
mod product;
mod relational;
mod rows;
pub(crate) mod segments;

pub use self::activate::activate;
pub use self::adam::adam;
pub(crate) use self::aggregate::own_rows_beside;
pub use self::aggregate::{aggregate, aggregate_beside_self};
pub use self::attention::attention;
pub(crate) use self::convolve::convolve;
pub(crate) use self::dense::dense_beside_source;
pub use self::dense::{dense, dense_by_group};
pub(crate) use self::edge_sums::{block_degrees, edge_features, mean_factors, sum_over_edges};
pub use self::edge_sums::{edge_messages, edge_scores};
pub use self::layer_norm::layer_norm;
pub use self::log_sum_exp::log_sum_exp;
pub(crate) use self::relational::over_edges;
pub use self::relational::relational;
pub use self::rows::{RowGradients, update_rows};
pub use crate::arguments::{AdamStep, Attention, EdgeNorm, Norms, Reduce, Rivals, RowStep};
use crate::epilogue::Dropout;
use crate::tch::{Kind, Tensor};
use crate::{Block, ModelError, Pass, Result};

pub(crate) fn check_device(pass: &Pass, what: &'static str, tensor: &Tensor) -> Result<()> {
    if tensor.device() == pass.device() {
        return Ok(());
    }
    Err(ModelError::Misplaced { what, found: tensor.device(), wanted: pass.device() })
}

/// `tensor` as contiguous values of `kind` and `shape`, in which `None` is any length.
fn checked(
    pass: &Pass,
    what: &'static str,
    tensor: &Tensor,
    kind: Kind,
    shape: &[Option<i64>],
) -> Result<Tensor> {
    let size = tensor.size();
    let fits = |(&found, wanted): (&i64, &Option<i64>)| wanted.is_none_or(|wanted| wanted == found);
    if size.len() != shape.len() || !size.iter().zip(shape).all(fits) || size.get(1) == Some(&0) {
        let lengths: Vec<_> =
            shape.iter().map(|len| len.map_or("_".into(), |len| len.to_string())).collect();
        return Err(ModelError::mismatch(what, size, format!("of shape [{}]", lengths.join(", "))));
    }
    check_device(pass, what, tensor)?;
    Ok(tensor.f_to_kind(kind)?.f_contiguous()?)
}

/// Weights and other values that kernels read as f32.
pub(crate) fn floats(
    pass: &Pass,
    what: &'static str,
    tensor: &Tensor,
    shape: &[Option<i64>],
) -> Result<Tensor> {
    checked(pass, what, tensor, Kind::Float, shape)
}

/// A matrix of activations, which a GPU's kernels also read as bf16.
pub(crate) fn activations(
    pass: &Pass,
    what: &'static str,
    tensor: &Tensor,
    shape: [Option<i64>; 2],
) -> Result<Tensor> {
    let bf16 = pass.kernels().is_some() && tensor.kind() == Kind::BFloat16;
    checked(pass, what, tensor, if bf16 { Kind::BFloat16 } else { Kind::Float }, &shape)
}

/// Activations with a row for each source of `block`.
pub(crate) fn source_rows(pass: &Pass, block: &Block, x: &Tensor) -> Result<Tensor> {
    check_device(pass, "the block", &block.offsets)?;
    activations(pass, "the input of a layer", x, [Some(block.source_count as i64), None])
}

/// `change + residual`, of the kind of `change`.
pub(crate) fn add_residual(change: Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
    let sum = residual.map(|residual| change.f_add(&residual.f_type_as(&change)?));
    Ok(sum.transpose()?.unwrap_or(change))
}

/// `tensor`, or a copy if it shares memory with `written`. Both are contiguous.
fn apart_from(written: &Tensor, tensor: Tensor) -> Tensor {
    let [written, read] = [written, &tensor].map(|tensor| {
        let start = tensor.data_ptr().addr();
        start..start + tensor.numel() * tensor.kind().elt_size_in_bytes()
    });
    if written.start < read.end && read.start < written.end { tensor.copy() } else { tensor }
}

/// Checks that `dropout` was made for this pass and for `rows` rows.
pub(crate) fn check_dropout(pass: &Pass, dropout: Option<&Dropout>, rows: i64) -> Result<()> {
    let Some(dropout) = dropout else { return Ok(()) };
    check_device(pass, "the key of a dropout", &dropout.key)?;
    let nodes = dropout.nodes.as_ref();
    nodes.map_or(Ok(()), |nodes| {
        checked(pass, "the nodes of a dropout", nodes, Kind::Int, &[Some(rows)]).map(drop)
    })
}
