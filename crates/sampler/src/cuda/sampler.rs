//! The launches of one batch: per hop, count, scan, draw and relabel.

use std::mem;

use nhop_cuda::{Arg, Buffer, Grid, Span, Stream, args};
use nhop_graph::Purpose;

use super::{GpuBlock, GpuGraph, PADDING, PROGRAM};
use crate::{BatchRow, Block, Fanout, SampleError, Sampling};

type Result<T> = std::result::Result<T, SampleError>;

/// `TILE` in `scan.cu`.
const SCAN_TILE: usize = 2048;
/// Beyond this many edges in a hop, padding wastes more than reading the sizes back costs.
const MAX_PADDED_EDGES: usize = 1 << 26;

/// Memory that is kept from batch to batch, and grows when it must.
#[derive(Debug, Default)]
struct Reused(Buffer);

impl Reused {
    fn get<T: bytemuck::Pod>(&mut self, stream: &Stream, len: usize) -> Result<Buffer> {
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
    nodes: Reused,
}

/// Samples neighbourhoods on a stream.
#[derive(Debug)]
pub struct GpuSampler {
    stream: Stream,
    graph: GpuGraph,
    sampling: Sampling,
    hops: Vec<HopBuffers>,
    /// See `relabel.cu`. It is all `PADDING` between batches, unless one failed.
    table: Buffer,
    table_is_clean: bool,
    node_count: Buffer,
    seeds: Reused,
    ranks: Reused,
    tile_sums: Reused,
}

fn len(ids: &Buffer) -> usize {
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
            tile_sums: Reused::default(),
        })
    }

    /// The graph's relations, if each is drawn from separately.
    fn runs(&self) -> Option<Span> {
        self.graph.relations.as_ref().filter(|_| self.sampling.per_relation).map(Buffer::span)
    }

    /// The most edges that `rows` destinations can draw, if that is a sensible size to pad to.
    fn edge_capacity(&self, fanout: Fanout, rows: usize) -> Option<usize> {
        let each = match fanout {
            _ if self.runs().is_some() => return None,
            Fanout::AtMost(count) if self.sampling.replace => count as usize,
            Fanout::AtMost(count) => self.graph.max_degree.min(count as usize),
            Fanout::All => return None,
        };
        rows.checked_mul(each).filter(|&edges| edges <= MAX_PADDED_EDGES)
    }

    /// Repeated seeds keep their rows, so there can be more rows than nodes.
    fn row_capacity(&self, seeds: usize, rows: usize, edges: usize) -> usize {
        (rows + edges).min(self.graph.node_count + seeds)
    }

    /// Whether batches of this many seeds have fixed sizes, and never wait for the GPU.
    pub fn has_fixed_sizes(&self, seeds: usize) -> bool {
        let hop =
            |rows, &fanout| Some(self.row_capacity(seeds, rows, self.edge_capacity(fanout, rows)?));
        self.sampling.fanouts.iter().try_fold(seeds, hop).is_some()
    }

    /// Queues the sampling of `seeds` under `key`, and returns the hops from the seeds outward.
    ///
    /// # Safety
    /// `seeds` must hold nodes of the graph, followed only by [`PADDING`], and `key` a key's bits.
    /// Both must stay valid until the work has run.
    pub unsafe fn sample(&mut self, seeds: Span, key: Span) -> Result<Vec<GpuBlock>> {
        if !mem::take(&mut self.table_is_clean) {
            self.stream.fill(&self.table, 0xff)?;
        }
        let seed_count = seeds.bytes() / size_of::<u32>();
        let (mut nodes, mut blocks) =
            (self.seeds.get::<u32>(&self.stream, seed_count)?, Vec::new());
        // SAFETY: the caller vouches for `seeds`, and a buffer outlives the work queued on it.
        unsafe { self.stream.copy(nodes.span(), seeds) }?;
        self.enter(&nodes)?;
        for hop in 0..self.hops.len() {
            let mut block = self.draw(hop, &nodes, key)?;
            if hop < self.sampling.relabelled_hops() {
                nodes = self.relabel(hop, &block, seed_count)?;
                (block.source_count, block.source_nodes) = (len(&nodes), Some(nodes.clone()));
            }
            blocks.push(block);
        }
        self.launch(
            "forget_nodes",
            Grid::threads(len(&nodes)),
            args![nodes.span(), len(&nodes), self.table.span()],
        )?;
        self.table_is_clean = true;
        Ok(blocks)
    }

    fn launch(&self, kernel: &'static str, grid: Grid, args: &[Arg]) -> Result<()> {
        // SAFETY: every caller in this file sizes the buffers for the kernel. Ids are in range by
        // the promises of `sample` and `GpuGraph`, and buffers outlive the work queued on them.
        Ok(unsafe { self.stream.launch(&PROGRAM, kernel, grid, args) }?)
    }

    fn enter(&self, nodes: &Buffer) -> Result<()> {
        let args = args![nodes.span(), len(nodes), self.table.span(), self.node_count.span()];
        self.launch("enter_nodes", Grid::threads(len(nodes)), args)
    }

    fn scan(&mut self, values: &Buffer) -> Result<()> {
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

    fn draw(&mut self, hop: usize, nodes: &Buffer, key: Span) -> Result<GpuBlock> {
        let (rows, fanout) = (len(nodes), self.sampling.fanouts[hop]);
        let (most, replace) = match fanout {
            Fanout::AtMost(count) => (count, self.sampling.replace),
            Fanout::All => (PADDING, false),
        };
        let offsets = self.hops[hop].offsets.get::<u32>(&self.stream, rows + 1)?;
        let (graph_offsets, graph_sources) = (self.graph.offsets.span(), self.graph.sources.span());
        let weights =
            self.graph.weights.as_ref().filter(|_| self.sampling.weighted).map(Buffer::span);
        let rule =
            *args![graph_offsets, self.runs(), nodes.span(), rows, most, replace, offsets.span()];
        match weights {
            Some(weights) => self.launch(
                "count_weighted",
                Grid::warps(rows + 1),
                &[&rule[..], args![weights]].concat(),
            )?,
            None => self.launch("count_edges", Grid::threads(rows + 1), &rule)?,
        }
        self.scan(&offsets)?;

        let edges =
            self.edge_capacity(fanout, rows).map_or_else(|| self.read_total(&offsets), Ok)?;
        if edges > Block::<BatchRow>::MAX_EDGES {
            return Err(SampleError::TooManyEdges);
        }
        let sources = self.hops[hop].sources.get::<u32>(&self.stream, edges)?;
        let relations = self
            .graph
            .relations
            .as_ref()
            .map(|_| self.hops[hop].relations.get::<u16>(&self.stream, edges))
            .transpose()?;
        let [from, to] =
            [&self.graph.relations, &relations].map(|all| all.as_ref().map(Buffer::span));
        let stream = self.sampling.stream(hop);
        let args = &[
            &rule[..],
            args![key, Purpose::Sampling as u32, stream, graph_sources, sources.span(), from, to],
        ]
        .concat()[..];
        if weights.is_some() || self.sampling.labor {
            self.launch(
                "draw_ranked",
                Grid::warps(rows),
                &[args, &args![weights, self.sampling.labor][..]].concat(),
            )?;
        } else {
            self.launch("draw_uniform", Grid::warps(rows), args)?;
        }
        Ok(GpuBlock {
            nodes: nodes.clone(),
            offsets,
            sources,
            relations,
            source_nodes: None,
            source_count: self.graph.node_count,
        })
    }

    /// Turns the block's sources into rows, and returns the node of each row.
    fn relabel(&mut self, hop: usize, block: &GpuBlock, seeds: usize) -> Result<Buffer> {
        let (rows, edges) = (len(&block.nodes), len(&block.sources));
        let (sources, edge_count, table) =
            (block.sources.span(), last(&block.offsets).span(), self.table.span());
        let ranks = self.ranks.get::<u32>(&self.stream, edges + 1)?;
        self.launch("claim_sources", Grid::threads(edges), args![sources, edge_count, table])?;
        self.launch(
            "flag_new",
            Grid::threads(edges + 1),
            args![sources, edge_count, table, edges, ranks.span()],
        )?;
        self.scan(&ranks)?;

        let new = match self.edge_capacity(self.sampling.fanouts[hop], rows) {
            Some(_) => edges,
            None => self.read_total(&ranks)?,
        };
        let capacity = self.row_capacity(seeds, rows, new);
        if capacity > Block::<BatchRow>::MAX_EDGES {
            return Err(SampleError::TooManyEdges);
        }
        let nodes = self.hops[hop].nodes.get::<u32>(&self.stream, capacity)?;
        self.stream.fill(&nodes, 0xff)?;
        // SAFETY: both are device buffers, which outlive the work queued on them.
        unsafe { self.stream.copy(nodes.span(), block.nodes.span()) }?;
        let args =
            args![sources, edge_count, table, ranks.span(), self.node_count.span(), nodes.span()];
        self.launch("number_sources", Grid::threads(edges), args)?;
        self.enter(&nodes).map(|()| nodes)
    }
}

fn last(ids: &Buffer) -> Buffer {
    ids.part::<u32>(len(ids) - 1..len(ids))
}
