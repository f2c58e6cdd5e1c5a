//! The same network without the graph, to show what the graph adds.

use nhop_graph::Dataset;
use nhop_models::{Linear, Model};
use nhop_sampler::Fanout;
use serde_json::json;

use super::{Architecture, ModelSpec, PygLayer, Variables};
use crate::{Config, Result};

pub(super) struct Perceptron;

impl Architecture for Perceptron {
    fn model(&self, spec: &ModelSpec) -> Result<Box<dyn Model>> {
        spec.stack(|layer| Ok(Linear::new(&layer.init, layer.inputs, layer.outputs)?))
    }

    fn defaults(&self, config: Config, _data: &Dataset) -> Config {
        Config { fanouts: vec![Fanout::AtMost(0); config.fanouts.len()], ..config }
    }

    fn to_pyg(&self, _: &Config, _is_final: bool, variable: Variables) -> Result<Option<PygLayer>> {
        let weight = variable("weight")?;
        let (inputs, outputs) = weight.size2()?;
        Ok(Some(PygLayer {
            class: "Linear",
            arguments: json!({ "in_channels": inputs, "out_channels": outputs }),
            parameters: vec![("weight", weight.f_tr()?), ("bias", variable("bias")?)],
            needs_self_loops: false,
        }))
    }
}
