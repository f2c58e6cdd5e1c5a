//! GraphSAGE (Hamilton, Ying and Leskovec, 2017).

use serde::{Deserialize, Serialize};

use super::over_batch;
use crate::ops::{self, Reduce};
use crate::tch::{Device, Tensor};
use crate::{Activation, Block, Epilogue, Init, Layer, Pass, Result, Workload};

/// How [`Sage`] combines a node's neighbours. No neighbours give zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Aggregator {
    /// Their mean, beside the node itself.
    #[default]
    Mean,
    /// The mean of them and the node together.
    Gcn,
    /// Their maximum after a linear layer and ReLU, beside the node itself.
    Pool,
    /// Their maximum, beside the node itself.
    Max,
}

/// The GraphSAGE layer.
///
/// Its variables are `weight` and `bias`, and for [`Aggregator::Pool`] `pool_weight` and
/// `pool_bias`. Weights are `[in, out]`. The rows of `weight` for the node itself come before those
/// for its neighbours, so the layer is one matrix product.
#[derive(Debug)]
pub struct Sage {
    aggregator: Aggregator,
    weight: Tensor,
    bias: Tensor,
    pool: Option<(Tensor, Tensor)>,
}

impl Sage {
    /// A layer from `inputs` columns to `outputs`.
    pub fn new(init: &Init, inputs: usize, outputs: usize, aggregator: Aggregator) -> Result<Self> {
        let parts = if aggregator == Aggregator::Gcn { 1 } else { 2 };
        let pool = match aggregator {
            Aggregator::Pool => Some((
                init.glorot("pool_weight", inputs, inputs)?,
                init.zeros("pool_bias", inputs)?,
            )),
            _ => None,
        };
        let weight = init.glorot("weight", parts * inputs, outputs)?;
        Ok(Self { aggregator, weight, bias: init.zeros("bias", outputs)?, pool })
    }
}

impl Layer for Sage {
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
        let gathered = match self.aggregator {
            Aggregator::Pool => {
                return self.combine(pass, block, &self.project(pass, &block.nodes, x)?, epilogue);
            }
            Aggregator::Gcn => ops::aggregate(pass, block, x, &Reduce::MeanWithSelf)?,
            Aggregator::Max => ops::aggregate_beside_self(pass, block, x, &Reduce::Max)?,
            Aggregator::Mean => ops::aggregate_beside_self(pass, block, x, &Reduce::Mean)?,
        };
        ops::dense(pass, &gathered, &self.weight, Some(&self.bias), epilogue)
    }

    fn never_writes_input(&self, _: super::Sealed) -> bool {
        true
    }

    fn reads_in_place(&self, _device: Device) -> bool {
        self.pool.is_none()
    }

    fn is_replayable(&self) -> bool {
        true
    }

    fn should_project(&self, work: Workload) -> bool {
        let (weights, outputs) = (self.weight.numel(), self.bias.numel());
        match self.aggregator {
            Aggregator::Pool => true,
            Aggregator::Max => false,
            Aggregator::Gcn => work.favours_projecting(weights, weights / outputs, outputs),
            Aggregator::Mean => work.favours_projecting(weights, weights / outputs / 2, outputs),
        }
    }

    /// What neighbours send, and then what a node keeps for itself.
    fn project(&self, pass: &Pass, _: &Tensor, x: &Tensor) -> Result<Vec<Tensor>> {
        let times = |weight: &Tensor| ops::dense(pass, x, weight, None, &Epilogue::none());
        Ok(match (&self.pool, self.aggregator) {
            (Some((weight, bias)), _) => vec![
                ops::dense(pass, x, weight, Some(bias), &Epilogue::new(Activation::Relu))?,
                x.shallow_clone(),
            ],
            (_, Aggregator::Gcn) => vec![times(&self.weight)?],
            (_, Aggregator::Mean) => {
                self.weight.f_chunk(2, 0)?.iter().rev().map(times).collect::<Result<_>>()?
            }
            _ => vec![x.shallow_clone(), x.shallow_clone()],
        })
    }

    fn combine(
        &self,
        pass: &Pass,
        block: &Block,
        projected: &[Tensor],
        epilogue: &Epilogue,
    ) -> Result<Tensor> {
        let reduced = |reduce| ops::aggregate(pass, block, &projected[0], &reduce);
        let summed = match self.aggregator {
            Aggregator::Gcn => reduced(Reduce::MeanWithSelf)?,
            Aggregator::Mean => reduced(Reduce::Mean)?.f_add(&block.own_rows(&projected[1])?)?,
            Aggregator::Pool | Aggregator::Max => {
                let largest = reduced(Reduce::Max)?;
                let both = Tensor::f_cat(
                    &[&block.own_rows(&projected[1])?.f_type_as(&largest)?, &largest],
                    1,
                )?;
                return ops::dense(pass, &both, &self.weight, Some(&self.bias), epilogue);
            }
        };
        ops::activate(pass, &summed, Some(&self.bias), epilogue)
    }
}
