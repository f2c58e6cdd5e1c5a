//! The built-in models, from their settings.

use nhop_models::{Init, Layer, Network, Sage};

use crate::{Config, ModelKind, Result};

pub(crate) fn build(
    config: &Config,
    init: &Init,
    features: usize,
    classes: usize,
) -> Result<Network> {
    let last = config.fanouts.len() - 1;
    let layer = |index: usize| -> Result<Box<dyn Layer>> {
        let init = init.sub("layers").sub(index);
        let inputs = if index == 0 { features } else { config.hidden };
        let outputs = if index == last { classes } else { config.hidden };
        Ok(match config.model {
            ModelKind::Sage => Box::new(Sage::new(&init, inputs, outputs, config.aggregator)?),
        })
    };
    let network = Network::new((0..=last).map(layer).collect::<Result<_>>()?);
    Ok(network.dropout(config.dropout).input_dropout(config.input_dropout))
}
