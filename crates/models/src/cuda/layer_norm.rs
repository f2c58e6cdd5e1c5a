//! Launches of `layer_norm.cu`.

use nhop_cuda::{Arg, Grid, args};

use super::{Cells, Kernels, shape, total};
use crate::Result;
use crate::arguments::{EPSILON, NormInput};
use crate::tch::{Kind, Tensor};

impl Kernels<'_> {
    /// `LAYER_NORM_PARAMETERS`, and cells that also suit the matrix `other`.
    fn layer_norm_arguments(
        self,
        input: NormInput,
        moments: &Tensor,
        other: Option<&Tensor>,
    ) -> Result<(Vec<Arg>, Cells)> {
        let NormInput { x, weight, bias, epilogue } = input;
        let (rows, width) = shape(x)?;
        let cells = Cells::new(width, &[], &[&[x], other.as_slice()].concat());
        let arguments = [
            &self.matrix(x)[..],
            args![rows],
            &cells.args(),
            &self.pointers([moments, weight, bias]),
            &self.epilogue(epilogue),
        ];
        Ok((arguments.concat(), cells))
    }

    /// The output, and the rows' moments for the backward pass.
    pub fn layer_norm(self, input: NormInput, residual: Option<&Tensor>) -> Result<[Tensor; 2]> {
        let (rows, width) = shape(input.x)?;
        let residual =
            residual.map(|residual| residual.f_detach()?.f_to_kind(self.kind)).transpose()?;
        let output = self.allocate(rows, width, self.kind)?;
        let moments = self.allocate(rows, 2, Kind::Float)?;
        let (arguments, _) = self.layer_norm_arguments(input, &moments, residual.as_ref())?;
        self.launch(
            "layer_norm",
            Grid::warps(rows),
            &[
                &arguments,
                args![EPSILON as f32, self.optional(residual.as_ref())],
                &self.matrix(&output),
            ],
        )?;
        Ok([output, moments])
    }

    /// The gradient of the input, and those of the bias and the weight as two rows.
    pub fn layer_norm_backward(
        self,
        input: NormInput,
        [gradient, moments]: [&Tensor; 2],
    ) -> Result<[Tensor; 2]> {
        let ((rows, width), gradient) = (shape(input.x)?, gradient.f_to_kind(self.kind)?);
        let (arguments, cells) = self.layer_norm_arguments(input, moments, Some(&gradient))?;
        let stripes = cells.stripes(rows);
        let for_x = self.allocate(rows, width, input.x.kind())?;
        let sums = self.allocate(stripes, 2 * width, Kind::Float)?;
        self.launch(
            "layer_norm_backward",
            Grid::warps(rows),
            &[&arguments, &self.matrix(&gradient), args![self.span(&for_x)]],
        )?;
        self.launch(
            "layer_norm_sums",
            cells.grid(stripes),
            &[&arguments, &self.matrix(&gradient), args![stripes, self.span(&sums)]],
        )?;
        Ok([for_x, total(&sums)?.f_view([2, -1])?])
    }
}
