//! What happens to a layer's output: activation and dropout, which operators fuse with their work.

use nhop_graph::Purpose;
use serde::{Deserialize, Serialize};

use crate::tch::Tensor;
use crate::{Block, ModelError, Pass, Result};

/// An element-wise function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Activation {
    Identity = 0,
    Relu = 1,
    Elu = 2,
}

/// A dropout mask, as a function of the step's key, a stream, a node and a column.
#[derive(Debug)]
pub(crate) struct Dropout {
    pub key: Tensor,
    pub purpose: Purpose,
    pub stream: u32,
    /// The node of each row; without it, row `i` is node `i`.
    pub nodes: Option<Tensor>,
    /// A value is kept if its 32 random bits are at least this.
    pub threshold: u32,
    pub scale: f32,
}

impl Dropout {
    pub fn new(
        pass: &Pass,
        rate: f64,
        purpose: Purpose,
        stream: u32,
        nodes: Option<&Tensor>,
    ) -> Result<Option<Self>> {
        if !(0.0..1.0).contains(&rate) {
            return Err(ModelError::mismatch("the dropout rate", rate, "at least 0 and below 1"));
        }
        Ok(pass.key.as_ref().filter(|_| rate > 0.0).map(|key| Self {
            key: key.shallow_clone(),
            purpose,
            stream,
            nodes: nodes.map(Tensor::shallow_clone),
            threshold: (rate * 2f64.powi(32)) as u32,
            scale: (1.0 / (1.0 - rate)) as f32,
        }))
    }
}

impl Clone for Dropout {
    fn clone(&self) -> Self {
        let nodes = self.nodes.as_ref().map(Tensor::shallow_clone);
        Self { key: self.key.shallow_clone(), nodes, ..*self }
    }
}

/// An activation followed by dropout.
///
/// A node's mask depends on the node and not on its row, so it is the same in any batch and on any
/// rank. Masks with different `stream` numbers are independent.
#[derive(Clone, Debug)]
#[must_use]
pub struct Epilogue {
    pub(crate) activation: Activation,
    pub(crate) dropout: Option<Dropout>,
}

impl Epilogue {
    /// Leaves the output as it is.
    pub fn none() -> Self {
        Self::new(Activation::Identity)
    }

    /// `activation`, without dropout.
    pub fn new(activation: Activation) -> Self {
        Self { activation, dropout: None }
    }

    /// Adds dropout, if `pass` trains, for a matrix with a row per destination of `block`.
    pub fn drop_destinations(
        self,
        pass: &Pass,
        block: &Block,
        rate: f64,
        stream: u32,
    ) -> Result<Self> {
        Ok(Self {
            dropout: Dropout::new(pass, rate, Purpose::Dropout, stream, Some(&block.nodes))?,
            ..self
        })
    }

    /// Adds dropout, if `pass` trains, for a matrix with a row per source of `block`.
    pub fn drop_sources(self, pass: &Pass, block: &Block, rate: f64, stream: u32) -> Result<Self> {
        let nodes = block.source_nodes.as_ref();
        Ok(Self { dropout: Dropout::new(pass, rate, Purpose::Dropout, stream, nodes)?, ..self })
    }

    pub(crate) fn is_none(&self) -> bool {
        self.activation == Activation::Identity && self.dropout.is_none()
    }
}
