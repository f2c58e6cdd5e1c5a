//! Launches of `attention.cu`.

use nhop_cuda::{Arg, Grid, args};

use super::{Kernels, is_bf16, shape};
use crate::ops::{Attention, SLOPE};
use crate::tch::{Kind, Tensor};
use crate::{Block, Result};

impl Kernels<'_> {
    /// `ATTENTION_PARAMETERS`.
    fn attention_inputs(
        self,
        block: &Block,
        x: &Tensor,
        scores: &Tensor,
        how: &Attention,
    ) -> Result<Vec<Arg>> {
        let columns = shape(x)?.1;
        let (width, step) = how.slices(columns);
        let layout =
            args![self.span(scores), columns, width, step, how.heads as u32, how.self_loops, SLOPE];
        Ok([&self.block(block)[..], &self.matrix(x), layout, &self.mask(how.dropout.as_ref())]
            .concat())
    }

    pub fn attention(
        self,
        block: &Block,
        x: &Tensor,
        scores: &Tensor,
        how: &Attention,
    ) -> Result<(Tensor, Tensor)> {
        let (rows, width) = (block.destination_count(), how.slices(shape(x)?.1).0);
        let output = self.allocate(rows, how.heads * width, self.kind)?;
        let softmax = self.allocate(rows, 2 * how.heads, Kind::Float)?;
        let inputs = self.attention_inputs(block, x, scores, how)?;
        self.launch(
            "attention",
            Grid::warps(rows * how.heads),
            &[&inputs, args![self.span(&softmax)], &self.matrix(&output)],
        )?;
        Ok((output, softmax))
    }

    pub fn attention_backward(
        self,
        block: &Block,
        gradient: &Tensor,
        [x, scores, output, softmax]: [&Tensor; 4],
        how: &Attention,
        for_input: bool,
    ) -> Result<(Option<Tensor>, Tensor)> {
        let ((rows, columns), gradient) = (shape(x)?, gradient.f_type_as(output)?);
        let (for_x, for_scores) = (
            for_input.then(|| self.zeros(rows, columns)).transpose()?,
            self.zeros(rows, 2 * how.heads)?,
        );
        let rest = args![
            self.span(softmax),
            self.span(&gradient),
            self.span(output),
            is_bf16(output),
            self.optional(for_x.as_ref()),
            self.span(&for_scores)
        ];
        let grid = Grid::warps(block.destination_count() * how.heads);
        self.launch(
            "attention_backward",
            grid,
            &[&self.attention_inputs(block, x, scores, how)?, rest],
        )?;
        Ok((for_x, for_scores))
    }
}
