//! Graph convolutions.

mod sage;

use std::fmt::Debug;

pub use self::sage::{Aggregator, Sage};
use crate::tch::Tensor;
use crate::{Block, Finish, Pass, Result};

/// One round of message passing.
pub trait Layer: Debug {
    /// Maps `x`, a row per source of `block`, to a row per destination, and applies `finish`.
    fn forward(&self, pass: &Pass, block: &Block, x: &Tensor, finish: &Finish) -> Result<Tensor>;

    /// Whether the layer touches only those rows of `x` that the block names.
    fn reads_in_place(&self) -> bool {
        false
    }

    /// As [`Model::is_replayable`](crate::Model::is_replayable).
    fn is_replayable(&self) -> bool {
        false
    }
}
