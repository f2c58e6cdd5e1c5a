//! A batch, wherever it is.

use std::cell::OnceCell;
use std::rc::Rc;

use nhop_cuda::Lease;
use nhop_graph::NodeId;
use nhop_models::Block;
use nhop_torch::tch::Tensor;

use super::{BatchTensors, DeviceSide, GpuBatch};
use crate::{Result, Timings};

#[derive(Debug)]
pub(crate) enum BatchStorage {
    OnHost(BatchTensors),
    /// Copied to a GPU, with what is left to do there and the hold on its memory.
    Copied(BatchTensors, Rc<DeviceSide>, #[allow(dead_code)] Lease),
    Sampled(GpuBatch),
}

/// One rank's share of a step.
#[derive(Debug)]
pub struct Batch {
    pub(crate) storage: BatchStorage,
    pub(crate) global_seeds: Vec<NodeId>,
    /// What the loading thread spent on it.
    pub(crate) time: Timings,
    /// Set if its features are the data set's own table, which nothing may write to: a copy of that, once one is needed.
    pub(super) table_copy: Option<Rc<OnceCell<Tensor>>>,
}

impl Batch {
    /// The examples of the step, over all ranks.
    pub fn examples(&self) -> &[NodeId] {
        &self.global_seeds
    }

    /// Its blocks, features and targets, without padding. With [`Inputs::InPlace`](crate::Inputs::InPlace) on the
    /// host, the features are a copy of the table that the loader makes once.
    pub fn tensors(&self) -> Result<BatchTensors> {
        let mut tensors = self.shared_tensors()?;
        if let Some((copy, table)) = self.table_copy.as_ref().zip(tensors.features.as_mut()) {
            *table = copy.get_or_init(|| table.copy()).shallow_clone();
        }
        Ok(tensors)
    }

    /// As [`tensors`](Self::tensors), for code that never writes to the features.
    pub(crate) fn shared_tensors(&self) -> Result<BatchTensors> {
        match &self.storage {
            BatchStorage::OnHost(tensors) => tensors.shallow_clone(),
            BatchStorage::Copied(tensors, side, _) => side.complete(tensors.shallow_clone()?),
            BatchStorage::Sampled(batch) => batch.complete(false),
        }
    }

    /// Queues the fetching that is placed on the GPU, for timing the loader alone.
    pub fn prepare(&self) -> Result<()> {
        self.shared_tensors().map(drop)
    }

    /// The number of edges and of input nodes, without padding. May wait for the GPU.
    pub fn sizes(&self) -> Result<(usize, usize)> {
        match &self.storage {
            BatchStorage::Sampled(batch) => Ok(batch.sizes()),
            BatchStorage::OnHost(tensors) | BatchStorage::Copied(tensors, ..) => {
                let edges =
                    tensors.blocks.iter().map(Block::count_edges).sum::<Result<usize, _>>()?;
                Ok((edges, tensors.nodes.numel()))
            }
        }
    }
}
