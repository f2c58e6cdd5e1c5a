//! The sampler for the CPU: per hop, draw the edges, then number their sources.

mod relabel;
mod uniform;

use std::mem;

use nhop_graph::{Graph, Key, NodeId};
use nhop_shm::prefetch;

use self::relabel::Relabeller;
use self::uniform::Uniform;
use crate::{Block, Fanout, Sample, SampleError, Sampling};

/// Edges are read this long after they are prefetched: enough to hide the memory's latency, few
/// enough to stay in the cache.
const READ_AFTER: usize = 1024;
const OFFSETS_AHEAD: usize = 16;

/// Samples neighbourhoods on the calling thread, reusing its buffers. For several threads, give a
/// [`Prefetcher`](crate::Prefetcher) one each.
#[derive(Debug)]
pub struct Sampler {
    graph: Graph,
    sampling: Sampling,
    relabeller: Relabeller,
    uniform: Uniform,
    picked: Vec<usize>,
    sample: Sample,
}

impl Sampler {
    /// A sampler of `graph`.
    pub fn new(graph: &Graph, sampling: Sampling) -> Result<Self, SampleError> {
        let relabelled = sampling.relabelled_hops();
        let sample = Sample {
            nodes: Vec::new(),
            blocks: vec![Block::default(); relabelled],
            last_hop: (relabelled < sampling.fanouts.len()).then(Block::default),
        };
        Ok(Self {
            graph: graph.clone(),
            sampling,
            relabeller: Relabeller::new(graph.node_count())?,
            uniform: Uniform::default(),
            picked: Vec::new(),
            sample,
        })
    }

    /// The neighbourhood of `seeds` under `key`. Use a new key for each step.
    pub fn sample(&mut self, seeds: &[NodeId], key: Key) -> Result<&Sample, SampleError> {
        seeds.iter().try_for_each(|&seed| self.graph.in_edges(seed).map(drop))?;
        self.relabeller.restart(&mut self.sample.nodes, seeds);
        for hop in 0..self.sample.blocks.len() {
            let Block { offsets, sources, .. } = mem::take(&mut self.sample.blocks[hop]);
            let reused = Block { offsets, sources: bytemuck::cast_vec(sources), source_count: 0 };
            let Block { offsets, sources, .. } = self.draw(reused, hop, key)?;
            let sources = self.relabeller.relabel(&mut self.sample.nodes, sources);
            let source_count = self.sample.nodes.len();
            self.sample.blocks[hop] = Block { offsets, sources, source_count };
        }
        if let Some(reused) = self.sample.last_hop.as_mut().map(mem::take) {
            self.sample.last_hop = Some(self.draw(reused, self.sample.blocks.len(), key)?);
        }
        Ok(&self.sample)
    }

    /// Refills `block` with the edges drawn for all nodes so far.
    fn draw(
        &mut self,
        mut block: Block<NodeId>,
        hop: usize,
        key: Key,
    ) -> Result<Block<NodeId>, SampleError> {
        let Self { graph, sampling, uniform, picked, sample, .. } = self;
        let (key, fanout) = (sampling.hop_key(key, hop), sampling.fanouts[hop]);
        let (offsets, sources) = (&**graph.offsets(), &**graph.sources());
        block.offsets.clear();
        block.offsets.push(0);
        block.sources.clear();
        picked.clear();

        for (row, &node) in sample.nodes.iter().enumerate() {
            if let Some(later) = sample.nodes.get(row + OFFSETS_AHEAD) {
                prefetch(offsets, later.index(), 2);
            }
            let (edges, before) = (graph.in_edges(node)?, picked.len());
            let count = match fanout {
                Fanout::AtMost(count) if sampling.replace && !edges.is_empty() => count as usize,
                Fanout::AtMost(count) => edges.len().min(count as usize),
                Fanout::All => edges.len(),
            };
            if block.sources.len() + before + count > Block::<NodeId>::MAX_EDGES {
                return Err(SampleError::TooManyEdges);
            }
            let key = key.at(node.get().into());
            if sampling.replace && fanout != Fanout::All {
                Uniform::with_replacement(edges, count, key, picked);
            } else {
                uniform.without_replacement(edges, count, key, picked);
            }
            picked[before..].iter().for_each(|&edge| prefetch(sources, edge, 1));
            block.offsets.push((block.sources.len() + picked.len()) as u32);
            if picked.len() >= READ_AFTER {
                block.sources.extend(picked.drain(..).map(|edge| sources[edge]));
            }
        }
        block.sources.extend(picked.drain(..).map(|edge| sources[edge]));
        graph.check_sources(&block.sources)?;
        block.source_count = graph.node_count();
        Ok(block)
    }
}
