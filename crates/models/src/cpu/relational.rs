//! Relational products. Segments are summed a tile at a time, and multiplied while in the cache.

use std::ops::Range;

use rayon::prelude::*;

use super::host::{Matrix, allocate, read, write};
use super::nonzeros::Nonzeros;
use super::products::{Factor, Outer, Padded, TILE, density};
use super::simd::{add_scaled, vectorised};
use super::sparse::Sparse;
use super::table::{Mode, Table};
use crate::Result;
use crate::relations::{Segments, cut};
use crate::tch::{Kind, Tensor};

/// Output rows in a piece of work, with few relations. More fill the tiles of rare relations; fewer stay in the cache.
const ROWS: usize = 384;
/// The weights' gradient is summed in about this many stripes, besides one for each relation.
const STRIPES: usize = 32;

/// The blocks in a matrix, and the rows and columns of each.
fn shape(weights: &Tensor) -> Result<[usize; 3]> {
    Ok(weights
        .size4()
        .map(|(_, blocks, rows, columns)| [blocks, rows, columns].map(|len| len as usize))?)
}

/// Sums the segments of `tile` into `sums`.
fn sum_tile<'a>(
    segments: &Segments,
    x: Matrix,
    tile: Range<usize>,
    (sums, sparse): (&'a mut Padded, &mut Sparse),
) -> Table<'a> {
    sparse.clear();
    for ends in segments.offsets[tile.start..=tile.end].windows(2) {
        sparse.terms.extend_from_slice(&segments.terms[ends[0] as usize..ends[1] as usize]);
        sparse.end_row();
    }
    let (output, step) = sums.rows_mut();
    sparse.multiply(x.table(), output, step, Mode::Gather);
    sums.table()
}

/// About what share of the segments' sums is not zero.
fn density_of_sums(segments: &Segments, x: Matrix) -> f32 {
    1.0 - (1.0 - density(x)).powf(segments.terms.len() as f32 / segments.rows.len().max(1) as f32)
}

pub(crate) fn relational(segments: &Segments, x: &Tensor, weights: &Tensor) -> Result<Tensor> {
    let (x, [blocks, inputs, width], weights) =
        (Matrix::of(x), shape(weights)?, read::<f32>(weights));
    let (outputs, density) = (blocks * width, density_of_sums(segments, x));
    let pack = |(relation, _): &(usize, _)| {
        let matrices = weights[relation * inputs * outputs..].chunks(inputs * width).take(blocks);
        Vec::from_iter(matrices.map(|matrix| {
            Factor::new([inputs, width], density, |k, row| {
                row.copy_from_slice(&matrix[k * width..][..width])
            })
        }))
    };
    let factors: Vec<_> = segments.relations.par_iter().map(pack).collect();
    let mut output = allocate(segments.row_count, outputs, Kind::Float)?;
    let buffers = || {
        (
            Padded::new(TILE, x.columns),
            vec![0.0; TILE * outputs],
            Sparse::default(),
            Nonzeros::default(),
        )
    };
    let per_piece = ROWS * factors.len().div_ceil(24).clamp(1, 4);
    let pieces = write::<f32>(&mut output).par_chunks_mut(per_piece * outputs).enumerate();
    pieces.for_each_init(buffers, |(sums, products, sparse, nonzeros), (piece, rows)| {
        rows.fill(0.0);
        for ((_, all), factors) in segments.relations.iter().zip(&factors) {
            let before = |row| {
                all.start
                    + segments.rows[all.clone()]
                        .partition_point(|&segment_row| (segment_row as usize) < row)
            };
            for tile in cut(before(piece * per_piece)..before((piece + 1) * per_piece), TILE) {
                let sums = sum_tile(segments, x, tile.clone(), (sums, sparse));
                for (block, factor) in factors.iter().enumerate() {
                    factor.apply(
                        sums.strip(block * inputs, inputs),
                        tile.len(),
                        (&mut products[block * width..], outputs),
                        nonzeros,
                    );
                }
                vectorised(
                    #[inline(always)]
                    || {
                        for (&row, product) in
                            segments.rows[tile].iter().zip(products.chunks_exact(outputs))
                        {
                            add_scaled(
                                &mut rows[(row as usize - piece * per_piece) * outputs..],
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
    let outer = Outer::new([inputs, width], [density_of_sums(segments, x), density(gradient)]);
    let buffers = || {
        (
            Padded::new(TILE, x.columns),
            Sparse::default(),
            Padded::new(TILE, gradient.columns),
            outer.scratch(),
        )
    };
    let work = write::<f32>(&mut partials).par_chunks_mut(size).zip(&stripes).with_max_len(1);
    work.for_each_init(buffers, |(sums, sparse, rows, scratch), (partial, (_, stripe))| {
        partial.fill(0.0);
        for tile in cut(stripe.clone(), TILE) {
            let sums = sum_tile(segments, x, tile.clone(), (sums, sparse));
            for (k, segment) in tile.clone().enumerate() {
                gradient.prefetch(segments.rows[(segment + 6).min(stripe.end - 1)] as usize);
                rows.row_mut(k).copy_from_slice(gradient.row(segments.rows[segment] as usize));
            }
            for (block, partial) in partial.chunks_exact_mut(inputs * width).enumerate() {
                let sides =
                    [sums.strip(block * inputs, inputs), rows.table().strip(block * width, width)];
                outer.add(sides, tile.len(), partial, scratch);
            }
        }
    });
    let (mut for_weights, partials) = (weights.f_zeros_like()?, read::<f32>(&partials));
    write::<f32>(&mut for_weights).par_chunks_mut(size).enumerate().for_each(|(relation, sum)| {
        let first = stripes.partition_point(|stripe| stripe.0 < relation);
        let of_relation =
            (first..stripes.len()).take_while(|&stripe| stripes[stripe].0 == relation);
        of_relation.for_each(|stripe| add_scaled(sum, 1.0, &partials[stripe * size..]));
    });
    Ok(outer.matrices(&for_weights)?.f_reshape_as(weights)?)
}
