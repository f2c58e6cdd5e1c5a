//! The linear layer, with its activation applied to each tile while that is in the cache.

use rayon::prelude::*;

use super::activate::RowFinish;
use super::gemm::{Kernel, Left, Packed};
use super::host::{Matrix, allocate, build_rows, read, write};
use super::simd::{add_scaled, vectorised};
use crate::tch::{Kind, Tensor};
use crate::{Finish, Result};

/// Rows per tile: a multiple of every kernel's height, small enough for the second-level cache.
const TILE: usize = 96;
/// The weight gradient is summed in at most this many stripes, of at most this many values in all.
const MAX_STRIPES: usize = 64;
const MAX_PARTIAL_VALUES: usize = 1 << 23;

fn tile_of<'a>(matrix: Matrix<'a>, first: usize, rows: usize) -> Left<'a> {
    Left {
        values: &matrix.values[first * matrix.columns..],
        rows,
        row_step: matrix.columns,
        depth_step: 1,
    }
}

pub(crate) fn dense(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    finish: &Finish,
) -> Result<Tensor> {
    let (x, weight, finish) = (Matrix::of(x), Matrix::of(weight), RowFinish::new(bias, finish));
    let mut packed = Packed::new(Kernel::best(), weight.rows, weight.columns);
    (0..weight.rows).for_each(|k| packed.set_row(k, weight.row(k)));

    let mut output = allocate(x.rows, weight.columns, Kind::Float)?;
    write(&mut output).par_chunks_mut(TILE * weight.columns).enumerate().for_each(
        |(tile, rows)| {
            packed.multiply(
                tile_of(x, tile * TILE, rows.len() / weight.columns),
                x.columns,
                rows,
                false,
            );
            vectorised(
                #[inline(always)]
                || {
                    for (index, row) in rows.chunks_exact_mut(weight.columns).enumerate() {
                        finish.forward(tile * TILE + index, row);
                    }
                },
            );
        },
    );
    Ok(output)
}

/// What a stripe of rows needs to compute its part of the gradients.
struct Backward<'a> {
    x: Matrix<'a>,
    gradient: Matrix<'a>,
    output: Matrix<'a>,
    finish: RowFinish<'a>,
    transposed_weight: Option<Packed>,
}

impl Backward<'_> {
    /// Sets `sums` to the weight and then the bias gradient of `count` rows, and `for_x` to those
    /// rows' input gradient if that is wanted.
    fn stripe(&self, first: usize, count: usize, sums: &mut [f32], for_x: &mut [f32]) {
        let (inputs, outputs) = (self.x.columns, self.gradient.columns);
        sums.fill(0.0);
        let (for_weight, for_bias) = sums.split_at_mut(inputs * outputs);
        let mut packed = Packed::new(Kernel::best(), TILE, outputs);
        let mut tile = vec![0.0; TILE * outputs];
        for done in (0..count).step_by(TILE) {
            let (first, rows) = (first + done, TILE.min(count - done));
            vectorised(
                #[inline(always)]
                || {
                    for (k, row) in tile.chunks_exact_mut(outputs).take(rows).enumerate() {
                        let index = first + k;
                        self.x.prefetch(index);
                        self.finish.backward(
                            index,
                            self.gradient.row(index),
                            self.output.row(index),
                            row,
                        );
                        add_scaled(for_bias, 1.0, row);
                        packed.set_row(k, row);
                    }
                },
            );
            let columns_of_x = Left {
                rows: inputs,
                row_step: 1,
                depth_step: inputs,
                ..tile_of(self.x, first, rows)
            };
            packed.multiply(columns_of_x, rows, for_weight, true);
            if let Some(weight) = &self.transposed_weight {
                let left = Left { values: &tile, rows, row_step: outputs, depth_step: 1 };
                weight.multiply(left, outputs, &mut for_x[done * inputs..], false);
            }
        }
    }
}

/// The gradients of the input (if `for_input`), the weight and the bias.
pub(crate) fn dense_backward(
    gradient: &Tensor,
    x: &Tensor,
    weight: &Tensor,
    output: &Tensor,
    finish: &Finish,
    for_input: bool,
) -> Result<[Option<Tensor>; 3]> {
    let (x, weight) = (Matrix::of(x), Matrix::of(weight));
    let (inputs, outputs) = (weight.rows, weight.columns);
    let transposed_weight = for_input.then(|| {
        let mut packed = Packed::new(Kernel::best(), outputs, inputs);
        for k in 0..outputs {
            packed.set_row(k, &(0..inputs).map(|row| weight.row(row)[k]).collect::<Vec<_>>());
        }
        packed
    });
    let (gradient, output, finish) =
        (Matrix::of(gradient), Matrix::of(output), RowFinish::new(None, finish));
    let work = Backward { x, gradient, output, finish, transposed_weight };

    let values = (inputs + 1) * outputs;
    let most = (MAX_PARTIAL_VALUES / values).clamp(2, MAX_STRIPES);
    let stripe = x.rows.div_ceil(most).max(4 * TILE).next_multiple_of(TILE);
    let stripes = x.rows.div_ceil(stripe);
    let mut partials = allocate(stripes, values, Kind::Float)?;
    let mut for_x = allocate(if for_input { x.rows } else { 0 }, inputs, Kind::Float)?;
    let mut parts: Vec<&mut [f32]> = write(&mut for_x).chunks_mut(stripe * inputs).collect();
    parts.resize_with(stripes, Default::default);
    write(&mut partials).par_chunks_mut(values).zip(parts).enumerate().for_each(
        |(index, (sums, for_x))| {
            work.stripe(index * stripe, stripe.min(x.rows - index * stripe), sums, for_x);
        },
    );

    let partials = read::<f32>(&partials);
    let sums = build_rows(
        inputs + 1,
        outputs,
        #[inline(always)]
        |index, row| {
            row.fill(0.0);
            for partial in partials.chunks_exact(values) {
                add_scaled(row, 1.0, &partial[index * outputs..]);
            }
        },
    )?;
    let (for_weight, for_bias) = (sums.f_narrow(0, 0, inputs as i64)?, sums.f_get(inputs as i64)?);
    Ok([for_input.then_some(for_x), Some(for_weight), Some(for_bias)])
}
