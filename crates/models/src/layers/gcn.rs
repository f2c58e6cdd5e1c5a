//! The graph convolution of Kipf and Welling (2017).

use super::messages::weighted;
use super::over_batch;
use crate::ops::{self, Norms, Reduce};
use crate::tch::Tensor;
use crate::{Block, Epilogue, Init, Layer, ModelError, Pass, Result, Workload};

/// The GCN layer, with a self loop added to every node. Its variables are `weight` and `bias`.
///
/// An edge is scaled by `1 / sqrt(degree + 1)` of both its ends. Degrees are the graph's in-degrees,
/// not the block's, and a sampled sum is scaled up to the full degree, so its expectation is exact.
#[derive(Debug)]
pub struct Gcn {
    weight: Tensor,
    bias: Tensor,
}

pub(crate) fn degrees(pass: &Pass) -> Result<&Tensor> {
    pass.degrees.as_ref().ok_or_else(|| {
        ModelError::mismatch("the pass", "without degrees", "made with `with_degrees` for GCN")
    })
}

fn norm(degrees: &Tensor) -> Result<Tensor> {
    Ok(degrees.f_add_scalar(1.0)?.f_rsqrt()?)
}

/// The norms of the block's destinations, for sources that are scaled by `sources` or already.
fn reduce(pass: &Pass, block: &Block, sources: Option<Tensor>) -> Result<Reduce> {
    let degrees = block.of_destinations(degrees(pass)?)?;
    let self_norms = norm(&degrees)?;
    scaled_to_degrees(pass, (block, &degrees), sources, [&self_norms; 2]).map(Reduce::Scaled)
}

/// Norms by which what each destination of `block` has drawn stands for all of its `degrees`.
pub(crate) fn scaled_to_degrees(
    pass: &Pass,
    (block, degrees): (&Block, &Tensor),
    sources: Option<Tensor>,
    [neighbors, own]: [&Tensor; 2],
) -> Result<Norms> {
    let least = if block.edge_weights.is_some() { 1e-30 } else { 1.0 };
    let drawn = ops::block_degrees(pass, block)?.f_clamp_min(least)?;
    weighted(block, Norms::new(sources.as_ref(), &neighbors.f_mul(degrees)?.f_div(&drawn)?, own)?)
}

impl Gcn {
    /// A layer from `inputs` columns to `outputs`.
    pub fn new(init: &Init, inputs: usize, outputs: usize) -> Result<Self> {
        Ok(Self {
            weight: init.glorot("weight", inputs, outputs)?,
            bias: init.zeros("bias", outputs)?,
        })
    }

    fn narrows(&self) -> bool {
        self.weight.size()[1] < self.weight.size()[0]
    }
}

impl Layer for Gcn {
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
        let sources = norm(&block.of_sources(degrees(pass)?)?)?;
        let gathered = ops::aggregate(pass, block, x, &reduce(pass, block, Some(sources))?)?;
        ops::dense(pass, &gathered, &self.weight, Some(&self.bias), epilogue)
    }

    fn is_replayable(&self) -> bool {
        true
    }

    fn needs_degrees(&self) -> bool {
        true
    }

    /// Always, so that each source is scaled once.
    fn should_project(&self, _: Workload) -> bool {
        true
    }

    fn project(&self, pass: &Pass, nodes: &Tensor, x: &Tensor) -> Result<Vec<Tensor>> {
        let norms = norm(&degrees(pass)?.f_index_select(0, nodes)?)?.f_unsqueeze(1)?;
        let x = if self.narrows() {
            ops::dense(pass, x, &self.weight, None, &Epilogue::none())?
        } else {
            x.shallow_clone()
        };
        Ok(vec![x.f_mul(&norms)?])
    }

    fn combine(
        &self,
        pass: &Pass,
        block: &Block,
        projected: &[Tensor],
        epilogue: &Epilogue,
    ) -> Result<Tensor> {
        let gathered = ops::aggregate(pass, block, &projected[0], &reduce(pass, block, None)?)?;
        match self.narrows() {
            true => ops::activate(pass, &gathered, Some(&self.bias), epilogue),
            false => ops::dense(pass, &gathered, &self.weight, Some(&self.bias), epilogue),
        }
    }
}
