//! A block's edges as slices, by destination and by source.

use std::borrow::Cow;
use std::ops::Range;

use super::host::{Matrix, read};
use super::lists::Lists;
use crate::Block;
use crate::uses::Uses;

/// About how many values ahead source rows are prefetched.
const AHEAD: usize = 1024;

/// A [`Block`] on the host.
#[derive(Clone, Copy)]
pub(super) struct Edges<'a> {
    offsets: &'a [u32],
    sources: &'a [u32],
    own_rows: Option<&'a [u32]>,
    uses: Option<&'a Uses>,
    pub destinations: usize,
    pub source_count: usize,
}

impl<'a> Edges<'a> {
    pub fn of(block: &'a Block) -> Self {
        Self {
            offsets: read(&block.offsets),
            sources: read(&block.sources),
            own_rows: block.own_rows.as_ref().map(read),
            uses: block.uses.as_deref(),
            destinations: block.destination_count(),
            source_count: block.source_count,
        }
    }

    #[inline(always)]
    pub fn range(&self, destination: usize) -> Range<usize> {
        self.offsets[destination] as usize..self.offsets[destination + 1] as usize
    }

    /// Each destination's sources.
    pub fn lists(&self) -> Lists<'a> {
        Lists { ends: self.offsets, rows: self.sources }
    }

    /// The edges of the destinations before this one.
    pub fn before(&self, destination: usize) -> usize {
        self.offsets[destination] as usize
    }

    #[inline(always)]
    pub fn source(&self, edge: usize) -> usize {
        self.sources[edge] as usize
    }

    #[inline(always)]
    pub fn own_row(&self, destination: usize) -> usize {
        self.own_rows.map_or(destination, |rows| rows[destination] as usize)
    }

    /// The source row of `edge`. Also starts loading the one that is needed a little later.
    #[inline(always)]
    pub fn fetch<'x>(&self, x: Matrix<'x>, edge: usize) -> &'x [f32] {
        if let Some(&later) = self.sources.get(edge + (AHEAD >> x.columns.ilog2()).clamp(2, 16)) {
            x.prefetch(later as usize);
        }
        x.row(self.source(edge))
    }

    /// The destination that `edge` leads to.
    pub fn destination(&self, edge: usize) -> usize {
        self.offsets.partition_point(|&first| first as usize <= edge) - 1
    }

    pub fn by_source(&self) -> Cow<'a, Uses> {
        let find = || Uses::new(self.offsets, self.sources, self.own_rows, self.source_count);
        self.uses.map_or_else(|| Cow::Owned(find()), Cow::Borrowed)
    }
}
