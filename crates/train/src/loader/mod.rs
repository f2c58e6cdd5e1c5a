//! From a step's number to this rank's batch.
//!
//! Loading threads do whatever is placed on the host ([`host`]) and, for a GPU, queue the copy.
//! What is placed on the GPU is queued by the training thread: sampling one batch [`ahead`], and the
//! rest ([`device`]) as part of the step.

mod ahead;
mod arena;
mod device;
mod gather;
mod host;
mod shape;

use std::cell::OnceCell;
use std::iter;
use std::ops::Range;
use std::rc::Rc;

use nhop_cuda::Lease;
use nhop_graph::NodeId;
use nhop_models::Block;
use nhop_sampler::{Prefetcher, Sampling};
use nhop_torch::tch::Tensor;

use self::ahead::{Ahead, Pending};
pub(crate) use self::ahead::{Sampled, Workbench};
pub(crate) use self::device::DeviceSide;
pub(crate) use self::gather::{HostFeatures, read_rows};
use self::host::{Content, HostSide, Made};
pub(crate) use self::shape::{Recipe, Shape};
use crate::placement::Nonzeros;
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

/// What the host knows of a batch that the GPU has sampled.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OnDevice {
    /// At least as many as the input's nodes have in bags, if they were counted.
    pub nonzeros: Option<usize>,
    /// Whether there are other ranks, and their batches have the same sizes.
    pub is_in_lockstep: bool,
}

/// The tensors of a batch. Features that the GPU fetches for itself are missing until it has.
#[derive(Debug)]
pub(crate) struct Parts {
    /// The bits of the step's key.
    pub key: Tensor,
    /// A row of labels per example, NaN for padding; or the links between the seeds' rows.
    pub targets: Tensor,
    /// The node of each input row.
    pub nodes: Tensor,
    /// Input layer first.
    pub blocks: Vec<Block>,
    pub features: Option<Tensor>,
    pub on_device: Option<OnDevice>,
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
            on_device: self.on_device,
        })
    }

    fn share(&self) -> Result<Self> {
        // SAFETY: the replacements are the originals.
        unsafe { self.map(|tensor| Ok(tensor.shallow_clone())) }
    }
}

/// Where a batch is.
#[derive(Debug)]
pub(crate) enum Held {
    OnHost(Parts),
    /// Copied to a GPU, with what is left to do there and the hold on its memory.
    Copied(Parts, Rc<DeviceSide>, #[allow(dead_code)] Lease),
    Sampled(Sampled),
}

/// One rank's share of a step.
#[derive(Debug)]
pub struct Batch {
    pub(crate) held: Held,
    /// The examples of the step, over all ranks.
    pub(crate) global_seeds: Vec<NodeId>,
    /// What the loading thread spent on it.
    pub(crate) time: Timings,
}

impl Batch {
    /// All parts, without padding. They are valid until this batch is dropped.
    pub(crate) fn complete(&self) -> Result<Parts> {
        match &self.held {
            Held::OnHost(parts) => parts.share(),
            Held::Copied(parts, side, _) => side.complete(parts.share()?),
            Held::Sampled(batch) => batch.complete(false),
        }
    }

    /// Queues the fetching that is placed on the GPU, for timing the loader alone.
    pub fn prepare(&self) -> Result<()> {
        self.complete().map(drop)
    }

    /// The number of edges and of input nodes, without padding. May wait for the GPU.
    pub fn sizes(&self) -> Result<(usize, usize)> {
        match &self.held {
            Held::Sampled(batch) => Ok(batch.sizes()),
            Held::OnHost(parts) | Held::Copied(parts, ..) => {
                let edges =
                    parts.blocks.iter().map(Block::count_edges).sum::<Result<usize, _>>()?;
                Ok((edges, parts.nodes.numel()))
            }
        }
    }
}

/// A batch that has left its loading thread.
enum Started {
    Ready(Held),
    Sampling(Rc<Ahead>, Pending),
}

/// Makes a rank's batches ahead of time, on threads or on its GPU.
#[derive(Debug)]
pub struct Loader<'a> {
    worker: &'a Worker,
    schedule: Schedule,
    sampling: Sampling,
    inputs: Inputs,
    examples: Examples,
    /// Set if the sizes of a batch include its nodes' values in bags.
    pub(crate) nonzeros: Option<Nonzeros>,
    /// Whether all ranks take the same batches from their loaders, and need them padded alike.
    pub(crate) is_in_lockstep: bool,
    device: Option<Rc<DeviceSide>>,
    /// Made at first use, if the GPU samples.
    ahead: OnceCell<Rc<Ahead>>,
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
        Ok(Self {
            worker,
            schedule,
            sampling,
            inputs,
            examples: Examples::Nodes,
            nonzeros: None,
            is_in_lockstep: false,
            device: DeviceSide::new(worker, inputs).map(Rc::new),
            ahead: OnceCell::new(),
        })
    }

    /// Makes the schedule's numbers those of `examples`.
    pub(crate) fn of(self, examples: Examples) -> Result<Self> {
        if !matches!(examples, Examples::Nodes | Examples::Graphs)
            && self.worker.plan().is_some_and(|plan| plan.graph != Location::Host)
        {
            return Err(TrainError::Contradiction(
                "batches of links and walks are sampled on the host; pass --graph-device cpu"
                    .into(),
            ));
        }
        Ok(Self { examples, ..self })
    }

    fn ahead(&self) -> Result<Option<Rc<Ahead>>> {
        let Some((side, graph)) =
            self.device.as_ref().and_then(|side| Some((side, side.resident.graph.as_ref()?)))
        else {
            return Ok(None);
        };
        let ahead = self
            .ahead
            .get()
            .cloned()
            .map_or_else(|| Ahead::new(self, side, graph).map(Rc::new), Ok)?;
        Ok(Some(Rc::clone(self.ahead.get_or_init(|| ahead))))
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
        let (device, ahead) = (self.device.clone(), self.ahead()?);
        let thread = |_| {
            let mut side = HostSide::new(self, ahead.as_ref().map(|ahead| ahead.head))?;
            Ok(move |step| side.make(step))
        };
        let threads = (0..self.worker.sampling_threads()).map(thread).collect::<Result<_>>()?;
        let looks_ahead = ahead.is_some();
        let start = move |content| match (content, &device, &ahead) {
            (Content::Seeds(staged, examples), _, Some(ahead)) => {
                Ok(Started::Sampling(Rc::clone(ahead), ahead.start(staged, examples)?))
            }
            (Content::Sampled(parts, Some(staged)), Some(side), _) => {
                let (parts, lease) = side.receive(&parts, staged)?;
                Ok(Started::Ready(Held::Copied(parts, Rc::clone(side), lease)))
            }
            (Content::Sampled(parts, _), ..) => Ok(Started::Ready(Held::OnHost(parts))),
            (Content::Seeds(..), ..) => Err(TrainError::Missing("graph on the GPU")),
        };
        let mut started = Prefetcher::new(steps, threads)?
            .map(move |made| -> Result<_> {
                let Made { content, global_seeds, time } = made??;
                Ok((start(content)?, global_seeds, time))
            })
            .peekable();
        Ok(iter::from_fn(move || {
            let next = started.next()?;
            if looks_ahead {
                started.peek();
            }
            Some(next.and_then(|(started, global_seeds, time)| {
                let held = match started {
                    Started::Ready(held) => held,
                    Started::Sampling(ahead, pending) => Held::Sampled(ahead.finish(pending)?),
                };
                Ok(Batch { held, global_seeds, time })
            }))
        }))
    }
}

/// A list of nodes as users' stages get it: i64, with node 0 in place of padding.
fn indices(nodes: &Tensor) -> Result<Tensor> {
    let signed = nodes.f_to_kind(nhop_torch::tch::Kind::Int64)?;
    Ok(signed.f_masked_fill(&signed.f_eq(-1)?, 0)?.f_bitwise_and(i64::from(u32::MAX))?)
}
