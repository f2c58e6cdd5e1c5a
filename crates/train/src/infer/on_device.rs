//! Inference with whole layers on the GPU, for which the host never waits.
//!
//! A layer's tables have a row for every node, so the graph's own edges index them and nothing is relabelled.
//! A layer is computed for all nodes unless those that are needed have very few edges, because listing an edge
//! costs the host far more than summing it costs the GPU.

use std::ops::Range;

use nhop_cuda::Buffer;
use nhop_graph::{Graph, NodeId};
use nhop_models::{Block, Workload};
use nhop_sampler::SampleError;
use nhop_torch::tch::{Kind, Tensor};

use super::{Inferred, Query, Watch};
use crate::data::edges::EdgeValues;
use crate::runtime::placement::GpuData;
use crate::{Location, Result, TrainError, architecture};

/// Nodes are listed while they have at most one in this many of the graph's edges.
const LISTED_SHARE: usize = 128;
/// A layer's input and output, and a chunk's rows with their temporaries, in tables of the widest rows.
const TABLES: usize = 4;
const COPIES_IN_A_CHUNK: usize = 6;
/// Chunks that the host must stage are kept small, so that one is copied while another is computed.
const STAGED_BYTES: usize = 64 << 20;

/// The nodes that a table has valid rows for.
#[derive(Clone)]
enum Needed {
    All,
    /// Ascending.
    Listed(Vec<NodeId>),
}

impl Needed {
    /// `nodes`, unless they have too many edges; and the number of edges.
    fn of(graph: &Graph, mut nodes: Vec<NodeId>) -> Result<(Self, usize)> {
        let mut edges = 0;
        for &node in &nodes {
            edges += graph.in_edges(node)?.len();
        }
        if edges > graph.edge_count() / LISTED_SHARE {
            return Ok((Self::All, graph.edge_count()));
        }
        nodes.sort_unstable();
        nodes.dedup();
        Ok((Self::Listed(nodes), edges))
    }

    fn with_neighbors(&self, graph: &Graph) -> Result<(Self, usize)> {
        let Self::Listed(nodes) = self else { return Ok((Self::All, graph.edge_count())) };
        let mut all = nodes.clone();
        nodes
            .iter()
            .try_for_each(|&node| graph.in_neighbors(node).map(|sources| all.extend(sources)))?;
        Self::of(graph, all)
    }

    fn len(&self, graph: &Graph) -> usize {
        match self {
            Self::All => graph.node_count(),
            Self::Listed(nodes) => nodes.len(),
        }
    }

    fn nodes(&self, chunk: Range<usize>) -> Vec<NodeId> {
        match self {
            Self::All => chunk.map(|node| NodeId::new(node as u32)).collect(),
            Self::Listed(nodes) => nodes[chunk].to_vec(),
        }
    }
}

fn widest(query: &Query) -> usize {
    let outputs = query.worker.data().labels().map_or(0, |labels| labels.outputs());
    query.config.hidden.max(query.input.width).max(outputs * query.config.output_heads)
}

/// The bytes that are left for a chunk, if every rank's GPU has room for whole layers. All ranks must call it.
pub(super) fn room(query: &Query) -> Result<Option<usize>> {
    let worker = query.worker;
    let nodes = worker.data().graph().node_count();
    if worker.gpu().is_none() || nodes >= i32::MAX as usize {
        return Ok(None);
    }
    let local_room = worker.gpu_memory_budget.unwrap_or(usize::MAX).min(worker.room()? / 2);
    let least = worker.group().gather(&local_room)?.into_iter().min().unwrap_or(0);
    let table = nodes * widest(query) * size_of::<f32>();
    Ok((TABLES * table <= least).then(|| least - (TABLES - 1) * table))
}

struct Sweeps<'a> {
    query: &'a Query<'a>,
    gpu_data: &'a GpuData,
    graph: &'a Graph,
    chunk_bytes: usize,
    done: usize,
    total: usize,
    watch: Watch<'a>,
}

pub(super) fn infer(query: &Query, chunk_bytes: usize, watch: Watch) -> Result<Inferred> {
    let (worker, graph) = (query.worker, query.worker.data().graph());
    let gpu_data = worker.gpu_data.as_ref().ok_or(TrainError::Missing("GPU"))?;
    // From the last layer back: each one's step and destinations.
    let (mut needed, mut edges) = Needed::of(graph, query.nodes.to_vec())?;
    let mut levels = Vec::new();
    for index in (0..query.network.layers().len()).rev() {
        let (sources, their_edges) = needed.with_neighbors(graph)?;
        let work = Workload::new(sources.len(graph), needed.len(graph), edges);
        levels.insert(0, (query.step(index, work), needed));
        (needed, edges) = (sources, their_edges);
    }

    let first = levels[0].0;
    let is_plain = query.input.is_loaded() && worker.pipeline.is_empty();
    let table = gpu_data
        .features
        .as_ref()
        .filter(|_| is_plain && !first.projects && !query.keeps_input_of(first));
    let table = table.map(|features| features.in_place()).transpose()?.flatten();
    let total = levels.iter().map(|(_, needed)| needed.len(graph)).sum::<usize>()
        + if table.is_some() { 0 } else { needed.len(graph) };
    let mut run = Sweeps { query, gpu_data, graph, chunk_bytes, done: 0, total, watch };
    let mut tables = match table {
        Some(table) => vec![table],
        None => run.sweep(&needed, 0, |run, chunk| {
            let nodes = run.ids(&needed, chunk.clone())?;
            query.hand_on(
                first,
                || Ok(nodes.f_to_kind(Kind::Int64)?),
                run.input(&needed, chunk, &nodes)?,
            )
        })?,
    };

    let mut kept = None;
    for (step, needed) in &levels {
        if query.keeps_input_of(*step) {
            kept = tables.pop();
        }
        let inputs = tables.iter().map(|table| table.size()[1] as usize).max().unwrap_or(0);
        let per_edge = size_of::<f32>()
            * (architecture::of(query.config.model).values_per_edge(query.config, inputs)
                + EdgeValues::count(graph, query.config));
        run.graph = &query.graphs[step.index];
        tables = run.sweep(needed, per_edge, |run, chunk| {
            let (block, nodes) = run.block(needed, chunk.clone())?;
            let output = query.compute(*step, (block, || needed.nodes(chunk)), &tables)?;
            match levels.get(step.index + 1) {
                Some((next, _)) => {
                    query.hand_on(*next, || Ok(nodes.f_to_kind(Kind::Int64)?), output)
                }
                None => Ok(vec![output]),
            }
        })?;
    }
    let is_every_node = query.nodes.iter().copied().eq(graph.nodes());
    let rows = (!is_every_node).then(|| query.indices(query.nodes)).transpose()?;
    let asked = |table: &Tensor| {
        rows.as_ref().map_or(Ok(table.shallow_clone()), |rows| table.f_index_select(0, rows))
    };
    Ok(Inferred {
        outputs: asked(&tables[0])?,
        kept: kept.iter().map(asked).collect::<Result<_, _>>()?,
    })
}

impl Sweeps<'_> {
    /// The nodes of `chunk`, as `i32` on the device.
    fn ids(&self, needed: &Needed, chunk: Range<usize>) -> Result<Tensor> {
        match needed {
            Needed::All => Ok(Tensor::f_arange_start(
                chunk.start as i64,
                chunk.end as i64,
                (Kind::Int, self.gpu_data.gpu.device()),
            )?),
            Needed::Listed(nodes) => self
                .query
                .worker
                .upload(Tensor::f_from_slice::<i32>(bytemuck::cast_slice(&nodes[chunk]))?),
        }
    }

    fn reads_input_on_device(&self) -> bool {
        let Query { worker, input, .. } = self.query;
        input.is_on_device()
            || (input.is_loaded() && worker.pipeline.is_empty() && self.gpu_data.features.is_some())
    }

    /// The model's input for `chunk`, whose nodes are `ids`.
    fn input(&self, needed: &Needed, chunk: Range<usize>, ids: &Tensor) -> Result<Tensor> {
        let Query { input, pass, .. } = self.query;
        match &self.gpu_data.features {
            _ if !self.reads_input_on_device() => self.query.features(&needed.nodes(chunk)),
            // SAFETY: these are nodes of the graph.
            Some(features) if input.is_loaded() => unsafe { features.gather(ids) },
            _ => {
                let count = |each: &[u32]| {
                    needed.nodes(chunk).iter().map(|node| each[node.index()] as usize).sum()
                };
                let nonzeros = input.nonzeros().map_or(0, |all| count(all.of_nodes()));
                if nonzeros >= i32::MAX as usize {
                    return Err(SampleError::TooManyEdges.into());
                }
                // SAFETY: these are nodes of the graph, and have that many values.
                Ok(unsafe { input.rows_on_device(pass, ids, nonzeros) }?.0)
            }
        }
    }

    /// The graph's arrays where the GPU reads them, if they are those of the graph that is being scored.
    fn arrays(&self) -> Option<(&Buffer, &Buffer, Option<&Buffer>)> {
        let placed = self.query.worker.data().training_graph();
        let is_same = placed.offsets().as_ptr() == self.graph.offsets().as_ptr();
        let graph = self.gpu_data.graph.as_ref().filter(|_| is_same);
        // SAFETY: they go only into blocks, which are never written to.
        graph.map(|graph| unsafe { graph.arrays() })
    }

    /// Values `range` of `array` in the device's own memory.
    fn slice<T>(&self, array: &Buffer, range: Range<usize>, kind: Kind) -> Result<Tensor> {
        let (gpu, part) = (&self.gpu_data.gpu, array.part::<T>(range.clone()));
        if self.gpu_data.plan.graph == Location::Device {
            return Ok(gpu.tensor(&part, kind)?);
        }
        let copy = Tensor::f_empty([range.len() as i64], (kind, gpu.device()))?;
        // SAFETY: a buffer outlives the work queued on it, and libtorch reuses a tensor's memory only in
        // this stream's order.
        unsafe { gpu.stream()?.copy(gpu.span(&copy), part.span()) }?;
        Ok(copy)
    }

    /// All in-edges of `chunk`, over tables with a row for each node; and its nodes.
    fn block(&self, needed: &Needed, chunk: Range<usize>) -> Result<(Block, Tensor)> {
        let (graph, ids) = (self.graph, self.ids(needed, chunk.clone())?);
        let (Needed::All, Some((offsets, sources, relations))) = (needed, self.arrays()) else {
            let nodes = needed.nodes(chunk);
            let (mut offsets, mut sources, mut relations) = (vec![0], Vec::new(), Vec::new());
            for &node in &nodes {
                sources.extend_from_slice(bytemuck::cast_slice(graph.in_neighbors(node)?));
                relations.extend_from_slice(graph.in_relations(node)?);
                offsets.push(
                    i32::try_from(sources.len()).map_err(|_| SampleError::TooManyEdges)? as u32
                );
            }
            let mut block = Block::over_table(
                &offsets,
                &sources,
                graph.node_count(),
                bytemuck::cast_slice(&nodes),
                &nodes,
            )?;
            if graph.relations().is_some() {
                block = block.with_relations(&relations)?;
            }
            return Ok((self.query.worker.upload_block(block, Vec::new())?.0, ids));
        };
        let edges = graph.offsets()[chunk.start] as usize..graph.offsets()[chunk.end] as usize;
        i32::try_from(edges.len()).map_err(|_| SampleError::TooManyEdges)?;
        let offsets = self.slice::<u64>(offsets, chunk.start..chunk.end + 1, Kind::Int64)?;
        let offsets = offsets.f_sub_scalar(edges.start as i64)?.f_to_kind(Kind::Int)?;
        let relations =
            relations.map(|all| self.slice::<u16>(all, edges.clone(), Kind::Int16)).transpose()?;
        let lists = [offsets, self.slice::<u32>(sources, edges, Kind::Int)?, ids.shallow_clone()];
        // SAFETY: they are consecutive nodes' parts of the graph, which was checked when it was placed.
        let block = unsafe {
            Block::from_tensors(
                lists,
                graph.node_count(),
                relations.map(|all| (all, graph.relation_count())),
            )
        };
        Ok((block, ids))
    }

    /// Cuts `needed` into chunks of about the same bytes, as many for each rank, that fit if no hub is too large.
    fn chunks(&self, needed: &Needed, per_edge: usize) -> Result<Vec<Range<usize>>> {
        let (graph, len) = (self.graph, needed.len(self.graph));
        let mut ends = vec![0];
        let offsets = match needed {
            Needed::All => &graph.offsets()[..],
            Needed::Listed(nodes) => {
                for &node in nodes {
                    ends.push(ends[ends.len() - 1] + graph.in_edges(node)?.len() as u64);
                }
                &ends
            }
        };
        let (row, edges) = (size_of::<f32>() * widest(self.query), offsets[len] as usize);
        let bytes_before =
            |index: usize| COPIES_IN_A_CHUNK * row * index + per_edge * offsets[index] as usize;
        let staged = match (per_edge, needed, self.arrays()) {
            (0, ..) if !self.reads_input_on_device() => len * row,
            (0, ..) | (_, Needed::All, Some(_)) => 0,
            _ => edges * size_of::<u32>(),
        };
        let least = [
            bytes_before(len).div_ceil(self.chunk_bytes.max(1)),
            staged.div_ceil(STAGED_BYTES),
            edges >> 29,
        ];
        let count = least.into_iter().fold(1, usize::max).min(len.max(1));
        let count = count.next_multiple_of(self.query.worker.group().size());
        let end = |part: usize| {
            let wanted = (bytes_before(len) as u128 * part as u128 / count as u128) as usize;
            let (mut low, mut high) = (0, len);
            while low < high {
                let middle = low.midpoint(high);
                (low, high) =
                    if bytes_before(middle) < wanted { (middle + 1, high) } else { (low, middle) };
            }
            low
        };
        Ok((0..count).map(|part| end(part)..end(part + 1)).collect())
    }

    /// Tables with a row for each node, in which those that are `needed` have what `compute` gives for them, on
    /// every rank. That takes `per_edge` bytes for each of their edges.
    fn sweep(
        &mut self,
        needed: &Needed,
        per_edge: usize,
        compute: impl Fn(&Self, Range<usize>) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let (worker, len) = (self.query.worker, needed.len(self.graph));
        let (group, chunks) = (worker.group(), self.chunks(needed, per_edge)?);
        let table_for = |part: &Tensor, rows: usize| {
            Tensor::f_empty([rows as i64, part.size()[1]], (part.kind(), part.device()))
        };
        let mut tables = Vec::new();
        for round in chunks.chunks(group.size()) {
            let parts = compute(self, round[group.rank()].clone())?;
            let (start, counts) = (round[0].start, Vec::from_iter(round.iter().map(Range::len)));
            let rows = counts.iter().sum::<usize>();
            if chunks.len() == 1 {
                tables = parts;
            } else {
                if tables.is_empty() {
                    tables =
                        parts.iter().map(|part| table_for(part, len)).collect::<Result<_, _>>()?;
                }
                for (table, part) in tables.iter().zip(&parts) {
                    worker.collectives().gather_into(
                        part,
                        &table.f_narrow(0, start as i64, rows as i64)?,
                        &counts,
                    )?;
                }
            }
            self.done += rows;
            (self.watch)(self.done, self.total)?;
        }
        let Needed::Listed(nodes) = needed else { return Ok(tables) };
        let rows = self.query.indices(nodes)?;
        let spread = |table: &Tensor| {
            table_for(table, self.graph.node_count())?.f_zero_()?.f_index_copy_(0, &rows, table)
        };
        Ok(tables.iter().map(spread).collect::<Result<_, _>>()?)
    }
}
