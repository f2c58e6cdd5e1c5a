//! Batch norm, with the epilogue and a residual in the same pass.

use rayon::prelude::*;

use super::activate::RowFinish;
use super::host::{
    Matrix, allocate, build_rows, build_rows_and_sums, change_rows, read, rows_per_piece,
    sum_parts, write,
};
use super::simd::vectorised;
use super::span::for_spans;
use crate::arguments::{EPSILON, MOMENTUM};
use crate::tch::{Kind, Tensor};
use crate::{Epilogue, Result};

/// The sum of the rows of `x` times their `shares`; or with `mean`, that of their squared distances from it.
pub(crate) fn moment(x: &Tensor, shares: &[f32], mean: Option<&Tensor>) -> Result<Tensor> {
    let (x, mean) = (Matrix::of(x), mean.map(read::<f32>));
    let per_piece = rows_per_piece(x.columns);
    let mut parts = allocate(x.rows.div_ceil(per_piece), x.columns, Kind::Float)?;
    let pieces = x.values.par_chunks(per_piece * x.columns).zip(shares.par_chunks(per_piece));
    write::<f32>(&mut parts).par_chunks_mut(x.columns).zip(pieces).for_each(|(sums, (rows, shares))| {
        vectorised(
            #[inline(always)]
            || {
                for_spans!(at in x.columns => {
                    let (mut sum, mean) = (at.each(|_| 0.0), mean.map(|mean| at.of(mean)));
                    for (row, &share) in rows.chunks_exact(x.columns).zip(shares) {
                        let value = at.of(row);
                        sum = sum + mean.map_or(value, |mean| (value - mean) * (value - mean)) * share;
                    }
                    at.set(sums, sum)
                })
            },
        );
    });
    sum_parts(read(&parts), 1, x.columns)
}

/// Moves the `running` mean and variance towards those of `count` nodes.
pub(crate) fn track([mean, variance]: [&Tensor; 2], running: [&mut Tensor; 2], count: usize) {
    // One node says nothing of the spread.
    if count < 2 {
        return;
    }
    let unbiased = count as f32 / (count - 1) as f32;
    for (running, (values, factor)) in running.into_iter().zip([(mean, 1.0), (variance, unbiased)])
    {
        for (old, new) in write::<f32>(running).iter_mut().zip(read::<f32>(values)) {
            *old += MOMENTUM as f32 * (factor * new - *old);
        }
    }
}

/// `epilogue((x - mean) * factor + bias)`.
pub(crate) struct Scaling {
    mean: Vec<f32>,
    /// One over the spread.
    scale: Vec<f32>,
    factor: Vec<f32>,
    bias: Vec<f32>,
    epilogue: Epilogue,
}

impl Scaling {
    pub fn new(variables: [&Tensor; 4], epilogue: &Epilogue) -> Self {
        let [weight, bias, mean, variance] = variables.map(read::<f32>);
        let scale = Vec::from_iter(variance.iter().map(|it| (it + EPSILON as f32).sqrt().recip()));
        let factor = scale.iter().zip(weight).map(|(scale, weight)| scale * weight).collect();
        Self { mean: mean.into(), scale, factor, bias: bias.into(), epilogue: epilogue.clone() }
    }

    pub fn forward(&self, x: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
        let (x, residual, [mean, factor, bias]) =
            (Matrix::of(x), residual.map(Matrix::of), self.rows());
        let epilogue = RowFinish::new(None, &self.epilogue);
        build_rows(
            x.rows,
            x.columns,
            #[inline(always)]
            move |index, row| {
                let (x, epilogue) = (x.row(index), epilogue.row(index));
                let residual = residual.map(|residual| residual.row(index));
                for_spans!(at in row.len() => {
                    let normed = (at.of(x) - at.of(mean)) * at.of(factor) + at.of(bias);
                    let change = epilogue.forward(at, normed);
                    at.set(row, residual.map_or(change, |residual| change + at.of(residual)))
                })
            },
        )
    }

    /// The gradient before the epilogue, whose output is computed again; and as two rows its sum, and that of it times
    /// the standardised `x`. Those are the gradients of the bias and the weight.
    pub fn sums(&self, gradient: &Tensor, x: &Tensor) -> Result<[Tensor; 2]> {
        let ([gradient, x], [mean, factor, bias]) = ([gradient, x].map(Matrix::of), self.rows());
        let (epilogue, scale) = (RowFinish::new(None, &self.epilogue), &self.scale[..]);
        build_rows_and_sums(
            [x.rows, x.columns],
            2,
            #[inline(always)]
            move |index, row, sums, _| {
                let (gradient, x, epilogue) =
                    (gradient.row(index), x.row(index), epilogue.row(index));
                let (for_bias, for_weight) = sums.split_at_mut(row.len());
                for_spans!(at in row.len() => {
                    let centred = at.of(x) - at.of(mean);
                    let output = epilogue.forward(at, centred * at.of(factor) + at.of(bias));
                    let partial = epilogue.backward(at, at.of(gradient), output);
                    at.set(row, partial);
                    at.add(for_bias, partial);
                    at.add(for_weight, partial * centred * at.of(scale))
                })
            },
        )
    }

    /// Turns the first of [`sums`](Self::sums) into the gradient of `x`. If the statistics are the batch's own, that
    /// needs the rows' shares in them and the sums of all ranks.
    pub fn backward(&self, gradient: &mut Tensor, x: &Tensor, batch: Option<(&[f32], &Tensor)>) {
        let (x, [mean, factor, _], scale) = (Matrix::of(x), self.rows(), &self.scale[..]);
        let batch = batch.map(|(shares, sums)| (shares, read::<f32>(sums).split_at(x.columns)));
        change_rows(
            gradient,
            #[inline(always)]
            move |index, row| {
                let x = x.row(index);
                for_spans!(at in row.len() => {
                    let mut partial = at.of(row);
                    if let Some((shares, (shift, slope))) = batch {
                        let standard = (at.of(x) - at.of(mean)) * at.of(scale);
                        partial = partial - (at.of(shift) + at.of(slope) * standard) * shares[index];
                    }
                    at.set(row, partial * at.of(factor))
                })
            },
        );
    }

    fn rows(&self) -> [&[f32]; 3] {
        [&self.mean, &self.factor, &self.bias]
    }
}
