//! A network over the trees that sampling in time gives.

use crate::ops;
use crate::tch::{Kind, Tensor};
use crate::{Activation, Block, Epilogue, Init, Layer, Linear, Model, ModelError, Pass, Result};

/// The widths of a [`TimedNetwork`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct TimedWidths {
    context: usize,
    inputs: usize,
    hidden: usize,
    outputs: usize,
    pair: Option<usize>,
}

impl TimedWidths {
    /// A row has `context` columns, the first layer takes `inputs`, every layer gives `hidden`, and the head `outputs`.
    pub fn new([context, inputs, hidden, outputs]: [usize; 4]) -> Self {
        Self { context, inputs, hidden, outputs, pair: None }
    }

    /// Makes the outputs those of pairs of seeds, with so many `features` at each end.
    pub fn of_pairs(self, features: usize) -> Self {
        Self { pair: Some(features), ..self }
    }
}

/// Layers over trees, and a head on each seed or each pair of seeds.
///
/// A row of a tree has one edge above it, so all that is known of that edge, such as its age, can be part of the row's
/// input, and any layer can read it. The blocks are:
///
/// 1. one that gives each row one edge, from its node's row of `x`, whose features are the row's context;
/// 2. one for each layer;
/// 3. for pairs, one that gives each two edges, from its source's seed and its destination's, with features.
#[derive(Debug)]
pub struct TimedNetwork {
    /// The weight and the bias.
    context: [Tensor; 2],
    /// Under a single layer, which would otherwise take its means of rows that are one linear map from the input.
    mix: Option<Linear>,
    layers: Vec<Box<dyn Layer>>,
    head: Vec<Linear>,
    has_pairs: bool,
    activation: Activation,
    dropout: f64,
    input_dropout: f64,
    centre_and_spread: [f64; 2],
}

impl TimedNetwork {
    /// The dropout streams of the head, which those of the layers do not reach.
    const HEAD_STREAMS: u32 = 1 << 11;

    /// Its own variables are `context`, with one layer `mix`, and `depth` linear layers `head.N`.
    pub fn new(
        init: &Init,
        layers: Vec<Box<dyn Layer>>,
        widths: TimedWidths,
        depth: usize,
    ) -> Result<Self> {
        let TimedWidths { context, inputs, hidden, outputs, pair } = widths;
        let linear = |at| {
            let from =
                pair.filter(|_| at == 0).map_or(hidden, |features| 3 * hidden + 2 * features);
            Linear::new(
                &init.sub("head").sub(at),
                from,
                if at + 1 < depth { hidden } else { outputs },
            )
        };
        Ok(Self {
            context: [
                init.sub("context").glorot("weight", context, inputs)?,
                init.sub("context").zeros("bias", inputs)?,
            ],
            mix: (layers.len() == 1)
                .then(|| Linear::new(&init.sub("mix"), inputs, inputs))
                .transpose()?,
            layers,
            head: (0..depth.max(1)).map(linear).collect::<Result<_>>()?,
            has_pairs: pair.is_some(),
            activation: Activation::Relu,
            dropout: 0.0,
            input_dropout: 0.0,
            centre_and_spread: [0.0, 1.0],
        })
    }

    /// Sets the activation, and the rates of dropout on the nodes' inputs and after each layer.
    #[must_use]
    pub fn between_layers(
        self,
        activation: Activation,
        [input_dropout, dropout]: [f64; 2],
    ) -> Self {
        Self { activation, dropout, input_dropout, ..self }
    }

    /// Multiplies the outputs by `spread` and adds `centre`, so that numbers of any size are learned as quickly.
    #[must_use]
    pub fn scaling_outputs(self, centre: f64, spread: f64) -> Self {
        Self { centre_and_spread: [centre, spread], ..self }
    }

    fn inputs(&self, pass: &Pass, rows: &Block, x: &Tensor) -> Result<Tensor> {
        let noise = Epilogue::none().drop_sources(pass, rows, self.input_dropout, 0)?;
        let x = ops::activate(pass, x, None, &noise)?;
        let h =
            ops::dense_beside_source(pass, (rows, &x), self.context.each_ref(), self.activation)?;
        match &self.mix {
            Some(mix) => mix.apply(pass, &h, &Epilogue::new(self.activation)),
            None => Ok(h),
        }
    }
}

fn edge_features(block: &Block) -> Result<&Tensor> {
    block.edge_features.as_ref().ok_or(ModelError::BadBlock("its edges have no features"))
}

/// For each pair, the rows of its two ends, their product, and its edges' features.
fn side_by_side(pairs: &Block, h: &Tensor) -> Result<Tensor> {
    let (count, features) = (pairs.destination_count() as i64, edge_features(pairs)?);
    let ends = h.f_to_kind(Kind::Float)?.f_index_select(0, &pairs.sources)?;
    let ends = ends.f_view([count, 2, h.size()[1]])?;
    let product = ends.f_select(1, 0)?.f_mul(&ends.f_select(1, 1)?)?;
    let features = features.f_view([count, 2 * features.size()[1]])?;
    Ok(Tensor::f_cat(&[ends.f_flatten(1, 2)?, product, features], 1)?)
}

impl Model for TimedNetwork {
    fn forward(&self, pass: &Pass, blocks: &[Block], x: &Tensor) -> Result<Tensor> {
        let wanted = 1 + self.layers.len() + usize::from(self.has_pairs);
        if blocks.len() != wanted {
            return Err(ModelError::mismatch("the number of blocks", blocks.len(), wanted));
        }
        let dropped = |block, stream| {
            Epilogue::new(self.activation).drop_destinations(pass, block, self.dropout, stream)
        };
        let (mut h, last) = (self.inputs(pass, &blocks[0], x)?, &blocks[wanted - 1]);
        for (stream, (layer, block)) in (1..).zip(self.layers.iter().zip(&blocks[1..])) {
            h = layer.forward(pass, block, &block.masked(&h)?, &dropped(block, stream)?)?;
        }
        if self.has_pairs {
            h = side_by_side(last, &h)?;
        }
        for (at, linear) in self.head.iter().enumerate() {
            let is_hidden = at + 1 < self.head.len();
            let epilogue = is_hidden.then(|| dropped(last, Self::HEAD_STREAMS + at as u32));
            h = linear.apply(pass, &h, &epilogue.unwrap_or(Ok(Epilogue::none()))?)?;
        }
        Ok(match self.centre_and_spread {
            [0.0, 1.0] => h,
            [centre, spread] => {
                h.f_to_kind(Kind::Float)?.f_mul_scalar(spread)?.f_add_scalar(centre)?
            }
        })
    }

    fn is_replayable(&self) -> bool {
        self.layers.iter().all(|layer| layer.is_replayable())
    }
}
