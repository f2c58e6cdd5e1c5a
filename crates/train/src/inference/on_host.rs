//! Exact inference, layer by layer over all neighbours.
//!
//! A sweep computes one layer for the nodes that the next one needs, in chunks that the ranks take
//! in turn and then pass to each other. Each chunk is at once projected for the next layer, if that
//! is the cheaper order, so only what the next layer reads is stored.

mod locality;
mod reach;
mod tables;

use std::ops::Range;

use nhop_graph::NodeId;
use nhop_models::{Block, Layer, Network, Pass, Workload};
use nhop_torch::tch::{self, Tensor};
use rayon::prelude::*;

use self::reach::NodeSet;
use self::tables::{Budget, Table};
use crate::input::Input;
use crate::{Config, Place, Result, TrainError, Worker, threads};

/// Half the budget is for tables. The rest is for a chunk's inputs, outputs and temporaries, each of
/// which may take this fraction of it, and for buffers kept for reuse.
const CHUNK_SHARE: usize = 32;
/// Nodes whose edges a thread looks up at a time.
const NODES_PER_PIECE: usize = 128;
/// Larger chunks gain nothing.
const MAX_CHUNK_BYTES: usize = 64 << 20;

/// Told how many rows have been computed, of how many. An error from it ends the inference.
pub(crate) type Watch<'a> = &'a mut dyn FnMut(usize, usize) -> Result<()>;

/// The results for the asked-for nodes, on the host of every rank.
pub(crate) struct Inferred {
    pub outputs: Tensor,
    /// The last layer's input, if it was asked for.
    pub embeddings: Option<Tensor>,
}

/// One layer's part of the work.
struct Level<'a> {
    layer: &'a dyn Layer,
    sources: NodeSet,
    projects: bool,
}

/// The tables that a layer reads.
struct Inputs {
    /// None if the model's input is fetched for each chunk.
    tables: Vec<Table>,
    /// The rows are all the graph's nodes, whatever the level's sources are.
    by_node: bool,
    /// The tables on the computing device, if the layer can read them there in place.
    in_place: Option<Vec<Tensor>>,
}

struct Inference<'a> {
    worker: &'a Worker,
    input: &'a Input<'a>,
    pass: Pass,
    budget: Budget,
    chunk_bytes: usize,
    chunk_rows: usize,
    done: usize,
    total: usize,
    watch: Watch<'a>,
}

fn index_tensor(ids: impl Iterator<Item = u32>) -> Result<Tensor> {
    Ok(Tensor::f_from_slice(&ids.map(i64::from).collect::<Vec<_>>())?)
}

pub(crate) fn infer(
    worker: &Worker,
    (input, network): (&Input, &Network),
    config: &Config,
    nodes: &[NodeId],
    embeddings: bool,
    watch: Watch,
) -> Result<Inferred> {
    let (graph, _no_grad) = (worker.data().graph(), tch::no_grad_guard());
    let asked = NodeSet::listed(nodes);
    let (mut levels, mut order) = (Vec::<Level>::new(), None);
    for layer in network.layers().iter().rev() {
        let destinations = levels.first().map_or(&asked, |level| &level.sources);
        let (sources, edges) = destinations.with_neighbors(graph, &mut order)?;
        let projects = layer.should_project(Workload::new(
            sources.nodes.len(),
            destinations.nodes.len(),
            edges,
        ));
        levels.insert(0, Level { layer: &**layer, sources, projects });
    }
    let Some(first) = levels.first() else {
        return Err(TrainError::setting("the number of layers", 0, "at least 1"));
    };
    let last = levels.len() - 1;
    // The first layer reads the features in place if it can, and fetches them for each chunk if a
    // copy would not fit. Otherwise a sweep prepares them.
    let reads_input = !(first.projects || (embeddings && last == 0));
    let is_plain = reads_input && input.is_loaded() && worker.pipeline.is_empty();
    let table = is_plain.then(|| worker.host_features()?.in_place()).transpose()?.flatten();
    let is_large =
        first.sources.nodes.len() * input.width * size_of::<f32>() > worker.memory_budget / 2;
    let (by_node, skips_sweep) = (table.is_some(), table.is_some() || (reads_input && is_large));

    let mut run = Inference {
        worker,
        input,
        pass: worker.pass_over(graph, network, config)?,
        budget: Budget::new(worker.memory_budget / 2),
        chunk_bytes: (worker.memory_budget / CHUNK_SHARE).min(MAX_CHUNK_BYTES),
        chunk_rows: config.eval_batch_size,
        done: 0,
        total: nodes.len()
            + levels[usize::from(skips_sweep)..]
                .iter()
                .map(|level| level.sources.nodes.len())
                .sum::<usize>(),
        watch,
    };
    worker.synchronize()?;
    let widest = config.hidden.max(input.width);
    if worker.gpu().is_none() {
        threads::suit(worker.threads(), run.total * widest);
    }
    let mut tables = match table {
        Some(table) => vec![table.into()],
        None if skips_sweep => Vec::new(),
        None => run.sweep(&first.sources.nodes, widest, 0, |run, chunk| {
            run.hand_on(first, chunk, run.features(chunk)?, embeddings && last == 0)
        })?,
    };

    let mut kept = None;
    for (index, level) in levels.iter().enumerate() {
        if embeddings && index == last {
            kept = tables.pop();
        }
        let inputs = run.place(level, tables, by_node && index == 0)?;
        let next = levels.get(index + 1);
        let widest = inputs
            .tables
            .iter()
            .map(|table| table.size()[1] as usize)
            .fold(if inputs.tables.is_empty() { widest } else { config.hidden }, usize::max);
        // Where rows must be fetched for a chunk, each edge may bring one.
        let per_edge = if inputs.in_place.is_some() { 2 } else { widest };
        tables = run.sweep(
            &next.map_or(&asked, |next| &next.sources).nodes,
            widest,
            per_edge,
            |run, chunk| {
                let (block, x) = run.block(level, &inputs, chunk)?;
                let finish = network.finish(&run.pass, &block, index)?;
                let output = match level.projects {
                    true => level.layer.combine(&run.pass, &block, &x, &finish)?,
                    false => level.layer.forward(&run.pass, &block, &x[0], &finish)?,
                };
                match next {
                    Some(next) => run.hand_on(next, chunk, output, embeddings && index + 1 == last),
                    None => Ok(vec![output]),
                }
            },
        )?;
    }

    let embed = |all: Table| -> Result<_> {
        let rows = index_tensor(nodes.iter().map(|&node| levels[last].sources.row(node)))?;
        Ok(all.f_index_select_out(
            &*run.budget.table(nodes.len(), all.size()[1] as usize)?,
            0,
            &rows,
        )?)
    };
    Ok(Inferred { outputs: tables[0].shallow_clone(), embeddings: kept.map(embed).transpose()? })
}

impl Inference<'_> {
    /// The model's input for `nodes`, on the computing device.
    fn features(&self, nodes: &[NodeId]) -> Result<Tensor> {
        if !self.input.is_loaded() {
            return Ok(self.input.rows(&self.pass, nodes)?.0);
        }
        let (data, pipeline, device) =
            (self.worker.data(), &self.worker.pipeline, self.pass.device());
        let ids = index_tensor(nodes.iter().map(|node| node.get()))?;
        let own = pipeline.store.is_none().then(|| self.worker.host_features()?.gather(nodes));
        let rows = pipeline.run(Place::Host, data, &ids, own.transpose()?)?;
        let rows = pipeline.run(
            Place::Device,
            data,
            &ids.f_to_device(device)?,
            rows.map(|rows| rows.f_to_device(device)).transpose()?,
        )?;
        rows.ok_or(TrainError::Missing("node features"))
    }

    /// What `level` will read of `nodes`, whose inputs are `x`; and with `keep`, then `x` itself.
    fn hand_on(
        &self,
        level: &Level,
        nodes: &[NodeId],
        x: Tensor,
        keep: bool,
    ) -> Result<Vec<Tensor>> {
        let ids = || index_tensor(nodes.iter().map(|node| node.get()));
        let mut tables = match level.projects {
            true => level.layer.project(&self.pass, &ids()?.f_to_device(x.device())?, &x)?,
            false => vec![x.shallow_clone()],
        };
        tables.extend(keep.then_some(x));
        Ok(tables)
    }

    /// Copies `tables` to the GPU if they leave it half its free memory.
    fn place(&self, level: &Level, tables: Vec<Table>, by_node: bool) -> Result<Inputs> {
        let bytes: usize = tables.iter().map(|table| table.numel() * size_of::<f32>()).sum();
        let free = self
            .worker
            .gpu()
            .map(|gpu| gpu.gpu().info())
            .transpose()?
            .map_or(usize::MAX, |info| info.free_bytes);
        // All ranks must agree, because the answer decides the size of the chunks.
        let fits = !self.worker.group().any(bytes > free / 2)?;
        let copies = tables.iter().map(|table| table.f_to_device(self.pass.device()));
        let in_place = (fits
            && !tables.is_empty()
            && (level.projects || level.layer.reads_in_place(self.pass.device())))
        .then(|| copies.collect())
        .transpose()?;
        Ok(Inputs { tables, by_node, in_place })
    }

    /// All in-edges of `nodes`, and the rows that they index, on the computing device.
    fn block(
        &self,
        level: &Level,
        inputs: &Inputs,
        nodes: &[NodeId],
    ) -> Result<(Block, Vec<Tensor>)> {
        let (graph, set, by_node) = (self.worker.data().graph(), &level.sources, inputs.by_node);
        let row = |&node: &NodeId| if by_node { node.get() } else { set.row(node) };
        let (mut offsets, mut own, mut edges) = (vec![0], Vec::from_iter(nodes.iter().map(row)), 0);
        for &node in nodes {
            edges += graph.in_edges(node)?.len();
            offsets
                .push(i32::try_from(edges).map_err(|_| nhop_sampler::SampleError::TooManyEdges)?
                    as u32);
        }
        let rows_of = |nodes: &[NodeId]| {
            let mut rows = Vec::new();
            nodes.iter().try_for_each(|&node| {
                graph.in_neighbors(node).map(|sources| rows.extend(sources.iter().map(row)))
            })?;
            Ok(rows)
        };
        let mut sources =
            nodes.par_chunks(NODES_PER_PIECE).map(rows_of).collect::<Result<Vec<_>>>()?.concat();
        let device = self.pass.device();
        let x = match &inputs.in_place {
            Some(tables) => tables.iter().map(Tensor::shallow_clone).collect(),
            None => {
                let mut distinct = [&sources[..], &own].concat();
                distinct.sort_unstable();
                distinct.dedup();
                sources
                    .iter_mut()
                    .chain(&mut own)
                    .for_each(|row| *row = distinct.partition_point(|other| other < row) as u32);
                let rows = index_tensor(distinct.iter().copied())?;
                let fetch = |table: &Table| table.f_index_select(0, &rows)?.f_to_device(device);
                match inputs.tables.is_empty() {
                    true => vec![self.features(&Vec::from_iter(
                        distinct.iter().map(|&row| set.nodes[row as usize]),
                    ))?],
                    false => inputs.tables.iter().map(fetch).collect::<Result<Vec<_>, _>>()?,
                }
            }
        };
        let mut block =
            Block::over_table(&offsets, &sources, x[0].size()[0] as usize, &own, nodes)?;
        if graph.relations().is_some() {
            let relations = nodes.iter().map(|&node| graph.in_relations(node));
            block = block.with_relations(&relations.collect::<Result<Vec<_>, _>>()?.concat())?;
        }
        Ok((block.to_device(device)?, x))
    }

    /// Cuts `nodes` so that a chunk's rows of `width` values, and `per_edge` for each of its edges,
    /// fit the budget. A hub that does not has a chunk to itself.
    fn chunks(&self, nodes: &[NodeId], width: usize, per_edge: usize) -> Result<Vec<Range<usize>>> {
        let most_rows = self.chunk_rows.min(nodes.len().div_ceil(self.worker.group().size()));
        let (mut chunks, mut start, mut bytes) = (Vec::new(), 0, 0);
        for (index, &node) in nodes.iter().enumerate() {
            let own = size_of::<f32>()
                * (width + per_edge * self.worker.data().graph().in_edges(node)?.len());
            if index > start && (index - start == most_rows || bytes + own > self.chunk_bytes) {
                chunks.push(start..index);
                (start, bytes) = (index, 0);
            }
            bytes += own;
        }
        chunks.push(start..nodes.len());
        Ok(chunks)
    }

    /// Tables of what `compute` gives for `nodes`, complete on every rank.
    fn sweep(
        &mut self,
        nodes: &[NodeId],
        width: usize,
        per_edge: usize,
        compute: impl Fn(&Self, &[NodeId]) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Table>> {
        let group = self.worker.group();
        nhop_torch::release_buffers();
        let table_for = |none: &Tensor| self.budget.table(nodes.len(), none.size()[1] as usize);
        let mut tables = compute(self, &[])?.iter().map(table_for).collect::<Result<Vec<_>>>()?;
        let rows = |table: &Table, chunk: &Range<usize>| {
            table.f_narrow(0, chunk.start as i64, chunk.len() as i64)
        };
        for round in self.chunks(nodes, width, per_edge)?.chunks(group.size()) {
            // A rank without a chunk still answers the others' requests for its rows.
            let chunk = round.get(group.rank()).cloned().unwrap_or_default();
            for (table, part) in tables.iter_mut().zip(compute(self, &nodes[chunk.clone()])?) {
                table.put(chunk.start, &part)?;
            }
            for (owner, chunk) in round.iter().enumerate().filter(|(_, chunk)| !chunk.is_empty()) {
                tables.iter().try_for_each(|table| {
                    Ok::<_, TrainError>(group.broadcast(&mut rows(table, chunk)?, owner)?)
                })?;
                self.done += chunk.len();
            }
            (self.watch)(self.done, self.total)?;
        }
        Ok(tables)
    }
}
