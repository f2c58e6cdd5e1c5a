//! Batch norm in training, with the activation in the same pass.

use rayon::prelude::*;

use super::activate::RowFinish;
use super::host::{Matrix, allocate, build_rows, read, rows_per_piece, sum_parts, write};
use super::simd::{add_scaled, vectorised};
use crate::arguments::{EPSILON, MOMENTUM};
use crate::tch::{Kind, Tensor};
use crate::{Epilogue, Result};

/// The `[count, columns]` sum of what `add(index, sums, scratch)` adds for each row of `x`.
fn sum_rows(
    x: Matrix,
    count: usize,
    add: impl Fn(usize, &mut [f32], &mut [f32]) + Sync,
) -> Result<Tensor> {
    let per_piece = rows_per_piece(x.columns);
    let mut parts = allocate(x.rows.div_ceil(per_piece), count * x.columns, Kind::Float)?;
    write::<f32>(&mut parts).par_chunks_mut(count * x.columns).enumerate().for_each(
        |(piece, sums)| {
            let mut scratch = vec![0.0; x.columns];
            sums.fill(0.0);
            vectorised(
                #[inline(always)]
                || {
                    for index in piece * per_piece..x.rows.min((piece + 1) * per_piece) {
                        add(index, sums, &mut scratch);
                    }
                },
            );
        },
    );
    sum_parts(read(&parts), count, x.columns)
}

/// The sum of the rows of `x` times their `shares`; or with `mean`, that of their squared distances from it.
pub(crate) fn moment(x: &Tensor, shares: &Tensor, mean: Option<&Tensor>) -> Result<Tensor> {
    let (x, shares, mean) = (Matrix::of(x), read::<f32>(shares), mean.map(read::<f32>));
    sum_rows(
        x,
        1,
        #[inline(always)]
        |index, sums, _| {
            let Some(mean) = mean else { return add_scaled(sums, shares[index], x.row(index)) };
            let share = shares[index];
            for ((sum, value), mean) in sums.iter_mut().zip(x.row(index)).zip(mean) {
                *sum += share * (value - mean) * (value - mean);
            }
        },
    )
}

/// Moves the `running` mean and variance towards those of `count` nodes. Returns two rows: one over their spread, and
/// that times `weight`.
pub(crate) fn track(
    [mean, variance, weight]: [&Tensor; 3],
    running: [&mut Tensor; 2],
    count: usize,
) -> Result<Tensor> {
    let [mean, variance, weight] = [mean, variance, weight].map(read::<f32>);
    let mut output = allocate(2, mean.len(), Kind::Float)?;
    let (scales, factors) = write::<f32>(&mut output).split_at_mut(mean.len());
    for (column, variance) in variance.iter().enumerate() {
        scales[column] = (variance + EPSILON as f32).sqrt().recip();
        factors[column] = scales[column] * weight[column];
    }
    // One node says nothing of the spread.
    if count > 1 {
        let unbiased = count as f32 / (count - 1) as f32;
        for (running, (values, factor)) in
            running.into_iter().zip([(mean, 1.0), (variance, unbiased)])
        {
            for (old, new) in write::<f32>(running).iter_mut().zip(values) {
                *old += MOMENTUM as f32 * (factor * new - *old);
            }
        }
    }
    Ok(output)
}

/// `epilogue((x - mean) * factor + bias)`, with the `scales` that [`track`] gives.
pub(crate) fn normalise(
    x: &Tensor,
    [mean, scales, bias]: [&Tensor; 3],
    epilogue: &Epilogue,
) -> Result<Tensor> {
    let (x, mean, factor, epilogue) = (
        Matrix::of(x),
        read::<f32>(mean),
        Matrix::of(scales).row(1),
        RowFinish::new(Some(bias), epilogue),
    );
    build_rows(
        x.rows,
        x.columns,
        #[inline(always)]
        |index, row| {
            for (((to, value), mean), factor) in
                row.iter_mut().zip(x.row(index)).zip(mean).zip(factor)
            {
                *to = (value - mean) * factor;
            }
            epilogue.forward(index, row);
        },
    )
}

/// The sums of the gradient before the activation, and of it times `x - mean`.
pub(crate) fn norm_sums(
    [gradient, output, x]: [&Tensor; 3],
    mean: &Tensor,
    epilogue: &Epilogue,
) -> Result<Tensor> {
    let ([gradient, output, x], mean, epilogue) =
        ([gradient, output, x].map(Matrix::of), read::<f32>(mean), RowFinish::new(None, epilogue));
    sum_rows(
        x,
        2,
        #[inline(always)]
        |index, sums, row| {
            epilogue.backward(index, gradient.row(index), output.row(index), row);
            add_scaled(sums, 1.0, row);
            for (((sum, partial), value), mean) in
                sums[x.columns..].iter_mut().zip(&*row).zip(x.row(index)).zip(mean)
            {
                *sum += partial * (value - mean);
            }
        },
    )
}

/// The gradients of `x`, the weight and the bias, from the [`norm_sums`] of this rank and of all.
pub(crate) fn norm_backward(
    [gradient, output, x]: [&Tensor; 3],
    [shares, mean, scales]: [&Tensor; 3],
    sums: [&Tensor; 2],
    epilogue: &Epilogue,
) -> Result<[Tensor; 3]> {
    let ([gradient, output, x], epilogue) =
        ([gradient, output, x].map(Matrix::of), RowFinish::new(None, epilogue));
    let ([shares, mean], [own, all], scales) =
        ([shares, mean].map(read::<f32>), sums.map(Matrix::of), Matrix::of(scales));
    let scaled = |values: &[f32]| {
        Vec::from_iter(values.iter().zip(scales.row(0)).map(|(value, scale)| value * scale))
    };
    let (factor, shift, slope) = (scales.row(1), all.row(0), &scaled(&scaled(all.row(1))));
    let for_x = build_rows(
        x.rows,
        x.columns,
        #[inline(always)]
        |index, row| {
            epilogue.backward(index, gradient.row(index), output.row(index), row);
            let share = shares[index];
            for (((((result, value), mean), factor), shift), slope) in
                row.iter_mut().zip(x.row(index)).zip(mean).zip(factor).zip(shift).zip(slope)
            {
                *result = factor * (*result - share * (shift + slope * (value - mean)));
            }
        },
    )?;
    Ok([for_x, Tensor::f_from_slice(&scaled(own.row(1)))?, Tensor::f_from_slice(own.row(0))?])
}
