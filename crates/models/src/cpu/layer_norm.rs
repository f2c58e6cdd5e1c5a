//! Layer norm, with the epilogue and a residual in the same pass.

use super::activate::RowFinish;
use super::host::{Matrix, build_rows, build_rows_and_sums, read};
use super::simd::add_scaled;
use crate::Result;
use crate::arguments::{EPSILON, NormInput};
use crate::tch::Tensor;

/// The mean of `term` over pairs of values, added in lanes so that it vectorises.
#[inline(always)]
fn mean_of(first: &[f32], second: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    const LANES: usize = 16;
    let ((whole, rest), (others, other_rest)) =
        (first.as_chunks::<LANES>(), second.as_chunks::<LANES>());
    let mut lanes = [0.0; LANES];
    for (first, second) in whole.iter().zip(others) {
        for lane in 0..LANES {
            lanes[lane] += term(first[lane], second[lane]);
        }
    }
    let rest = rest.iter().zip(other_rest).map(|(&first, &second)| term(first, second));
    (lanes.iter().sum::<f32>() + rest.sum::<f32>()) / first.len() as f32
}

/// Sets `normed` to `row` standardised, and returns one over its spread.
#[inline(always)]
fn standardise(row: &[f32], normed: &mut [f32]) -> f32 {
    let mean = mean_of(row, row, |value, _| value);
    let variance = mean_of(row, row, |value, _| (value - mean) * (value - mean));
    let factor = (variance + EPSILON as f32).sqrt().recip();
    for (normed, value) in normed.iter_mut().zip(row) {
        *normed = (value - mean) * factor;
    }
    factor
}

#[inline(always)]
fn multiply(row: &mut [f32], weight: &[f32]) {
    for (value, weight) in row.iter_mut().zip(weight) {
        *value *= weight;
    }
}

pub(crate) fn layer_norm(input: NormInput, residual: Option<&Tensor>) -> Result<Tensor> {
    let (x, residual, weight) = (Matrix::of(input.x), residual.map(Matrix::of), read(input.weight));
    let epilogue = RowFinish::new(Some(input.bias), input.epilogue);
    build_rows(
        x.rows,
        x.columns,
        #[inline(always)]
        |index, row| {
            standardise(x.row(index), row);
            multiply(row, weight);
            epilogue.forward(index, row);
            if let Some(residual) = residual {
                add_scaled(row, 1.0, residual.row(index));
            }
        },
    )
}

/// The gradient of the input, and those of the bias and the weight as two rows. The epilogue's output is computed
/// again, since the residual has been added to it.
pub(crate) fn layer_norm_backward(input: NormInput, gradient: &Tensor) -> Result<[Tensor; 2]> {
    let ([x, gradient], weight) = ([input.x, gradient].map(Matrix::of), read(input.weight));
    let epilogue = RowFinish::new(Some(input.bias), input.epilogue);
    build_rows_and_sums(
        [x.rows, x.columns],
        2,
        #[inline(always)]
        |index, row, sums, scratch| {
            let (normed, activated) = scratch.split_at_mut(row.len());
            let factor = standardise(x.row(index), normed);
            activated.copy_from_slice(normed);
            multiply(activated, weight);
            epilogue.forward(index, activated);
            epilogue.backward(index, gradient.row(index), activated, row);
            let (for_bias, for_weight) = sums.split_at_mut(row.len());
            add_scaled(for_bias, 1.0, row);
            for ((sum, partial), normed) in for_weight.iter_mut().zip(&*row).zip(&*normed) {
                *sum += partial * normed;
            }
            multiply(row, weight);
            let shift = mean_of(row, row, |partial, _| partial);
            let slope = mean_of(row, normed, |partial, normed| partial * normed);
            for (partial, normed) in row.iter_mut().zip(&*normed) {
                *partial = factor * (*partial - shift - slope * normed);
            }
        },
    )
}
