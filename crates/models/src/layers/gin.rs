//! The graph isomorphism network of Xu and others (2019).

use nhop_torch::record;

use super::messages::{EdgeMessages, weighted};
use super::over_batch;
use crate::ops::{self, Norms, Reduce};
use crate::tch::{Device, Kind, Tensor};
use crate::{Activation, BatchNorm, Block, Epilogue, Init, Layer, Pass, Result};

/// The GIN layer: a perceptron on the sum of a node's neighbours and `1 + epsilon` times itself. Its
/// variables are `epsilon`, `hidden_weight`, `weight`, and after each of those a bias or a batch norm.
#[derive(Debug)]
pub struct Gin {
    epsilon: Tensor,
    weights: [Tensor; 2],
    afters: [After; 2],
    messages: Option<EdgeMessages>,
}

#[derive(Debug)]
enum After {
    Bias(Tensor),
    Norm(BatchNorm),
}

impl Gin {
    /// A layer from `inputs` columns through `hidden` to `outputs`. `norms` says which of its two linear
    /// maps batch norm follows.
    pub fn new(
        init: &Init,
        [inputs, hidden, outputs]: [usize; 3],
        norms: [bool; 2],
    ) -> Result<Self> {
        let after = |prefix: &str, width, is_normed| match is_normed {
            true => BatchNorm::new(&init.sub(format!("{prefix}norm")), width).map(After::Norm),
            false => init.zeros(&format!("{prefix}bias"), width).map(After::Bias),
        };
        Ok(Self {
            epsilon: init.zeros("epsilon", 1)?,
            weights: [
                init.glorot("hidden_weight", inputs, hidden)?,
                init.glorot("weight", hidden, outputs)?,
            ],
            afters: [after("hidden_", hidden, norms[0])?, after("", outputs, norms[1])?],
            messages: None,
        })
    }

    /// Makes it GINE (Hu and others, 2020), for edges with so many `features`: each neighbour then sends
    /// `relu(x + features * edge_weight + edge_bias)`.
    pub fn with_edge_features(self, init: &Init, features: usize) -> Result<Self> {
        Ok(Self {
            messages: EdgeMessages::new(init, features, self.weights[0].size()[0] as usize)?,
            ..self
        })
    }

    /// The neighbours and `1 + epsilon` times the node itself, in one pass.
    fn sum(&self, pass: &Pass, block: &Block, x: &Tensor) -> Result<Tensor> {
        if let Some(messages) = &self.messages {
            let (own, factor) = (block.own_rows(x)?, self.epsilon.f_add_scalar(1.0)?);
            return Ok(messages.sum(pass, block, x)?.f_addcmul(&own, &factor)?);
        }
        let ones =
            Tensor::f_ones([block.destination_count() as i64], (Kind::Float, pass.device()))?;
        let norms = Norms::new(None, &ones, &ones.f_add(&self.epsilon.f_detach()?)?)?;
        let summed = ops::aggregate(pass, block, x, &Reduce::Scaled(weighted(block, norms)?))?;
        let self_rows = block.own_rows(&x.f_detach()?)?;
        Ok(record(summed.f_detach()?, &[&summed, &self.epsilon], &[&self_rows], |back| {
            let flat = |matrix: &Tensor| matrix.f_to_kind(Kind::Float)?.f_reshape([-1]);
            let for_epsilon = flat(back.gradient())?.f_dot(&flat(back.saved(0))?)?.f_view([1])?;
            Ok(vec![Some(back.gradient().shallow_clone()), Some(for_epsilon)])
        })?)
    }
}

impl Layer for Gin {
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
        let mut x = self.sum(pass, block, x)?;
        for ((weight, after), epilogue) in
            self.weights.iter().zip(&self.afters).zip([&Epilogue::new(Activation::Relu), epilogue])
        {
            x = match after {
                After::Bias(bias) => ops::dense(pass, &x, weight, Some(bias), epilogue)?,
                After::Norm(norm) => norm.forward(
                    pass,
                    block,
                    &ops::dense(pass, &x, weight, None, &Epilogue::none())?,
                    epilogue,
                )?,
            };
        }
        Ok(x)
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
