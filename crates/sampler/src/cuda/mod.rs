//! The sampler for the GPU. It draws what the CPU's [`Sampler`](crate::Sampler) draws, bit for bit.
//!
//! Buffers are padded, so that the host need not know a hop's size to queue the next. Nodes past the real
//! ones are [`PADDING`], and have no edges.

mod arena;
mod graph;
mod links;
mod sampler;
mod subgraph;
mod timed;
mod timeline;

use nhop_cuda::{Buffer, Program};

pub use self::graph::GpuGraph;
pub use self::links::LinkSeeds;
pub use self::sampler::GpuSampler;
pub use self::subgraph::{GpuSubgraphSampler, SubgraphSizes};
pub use self::timed::{GpuTimedSampler, GpuTrees};
pub use self::timeline::GpuTimeline;

/// The id that fills the unused end of a list of nodes.
pub const PADDING: u32 = u32::MAX;

/// CUDA source of `key_at`, `key_below` and `key_hash`, which are [`Key`](crate::Key)'s methods.
pub const RANDOM_SOURCE: &str = include_str!("random.cuh");

/// The sampler's kernels.
pub static PROGRAM: Program = Program::new(
    "sampler",
    &[
        RANDOM_SOURCE,
        include_str!("scan.cu"),
        include_str!("draw.cu"),
        include_str!("ranked.cu"),
        include_str!("relabel.cu"),
        include_str!("hide.cu"),
        include_str!("subgraph.cu"),
        GpuTimeline::SOURCE,
        include_str!("timed.cu"),
    ],
);

/// One hop on the device, laid out as a [`Block`](crate::Block). Buffers hold `u32`, and the next
/// batch overwrites them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GpuBlock {
    /// The node of each destination.
    pub nodes: Buffer,
    /// One more than there are destinations.
    pub offsets: Buffer,
    /// The source of each edge; past the last offset, unspecified.
    pub sources: Buffer,
    /// The relation of each edge as `u16`, if the graph has relations.
    pub relations: Option<Buffer>,
    /// The id of each edge as `u64`, if those were [asked for](crate::Sampling::edge_ids).
    pub edge_ids: Option<Buffer>,
    /// The node of each source row, or `None` if the sources are nodes of the graph.
    pub source_nodes: Option<Buffer>,
    /// A bound on the sources.
    pub source_count: usize,
    /// The number of the graph's relations.
    pub relation_count: usize,
    /// No destination has more edges.
    pub max_degree: usize,
}

/// Where a sample's lists are.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GpuSample {
    /// The seeds, as `u32`.
    pub seeds: Buffer,
    /// The hops, from the seeds outward.
    pub blocks: Vec<GpuBlock>,
}

impl GpuSample {
    /// The nodes after the last hop that is relabelled.
    pub fn nodes(&self) -> &Buffer {
        self.blocks
            .last()
            .map_or(&self.seeds, |last| last.source_nodes.as_ref().unwrap_or(&last.nodes))
    }
}
