//! What the operators are asked to do. [`ops`](crate::ops) checks it, and the kernels of both devices read it.

use nhop_graph::Purpose;

use crate::epilogue::Dropout;
use crate::tch::{Kind, Tensor};
use crate::{Block, Epilogue, Pass, Result};

/// What a norm adds to a variance.
pub(crate) const EPSILON: f64 = 1e-5;

/// The share of a batch's statistics in the running ones.
pub(crate) const MOMENTUM: f64 = 0.1;

/// How a destination's neighbours are combined. No neighbours give zeros.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Reduce {
    /// Their mean.
    Mean,
    /// The mean of them and the destination itself.
    MeanWithSelf,
    /// Their sum.
    Sum,
    /// Their maximum, column by column.
    Max,
    /// Their sum and the destination itself, each scaled.
    Scaled(Norms),
}

/// The constant factors of [`Reduce::Scaled`].
#[derive(Debug)]
pub struct Norms {
    pub(crate) sources: Option<Tensor>,
    /// Two per destination.
    pub(crate) destinations: Tensor,
    pub(crate) edges: Option<Tensor>,
}

impl Norms {
    /// Scales source row `u` by `sources[u]`, wherever it is used. Destination `v` then gets
    /// `neighbors[v]` times the sum of its neighbours, plus `own[v]` times its own row.
    pub fn new(sources: Option<&Tensor>, neighbors: &Tensor, self_loops: &Tensor) -> Result<Self> {
        let destinations = Tensor::f_stack(&[neighbors, self_loops], 1)?.f_detach()?;
        Ok(Self { sources: sources.map(Tensor::f_detach).transpose()?, destinations, edges: None })
    }

    /// A plain sum for each destination of `block`, of what passes along edge `e` times `edges[e]`.
    pub fn of_edges(block: &Block, edges: &Tensor) -> Result<Self> {
        let ones =
            Tensor::f_ones([block.destination_count() as i64], (Kind::Float, edges.device()))?;
        Self::new(None, &ones, &ones.f_zeros_like()?)?.edges(edges)
    }

    /// Also scales what passes along edge `e` by `edges[e]`.
    pub fn edges(self, edges: &Tensor) -> Result<Self> {
        Ok(Self { edges: Some(edges.f_detach()?), ..self })
    }
}

impl Clone for Norms {
    fn clone(&self) -> Self {
        Self {
            sources: self.sources.as_ref().map(Tensor::shallow_clone),
            destinations: self.destinations.shallow_clone(),
            edges: self.edges.as_ref().map(Tensor::shallow_clone),
        }
    }
}

impl Reduce {
    pub(crate) fn norms(&self) -> Option<&Norms> {
        if let Self::Scaled(norms) = self { Some(norms) } else { None }
    }
}

/// The slope of the leaky ReLU on scores, for negative ones.
pub(crate) const SLOPE: f32 = 0.2;

/// A softmax takes scores far below this for no edge.
pub(crate) const LEAST_SCORE: f32 = -1e30;

/// A score this far below the best gets no weight in a softmax, which keeps slow denormal numbers out of its products.
pub(crate) const NEGLIGIBLE: f32 = -30.0;

/// Which keys each query of [`log_sum_exp`](crate::ops::log_sum_exp) meets.
#[derive(Debug)]
pub struct Rivals {
    pub(crate) shifts: Tensor,
    pub(crate) nodes: Tensor,
    pub(crate) rules: Tensor,
}

impl Rivals {
    /// Each key is of one of `nodes`, and has one of `shifts` added to its scores. Each query has a row of `rules`: a
    /// node that is no rival, and the first and the number of the nodes that may be. Nodes are `u32` in tensors of `i32`.
    pub fn new([nodes, shifts]: [&Tensor; 2], rules: &Tensor) -> Result<Self> {
        Ok(Self { shifts: shifts.f_detach()?, nodes: nodes.f_detach()?, rules: rules.f_detach()? })
    }
}

/// How [`attention`](crate::ops::attention) works.
#[derive(Clone, Debug)]
#[must_use]
pub struct Attention {
    pub(crate) heads: usize,
    pub(crate) whole_rows: bool,
    pub(crate) self_loops: bool,
    /// The scores are the products of whole rows with the `[2 * heads, columns]` vectors that are given in
    /// their place, and are computed edge by edge. Only for a CPU, and rows that it [can](crate::cpu::scores_by_vectors).
    pub(crate) by_vectors: bool,
    /// The scores are given as they enter the softmax: a row for each edge, and then one for each self loop.
    pub(crate) by_edge: bool,
    pub(crate) dropout: Option<Dropout>,
    /// Only for a GPU.
    pub(crate) scored: Option<Scored>,
}

impl Attention {
    /// `heads` heads, each of which sums its own slice of the input's columns.
    pub fn new(heads: usize) -> Self {
        Self {
            heads,
            whole_rows: false,
            self_loops: false,
            by_vectors: false,
            by_edge: false,
            dropout: None,
            scored: None,
        }
    }

    /// Has every head sum whole rows instead, so the output is `heads` times as wide as the input.
    pub fn whole_rows(self, whole_rows: bool) -> Self {
        Self { whole_rows, ..self }
    }

    /// Gives each destination exactly one edge from itself, in place of any that it has.
    pub fn self_loops(self, self_loops: bool) -> Self {
        Self { self_loops, ..self }
    }

    /// Takes the scores as [`edge_scores`](crate::ops::edge_scores) gives them, straight into the softmax. An edge
    /// whose score is minus infinity counts as none.
    pub fn by_edge(self, by_edge: bool) -> Self {
        Self { by_edge, ..self }
    }

    /// What a negative score is multiplied by.
    pub(crate) fn slope(&self) -> f32 {
        if self.by_edge { 1.0 } else { SLOPE }
    }

    /// Drops attention weights after the softmax, if `pass` trains.
    pub fn dropout(self, pass: &Pass, block: &Block, rate: f64, stream: u32) -> Result<Self> {
        Ok(Self {
            dropout: Dropout::new(pass, rate, Purpose::Attention, stream, Some(&block.nodes))?,
            ..self
        })
    }

    /// The columns that one head sums, and how far apart the heads' first ones are.
    pub(crate) fn slices(&self, columns: usize) -> (usize, usize) {
        if self.whole_rows { (columns, 0) } else { (columns / self.heads, columns / self.heads) }
    }
}

/// For attention whose scores have other rows than its input, as they do with relations.
#[derive(Debug)]
pub(crate) struct Scored {
    /// The same edges and destinations, over the rows of the scores.
    pub block: Block,
    /// What each destination's dropout stream is changed by.
    pub streams: Tensor,
}

impl Clone for Scored {
    fn clone(&self) -> Self {
        Self { block: self.block.clone(), streams: self.streams.shallow_clone() }
    }
}

/// What each edge's message is multiplied by.
#[derive(Debug, Default)]
#[non_exhaustive]
pub enum EdgeNorm {
    /// One over the number of the destination's edges in the block that have the same relation.
    #[default]
    Mean,
    /// One.
    Sum,
    /// A constant for each edge of the block.
    Given(Tensor),
}

/// What the kernels over edges read. Each edge has the sum of its source's row of `x`, its destination's row of `y`,
/// and its features times `weight`. That sum is never stored.
#[derive(Clone, Copy)]
pub(crate) struct EdgeInput<'a> {
    pub block: &'a Block,
    pub x: &'a Tensor,
    pub y: &'a Tensor,
    pub weight: Option<&'a Tensor>,
    /// For scores, each head's vector. Without it, the sums are messages.
    pub attention: Option<&'a Tensor>,
}

impl EdgeInput<'_> {
    /// The number of features that are read.
    pub fn features(self) -> usize {
        self.weight.map_or(0, |weight| weight.size()[0] as usize)
    }

    pub fn heads(self) -> usize {
        self.attention.map_or(1, |vectors| vectors.size()[0] as usize)
    }
}

/// What both passes of a layer norm read.
#[derive(Clone, Copy)]
pub(crate) struct NormInput<'a> {
    pub x: &'a Tensor,
    pub weight: &'a Tensor,
    pub bias: &'a Tensor,
    pub epilogue: &'a Epilogue,
}

/// The constants of one step of Adam (Kingma and Ba, 2015), with PyTorch's betas and epsilon.
#[derive(Clone, Copy, Debug)]
pub struct AdamStep {
    pub(crate) gradient_scale: f32,
    pub(crate) step_size: f32,
    pub(crate) variance_scale: f32,
    pub(crate) weight_decay: f32,
    /// What the weights are multiplied by before they move.
    pub(crate) shrinkage: f32,
}

impl AdamStep {
    pub(crate) const BETAS: [f32; 2] = [0.9, 0.999];
    pub(crate) const EPSILON: f32 = 1e-8;

    /// Step `number`, counted from 1. `weight_decay` times the weights is added to the gradient.
    pub fn new(number: u64, rate: f64, weight_decay: f64) -> Self {
        let [mean, variance] = Self::BETAS.map(|beta| 1.0 - f64::from(beta).powf(number as f64));
        Self {
            gradient_scale: 1.0,
            step_size: (rate / mean) as f32,
            variance_scale: variance.sqrt().recip() as f32,
            weight_decay: weight_decay as f32,
            shrinkage: 1.0,
        }
    }

    /// The same step of AdamW (Loshchilov and Hutter, 2019), in which the weights lose `rate * weight_decay` of
    /// themselves, whatever the gradient.
    pub fn decoupled(number: u64, rate: f64, weight_decay: f64) -> Self {
        Self { shrinkage: (1.0 - rate * weight_decay) as f32, ..Self::new(number, rate, 0.0) }
    }

    /// Multiplies the gradient by `scale` first, as to turn a sum over a batch into its mean.
    #[must_use]
    pub fn scale_gradient(self, scale: f64) -> Self {
        Self { gradient_scale: scale as f32, ..self }
    }
}

/// The constants of one update of a table's rows.
#[derive(Clone, Copy, Debug)]
pub struct RowStep {
    pub(crate) constants: AdamStep,
    pub(crate) is_adagrad: bool,
}

impl RowStep {
    /// Adam, whose running means change only for the rows that move, as in PyTorch's `SparseAdam`.
    pub fn adam(step: AdamStep) -> Self {
        Self { constants: step, is_adagrad: false }
    }

    /// Adagrad (Duchi, Hazan and Singer, 2011). The gradient is first multiplied by `gradient_scale`,
    /// and `weight_decay` times the weights is added to it.
    pub fn adagrad(rate: f64, weight_decay: f64, gradient_scale: f64) -> Self {
        let [step_size, weight_decay, gradient_scale] =
            [rate, weight_decay, gradient_scale].map(|x| x as f32);
        Self {
            constants: AdamStep {
                gradient_scale,
                step_size,
                variance_scale: 1.0,
                weight_decay,
                shrinkage: 1.0,
            },
            is_adagrad: true,
        }
    }
}
