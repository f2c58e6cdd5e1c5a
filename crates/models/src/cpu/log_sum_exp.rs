//! The softmax's denominator over shared keys. A tile's scores become exponentials, and those are multiplied by the
//! keys for the queries' gradient, before they leave the cache.

use std::array;

use rayon::prelude::*;

use super::activate::exp_of_negative;
use super::gemm::{Left, Packed};
use super::host::{Matrix, allocate, read, write};
use super::keys::{BLOCK, blocks, blocks_as_columns, tile};
use super::products::TILE;
use super::simd::vectorised;
use crate::Result;
use crate::arguments::{LEAST_SCORE, NEGLIGIBLE, Rivals};
use crate::tch::{Kind, Tensor};

const LANES: usize = 16;
/// The queries that a thread takes at a time.
const QUERIES: usize = TILE / 2;

/// The blocks of rows of `matrix`, as right factors.
fn blocks_as_rows(matrix: Matrix) -> Vec<Packed> {
    let pack = |block: std::ops::Range<usize>| {
        let mut packed = Packed::new(block.len(), matrix.columns);
        block.enumerate().for_each(|(k, row)| packed.set_row(k, matrix.row(row)));
        packed
    };
    blocks(matrix.rows).map(pack).collect()
}

/// Sets `output` to `left`, which is `depth` deep, times the matrix of those `blocks`.
fn multiply(left: Left, (blocks, depth): (&[Packed], usize), output: &mut [f32]) {
    output.fill(0.0);
    for (block, first) in blocks.iter().zip((0..depth).step_by(BLOCK)) {
        let part = Left { values: &left.values[first * left.depth_step..], ..left };
        block.multiply(part, BLOCK.min(depth - first), output, output.len() / left.rows, true);
    }
}

/// Turns a query's `scores` into exponentials, of which the largest is 1. Returns the largest score, and their sum.
#[inline(always)]
fn exponentiate(scores: &mut [f32], (shifts, nodes): (&[f32], &[u32]), rule: &[u32]) -> [f32; 2] {
    let (own, first, count) = (rule[0], rule[1], rule[2]);
    let (scores, mut most) = (scores.as_chunks_mut::<LANES>().0, [LEAST_SCORE; LANES]);
    let keys = shifts.as_chunks::<LANES>().0.iter().zip(nodes.as_chunks::<LANES>().0);
    for (scores, (shifts, nodes)) in scores.iter_mut().zip(keys) {
        *scores = array::from_fn(|lane| {
            let counts = (nodes[lane] != own) & (nodes[lane].wrapping_sub(first) < count);
            if counts { scores[lane] + shifts[lane] } else { f32::NEG_INFINITY }
        });
        most = array::from_fn(
            |lane| if scores[lane] > most[lane] { scores[lane] } else { most[lane] },
        );
    }
    let (most, mut sums) = (most.into_iter().fold(LEAST_SCORE, f32::max), [0.0; LANES]);
    for scores in scores {
        for lane in 0..LANES {
            let below = scores[lane] - most;
            let value = exp_of_negative(below);
            scores[lane] = if below < NEGLIGIBLE { 0.0 } else { value };
            sums[lane] += scores[lane];
        }
    }
    [most, sums.iter().sum::<f32>().max(1.0)]
}

/// For each query: the largest score and the sum of the exponentials; those, with padding after them; and their
/// product with the keys.
pub(crate) fn exponentials(
    queries: &Tensor,
    keys: &Tensor,
    rivals: &Rivals,
) -> Result<[Tensor; 3]> {
    let (queries, keys, rules) =
        (Matrix::of(queries), Matrix::of(keys), read::<u32>(&rivals.rules));
    // An odd number of cache lines, so that a column's values use all of the cache's sets.
    let step = LANES * (keys.rows.div_ceil(LANES) | 1);
    let (mut shifts, mut nodes) = (read(&rivals.shifts).to_vec(), read(&rivals.nodes).to_vec());
    shifts.resize(step, 0.0);
    nodes.resize(step, u32::MAX);
    let (columns, rows) = (blocks_as_columns(keys), blocks_as_rows(keys));
    let mut moments = allocate(queries.rows, 2, Kind::Float)?;
    let mut all = allocate(queries.rows, step, Kind::Float)?;
    let mut means = allocate(queries.rows, keys.columns, Kind::Float)?;
    let parts = (
        write::<f32>(&mut moments).par_chunks_mut(2 * QUERIES),
        write::<f32>(&mut all).par_chunks_mut(QUERIES * step),
        write::<f32>(&mut means).par_chunks_mut(QUERIES * keys.columns),
    );
    parts.into_par_iter().enumerate().with_max_len(1).for_each(
        |(index, (moments, scores, means))| {
            let own = index * QUERIES..index * QUERIES + scores.len() / step;
            for (block, first) in columns.iter().zip((0..).step_by(BLOCK)) {
                block.multiply(
                    tile(queries, own.clone()),
                    keys.columns,
                    &mut scores[first..],
                    step,
                    false,
                );
            }
            vectorised(
                #[inline(always)]
                || {
                    let rows =
                        scores.chunks_exact_mut(step).zip(rules[3 * own.start..].chunks_exact(3));
                    for ((scores, rule), moments) in rows.zip(moments.chunks_exact_mut(2)) {
                        scores[keys.rows..].fill(0.0);
                        moments.copy_from_slice(&exponentiate(scores, (&shifts, &nodes), rule));
                    }
                },
            );
            let left = Left { values: scores, rows: own.len(), row_step: step, depth_step: 1 };
            multiply(left, (&rows, keys.rows), means);
        },
    );
    Ok([moments, all, means])
}

/// The first `count` columns of `exponentials`, transposed, times `rows`.
pub(crate) fn transposed_product(
    exponentials: &Tensor,
    count: usize,
    rows: &Tensor,
) -> Result<Tensor> {
    let (all, rows) = (Matrix::of(exponentials), Matrix::of(rows));
    let (blocks, mut output) = (blocks_as_rows(rows), allocate(count, rows.columns, Kind::Float)?);
    let parts = write::<f32>(&mut output).par_chunks_mut(TILE * rows.columns);
    parts.enumerate().with_max_len(1).for_each(|(index, output)| {
        let values = all.values.get(index * TILE..).unwrap_or_default();
        let left = Left {
            values,
            rows: output.len() / rows.columns,
            row_step: 1,
            depth_step: all.columns,
        };
        multiply(left, (&blocks, rows.rows), output);
    });
    Ok(output)
}
