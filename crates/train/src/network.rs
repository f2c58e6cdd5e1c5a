//! The built-in models, from their settings.

use nhop_graph::{Dataset, Features, Graph};
use nhop_models::{
    Decomposition, Gat, Gatne, Gcn, Gin, GraphNetwork, Init, Layer, MlpHead, Model, Network,
    Precision, RelGat, RelGraphConv, RelGraphConvBuilder, Sage, Skip,
};
use nhop_torch::tch;

use crate::{Config, ModelKind, Result, TaskKind, TrainError, Worker};

/// R-GCN's layer `index`, from `inputs` columns to `outputs`.
fn relational(
    config: &Config,
    graph: &Graph,
    index: usize,
    [inputs, outputs]: [usize; 2],
) -> RelGraphConvBuilder {
    let one_hot = config.one_hot && index == 0;
    let decomposition = match (config.bases, config.blocks) {
        (bases @ 1.., _) => Decomposition::Basis(bases),
        (_, blocks @ 1..) if !one_hot && inputs % blocks + outputs % blocks == 0 => {
            Decomposition::BlockDiagonal(blocks)
        }
        _ => Decomposition::Full,
    };
    let layer =
        RelGraphConv::builder(inputs, outputs, graph.relation_count()).decomposition(decomposition);
    layer
        .self_loop(config.self_loops)
        .layer_norm(config.layer_norm && index + 1 < config.fanouts.len())
        .one_hot(one_hot)
}

/// The width of an input that is learned or projected, for a model of `outputs` outputs.
pub(crate) fn learned_width(config: &Config, data: &Dataset, outputs: usize) -> usize {
    let (graph, features) = (data.graph(), data.features().filter(|_| config.node_feats));
    if config.model == ModelKind::Gatne {
        return config.hidden
            + features.map_or(
                config.hidden + graph.relation_count() * config.edge_width,
                Features::width,
            );
    }
    let width = if config.embedding_width == 0 { config.hidden } else { config.embedding_width };
    let first = if config.fanouts.len() == 1 && config.task != TaskKind::Graph {
        outputs
    } else {
        config.hidden
    };
    relational(config, graph, 0, [width, first]).input_width()
}

/// About the most bytes that a layer of `inputs` columns needs on a GPU for each edge. The relational ones keep
/// rows for each segment, and every edge may be one.
pub(crate) fn bytes_per_edge(config: &Config, inputs: usize) -> usize {
    size_of::<f32>()
        * match config.model {
            ModelKind::Rgcn => 8 + 3 * inputs + 2 * config.hidden,
            ModelKind::Rgat => 8 + 3 * config.heads * (inputs + 2) + 3 * config.hidden,
            ModelKind::Gat => 6 + 4 * config.heads.max(config.output_heads),
            _ => 6,
        }
}

pub(crate) fn build(
    worker: &Worker,
    config: &Config,
    init: &Init,
    features: usize,
    classes: usize,
) -> Result<Box<dyn Model>> {
    // The built-in models' f32 kernels have their own threads; libtorch's would spin beside them.
    if config.precision != Precision::Bf16 || worker.gpu().is_some() {
        tch::set_num_threads(1);
    }
    let (graph, last) = (worker.data().graph(), config.fanouts.len() - 1);
    if config.model == ModelKind::Gatne {
        let features = config.node_feats.then(|| features - config.hidden);
        return Ok(Box::new(Gatne::new(
            init,
            graph.relation_count(),
            [config.hidden, config.edge_width],
            features,
        )?));
    }
    let widths = [features, classes].map(|width| width.is_multiple_of(config.blocks));
    let has_blocks = last > 1 || (last == 1 && widths.contains(&true)) || widths == [true; 2];
    if config.model == ModelKind::Rgcn && config.blocks > 0 && !has_blocks {
        let wanted = format!("a divisor of the {features} inputs or the {classes} outputs too");
        return Err(TrainError::setting("--blocks", config.blocks, wanted));
    }
    // For a set of graphs the readouts give the outputs, and every layer is a hidden one.
    let is_final = |index| index == last && config.task != TaskKind::Graph;
    let layer = |index: usize| -> Result<Box<dyn Layer>> {
        let init = init.sub("layers").sub(index);
        let inputs = if index == 0 { features } else { config.hidden };
        let outputs = if is_final(index) { classes } else { config.hidden };
        Ok(match config.model {
            ModelKind::Sage | ModelKind::Gatne => {
                Box::new(Sage::new(&init, inputs, outputs, config.aggregator)?)
            }
            ModelKind::Gcn => Box::new(Gcn::new(&init, inputs, outputs)?),
            ModelKind::Rgcn => {
                Box::new(relational(config, graph, index, [inputs, outputs]).build(&init)?)
            }
            ModelKind::Gin => Box::new(Gin::new(
                &init,
                [inputs, config.hidden, outputs],
                [true, !is_final(index)],
            )?),
            ModelKind::Rgat => {
                let attention = Gat::builder(inputs, config.heads, config.hidden / config.heads);
                let attention = attention.attention_dropout(config.attention_dropout, index as u32);
                let layer = Box::new(RelGat::new(&init, graph.relation_count(), attention)?);
                match is_final(index) {
                    true => Box::new(MlpHead::new(
                        &init.sub("head"),
                        layer,
                        [config.hidden, classes],
                        config.activation,
                        config.dropout,
                    )?),
                    false => layer,
                }
            }
            ModelKind::Gat => {
                let layer = match is_final(index) {
                    true => Gat::builder(inputs, config.output_heads, outputs).average(true),
                    false => Gat::builder(inputs, config.heads, outputs / config.heads),
                };
                let layer = layer
                    .skip(if config.skip { Skip::Linear } else { Skip::None })
                    .self_loops(config.self_loops);
                Box::new(
                    layer.attention_dropout(config.attention_dropout, index as u32).build(&init)?,
                )
            }
        })
    };
    let layers = (0..=last).map(layer).collect::<Result<_>>()?;
    if config.task == TaskKind::Graph {
        let how = (config.activation, config.readout, config.dropout);
        let network = GraphNetwork::new(init, layers, [features, config.hidden, classes], how)?;
        return Ok(Box::new(network.input_dropout(config.input_dropout)));
    }
    let network = Network::new(layers).activation(config.activation).dropout(config.dropout);
    Ok(Box::new(network.input_dropout(config.input_dropout)))
}
