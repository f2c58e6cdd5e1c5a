//! The built-in models, from their settings.

use nhop_models::{Gat, Gcn, Init, Layer, Network, Precision, Sage, Skip};
use nhop_torch::tch;

use crate::{Config, ModelKind, Result, Worker};

/// The width of an input that is learned or projected.
pub(crate) fn learned_width(config: &Config, _graph: &nhop_graph::Graph) -> usize {
    if config.embedding_width == 0 { config.hidden } else { config.embedding_width }
}

pub(crate) fn build(
    worker: &Worker,
    config: &Config,
    init: &Init,
    features: usize,
    classes: usize,
) -> Result<Network> {
    // The built-in models' f32 kernels have their own threads; libtorch's would spin beside them.
    if config.precision != Precision::Bf16 || worker.gpu().is_some() {
        tch::set_num_threads(1);
    }
    let last = config.fanouts.len() - 1;
    let layer = |index: usize| -> Result<Box<dyn Layer>> {
        let init = init.sub("layers").sub(index);
        let inputs = if index == 0 { features } else { config.hidden };
        let outputs = if index == last { classes } else { config.hidden };
        Ok(match config.model {
            ModelKind::Sage => Box::new(Sage::new(&init, inputs, outputs, config.aggregator)?),
            ModelKind::Gcn => Box::new(Gcn::new(&init, inputs, outputs)?),
            ModelKind::Gat => {
                let layer = match index == last {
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
    let network = Network::new((0..=last).map(layer).collect::<Result<_>>()?);
    Ok(network
        .activation(config.activation)
        .dropout(config.dropout)
        .input_dropout(config.input_dropout))
}
