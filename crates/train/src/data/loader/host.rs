//! The part of a batch that a loading thread makes.

use std::borrow::Cow;
use std::time::Instant;

use nhop_cuda::{Ring, Staged};
use nhop_graph::{Dataset, NodeId};
use nhop_models::Block;
use nhop_sampler::Sampler;
use nhop_torch::tch::Tensor;

use super::arena::Header;
use super::tensors::indices;
use super::{BatchTensors, Inputs, Loader};
use crate::data::past::{Context, PastSampler, history};
use crate::runtime::HostFeatures;
use crate::runtime::placement::Pipeline;
use crate::{Examples, Location, Place, Result, Schedule, Seeds, Share, Timings, TrainError};

/// What a loading thread has made of a batch.
pub(super) enum Content {
    /// For a GPU, the tensors are on their way there, and then perhaps the feature rows.
    Sampled(BatchTensors, Option<Staged>),
    /// The header and the seeds of this many examples, on their way to a GPU that samples.
    Seeds(Staged, usize),
}

pub(super) struct HostBatch {
    pub content: Content,
    pub global_seeds: Vec<NodeId>,
    pub time: Timings,
}

enum Sampling {
    Here(Box<Sampler>),
    InTime(Box<PastSampler>),
    /// In time, with what describes the pairs.
    OnGpu(Header, Ring, Option<Box<Context>>),
}

/// What one loading thread owns.
pub(super) struct HostSide {
    data: Dataset,
    schedule: Schedule,
    examples: Examples,
    rank: usize,
    ranks: usize,
    sampler: Sampling,
    inputs: Inputs,
    /// Whether it prepares the blocks for a backward pass on the CPU, which is then that much less serial.
    prepares_backward: bool,
    /// The data set's features, if they are read here.
    table: Option<HostFeatures>,
    pipeline: Pipeline,
    ring: Option<Ring>,
}

impl HostSide {
    pub fn new(loader: &Loader, header: Option<Header>) -> Result<Self> {
        let (worker, data) = (loader.worker, loader.worker.data());
        let ring = worker.gpu_data.as_ref().map(|gpu_data| gpu_data.ring.clone());
        let reads_table = loader.inputs != Inputs::None
            && worker.pipeline.store.is_none()
            && worker.plan().is_none_or(|plan| plan.features == Some(Location::Host));
        let table = reads_table.then(|| worker.host_features());
        Ok(Self {
            data: data.clone(),
            schedule: loader.schedule.clone(),
            examples: loader.examples.clone(),
            rank: worker.group().rank(),
            ranks: worker.group().size(),
            sampler: match (header.zip(ring.clone()), &loader.examples.in_time) {
                (Some((header, ring)), config) => {
                    let context = config
                        .as_ref()
                        .map(|config| history(data).map(|all| Context::new(all, config).into()));
                    Sampling::OnGpu(header, ring, context.transpose()?)
                }
                (_, Some(config)) => Sampling::InTime(
                    PastSampler::new(data, config, loader.sampling.clone())?.into(),
                ),
                _ => Sampling::Here(
                    Sampler::new(data.training_graph(), loader.sampling.clone())?.into(),
                ),
            },
            inputs: loader.inputs,
            prepares_backward: loader.is_for_training && ring.is_none(),
            table: table.transpose()?,
            pipeline: worker.pipeline.clone(),
            ring,
        })
    }

    pub fn make(&mut self, step: usize) -> Result<HostBatch> {
        let (mut time, mut clock) = (Timings::default(), Instant::now());
        let mut lap = || std::mem::replace(&mut clock, Instant::now()).elapsed().as_secs_f64();
        let (key, global_seeds) = (self.schedule.key(step), self.schedule.seeds(step));
        let share = Share::new(&self.data, &global_seeds, [self.rank, self.ranks], key);
        let links =
            self.examples.links.as_ref().filter(|_| matches!(self.sampler, Sampling::OnGpu(..)));
        let links = links.map(|draws| draws.lists(&share));
        let seeds = if links.is_some() { Seeds::default() } else { self.examples.seeds(&share)? };
        let (examples, Seeds { nodes: seeds, labels, targets, hidden, graph_offsets, questions }) =
            (share.examples(), seeds);
        let (nodes, blocks) = match &mut self.sampler {
            Sampling::Here(sampler) => {
                let sample =
                    sampler.answer(nhop_sampler::Request::new(&seeds, key).hiding(&hidden))?;
                (Cow::from(sample.nodes()), Block::from_sample(sample)?)
            }
            Sampling::InTime(sampler) => {
                sampler.answer(&questions, key).map(|(nodes, blocks)| (nodes.into(), blocks))?
            }
            Sampling::OnGpu(header, ring, context) => {
                let pairs =
                    context.as_ref().map(|context| questions.pair_lists(context)).transpose()?;
                let lists = match (&pairs, &links) {
                    (Some(pairs), _) => questions.as_bytes(pairs),
                    (_, Some(links)) => links.iter().map(Vec::as_slice).collect(),
                    _ => vec![bytemuck::cast_slice(&seeds)],
                };
                let sizes = [header.bytes()].into_iter().chain(lists.iter().map(|list| list.len()));
                let staged = ring.stage(&Vec::from_iter(sizes), |part, bytes| {
                    match part {
                        0 => header.write(bytes, key, (examples, &labels), &graph_offsets),
                        _ => bytes.copy_from_slice(lists[part - 1]),
                    }
                    Ok::<_, TrainError>(())
                })?;
                time.copy = lap();
                return Ok(HostBatch {
                    content: Content::Seeds(staged, examples.len()),
                    global_seeds,
                    time,
                });
            }
        };
        let shape = [examples.len(), self.examples.columns(&self.data)];
        let labels = || Tensor::f_from_slice(&labels)?.f_view(shape.map(|len| len as i64));
        let graphs =
            (!graph_offsets.is_empty()).then(|| Block::of_graphs(&graph_offsets, examples));
        let nodes = &*nodes;
        let mut tensors = BatchTensors {
            key: Tensor::f_from_slice(&[key.bits() as i64])?,
            targets: targets.map_or_else(labels, |targets| targets.f_detach()?.f_contiguous())?,
            nodes: Tensor::f_from_slice::<i32>(bytemuck::cast_slice(nodes))?,
            blocks: blocks.into_iter().chain(graphs.transpose()?).collect(),
            features: None,
            on_device: None,
        };
        // Loaded features need no gradient.
        let first = usize::from(self.inputs != Inputs::None);
        for block in tensors.blocks.iter_mut().skip(first).filter(|_| self.prepares_backward) {
            *block = block.clone().for_reuse()?;
        }
        time.sample = lap();

        let has_stages = self.inputs != Inputs::None && self.pipeline.has_part_on(Place::Host);
        // With nothing else to do to them here, rows go straight into pinned memory.
        let direct = self.table.as_ref().filter(|_| self.ring.is_some() && !has_stages);
        if let Some(table) = self.table.as_ref().filter(|_| direct.is_none()) {
            tensors.features = if self.inputs == Inputs::InPlace {
                table.in_place()?
            } else {
                Some(table.gather(nodes)?)
            };
        }
        if has_stages {
            tensors.features = self.pipeline.run(
                Place::Host,
                &self.data,
                &indices(&tensors.nodes)?,
                tensors.features,
            )?;
        }
        time.gather = lap();
        let staged = self
            .ring
            .as_ref()
            .map(|ring| stage(ring, &tensors, direct.map(|table| (table, nodes))));
        // Writing the rows into pinned memory is nearly all of a direct staging's time.
        *if direct.is_some() { &mut time.gather } else { &mut time.copy } += lap();
        Ok(HostBatch {
            content: Content::Sampled(tensors, staged.transpose()?),
            global_seeds,
            time,
        })
    }
}

fn stage(
    ring: &Ring,
    batch: &BatchTensors,
    rows: Option<(&HostFeatures, &[NodeId])>,
) -> Result<Staged> {
    let mut tensors = Vec::new();
    // SAFETY: the replacements are the originals.
    unsafe {
        batch.map(|tensor| {
            tensors.push(tensor.shallow_clone());
            Ok(tensor.shallow_clone())
        })
    }?;
    let sizes = tensors.iter().map(|tensor| tensor.numel() * tensor.kind().elt_size_in_bytes());
    let sizes: Vec<_> = sizes
        .chain(rows.map(|(table, nodes)| nodes.len() * table.width() * size_of::<f32>()))
        .collect();
    ring.stage(&sizes, |index, bytes| {
        match (tensors.get(index), rows) {
            _ if bytes.is_empty() => {}
            (Some(tensor), _) => tensor.f_copy_data_u8(bytes, tensor.numel())?,
            (None, Some((table, nodes))) => {
                table.gather_into(nodes, bytemuck::cast_slice_mut(bytes))?
            }
            (None, None) => {}
        }
        Ok(())
    })
}
