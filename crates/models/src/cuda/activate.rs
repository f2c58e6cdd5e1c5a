//! Launches of `activate.cu`.

use nhop_cuda::args;

use super::{Cells, Kernels, is_bf16, shape, total};
use crate::tch::{Kind, Tensor};
use crate::{Epilogue, Result};

impl Kernels<'_> {
    pub fn activate(
        self,
        x: &Tensor,
        bias: Option<&Tensor>,
        epilogue: &Epilogue,
    ) -> Result<Tensor> {
        let (rows, width) = shape(x)?;
        let (output, cells) =
            (self.allocate(rows, width, self.kind)?, Cells::new(width, &[], &[x]));
        self.launch(
            "activate",
            cells.grid(rows),
            &[
                &self.matrix(x),
                args![rows],
                &cells.args(),
                args![self.optional(bias)],
                &self.epilogue(epilogue),
                &self.matrix(&output),
            ],
        )?;
        Ok(output)
    }

    /// The gradient of the input, and `with_bias` that of the bias.
    pub fn activate_backward(
        self,
        [gradient, output]: [&Tensor; 2],
        epilogue: &Epilogue,
        with_bias: bool,
    ) -> Result<Vec<Option<Tensor>>> {
        let ((rows, width), gradient) = (shape(output)?, gradient.f_type_as(output)?);
        let cells = Cells::new(width, &[], &[&gradient, output]);
        let stripes = if with_bias { cells.stripes(rows) } else { rows };
        let for_x = self.allocate(rows, width, output.kind())?;
        let for_bias = with_bias.then(|| self.allocate(stripes, width, Kind::Float)).transpose()?;
        self.launch(
            "activate_backward",
            cells.grid(stripes),
            &[
                args![self.span(&gradient), self.span(output), is_bf16(output), rows],
                &cells.args(),
                args![stripes],
                &self.epilogue(epilogue),
                args![self.span(&for_x), self.optional(for_bias.as_ref())],
            ],
        )?;
        Ok(vec![Some(for_x), for_bias.as_ref().map(total).transpose()?])
    }
}
