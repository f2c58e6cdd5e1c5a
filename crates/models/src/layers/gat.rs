//! Graph attention (Veličković and others, 2018).

use super::over_batch;
use crate::ops::{self, Attention};
use crate::tch::{Device, Kind, Tensor};
use crate::{Block, Epilogue, Init, Layer, Pass, Result, Workload, cpu};

/// What a [`Gat`] layer adds of each destination's own input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Skip {
    /// Nothing.
    None,
    /// The input times the variable `skip_weight`.
    Linear,
    /// The input itself, which must be as wide as the output.
    Identity,
}

/// When a [`Gat`] layer applies its weight. The result is the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// Whichever is cheaper for the block.
    Cheaper,
    /// To the destinations' sums.
    AggregateFirst,
    /// To every source.
    ProjectFirst,
}

/// The settings of a [`Gat`] layer.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct GatBuilder {
    pub(super) inputs: usize,
    pub(super) heads: usize,
    pub(super) width: usize,
    pub(super) average: bool,
    self_loops: bool,
    skip: Skip,
    two_weights: bool,
    has_bias: bool,
    order: Order,
    dropout: f64,
    stream: u32,
}

impl GatBuilder {
    /// What sets one relation's dropout stream apart from the next one's.
    const STREAM_STEP: u32 = 1 << 16;

    /// Averages the heads instead of concatenating them.
    pub fn average(self, average: bool) -> Self {
        Self { average, ..self }
    }

    /// Gives each destination exactly one edge from itself.
    pub fn self_loops(self, self_loops: bool) -> Self {
        Self { self_loops, ..self }
    }

    /// Sets the skip connection.
    pub fn skip(self, skip: Skip) -> Self {
        Self { skip, ..self }
    }

    /// Scores destinations through a variable of their own, `destination_weight`.
    pub fn two_weights(self, two_weights: bool) -> Self {
        Self { two_weights, ..self }
    }

    /// Sets when the weight is applied.
    pub fn order(self, order: Order) -> Self {
        Self { order, ..self }
    }

    /// Drops attention weights at `rate`. Give each layer of a model its own `stream`.
    pub fn attention_dropout(self, rate: f64, stream: u32) -> Self {
        Self { dropout: rate, stream, ..self }
    }

    /// The same, with attention dropout of its own and no bias.
    pub(super) fn for_relation(self, relation: usize) -> Self {
        let stream = self.stream ^ (relation as u32 + 1).wrapping_mul(Self::STREAM_STEP);
        Self { stream, has_bias: false, ..self }
    }

    /// Whether heads are concatenated, with neither self loops nor a skip connection.
    pub(super) fn is_plain(&self) -> bool {
        !self.average && !self.self_loops && self.skip == Skip::None
    }

    /// Whether in `pass` a destination's only edge gives just its source times the weight.
    pub(super) fn passes_lone_edges(&self, pass: &Pass) -> bool {
        self.is_plain() && !(pass.is_training() && self.dropout > 0.0)
    }

    /// The columns of the input, and of the output.
    pub(super) fn widths(&self) -> (usize, usize) {
        (self.inputs, if self.average { self.width } else { self.heads * self.width })
    }

    pub(super) fn attention(&self, pass: &Pass, block: &Block) -> Result<Attention> {
        Attention::new(self.heads).self_loops(self.self_loops).dropout(
            pass,
            block,
            self.dropout,
            self.stream,
        )
    }

    pub(super) fn ending(self, init: &Init) -> Result<Ending> {
        let (inputs, outputs) = self.widths();
        let skip_weight =
            (self.skip == Skip::Linear).then(|| init.glorot("skip_weight", inputs, outputs));
        Ok(Ending {
            skip: self.skip,
            skip_weight: skip_weight.transpose()?,
            bias: self.has_bias.then(|| init.zeros("bias", outputs)).transpose()?,
        })
    }

    /// Creates the layer's variables.
    pub fn build(self, init: &Init) -> Result<Gat> {
        let Self { inputs, heads, width, .. } = self;
        let destination_weight =
            self.two_weights.then(|| init.glorot("destination_weight", inputs, heads * width));
        Ok(Gat {
            settings: self,
            weight: init.glorot("weight", inputs, heads * width)?,
            destination_weight: destination_weight.transpose()?,
            source_attention: init.glorot("source_attention", heads, width)?,
            destination_attention: init.glorot("destination_attention", heads, width)?,
            ending: self.ending(init)?,
        })
    }
}

/// What follows attention.
#[derive(Debug)]
pub(super) struct Ending {
    skip: Skip,
    skip_weight: Option<Tensor>,
    bias: Option<Tensor>,
}

impl Ending {
    /// Adds the skip connection and the bias to `summed`, and applies `epilogue`.
    pub fn apply(
        &self,
        pass: &Pass,
        block: &Block,
        x: Option<&Tensor>,
        summed: Tensor,
        epilogue: &Epilogue,
    ) -> Result<Tensor> {
        let summed = match (x.filter(|_| self.skip != Skip::None), &self.skip_weight) {
            (None, _) => summed,
            (Some(x), None) => summed.f_add(&block.own_rows(x)?)?,
            (Some(x), Some(weight)) => summed.f_add(&ops::dense(
                pass,
                &block.own_rows(x)?,
                weight,
                None,
                &Epilogue::none(),
            )?)?,
        };
        ops::activate(pass, &summed, self.bias.as_ref(), epilogue)
    }
}

/// The GAT layer. Its variables are `weight` (`[in, heads * width]`), `source_attention` and
/// `destination_attention` (`[heads, width]`), and `bias`.
///
/// Attention is linear in the rows that it sums, so the weight can be applied before or after it.
/// A sampled block has several times more sources than destinations, and then after is cheaper. It reads neither
/// the features nor the weights of edges, as an [`EdgeGat`](crate::EdgeGat) does.
#[derive(Debug)]
pub struct Gat {
    settings: GatBuilder,
    pub(super) weight: Tensor,
    destination_weight: Option<Tensor>,
    source_attention: Tensor,
    destination_attention: Tensor,
    ending: Ending,
}

impl Gat {
    /// `heads` concatenated heads of `width` columns each, over `inputs` columns.
    pub fn builder(inputs: usize, heads: usize, width: usize) -> GatBuilder {
        GatBuilder {
            inputs,
            heads,
            width,
            average: false,
            self_loops: false,
            skip: Skip::None,
            two_weights: false,
            has_bias: true,
            order: Order::Cheaper,
            dropout: 0.0,
            stream: 0,
        }
    }

    fn by_head(&self, matrix: &Tensor) -> Result<Tensor> {
        Ok(matrix.f_view([
            matrix.size()[0],
            self.settings.heads as i64,
            self.settings.width as i64,
        ])?)
    }

    /// The attention vectors folded into the weights: a column for each score of a row.
    fn folded(&self) -> Result<Tensor> {
        let fold = |weight, attention| -> Result<_> {
            Ok(self.by_head(weight)?.f_mul(attention)?.f_sum_dim_intlist(2, false, Kind::Float)?)
        };
        let as_destination = fold(
            self.destination_weight.as_ref().unwrap_or(&self.weight),
            &self.destination_attention,
        )?;
        Ok(Tensor::f_cat(&[fold(&self.weight, &self.source_attention)?, as_destination], 1)?)
    }

    fn scores(&self, pass: &Pass, x: &Tensor) -> Result<Tensor> {
        ops::dense(pass, x, &self.folded()?, None, &Epilogue::none())
    }

    /// For each destination, the sum over the relations of what each one's layer gives, on a GPU and in
    /// one product. `None` if the `settings` that they were made from ask for more than plain attention.
    pub(super) fn over_relations(
        (layers, settings): (&[Self], GatBuilder),
        pass: &Pass,
        block: &Block,
        x: &Tensor,
    ) -> Result<Option<Tensor>> {
        let GatBuilder { inputs, heads, width, dropout, stream, .. } = settings;
        let Some(gpu) = pass.kernels().filter(|_| settings.is_plain() && !layers.is_empty()) else {
            return Ok(None);
        };
        let x = ops::source_rows(pass, block, x)?;
        let [relations, inputs, heads, width] =
            [layers.len(), inputs, heads, width].map(|n| n as i64);
        let stacked = |variable: fn(&Self) -> &Tensor, rows: i64| {
            Tensor::f_stack(&Vec::from_iter(layers.iter().map(variable)), 0)?
                .f_view([relations, rows, heads, width])
        };
        let fold = |weights: &Tensor, attention| -> Result<_> {
            Ok(weights.f_mul(&stacked(attention, 1)?)?.f_sum_dim_intlist(3, false, Kind::Float)?)
        };
        let weights = stacked(|layer| &layer.weight, inputs)?;
        let for_destinations = match settings.two_weights {
            true => {
                stacked(|layer| layer.destination_weight.as_ref().unwrap_or(&layer.weight), inputs)?
            }
            false => weights.shallow_clone(),
        };
        let roles = [
            fold(&weights, |layer| &layer.source_attention)?,
            fold(&for_destinations, |layer| &layer.destination_attention)?,
        ];
        let folded = Tensor::f_cat(&roles, 2)?.f_transpose(0, 1)?.f_flatten(1, 2)?;
        let scores = ops::dense(pass, &x, &folded, None, &Epilogue::none())?;
        let scores = scores.f_view([x.size()[0] * relations, 2 * heads])?;

        let segments = gpu.segments(block, (layers.len(), false), true)?;
        let how = |slots: &Block| {
            Attention::new(settings.heads).whole_rows(true).dropout(pass, slots, dropout, stream)
        };
        let sums = ops::segments::attend(
            pass,
            (block, &segments),
            [&x, &scores],
            GatBuilder::STREAM_STEP,
            how,
        )?;
        ops::segments::product(pass, &segments, &sums, &weights.f_transpose(1, 2)?).map(Some)
    }
}

impl Layer for Gat {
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
        let GatBuilder { inputs, heads, width, average, skip, order, .. } = self.settings;
        let work =
            Workload::new(block.source_count(), block.destination_count(), block.sources.numel());
        let cheaper = work.favours_projecting(self.weight.numel(), heads * inputs, heads * width);
        if order == Order::ProjectFirst || (order == Order::Cheaper && cheaper) {
            return self.combine(pass, block, &self.project(pass, &block.nodes, x)?, epilogue);
        }
        let by_vectors = pass.kernels().is_none() && cpu::scores_by_vectors(inputs);
        let how =
            Attention { by_vectors, ..self.settings.attention(pass, block)?.whole_rows(true) };
        let scores = if by_vectors { self.folded()?.f_tr()? } else { self.scores(pass, x)? };
        let summed = ops::attention(pass, block, x, &scores, &how)?;
        let apply = |bias, epilogue: &Epilogue| match average {
            true => {
                let stacked =
                    self.by_head(&self.weight)?.f_transpose(0, 1)?.f_reshape([-1, width as i64])?;
                ops::dense(pass, &summed, &stacked.f_div_scalar(heads as f64)?, bias, epilogue)
            }
            false => ops::dense_by_group(pass, &summed, &self.weight, heads, bias, epilogue),
        };
        match skip {
            Skip::None => apply(self.ending.bias.as_ref(), epilogue),
            _ => self.ending.apply(pass, block, Some(x), apply(None, &Epilogue::none())?, epilogue),
        }
    }

    /// Wider inputs are cheaper to project, which needs the distinct ones.
    fn never_writes_input(&self, _: super::Sealed) -> bool {
        true
    }

    fn reads_in_place(&self, device: Device) -> bool {
        let GatBuilder { inputs, heads, width, order, .. } = self.settings;
        device == Device::Cpu
            && order != Order::ProjectFirst
            && cpu::scores_by_vectors(inputs)
            && inputs <= heads * width
    }

    fn is_replayable(&self) -> bool {
        true
    }

    /// Always, so that each source is scored once.
    fn should_project(&self, _: Workload) -> bool {
        true
    }

    fn project(&self, pass: &Pass, _: &Tensor, x: &Tensor) -> Result<Vec<Tensor>> {
        let mut tables = vec![
            ops::dense(pass, x, &self.weight, None, &Epilogue::none())?,
            self.scores(pass, x)?,
        ];
        tables.extend((self.settings.skip != Skip::None).then(|| x.shallow_clone()));
        Ok(tables)
    }

    fn combine(
        &self,
        pass: &Pass,
        block: &Block,
        projected: &[Tensor],
        epilogue: &Epilogue,
    ) -> Result<Tensor> {
        let mut summed = ops::attention(
            pass,
            block,
            &projected[0],
            &projected[1],
            &self.settings.attention(pass, block)?,
        )?;
        if self.settings.average {
            summed = self.by_head(&summed)?.f_mean_dim(1, false, None)?;
        }
        self.ending.apply(pass, block, projected.get(2), summed, epilogue)
    }
}
