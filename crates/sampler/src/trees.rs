//! What sampling in time gives.

use std::ops::Range;

use nhop_graph::NodeId;

/// A tree for each seed, since two seeds see different pasts. No row is shared.
///
/// The rows start with the seeds, and each hop appends the rows that it draws for those of the hop before. So the
/// source of edge `i` is the row `seeds + i`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trees {
    pub(crate) nodes: Vec<NodeId>,
    pub(crate) nows: Vec<i64>,
    pub(crate) offsets: Vec<u32>,
    pub(crate) edges: Vec<u64>,
    pub(crate) relations: Vec<u16>,
    pub(crate) ranks: Vec<u32>,
    /// The number of rows after 0, 1 and more hops.
    pub(crate) ends: Vec<usize>,
}

impl Trees {
    /// The most rows that the trees of one request can have.
    pub const MAX_ROWS: usize = 1 << 25;

    /// The node of each row.
    pub fn nodes(&self) -> &[NodeId] {
        &self.nodes
    }

    /// For each row, the time of its seed.
    pub fn nows(&self) -> &[i64] {
        &self.nows
    }

    /// The number of hops.
    pub fn hops(&self) -> usize {
        self.ends.len().saturating_sub(1)
    }

    /// The rows that are this many hops from their seed.
    ///
    /// # Panics
    /// If there are fewer hops.
    pub fn rows_at(&self, depth: usize) -> Range<usize> {
        depth.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[depth]
    }

    /// The edges into row `i` are `offsets[i]..offsets[i + 1]`. The rows of the last hop have no entry.
    pub fn offsets(&self) -> &[u32] {
        &self.offsets
    }

    /// The position of each edge in the [`Timeline`](nhop_graph::Timeline).
    pub fn edges(&self) -> &[u64] {
        &self.edges
    }

    /// The relation of each edge.
    pub fn relations(&self) -> &[u16] {
        &self.relations
    }

    /// For each edge, how many of the same node and relation came after it and are still in the past.
    pub fn ranks(&self) -> &[u32] {
        &self.ranks
    }
}
