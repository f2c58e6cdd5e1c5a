//! RGAT, as in the MAG240M baseline: attention within each relation, batch norm, and a perceptron at the end.

use nhop_graph::Dataset;
use nhop_models::{Gat, MlpHead, Model, RelGat};

use super::gat::Attention;
use super::{Architecture, FEW_RELATIONS, ModelSpec};
use crate::{Config, Result, TrainError};

pub(super) struct RelationalAttention;

impl Architecture for RelationalAttention {
    fn model(&self, spec: &ModelSpec) -> Result<Box<dyn Model>> {
        let config = spec.config;
        spec.stack_boxes(|layer| {
            let heads = Gat::builder(layer.inputs, config.heads, config.hidden / config.heads);
            let heads = heads.attention_dropout(config.attention_dropout, layer.index as u32);
            let attention = Box::new(RelGat::new(&layer.init, spec.graph.relation_count(), heads)?);
            if !layer.is_final {
                return Ok(attention);
            }
            let (init, widths) = (layer.init.sub("head"), [config.hidden, layer.outputs]);
            Ok(Box::new(MlpHead::new(&init, attention, widths, config.activation, config.dropout)?))
        })
    }

    fn check(&self, config: &Config) -> Result<()> {
        if config.batch_size == 1 {
            return Err(TrainError::setting("--batch-size", 1, "at least 2 for RGAT's batch norm"));
        }
        Attention.check(config)
    }

    fn defaults(&self, config: Config, data: &Dataset) -> Config {
        Config {
            per_relation: data.graph().relation_count() <= FEW_RELATIONS,
            ..Attention.defaults(config, data)
        }
    }

    /// It keeps rows for each destination and relation, and every edge may be such a pair.
    fn values_per_edge(&self, config: &Config, inputs: usize) -> usize {
        8 + 3 * config.heads * (inputs + 2) + 3 * config.hidden
    }
}
