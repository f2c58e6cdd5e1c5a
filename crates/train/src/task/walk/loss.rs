//! The skip-gram loss of walks.

use nhop_torch::tch::{Kind, Tensor};

use crate::task::Loss;
use crate::{Config, Result};

/// The summed loss of `walks`, whose nodes have a vector for each relation and then a context in `outputs`;
/// and how many pairs are on the right side of zero. The pairs of a whole walk count as one, and so do
/// their negatives.
pub(super) fn walk_loss(outputs: &Tensor, walks: &Tensor, config: &Config) -> Result<Loss> {
    let [width, length, negatives] =
        [config.hidden, config.walk_length + 1, config.negatives].map(|len| len as i64);
    let ((rows, columns), count) = (outputs.size2()?, walks.size()[0]);
    let (parts, nodes) = (columns / width, walks.f_narrow(1, 1, length + negatives)?);
    let (table, starts) =
        (outputs.f_view([rows * parts, width])?, nodes.f_clamp_min(0)?.f_mul_scalar(parts)?);
    // One look-up for both, so that the backward pass makes one table of gradients.
    let wanted = [
        starts.f_narrow(1, 0, length)?.f_add(&walks.f_narrow(1, 0, 1)?)?,
        starts.f_add_scalar(parts - 1)?,
    ];
    let found = table.f_index_select(
        0,
        &Tensor::f_cat(&wanted, 1)?.f_view([count * (2 * length + negatives)])?,
    )?;
    let sides = found
        .f_view([count, 2 * length + negatives, width])?
        .f_split_with_sizes([length, length + negatives], 1)?;
    let scores = sides[0].f_bmm(&sides[1].f_transpose(1, 2)?)?;

    let is_near =
        |pair: i64| (1..=config.window as u64).contains(&(pair / length).abs_diff(pair % length));
    let near = Vec::from_iter((0..length * length).map(|pair| f32::from(is_near(pair))));
    let window = Tensor::f_from_slice(&near)?
        .f_div_scalar(f64::from(near.iter().sum::<f32>()))?
        .f_view([length, length])?;
    let is_node = nodes.f_narrow(1, 0, length)?.f_ge(0)?.f_unsqueeze(2)?;
    let pairs = is_node
        .f_mul(&is_node.f_transpose(1, 2)?)?
        .f_mul(&window.f_to_device(outputs.device())?)?;
    let (real, made, each) = (
        scores.f_narrow(2, 0, length)?,
        scores.f_narrow(2, length, negatives)?,
        pairs.f_sum_dim_intlist(2, true, Kind::Float)?,
    );
    let total = |real: Tensor, made: Tensor| {
        real.f_mul(&pairs)?.f_sum(Kind::Float)?.f_add(&made.f_mul(&each)?.f_sum(Kind::Float)?)
    };
    let hits = total(real.f_gt(0.0)?, made.f_le(0.0)?.f_div_scalar(negatives as f64)?)?;
    Ok(Loss::sum(total(real.f_neg()?.f_softplus()?, made.f_softplus()?)?).with_hits(hits))
}
