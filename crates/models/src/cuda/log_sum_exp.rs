//! Launches of `log_sum_exp.cu`.

use nhop_cuda::{Grid, args};

use super::{Kernels, shape};
use crate::Result;
use crate::arguments::{LEAST_SCORE, NEGLIGIBLE, Rivals};
use crate::tch::{Kind, Tensor};

impl Kernels<'_> {
    /// Turns `scores` into exponentials. Returns each row's largest score, and the sum of those.
    pub fn exponentiate(self, scores: &mut Tensor, rivals: &Rivals) -> Result<Tensor> {
        let (rows, width) = shape(scores)?;
        let moments = self.allocate(rows, 2, Kind::Float)?;
        self.launch(
            "exponentiate",
            Grid::warps(rows),
            &[
                args![self.span(scores), rows, width],
                &self.pointers([&rivals.shifts, &rivals.nodes, &rivals.rules]),
                args![LEAST_SCORE, NEGLIGIBLE, self.span(&moments)],
            ],
        )?;
        Ok(moments)
    }
}
