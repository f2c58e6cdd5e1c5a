//! GraphSAGE (Hamilton, Ying and Leskovec, 2017).

use serde::{Deserialize, Serialize};

use super::messages::{EdgeMessages, weighted};
use super::over_batch;
use crate::ops::{self, Norms, Reduce};
use crate::tch::{Device, Tensor};
use crate::{Activation, Block, Epilogue, Init, Layer, ModelError, Pass, Result, Workload};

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
    /// Their sum, beside the node itself.
    Sum,
}

/// The mean of each destination's neighbours, as a layer without weights.
#[derive(Clone, Copy, Debug)]
pub struct NeighborMean;

impl Layer for NeighborMean {
    fn forward(
        &self,
        pass: &Pass,
        block: &Block,
        x: &Tensor,
        epilogue: &Epilogue,
    ) -> Result<Tensor> {
        ops::activate(pass, &ops::aggregate(pass, block, x, &Reduce::Mean)?, None, epilogue)
    }

    fn never_writes_input(&self, _: super::Sealed) -> bool {
        true
    }

    fn reads_in_place(&self, _device: Device) -> bool {
        true
    }
}

/// The GraphSAGE layer.
///
/// Its variables are `weight` and `bias`, and for [`Aggregator::Pool`] `pool_weight` and
/// `pool_bias`. Weights are `[in, out]`. The rows of `weight` for the node itself come before those
/// for its neighbours, so the layer is one matrix product. If the edges have weights, means and sums are weighted,
/// and maxima are not.
#[derive(Debug)]
pub struct Sage {
    aggregator: Aggregator,
    weight: Tensor,
    bias: Tensor,
    pool: Option<(Tensor, Tensor)>,
    messages: Option<EdgeMessages>,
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
        Ok(Self { aggregator, weight, bias: init.zeros("bias", outputs)?, pool, messages: None })
    }

    /// Has each neighbour send `relu(x + features * edge_weight + edge_bias)`, for edges with so many `features`.
    /// That needs a mean or a sum.
    pub fn with_edge_features(self, init: &Init, features: usize) -> Result<Self> {
        if features > 0 && !matches!(self.aggregator, Aggregator::Mean | Aggregator::Sum) {
            return Err(ModelError::mismatch(
                "the aggregator",
                self.aggregator,
                "a mean or a sum with edge features",
            ));
        }
        Ok(Self {
            messages: EdgeMessages::new(init, features, self.weight.size()[0] as usize / 2)?,
            ..self
        })
    }

    fn reduce(&self, pass: &Pass, block: &Block) -> Result<Reduce> {
        let scaled = |norms| weighted(block, norms).map(Reduce::Scaled);
        match (self.aggregator, &block.edge_weights) {
            (Aggregator::Pool | Aggregator::Max, _) => Ok(Reduce::Max),
            (Aggregator::Mean, None) => Ok(Reduce::Mean),
            (Aggregator::Gcn, None) => Ok(Reduce::MeanWithSelf),
            (Aggregator::Sum, None) => Ok(Reduce::Sum),
            (Aggregator::Sum, Some(weights)) => Norms::of_edges(block, weights).map(Reduce::Scaled),
            (Aggregator::Mean, Some(_)) => {
                let factors = ops::mean_factors(pass, block)?;
                scaled(Norms::new(None, &factors, &factors.f_zeros_like()?)?)
            }
            (Aggregator::Gcn, Some(_)) => {
                let factors = ops::block_degrees(pass, block)?.f_add_scalar(1.0)?.f_reciprocal()?;
                scaled(Norms::new(None, &factors, &factors)?)
            }
        }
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
        let gathered = match (self.aggregator, &self.messages) {
            (Aggregator::Mean, None) if let Some(means) = &block.neighbor_means => {
                ops::own_rows_beside(pass, block, x, means)?
            }
            (_, Some(messages)) => {
                let mut sums = messages.sum(pass, block, x)?;
                if self.aggregator == Aggregator::Mean {
                    sums = sums.f_mul(&ops::mean_factors(pass, block)?.f_unsqueeze(1)?)?;
                }
                Tensor::f_cat(&[block.own_rows(x)?.f_type_as(&sums)?, sums], 1)?
            }
            (Aggregator::Pool, _) => {
                return self.combine(pass, block, &self.project(pass, &block.nodes, x)?, epilogue);
            }
            (Aggregator::Gcn, _) => ops::aggregate(pass, block, x, &self.reduce(pass, block)?)?,
            _ => {
                let reduce = &self.reduce(pass, block)?;
                return ops::convolve(
                    pass,
                    (block, reduce),
                    [x, &self.weight, &self.bias],
                    epilogue,
                );
            }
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
            _ if self.messages.is_some() => false,
            Aggregator::Pool => true,
            Aggregator::Max => false,
            Aggregator::Gcn => work.favours_projecting(weights, weights / outputs, outputs),
            Aggregator::Mean | Aggregator::Sum => {
                work.favours_projecting(weights, weights / outputs / 2, outputs)
            }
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
            _ if self.messages.is_some() => vec![x.shallow_clone()],
            (_, Aggregator::Gcn) => vec![times(&self.weight)?],
            (_, Aggregator::Mean | Aggregator::Sum) => {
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
        if self.messages.is_some() {
            return self.forward(pass, block, &projected[0], epilogue);
        }
        let reduced = ops::aggregate(pass, block, &projected[0], &self.reduce(pass, block)?)?;
        let summed = match self.aggregator {
            Aggregator::Gcn => reduced,
            Aggregator::Mean | Aggregator::Sum => reduced.f_add(&block.own_rows(&projected[1])?)?,
            Aggregator::Pool | Aggregator::Max => {
                let both = Tensor::f_cat(
                    &[&block.own_rows(&projected[1])?.f_type_as(&reduced)?, &reduced],
                    1,
                )?;
                return ops::dense(pass, &both, &self.weight, Some(&self.bias), epilogue);
            }
        };
        ops::activate(pass, &summed, Some(&self.bias), epilogue)
    }
}
