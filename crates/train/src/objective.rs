//! The loss of node classification.

use nhop_torch::tch::{Kind, Reduction, Tensor};

use crate::Result;

/// The summed loss of `outputs`, and how many of them are right.
pub(crate) fn loss_and_hits(outputs: &Tensor, targets: &Tensor) -> Result<(Tensor, Tensor)> {
    let classes = targets.f_view([-1])?.f_nan_to_num(-1.0, None, None)?.f_to_kind(Kind::Int64)?;
    let loss = outputs.f_cross_entropy_loss::<Tensor>(&classes, None, Reduction::Sum, -1, 0.0)?;
    Ok((loss, outputs.f_argmax(1, false)?.f_eq_tensor(&classes)?.f_sum(Kind::Float)?))
}
