//! From a step's number to this rank's batch.
//!
//! Loading threads do whatever is placed on the host ([`host`]) and, for a GPU, queue the copy.
//! What is placed on the GPU ([`device`]) is queued by the training thread, as part of the step.

mod device;
mod gather;
mod host;

use std::ops::Range;
use std::rc::Rc;

use nhop_cuda::Lease;
use nhop_graph::NodeId;
use nhop_models::Block;
use nhop_sampler::{Prefetcher, Sampling};
use nhop_torch::tch::Tensor;

pub(crate) use self::device::DeviceSide;
pub(crate) use self::gather::{HostFeatures, read_rows};
use self::host::{HostSide, Made};
use crate::task::Examples;
use crate::{Location, Result, Schedule, Timings, TrainError, Worker};

/// How a batch gets its features.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Inputs {
    /// It has none.
    None,
    /// A copy of each distinct node's row.
    Gathered,
    /// The whole table, which the first block indexes by node. Where the computing device does not
    /// hold the table as dense f32, this is the same as `Gathered`.
    InPlace,
}

/// The tensors of a batch. Those that the GPU makes for itself are missing until it has.
#[derive(Debug)]
pub(crate) struct Parts {
    /// The bits of the step's key.
    pub key: Tensor,
    /// A row of labels per example, NaN for padding; or the links between the seeds' rows.
    pub targets: Tensor,
    /// Before sampling the seeds, and after it the node of each input row.
    pub nodes: Tensor,
    /// Input layer first.
    pub blocks: Vec<Block>,
    pub features: Option<Tensor>,
}

impl Parts {
    /// The parts with each tensor replaced, always in the same order.
    ///
    /// # Safety
    /// Whenever the result is used, each replacement must hold the values of its original.
    pub unsafe fn map(&self, mut replace: impl FnMut(&Tensor) -> Result<Tensor>) -> Result<Self> {
        // SAFETY: guaranteed by the caller.
        let blocks = self.blocks.iter().map(|block| unsafe { block.map_tensors(&mut replace) });
        Ok(Self {
            blocks: blocks.collect::<Result<_>>()?,
            key: replace(&self.key)?,
            targets: replace(&self.targets)?,
            nodes: replace(&self.nodes)?,
            features: self.features.as_ref().map(replace).transpose()?,
        })
    }

    fn share(&self) -> Result<Self> {
        // SAFETY: the replacements are the originals.
        unsafe { self.map(|tensor| Ok(tensor.shallow_clone())) }
    }
}

/// One rank's share of a step.
#[derive(Debug)]
pub struct Batch {
    pub(crate) parts: Parts,
    /// The examples of the step, over all ranks.
    pub(crate) global_seeds: Vec<NodeId>,
    /// What the loading thread spent on it.
    pub(crate) time: Timings,
    /// What is left to do on a GPU, and the hold on the memory of `parts` there.
    pub(crate) device: Option<(Rc<DeviceSide>, Lease)>,
}

impl Batch {
    /// All parts. They are valid until this batch is dropped or another is completed.
    pub(crate) fn complete(&self) -> Result<Parts> {
        self.device
            .as_ref()
            .map_or_else(|| self.parts.share(), |(side, _)| side.complete(&self.parts))
    }

    /// Queues the sampling and fetching that are placed on the GPU, for timing them alone.
    pub fn prepare(&self) -> Result<()> {
        self.complete().map(drop)
    }

    /// The number of edges and of input nodes, without padding. Waits for the GPU.
    pub fn sizes(&self) -> Result<(usize, usize)> {
        let parts = self.complete()?;
        let edges = parts.blocks.iter().map(Block::count_edges).sum::<Result<usize, _>>()?;
        Ok((edges, parts.nodes.f_ne(-1)?.f_sum(None)?.f_int64_value(&[])? as usize))
    }
}

/// Makes a rank's batches ahead of time, on threads.
#[derive(Debug)]
pub struct Loader<'a> {
    worker: &'a Worker,
    schedule: Schedule,
    sampling: Sampling,
    inputs: Inputs,
    examples: Examples,
    device: Option<Rc<DeviceSide>>,
}

impl<'a> Loader<'a> {
    /// A loader of `schedule`'s steps.
    pub fn new(
        worker: &'a Worker,
        schedule: Schedule,
        sampling: Sampling,
        inputs: Inputs,
    ) -> Result<Self> {
        let holds_table = worker.plan().is_none_or(|plan| plan.features == Some(Location::Device));
        let is_plain = || worker.host_features()?.in_place().map(|table| table.is_some());
        let inputs = match inputs {
            Inputs::InPlace if !(holds_table && worker.pipeline.is_empty() && is_plain()?) => {
                Inputs::Gathered
            }
            inputs => inputs,
        };
        let sampling = sampling.relabel_last_hop(inputs != Inputs::InPlace);
        let seeds = schedule.largest_batch().div_ceil(worker.group().size());
        let device = DeviceSide::new(worker, &sampling, inputs, seeds)?.map(Rc::new);
        Ok(Self { worker, schedule, sampling, inputs, examples: Examples::Nodes, device })
    }

    /// Makes the schedule's numbers those of `examples`.
    pub(crate) fn of(self, examples: Examples) -> Result<Self> {
        if !matches!(examples, Examples::Nodes)
            && self.worker.plan().is_some_and(|plan| plan.graph != Location::Host)
        {
            return Err(TrainError::Contradiction(
                "batches of links and graphs are sampled on the host; pass --graph-device cpu"
                    .into(),
            ));
        }
        Ok(Self { examples, ..self })
    }

    /// Why steps on these batches cannot be replayed as a CUDA graph, if they cannot.
    pub(crate) fn obstacle_to_replay(&self) -> Option<&'static str> {
        self.device.as_ref().map_or(Some("the CPU computes"), |side| side.obstacle_to_replay())
    }

    /// The batches of `steps`, in order. Every rank gets one for each step, even if it is empty.
    pub fn batches(
        &self,
        steps: Range<usize>,
    ) -> Result<impl Iterator<Item = Result<Batch>> + use<>> {
        let thread = |_| {
            let mut side = HostSide::new(self)?;
            Ok(move |step| side.make(step))
        };
        let threads = (0..self.worker.sampling_threads()).map(thread).collect::<Result<_>>()?;
        let device = self.device.clone();
        Ok(Prefetcher::new(steps, threads)?.map(move |made| {
            let Made { parts, global_seeds, time, staged } = made??;
            let (Some(side), Some(staged)) = (&device, staged) else {
                return Ok(Batch { parts, global_seeds, time, device: None });
            };
            let (parts, lease) = side.receive(&parts, staged)?;
            Ok(Batch { parts, global_seeds, time, device: Some((Rc::clone(side), lease)) })
        }))
    }
}

/// A list of nodes as users' stages get it: i64, with node 0 in place of padding.
fn indices(nodes: &Tensor) -> Result<Tensor> {
    let signed = nodes.f_to_kind(nhop_torch::tch::Kind::Int64)?;
    Ok(signed.f_masked_fill(&signed.f_eq(-1)?, 0)?.f_bitwise_and(i64::from(u32::MAX))?)
}
