//! Adam's update in one pass over flat buffers.

use super::floats;
use crate::tch::Tensor;
use crate::{ModelError, Pass, Result, cpu};

/// The constants of one step of Adam (Kingma and Ba, 2015), with PyTorch's betas and epsilon.
#[derive(Clone, Copy, Debug)]
pub struct AdamStep {
    pub(crate) gradient_scale: f32,
    pub(crate) step_size: f32,
    pub(crate) variance_scale: f32,
    pub(crate) weight_decay: f32,
}

impl AdamStep {
    pub(crate) const BETAS: [f32; 2] = [0.9, 0.999];
    pub(crate) const EPSILON: f32 = 1e-8;

    /// Step `number`, counted from 1. `weight_decay` times the weights is added to the gradient.
    pub fn new(number: u64, rate: f64, weight_decay: f64) -> Self {
        let [mean, variance] = Self::BETAS.map(|beta| 1.0 - f64::from(beta).powf(number as f64));
        Self {
            gradient_scale: 1.0,
            step_size: (rate / mean) as f32,
            variance_scale: variance.sqrt().recip() as f32,
            weight_decay: weight_decay as f32,
        }
    }

    /// Multiplies the gradient by `scale` first, as to turn a sum over a batch into its mean.
    #[must_use]
    pub fn scale_gradient(self, scale: f64) -> Self {
        Self { gradient_scale: scale as f32, ..self }
    }
}

/// Updates `state`, whose three rows are the weights and the gradient's running mean and variance.
pub fn adam(pass: &Pass, state: &mut Tensor, gradient: &Tensor, step: AdamStep) -> Result<()> {
    let gradient = floats(pass, "the gradient", gradient, &[None])?;
    let checked = floats(pass, "Adam's state", state, &[Some(3), Some(gradient.numel() as i64)])?;
    if checked.data_ptr() != state.data_ptr() {
        return Err(ModelError::mismatch("Adam's state", state.kind(), "contiguous f32"));
    }
    match pass.kernels() {
        Some(gpu) => gpu.adam(state, &gradient, step)?,
        None => cpu::adam(state, &gradient, step),
    }
    Ok(())
}
