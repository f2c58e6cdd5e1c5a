//! Sparse Adam and Adagrad: an update of some rows of a table, in one pass.

use super::{AdamStep, floats};
use crate::block::id_tensor;
use crate::tch::Tensor;
use crate::{ModelError, Pass, Result, cpu};

/// The constants of one update of a table's rows.
#[derive(Clone, Copy, Debug)]
pub struct RowStep {
    pub(crate) constants: AdamStep,
    pub(crate) is_adagrad: bool,
}

impl RowStep {
    /// Adam, whose running means change only for the rows that move, as in PyTorch's `SparseAdam`.
    pub fn adam(step: AdamStep) -> Self {
        Self { constants: step, is_adagrad: false }
    }

    /// Adagrad (Duchi, Hazan and Singer, 2011). The gradient is first multiplied by `gradient_scale`,
    /// and `weight_decay` times the weights is added to it.
    pub fn adagrad(rate: f64, weight_decay: f64, gradient_scale: f64) -> Self {
        let [step_size, weight_decay, gradient_scale] =
            [rate, weight_decay, gradient_scale].map(|x| x as f32);
        Self {
            constants: AdamStep { gradient_scale, step_size, variance_scale: 1.0, weight_decay },
            is_adagrad: true,
        }
    }
}

/// Moves `rows`, which ascend, along their `gradient`. `state` is `[3, rows, width]` for Adam, with
/// the weights and the gradient's running mean and variance, or `[2, rows, width]` for Adagrad, with
/// the weights and the sum of its squares.
pub fn update_rows(
    pass: &Pass,
    state: &mut Tensor,
    rows: &[u32],
    gradient: &Tensor,
    step: RowStep,
) -> Result<()> {
    let gradient = floats(pass, "the rows' gradient", gradient, &[Some(rows.len() as i64), None])?;
    let (copies, count, width) = state.size3()?;
    let is_plain = state.is_contiguous()
        && (state.kind(), state.device()) == (gradient.kind(), gradient.device());
    if !is_plain || (copies, width) != (3 - i64::from(step.is_adagrad), gradient.size()[1]) {
        return Err(ModelError::mismatch(
            "the table's state",
            state.size(),
            "contiguous f32 that fits the optimiser",
        ));
    }
    if !rows.is_sorted_by(|a, b| a < b) || rows.last().is_some_and(|&last| i64::from(last) >= count)
    {
        return Err(ModelError::mismatch(
            "the last row to update",
            rows.last(),
            "in the table, after lower ones",
        ));
    }
    match pass.kernels() {
        _ if rows.is_empty() => {}
        Some(gpu) => {
            gpu.update_rows(state, &id_tensor(rows)?.f_to_device(pass.device())?, &gradient, step)?
        }
        None => cpu::update_rows(state, rows, &gradient, step),
    }
    Ok(())
}
