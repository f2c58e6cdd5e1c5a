//! Gathering and reducing neighbours, straight from the input's rows.

use rayon::prelude::*;

use super::edges::Edges;
use super::factors::Factors;
use super::host::{
    Matrix, allocate, build_pieces, build_rows, gather_rows, read, rows_per_piece, write,
};
use super::lanes::Stored;
use super::lists::{Lists, Weights};
use super::meter;
use super::simd::{add_scaled, vectorised};
use super::source_gradient::SourceGradient;
use super::table::Table;
use crate::arguments::Reduce;
use crate::tch::{Kind, Tensor};
use crate::{Block, Result};

/// The winner of a column that no edge has.
const NO_EDGE: u32 = u32::MAX;

/// The output and, for a maximum, the edge that won each of its values.
pub(crate) fn aggregate(
    block: &Block,
    x: &Tensor,
    reduce: &Reduce,
    beside_self: bool,
) -> Result<(Tensor, Option<Tensor>)> {
    let (edges, columns) = (Edges::of(block), x.size()[1] as usize);
    let output = match (reduce, x.kind()) {
        (Reduce::Max, _) => {
            let (output, winners) =
                maximum(edges, Matrix::of(x), if beside_self { columns } else { 0 })?;
            return Ok((output, Some(winners)));
        }
        (_, Kind::BFloat16) => linear(
            edges,
            Table { values: read::<u16>(x), step: columns, columns },
            reduce,
            beside_self,
        ),
        _ => linear(edges, Matrix::of(x).table(), reduce, beside_self),
    };
    Ok((output?, None))
}

/// Each destination's own row of `x`, and then its node's row of `table`.
pub(crate) fn own_rows_beside(block: &Block, x: &Tensor, table: &Tensor) -> Result<Tensor> {
    const AHEAD: usize = 8;
    let (edges, nodes, [x, table]) =
        (Edges::of(block), read::<u32>(&block.nodes), [x, table].map(Matrix::of));
    meter::count(nodes.len() * (x.columns + table.columns), true);
    build_rows(nodes.len(), x.columns + table.columns, |index, row| {
        if let Some(&later) = nodes.get(index + AHEAD) {
            x.prefetch(edges.own_row(index + AHEAD));
            table.prefetch(later as usize);
        }
        row[..x.columns].copy_from_slice(x.row(edges.own_row(index)));
        row[x.columns..].copy_from_slice(table.row((table.rows - 1).min(nodes[index] as usize)));
    })
}

fn linear<T: Stored>(
    edges: Edges,
    x: Table<T>,
    reduce: &Reduce,
    beside_self: bool,
) -> Result<Tensor> {
    let factors = Factors::of(reduce);
    if factors.suit_lists(x.columns) {
        let shape = [edges.destinations, x.columns << u8::from(beside_self)];
        return build_pieces(shape, x.columns, |part, output| {
            reduce_rows((edges, factors, beside_self), x, part, output)
        });
    }
    gather_rows([edges.destinations, 1 + usize::from(beside_self)], x, |destination, sparse| {
        let ((factor, own_factor), self_row) =
            (factors.destination(edges, destination), edges.own_row(destination));
        if beside_self {
            sparse.terms.push((self_row as u32, 1.0));
            sparse.end_row();
        }
        let sources = edges.range(destination).map(|edge| (edge, edges.source(edge)));
        sparse.terms.extend(
            sources.map(|(edge, source)| (source as u32, factor * factors.edge(edge, source))),
        );
        sparse.terms.extend(
            (own_factor != 0.0).then(|| (self_row as u32, own_factor * factors.source(self_row))),
        );
        sparse.end_row();
    })
}

/// Sets `output`, whose rows are `step` apart, to the results of `count` destinations from `first` on. The factors must
/// [suit lists](Factors::suit_lists).
pub(super) fn reduce_rows<T: Stored>(
    (edges, factors, beside_self): (Edges, Factors, bool),
    x: Table<T>,
    [first, count]: [usize; 2],
    (output, step): (&mut [f32], usize),
) {
    let all = first..first + count;
    let (of_sums, of_own): (Vec<_>, Vec<_>) =
        all.clone().map(|destination| factors.destination(edges, destination)).unzip();
    let own = Lists {
        ends: &Vec::from_iter(0..=count as u32),
        rows: &Vec::from_iter(all.map(|destination| edges.own_row(destination) as u32)),
    };
    if beside_self {
        own.sum(x, Weights::default(), (output, step), false);
    }
    let sums = &mut output[if beside_self { x.columns } else { 0 }..];
    let weights = |of_lists| Weights { of_lists: Some(of_lists), of_rows: factors.sources };
    edges.lists().part(first, count).sum(x, weights(&of_sums), (sums, step), false);
    if factors.sum_own_row() {
        own.sum(x, weights(&of_own), (sums, step), true);
    }
}

fn maximum(edges: Edges, x: Matrix, skip: usize) -> Result<(Tensor, Tensor)> {
    let (width, per_piece) = (skip + x.columns, rows_per_piece(x.columns));
    let mut output = allocate(edges.destinations, width, Kind::Float)?;
    let mut winners = allocate(edges.destinations, x.columns, Kind::Int)?;
    let rows = write::<f32>(&mut output)
        .par_chunks_mut(width)
        .zip(write::<u32>(&mut winners).par_chunks_mut(x.columns));
    rows.enumerate().with_min_len(per_piece).for_each(|(destination, (row, winners))| {
        vectorised(
            #[inline(always)]
            || {
                let (beside, best) = row.split_at_mut(skip);
                if skip > 0 {
                    beside.copy_from_slice(x.row(edges.own_row(destination)));
                }
                best.fill(0.0);
                winners.fill(NO_EDGE);
                for edge in edges.range(destination) {
                    let columns = best.iter_mut().zip(winners.iter_mut()).zip(edges.fetch(x, edge));
                    for ((best, winner), &value) in columns {
                        let wins = (*winner == NO_EDGE) | (value > *best);
                        (*best, *winner) =
                            if wins { (value, edge as u32) } else { (*best, *winner) };
                    }
                }
            },
        );
    });
    Ok((output, winners))
}

pub(crate) fn aggregate_backward(
    block: &Block,
    gradient: &Tensor,
    reduce: &Reduce,
    beside_self: bool,
    winners: Option<&Tensor>,
) -> Result<Tensor> {
    let Some(winners) = winners.map(read::<u32>) else {
        let rows = SourceGradient::new(block, gradient, reduce, beside_self);
        let columns = Matrix::of(gradient).columns >> u8::from(beside_self);
        return build_pieces([block.source_count, columns], columns, |part, output| {
            rows.rows(part, output)
        });
    };
    let (edges, gradient) = (Edges::of(block), Matrix::of(gradient));
    let skip = if beside_self { gradient.columns / 2 } else { 0 };
    let (uses, columns) = (edges.by_source(), gradient.columns - skip);
    build_rows(
        edges.source_count,
        columns,
        #[inline(always)]
        |source, sum| {
            sum.fill(0.0);
            for used in uses.of(source) {
                let (beside, reduced) = gradient.row(used.destination()).split_at(skip);
                let Some(edge) = used.edge() else {
                    add_scaled(sum, 1.0, beside);
                    continue;
                };
                for ((sum, &value), &winner) in
                    sum.iter_mut().zip(reduced).zip(&winners[used.destination() * columns..])
                {
                    *sum += if winner == edge as u32 { value } else { 0.0 };
                }
            }
        },
    )
}
