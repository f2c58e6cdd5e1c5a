//! The sampler of subgraphs for the CPU: per hop and type of edge, the nodes that the last hop met draw their edges.

use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashMap;
use nhop_graph::{Key, NodeId};
use nhop_shm::prefetch;

use super::ranked::{Candidates, Ranked};
use super::relabel::Relabeller;
use super::uniform::Uniform;
use super::{OFFSETS_AHEAD, READ_AFTER};
use crate::hetero::Adjacency;
use crate::{
    Block, Fanout, HeteroGraph, SampleError, SampledEdges, SampledNodes, Sampling, Seeds, Subgraph,
    SubgraphSampling,
};

/// Gives the nodes of one type their rows.
#[derive(Debug)]
enum Numbering {
    Shared(Relabeller),
    /// By seed and node.
    Disjoint(HashMap<(u32, NodeId), u32>),
}

/// Samples [`Subgraph`]s on the calling thread, reusing its buffers.
///
/// ```
/// use nhop_sampler::{Fanout, HeteroGraph, Key, Seeds, SubgraphSampler, SubgraphSampling, TypedEdges};
///
/// let mut graph = HeteroGraph::new(vec![3])?;
/// graph.add(TypedEdges::new([0, 0], [&[0, 1], &[1, 2]]))?;
/// let seeds = Seeds::new(graph.node_counts(), &[&[2]], Key::new(0))?;
/// let mut sampler = SubgraphSampler::new(graph.into(), SubgraphSampling::new(2, vec![vec![Fanout::All; 2]]))?;
/// assert_eq!(sampler.sample(&seeds)?.edges[0].ids, [1, 0]);
/// # Ok::<(), nhop_sampler::SampleError>(())
/// ```
#[derive(Debug)]
pub struct SubgraphSampler {
    graph: Arc<HeteroGraph>,
    sampling: SubgraphSampling,
    by_edge_type: Vec<Sampling>,
    numberings: Vec<Numbering>,
    uniform: Uniform,
    ranked: Ranked,
    picked: Vec<usize>,
    /// The sources of the edges that are drawn and not yet numbered.
    met: Vec<NodeId>,
    subgraph: Subgraph,
    stop: Arc<AtomicBool>,
}

impl SubgraphSampler {
    /// A sampler of `graph`.
    pub fn new(graph: Arc<HeteroGraph>, sampling: SubgraphSampling) -> Result<Self, SampleError> {
        let numbering = |&count: &usize| match sampling.disjoint {
            true => Ok(Numbering::Disjoint(HashMap::default())),
            false => Relabeller::new(count).map(Numbering::Shared),
        };
        let (uniform, ranked, picked, met, stop) = Default::default();
        Ok(Self {
            by_edge_type: sampling.by_edge_type(&graph)?,
            numberings: graph.node_counts.iter().map(numbering).collect::<Result<_, _>>()?,
            subgraph: Subgraph {
                nodes: vec![SampledNodes::default(); graph.node_counts.len()],
                edges: vec![SampledEdges::default(); graph.edge_types.len()],
            },
            graph,
            sampling,
            uniform,
            ranked,
            picked,
            met,
            stop,
        })
    }

    /// Has sampling end at once with [`SampleError::Stopped`] while `stop` is set.
    #[must_use]
    pub fn stopped_by(self, stop: Arc<AtomicBool>) -> Self {
        Self { stop, ..self }
    }

    /// The neighbourhood of `seeds`.
    pub fn sample(&mut self, seeds: &Seeds) -> Result<&Subgraph, SampleError> {
        seeds.check(&self.graph.node_counts)?;
        self.start(seeds);
        let mut frontiers = Vec::from_iter(seeds.nodes.iter().map(|ids| 0..ids.len()));
        for hop in 0..self.sampling.hops {
            for edge_type in 0..self.by_edge_type.len() {
                let rows = frontiers[self.graph.edge_types[edge_type].types[1]].clone();
                self.draw(edge_type, hop, rows, seeds)?;
                self.number(edge_type)?;
            }
            for (frontier, nodes) in frontiers.iter_mut().zip(&mut self.subgraph.nodes) {
                *frontier = frontier.end..nodes.ids.len();
                nodes.per_hop.push(frontier.len());
            }
        }
        if self.sampling.induced {
            (0..self.by_edge_type.len()).try_for_each(|edge_type| self.induce(edge_type))?;
        }
        Ok(&self.subgraph)
    }

    fn start(&mut self, seeds: &Seeds) {
        let mut count = 0;
        let types = self.subgraph.nodes.iter_mut().zip(&mut self.numberings);
        for ((nodes, numbering), ids) in types.zip(&seeds.nodes) {
            nodes.per_hop = vec![ids.len()];
            match numbering {
                Numbering::Shared(relabeller) => relabeller.restart(&mut nodes.ids, ids),
                Numbering::Disjoint(rows) => {
                    nodes.ids.clone_from(ids);
                    nodes.seeds = (count..).take(ids.len()).collect();
                    count += ids.len() as u32;
                    rows.clear();
                    rows.extend(nodes.seeds.iter().copied().zip(ids.iter().copied()).zip(0..));
                }
            }
        }
        self.subgraph.edges.iter_mut().for_each(clear);
    }

    /// Adds the edges of one type that the destinations `rows` draw, and leaves their sources in `met`.
    fn draw(
        &mut self,
        edge_type: usize,
        hop: usize,
        rows: Range<usize>,
        seeds: &Seeds,
    ) -> Result<(), SampleError> {
        let Self { uniform, ranked, picked, met, subgraph, .. } = self;
        let (all, sampling) = (&self.graph.edge_types[edge_type], &self.by_edge_type[edge_type]);
        let (nodes, drawn) = (&subgraph.nodes[all.types[1]], &mut subgraph.edges[edge_type]);
        let (key, fanout) = (sampling.hop_key(seeds.key_of(edge_type), hop), sampling.fanouts[hop]);
        picked.clear();
        met.clear();
        for row in rows {
            if let Some(later) = nodes.ids.get(row + OFFSETS_AHEAD) {
                prefetch(&all.offsets, later.index(), 2);
            }
            let (node, seed) = (nodes.ids[row], nodes.seeds.get(row));
            let now = seed.and_then(|&seed| seeds.times.get(seed as usize));
            let edges = drawable(all, node, now, self.sampling.latest.then_some(fanout));
            let (count, replace) = match fanout {
                Fanout::AtMost(count) if sampling.replace && !edges.is_empty() => {
                    (count as usize, true)
                }
                Fanout::AtMost(count) => (edges.len().min(count as usize), false),
                Fanout::All => (edges.len(), false),
            };
            let (before, total) = (picked.len(), drawn.destinations.len() + count);
            if total > Block::<NodeId>::MAX_EDGES {
                return Err(SampleError::TooManyEdges);
            }
            let key = seed.map_or(key, |&seed| key.at(seed.into())).at(node.get().into());
            pick(all, edges, (count, replace), key, (uniform, ranked), picked);
            drawn.destinations.resize(total, row as u32);
            for &edge in &picked[before..] {
                prefetch(&all.sources, edge, 1);
                all.ids.iter().for_each(|ids| prefetch(ids, edge, 1));
            }
            if picked.len() >= READ_AFTER {
                read(all, picked, met, &mut drawn.ids);
                if self.stop.load(Ordering::Relaxed) {
                    return Err(SampleError::Stopped);
                }
            }
        }
        read(all, picked, met, &mut drawn.ids);
        drawn.per_hop.push(met.len());
        Ok(())
    }

    /// Gives the nodes in `met` their rows, which become the sources of the latest edges of that type.
    fn number(&mut self, edge_type: usize) -> Result<(), SampleError> {
        let [from, to] = self.graph.edge_types[edge_type].types;
        let Subgraph { nodes, edges } = &mut self.subgraph;
        let drawn = &mut edges[edge_type];
        if nodes[from].ids.len() + self.met.len() > Block::<NodeId>::MAX_EDGES {
            return Err(SampleError::TooManyEdges);
        }
        match &mut self.numberings[from] {
            _ if self.met.is_empty() => {}
            Numbering::Shared(relabeller) => {
                let rows = relabeller.relabel(&mut nodes[from].ids, mem::take(&mut self.met));
                drawn.sources.extend_from_slice(bytemuck::cast_slice(&rows));
                self.met = bytemuck::cast_vec(rows);
            }
            Numbering::Disjoint(rows) => {
                for (&node, &destination) in
                    self.met.iter().zip(&drawn.destinations[drawn.sources.len()..])
                {
                    let seed = nodes[to].seeds[destination as usize];
                    drawn.sources.push(*rows.entry((seed, node)).or_insert_with(|| {
                        nodes[from].ids.push(node);
                        nodes[from].seeds.push(seed);
                        nodes[from].ids.len() as u32 - 1
                    }));
                }
            }
        }
        Ok(())
    }

    /// Replaces the edges of one type by all that join two of the subgraph's nodes.
    fn induce(&mut self, edge_type: usize) -> Result<(), SampleError> {
        let (all, Subgraph { nodes, edges }) =
            (&self.graph.edge_types[edge_type], &mut self.subgraph);
        let Numbering::Shared(relabeller) = &mut self.numberings[all.types[0]] else {
            return Err(SampleError::Disjointness);
        };
        let (mut row_of, kept) = (relabeller.rows(&nodes[all.types[0]].ids), &mut edges[edge_type]);
        clear(kept);
        for (row, &node) in nodes[all.types[1]].ids.iter().enumerate() {
            if self.stop.load(Ordering::Relaxed) {
                return Err(SampleError::Stopped);
            }
            for edge in drawable(all, node, None, None) {
                if let Some(source) = row_of(all.sources[edge]) {
                    kept.sources.push(source);
                    kept.destinations.push(row as u32);
                    kept.ids.push(id_of(all, edge));
                }
            }
        }
        Ok(())
    }
}

fn clear(edges: &mut SampledEdges) {
    edges.sources.clear();
    edges.destinations.clear();
    edges.ids.clear();
    edges.per_hop.clear();
}

/// The in-edges of `node` up to the time `now`, and of those perhaps only the `latest`.
#[inline]
fn drawable(
    all: &Adjacency,
    node: NodeId,
    now: Option<&i64>,
    latest: Option<Fanout>,
) -> Range<usize> {
    let edges = all.offsets[node.index()] as usize..all.offsets[node.index() + 1] as usize;
    let Some((times, now)) = all.times.as_ref().zip(now) else { return edges };
    let end = edges.start + times[edges.clone()].partition_point(|time| time <= now);
    match latest {
        Some(Fanout::AtMost(count)) => edges.start.max(end.saturating_sub(count as usize))..end,
        _ => edges.start..end,
    }
}

/// Appends `count` of `edges` to `out`.
#[inline]
fn pick(
    all: &Adjacency,
    edges: Range<usize>,
    (count, replace): (usize, bool),
    key: Key,
    (uniform, ranked): (&mut Uniform, &mut Ranked),
    out: &mut Vec<usize>,
) {
    let weighted = all.weights.as_ref().map(|weights| Candidates {
        first_edge: edges.start,
        sources: &all.sources[edges.clone()],
        weights: Some(&weights[edges.clone()]),
        by_source: false,
    });
    match (weighted, replace) {
        (None, true) => Uniform::with_replacement(edges, count, key, out),
        (Some(candidates), true) => {
            (0..count as u64).for_each(|draw| ranked.lowest(candidates, 1, key.at(draw), out))
        }
        (Some(candidates), false) if count < edges.len() => {
            ranked.lowest(candidates, count, key, out)
        }
        (_, false) => uniform.without_replacement(edges, count, key, out),
    }
}

#[inline]
fn id_of(all: &Adjacency, edge: usize) -> u64 {
    all.ids.as_ref().map_or(edge as u64, |ids| ids[edge].into())
}

/// Empties `picked` into the lists of its edges' sources and ids.
fn read(all: &Adjacency, picked: &mut Vec<usize>, sources: &mut Vec<NodeId>, ids: &mut Vec<u64>) {
    ids.extend(picked.iter().map(|&edge| id_of(all, edge)));
    sources.extend(picked.drain(..).map(|edge| all.sources[edge]));
}
