//! The updates of Adam and Adagrad.

use rayon::prelude::*;

use super::host::{Matrix, read, rows_per_piece, write};
use super::simd::vectorised;
use crate::arguments::{AdamStep, RowStep};
use crate::tch::Tensor;

/// Weights that only decay sink to denormal numbers, which many CPUs multiply very slowly.
#[inline(always)]
fn flush(value: f32) -> f32 {
    if value.abs() < 1e-30 { 0.0 } else { value }
}

#[inline(always)]
fn adam_on([weights, means, variances]: [&mut [f32]; 3], gradient: &[f32], step: AdamStep) {
    let [beta1, beta2] = AdamStep::BETAS;
    for (((weight, mean), variance), gradient) in
        weights.iter_mut().zip(means).zip(variances).zip(gradient)
    {
        let gradient = step.gradient_scale * gradient + step.weight_decay * *weight;
        *mean = flush(beta1 * *mean + (1.0 - beta1) * gradient);
        *variance = flush(beta2 * *variance + (1.0 - beta2) * gradient * gradient);
        let spread = variance.sqrt() * step.variance_scale + AdamStep::EPSILON;
        *weight = flush(step.shrinkage * *weight - step.step_size * *mean / spread);
    }
}

#[inline(always)]
fn adagrad_on(weights: &mut [f32], squares: &mut [f32], gradient: &[f32], step: AdamStep) {
    for ((weight, squares), gradient) in weights.iter_mut().zip(squares).zip(gradient) {
        let gradient = step.gradient_scale * gradient + step.weight_decay * *weight;
        *squares = flush(*squares + gradient * gradient);
        *weight = flush(*weight - step.step_size * gradient / (squares.sqrt() + AdamStep::EPSILON));
    }
}

pub(crate) fn adam(state: &mut Tensor, gradient: &Tensor, step: AdamStep) {
    let (gradient, piece) = (read::<f32>(gradient), rows_per_piece(1));
    let (weights, moments) = write::<f32>(state).split_at_mut(gradient.len());
    let (means, variances) = moments.split_at_mut(gradient.len());
    let pieces = (
        weights.par_chunks_mut(piece),
        means.par_chunks_mut(piece),
        variances.par_chunks_mut(piece),
        gradient.par_chunks(piece),
    );
    pieces.into_par_iter().for_each(|(weights, means, variances, gradient)| {
        adam_on([weights, means, variances], gradient, step)
    });
}

pub(crate) fn update_rows(state: &mut Tensor, rows: &[u32], gradient: &Tensor, step: RowStep) {
    let (gradient, table_rows) = (Matrix::of(gradient), state.size()[1] as usize);
    let (width, per_piece) = (gradient.columns, rows_per_piece(gradient.columns));
    // Each piece of the rows gets the stretch of the weights, and of each moment, that they lie in.
    let (mut rest, mut start) =
        (Vec::from_iter(write::<f32>(state).chunks_mut(table_rows * width)), 0);
    let stretch = |rows: &[u32]| {
        let first = std::mem::replace(&mut start, rows[rows.len() - 1] as usize + 1);
        (
            first,
            Vec::from_iter(
                rest.iter_mut().filter_map(|all| all.split_off_mut(..(start - first) * width)),
            ),
        )
    };
    let stretches = Vec::from_iter(rows.chunks(per_piece).map(stretch));
    stretches.into_par_iter().zip(rows.par_chunks(per_piece)).enumerate().for_each(
        |(piece, ((first, mut state), rows))| {
            vectorised(
                #[inline(always)]
                || {
                    for (index, &row) in rows.iter().enumerate() {
                        let (at, gradient) = (
                            (row as usize - first) * width,
                            gradient.row(piece * per_piece + index),
                        );
                        match &mut state[..] {
                            [weights, means, variances] => adam_on(
                                [weights, means, variances].map(|all| &mut all[at..]),
                                gradient,
                                step.constants,
                            ),
                            [weights, squares] => adagrad_on(
                                &mut weights[at..],
                                &mut squares[at..],
                                gradient,
                                step.constants,
                            ),
                            _ => {}
                        }
                    }
                },
            );
        },
    );
}
