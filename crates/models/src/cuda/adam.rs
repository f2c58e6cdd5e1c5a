//! Launches of `adam.cu`.

use nhop_cuda::{Arg, Grid, args};

use super::{Kernels, shape};
use crate::Result;
use crate::arguments::{AdamStep, RowStep};
use crate::tch::Tensor;

/// `STEP_PARAMETERS`.
fn constants(step: AdamStep) -> [Arg; 8] {
    let ([beta1, beta2], epsilon) = (AdamStep::BETAS, AdamStep::EPSILON);
    let AdamStep { gradient_scale, weight_decay, step_size, variance_scale, shrinkage } = step;
    *args![
        gradient_scale,
        weight_decay,
        beta1,
        beta2,
        epsilon,
        step_size,
        variance_scale,
        shrinkage
    ]
}

impl Kernels<'_> {
    pub fn adam(self, state: &Tensor, gradient: &Tensor, step: AdamStep) -> Result<()> {
        let count = gradient.numel();
        self.launch(
            "adam",
            Grid::threads(count),
            &[args![self.span(state), self.span(gradient), count], &constants(step)],
        )
    }

    pub fn update_rows(
        self,
        state: &Tensor,
        rows: &Tensor,
        gradient: &Tensor,
        step: RowStep,
    ) -> Result<()> {
        let (count, values) = (state.numel() / state.size()[0] as usize, gradient.numel());
        let table = args![
            self.span(state),
            count,
            self.span(rows),
            self.span(gradient),
            values,
            shape(gradient)?.1,
            step.is_adagrad
        ];
        self.launch("update_rows", Grid::threads(values), &[table, &constants(step.constants)])
    }
}
