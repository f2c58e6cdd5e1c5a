//! GAT (Veličković and others, 2018), and GATv2 (Brody, Alon and Yahav, 2022).

use nhop_graph::Dataset;
use nhop_models::{Activation, EdgeGat, Gat, Model, Skip};
use nhop_torch::tch::Tensor;
use serde_json::json;

use super::{Architecture, EdgeSupport, ModelSpec, PygLayer, Variables};
use crate::{Config, ModelKind, Result, TrainError};

pub(super) struct Attention;

impl Architecture for Attention {
    fn model(&self, spec: &ModelSpec) -> Result<Box<dyn Model>> {
        let config = spec.config;
        spec.stack_boxes(|layer| {
            let heads = match layer.is_final {
                true => {
                    Gat::builder(layer.inputs, config.output_heads, layer.outputs).average(true)
                }
                false => Gat::builder(layer.inputs, config.heads, layer.outputs / config.heads),
            };
            let heads = heads
                .skip(if config.skip { Skip::Linear } else { Skip::None })
                .self_loops(config.self_loops)
                .attention_dropout(config.attention_dropout, layer.index as u32);
            let build = match config.model {
                ModelKind::Gatv2 => EdgeGat::v2,
                _ if layer.edge_features > 0
                    || config.weighted_messages
                    || config.both_directions =>
                {
                    EdgeGat::new
                }
                _ => return Ok(Box::new(heads.build(&layer.init)?)),
            };
            Ok(Box::new(
                build(&layer.init, heads, layer.edge_features)?.adding_edge_means(&layer.init)?,
            ))
        })
    }

    fn edge_support(&self, _config: &Config) -> EdgeSupport {
        EdgeSupport::ALL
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
        let is_by_edge = config.model == ModelKind::Gatv2
            || config.edge_feats
            || config.weighted_messages
            || config.both_directions;
        6 + if is_by_edge { 8 } else { 4 } * config.heads.max(config.output_heads)
    }

    fn to_pyg(
        &self,
        config: &Config,
        is_final: bool,
        variable: Variables,
    ) -> Result<Option<PygLayer>> {
        let is_dynamic = config.model == ModelKind::Gatv2;
        let (class, names): (_, &[_]) = match is_dynamic {
            true => (
                "GATv2Conv",
                &[
                    ("lin_l.weight", "weight"),
                    ("lin_l.bias", "source_bias"),
                    ("lin_r.weight", "destination_weight"),
                    ("lin_r.bias", "destination_bias"),
                    ("att", "attention"),
                ],
            ),
            false => (
                "GATConv",
                &[
                    ("lin.weight", "weight"),
                    ("att_src", "source_attention"),
                    ("att_dst", "destination_attention"),
                    ("att_edge", "edge_attention"),
                ],
            ),
        };
        let shared = [
            ("bias", "bias"),
            ("res.weight", "skip_weight"),
            ("lin_edge.weight", "edge_weight"),
            ("lin_mean.weight", "edge_mean_weight"),
        ];
        let found = names
            .iter()
            .chain(&shared)
            .filter_map(|&(theirs, ours)| Some((theirs, variable(ours).ok()?)));
        let turned = |(name, values): (&'static str, Tensor)| {
            Ok((
                name,
                if name.starts_with("att") { values.f_unsqueeze(0)? } else { values.f_tr()? },
            ))
        };
        let (heads, width) =
            variable(if is_dynamic { "attention" } else { "source_attention" })?.size2()?;
        let mut arguments = json!({
            "in_channels": variable("weight")?.size()[0], "out_channels": width, "heads": heads, "concat": !is_final,
            "add_self_loops": config.self_loops, "residual": config.skip,
        });
        if let Ok(weight) = variable("edge_weight") {
            (arguments["edge_dim"], arguments["fill_value"]) =
                (weight.size()[0].into(), 0.0.into());
        }
        let parameters = found.map(turned).collect::<Result<_>>()?;
        Ok(Some(PygLayer { class, arguments, parameters, needs_self_loops: false }))
    }
}
