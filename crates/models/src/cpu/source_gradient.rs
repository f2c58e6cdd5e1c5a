//! The gradient of a linear reduction's input, some rows at a time.

use std::borrow::Cow;

use super::edges::Edges;
use super::factors::Factors;
use super::host::Matrix;
use super::lists::{Lists, Weights};
use super::simd::{add_scaled, vectorised};
use super::sparse::Sparse;
use super::table::Table;
use crate::Block;
use crate::arguments::Reduce;
use crate::tch::Tensor;
use crate::uses::Uses;

pub(super) struct SourceGradient<'a> {
    edges: Edges<'a>,
    uses: Cow<'a, Uses>,
    factors: Factors<'a>,
    beside_self: bool,
    /// A destination's row of the output's gradient is one or two of its rows.
    table: Table<'a>,
    /// The factor on each destination's sum, if the rows can be summed as [`Lists`].
    of_sums: Option<Vec<f32>>,
}

impl<'a> SourceGradient<'a> {
    pub fn new(
        block: &'a Block,
        gradient: &'a Tensor,
        reduce: &'a Reduce,
        beside_self: bool,
    ) -> Self {
        let (edges, gradient, factors) =
            (Edges::of(block), Matrix::of(gradient), Factors::of(reduce));
        let columns = gradient.columns >> u8::from(beside_self);
        let table = Table { step: columns, columns, ..gradient.table() };
        let of_sums =
            (factors.suit_lists(columns) && block.own_rows.is_none() && gradient.rows > 0)
                .then(|| (0..gradient.rows).map(|row| factors.destination(edges, row).0).collect());
        Self { edges, uses: edges.by_source(), factors, beside_self, table, of_sums }
    }

    /// Sets `output`, whose rows are `step` apart, to `count` rows from `first` on.
    pub fn rows(&self, [first, count]: [usize; 2], (output, step): (&mut [f32], usize)) {
        let &Self { edges, factors, beside_self, table, .. } = self;
        let Some(of_sums) = &self.of_sums else {
            let mut sparse = Sparse::default();
            (first..first + count).for_each(|source| self.describe(source, &mut sparse));
            return sparse.multiply(table, output, step, table.mode());
        };
        let own = Table { step: table.step << u8::from(beside_self), ..table };
        let reduced = own.strip(own.step - own.columns, own.columns);
        let [ends, rows] = self.uses.destinations();
        let of_lists = factors.sources.map(|all| &all[first..]);
        let weights = Weights { of_lists, of_rows: Some(of_sums) };
        Lists { ends, rows }.part(first, count).sum(reduced, weights, (output, step), false);
        vectorised(
            #[inline(always)]
            || {
                let sources = first..edges.destinations.min(first + count);
                for (source, row) in sources.zip(output.chunks_mut(step)) {
                    if beside_self {
                        add_scaled(row, 1.0, own.row(source as u32));
                    }
                    if factors.sum_own_row() {
                        let factor = factors.destination(edges, source).1 * factors.source(source);
                        add_scaled(row, factor, reduced.row(source as u32));
                    }
                }
            },
        );
    }

    /// Adds the row of `source` to `sparse`.
    #[inline(always)]
    fn describe(&self, source: usize, sparse: &mut Sparse) {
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
