//! Launches of `norm.cu`.

use nhop_cuda::{Arg, args};

use super::{Cells, Kernels, is_bf16, shape, total};
use crate::arguments::{EPSILON, MOMENTUM};
use crate::tch::{Kind, Tensor};
use crate::{Epilogue, Result};

/// `NORM_PARAMETERS`, without the input: what is known of a batch so far.
#[derive(Debug)]
pub(crate) struct Statistics {
    pub nodes: Tensor,
    pub row_weights: Option<Tensor>,
    pub totals: Option<Tensor>,
    pub squares: Option<Tensor>,
}

impl Kernels<'_> {
    fn norm_arguments(self, x: &Tensor, cells: Cells, known: &Statistics) -> Result<Vec<Arg>> {
        let Statistics { nodes, row_weights, totals, squares } = known;
        Ok([
            &self.matrix(x)[..],
            args![shape(x)?.0],
            &cells.args(),
            args![self.span(nodes)],
            &[row_weights, totals, squares].map(|list| self.optional(list.as_ref()).into()),
            args![EPSILON as f32],
        ]
        .concat())
    }

    /// This rank's part of the totals, or if those are known of the squares.
    pub fn norm_moment(self, x: &Tensor, known: &Statistics) -> Result<Tensor> {
        let (rows, width) = shape(x)?;
        let cells = Cells::new(width, &[], &[x]);
        let stripes = cells.stripes(rows);
        let sums = self.allocate(stripes, width + 1, Kind::Float)?;
        let arguments = self.norm_arguments(x, cells, known)?;
        self.launch(
            "norm_moment",
            cells.grid(stripes),
            &[&arguments, args![stripes, self.span(&sums)]],
        )?;
        total(&sums)
    }

    /// Normalises `x`, and moves the running `mean` and `variance`.
    pub fn normalise(
        self,
        x: &Tensor,
        known: &Statistics,
        [weight, bias, mean, variance]: [&Tensor; 4],
        epilogue: &Epilogue,
    ) -> Result<Tensor> {
        let (rows, width) = shape(x)?;
        let (output, cells) =
            (self.allocate(rows, width, self.kind)?, Cells::new(width, &[], &[x]));
        self.launch(
            "norm_forward",
            cells.grid(rows.max(1)),
            &[
                &self.norm_arguments(x, cells, known)?,
                args![self.span(weight), self.span(bias), MOMENTUM as f32],
                &self.pointers([mean, variance]),
                &self.epilogue(epilogue),
                &self.matrix(&output),
            ],
        )?;
        Ok(output)
    }

    /// The gradients of the input, the weight and the bias. `over_ranks` sums a vector over them.
    pub fn norm_backward(
        self,
        [gradient, output, x, weight]: [&Tensor; 4],
        known: &Statistics,
        epilogue: &Epilogue,
        over_ranks: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<[Tensor; 3]> {
        let ((rows, width), gradient) = (shape(x)?, gradient.f_type_as(output)?);
        let cells = Cells::new(width, &[], &[x, &gradient, output]);
        let arguments = [
            &self.norm_arguments(x, cells, known)?[..],
            args![self.span(&gradient), self.span(output), is_bf16(output)],
            &self.epilogue(epilogue),
        ]
        .concat();
        let stripes = cells.stripes(rows);
        let sums = self.allocate(stripes, 2 * width, Kind::Float)?;
        let grid = cells.grid(stripes);
        self.launch("norm_sums", grid, &[&arguments, args![stripes, self.span(&sums)]])?;
        let local_sums = total(&sums)?;
        let (all, for_x) = (over_ranks(&local_sums)?, self.allocate(rows, width, x.kind())?);
        let rest = self.pointers([weight, &all, &for_x]);
        self.launch("norm_backward", cells.grid(rows), &[&arguments, &rest])?;
        let half = |index| local_sums.f_narrow(0, index * width as i64, width as i64);
        Ok([for_x, half(1)?, half(0)?])
    }
}
