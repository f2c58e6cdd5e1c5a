//! Batch norm in training, with the activation in the same pass.

use rayon::prelude::*;

use super::activate::RowFinish;
use super::host::{Matrix, allocate, build_rows, read, rows_per_piece, sum_parts, write};
use super::simd::{add_scaled, vectorised};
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
    let sums = sum_rows(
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
    )?;
    Ok(sums.f_get(0)?)
}

/// `epilogue((x - mean) * factor + bias)`.
pub(crate) fn normalise(
    x: &Tensor,
    [mean, factor, bias]: [&Tensor; 3],
    epilogue: &Epilogue,
) -> Result<Tensor> {
    let (x, mean, factor, epilogue) = (
        Matrix::of(x),
        read::<f32>(mean),
        read::<f32>(factor),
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

/// The gradient of `x`: `factor * (gradient - share * (shift + slope * (x - mean)))`.
pub(crate) fn norm_backward(
    [gradient, output, x]: [&Tensor; 3],
    vectors: [&Tensor; 5],
    epilogue: &Epilogue,
) -> Result<Tensor> {
    let ([gradient, output, x], epilogue) =
        ([gradient, output, x].map(Matrix::of), RowFinish::new(None, epilogue));
    let [shares, mean, factor, shift, slope] = vectors.map(read::<f32>);
    build_rows(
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
    )
}
