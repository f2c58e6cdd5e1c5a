//! The launches of one batch: per hop, count, scan, draw and relabel.

use std::mem;

use nhop_cuda::{Arg, Buffer, Grid, Span, Stream, args};
use nhop_graph::Purpose;

use super::{GpuBlock, GpuGraph, GpuSample, PADDING, PROGRAM};
use crate::{BatchRow, Block, Fanout, SampleError, Sampling};

type Result<T> = std::result::Result<T, SampleError>;

/// `TILE` in `scan.cu`.
pub(super) const SCAN_TILE: usize = 2048;
/// Beyond this many edges in a hop, padding wastes more than reading the sizes back costs.
const MAX_PADDED_EDGES: usize = 1 << 26;

/// Memory that is kept from batch to batch, and grows when it must.
#[derive(Debug, Default)]
pub(super) struct Reused(Buffer);

impl Reused {
    pub fn get<T: bytemuck::Pod>(&mut self, stream: &Stream, len: usize) -> Result<Buffer> {
        if self.0.span().bytes() < len * size_of::<T>() {
            drop(mem::take(&mut self.0));
            self.0 = stream.gpu().allocate::<T>(len + len / 8)?;
        }
        Ok(self.0.part::<T>(0..len))
    }
}

#[derive(Debug, Default)]
struct HopBuffers {
    offsets: Reused,
    sources: Reused,
    relations: Reused,
    edge_ids: Reused,
    nodes: Reused,
}

/// Samples neighbourhoods on a stream.
#[derive(Debug)]
pub struct GpuSampler {
    pub(super) stream: Stream,
    pub(super) graph: GpuGraph,
    pub(super) sampling: Sampling,
    hops: Vec<HopBuffers>,
    /// See `relabel.cu`. It is all `PADDING` between batches, unless one failed.
    table: Buffer,
    table_is_clean: bool,
    pub(super) node_count: Buffer,
    seeds: Reused,
    pub(super) ranks: Reused,
    /// Of a hop's lists, while edges are taken out.
    pub(super) copies: [Reused; 3],
    tile_sums: Reused,
}

pub(super) fn len(ids: &Buffer) -> usize {
    ids.span().bytes() / size_of::<u32>()
}

impl GpuSampler {
    /// A sampler of `graph` that works on `stream`.
    pub fn new(stream: &Stream, graph: &GpuGraph, sampling: Sampling) -> Result<Self> {
        sampling.check(graph.weights.is_some())?;
        Ok(Self {
            stream: stream.clone(),
            graph: graph.clone(),
            hops: sampling.fanouts.iter().map(|_| HopBuffers::default()).collect(),
            sampling,
            table: stream.gpu().allocate::<u32>(graph.node_count)?,
            table_is_clean: false,
            node_count: stream.gpu().allocate::<u32>(1)?,
            seeds: Reused::default(),
            ranks: Reused::default(),
            copies: Default::default(),
            tile_sums: Reused::default(),
        })
    }

    /// The graph's relations, if each is drawn from separately.
    fn runs(&self) -> Option<Span> {
        self.graph.relations.as_ref().filter(|_| self.sampling.per_relation).map(Buffer::span)
    }

    /// The most edges that a destination can draw, if `fanout` bounds that.
    pub(super) fn most_drawn(&self, fanout: Fanout) -> Option<usize> {
        match fanout {
            _ if self.runs().is_some() => None,
            Fanout::AtMost(count) if self.sampling.replace => Some(count as usize),
            Fanout::AtMost(count) => Some(self.graph.max_degree.min(count as usize)),
            Fanout::All => None,
        }
    }

    /// The most edges that `rows` destinations can draw, if that is a sensible size to pad to.
    fn edge_capacity(&self, fanout: Fanout, rows: usize) -> Option<usize> {
        rows.checked_mul(self.most_drawn(fanout)?).filter(|&edges| edges <= MAX_PADDED_EDGES)
    }

    /// Repeated seeds keep their rows, so there can be more rows than nodes.
    pub(super) fn row_capacity(&self, seeds: usize, rows: usize, edges: usize) -> usize {
        (rows + edges).min(self.graph.node_count + seeds)
    }

    /// Whether batches of this many seeds have fixed sizes, and never wait for the GPU.
    pub fn has_fixed_sizes(&self, seeds: usize) -> bool {
        let hop =
            |rows, &fanout| Some(self.row_capacity(seeds, rows, self.edge_capacity(fanout, rows)?));
        self.sampling.fanouts.iter().try_fold(seeds, hop).is_some()
    }

    /// Queues the sampling of `seeds` under `key`, and returns the hops from the seeds outward. They are
    /// padded to the worst case, or where that has no sensible bound, the host waits to learn their sizes.
    ///
    /// # Safety
    /// `seeds` must hold nodes of the graph, followed only by [`PADDING`], and `key` a key's bits.
    /// Both must stay valid until the work has run.
    pub unsafe fn sample(&mut self, seeds: Span, key: Span) -> Result<Vec<GpuBlock>> {
        let seed_count = seeds.bytes() / size_of::<u32>();
        let (mut nodes, mut blocks) =
            (self.seeds.get::<u32>(&self.stream, seed_count)?, Vec::new());
        // SAFETY: the caller vouches for `seeds`, and a buffer outlives the work queued on it.
        unsafe { self.stream.copy(nodes.span(), seeds) }?;
        self.start(&nodes)?;
        for hop in 0..self.hops.len() {
            let (rows, mut block) = (len(&nodes), self.draw_for(hop, &nodes, key, None)?);
            if hop < self.sampling.relabelled_hops() {
                let ranks = self.rank_new_nodes(&block)?;
                let bound = self.edge_capacity(self.sampling.fanouts[hop], rows);
                let new = bound.map_or_else(|| self.read_total(&ranks), Ok)?;
                nodes = self.room_for_nodes(hop, self.row_capacity(seed_count, rows, new))?;
                self.relabel(&block, &ranks, &nodes, None)?;
                (block.source_count, block.source_nodes) = (len(&nodes), Some(nodes.clone()));
            }
            blocks.push(block);
        }
        self.end(&nodes).map(|()| blocks)
    }

    /// Queues the draws of `nodes` into this sampler's own lists. Their number goes to `drawn`.
    pub(super) fn draw_for(
        &mut self,
        hop: usize,
        nodes: &Buffer,
        key: Span,
        drawn: Option<Span>,
    ) -> Result<GpuBlock> {
        let (rows, stream) = (len(nodes), self.stream.clone());
        let offsets = self.hops[hop].offsets.get::<u32>(&stream, rows + 1)?;
        self.count(hop, nodes, &offsets)?;
        let bound = self.edge_capacity(self.sampling.fanouts[hop], rows);
        let edges = checked(bound.map_or_else(|| self.read_total(&offsets), Ok)?)?;
        let HopBuffers { sources, relations, edge_ids, .. } = &mut self.hops[hop];
        let relations = self.graph.relations.as_ref().map(|_| relations.get::<u16>(&stream, edges));
        let lists = [nodes.clone(), offsets, sources.get::<u32>(&stream, edges)?];
        let ids = self.sampling.edge_ids.then(|| edge_ids.get::<u64>(&stream, edges));
        let block = self.block(hop, lists, [relations.transpose()?, ids.transpose()?, None]);
        self.draw(hop, &block, key, drawn).map(|()| block)
    }

    /// This sampler's own list for the nodes after `hop`.
    pub(super) fn room_for_nodes(&mut self, hop: usize, count: usize) -> Result<Buffer> {
        self.hops[hop].nodes.get::<u32>(&self.stream, checked(count)?)
    }

    /// Numbers nodes together with `other`, which from then on starts and ends each batch for both.
    pub(super) fn share_table_of(&mut self, other: &Self) {
        (self.table, self.node_count) = (other.table.clone(), other.node_count.clone());
    }

    /// Queues the sampling of `sample`'s seeds under `key`, and never waits. `sizes` gets two `u32` for each hop:
    /// its edges, and if it is relabelled the nodes after it. If one of them is more than `sample` has room for,
    /// nothing is overrun, but the sample is of no use and the sizes after that one are too low.
    ///
    /// # Safety
    /// This sampler must have [laid out](Self::lay_out) `sample`, with room for at least one seed. Its seeds and
    /// `key` must be as for [`sample`](Self::sample).
    pub unsafe fn sample_into(
        &mut self,
        sample: &GpuSample,
        key: Span,
        sizes: &Buffer,
    ) -> Result<()> {
        self.start(&sample.seeds)?;
        self.sample_hops(sample, (key, Span::default()), sizes)
    }

    /// Goes on from seeds that are in the table.
    pub(super) fn sample_hops(
        &mut self,
        sample: &GpuSample,
        (key, hidden): (Span, Span),
        sizes: &Buffer,
    ) -> Result<()> {
        let size = |index| sizes.span().part::<u32>(index..index + 1);
        for (hop, block) in sample.blocks.iter().enumerate() {
            self.count(hop, &block.nodes, &block.offsets)?;
            self.draw(hop, block, key, Some(size(2 * hop)))?;
            self.hide(block, size(2 * hop), hidden)?;
            if let Some(nodes) = &block.source_nodes {
                let ranks = self.rank_new_nodes(block)?;
                self.relabel(block, &ranks, nodes, Some(size(2 * hop + 1)))?;
            }
        }
        self.end(sample.nodes())
    }

    pub(super) fn start(&mut self, seeds: &Buffer) -> Result<()> {
        if !mem::take(&mut self.table_is_clean) {
            self.stream.fill(&self.table, 0xff)?;
        }
        self.enter(seeds)
    }

    pub(super) fn end(&mut self, nodes: &Buffer) -> Result<()> {
        let args = args![nodes.span(), len(nodes), self.table.span()];
        self.launch("forget_nodes", Grid::threads(len(nodes)), args)?;
        self.table_is_clean = true;
        Ok(())
    }

    pub(super) fn block(
        &self,
        hop: usize,
        [nodes, offsets, sources]: [Buffer; 3],
        [relations, edge_ids, source_nodes]: [Option<Buffer>; 3],
    ) -> GpuBlock {
        let unbounded = if self.sampling.replace { usize::MAX } else { self.graph.max_degree };
        GpuBlock {
            nodes,
            offsets,
            sources,
            relations,
            edge_ids,
            source_count: source_nodes.as_ref().map_or(self.graph.node_count, len),
            source_nodes,
            relation_count: self.graph.relation_count,
            max_degree: self.most_drawn(self.sampling.fanouts[hop]).unwrap_or(unbounded),
        }
    }

    pub(super) fn launch(&self, kernel: &'static str, grid: Grid, args: &[Arg]) -> Result<()> {
        // SAFETY: every caller in this module sizes the buffers for the kernel. Ids are in range by
        // the promises of `sample` and `GpuGraph`, and buffers outlive the work queued on them.
        Ok(unsafe { self.stream.launch(&PROGRAM, kernel, grid, args) }?)
    }

    fn enter(&self, nodes: &Buffer) -> Result<()> {
        let args = args![nodes.span(), len(nodes), self.table.span(), self.node_count.span()];
        self.launch("enter_nodes", Grid::threads(len(nodes)), args)
    }

    pub(super) fn scan(&mut self, values: &Buffer) -> Result<()> {
        let tiles = len(values).div_ceil(SCAN_TILE);
        let sums = self.tile_sums.get::<u64>(&self.stream, tiles)?;
        let args = args![values.span(), len(values), sums.span()];
        ["sum_tiles", "scan_tiles"]
            .into_iter()
            .try_for_each(|kernel| self.launch(kernel, Grid::blocks(tiles), args))
    }

    /// The last of a scan's values, which is their total. Waits for the GPU.
    fn read_total(&self, scanned: &Buffer) -> Result<usize> {
        Ok(self.stream.download::<u32>(&last(scanned))?[0] as usize)
    }

    fn weights(&self) -> Option<Span> {
        self.graph.weights.as_ref().filter(|_| self.sampling.weighted).map(Buffer::span)
    }

    /// `RULE_PARAMETERS`.
    fn rule(&self, hop: usize, nodes: &Buffer, offsets: &Buffer) -> [Arg; 7] {
        let (most, replace) = match self.sampling.fanouts[hop] {
            Fanout::AtMost(count) => (count, self.sampling.replace),
            Fanout::All => (PADDING, false),
        };
        *args![
            self.graph.offsets.span(),
            self.runs(),
            nodes.span(),
            len(nodes),
            most,
            replace,
            offsets.span()
        ]
    }

    /// Sets the `offsets` of the edges that `nodes` will draw.
    fn count(&mut self, hop: usize, nodes: &Buffer, offsets: &Buffer) -> Result<()> {
        let (rule, ends) = (self.rule(hop, nodes, offsets), len(offsets));
        match self.weights() {
            Some(weights) => self.launch(
                "count_weighted",
                Grid::warps(ends),
                &[&rule[..], args![weights]].concat(),
            )?,
            None => self.launch("count_edges", Grid::threads(ends), &rule)?,
        }
        self.scan(offsets)
    }

    fn draw(&self, hop: usize, block: &GpuBlock, key: Span, drawn: Option<Span>) -> Result<()> {
        let [from, to, ids] = [&self.graph.relations, &block.relations, &block.edge_ids]
            .map(|all| all.as_ref().map(Buffer::span));
        let args = [
            &self.rule(hop, &block.nodes, &block.offsets)[..],
            args![
                key,
                Purpose::Sampling as u32,
                self.sampling.stream(hop),
                self.graph.sources.span()
            ],
            args![block.sources.span(), from, to, ids, len(&block.sources), drawn],
        ]
        .concat();
        let grid = Grid::warps(len(&block.nodes));
        if self.weights().is_none() && !self.sampling.labor {
            return self.launch("draw_uniform", grid, &args);
        }
        self.launch(
            "draw_ranked",
            grid,
            &[&args, &args![self.weights(), self.sampling.labor][..]].concat(),
        )
    }

    /// The arguments that all of a hop's relabelling starts with.
    fn claims(&self, block: &GpuBlock) -> [Arg; 4] {
        *args![
            block.sources.span(),
            last(&block.offsets).span(),
            len(&block.sources),
            self.table.span()
        ]
    }

    /// For each edge, how many before it bring a new node; and last their total.
    pub(super) fn rank_new_nodes(&mut self, block: &GpuBlock) -> Result<Buffer> {
        let (claims, edges) = (self.claims(block), len(&block.sources));
        let ranks = self.ranks.get::<u32>(&self.stream, edges + 1)?;
        self.launch("claim_sources", Grid::threads(edges), &claims)?;
        self.launch(
            "flag_new",
            Grid::threads(edges + 1),
            &[&claims[..], args![ranks.span()]].concat(),
        )?;
        self.scan(&ranks).map(|()| ranks)
    }

    /// Turns the block's sources into rows, and leaves the node of each row in `nodes`.
    pub(super) fn relabel(
        &self,
        block: &GpuBlock,
        ranks: &Buffer,
        nodes: &Buffer,
        numbered: Option<Span>,
    ) -> Result<()> {
        self.stream.fill(nodes, 0xff)?;
        // SAFETY: both are device buffers, which outlive the work queued on them.
        unsafe { self.stream.copy(nodes.span(), block.nodes.span()) }?;
        let rest = args![ranks.span(), self.node_count.span(), nodes.span(), len(nodes), numbered];
        let grid = Grid::threads(len(&block.sources) + usize::from(numbered.is_some()));
        self.launch("number_sources", grid, &[&self.claims(block)[..], rest].concat())?;
        self.enter(nodes)
    }
}

fn checked(count: usize) -> Result<usize> {
    (count <= Block::<BatchRow>::MAX_EDGES).then_some(count).ok_or(SampleError::TooManyEdges)
}

fn last(ids: &Buffer) -> Buffer {
    ids.part::<u32>(len(ids) - 1..len(ids))
}
