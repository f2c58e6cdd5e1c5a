//! GAT (Veličković and others, 2018).

use nhop_graph::Dataset;
use nhop_models::{Activation, Gat, Model, Skip};
use serde_json::json;

use super::{Architecture, ModelSpec, PygLayer, Variables};
use crate::{Config, Result, TrainError};

pub(super) struct Attention;

impl Architecture for Attention {
    fn model(&self, spec: &ModelSpec) -> Result<Box<dyn Model>> {
        let config = spec.config;
        spec.stack(|layer| {
            let heads = match layer.is_final {
                true => {
                    Gat::builder(layer.inputs, config.output_heads, layer.outputs).average(true)
                }
                false => Gat::builder(layer.inputs, config.heads, layer.outputs / config.heads),
            };
            let heads = heads
                .skip(if config.skip { Skip::Linear } else { Skip::None })
                .self_loops(config.self_loops);
            Ok(heads
                .attention_dropout(config.attention_dropout, layer.index as u32)
                .build(&layer.init)?)
        })
    }

    fn check(&self, config: &Config) -> Result<()> {
        if config.hidden.is_multiple_of(config.heads) {
            return Ok(());
        }
        Err(TrainError::setting(
            "--hidden",
            config.hidden,
            format!("a multiple of the {} heads", config.heads),
        ))
    }

    fn defaults(&self, config: Config, _data: &Dataset) -> Config {
        Config { activation: Activation::Elu, ..config }
    }

    fn regularised(&self, config: Config) -> Config {
        Config {
            heads: 8,
            skip: false,
            attention_dropout: 0.6,
            dropout: 0.6,
            lr: 0.005,
            weight_decay: 0.025,
            ..config
        }
    }

    fn values_per_edge(&self, config: &Config, _inputs: usize) -> usize {
        6 + 4 * config.heads.max(config.output_heads)
    }

    fn to_pyg(
        &self,
        config: &Config,
        is_final: bool,
        variable: Variables,
    ) -> Result<Option<PygLayer>> {
        let (weight, source) = (variable("weight")?, variable("source_attention")?);
        let (inputs, (heads, width)) = (weight.size()[0], source.size2()?);
        let mut parameters = vec![
            ("lin.weight", weight.f_tr()?),
            ("att_src", source.f_unsqueeze(0)?),
            ("att_dst", variable("destination_attention")?.f_unsqueeze(0)?),
            ("bias", variable("bias")?),
        ];
        if config.skip {
            parameters.push(("res.weight", variable("skip_weight")?.f_tr()?));
        }
        let arguments = json!({
            "in_channels": inputs, "out_channels": width, "heads": heads, "concat": !is_final,
            "add_self_loops": config.self_loops, "residual": config.skip,
        });
        Ok(Some(PygLayer { class: "GATConv", arguments, parameters, needs_self_loops: false }))
    }
}
