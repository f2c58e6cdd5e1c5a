//! A layer that ignores the graph.

use super::over_batch;
use crate::tch::{Device, Tensor};
use crate::{Block, Epilogue, Init, Layer, Pass, Result, ops};

/// A linear map of each destination's own row. Its variables are `weight`, which is `[in, out]`, and `bias`.
#[derive(Debug)]
pub struct Linear {
    weight: Tensor,
    bias: Option<Tensor>,
}

impl Linear {
    /// A layer from `inputs` columns to `outputs`.
    pub fn new(init: &Init, inputs: usize, outputs: usize) -> Result<Self> {
        let bias = Some(init.zeros("bias", outputs)?);
        Ok(Self { bias, ..Self::without_bias(init, inputs, outputs)? })
    }

    pub(super) fn without_bias(init: &Init, inputs: usize, outputs: usize) -> Result<Self> {
        Ok(Self { weight: init.glorot("weight", inputs, outputs)?, bias: None })
    }

    /// Maps every row of `x`.
    pub(crate) fn apply(&self, pass: &Pass, x: &Tensor, epilogue: &Epilogue) -> Result<Tensor> {
        ops::dense(pass, x, &self.weight, self.bias.as_ref(), epilogue)
    }
}

impl Layer for Linear {
    fn forward(
        &self,
        pass: &Pass,
        block: &Block,
        x: &Tensor,
        epilogue: &Epilogue,
    ) -> Result<Tensor> {
        if x.dim() == 3 {
            return over_batch(pass, block, x, epilogue, |block, x| {
                self.forward(pass, block, x, &Epilogue::none())
            });
        }
        self.apply(pass, &block.own_rows(x)?, epilogue)
    }

    fn never_writes_input(&self, _: super::Sealed) -> bool {
        true
    }

    fn reads_in_place(&self, _device: Device) -> bool {
        true
    }

    fn is_replayable(&self) -> bool {
        true
    }
}
