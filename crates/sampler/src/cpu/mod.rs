//! The sampler for the CPU: per hop, draw the edges, then number their sources.

mod hidden;
mod pasts;
mod ranked;
mod relabel;
mod subgraph;
mod timed;
mod uniform;

use std::mem;
use std::ops::Range;

use nhop_graph::{Graph, Key, NodeId};
use nhop_shm::prefetch;

use self::hidden::Hidden;
pub use self::pasts::{Past, Pasts};
use self::ranked::{Candidates, Ranked};
use self::relabel::Relabeller;
pub use self::subgraph::SubgraphSampler;
pub use self::timed::TimedSampler;
use self::uniform::Uniform;
use crate::{Block, Fanout, Request, Sample, SampleError, Sampling};

/// Edges are read this long after they are prefetched: enough to hide the memory's latency, few
/// enough to stay in the cache.
const READ_AFTER: usize = 1024;
const OFFSETS_AHEAD: usize = 16;
/// Draws by rank read whole lists of neighbours, whose starts are prefetched this many nodes ahead.
const LISTS_AHEAD: usize = 4;
/// Past this many neighbours, the CPU's own prefetching has caught up.
const LIST_START: u64 = 512;

/// Samples neighbourhoods on the calling thread, reusing its buffers. For several threads, give a
/// [`Prefetcher`](crate::Prefetcher) one each.
#[derive(Debug)]
pub struct Sampler {
    graph: Graph,
    sampling: Sampling,
    relabeller: Relabeller,
    uniform: Uniform,
    ranked: Ranked,
    picked: Vec<usize>,
    sample: Sample,
}

impl Sampler {
    /// A sampler of `graph`.
    pub fn new(graph: &Graph, sampling: Sampling) -> Result<Self, SampleError> {
        sampling.check(graph.weights().is_some())?;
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
            ranked: Ranked::default(),
            picked: Vec::new(),
            sample,
        })
    }

    /// The answer to a plain [`Request`].
    pub fn sample(&mut self, seeds: &[NodeId], key: Key) -> Result<&Sample, SampleError> {
        self.answer(Request::new(seeds, key))
    }

    /// The neighbourhood that `request` asks for.
    pub fn answer(&mut self, request: Request) -> Result<&Sample, SampleError> {
        let Request { seeds, key, hidden } = request;
        seeds.iter().try_for_each(|&seed| self.graph.in_edges(seed).map(drop))?;
        let hidden = &Hidden::new(hidden);
        self.relabeller.restart(&mut self.sample.nodes, seeds);
        for hop in 0..self.sample.blocks.len() {
            let reused = mem::take(&mut self.sample.blocks[hop]).map_sources(bytemuck::cast_vec);
            let block = self.draw(reused, hop, key, hidden)?;
            let block =
                block.map_sources(|ids| self.relabeller.relabel(&mut self.sample.nodes, ids));
            self.sample.blocks[hop] = Block { source_count: self.sample.nodes.len(), ..block };
        }
        if let Some(reused) = self.sample.last_hop.as_mut().map(mem::take) {
            self.sample.last_hop =
                Some(self.draw(reused, self.sample.blocks.len(), key, hidden)?);
        }
        Ok(&self.sample)
    }

    /// Refills `block` with the edges drawn for all nodes so far.
    fn draw(
        &mut self,
        mut block: Block<NodeId>,
        hop: usize,
        key: Key,
        hidden: &Hidden,
    ) -> Result<Block<NodeId>, SampleError> {
        let Self { graph, sampling, uniform, ranked, picked, sample, .. } = self;
        let (key, fanout) = (sampling.hop_key(key, hop), sampling.fanouts[hop]);
        let (offsets, sources) = (&**graph.offsets(), &**graph.sources());
        let (relations, by_rank) =
            (graph.relations().map(|all| &**all), sampling.labor || sampling.weighted);
        let runs = relations.filter(|_| sampling.per_relation);
        block.offsets.clear();
        block.offsets.push(0);
        block.sources.clear();
        block.relations = relations.map(|_| block.relations.take().unwrap_or_default());
        block.relations.iter_mut().for_each(Vec::clear);
        block.edge_ids = sampling.edge_ids.then(Vec::new);
        picked.clear();
        let read = |block: &mut Block<NodeId>, picked: &mut Vec<usize>| {
            if let (Some(drawn), Some(all)) = (&mut block.relations, relations) {
                drawn.extend(picked.iter().map(|&edge| all[edge]));
            }
            block
                .edge_ids
                .iter_mut()
                .for_each(|ids| ids.extend(picked.iter().map(|&edge| edge as u64)));
            block.sources.extend(picked.drain(..).map(|edge| sources[edge]));
        };
        for (row, &node) in sample.nodes.iter().enumerate() {
            if let Some(later) = sample.nodes.get(row + OFFSETS_AHEAD) {
                prefetch(offsets, later.index(), 2);
            }
            if let Some(later) = sample.nodes.get(row + LISTS_AHEAD).filter(|_| by_rank) {
                let (start, end) = (offsets[later.index()], offsets[later.index() + 1]);
                prefetch(
                    sources,
                    start as usize,
                    end.saturating_sub(start).min(LIST_START) as usize,
                );
            }
            let (all, before) = (graph.in_edges(node)?, picked.len());
            let weights = sampling.weighted.then(|| graph.in_weights(node)).transpose()?;
            let mut rest = all.clone();
            while let Some((edges, relation)) = next_run(&mut rest, runs) {
                let candidates = Candidates {
                    first_edge: edges.start,
                    sources: &sources[edges.clone()],
                    weights: weights.map(|node_weights| {
                        &node_weights[edges.start - all.start..edges.end - all.start]
                    }),
                    by_source: sampling.labor,
                };
                let drawable =
                    if sampling.weighted { candidates.drawable().count() } else { edges.len() };
                let (count, replace) = match fanout {
                    Fanout::AtMost(count) if sampling.replace && drawable > 0 => {
                        (count as usize, true)
                    }
                    Fanout::AtMost(count) => (drawable.min(count as usize), false),
                    Fanout::All => (drawable, false),
                };
                if block.sources.len() + picked.len() + count > Block::<NodeId>::MAX_EDGES {
                    return Err(SampleError::TooManyEdges);
                }
                let node_key = key.at(node.get().into());
                let key = if sampling.labor {
                    key
                } else {
                    relation.map_or(node_key, |relation| node_key.at(relation.into()))
                };
                match (by_rank, replace) {
                    (false, false) => uniform.without_replacement(edges, count, key, picked),
                    (false, true) => Uniform::with_replacement(edges, count, key, picked),
                    (true, false) if count == drawable => {
                        picked.extend(candidates.drawable().map(|index| edges.start + index))
                    }
                    (true, false) => ranked.lowest(candidates, count, key, picked),
                    (true, true) => (0..count as u64)
                        .for_each(|draw| ranked.lowest(candidates, 1, key.at(draw), picked)),
                }
            }
            let hidden = hidden.ending_at(node);
            if !hidden.is_empty() {
                picked
                    .extract_if(before.., |edge| {
                        hidden.binary_search(&[node, sources[*edge]]).is_ok()
                    })
                    .for_each(drop);
            }
            picked[before..].iter().for_each(|&edge| prefetch(sources, edge, 1));
            if let Some(relations) = relations {
                picked[before..].iter().for_each(|&edge| prefetch(relations, edge, 1));
            }
            block.offsets.push((block.sources.len() + picked.len()) as u32);
            if picked.len() >= READ_AFTER {
                read(&mut block, picked);
            }
        }
        read(&mut block, picked);
        graph.check_sources(&block.sources)?;
        graph.check_relations(block.relations().unwrap_or_default())?;
        block.source_count = graph.node_count();
        Ok(block)
    }
}

/// Takes off the start of `edges` those that are drawn from together: the ones of the first relation
/// among `relations`, or without those all of them.
#[inline(always)]
fn next_run(
    edges: &mut Range<usize>,
    relations: Option<&[u16]>,
) -> Option<(Range<usize>, Option<u16>)> {
    if edges.start >= edges.end {
        return None;
    }
    let rest = relations.map(|all| &all[edges.clone()]);
    let length =
        rest.map_or(edges.len(), |rest| 1 + rest[1..].partition_point(|&other| other == rest[0]));
    edges.start += length;
    Some((edges.start - length..edges.start, rest.map(|rest| rest[0])))
}
