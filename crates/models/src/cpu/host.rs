//! CPU tensors as slices.
//!
//! Tensors can alias, which the borrow checker cannot see. The kernels therefore keep two rules:
//! they call nothing in libtorch that writes while they hold a slice, and they write only to a
//! tensor that they have just allocated or were handed as `&mut`.

use std::slice;

use bytemuck::Pod;
use rayon::prelude::*;

use super::lanes::Stored;
use super::simd::{add_scaled, vectorised};
use super::sparse::Sparse;
use super::table::Table;
use crate::Result;
use crate::tch::{Device, Kind, Tensor};

/// The number of values in a piece of row-wise work: enough to pay for handing it to a thread.
const PIECE: usize = 1 << 14;

fn len<T>(tensor: &Tensor) -> usize {
    let plain = tensor.device() == Device::Cpu && tensor.is_contiguous();
    assert!(plain && tensor.kind().elt_size_in_bytes() == size_of::<T>(), "not a checked operand");
    tensor.numel()
}

pub(super) fn read<T: Pod>(tensor: &Tensor) -> &[T] {
    match len::<T>(tensor) {
        0 => &[],
        // SAFETY: `len` checked that the tensor is that many values of `T`'s size in host memory,
        // which libtorch aligns. By this module's rules nothing writes to them meanwhile.
        len => unsafe { slice::from_raw_parts(tensor.data_ptr().cast(), len) },
    }
}

pub(super) fn write<T: Pod>(tensor: &mut Tensor) -> &mut [T] {
    match len::<T>(tensor) {
        0 => &mut [],
        // SAFETY: as for `read`; by this module's rules nothing else reaches the values meanwhile.
        len => unsafe { slice::from_raw_parts_mut(tensor.data_ptr().cast(), len) },
    }
}

/// A matrix of unspecified values, to be overwritten.
pub(super) fn allocate(rows: usize, columns: usize, kind: Kind) -> Result<Tensor> {
    Ok(Tensor::f_empty([rows as i64, columns as i64], (kind, Device::Cpu))?)
}

/// A row-major matrix.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a> {
    pub values: &'a [f32],
    pub rows: usize,
    pub columns: usize,
}

impl<'a> Matrix<'a> {
    pub fn of(tensor: &'a Tensor) -> Self {
        let size = tensor.size();
        Self { values: read(tensor), rows: size[0] as usize, columns: size[1] as usize }
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &'a [f32] {
        &self.values[row * self.columns..][..self.columns]
    }

    pub fn table(&self) -> Table<'a> {
        Table { values: self.values, step: self.columns, columns: self.columns }
    }

    #[inline(always)]
    pub fn prefetch(&self, row: usize) {
        nhop_shm::prefetch(self.values, row * self.columns, self.columns);
    }
}

/// How many rows of `columns` values make a piece of work.
pub(super) fn rows_per_piece(columns: usize) -> usize {
    PIECE.div_ceil(columns)
}

/// A new matrix, each row of which `fill(index, row)` overwrites, in parallel. Mark the closure
/// `#[inline(always)]` to have it vectorised.
pub(super) fn build_rows(
    rows: usize,
    columns: usize,
    fill: impl Fn(usize, &mut [f32]) + Sync,
) -> Result<Tensor> {
    let mut output = allocate(rows, columns, Kind::Float)?;
    change_rows(&mut output, fill);
    Ok(output)
}

/// A new matrix, whose rows `fill([first, count], (rows, step))` overwrites in parallel, as many at a time as make a
/// piece at this `width`.
pub(super) fn build_pieces(
    [rows, columns]: [usize; 2],
    width: usize,
    fill: impl Fn([usize; 2], (&mut [f32], usize)) + Sync,
) -> Result<Tensor> {
    let (mut output, per_piece) = (allocate(rows, columns, Kind::Float)?, rows_per_piece(width));
    let pieces = write::<f32>(&mut output).par_chunks_mut(per_piece * columns).enumerate();
    pieces
        .for_each(|(piece, rows)| fill([piece * per_piece, rows.len() / columns], (rows, columns)));
    Ok(output)
}

/// As [`build_rows`], in place.
pub(super) fn change_rows(matrix: &mut Tensor, change: impl Fn(usize, &mut [f32]) + Sync) {
    let columns = matrix.size()[1] as usize;
    let per_piece = rows_per_piece(columns);
    let pieces = write::<f32>(matrix).par_chunks_mut(per_piece * columns).enumerate();
    pieces.for_each(|(piece, rows)| {
        vectorised(
            #[inline(always)]
            || {
                for (index, row) in rows.chunks_exact_mut(columns).enumerate() {
                    change(piece * per_piece + index, row);
                }
            },
        );
    });
}

/// As [`build_rows`], and also the `[count, columns]` sum of what `fill(index, row, sums, scratch)` adds for each row.
/// `scratch` is as long as `sums`.
pub(super) fn build_rows_and_sums(
    [rows, columns]: [usize; 2],
    count: usize,
    fill: impl Fn(usize, &mut [f32], &mut [f32], &mut [f32]) + Sync,
) -> Result<[Tensor; 2]> {
    let (mut output, per_piece) = (allocate(rows, columns, Kind::Float)?, rows_per_piece(columns));
    let mut parts = allocate(rows.div_ceil(per_piece), count * columns, Kind::Float)?;
    let pieces = write::<f32>(&mut output).par_chunks_mut(per_piece * columns);
    let pieces = pieces.zip(write::<f32>(&mut parts).par_chunks_mut(count * columns));
    pieces.enumerate().for_each(|(piece, (rows, sums))| {
        let mut scratch = vec![0.0; sums.len()];
        sums.fill(0.0);
        vectorised(
            #[inline(always)]
            || {
                for (index, row) in rows.chunks_exact_mut(columns).enumerate() {
                    fill(piece * per_piece + index, row, sums, &mut scratch);
                }
            },
        );
    });
    Ok([output, sum_parts(read(&parts), count, columns)?])
}

/// The sum of the `[rows, columns]` matrices in `parts`, added in order.
pub(super) fn sum_parts(parts: &[f32], rows: usize, columns: usize) -> Result<Tensor> {
    build_rows(
        rows,
        columns,
        #[inline(always)]
        |index, row| {
            row.fill(0.0);
            for part in parts.chunks_exact(rows * columns) {
                add_scaled(row, 1.0, &part[index * columns..]);
            }
        },
    )
}

/// A new matrix of `count` rows, each of which is `parts` weighted sums of `table`'s rows side by side.
/// `describe(index, sparse)` adds those of one row.
pub(super) fn gather_rows<T: Stored>(
    shape: [usize; 2],
    table: Table<T>,
    describe: impl Fn(usize, &mut Sparse) + Sync,
) -> Result<Tensor> {
    gather_rows_and(shape, table, describe, |_, _, _| {})
}

/// As [`gather_rows`], with `then(first, rows, scratch)` called on some rows at a time while they are in the cache.
pub(super) fn gather_rows_and<T: Stored>(
    [count, parts]: [usize; 2],
    table: Table<T>,
    describe: impl Fn(usize, &mut Sparse) + Sync,
    then: impl Fn(usize, &mut [f32], &mut Sparse) + Sync,
) -> Result<Tensor> {
    let columns = parts * table.columns;
    let (mut output, per_piece) =
        (allocate(count, columns, Kind::Float)?, rows_per_piece(table.columns));
    let pieces = write::<f32>(&mut output).par_chunks_mut(per_piece * columns).enumerate();
    pieces.for_each_init(Sparse::default, |sparse, (piece, rows)| {
        sparse.clear();
        (0..rows.len() / columns).for_each(|index| describe(piece * per_piece + index, sparse));
        sparse.multiply(table, rows, table.columns, table.mode());
        then(piece * per_piece, rows, sparse);
    });
    Ok(output)
}
