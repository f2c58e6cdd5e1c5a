//! Adam's update.

use rayon::prelude::*;

use super::host::{read, rows_per_piece, write};
use crate::ops::AdamStep;
use crate::tch::Tensor;

pub(crate) fn adam(state: &mut Tensor, gradient: &Tensor, step: AdamStep) {
    let ([beta1, beta2], piece) = (AdamStep::BETAS, rows_per_piece(1));
    let gradient = read::<f32>(gradient);
    let (weights, moments) = write::<f32>(state).split_at_mut(gradient.len());
    let (means, variances) = moments.split_at_mut(gradient.len());
    let pieces = (
        weights.par_chunks_mut(piece),
        means.par_chunks_mut(piece),
        variances.par_chunks_mut(piece),
        gradient.par_chunks(piece),
    );
    // Weights that only decay sink to denormal numbers, which many CPUs multiply very slowly.
    let flush = |value: f32| if value.abs() < 1e-30 { 0.0 } else { value };
    pieces.into_par_iter().for_each(|(weights, means, variances, gradient)| {
        for (((weight, mean), variance), gradient) in
            weights.iter_mut().zip(means).zip(variances).zip(gradient)
        {
            let gradient = step.gradient_scale * gradient + step.weight_decay * *weight;
            *mean = flush(beta1 * *mean + (1.0 - beta1) * gradient);
            *variance = flush(beta2 * *variance + (1.0 - beta2) * gradient * gradient);
            let spread = variance.sqrt() * step.variance_scale + AdamStep::EPSILON;
            *weight = flush(*weight - step.step_size * *mean / spread);
        }
    });
}
