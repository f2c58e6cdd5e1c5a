//! The linear layer, with its activation applied to each tile while that is in the cache.
//!
//! With several groups, group `g` of the input's columns meets only group `g` of the weight's.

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

/// `rows` rows of `matrix` from `(first, column)` on.
fn tile_of(matrix: Matrix<'_>, first: usize, rows: usize, column: usize) -> Left<'_> {
    Left {
        values: &matrix.values[first * matrix.columns + column..],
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
    let (inputs, outputs, groups) = (weight.rows, weight.columns, x.columns / weight.rows);
    let width = outputs / groups;
    let pack = |group| {
        let mut packed = Packed::new(Kernel::best(), inputs, width);
        (0..inputs).for_each(|k| packed.set_row(k, &weight.row(k)[group * width..][..width]));
        packed
    };
    let packed: Vec<_> = (0..groups).map(pack).collect();

    let mut output = allocate(x.rows, outputs, Kind::Float)?;
    write(&mut output).par_chunks_mut(TILE * outputs).enumerate().for_each(|(tile, rows)| {
        for (group, packed) in packed.iter().enumerate() {
            let left = tile_of(x, tile * TILE, rows.len() / outputs, group * inputs);
            packed.multiply(left, inputs, &mut rows[group * width..], outputs, false);
        }
        vectorised(
            #[inline(always)]
            || {
                for (index, row) in rows.chunks_exact_mut(outputs).enumerate() {
                    finish.forward(tile * TILE + index, row);
                }
            },
        );
    });
    Ok(output)
}

/// What a stripe of rows needs to compute its part of the gradients.
struct Backward<'a> {
    x: Matrix<'a>,
    gradient: Matrix<'a>,
    output: Matrix<'a>,
    finish: RowFinish<'a>,
    groups: usize,
    /// One for each group, or none if the input needs no gradient.
    transposed_weights: Vec<Packed>,
}

impl Backward<'_> {
    /// Sets `sums` to the weight and then the bias gradient of `count` rows, and `for_x` to those
    /// rows' input gradient if that is wanted.
    fn stripe(&self, first: usize, count: usize, sums: &mut [f32], for_x: &mut [f32]) {
        let (inputs, outputs) = (self.x.columns / self.groups, self.gradient.columns);
        let width = outputs / self.groups;
        sums.fill(0.0);
        let (for_weight, for_bias) = sums.split_at_mut(inputs * outputs);
        let mut packed: Vec<_> =
            (0..self.groups).map(|_| Packed::new(Kernel::best(), TILE, width)).collect();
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
                        for (packed, part) in packed.iter_mut().zip(row.chunks_exact(width)) {
                            packed.set_row(k, part);
                        }
                    }
                },
            );
            for (group, packed) in packed.iter().enumerate() {
                let columns_of_x = Left {
                    rows: inputs,
                    row_step: 1,
                    depth_step: self.x.columns,
                    ..tile_of(self.x, first, rows, group * inputs)
                };
                packed.multiply(
                    columns_of_x,
                    rows,
                    &mut for_weight[group * width..],
                    outputs,
                    true,
                );
            }
            for (group, weight) in self.transposed_weights.iter().enumerate() {
                let left =
                    Left { values: &tile[group * width..], rows, row_step: outputs, depth_step: 1 };
                weight.multiply(
                    left,
                    width,
                    &mut for_x[done * self.x.columns + group * inputs..],
                    self.x.columns,
                    false,
                );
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
    let (inputs, outputs, groups) = (weight.rows, weight.columns, x.columns / weight.rows);
    let transpose = |group| {
        let width = outputs / groups;
        let mut packed = Packed::new(Kernel::best(), width, inputs);
        for k in 0..width {
            packed.set_row(
                k,
                &(0..inputs).map(|row| weight.row(row)[group * width + k]).collect::<Vec<_>>(),
            );
        }
        packed
    };
    let transposed_weights = (0..groups).filter(|_| for_input).map(transpose).collect();
    let (gradient, output, finish) =
        (Matrix::of(gradient), Matrix::of(output), RowFinish::new(None, finish));
    let work = Backward { x, gradient, output, finish, groups, transposed_weights };

    let values = (inputs + 1) * outputs;
    let most = (MAX_PARTIAL_VALUES / values).clamp(2, MAX_STRIPES);
    let stripe = x.rows.div_ceil(most).max(4 * TILE).next_multiple_of(TILE);
    let stripes = x.rows.div_ceil(stripe);
    let mut partials = allocate(stripes, values, Kind::Float)?;
    let mut for_x = allocate(if for_input { x.rows } else { 0 }, x.columns, Kind::Float)?;
    let mut parts: Vec<&mut [f32]> = write(&mut for_x).chunks_mut(stripe * x.columns).collect();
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
