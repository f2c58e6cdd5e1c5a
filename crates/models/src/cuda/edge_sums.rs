//! Launches of `edge_sums.cu`.

use nhop_cuda::{Arg, Grid, args};

use super::{Cells, Kernels, shape, total};
use crate::Result;
use crate::arguments::{EdgeInput, SLOPE};
use crate::tch::{Kind, Tensor};

/// As in `edge_sums.cu`.
const FEATURES_AT_ONCE: usize = 16;
/// The lanes that share a score read one cache line together.
const SCORE_TEAM: usize = 8;

impl Kernels<'_> {
    /// `EDGE_PARAMETERS`, and the cells of its matrices.
    fn edge_arguments(self, input: EdgeInput) -> Result<(Vec<Arg>, Cells)> {
        let (EdgeInput { block, x, y, weight, attention }, width) = (input, shape(input.x)?.1);
        let rest = args![
            block.sources.numel() as u32,
            self.span(x),
            self.span(y),
            width as u32,
            self.optional(block.edge_features.as_ref()),
            self.optional(weight),
            input.features() as u32,
            self.optional(block.edge_weights.as_ref()),
            self.optional(attention),
            input.heads() as u32,
            SLOPE
        ];
        Ok(([&self.block(block)[..], rest].concat(), Cells { width, vector: 1 }))
    }

    /// The messages' sums, or the scores.
    pub fn edge_sums(self, input: EdgeInput) -> Result<Tensor> {
        let ((arguments, cells), rows) =
            (self.edge_arguments(input)?, input.block.destination_count());
        if input.attention.is_none() {
            let output = self.allocate(rows, cells.width, Kind::Float)?;
            self.launch(
                "edge_messages",
                cells.grid(rows),
                &[&arguments, &self.pointers([&output])],
            )?;
            return Ok(output);
        }
        let (flows, heads) = (self.list_flows(input.block, None, [true, false])?, input.heads());
        let output = self.allocate(flows.keys.numel(), heads, Kind::Float)?;
        let team = 1 << (cells.width / heads).min(SCORE_TEAM).ilog2();
        self.launch(
            "edge_scores",
            Grid::threads(output.numel() * team),
            &[
                &arguments,
                &self.pointers([&flows.keys, &flows.reads]),
                args![team as u32, self.span(&output)],
            ],
        )?;
        Ok(output)
    }

    /// The gradient of `x`.
    pub fn edge_sources_backward(self, input: EdgeInput, gradient: &Tensor) -> Result<Tensor> {
        let ((arguments, cells), rows) = (self.edge_arguments(input)?, input.block.source_count);
        let (flows, by_source) =
            self.flows(input.block, None, [input.attention.is_some(), false])?;
        let for_x = self.allocate(rows, cells.width, Kind::Float)?;
        let rest = [&by_source.offsets, &by_source.order, &flows.reads, gradient, &for_x];
        self.launch(
            "edge_sources_backward",
            cells.grid(rows),
            &[&arguments, &self.pointers(rest)],
        )?;
        Ok(for_x)
    }

    /// The gradient of `y`; and that of the weight, with the vectors' as a last row.
    pub fn edge_destinations_backward(
        self,
        input: EdgeInput,
        gradient: &Tensor,
    ) -> Result<[Tensor; 2]> {
        let ((arguments, cells), rows) =
            (self.edge_arguments(input)?, input.block.destination_count());
        let parts = input.features().div_ceil(FEATURES_AT_ONCE).max(1);
        let stripes = cells.stripes(rows).div_ceil(parts);
        let for_y = self.allocate(rows, cells.width, Kind::Float)?;
        let sums = self.allocate(stripes, (input.features() + 1) * cells.width, Kind::Float)?;
        self.launch(
            "edge_destinations_backward",
            cells.grid(stripes * parts),
            &[&arguments, args![stripes, parts as u32], &self.pointers([gradient, &for_y, &sums])],
        )?;
        Ok([for_y, total(&sums)?.f_view([-1, cells.width as i64])?])
    }
}
