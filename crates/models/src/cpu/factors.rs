//! What each row is multiplied by in a linear reduction.

use super::edges::Edges;
use super::host::read;
use super::lists::Lists;
use crate::arguments::Reduce;

/// The linear kinds of [`Reduce`], on the host.
#[derive(Clone, Copy)]
pub(super) struct Factors<'a> {
    with_self: bool,
    is_sum: bool,
    pub sources: Option<&'a [f32]>,
    destinations: Option<&'a [f32]>,
    edges: Option<&'a [f32]>,
}

impl<'a> Factors<'a> {
    pub fn of(reduce: &'a Reduce) -> Self {
        Self {
            with_self: matches!(reduce, Reduce::MeanWithSelf),
            is_sum: matches!(reduce, Reduce::Sum),
            sources: reduce.norms().and_then(|norms| norms.sources.as_ref()).map(read),
            destinations: reduce.norms().map(|norms| read(&norms.destinations)),
            edges: reduce.norms().and_then(|norms| norms.edges.as_ref()).map(read),
        }
    }

    /// Whether rows of so many `columns` can be summed as [`Lists`], which have no factor for an edge.
    pub fn suit_lists(self, columns: usize) -> bool {
        self.edges.is_none() && columns >= Lists::NARROWEST
    }

    /// Whether a destination's own row is in its sum.
    pub fn sum_own_row(self) -> bool {
        self.with_self || self.destinations.is_some()
    }

    #[inline(always)]
    pub fn source(self, row: usize) -> f32 {
        self.sources.map_or(1.0, |norms| norms[row])
    }

    /// What the row of `source` is multiplied by on its way along `edge`.
    #[inline(always)]
    pub fn edge(self, edge: usize, source: usize) -> f32 {
        self.source(source) * self.edges.map_or(1.0, |norms| norms[edge])
    }

    /// What the sum of a destination's neighbours, and its own row, are multiplied by.
    #[inline(always)]
    pub fn destination(self, edges: Edges, destination: usize) -> (f32, f32) {
        let degree = edges.range(destination).len();
        match self.destinations {
            Some(norms) => (norms[2 * destination], norms[2 * destination + 1]),
            None if self.is_sum => (1.0, 0.0),
            None if self.with_self => (1.0 / (degree + 1) as f32, 1.0 / (degree + 1) as f32),
            None => (1.0 / degree.max(1) as f32, 0.0),
        }
    }
}
