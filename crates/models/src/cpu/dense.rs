//! The linear layer, with its activation applied to each tile while that is in the cache.
//!
//! With several groups, group `g` of the input's columns meets only group `g` of the weight's.

use rayon::prelude::*;

use super::activate::RowFinish;
use super::host::{Matrix, allocate, read, sum_parts, write};
use super::nonzeros::Nonzeros;
use super::products::{Factor, Outer, Padded, TILE, density};
use super::simd::{add_scaled, vectorised};
use super::source_gradient::SourceGradient;
use super::span::for_spans;
use super::table::Table;
use crate::arguments::Reduce;
use crate::tch::{Kind, Tensor};
use crate::{Activation, Block, Epilogue, Result};

/// The weight gradient is summed in at most this many stripes, of at most this many values in all.
const MAX_STRIPES: usize = 64;
const MAX_PARTIAL_VALUES: usize = 1 << 22;

/// Given a first row and a count, it writes those rows so many values apart.
type Make<'a> = &'a (dyn Fn([usize; 2], (&mut [f32], usize)) + Sync);

/// The tall factor of a product.
#[derive(Clone, Copy)]
pub(super) enum Rows<'a> {
    Stored(Matrix<'a>),
    /// It is made a tile at a time.
    Made {
        shape: [usize; 2],
        make: Make<'a>,
    },
}

impl<'a> Rows<'a> {
    fn shape(self) -> [usize; 2] {
        match self {
            Self::Stored(all) => [all.rows, all.columns],
            Self::Made { shape, .. } => shape,
        }
    }

    fn density(self) -> f32 {
        if let Self::Stored(all) = self { density(all) } else { 1.0 }
    }

    fn tile(self, part: [usize; 2], room: &'a mut Option<Padded>) -> Table<'a> {
        match self {
            Self::Stored(all) => all.table().below(part[0]),
            Self::Made { shape, make } => {
                let room = room.get_or_insert_with(|| Padded::new(TILE, shape[1]));
                make(part, room.rows_mut());
                room.table()
            }
        }
    }
}

/// Row `i` of the product also gets the row `rows[i]` of the table, if `[table, rows]` are `added`.
pub(crate) fn dense(
    x: &Tensor,
    weight: &Tensor,
    (bias, added): (Option<&Tensor>, Option<[&Tensor; 2]>),
    epilogue: &Epilogue,
) -> Result<Tensor> {
    dense_of(Rows::Stored(Matrix::of(x)), weight, (bias, added), epilogue)
}

pub(super) fn dense_of(
    x: Rows,
    weight: &Tensor,
    (bias, added): (Option<&Tensor>, Option<[&Tensor; 2]>),
    epilogue: &Epilogue,
) -> Result<Tensor> {
    let ([count, columns], weight) = (x.shape(), Matrix::of(weight));
    let (inputs, outputs, groups) = (weight.rows, weight.columns, columns / weight.rows);
    let (width, density, epilogue) =
        (outputs / groups, x.density(), RowFinish::new(bias, epilogue));
    let factor = |group| {
        Factor::new([inputs, width], density, |k, row| {
            row.copy_from_slice(&weight.row(k)[group * width..][..width])
        })
    };
    let factors: Vec<_> = (0..groups).map(factor).collect();

    let added = added.map(|[table, rows]| (Matrix::of(table), read::<u32>(rows)));
    let mut output = allocate(count, outputs, Kind::Float)?;
    write(&mut output).par_chunks_mut(TILE * outputs).enumerate().for_each_init(
        <(Nonzeros, Option<Padded>)>::default,
        |(scratch, room), (tile, rows)| {
            let count = rows.len() / outputs;
            let left = x.tile([tile * TILE, count], room);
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

/// What a stripe of rows needs to compute its part of the gradients.
struct Backward<'a> {
    x: Matrix<'a>,
    gradient: Rows<'a>,
    /// The epilogue and its output, if it does anything.
    epilogue: Option<(RowFinish<'a>, Matrix<'a>)>,
    groups: usize,
    outer: Outer,
    /// One for each group, or none if the input needs no gradient.
    transposed_weights: Vec<Factor>,
}

impl Backward<'_> {
    /// Sets `sums` to each group's weight gradient and then the bias gradient of `count` rows, and
    /// `for_x` to those rows' input gradient if that is wanted.
    fn stripe(&self, first: usize, count: usize, sums: &mut [f32], for_x: &mut [f32]) {
        let (inputs, outputs) = (self.x.columns / self.groups, self.gradient.shape()[1]);
        let width = outputs / self.groups;
        sums.fill(0.0);
        let (for_weight, for_bias) = sums.split_at_mut(inputs * outputs);
        let (mut rooms, mut scratch) = ([None, None], (self.outer.scratch(), Nonzeros::default()));
        for done in (0..count).step_by(TILE) {
            let (first, rows, [after, before]) = (first + done, TILE.min(count - done), &mut rooms);
            let gradient = self.gradient.tile([first, rows], after);
            let gradient = vectorised(
                #[inline(always)]
                || self.before_epilogue([first, rows], gradient, before, for_bias),
            );
            for (group, sums) in for_weight.chunks_exact_mut(inputs * width).enumerate() {
                let (x, gradient) = (
                    self.x.table().below(first).strip(group * inputs, inputs),
                    gradient.strip(group * width, width),
                );
                self.outer.add([x, gradient], rows, sums, &mut scratch.0);
                if let Some(weight) = self.transposed_weights.get(group) {
                    let for_x = &mut for_x[done * self.x.columns + group * inputs..];
                    weight.apply(gradient, rows, (for_x, self.x.columns), &mut scratch.1);
                }
            }
        }
    }

    /// A tile's gradient before the epilogue, whose rows it adds to `for_bias`.
    #[inline(always)]
    fn before_epilogue<'t>(
        &self,
        [first, count]: [usize; 2],
        gradient: Table<'t>,
        room: &'t mut Option<Padded>,
        for_bias: &mut [f32],
    ) -> Table<'t> {
        let x = self.x;
        let Some((epilogue, output)) = self.epilogue else {
            for index in 0..count {
                x.prefetch(first + index);
                let row = gradient.row(index as u32);
                for_spans!(at in row.len() => at.add(for_bias, at.of(row)));
            }
            return gradient;
        };
        let room = room.get_or_insert_with(|| Padded::new(TILE, output.columns));
        for index in first..first + count {
            x.prefetch(index);
            output.prefetch(index + 4);
            let (row, epilogue) = (room.row_mut(index - first), epilogue.row(index));
            let (gradient, output) = (gradient.row((index - first) as u32), output.row(index));
            for_spans!(at in row.len() => {
                let partial = epilogue.backward(at, at.of(gradient), at.of(output));
                at.set(row, partial);
                at.add(for_bias, partial)
            });
        }
        room.table()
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
    let rows = Rows::Stored(Matrix::of(gradient));
    gradients(rows, [x, weight], Some((epilogue, output)), for_input).map(listed)
}

/// The same, from the `gradient` of a linear aggregation of the output. That of the output itself is never stored.
pub(crate) fn dense_backward_below_aggregate(
    (block, gradient, reduce, beside_self): (&Block, &Tensor, &Reduce, bool),
    [x, weight, output]: [&Tensor; 3],
    epilogue: &Epilogue,
    for_input: bool,
) -> Result<[Option<Tensor>; 3]> {
    let of_sources = SourceGradient::new(block, gradient, reduce, beside_self);
    let rows = Rows::Made {
        shape: [block.source_count, Matrix::of(weight).columns],
        make: &|part, output| of_sources.rows(part, output),
    };
    gradients(rows, [x, weight], Some((epilogue, output)), for_input).map(listed)
}

fn listed((for_x, [for_weight, for_bias]): (Option<Tensor>, [Tensor; 2])) -> [Option<Tensor>; 3] {
    [for_x, Some(for_weight), Some(for_bias)]
}

/// The same from any `gradient`, with the epilogue and its output if there is one.
pub(super) fn gradients(
    gradient: Rows,
    tensors: [&Tensor; 2],
    epilogue: Option<(&Epilogue, &Tensor)>,
    for_input: bool,
) -> Result<(Option<Tensor>, [Tensor; 2])> {
    let [x, weight] = tensors.map(Matrix::of);
    let (inputs, outputs, groups) = (weight.rows, weight.columns, x.columns / weight.rows);
    let (width, epilogue) =
        (outputs / groups, epilogue.filter(|(epilogue, _)| !epilogue.is_none()));
    let kept = match epilogue {
        // ReLU's gradient is zero wherever its output is.
        Some((epilogue, output)) if epilogue.activation == Activation::Relu => {
            density(Matrix::of(output))
        }
        _ => gradient.density(),
    };
    let transpose = |group| {
        Factor::new([width, inputs], kept, |k, row| {
            let column = weight.values[group * width + k..].iter().step_by(outputs);
            row.iter_mut().zip(column).for_each(|(to, from)| *to = *from);
        })
    };
    let work = Backward {
        x,
        gradient,
        epilogue: epilogue
            .map(|(epilogue, output)| (RowFinish::new(None, epilogue), Matrix::of(output))),
        groups,
        outer: Outer::new([inputs, width], [density(x), kept]),
        transposed_weights: (0..groups).filter(|_| for_input).map(transpose).collect(),
    };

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
    let for_weight =
        work.outer.matrices(&sums.f_narrow(0, 0, inputs as i64)?)?.f_transpose(0, 1)?;
    let for_weight = for_weight.f_reshape([inputs as i64, outputs as i64])?;
    Ok((for_input.then_some(for_x), [for_weight, sums.f_get(inputs as i64)?]))
}
