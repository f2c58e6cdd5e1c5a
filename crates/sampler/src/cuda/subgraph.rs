//! The sampler of subgraphs for the GPU: a [`GpuSampler`] for each type of edge, which share a table for each type of node.

use std::ops::Range;

use nhop_cuda::{Buffer, Event, Grid, Span, Stream, args};

use super::sampler::{Reused, len};
use super::{GpuBlock, GpuGraph, GpuSampler, PADDING, PROGRAM};
use crate::{HeteroGraph, SampleError, Seeds, SubgraphSampling};

type Result<T> = std::result::Result<T, SampleError>;

#[derive(Debug)]
struct EdgeType {
    sampler: GpuSampler,
    /// Of the sources, and of the destinations.
    types: [usize; 2],
    ids: Option<Buffer>,
    /// The hops that had destinations, with the first one's row and the hop's place among the edges.
    drawn: Vec<(GpuBlock, usize, Range<usize>)>,
}

/// How many nodes and edges of each type a subgraph has, as `per_hop` in a [`Subgraph`](crate::Subgraph).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct SubgraphSizes {
    pub nodes: Vec<Vec<usize>>,
    pub edges: Vec<Vec<usize>>,
}

/// Draws what a [`SubgraphSampler`](crate::SubgraphSampler) draws, bit for bit, unless that is disjoint or induced.
///
/// The host waits once in each hop to learn its sizes, and once more for each type of edge whose fanout is unbounded.
#[derive(Debug)]
pub struct GpuSubgraphSampler {
    stream: Stream,
    hops: usize,
    node_counts: Vec<usize>,
    edge_types: Vec<EdgeType>,
    /// Each type's nodes so far.
    nodes: Vec<Buffer>,
    request: Reused,
    /// A hop's edges of each type, and then its nodes of each.
    counters: Buffer,
    /// After the last work that reads the buffers, which may be on another stream than the next batch.
    listed: Option<Event>,
}

impl GpuSubgraphSampler {
    /// A sampler of a copy of `graph` on the GPU of `stream`.
    pub fn new(stream: &Stream, graph: &HeteroGraph, sampling: &SubgraphSampling) -> Result<Self> {
        if sampling.disjoint || sampling.induced {
            return Err(SampleError::NotOnGpu);
        }
        let mut edge_types = Vec::<EdgeType>::new();
        for (all, sampling) in graph.edge_types.iter().zip(sampling.by_edge_type(graph)?) {
            let (offsets, sources) = (stream.upload(&all.offsets)?, stream.upload(&all.sources)?);
            // SAFETY: a `HeteroGraph` has checked its lists. The count of nodes, which sizes the table that the sources
            // index, is set to theirs below.
            let mut resident = unsafe { GpuGraph::from_buffers(offsets, sources, &all.offsets) }?;
            resident.node_count = graph.node_counts[all.types[0]];
            resident.weights =
                all.weights.as_ref().map(|weights| stream.upload(weights)).transpose()?;
            let mut sampler = GpuSampler::new(stream, &resident, sampling)?;
            if let Some(earlier) =
                edge_types.iter().find(|earlier| earlier.types[0] == all.types[0])
            {
                sampler.share_table_of(&earlier.sampler);
            }
            let ids = all.ids.as_ref().map(|ids| stream.upload(ids)).transpose()?;
            edge_types.push(EdgeType { sampler, types: all.types, ids, drawn: Vec::new() });
        }
        Ok(Self {
            stream: stream.clone(),
            hops: sampling.hops,
            node_counts: graph.node_counts.clone(),
            counters: stream.gpu().allocate::<u32>(edge_types.len() + graph.node_counts.len())?,
            edge_types,
            nodes: Vec::new(),
            request: Reused::default(),
            listed: None,
        })
    }

    /// The number of nodes of each type.
    pub fn node_counts(&self) -> &[usize] {
        &self.node_counts
    }

    /// Samples the neighbourhood of `seeds` on `stream`, for [`list`](Self::list) to write out.
    pub fn sample(&mut self, stream: &Stream, seeds: &Seeds) -> Result<SubgraphSizes> {
        seeds.check(&self.node_counts)?;
        self.counters.check_is_on(stream.gpu())?;
        self.listed.take().map_or(Ok(()), |listed| stream.wait(&listed))?;
        self.stream = stream.clone();
        for edges in &mut self.edge_types {
            edges.sampler.stream = stream.clone();
            edges.drawn.clear();
        }
        let keys = (0..self.edge_types.len()).map(|edge_type| seeds.key_of(edge_type).bits());
        let mut request: Vec<u32> = bytemuck::pod_collect_to_vec(&Vec::from_iter(keys));
        for ids in &seeds.nodes {
            request.extend(ids.iter().map(|id| id.get()).chain([PADDING]));
        }
        let sizes = self.answer(&request, seeds);
        // Otherwise a hop has waited, and the copy of the request has run.
        if self.hops == 0 || sizes.is_err() {
            stream.synchronize()?;
        }
        sizes
    }

    fn answer(&mut self, request: &[u32], seeds: &Seeds) -> Result<SubgraphSizes> {
        let resident = self.request.get::<u32>(&self.stream, request.len())?;
        let from = Span::new(request.as_ptr().expose_provenance() as u64, size_of_val(request));
        // SAFETY: `sample` keeps the request until the copy has run, and a buffer outlives the work queued on it.
        unsafe { self.stream.copy(resident.span(), from) }?;
        let (mut start, mut sizes) = (2 * self.edge_types.len(), SubgraphSizes::default());
        self.nodes.clear();
        for (node_type, ids) in seeds.nodes.iter().enumerate() {
            // With the padding, so that the table learns of a count of zero too.
            let padded = resident.part::<u32>(start..start + ids.len() + 1);
            self.keeper_of_table(node_type).map_or(Ok(()), |keeper| keeper.start(&padded))?;
            self.nodes.push(padded.part::<u32>(0..ids.len()));
            sizes.nodes.push(vec![ids.len()]);
            start += len(&padded);
        }
        sizes.edges.resize(self.edge_types.len(), Vec::new());
        (0..self.hops).try_for_each(|hop| self.draw(hop, resident.span(), &mut sizes))?;
        for (node_type, nodes) in self.nodes.clone().iter().enumerate() {
            self.keeper_of_table(node_type).map_or(Ok(()), |keeper| keeper.end(nodes))?;
        }
        self.listed = Some(self.stream.record()?);
        Ok(sizes)
    }

    /// The first of the samplers that share the table of `node_type`. A type that is no edge's source has none.
    fn keeper_of_table(&mut self, node_type: usize) -> Option<&mut GpuSampler> {
        let keeper = self.edge_types.iter_mut().find(|edges| edges.types[0] == node_type);
        keeper.map(|edges| &mut edges.sampler)
    }

    fn draw(&mut self, hop: usize, keys: Span, sizes: &mut SubgraphSizes) -> Result<()> {
        let (before, first_of_nodes) = (self.nodes.clone(), self.edge_types.len());
        let counter = |index| Some(self.counters.span().part::<u32>(index..index + 1));
        self.stream.fill(&self.counters, 0)?;
        let mut blocks = Vec::new();
        for (edge_type, EdgeType { sampler, types: [from, to], .. }) in
            self.edge_types.iter_mut().enumerate()
        {
            let rows = len(&before[*to]) - sizes.nodes[*to][hop]..len(&before[*to]);
            if rows.is_empty() {
                continue;
            }
            let (frontier, key) =
                (before[*to].part::<u32>(rows.clone()), keys.part::<u64>(edge_type..edge_type + 1));
            let block = sampler.draw_for(hop, &frontier, key, counter(edge_type))?;
            let (ranks, earlier) = (sampler.rank_new_nodes(&block)?, self.nodes[*from].clone());
            let room =
                sampler.row_capacity(sizes.nodes[*from][0], len(&earlier), len(&block.sources));
            self.nodes[*from] = sampler.room_for_nodes(hop, room)?;
            let of_sources = GpuBlock { nodes: earlier, ..block.clone() };
            sampler.relabel(
                &of_sources,
                &ranks,
                &self.nodes[*from],
                counter(first_of_nodes + *from),
            )?;
            blocks.push((edge_type, block, rows.start));
        }
        let counts = self.stream.download::<u32>(&self.counters)?;
        let (edge_counts, node_counts) = counts.split_at(first_of_nodes);
        for (edge_type, block, first_row) in blocks {
            let start = sizes.edges[edge_type].iter().sum::<usize>();
            let edges = start..start + edge_counts[edge_type] as usize;
            self.edge_types[edge_type].drawn.push((block, first_row, edges));
        }
        sizes
            .edges
            .iter_mut()
            .zip(edge_counts)
            .for_each(|(hops, &count)| hops.push(count as usize));
        for (node_type, earlier) in before.iter().enumerate() {
            // The counter of a type that no edge has led to is still zero.
            let count = len(earlier).max(node_counts[node_type] as usize);
            self.nodes[node_type] = self.nodes[node_type].part::<u32>(0..count);
            sizes.nodes[node_type].push(count - len(earlier));
        }
        Ok(())
    }

    /// Queues writing the last sample as 64-bit numbers: for each type its `nodes`, and its `edges`' sources,
    /// destinations and ids.
    ///
    /// # Safety
    /// The last sample must have succeeded. The spans must be on the GPU, and stay valid until the work has run.
    ///
    /// # Panics
    /// If one is too short.
    pub unsafe fn list(&mut self, nodes: &[Span], edges: &[[Span; 3]]) -> Result<()> {
        for (ids, listed) in self.nodes.iter().zip(nodes) {
            let args = args![ids.span(), len(ids), listed.part::<u64>(0..len(ids))];
            // SAFETY: both spans have that many entries, and the caller vouches for the second.
            unsafe { self.stream.launch(&PROGRAM, "list_nodes", Grid::threads(len(ids)), args) }?;
        }
        for (edge_type, lists) in self.edge_types.iter().zip(edges) {
            for (block, first_row, place) in &edge_type.drawn {
                let [places, ids] =
                    [&block.edge_ids, &edge_type.ids].map(|all| all.as_ref().map(Buffer::span));
                let [sources, destinations, listed_ids] =
                    lists.map(|list| list.part::<u64>(place.clone()));
                let (offsets, rows) = (block.offsets.span(), len(&block.nodes));
                let args = args![
                    offsets,
                    rows,
                    *first_row,
                    block.sources.span(),
                    places,
                    ids,
                    sources,
                    destinations,
                    listed_ids
                ];
                // SAFETY: the hop has as many edges as `place` holds, and the caller vouches for the lists.
                unsafe { self.stream.launch(&PROGRAM, "list_edges", Grid::warps(rows), args) }?;
            }
        }
        self.listed = Some(self.stream.record()?);
        Ok(())
    }
}
