//! A block's edges as slices, by destination and by source.

use std::ops::Range;

use super::host::{Matrix, read};
use crate::Block;

/// About how many values ahead source rows are prefetched.
const AHEAD: usize = 1024;

/// A [`Block`] on the host.
#[derive(Clone, Copy)]
pub(super) struct Edges<'a> {
    offsets: &'a [u32],
    sources: &'a [u32],
    own_rows: Option<&'a [u32]>,
    pub destinations: usize,
    pub source_count: usize,
}

impl<'a> Edges<'a> {
    pub fn of(block: &'a Block) -> Self {
        Self {
            offsets: read(&block.offsets),
            sources: read(&block.sources),
            own_rows: block.own_rows.as_ref().map(read),
            destinations: block.destination_count(),
            source_count: block.source_count,
        }
    }

    #[inline(always)]
    pub fn range(&self, destination: usize) -> Range<usize> {
        self.offsets[destination] as usize..self.offsets[destination + 1] as usize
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

    /// The uses of each source row, so that a backward pass can sum per row without locks.
    pub fn by_source(&self) -> Uses {
        let mut offsets = vec![0; self.source_count + 2];
        self.sources.iter().for_each(|&source| offsets[source as usize + 2] += 1);
        (0..self.destinations).for_each(|destination| offsets[self.own_row(destination) + 2] += 1);
        (2..offsets.len()).for_each(|row| offsets[row] += offsets[row - 1]);

        let mut uses =
            vec![Use { destination: 0, edge: 0 }; self.sources.len() + self.destinations];
        let mut add = |row: usize, destination: usize, edge| {
            uses[offsets[row + 1] as usize] = Use { destination: destination as u32, edge };
            offsets[row + 1] += 1;
        };
        for destination in 0..self.destinations {
            add(self.own_row(destination), destination, Use::OWN);
            for edge in self.range(destination) {
                add(self.source(edge), destination, edge as u32);
            }
        }
        Uses { offsets, uses }
    }
}

/// One use of a source row: along an edge, or as a destination's own.
#[derive(Clone, Copy)]
pub(super) struct Use {
    destination: u32,
    edge: u32,
}

impl Use {
    const OWN: u32 = u32::MAX;

    #[inline(always)]
    pub fn destination(self) -> usize {
        self.destination as usize
    }

    /// The edge, or `None` for the destination's own row.
    #[inline(always)]
    pub fn edge(self) -> Option<usize> {
        (self.edge != Self::OWN).then_some(self.edge as usize)
    }
}

pub(super) struct Uses {
    offsets: Vec<u32>,
    uses: Vec<Use>,
}

impl Uses {
    #[inline(always)]
    pub fn of(&self, row: usize) -> &[Use] {
        &self.uses[self.offsets[row] as usize..self.offsets[row + 1] as usize]
    }
}
