//! The part of a batch that a loading thread makes.

use std::time::Instant;

use nhop_cuda::{Ring, Staged};
use nhop_graph::{Dataset, NodeId};
use nhop_models::Block;
use nhop_sampler::Sampler;
use nhop_sampler::cuda::PADDING;
use nhop_torch::tch::Tensor;

use super::{HostFeatures, Inputs, Loader, Parts, indices};
use crate::placement::Pipeline;
use crate::schedule::share;
use crate::task::{Examples, Share};
use crate::{Location, Place, Result, Schedule, Timings};

pub(super) struct Made {
    pub parts: Parts,
    pub global_seeds: Vec<NodeId>,
    pub time: Timings,
    /// For a GPU: the tensors of `parts` on their way there, and then perhaps the feature rows.
    pub staged: Option<Staged>,
}

/// What one loading thread owns.
pub(super) struct HostSide {
    data: Dataset,
    schedule: Schedule,
    examples: Examples,
    rank: usize,
    ranks: usize,
    /// Without one the GPU samples, from seeds padded to `padded_seeds`.
    sampler: Option<Sampler>,
    padded_seeds: usize,
    inputs: Inputs,
    /// The data set's features, if they are read here.
    table: Option<HostFeatures>,
    pipeline: Pipeline,
    ring: Option<Ring>,
}

impl HostSide {
    pub fn new(loader: &Loader) -> Result<Self> {
        let (worker, data) = (loader.worker, loader.worker.data());
        let samples = worker.plan().is_none_or(|plan| plan.graph == Location::Host);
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
            sampler: samples
                .then(|| Sampler::new(data.training_graph(), loader.sampling.clone()))
                .transpose()?,
            padded_seeds: loader.device.as_ref().filter(|_| !samples).map_or(0, |side| side.seeds),
            inputs: loader.inputs,
            table: table.transpose()?,
            pipeline: worker.pipeline.clone(),
            ring: worker.resident.as_ref().map(|resident| resident.ring.clone()),
        })
    }

    pub fn make(&mut self, step: usize) -> Result<Made> {
        let (mut time, mut clock) = (Timings::default(), Instant::now());
        let mut lap = || std::mem::replace(&mut clock, Instant::now()).elapsed().as_secs_f64();
        let (key, global_seeds) = (self.schedule.key(step), self.schedule.seeds(step));
        let own = share(global_seeds.len(), self.rank, self.ranks);
        let rows = own.len().max(self.padded_seeds);
        let Share { mut seeds, mut targets, positions, hidden, graphs } =
            self.examples.share(&self.data, &global_seeds, own, key)?;
        let targets = if let Some(positions) = positions {
            positions
        } else {
            let columns = self.data.labels().map_or(0, |labels| labels.columns());
            targets.resize(rows * columns, f32::NAN);
            Tensor::f_from_slice(&targets)?.f_view([rows as i64, columns as i64])?
        };
        seeds.resize(seeds.len().max(self.padded_seeds), NodeId::new(PADDING));

        let sample = self
            .sampler
            .as_mut()
            .map(|sampler| sampler.sample_without(&seeds, key, &hidden))
            .transpose()?;
        let nodes = sample.map_or(&seeds[..], |sample| sample.nodes());
        let hops = sample.map(Block::from_sample).transpose()?.unwrap_or_default();
        let mut parts = Parts {
            key: Tensor::f_from_slice(&[key.bits() as i64])?,
            targets,
            nodes: Tensor::f_from_slice::<i32>(bytemuck::cast_slice(nodes))?,
            blocks: hops.into_iter().chain(graphs).collect(),
            features: None,
        };
        time.sample = lap();

        let has_stages = self.inputs != Inputs::None && self.pipeline.has_part_on(Place::Host);
        // With nothing else to do to them here, rows go straight into pinned memory.
        let direct = self.table.as_ref().filter(|_| self.ring.is_some() && !has_stages);
        if let Some(table) = self.table.as_ref().filter(|_| direct.is_none()) {
            parts.features = if self.inputs == Inputs::InPlace {
                table.in_place()?
            } else {
                Some(table.gather(nodes)?)
            };
        }
        if has_stages {
            parts.features = self.pipeline.run(
                Place::Host,
                &self.data,
                &indices(&parts.nodes)?,
                parts.features,
            )?;
        }
        time.gather = lap();
        let staged =
            self.ring.as_ref().map(|ring| stage(ring, &parts, direct.map(|table| (table, nodes))));
        // Writing the rows into pinned memory is nearly all of a direct staging's time.
        *if direct.is_some() { &mut time.gather } else { &mut time.copy } += lap();
        Ok(Made { staged: staged.transpose()?, parts, global_seeds, time })
    }
}

fn stage(ring: &Ring, parts: &Parts, rows: Option<(&HostFeatures, &[NodeId])>) -> Result<Staged> {
    let mut tensors = Vec::new();
    // SAFETY: the replacements are the originals.
    unsafe {
        parts.map(|tensor| {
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
