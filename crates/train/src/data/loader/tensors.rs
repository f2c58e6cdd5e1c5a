//! The tensors of a batch.

use nhop_models::{Block, Pass};
use nhop_torch::tch::{Kind, Tensor};

use crate::Result;

/// What the host knows of a batch that the GPU has sampled.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OnDevice {
    /// At least as many as the input's nodes have in bags, if they were counted.
    pub nonzeros: Option<usize>,
    /// Whether there are other ranks, and their batches have the same sizes.
    pub is_in_lockstep: bool,
}

/// The tensors of a [`Batch`](crate::Batch), on the device that computes.
#[derive(Debug)]
pub struct BatchTensors {
    /// The bits of the step's key.
    pub(crate) key: Tensor,
    pub(crate) targets: Tensor,
    /// The node of each input row.
    pub(crate) nodes: Tensor,
    pub(crate) blocks: Vec<Block>,
    /// Those that the GPU fetches for itself are missing until it has.
    pub(crate) features: Option<Tensor>,
    pub(crate) on_device: Option<OnDevice>,
}

impl BatchTensors {
    /// A block for each layer, input layer first. The last one's destinations are the seeds.
    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    /// A row for each source of the first block, if the loader was asked for them.
    pub fn features(&self) -> Option<&Tensor> {
        self.features.as_ref()
    }

    /// An f32 row of labels for each example, or what [`Seeds::new`](crate::Seeds::new) was given.
    pub fn targets(&self) -> &Tensor {
        &self.targets
    }

    /// `pass`, with the key from which this step drops out.
    pub fn training_pass(&self, pass: &Pass) -> Result<Pass> {
        Ok(pass.clone().with_key(&self.key)?)
    }

    /// These with each tensor replaced, always in the same order.
    ///
    /// # Safety
    /// Whenever the result is used, each replacement must hold the values of its original.
    pub(super) unsafe fn map(
        &self,
        mut replace: impl FnMut(&Tensor) -> Result<Tensor>,
    ) -> Result<Self> {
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

    pub(super) fn shallow_clone(&self) -> Result<Self> {
        // SAFETY: the replacements are the originals.
        unsafe { self.map(|tensor| Ok(tensor.shallow_clone())) }
    }
}

/// A list of nodes as users' stages get it: i64, with node 0 in place of padding.
pub(super) fn indices(nodes: &Tensor) -> Result<Tensor> {
    let signed = nodes.f_to_kind(Kind::Int64)?;
    Ok(signed.f_masked_fill(&signed.f_eq(-1)?, 0)?.f_bitwise_and(i64::from(u32::MAX))?)
}
