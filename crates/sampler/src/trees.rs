//! What sampling in time gives.

use std::ops::Range;

use nhop_graph::{GraphError, Key, NodeId, Timeline};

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

    /// A relation's edges into a row fall into so many bands by their [rank](Self::ranks): the latest, the 2 before it,
    /// the 7 before those, and the rest.
    pub const BANDS: usize = 4;

    /// Refuses a `timeline` whose relations are too many to be numbered with their bands.
    pub(crate) fn check_relations(timeline: &Timeline) -> Result<(), GraphError> {
        match timeline.relation_count() * Self::BANDS {
            relations if relations > u16::MAX.into() => {
                Err(GraphError::TooManyRelations { relations })
            }
            _ => Ok(()),
        }
    }

    /// For each edge, its relation times [`BANDS`](Self::BANDS), plus its band. A layer that takes these for relations
    /// can weigh what is recent against what is usual.
    pub fn bands(&self) -> Vec<u16> {
        let band = |rank| u16::from(rank >= 1) + u16::from(rank >= 3) + u16::from(rank >= 10);
        let edges = self.relations.iter().zip(&self.ranks);
        edges.map(|(relation, &rank)| relation * Self::BANDS as u16 + band(rank)).collect()
    }

    /// The node of each row.
    pub fn nodes(&self) -> &[NodeId] {
        &self.nodes
    }

    /// For each row, the time of its seed.
    pub fn nows(&self) -> &[i64] {
        &self.nows
    }

    /// For each row, a number that follows from its seed's among `seeds` and its place below that, and from no node's.
    /// Dropout can go by these.
    pub fn names(&self, seeds: &[u32]) -> Vec<u32> {
        let mut names = Vec::<u32>::with_capacity(self.nodes.len());
        names.extend(
            (0..self.ends.first().copied().unwrap_or(0)).map(|seed| seeds.get(seed).unwrap_or(&0)),
        );
        for (row, ends) in self.offsets.windows(2).enumerate() {
            let key = Key::new(names[row].into());
            names.extend((0..ends[1] - ends[0]).map(|index| key.hash(index) >> 1));
        }
        names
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
