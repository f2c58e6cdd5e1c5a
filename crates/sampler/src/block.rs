//! What sampling gives.

use bytemuck::{Pod, Zeroable};
use nhop_graph::NodeId;

/// A position in [`Sample::nodes`], as opposed to a node of the graph.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct BatchRow(pub(crate) u32);

impl BatchRow {
    /// The position as an index.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// The edges of one hop, grouped by destination. Destination `i` is node `i` of the [`Sample`];
/// sources are named by `Id`, a [`BatchRow`] or a [`NodeId`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Block<Id> {
    pub(crate) offsets: Vec<u32>,
    pub(crate) sources: Vec<Id>,
    pub(crate) relations: Option<Vec<u16>>,
    pub(crate) edge_ids: Option<Vec<u64>>,
    pub(crate) source_count: usize,
}

impl<Id> Block<Id> {
    /// The block with its sources named anew.
    pub(crate) fn map_sources<To>(self, rename: impl FnOnce(Vec<Id>) -> Vec<To>) -> Block<To> {
        let Self { offsets, sources, relations, edge_ids, source_count } = self;
        Block { offsets, sources: rename(sources), relations, edge_ids, source_count }
    }

    /// The most edges that a block can have.
    pub const MAX_EDGES: usize = i32::MAX as usize;

    /// The number of destinations.
    pub fn destination_count(&self) -> usize {
        self.offsets.len().saturating_sub(1)
    }

    /// A bound on the sources: every one is below it.
    pub fn source_count(&self) -> usize {
        self.source_count
    }

    /// The edges of destination `i` are `offsets[i]..offsets[i + 1]`.
    pub fn offsets(&self) -> &[u32] {
        &self.offsets
    }

    /// The source of each edge.
    pub fn sources(&self) -> &[Id] {
        &self.sources
    }

    /// The relation of each edge, if the graph has relations.
    pub fn relations(&self) -> Option<&[u16]> {
        self.relations.as_deref()
    }

    /// The id of each edge, if those were [asked for](crate::Sampling::edge_ids).
    pub fn edge_ids(&self) -> Option<&[u64]> {
        self.edge_ids.as_deref()
    }

    /// The sources drawn for a destination.
    ///
    /// # Panics
    /// If there is no such destination.
    pub fn neighbors(&self, destination: usize) -> &[Id] {
        &self.sources[self.offsets[destination] as usize..self.offsets[destination + 1] as usize]
    }
}

/// The neighbourhood of some seeds.
///
/// The nodes start with the seeds as given, repeats included; each hop appends the nodes that it
/// meets first, in that order. The sources of one hop are the destinations of the next.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    pub(crate) nodes: Vec<NodeId>,
    pub(crate) blocks: Vec<Block<BatchRow>>,
    pub(crate) last_hop: Option<Block<NodeId>>,
}

impl Sample {
    /// The node of each row.
    pub fn nodes(&self) -> &[NodeId] {
        &self.nodes
    }

    /// The node of one row.
    pub fn node(&self, row: BatchRow) -> NodeId {
        self.nodes[row.index()]
    }

    /// The relabelled hops, from the seeds outward.
    pub fn blocks(&self) -> &[Block<BatchRow>] {
        &self.blocks
    }

    /// The hop after [`blocks`](Self::blocks), if the last one was not relabelled.
    pub fn last_hop(&self) -> Option<&Block<NodeId>> {
        self.last_hop.as_ref()
    }
}
