//! A first layer whose neighbours have been averaged ahead (Chen, Zhu and Song, 2018).

use super::Block;
use crate::tch::Tensor;
use crate::{ModelError, Result};

impl Block {
    /// Gives a [`Sage`](crate::Sage) with the mean aggregator what [`NeighborMean`](crate::NeighborMean) makes of its
    /// input, with a row for each node of the graph. The layer then reads that, and none of the edges.
    pub fn with_neighbor_means(self, means: &Tensor) -> Result<Self> {
        if !matches!(means.size()[..], [rows, columns] if rows > 0 && columns > 0) {
            return Err(ModelError::mismatch(
                "the neighbours' means",
                means.size(),
                "a row for each node",
            ));
        }
        Ok(Self { neighbor_means: Some(means.f_detach()?), ..self })
    }

    /// Whether it is known to have no edge, as after a fanout of 0.
    pub fn is_edgeless(&self) -> bool {
        self.max_degree == 0
    }
}
