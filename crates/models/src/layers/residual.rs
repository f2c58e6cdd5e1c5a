//! What goes around a layer in a deep network, after Luo, Shi and Wu (2024, 2025).

use serde::{Deserialize, Serialize};

use super::{Linear, Sealed, over_batch};
use crate::tch::{Device, Tensor};
use crate::{
    Activation, BatchNorm, Block, Epilogue, Init, Layer, ModelError, Pass, Result, Workload, ops,
};

/// How a layer's output is normalised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum NormKind {
    /// It is not.
    #[default]
    None,
    /// Each node over its columns.
    Layer,
    /// Each column over the global batch, as [`BatchNorm`] does.
    Batch,
}

#[derive(Debug)]
enum Norm {
    None,
    Layer([Tensor; 2]),
    Batch(BatchNorm),
}

impl Norm {
    fn new(init: &Init, kind: NormKind, width: usize) -> Result<Self> {
        Ok(match kind {
            NormKind::None => Self::None,
            NormKind::Layer => Self::Layer([
                init.path().f_ones("weight", &[width as i64])?,
                init.zeros("bias", width)?,
            ]),
            NormKind::Batch => Self::Batch(BatchNorm::new(init, width)?),
        })
    }

    /// `epilogue(norm(x)) + residual`.
    fn apply(
        &self,
        (pass, block): (&Pass, &Block),
        x: &Tensor,
        residual: Option<&Tensor>,
        epilogue: &Epilogue,
    ) -> Result<Tensor> {
        match self {
            Self::None => ops::add_residual(ops::activate(pass, x, None, epilogue)?, residual),
            Self::Layer(variables) => {
                ops::layer_norm(pass, x, variables.each_ref(), epilogue, residual)
            }
            Self::Batch(norm) => norm.forward_onto((pass, block), x, residual, epilogue),
        }
    }
}

/// A layer's place in the running sum of jumping knowledge.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Jump {
    None,
    Starts,
    Continues,
}

/// The settings of a [`ResidualBlock`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ResidualBlockBuilder {
    inputs: usize,
    width: usize,
    norm: NormKind,
    residual: bool,
    feed_forward: usize,
    jump: Jump,
    head_layers: usize,
    outputs: usize,
    activation: Activation,
    dropout: f64,
    index: u32,
}

impl ResidualBlockBuilder {
    /// Sets the norm. A batch norm cancels the layer's bias, which should then not be trained.
    pub fn norm(self, norm: NormKind) -> Self {
        Self { norm, ..self }
    }

    /// Sets whether the input is added to the layer's output. If their widths differ, it goes through `skip.weight`.
    pub fn residual(self, residual: bool) -> Self {
        Self { residual, ..self }
    }

    /// Adds a perceptron of `width` hidden columns, with a residual and a norm of its own; 0 adds none.
    pub fn feed_forward(self, width: usize) -> Self {
        Self { feed_forward: width, ..self }
    }

    /// Takes part in jumping knowledge (Xu and others, 2018). Blocks then pass the sum of their outputs so far
    /// along as further columns, and the head reads that sum. The block that `is_first` is given none.
    pub fn jumping_knowledge(self, is_first: bool) -> Self {
        Self { jump: if is_first { Jump::Starts } else { Jump::Continues }, ..self }
    }

    /// Ends the block with so many linear `layers`, the last of which gives `outputs` columns.
    pub fn head(self, layers: usize, outputs: usize) -> Self {
        Self { head_layers: layers, outputs, ..self }
    }

    /// Sets the activation between the block's own parts. The default is ReLU.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Sets the rate of dropout there. Blocks with another `index` have other masks.
    pub fn dropout(self, dropout: f64, index: u32) -> Self {
        Self { dropout, index, ..self }
    }

    /// Whether the block would only be its layer.
    pub fn is_plain(&self) -> bool {
        (self.norm, self.residual, self.jump) == (NormKind::None, false, Jump::None)
            && self.feed_forward + self.head_layers == 0
    }

    /// The block around `layer`.
    pub fn build(self, init: &Init, layer: Box<dyn Layer>) -> Result<ResidualBlock> {
        let Self { inputs, width, norm, feed_forward: hidden, head_layers, .. } = self;
        if head_layers > ResidualBlock::MAX_HEAD_LAYERS {
            let wanted = format!("at most {}", ResidualBlock::MAX_HEAD_LAYERS);
            return Err(ModelError::mismatch("the number of a head's layers", head_layers, wanted));
        }
        let feed_forward = || {
            let init = init.sub("feed_forward");
            let back = if norm == NormKind::Batch { Linear::without_bias } else { Linear::new };
            let maps =
                [Linear::new(&init.sub(0), width, hidden)?, back(&init.sub(1), hidden, width)?];
            Ok::<_, ModelError>((maps, Norm::new(&init.sub("norm"), norm, width)?))
        };
        let head = (0..head_layers).map(|at| {
            let outputs = if at + 1 == head_layers { self.outputs } else { width };
            Linear::new(&init.sub("head").sub(at), width, outputs)
        });
        let reads_sum = head_layers > 0 && (self.residual || hidden > 0 || self.jump != Jump::None);
        Ok(ResidualBlock {
            layer,
            skip: (self.residual && inputs != width)
                .then(|| Linear::without_bias(&init.sub("skip"), inputs, width))
                .transpose()?,
            norm: Norm::new(&init.sub("norm"), norm, width)?,
            feed_forward: (hidden > 0).then(feed_forward).transpose()?,
            head_norm: Norm::new(
                &init.sub("head_norm"),
                if reads_sum { norm } else { NormKind::None },
                width,
            )?,
            head: head.collect::<Result<_>>()?,
            settings: self,
        })
    }
}

/// A layer with any of a residual, a norm, a feed-forward part, jumping knowledge and a head:
///
/// ```text
/// h = x + activation(norm(layer(x)))
/// h = h + activation(norm(linear(activation(linear(h)))))    with a feed-forward part
/// ```
///
/// Dropout follows each activation, and the caller's epilogue takes the place of the block's last. Nothing but sums
/// lies between the first layer and the head, which lets deep networks learn; the head starts with a norm of that sum.
#[derive(Debug)]
pub struct ResidualBlock {
    settings: ResidualBlockBuilder,
    layer: Box<dyn Layer>,
    skip: Option<Linear>,
    norm: Norm,
    feed_forward: Option<([Linear; 2], Norm)>,
    head_norm: Norm,
    head: Vec<Linear>,
}

impl ResidualBlock {
    /// The most layers that a head may have.
    pub const MAX_HEAD_LAYERS: usize = 8;
    /// The dropout streams of the blocks, which those of a stack of layers do not reach.
    const FIRST_STREAM: u32 = 1 << 17;
    const STREAMS_EACH: u32 = 16;

    /// A block that does nothing yet, for a layer from `inputs` columns to `width`.
    pub fn builder(inputs: usize, width: usize) -> ResidualBlockBuilder {
        ResidualBlockBuilder {
            inputs,
            width,
            norm: NormKind::None,
            residual: false,
            feed_forward: 0,
            jump: Jump::None,
            head_layers: 0,
            outputs: width,
            activation: Activation::Relu,
            dropout: 0.0,
            index: 0,
        }
    }

    /// Whether a node's own input is read after the layer.
    fn keeps_input(&self) -> bool {
        self.settings.residual || self.settings.jump == Jump::Continues
    }

    /// The columns of `x` that the layer takes.
    fn layer_input(&self, x: &Tensor) -> Result<Tensor> {
        Ok(match self.settings.jump {
            Jump::Continues => x.f_narrow(1, 0, self.settings.inputs as i64)?.f_contiguous()?,
            _ => x.shallow_clone(),
        })
    }

    /// Everything after the layer, which has given `output` from the sources' rows `x`.
    fn finish(
        &self,
        (pass, block): (&Pass, &Block),
        output: Tensor,
        x: Option<&Tensor>,
        last: &Epilogue,
    ) -> Result<Tensor> {
        let ResidualBlockBuilder { inputs, width, jump, activation, dropout, index, .. } =
            self.settings;
        let first = Self::FIRST_STREAM.wrapping_add(index.wrapping_mul(Self::STREAMS_EACH));
        let mut streams = (0..).map(|stream| first.wrapping_add(stream));
        let mut epilogue = |is_last: bool| match is_last {
            true => Ok(last.clone()),
            false => Epilogue::new(activation).drop_destinations(
                pass,
                block,
                dropout,
                streams.next().unwrap_or(first),
            ),
        };
        let (place, none) = ((pass, block), &Epilogue::none());
        let self_rows = x.map(|x| block.own_rows(x)).transpose()?;
        let residual = self_rows.as_ref().filter(|_| self.settings.residual).map(|rows| {
            let rows = self.layer_input(rows)?;
            self.skip
                .as_ref()
                .map_or(Ok(rows.shallow_clone()), |skip| skip.apply(pass, &rows, none))
        });
        let is_last = self.feed_forward.is_none() && self.head.is_empty();
        let mut h =
            self.norm.apply(place, &output, residual.transpose()?.as_ref(), &epilogue(is_last)?)?;
        if let Some(([widen, narrow], norm)) = &self.feed_forward {
            let change = narrow.apply(pass, &widen.apply(pass, &h, &epilogue(false)?)?, none)?;
            h = norm.apply(place, &change, Some(&h), &epilogue(self.head.is_empty())?)?;
        }
        if jump != Jump::None {
            let sum = match self_rows.filter(|_| jump == Jump::Continues) {
                Some(rows) => {
                    rows.f_narrow(1, inputs as i64, width as i64)?.f_add(&h)?.f_type_as(&h)?
                }
                None => h.shallow_clone(),
            };
            h = if self.head.is_empty() { Tensor::f_cat(&[h, sum], 1)? } else { sum };
        }
        h = self.head_norm.apply(place, &h, None, none)?;
        for (at, linear) in self.head.iter().enumerate() {
            h = linear.apply(pass, &h, &epilogue(at + 1 == self.head.len())?)?;
        }
        Ok(h)
    }
}

impl Layer for ResidualBlock {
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
        let output = self.layer.forward(pass, block, &self.layer_input(x)?, &Epilogue::none())?;
        self.finish((pass, block), output, self.keeps_input().then_some(x), epilogue)
    }

    fn reads_in_place(&self, device: Device) -> bool {
        self.settings.jump != Jump::Continues && self.layer.reads_in_place(device)
    }

    fn never_writes_input(&self, _: Sealed) -> bool {
        self.layer.may_read_shared_memory()
    }

    fn is_replayable(&self) -> bool {
        self.layer.is_replayable()
    }

    fn needs_degrees(&self) -> bool {
        self.layer.needs_degrees()
    }

    fn should_project(&self, work: Workload) -> bool {
        // Projecting parts the layer's columns from the running sum once, and not for each chunk.
        self.layer.should_project(work)
            || (self.settings.jump == Jump::Continues && self.layer.reads_in_place(Device::Cpu))
    }

    /// The layer's projections, and then `x` itself if it is needed.
    fn project(&self, pass: &Pass, nodes: &Tensor, x: &Tensor) -> Result<Vec<Tensor>> {
        let mut projected = self.layer.project(pass, nodes, &self.layer_input(x)?)?;
        projected.extend(self.keeps_input().then(|| x.shallow_clone()));
        Ok(projected)
    }

    fn combine(
        &self,
        pass: &Pass,
        block: &Block,
        projected: &[Tensor],
        epilogue: &Epilogue,
    ) -> Result<Tensor> {
        let (x, projected) = match projected.split_last().filter(|_| self.keeps_input()) {
            Some((x, others)) => (Some(x), others),
            None => (None, projected),
        };
        let output = self.layer.combine(pass, block, projected, &Epilogue::none())?;
        self.finish((pass, block), output, x, epilogue)
    }
}
