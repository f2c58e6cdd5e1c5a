//! LightGCN (He and others, 2020): the mean of a node's input and of what each hop makes of it, with no weights.

use crate::layers::{degrees, scaled_to_degrees};
use crate::ops::{self, Reduce};
use crate::tch::Tensor;
use crate::{
    Activation, Block, Epilogue, Layer, Model, ModelError, Network, Pass, Result, Workload,
};

/// One over the root of each degree, or 0 where that is.
fn norm(degrees: &Tensor) -> Result<Tensor> {
    Ok(degrees.f_rsqrt()?.f_masked_fill(&degrees.f_le(0.0)?, 0.0)?)
}

/// One hop. The rows of `x` are scaled by `sources`, or have been already.
fn propagate(pass: &Pass, block: &Block, x: &Tensor, sources: Option<Tensor>) -> Result<Tensor> {
    let degrees = block.of_destinations(degrees(pass)?)?;
    let norms = [&norm(&degrees)?, &degrees.f_zeros_like()?];
    let reduce = Reduce::Scaled(scaled_to_degrees(pass, (block, &degrees), sources, norms)?);
    ops::aggregate(pass, block, x, &reduce)
}

/// A hop as a layer. Between hops, a row is the last one's result and then the sum so far.
#[derive(Debug)]
struct Hop {
    index: usize,
    count: usize,
}

impl Hop {
    fn parts(&self, x: &Tensor, norms: &Tensor) -> Result<Vec<Tensor>> {
        let parts = x.f_chunk(if self.index == 0 { 1 } else { 2 }, 1)?;
        Ok(vec![parts[0].f_mul(&norms.f_unsqueeze(1)?)?, parts[parts.len() - 1].f_contiguous()?])
    }
}

impl Layer for Hop {
    fn forward(
        &self,
        pass: &Pass,
        block: &Block,
        x: &Tensor,
        epilogue: &Epilogue,
    ) -> Result<Tensor> {
        let parts = self.parts(x, &norm(&block.of_sources(degrees(pass)?)?)?)?;
        self.combine(pass, block, &parts, epilogue)
    }

    fn needs_degrees(&self) -> bool {
        true
    }

    fn should_project(&self, _: Workload) -> bool {
        true
    }

    fn project(&self, pass: &Pass, nodes: &Tensor, x: &Tensor) -> Result<Vec<Tensor>> {
        self.parts(x, &norm(&degrees(pass)?.f_index_select(0, nodes)?)?)
    }

    fn combine(
        &self,
        pass: &Pass,
        block: &Block,
        parts: &[Tensor],
        _: &Epilogue,
    ) -> Result<Tensor> {
        let moved = propagate(pass, block, &parts[0], None)?;
        let sum = block.own_rows(&parts[1])?.f_add(&moved)?;
        Ok(match self.index + 1 == self.count {
            true => sum.f_div_scalar((self.count + 1) as f64)?,
            false => Tensor::f_cat(&[moved.f_to_kind(sum.kind())?, sum], 1)?,
        })
    }
}

/// The layer of no hops.
#[derive(Debug)]
struct OwnRows;

impl Layer for OwnRows {
    fn forward(&self, _: &Pass, block: &Block, x: &Tensor, _: &Epilogue) -> Result<Tensor> {
        block.own_rows(x)
    }
}

/// The LightGCN model, whose outputs are as wide as its inputs. An edge is scaled by one over the root of the in-degrees
/// of both its ends, and a sampled sum is scaled up to the full degree.
#[derive(Debug)]
pub struct LightGcn {
    hops: usize,
    input_dropout: f64,
    /// The same, for exact inference. Training leaves out the copies that its rows of two parts need.
    network: Network,
}

impl LightGcn {
    /// A model of so many `hops`. With none, it takes one block, and gives each destination its own input.
    pub fn new(hops: usize) -> Self {
        let hop = |index| Box::new(Hop { index, count: hops }) as Box<dyn Layer>;
        let layers =
            if hops == 0 { vec![Box::new(OwnRows) as _] } else { (0..hops).map(hop).collect() };
        Self {
            hops,
            input_dropout: 0.0,
            network: Network::new(layers).activation(Activation::Identity),
        }
    }

    /// Sets the rate of dropout on the inputs.
    #[must_use]
    pub fn input_dropout(self, input_dropout: f64) -> Self {
        Self { input_dropout, ..self }
    }
}

impl Model for LightGcn {
    fn forward(&self, pass: &Pass, blocks: &[Block], x: &Tensor) -> Result<Tensor> {
        if blocks.len() != self.hops.max(1) {
            return Err(ModelError::mismatch(
                "the number of fanouts",
                blocks.len(),
                self.hops.max(1),
            ));
        }
        let noise = Epilogue::none().drop_sources(pass, &blocks[0], self.input_dropout, 0)?;
        let mut moved = ops::activate(pass, x, None, &noise)?;
        if self.hops == 0 {
            return blocks[0].own_rows(&moved);
        }
        let mut sum = moved.shallow_clone();
        for block in blocks {
            moved =
                propagate(pass, block, &moved, Some(norm(&block.of_sources(degrees(pass)?)?)?))?;
            sum = block.own_rows(&sum)?.f_add(&moved)?;
        }
        Ok(sum.f_div_scalar((self.hops + 1) as f64)?)
    }

    fn is_replayable(&self) -> bool {
        true
    }

    fn needs_degrees(&self) -> bool {
        self.hops > 0
    }

    fn as_network(&self) -> Option<&Network> {
        Some(&self.network)
    }
}
