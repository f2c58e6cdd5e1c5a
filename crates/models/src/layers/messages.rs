//! What the features and weights of edges make of the messages that layers add up.

use crate::ops::{self, Norms};
use crate::tch::Tensor;
use crate::{Block, Init, Pass, Result};

/// GINE's messages. Its variables are `edge_weight` and `edge_bias`.
#[derive(Debug)]
pub(super) struct EdgeMessages {
    weight: Tensor,
    bias: Tensor,
}

impl EdgeMessages {
    /// For edges of so many `features`, between rows of `width` columns; `None` if they have none.
    pub fn new(init: &Init, features: usize, width: usize) -> Result<Option<Self>> {
        let make = || {
            Ok(Self {
                weight: init.glorot("edge_weight", features, width)?,
                bias: init.zeros("edge_bias", width)?,
            })
        };
        (features > 0).then(make).transpose()
    }

    /// For each destination, the sum of its messages.
    pub fn sum(&self, pass: &Pass, block: &Block, x: &Tensor) -> Result<Tensor> {
        let biases = self.bias.f_expand([block.destination_count() as i64, -1], false)?;
        ops::edge_messages(pass, block, [x, &biases], &self.weight)
    }
}

/// `norms`, which also scale each edge of `block` by its weight, if it has one.
pub(super) fn weighted(block: &Block, norms: Norms) -> Result<Norms> {
    match &block.edge_weights {
        Some(weights) => norms.edges(weights),
        None => Ok(norms),
    }
}
