//! Many queries against many keys, a tile of one by a block of the other at a time.

use std::ops::Range;

use rayon::prelude::*;

use super::gemm::{Left, Packed};
use super::host::Matrix;

/// The keys in a block, whose scores for a tile of queries stay in the second-level cache.
pub(super) const BLOCK: usize = 256;

pub(super) fn blocks(count: usize) -> impl IndexedParallelIterator<Item = Range<usize>> {
    (0..count.div_ceil(BLOCK))
        .into_par_iter()
        .map(move |at| at * BLOCK..count.min((at + 1) * BLOCK))
}

/// The `rows` of `matrix`, as a left factor.
pub(super) fn tile(matrix: Matrix, rows: Range<usize>) -> Left {
    let values = &matrix.values[rows.start * matrix.columns..];
    Left { values, rows: rows.len(), row_step: matrix.columns, depth_step: 1 }
}

/// `rows` of `width` values, as the columns of a right factor.
pub(super) fn as_columns(rows: &[&[f32]], width: usize) -> Packed {
    let (mut packed, mut line) = (Packed::new(width, rows.len()), vec![0.0; rows.len()]);
    for k in 0..width {
        line.iter_mut().zip(rows).for_each(|(to, row)| *to = row[k]);
        packed.set_row(k, &line);
    }
    packed
}

/// Each block of `keys`, likewise.
pub(super) fn blocks_as_columns(keys: Matrix) -> Vec<Packed> {
    let pack = |block: Range<usize>| {
        as_columns(&Vec::from_iter(block.map(|key| keys.row(key))), keys.columns)
    };
    blocks(keys.rows).map(pack).collect()
}
