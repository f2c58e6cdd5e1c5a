//! Launches of `relational.cu`.

use nhop_cuda::{Grid, args};

use super::Kernels;
use crate::Result;
use crate::block::id_tensor;
use crate::relations::Segments;
use crate::tch::Tensor;

/// `SIDE` in `relational.cu`.
const SIDE: usize = 32;
/// The segments whose part of the weights' gradient one thread block sums.
const STRIPE: usize = 32 * SIDE;

impl Kernels<'_> {
    /// Launches `kernel` with `each` thread blocks for every run of `length` segments and every block.
    fn over_runs(
        self,
        (kernel, length, each): (&'static str, usize, usize),
        segments: &Segments,
        [x, weights]: [&Tensor; 2],
        [read, written]: [&Tensor; 2],
    ) -> Result<()> {
        let runs = Vec::from_iter(
            segments
                .runs(length)
                .map(|(relation, run)| [relation, run.start, run.end].map(|n| n as u32)),
        );
        if runs.is_empty() {
            return Ok(());
        }
        let lists = [
            runs.as_flattened(),
            &segments.rows,
            &segments.offsets,
            &segments.columns,
            bytemuck::cast_slice(&segments.norms),
        ];
        // One copy brings all five.
        let all = id_tensor(&lists.concat())?.f_to_device(self.gpu.device())?;
        let lists = all.f_split_with_sizes(lists.map(|list| list.len() as i64), 0)?;
        let lists = Vec::from_iter(lists.iter().map(|list| self.span(list).into()));
        let (_, blocks, inputs, width) = weights.size4()?;
        let rest =
            args![blocks as u64, inputs as u64, width as u64, self.span(read), self.span(written)];
        self.launch(
            kernel,
            Grid::blocks(runs.len() * blocks as usize * each),
            &[&lists, &self.matrix(x), rest],
        )
    }

    pub fn relational(self, segments: &Segments, x: &Tensor, weights: &Tensor) -> Result<Tensor> {
        let (_, blocks, _, width) = weights.size4()?;
        let output = self.zeros(segments.row_count, (blocks * width) as usize)?;
        self.over_runs(("relational", SIDE, 1), segments, [x, weights], [weights, &output])
            .map(|()| output)
    }

    pub fn relational_backward(
        self,
        segments: &Segments,
        x: &Tensor,
        gradient: &Tensor,
        weights: &Tensor,
    ) -> Result<Tensor> {
        let (for_weights, bands) =
            (weights.f_zeros_like()?, (weights.size()[2] as usize).div_ceil(SIDE));
        self.over_runs(
            ("relational_backward", STRIPE, bands),
            segments,
            [x, weights],
            [gradient, &for_weights],
        )?;
        Ok(for_weights)
    }
}
