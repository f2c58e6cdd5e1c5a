//! Relational products. Segments are summed a tile at a time, and multiplied while in the cache.

use std::ops::Range;

use rayon::prelude::*;

use super::edges::sum_over;
use super::gemm::{Kernel, Left, Packed};
use super::host::{Matrix, allocate, read, write};
use super::simd::{add_scaled, vectorised};
use crate::Result;
use crate::relations::{Segments, cut};
use crate::tch::{Kind, Tensor};

/// Segments in a tile: a multiple of every kernel's height.
const TILE: usize = 96;
/// Output rows in a piece of work. More fill the tiles of rare relations; fewer stay in the cache.
const ROWS: usize = 384;
/// The weights' gradient is summed in about this many stripes, besides one for each relation.
const STRIPES: usize = 32;
/// How many edges ahead source rows are prefetched.
const AHEAD: usize = 8;

/// The blocks in a matrix, and the rows and columns of each.
fn shape(weights: &Tensor) -> Result<[usize; 3]> {
    Ok(weights
        .size4()
        .map(|(_, blocks, rows, columns)| [blocks, rows, columns].map(|len| len as usize))?)
}

/// Sets a row of `sums` to the weighted sum of each segment in `tile`.
fn sum_tile(segments: &Segments, x: Matrix, tile: Range<usize>, sums: &mut [f32]) {
    vectorised(
        #[inline(always)]
        || {
            for (segment, sum) in tile.zip(sums.chunks_exact_mut(x.columns)) {
                let edges =
                    segments.offsets[segment] as usize..segments.offsets[segment + 1] as usize;
                sum_over(
                    edges,
                    sum,
                    #[inline(always)]
                    |sum, edge| {
                        if let Some(&later) = segments.columns.get(edge + AHEAD) {
                            x.prefetch(later as usize);
                        }
                        add_scaled(
                            sum,
                            segments.norms[edge],
                            x.row(segments.columns[edge] as usize),
                        );
                    },
                );
            }
        },
    );
}

pub(crate) fn relational(segments: &Segments, x: &Tensor, weights: &Tensor) -> Result<Tensor> {
    let (x, [blocks, inputs, width], weights) =
        (Matrix::of(x), shape(weights)?, read::<f32>(weights));
    let outputs = blocks * width;
    let pack = |(relation, _): &(usize, _)| {
        let matrices = weights[relation * inputs * outputs..].chunks(inputs * width).take(blocks);
        Vec::from_iter(matrices.map(|matrix| {
            let mut packed = Packed::new(Kernel::best(), inputs, width);
            matrix.chunks(width).enumerate().for_each(|(k, row)| packed.set_row(k, row));
            packed
        }))
    };
    let packed: Vec<_> = segments.relations.par_iter().map(pack).collect();
    let mut output = allocate(segments.row_count, outputs, Kind::Float)?;
    let buffers = || (vec![0.0; TILE * x.columns], vec![0.0; TILE * outputs]);
    let pieces = write::<f32>(&mut output).par_chunks_mut(ROWS * outputs).enumerate();
    pieces.for_each_init(buffers, |(sums, products), (piece, rows)| {
        rows.fill(0.0);
        for ((_, all), packed) in segments.relations.iter().zip(&packed) {
            let before = |row| {
                all.start + segments.rows[all.clone()].partition_point(|&own| (own as usize) < row)
            };
            for tile in cut(before(piece * ROWS)..before((piece + 1) * ROWS), TILE) {
                sum_tile(segments, x, tile.clone(), sums);
                for (block, packed) in packed.iter().enumerate() {
                    let left = Left {
                        values: &sums[block * inputs..],
                        rows: tile.len(),
                        row_step: x.columns,
                        depth_step: 1,
                    };
                    packed.multiply(left, inputs, &mut products[block * width..], outputs, false);
                }
                vectorised(
                    #[inline(always)]
                    || {
                        for (&row, product) in
                            segments.rows[tile].iter().zip(products.chunks_exact(outputs))
                        {
                            add_scaled(
                                &mut rows[(row as usize - piece * ROWS) * outputs..],
                                1.0,
                                product,
                            );
                        }
                    },
                );
            }
        }
    });
    Ok(output)
}

/// The gradient of `weights`.
pub(crate) fn relational_backward(
    segments: &Segments,
    x: &Tensor,
    gradient: &Tensor,
    weights: &Tensor,
) -> Result<Tensor> {
    let (x, gradient, [blocks, inputs, width]) =
        (Matrix::of(x), Matrix::of(gradient), shape(weights)?);
    let size = blocks * inputs * width;
    let stripes = Vec::from_iter(
        segments.runs(segments.rows.len().div_ceil(STRIPES).max(4 * TILE).next_multiple_of(TILE)),
    );
    let mut partials = allocate(stripes.len(), size, Kind::Float)?;
    let buffers = || {
        (
            vec![0.0; TILE * x.columns],
            Vec::from_iter((0..blocks).map(|_| Packed::new(Kernel::best(), TILE, width))),
        )
    };
    let work = write::<f32>(&mut partials).par_chunks_mut(size).zip(&stripes).with_max_len(1);
    work.for_each_init(buffers, |(sums, packed), (partial, (_, stripe))| {
        partial.fill(0.0);
        for tile in cut(stripe.clone(), TILE) {
            sum_tile(segments, x, tile.clone(), sums);
            vectorised(
                #[inline(always)]
                || {
                    for (k, segment) in tile.clone().enumerate() {
                        gradient
                            .prefetch(segments.rows[(segment + 3).min(stripe.end - 1)] as usize);
                        let parts =
                            gradient.row(segments.rows[segment] as usize).chunks_exact(width);
                        for (packed, part) in packed.iter_mut().zip(parts) {
                            packed.set_row(k, part);
                        }
                    }
                },
            );
            for (block, packed) in packed.iter().enumerate() {
                let left = Left {
                    values: &sums[block * inputs..],
                    rows: inputs,
                    row_step: 1,
                    depth_step: x.columns,
                };
                packed.multiply(
                    left,
                    tile.len(),
                    &mut partial[block * inputs * width..],
                    width,
                    true,
                );
            }
        }
    });
    let (mut for_weights, partials) = (weights.f_zeros_like()?, read::<f32>(&partials));
    write::<f32>(&mut for_weights).par_chunks_mut(size).enumerate().for_each(|(relation, sum)| {
        let first = stripes.partition_point(|stripe| stripe.0 < relation);
        let own = (first..stripes.len()).take_while(|&stripe| stripes[stripe].0 == relation);
        own.for_each(|stripe| add_scaled(sum, 1.0, &partials[stripe * size..]));
    });
    Ok(for_weights)
}
