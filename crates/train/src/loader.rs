//! From a step's number to this rank's batch: seeds, sample, features, labels.

use std::ops::Range;

use nhop_graph::{Dataset, Features, Key, NodeId};
use nhop_models::Block;
use nhop_sampler::{Prefetcher, Sampler, Sampling};
use nhop_torch::tch::{Kind, Tensor};

use crate::schedule::share;
use crate::{Result, Schedule, TrainError, Worker};

/// How a batch gets its features.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Inputs {
    /// It has none.
    None,
    /// A copy of each distinct node's row.
    Gathered,
    /// The whole table, which the first block indexes by node.
    InPlace,
}

/// One rank's share of a step.
#[derive(Debug)]
pub struct Batch {
    pub(crate) key: Key,
    pub(crate) blocks: Vec<Block>,
    pub(crate) features: Tensor,
    /// A row of labels per seed.
    pub(crate) targets: Tensor,
    /// The seeds of the step, over all ranks.
    pub(crate) global_seeds: Vec<NodeId>,
}

impl Batch {
    /// One block per layer, input layer first.
    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }
}

/// Makes a rank's batches ahead of time, on threads.
#[derive(Debug)]
pub struct Loader<'a> {
    worker: &'a Worker,
    schedule: Schedule,
    sampling: Sampling,
    inputs: Inputs,
}

/// What one loading thread owns.
struct Maker {
    data: Dataset,
    schedule: Schedule,
    sampler: Sampler,
    inputs: Inputs,
    rank: usize,
    ranks: usize,
}

impl<'a> Loader<'a> {
    /// A loader of `schedule`'s steps.
    pub fn new(worker: &'a Worker, schedule: Schedule, sampling: Sampling, inputs: Inputs) -> Self {
        Self {
            worker,
            schedule,
            sampling: sampling.relabel_last_hop(inputs != Inputs::InPlace),
            inputs,
        }
    }

    /// The batches of `steps`, in order. Every rank gets one for each step, even if it is empty.
    pub fn batches(
        &self,
        steps: Range<usize>,
    ) -> Result<impl Iterator<Item = Result<Batch>> + use<>> {
        let (data, group) = (self.worker.data(), self.worker.group());
        let thread = |_| -> Result<_> {
            let mut maker = Maker {
                data: data.clone(),
                schedule: self.schedule.clone(),
                sampler: Sampler::new(data.graph(), self.sampling.clone())?,
                inputs: self.inputs,
                rank: group.rank(),
                ranks: group.size(),
            };
            Ok(move |step| maker.make(step))
        };
        let threads = (0..self.worker.sampling_threads()).map(thread).collect::<Result<_>>()?;
        Ok(Prefetcher::new(steps, threads)?.map(|batch| batch?))
    }
}

impl Maker {
    fn make(&mut self, step: usize) -> Result<Batch> {
        let (key, global_seeds) = (self.schedule.key(step), self.schedule.seeds(step).to_vec());
        let seeds = &global_seeds[share(global_seeds.len(), self.rank, self.ranks)];
        let sample = self.sampler.sample(seeds, key)?;
        let table = || table(self.data.features().ok_or(TrainError::Missing("node features"))?);
        let features = match self.inputs {
            Inputs::None => Tensor::new(),
            Inputs::InPlace => table()?,
            Inputs::Gathered => {
                let nodes: Vec<_> =
                    sample.nodes().iter().map(|node| i64::from(node.get())).collect();
                table()?.f_index_select(0, &Tensor::f_from_slice(&nodes)?)?
            }
        };
        let targets = match self.data.labels() {
            Some(labels) => {
                let values: Vec<_> =
                    seeds.iter().flat_map(|&seed| labels.row(seed)).copied().collect();
                Tensor::f_from_slice(&values)?
                    .f_view([seeds.len() as i64, labels.columns() as i64])?
            }
            None => Tensor::new(),
        };
        Ok(Batch { key, blocks: Block::from_sample(sample)?, features, targets, global_seeds })
    }
}

/// The feature table as a tensor, without a copy.
fn table(features: &Features) -> Result<Tensor> {
    // SAFETY: the tensor goes only to models that promise to read their input in place.
    let values = unsafe { nhop_torch::array_tensor(features.values(), Kind::Float) }?;
    Ok(values.f_view([features.rows() as i64, features.width() as i64])?)
}
