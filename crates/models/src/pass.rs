//! How one forward pass is computed.

use std::fmt;

use nhop_graph::Key;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::tch::Tensor;

/// The arithmetic of matrix products. Sums over neighbours and the weights are always f32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Precision {
    /// Single precision throughout.
    #[default]
    F32,
    /// Factors rounded to bfloat16, summed in f32.
    Bf16,
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::F32 => "f32",
            Self::Bf16 => "bf16",
        })
    }
}

/// How one forward pass is computed: in what precision, and with which random numbers.
#[derive(Debug)]
#[must_use]
pub struct Pass {
    pub(crate) precision: Precision,
    /// The bits of the step's key, when training.
    pub(crate) key: Option<Tensor>,
}

impl Pass {
    /// A pass without dropout.
    pub fn inference() -> Self {
        Self { precision: Precision::F32, key: None }
    }

    /// A pass whose dropout masks follow from `key`, the layer and the node.
    pub fn training(key: Key) -> Result<Self> {
        Ok(Self { key: Some(Tensor::f_from_slice(&[key.bits() as i64])?), ..Self::inference() })
    }

    /// Sets the precision.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Whether dropout applies.
    pub fn is_training(&self) -> bool {
        self.key.is_some()
    }
}

impl Clone for Pass {
    fn clone(&self) -> Self {
        Self { precision: self.precision, key: self.key.as_ref().map(Tensor::shallow_clone) }
    }
}
