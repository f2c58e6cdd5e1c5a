//! GraphSAGE (Hamilton, Ying and Leskovec, 2017).

use serde::{Deserialize, Serialize};

use crate::ops::{self, Reduce};
use crate::tch::Tensor;
use crate::{Activation, Block, Finish, Init, Layer, Pass, Result};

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
    fn forward(&self, pass: &Pass, block: &Block, x: &Tensor, finish: &Finish) -> Result<Tensor> {
        let gathered = match (&self.pool, self.aggregator) {
            (Some((weight, bias)), _) => {
                let pooled =
                    ops::dense(pass, x, weight, Some(bias), &Finish::new(Activation::Relu))?;
                let largest = ops::aggregate(pass, block, &pooled, &Reduce::Max)?;
                Tensor::f_cat(&[&block.own_rows(x)?.f_type_as(&largest)?, &largest], 1)?
            }
            (_, Aggregator::Gcn) => ops::aggregate(pass, block, x, &Reduce::MeanWithSelf)?,
            (_, Aggregator::Max) => ops::aggregate_beside_self(pass, block, x, &Reduce::Max)?,
            _ => ops::aggregate_beside_self(pass, block, x, &Reduce::Mean)?,
        };
        ops::dense(pass, &gathered, &self.weight, Some(&self.bias), finish)
    }

    fn reads_in_place(&self) -> bool {
        self.pool.is_none()
    }

    fn is_replayable(&self) -> bool {
        true
    }
}
