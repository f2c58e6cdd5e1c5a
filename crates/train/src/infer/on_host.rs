//! Inference with the layers in host memory, or in a file. A GPU gets each chunk's edges and rows while it
//! computes the one before, and gives back its results while it computes the next.

use std::ops::Range;

use nhop_graph::NodeId;
use nhop_models::{Block, Workload};
use nhop_torch::tch::{Kind, Tensor};
use rayon::prelude::*;

use super::download::Download;
use super::reach::NodeSet;
use super::tables::{Budget, Places, Table};
use super::{Inferred, Keep, Query, Step, Watch, index_tensor};
use crate::data::edges::EdgeValues;
use crate::runtime::threads;
use crate::{Result, Worker, architecture};

/// Half the budget is for tables. The rest is for a chunk's inputs, outputs and temporaries, each of
/// which may take this fraction of it, and for buffers kept for reuse.
const CHUNK_SHARE: usize = 32;
/// Nodes whose edges a thread looks up at a time.
const NODES_PER_PIECE: usize = 128;
const LISTS_AHEAD: usize = 6;
/// Larger chunks gain nothing.
const MAX_CHUNK_BYTES: usize = 64 << 20;

/// One layer's part of the work.
struct Level<'a> {
    step: Step<'a>,
    sources: NodeSet,
}

/// The tables that a layer reads.
struct Inputs {
    /// None if the model's input is fetched for each chunk.
    tables: Vec<Table>,
    /// The rows are all the graph's nodes, whatever the level's sources are.
    by_node: bool,
    /// The tables on the computing device, if the layer can read them there in place.
    in_place: Option<Vec<Tensor>>,
    /// The node of each of their rows, unless they go `by_node`.
    nodes: Option<Tensor>,
}

struct Inference<'a> {
    worker: &'a Worker,
    query: &'a Query<'a>,
    budget: Budget,
    chunk_bytes: usize,
    chunk_rows: usize,
    done: usize,
    total: usize,
    watch: Watch<'a>,
}

pub(super) fn infer(query: &Query, watch: Watch) -> Result<Inferred> {
    let &Query { worker, input, network, config, nodes, .. } = query;
    let graph = worker.data().graph();
    let asked = NodeSet::listed(nodes);
    let mut levels = Vec::<Level>::new();
    for index in (0..network.layers().len()).rev() {
        let destinations = levels.first().map_or(&asked, |level| &level.sources);
        let (sources, edges) = destinations.with_neighbors(graph)?;
        query.clusters.find_for(graph, edges)?;
        let step =
            query.step(index, Workload::new(sources.nodes.len(), destinations.nodes.len(), edges));
        levels.insert(0, Level { step, sources });
    }
    let first = &levels[0];
    // The first layer reads the features in place if it can, and fetches them for each chunk if a
    // copy would not fit. Otherwise a sweep prepares them.
    let reads_input = !(first.step.projects || query.keeps_input_of(first.step));
    let is_plain = reads_input
        && input.is_loaded()
        && worker.pipeline.is_empty()
        && network.layers()[0].may_read_shared_memory();
    let table = is_plain.then(|| worker.host_features()?.in_place()).transpose()?.flatten();
    let is_large =
        first.sources.nodes.len() * input.width * size_of::<f32>() > worker.memory_budget / 2;
    let (by_node, skips_sweep) = (table.is_some(), table.is_some() || (reads_input && is_large));

    let mut run = Inference {
        worker,
        query,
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
    // Of the tables that a step reads.
    let is_narrow = config.bf16_layers && config.can_store_bf16() && worker.gpu().is_none();
    let kind_for = |step: Step| {
        if is_narrow && !query.keeps_input_of(step) { Kind::BFloat16 } else { Kind::Float }
    };
    let mut tables = match table {
        Some(table) => vec![table.into()],
        None if skips_sweep => Vec::new(),
        None => run.sweep(&first.sources.nodes, (widest, 0, Kind::Float), |_, chunk| {
            query.hand_on(first.step, || query.indices(chunk), query.features(chunk)?)
        })?,
    };

    // What is kept outlasts the tables, and is then read at random, so it is not what goes to a file first.
    let (mut kept, for_kept) = (Vec::new(), Budget::new(worker.memory_budget));
    for (index, level) in levels.iter().enumerate() {
        if let Some(all) = tables.pop_if(|_| query.keeps_input_of(level.step)) {
            let rows = index_tensor(nodes.iter().map(|&node| level.sources.row(node)))?;
            let budget = if query.keep == Keep::Hidden { &for_kept } else { &run.budget };
            let asked = budget.table(nodes.len(), all.size()[1] as usize, Kind::Float)?;
            let _ = all.f_index_select_out(&asked, 0, &rows)?;
            kept.push(asked);
        }
        let inputs =
            run.place(level, tables, (by_node && index == 0) || level.sources.is_by_node())?;
        let next = levels.get(index + 1);
        let widest = inputs
            .tables
            .iter()
            .map(|table| table.size()[1] as usize)
            .fold(if inputs.tables.is_empty() { widest } else { config.hidden }, usize::max);
        // Where rows must be fetched for a chunk, each edge may bring one.
        let per_edge = match (worker.gpu(), inputs.in_place.is_some()) {
            (None, true) => 2,
            (None, false) => widest,
            (Some(_), is_in_place) => {
                architecture::of(config.model).values_per_edge(config, widest)
                    + if is_in_place { 0 } else { widest }
            }
        };
        tables = run.sweep(
            &next.map_or(&asked, |next| &next.sources).nodes,
            (
                widest,
                per_edge + EdgeValues::count(graph, config),
                next.map_or(Kind::Float, |next| kind_for(next.step)),
            ),
            |run, chunk| {
                let (block, x) = run.block(level, &inputs, chunk)?;
                let output = query.compute(level.step, (block, || chunk.to_vec()), &x)?;
                match next {
                    Some(next) => query.hand_on(next.step, || query.indices(chunk), output),
                    None => Ok(vec![output]),
                }
            },
        )?;
    }

    let kept = kept.iter().map(|table| table.shallow_clone()).collect();
    Ok(Inferred { outputs: tables[0].shallow_clone(), kept })
}

fn ids(nodes: &[NodeId]) -> Result<Tensor> {
    Ok(Tensor::f_from_slice::<i32>(bytemuck::cast_slice(nodes))?)
}

impl Inference<'_> {
    /// Copies `tables` to the GPU if they leave it half its free memory.
    fn place(&self, level: &Level, tables: Vec<Table>, by_node: bool) -> Result<Inputs> {
        let bytes: usize = tables.iter().map(|table| table.numel() * size_of::<f32>()).sum();
        let room = match self.worker.gpu() {
            Some(_) => {
                (self.worker.room()? / 2).min(self.worker.gpu_memory_budget.unwrap_or(usize::MAX))
            }
            None => usize::MAX,
        };
        // All ranks must agree, because the answer decides the size of the chunks.
        let (fits, device) = (!self.worker.group().any(bytes > room)?, self.worker.device());
        let copies = tables.iter().map(|table| table.f_to_device(device));
        let in_place = (fits
            && !tables.is_empty()
            && (level.step.projects || level.step.layer.reads_in_place(device)))
        .then(|| copies.collect())
        .transpose()?;
        let nodes = (in_place.is_some() && !by_node)
            .then(|| self.worker.upload(ids(&level.sources.nodes)?));
        Ok(Inputs { tables, by_node, in_place, nodes: nodes.transpose()? })
    }

    /// All in-edges of `nodes`, and the rows that they index, on the computing device.
    fn block(
        &self,
        level: &Level,
        inputs: &Inputs,
        nodes: &[NodeId],
    ) -> Result<(Block, Vec<Tensor>)> {
        let (graph, set, by_node) =
            (&self.query.graphs[level.step.index], &level.sources, inputs.by_node);
        let row = |&node: &NodeId| if by_node { node.get() } else { set.row(node) };
        let (mut offsets, mut self_rows, mut edges) =
            (vec![0], Vec::from_iter(nodes.iter().map(row)), 0);
        // Known means take the place of the edges.
        let read = if self.query.means_of(level.step.index).is_some() { &[] } else { nodes };
        for &node in read {
            edges += graph.in_edges(node)?.len();
            offsets
                .push(i32::try_from(edges).map_err(|_| nhop_sampler::SampleError::TooManyEdges)?
                    as u32);
        }
        offsets.resize(nodes.len() + 1, 0);
        let mut sources = vec![0; edges];
        let mut rest = &mut sources[..];
        let pieces =
            Vec::from_iter(read.chunks(NODES_PER_PIECE).zip((0..).step_by(NODES_PER_PIECE)).map(
                |(nodes, first)| {
                    let count = offsets[first + nodes.len()] - offsets[first];
                    (nodes, rest.split_off_mut(..count as usize).unwrap_or_default())
                },
            ));
        pieces.into_par_iter().try_for_each(|(nodes, mut rows)| -> Result<()> {
            for (at, &node) in nodes.iter().enumerate() {
                if let Some(later) = nodes.get(at + LISTS_AHEAD) {
                    nhop_shm::prefetch(
                        graph.sources(),
                        graph.offsets()[later.index()] as usize,
                        48,
                    );
                }
                let sources = graph.in_neighbors(node)?;
                let rows = rows.split_off_mut(..sources.len()).unwrap_or_default();
                match by_node {
                    true => rows.copy_from_slice(bytemuck::cast_slice(sources)),
                    false => {
                        rows.iter_mut().zip(sources).for_each(|(to, source)| *to = row(source))
                    }
                }
            }
            Ok(())
        })?;
        // Those of the rows that are on the computing device; and those that must go there, with their nodes last.
        let (x, fetched) = match &inputs.in_place {
            Some(tables) => (tables.iter().map(Tensor::shallow_clone).collect(), Vec::new()),
            None => {
                let mut distinct = [&sources[..], &self_rows].concat();
                distinct.sort_unstable();
                distinct.dedup();
                sources
                    .iter_mut()
                    .chain(&mut self_rows)
                    .for_each(|row| *row = distinct.partition_point(|other| other < row) as u32);
                let rows = index_tensor(distinct.iter().copied())?;
                let fetch = |table: &Table| table.f_index_select(0, &rows);
                let node =
                    |&row: &u32| if by_node { NodeId::new(row) } else { set.nodes[row as usize] };
                let nodes = Vec::from_iter(distinct.iter().map(node));
                let x =
                    inputs.tables.is_empty().then(|| self.query.features(&nodes)).transpose()?;
                let fetched =
                    inputs.tables.iter().map(|table| Ok(fetch(table)?)).chain([ids(&nodes)]);
                (Vec::from_iter(x), fetched.collect::<Result<_>>()?)
            }
        };
        let count = x.iter().chain(&fetched).next().map_or(0, |table| table.size()[0] as usize);
        let mut block = Block::over_table(&offsets, &sources, count, &self_rows, nodes)?;
        if graph.relations().is_some() {
            let relations = read.iter().map(|&node| graph.in_relations(node));
            block = block.with_relations(&relations.collect::<Result<Vec<_>, _>>()?.concat())?;
        }
        let (mut block, mut fetched) = self.worker.upload_block(block, fetched)?;
        if let Some(nodes) = fetched.pop().as_ref().or(inputs.nodes.as_ref()) {
            block = block.with_source_nodes(nodes)?;
        }
        Ok((block, x.into_iter().chain(fetched).collect()))
    }

    /// Cuts `nodes` so that a chunk's rows of `width` values, and `per_edge` for each of its edges,
    /// fit the budget. A hub that does not has a chunk to itself.
    fn chunks(&self, nodes: &[NodeId], width: usize, per_edge: usize) -> Result<Vec<Range<usize>>> {
        let most_rows = self.chunk_rows.min(nodes.len().div_ceil(self.worker.group().size()));
        let (mut chunks, mut start, mut bytes) = (Vec::new(), 0, 0);
        for (index, &node) in nodes.iter().enumerate() {
            let node_bytes = size_of::<f32>()
                * (width + per_edge * self.worker.data().graph().in_edges(node)?.len());
            if index > start
                && (index - start == most_rows || bytes + node_bytes > self.chunk_bytes)
            {
                chunks.push(start..index);
                (start, bytes) = (index, 0);
            }
            bytes += node_bytes;
        }
        chunks.push(start..nodes.len());
        Ok(chunks)
    }

    /// Tables of `kind` with what `compute` gives for each of `nodes`, complete on every rank.
    fn sweep(
        &mut self,
        nodes: &[NodeId],
        (width, per_edge, kind): (usize, usize, Kind),
        compute: impl Fn(&Self, &[NodeId]) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Table>> {
        let group = self.worker.group();
        nhop_torch::release_buffers();
        let table_for =
            |none: &Tensor| self.budget.table(nodes.len(), none.size()[1] as usize, kind);
        let mut tables = compute(self, &[])?.iter().map(table_for).collect::<Result<Vec<_>>>()?;
        // A table in a file is written in order.
        let is_scattered = per_edge > 0 && tables.iter().all(Table::is_in_memory);
        let order = is_scattered.then(|| self.query.clusters.order(nodes)).flatten();
        let ordered =
            order.as_ref().map(|order| Vec::from_iter(order.iter().map(|&at| nodes[at as usize])));
        let nodes = ordered.as_deref().unwrap_or(nodes);
        let places = |chunk: Range<usize>| {
            order.as_ref().map_or(Places::Run(chunk.clone()), |all| Places::Listed(&all[chunk]))
        };
        let chunks = self.chunks(nodes, width, per_edge)?;
        let mut downloads = match self.worker.gpu() {
            Some(gpu) => vec![Download::new(gpu)?, Download::new(gpu)?],
            None => Vec::new(),
        };
        // A rank without a chunk still answers the others' requests for its rows.
        let local_chunk =
            |round: &[Range<usize>]| round.get(group.rank()).cloned().unwrap_or_default();
        let rounds = Vec::from_iter(chunks.chunks(group.size()));
        // A GPU's results are stored a round late, once the next has been queued.
        let lag = usize::from(!downloads.is_empty());
        for index in 0..rounds.len() + lag {
            if let Some(round) = rounds.get(index) {
                let parts = compute(self, &nodes[local_chunk(round)])?;
                match downloads.get_mut(index % 2) {
                    Some(download) => download.start(&parts)?,
                    None => tables.iter_mut().zip(&parts).try_for_each(|(table, part)| {
                        // SAFETY: only the copy runs meanwhile, and it writes to another table.
                        unsafe {
                            nhop_torch::view_matrix(part, |values| {
                                table.put(&places(local_chunk(round)), values)
                            })
                        }?
                    })?,
                }
            }
            let Some(index) = index.checked_sub(lag) else { continue };
            if let Some(download) = downloads.get(index % 2) {
                for (part, table) in tables.iter_mut().enumerate() {
                    table.put(&places(local_chunk(rounds[index])), download.take(part)?)?;
                }
            }
            for (owner, chunk) in
                rounds[index].iter().enumerate().filter(|(_, chunk)| !chunk.is_empty())
            {
                for table in tables.iter_mut().filter(|_| group.size() > 1) {
                    table.share(self.worker, &places(chunk.clone()), owner)?;
                }
                self.done += chunk.len();
            }
            (self.watch)(self.done, self.total)?;
        }
        Ok(tables)
    }
}
