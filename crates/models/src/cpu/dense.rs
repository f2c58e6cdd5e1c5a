//! The linear layer, with its activation applied to each tile while that is in the cache.
//!
//! With several groups, group `g` of the input's columns meets only group `g` of the weight's.

use rayon::prelude::*;

use super::activate::RowFinish;
use super::aggregate::SourceGradient;
use super::host::{Matrix, allocate, read, sum_parts, write};
use super::nonzeros::Nonzeros;
use super::products::{Factor, Outer, Padded, TILE, density};
use super::simd::{add_scaled, vectorised};
use super::sparse::Sparse;
use crate::arguments::Reduce;
use crate::tch::{Kind, Tensor};
use crate::{Activation, Block, Epilogue, Result};

/// The weight gradient is summed in at most this many stripes, of at most this many values in all.
const MAX_STRIPES: usize = 64;
const MAX_PARTIAL_VALUES: usize = 1 << 22;

/// Row `i` of the product also gets the row `rows[i]` of the table, if `[table, rows]` are `added`.
pub(crate) fn dense(
    x: &Tensor,
    weight: &Tensor,
    (bias, added): (Option<&Tensor>, Option<[&Tensor; 2]>),
    epilogue: &Epilogue,
) -> Result<Tensor> {
    let (x, weight, epilogue) = (Matrix::of(x), Matrix::of(weight), RowFinish::new(bias, epilogue));
    let (inputs, outputs, groups) = (weight.rows, weight.columns, x.columns / weight.rows);
    let (width, density) = (outputs / groups, density(x));
    let factor = |group| {
        Factor::new([inputs, width], density, |k, row| {
            row.copy_from_slice(&weight.row(k)[group * width..][..width])
        })
    };
    let factors: Vec<_> = (0..groups).map(factor).collect();

    let added = added.map(|[table, rows]| (Matrix::of(table), read::<u32>(rows)));
    let mut output = allocate(x.rows, outputs, Kind::Float)?;
    write(&mut output).par_chunks_mut(TILE * outputs).enumerate().for_each_init(
        Nonzeros::default,
        |scratch, (tile, rows)| {
            let (left, count) = (x.table().below(tile * TILE), rows.len() / outputs);
            for (group, factor) in factors.iter().enumerate() {
                factor.apply(
                    left.strip(group * inputs, inputs),
                    count,
                    (&mut rows[group * width..], outputs),
                    scratch,
                );
            }
            vectorised(
                #[inline(always)]
                || {
                    for (index, row) in rows.chunks_exact_mut(outputs).enumerate() {
                        if let Some((table, rows)) = added {
                            add_scaled(row, 1.0, table.row(rows[tile * TILE + index] as usize));
                        }
                        epilogue.forward(tile * TILE + index, row);
                    }
                },
            );
        },
    );
    Ok(output)
}

/// The gradient of the layer's output.
enum Gradient<'a> {
    Stored(Matrix<'a>),
    /// It is made a tile at a time.
    Gathered(SourceGradient<'a>),
}

/// What a stripe of rows needs to compute its part of the gradients.
struct Backward<'a> {
    x: Matrix<'a>,
    gradient: Gradient<'a>,
    output: Matrix<'a>,
    epilogue: RowFinish<'a>,
    groups: usize,
    outer: Outer,
    /// One for each group, or none if the input needs no gradient.
    transposed_weights: Vec<Factor>,
}

impl Backward<'_> {
    /// Sets `sums` to each group's weight gradient and then the bias gradient of `count` rows, and
    /// `for_x` to those rows' input gradient if that is wanted.
    fn stripe(&self, first: usize, count: usize, sums: &mut [f32], for_x: &mut [f32]) {
        let (inputs, outputs) = (self.x.columns / self.groups, self.output.columns);
        let width = outputs / self.groups;
        sums.fill(0.0);
        let (for_weight, for_bias) = sums.split_at_mut(inputs * outputs);
        let (mut tile, mut scratch) =
            (Padded::new(TILE, outputs), (self.outer.scratch(), Nonzeros::default()));
        let mut gathered = None;
        for done in (0..count).step_by(TILE) {
            let (first, rows) = (first + done, TILE.min(count - done));
            let gradient = match &self.gradient {
                Gradient::Stored(all) => all.table().below(first),
                Gradient::Gathered(of_sources) => {
                    let (sparse, values) = gathered
                        .get_or_insert_with(|| (Sparse::default(), Padded::new(TILE, outputs)));
                    sparse.clear();
                    (first..first + rows).for_each(|source| of_sources.describe(source, sparse));
                    let (output, step) = values.rows_mut();
                    sparse.multiply(of_sources.table, output, step, of_sources.table.mode());
                    values.table()
                }
            };
            vectorised(
                #[inline(always)]
                || {
                    for index in first..first + rows {
                        let row = tile.row_mut(index - first);
                        self.x.prefetch(index);
                        self.output.prefetch(index + 4);
                        self.epilogue.backward(
                            index,
                            gradient.row((index - first) as u32),
                            self.output.row(index),
                            row,
                        );
                        add_scaled(for_bias, 1.0, row);
                    }
                },
            );
            for (group, sums) in for_weight.chunks_exact_mut(inputs * width).enumerate() {
                let (x, gradient) = (
                    self.x.table().below(first).strip(group * inputs, inputs),
                    tile.table().strip(group * width, width),
                );
                self.outer.add([x, gradient], rows, sums, &mut scratch.0);
                if let Some(weight) = self.transposed_weights.get(group) {
                    let for_x = &mut for_x[done * self.x.columns + group * inputs..];
                    weight.apply(gradient, rows, (for_x, self.x.columns), &mut scratch.1);
                }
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
    epilogue: &Epilogue,
    for_input: bool,
) -> Result<[Option<Tensor>; 3]> {
    backward(Gradient::Stored(Matrix::of(gradient)), [x, weight, output], epilogue, for_input)
}

/// The same, from the `gradient` of a linear aggregation of the output. That of the output itself is never stored.
pub(crate) fn dense_backward_below_aggregate(
    (block, gradient, reduce, beside_self): (&Block, &Tensor, &Reduce, bool),
    tensors: [&Tensor; 3],
    epilogue: &Epilogue,
    for_input: bool,
) -> Result<[Option<Tensor>; 3]> {
    backward(
        Gradient::Gathered(SourceGradient::new(block, gradient, reduce, beside_self)),
        tensors,
        epilogue,
        for_input,
    )
}

fn backward(
    gradient: Gradient,
    tensors: [&Tensor; 3],
    epilogue: &Epilogue,
    for_input: bool,
) -> Result<[Option<Tensor>; 3]> {
    let [x, weight, output] = tensors.map(Matrix::of);
    let (inputs, outputs, groups) = (weight.rows, weight.columns, x.columns / weight.rows);
    let width = outputs / groups;
    let kept = match gradient {
        // ReLU's gradient is zero wherever its output is.
        _ if epilogue.activation == Activation::Relu => density(output),
        Gradient::Stored(gradient) => density(gradient),
        Gradient::Gathered(_) => 1.0,
    };
    let transpose = |group| {
        Factor::new([width, inputs], kept, |k, row| {
            let column = weight.values[group * width + k..].iter().step_by(outputs);
            row.iter_mut().zip(column).for_each(|(to, from)| *to = *from);
        })
    };
    let transposed_weights = (0..groups).filter(|_| for_input).map(transpose).collect();
    let (epilogue, outer) =
        (RowFinish::new(None, epilogue), Outer::new([inputs, width], [density(x), kept]));
    let work = Backward { x, gradient, output, epilogue, groups, outer, transposed_weights };

    let values = (inputs + 1) * outputs;
    let most = (MAX_PARTIAL_VALUES / values).clamp(2, MAX_STRIPES);
    let stripe =
        x.rows.div_ceil(most).max(2 * TILE).max(inputs.min(x.rows / 2)).next_multiple_of(TILE);
    let stripes = x.rows.div_ceil(stripe);
    let mut partials = allocate(stripes, values, Kind::Float)?;
    let mut for_x = allocate(if for_input { x.rows } else { 0 }, x.columns, Kind::Float)?;
    let mut parts: Vec<&mut [f32]> = write(&mut for_x).chunks_mut(stripe * x.columns).collect();
    parts.resize_with(stripes, Default::default);
    write(&mut partials).par_chunks_mut(values).zip(parts).enumerate().with_max_len(1).for_each(
        |(index, (sums, for_x))| {
            work.stripe(index * stripe, stripe.min(x.rows - index * stripe), sums, for_x);
        },
    );

    let sums = sum_parts(read(&partials), inputs + 1, outputs)?;
    let for_weight = outer.matrices(&sums.f_narrow(0, 0, inputs as i64)?)?.f_transpose(0, 1)?;
    Ok([
        for_input.then_some(for_x),
        Some(for_weight.f_reshape([inputs as i64, outputs as i64])?),
        Some(sums.f_get(inputs as i64)?),
    ])
}
