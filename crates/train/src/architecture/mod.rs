//! The built-in models. Each is one file here, and one line in [`of`].

mod gat;
mod gatne;
mod gcn;
mod gin;
mod light_gcn;
mod mlp;
mod rgat;
mod rgcn;
mod sage;

use nhop_graph::{Dataset, Graph};
use nhop_models::{
    BothDirections, GraphNetwork, Init, Layer, Model, Network, NormKind, ResidualBlock,
    TimedNetwork, TimedWidths,
};
use nhop_sampler::Trees;
use nhop_torch::tch::Tensor;
use serde_json::Value;

use crate::{Config, ModelKind, Result, TrainError};

/// Up to this many relations, a relational model gives each the whole fanout.
const FEW_RELATIONS: usize = 12;

/// Where a layer keeps the variables for messages against the edges.
pub(crate) const REVERSE: &str = "reverse";

/// The relations that a block of `data` can have.
pub(crate) fn relation_count(data: &Dataset) -> usize {
    data.history().map_or(data.graph().relation_count(), |history| {
        history.timeline().relation_count() * Trees::BANDS
    })
}

pub(crate) fn of(model: ModelKind) -> &'static dyn Architecture {
    match model {
        ModelKind::Sage => &sage::GraphSage,
        ModelKind::Gcn => &gcn::Convolution,
        ModelKind::Gat | ModelKind::Gatv2 => &gat::Attention,
        ModelKind::Rgcn => &rgcn::RelationalConvolution,
        ModelKind::Rgat => &rgat::RelationalAttention,
        ModelKind::Gin => &gin::Isomorphism,
        ModelKind::Gatne => &gatne::Multiplex,
        ModelKind::LightGcn | ModelKind::Rows => &light_gcn::WithoutWeights,
        ModelKind::Mlp => &mlp::Perceptron,
    }
}

/// What a task wants of a model: a row for each seed, or one for each graph that the seeds make up.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Output {
    pub width: usize,
    pub is_per_graph: bool,
    /// In time, the width of a row's context, and if the examples are pairs that of each end's features.
    pub in_time: Option<(usize, Option<usize>)>,
}

impl Output {
    /// Whether the network has a head or readouts of its own, apart from its layers' blocks.
    pub fn has_own_ending(self) -> bool {
        self.is_per_graph || self.in_time.is_some()
    }

    /// Whether layer `index` gives it, and not a head or the readouts.
    pub fn is_of_layer(self, config: &Config, index: usize) -> bool {
        index + 1 == config.fanouts.len() && !self.has_own_ending() && config.head_layers == 0
    }
}

/// What a layer can read of its edges.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct EdgeSupport {
    pub features: bool,
    pub weights: bool,
    pub directions: bool,
}

impl EdgeSupport {
    const ALL: Self = Self { features: true, weights: true, directions: true };

    /// Refuses what `config` asks beyond it.
    pub fn check(self, config: &Config) -> Result<()> {
        let layers = "left out, unless the model is gin, gat, gatv2, or sage with a mean or a sum";
        let asked = [
            ("--edge-feats", config.edge_feats && !self.features && !config.is_timed(), layers),
            ("--both-directions", config.both_directions && !self.directions, layers),
            (
                "--weighted-messages",
                config.weighted_messages && !self.weights,
                "left out for relational models, mlp and maxima",
            ),
        ];
        let refused = asked.into_iter().find(|entry| entry.1);
        refused.map_or(Ok(()), |(flag, _, wanted)| Err(TrainError::setting(flag, "given", wanted)))
    }
}

/// What a model is to be.
pub(crate) struct ModelSpec<'a> {
    pub config: &'a Config,
    pub graph: &'a Graph,
    /// Those that its blocks can have.
    pub relations: usize,
    pub init: &'a Init<'a>,
    pub inputs: usize,
    pub output: Output,
}

/// What one of its layers is to be.
pub(crate) struct LayerSpec<'a> {
    init: Init<'a>,
    index: usize,
    inputs: usize,
    outputs: usize,
    /// The features that it reads of each edge.
    edge_features: usize,
    /// Whether it gives the model's output, rather than a hidden layer's.
    is_final: bool,
}

/// A layer in PyTorch Geometric's terms.
pub(crate) struct PygLayer {
    pub class: &'static str,
    pub arguments: Value,
    pub parameters: Vec<(&'static str, Tensor)>,
    pub needs_self_loops: bool,
}

/// Gives a layer's trained variables by name.
pub(crate) type Variables<'a> = &'a dyn Fn(&str) -> Result<Tensor>;

/// All that differs from one built-in model to another.
pub(crate) trait Architecture {
    fn model(&self, spec: &ModelSpec) -> Result<Box<dyn Model>>;

    /// Refuses settings that it cannot be built with.
    fn check(&self, _config: &Config) -> Result<()> {
        Ok(())
    }

    fn edge_support(&self, _config: &Config) -> EdgeSupport {
        EdgeSupport::default()
    }

    /// The task's defaults on `data`, adjusted to this model.
    fn defaults(&self, config: Config, _data: &Dataset) -> Config {
        config
    }

    /// Those for far more weights than labels.
    fn regularised(&self, config: Config) -> Config {
        Config { weight_decay: 0.05, ..config }
    }

    /// Those for few labelled nodes.
    fn for_few_labels(&self, config: Config, _data: &Dataset) -> Config {
        config
    }

    /// The width of an input that is learned or projected.
    fn input_width(&self, config: &Config, _data: &Dataset, _output: Output) -> usize {
        embedding_width(config)
    }

    /// Whether a node has a learned row even if it has features, which then follow that row.
    fn learns_rows_beside_features(&self) -> bool {
        false
    }

    /// About the most f32 values that a layer of `inputs` columns needs on a GPU for each edge.
    fn values_per_edge(&self, _config: &Config, _inputs: usize) -> usize {
        6
    }

    /// `None` if PyG has no such layer.
    fn to_pyg(
        &self,
        _config: &Config,
        _is_final: bool,
        _variables: Variables,
    ) -> Result<Option<PygLayer>> {
        Ok(None)
    }
}

fn embedding_width(config: &Config) -> usize {
    if config.embedding_width == 0 { config.hidden } else { config.embedding_width }
}

impl ModelSpec<'_> {
    /// A model with one `layer` for each fanout.
    fn stack<L: Layer + 'static>(
        &self,
        layer: impl Fn(&LayerSpec) -> Result<L>,
    ) -> Result<Box<dyn Model>> {
        self.stack_boxes(|spec| Ok(Box::new(layer(spec)?)))
    }

    /// The hidden layer `layer`, in its block.
    fn in_block(&self, spec: &LayerSpec, layer: Box<dyn Layer>) -> Result<Box<dyn Layer>> {
        let &Self { config, output, .. } = self;
        let mut block = ResidualBlock::builder(spec.inputs, spec.outputs)
            .norm(config.norm)
            .residual(config.residual)
            .feed_forward(config.feed_forward * config.hidden)
            .activation(config.activation)
            .dropout(config.dropout, spec.index as u32);
        // A set of graphs has its jumping knowledge or its head after the readout.
        if config.jumping_knowledge && !output.is_per_graph {
            block = block.jumping_knowledge(spec.index == 0);
        }
        if spec.index + 1 == config.fanouts.len() && !output.has_own_ending() {
            block = block.head(config.head_layers, output.width);
        }
        if block.is_plain() {
            return Ok(layer);
        }
        if config.norm == NormKind::Batch {
            // The norm cancels the layer's last bias. Adam would follow rounding errors, which differ with the ranks.
            let directions = [spec.init.clone(), spec.init.sub(REVERSE)];
            let places = directions.iter().flat_map(|init| [init.clone(), init.sub("norm")]);
            for bias in places.map(|init| init.path().get("bias")) {
                bias.map(|mut bias| bias.f_requires_grad_(false)).transpose()?;
            }
        }
        Ok(Box::new(block.build(&self.init.sub("blocks").sub(spec.index), layer)?))
    }

    fn stack_boxes(
        &self,
        layer: impl Fn(&LayerSpec) -> Result<Box<dyn Layer>>,
    ) -> Result<Box<dyn Model>> {
        let &Self { config, graph, init, inputs, output, .. } = self;
        let layers = (0..config.fanouts.len()).map(|index| {
            let is_final = output.is_of_layer(config, index);
            let spec = LayerSpec {
                init: init.sub("layers").sub(index),
                index,
                inputs: if index == 0 { inputs } else { config.hidden },
                outputs: if is_final { output.width } else { config.hidden },
                edge_features: config.edge_feature_count(graph),
                is_final,
            };
            let mut made = layer(&spec)?;
            if config.both_directions {
                let against = layer(&LayerSpec { init: spec.init.sub(REVERSE), ..spec })?;
                made = Box::new(BothDirections::new([made, against], graph.forward_relations()));
            }
            if is_final { Ok(made) } else { self.in_block(&spec, made) }
        });
        let layers = layers.collect::<Result<_>>()?;
        if let Some((context, pair)) = output.in_time {
            let widths = TimedWidths::new([context, inputs, config.hidden, output.width]);
            let widths = pair.map_or(widths, |features| widths.of_pairs(features));
            let network = TimedNetwork::new(init, layers, widths, config.head_layers)?
                .between_layers(config.activation, [config.input_dropout, config.dropout]);
            return Ok(Box::new(network.scaling_outputs(config.label_centre, config.label_spread)));
        }
        if output.is_per_graph {
            let how = (config.activation, config.readout, config.dropout);
            let mut network = match config.head_layers {
                0 => GraphNetwork::new(init, layers, [inputs, config.hidden, output.width], how)?,
                depth => GraphNetwork::with_head(
                    init,
                    layers,
                    [config.hidden, depth, output.width],
                    how,
                )?,
            };
            if config.virtual_node {
                network = network.with_virtual_node(init, config.hidden)?;
            }
            return Ok(Box::new(network.input_dropout(config.input_dropout)));
        }
        let network = Network::new(layers).activation(config.activation).dropout(config.dropout);
        Ok(Box::new(network.input_dropout(config.input_dropout)))
    }
}
