//! A directed graph read both ways, with separate weights (Rossi and others, 2023).

use super::Sealed;
use crate::tch::{Device, Kind, Tensor};
use crate::{Block, Epilogue, Layer, ModelError, Pass, Result, ops};

/// The mean of two layers, one along the edges and one against them. The graph must
/// [have its reverses](nhop_graph::Graph::with_reverse_relations). Each layer gets the other's edges with a weight of
/// zero, so both must heed [weights](Block::with_edge_weights).
#[derive(Debug)]
pub struct BothDirections {
    layers: [Box<dyn Layer>; 2],
    forward_relations: usize,
}

impl BothDirections {
    /// The first of `layers` reads the first `forward_relations` relations, and the second the others.
    pub fn new(layers: [Box<dyn Layer>; 2], forward_relations: usize) -> Self {
        Self { layers, forward_relations }
    }
}

impl Layer for BothDirections {
    fn forward(
        &self,
        pass: &Pass,
        block: &Block,
        x: &Tensor,
        epilogue: &Epilogue,
    ) -> Result<Tensor> {
        let relations =
            block.relations.as_ref().ok_or(ModelError::BadBlock("its edges have no relations"))?;
        let is_forward = relations
            .f_to_kind(Kind::Int)?
            .f_bitwise_and(0xffff)?
            .f_lt(self.forward_relations as i64)?;
        let half = |layer: &dyn Layer, is_read: Tensor| {
            let weights = block
                .edge_weights
                .as_ref()
                .map_or(Ok(is_read.shallow_clone()), |all| all.f_mul(&is_read))?;
            layer.forward(pass, &block.clone().with_edge_weights(&weights)?, x, &Epilogue::none())
        };
        let against = half(&*self.layers[1], is_forward.f_logical_not()?)?;
        let mean = half(&*self.layers[0], is_forward)?.f_lerp(&against, 0.5)?;
        ops::activate(pass, &mean, None, epilogue)
    }

    fn reads_in_place(&self, device: Device) -> bool {
        self.layers.iter().all(|layer| layer.reads_in_place(device))
    }

    fn never_writes_input(&self, _: Sealed) -> bool {
        self.layers.iter().all(|layer| layer.may_read_shared_memory())
    }

    fn is_replayable(&self) -> bool {
        self.layers.iter().all(|layer| layer.is_replayable())
    }

    fn needs_degrees(&self) -> bool {
        self.layers.iter().any(|layer| layer.needs_degrees())
    }
}
