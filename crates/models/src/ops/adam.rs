//! Adam's update in one pass over flat buffers.

use super::{AdamStep, floats};
use crate::tch::Tensor;
use crate::{ModelError, Pass, Result, cpu};

/// Updates `state`, whose three rows are the weights and the gradient's running mean and variance.
pub fn adam(pass: &Pass, state: &mut Tensor, gradient: &Tensor, step: AdamStep) -> Result<()> {
    let gradient = floats(pass, "the gradient", gradient, &[None])?;
    let checked = floats(pass, "Adam's state", state, &[Some(3), Some(gradient.numel() as i64)])?;
    if checked.data_ptr() != state.data_ptr() {
        return Err(ModelError::mismatch("Adam's state", state.kind(), "contiguous f32"));
    }
    let gradient = super::apart_from(state, gradient);
    match pass.kernels() {
        Some(gpu) => gpu.adam(state, &gradient, step)?,
        None => cpu::adam(state, &gradient, step),
    }
    Ok(())
}
