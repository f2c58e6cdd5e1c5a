//! Gathering and reducing neighbours, straight from the input's rows.

use std::borrow::Cow;

use rayon::prelude::*;

use super::edges::Edges;
use super::host::{Matrix, allocate, build_rows, gather_rows, read, rows_per_piece, write};
use super::lanes::Stored;
use super::meter;
use super::simd::{add_scaled, vectorised};
use super::sparse::Sparse;
use super::table::Table;
use crate::arguments::Reduce;
use crate::tch::{Kind, Tensor};
use crate::uses::Uses;
use crate::{Block, Result};

/// The winner of a column that no edge has.
const NO_EDGE: u32 = u32::MAX;

/// The linear kinds of [`Reduce`], on the host.
#[derive(Clone, Copy)]
struct Factors<'a> {
    with_self: bool,
    is_sum: bool,
    sources: Option<&'a [f32]>,
    destinations: Option<&'a [f32]>,
    edges: Option<&'a [f32]>,
}

impl<'a> Factors<'a> {
    fn of(reduce: &'a Reduce) -> Self {
        Self {
            with_self: matches!(reduce, Reduce::MeanWithSelf),
            is_sum: matches!(reduce, Reduce::Sum),
            sources: reduce.norms().and_then(|norms| norms.sources.as_ref()).map(read),
            destinations: reduce.norms().map(|norms| read(&norms.destinations)),
            edges: reduce.norms().and_then(|norms| norms.edges.as_ref()).map(read),
        }
    }

    #[inline(always)]
    fn source(self, row: usize) -> f32 {
        self.sources.map_or(1.0, |norms| norms[row])
    }

    /// What the row of `source` is multiplied by on its way along `edge`.
    #[inline(always)]
    fn edge(self, edge: usize, source: usize) -> f32 {
        self.source(source) * self.edges.map_or(1.0, |norms| norms[edge])
    }

    /// What the sum of a destination's neighbours, and its own row, are multiplied by.
    #[inline(always)]
    fn destination(self, edges: Edges, destination: usize) -> (f32, f32) {
        let degree = edges.range(destination).len();
        match self.destinations {
            Some(norms) => (norms[2 * destination], norms[2 * destination + 1]),
            None if self.is_sum => (1.0, 0.0),
            None if self.with_self => (1.0 / (degree + 1) as f32, 1.0 / (degree + 1) as f32),
            None => (1.0 / degree.max(1) as f32, 0.0),
        }
    }
}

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

/// The gradient of a linear reduction's input, as sums of the rows of a `table`.
pub(super) struct SourceGradient<'a> {
    edges: Edges<'a>,
    uses: Cow<'a, Uses>,
    factors: Factors<'a>,
    beside_self: bool,
    /// A destination's row of the gradient is one or two of its rows.
    pub table: Table<'a>,
}

impl<'a> SourceGradient<'a> {
    pub fn new(
        block: &'a Block,
        gradient: &'a Tensor,
        reduce: &'a Reduce,
        beside_self: bool,
    ) -> Self {
        let (edges, gradient) = (Edges::of(block), Matrix::of(gradient));
        let columns = gradient.columns >> u8::from(beside_self);
        let table = Table { step: columns, columns, ..gradient.table() };
        Self { edges, uses: edges.by_source(), factors: Factors::of(reduce), beside_self, table }
    }

    /// Adds the row of `source` to `sparse`.
    #[inline(always)]
    pub fn describe(&self, source: usize, sparse: &mut Sparse) {
        let &Self { edges, factors, beside_self, .. } = self;
        for used in self.uses.of(source) {
            let (factor, own_factor) = factors.destination(edges, used.destination());
            let reduced = (used.destination() as u32 + 1) * (1 + u32::from(beside_self)) - 1;
            if let Some(edge) = used.edge() {
                sparse.terms.push((reduced, factor * factors.edge(edge, source)));
                continue;
            }
            sparse.terms.extend(beside_self.then(|| (reduced - 1, 1.0)));
            sparse.terms.extend(
                (own_factor != 0.0).then(|| (reduced, own_factor * factors.source(source))),
            );
        }
        sparse.end_row();
    }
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
        return gather_rows([block.source_count, 1], rows.table, |source, sparse| {
            rows.describe(source, sparse)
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
