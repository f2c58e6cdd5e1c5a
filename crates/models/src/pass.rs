//! How one forward pass is computed.

use std::fmt;
use std::sync::Arc;

use nhop_graph::Key;
use serde::{Deserialize, Serialize};

use crate::tch::{Device, Kind, Tensor};
use crate::{Accelerator, ModelError, Ranks, Result};

/// The arithmetic of matrix products. The weights, and all sums, are always f32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Precision {
    /// Single precision throughout.
    #[default]
    F32,
    /// On a GPU, factors rounded to TF32's 11 bits. It is a setting of the process: see
    /// [`nhop_torch::cuda::allow_tf32`].
    Tf32,
    /// Factors rounded to bfloat16's 8 bits. On a GPU, activations are also stored so.
    Bf16,
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["f32", "tf32", "bf16"][*self as usize])
    }
}

/// How one forward pass is computed: where, in what precision, and with which random numbers.
#[derive(Debug)]
#[must_use]
pub struct Pass {
    pub(crate) gpu: Option<Accelerator>,
    pub(crate) precision: Precision,
    pub(crate) is_deterministic: bool,
    /// The bits of the step's key, when training.
    pub(crate) key: Option<Tensor>,
    pub(crate) degrees: Option<Tensor>,
    pub(crate) ranks: Option<Arc<dyn Ranks>>,
}

impl Pass {
    /// A pass on the CPU without dropout.
    pub fn inference() -> Self {
        Self {
            gpu: None,
            precision: Precision::F32,
            is_deterministic: false,
            key: None,
            degrees: None,
            ranks: None,
        }
    }

    /// A pass on the CPU whose dropout masks follow from `key`, the layer and the node.
    pub fn training(key: Key) -> Result<Self> {
        Self::inference().with_key(&Tensor::f_from_slice(&[key.bits() as i64])?)
    }

    /// Trains with the key whose bits are in `key`. Kernels read them when they run, so a replayed
    /// pass sees the present ones.
    pub fn with_key(self, key: &Tensor) -> Result<Self> {
        if (key.size(), key.kind(), key.device()) != (vec![1], Kind::Int64, self.device()) {
            return Err(ModelError::mismatch(
                "the key",
                key,
                "one 64-bit integer on the pass's device",
            ));
        }
        Ok(Self { key: Some(key.f_detach()?), ..self })
    }

    /// Gives layers that need it the in-degree of every node of the graph, as an f32 vector. For blocks with
    /// [weights](crate::Block::with_edge_weights), that is the sum of the in-edges' weights.
    pub fn with_degrees(self, degrees: &Tensor) -> Result<Self> {
        Ok(Self { degrees: Some(degrees.f_to_device(self.device())?), ..self })
    }

    /// Says that `ranks` compute the batch together, for layers that look at all of it.
    pub fn among(self, ranks: impl Ranks + 'static) -> Self {
        Self { ranks: Some(Arc::new(ranks)), ..self }
    }

    /// Takes that back, for a batch that every rank computes whole.
    pub fn alone(self) -> Self {
        Self { ranks: None, ..self }
    }

    /// Moves the pass to `gpu`, or to the CPU.
    pub fn on(mut self, gpu: Option<&Accelerator>) -> Result<Self> {
        self.gpu = gpu.cloned();
        let device = self.device();
        for tensor in [&mut self.key, &mut self.degrees].into_iter().flatten() {
            *tensor = tensor.f_to_device(device)?;
        }
        Ok(self)
    }

    /// Sets the precision.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Has a training pass on a GPU add up every sum in the same order each time, as all others do anyway.
    pub fn deterministic(self, is_deterministic: bool) -> Self {
        Self { is_deterministic, ..self }
    }

    /// Whether dropout applies.
    pub fn is_training(&self) -> bool {
        self.key.is_some()
    }

    /// Where the pass's tensors must be.
    pub fn device(&self) -> Device {
        self.gpu.as_ref().map_or(Device::Cpu, Accelerator::device)
    }
}

impl Clone for Pass {
    fn clone(&self) -> Self {
        let [key, degrees] =
            [&self.key, &self.degrees].map(|tensor| tensor.as_ref().map(Tensor::shallow_clone));
        Self {
            gpu: self.gpu.clone(),
            precision: self.precision,
            is_deterministic: self.is_deterministic,
            key,
            degrees,
            ranks: self.ranks.clone(),
        }
    }
}
