//! R-GCN (Schlichtkrull and others, 2018).

use nhop_graph::Dataset;
use nhop_models::{Decomposition, Model, RelGraphConv, RelGraphConvBuilder};
use nhop_sampler::Fanout;

use super::{Architecture, FEW_RELATIONS, ModelSpec, Output, embedding_width, relation_count};
use crate::{Config, Result, TrainError};

/// Above this many relations, they share `BASES` matrices.
const MANY_RELATIONS: usize = 64;
const BASES: usize = 30;
/// They also do if a one-hot table would have more nodes times relations than this.
const MAX_ONE_HOT_PARTS: usize = 1 << 20;

pub(super) struct RelationalConvolution;

fn builder(
    config: &Config,
    relations: usize,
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
    RelGraphConv::builder(inputs, outputs, relations)
        .decomposition(decomposition)
        .self_loop(config.self_loops)
        .layer_norm(config.layer_norm && index + 1 < config.fanouts.len())
        .one_hot(one_hot)
}

impl Architecture for RelationalConvolution {
    fn model(&self, spec: &ModelSpec) -> Result<Box<dyn Model>> {
        let (config, inputs, outputs) = (spec.config, spec.inputs, spec.output.width);
        let divided =
            [inputs, outputs].into_iter().filter(|width| width.is_multiple_of(config.blocks));
        if config.blocks > 0 && divided.count() + config.fanouts.len() < 3 {
            let wanted = format!("a divisor of the {inputs} inputs or the {outputs} outputs too");
            return Err(TrainError::setting("--blocks", config.blocks, wanted));
        }
        spec.stack(|layer| {
            Ok(builder(config, spec.relations, layer.index, [layer.inputs, layer.outputs])
                .build(&layer.init)?)
        })
    }

    fn check(&self, config: &Config) -> Result<()> {
        if config.blocks > 0 && (config.bases > 0 || !config.hidden.is_multiple_of(config.blocks)) {
            return Err(TrainError::setting(
                "--blocks",
                config.blocks,
                "a divisor of --hidden, and not given with --bases",
            ));
        }
        Ok(())
    }

    fn defaults(&self, config: Config, data: &Dataset) -> Config {
        let relations = relation_count(data);
        let bases =
            if relations > MANY_RELATIONS && !config.one_hot { BASES } else { config.bases };
        Config { per_relation: relations <= FEW_RELATIONS, bases, ..config }
    }

    /// On a knowledge graph, as in the paper.
    fn for_few_labels(&self, config: Config, data: &Dataset) -> Config {
        let graph = data.graph();
        if graph.relation_count() == 1
            || data.node_types().iter().any(|nodes| nodes.features().is_some())
        {
            return config;
        }
        let is_large = graph.node_count() * graph.relation_count() > MAX_ONE_HOT_PARTS;
        Config {
            one_hot: true,
            hidden: 16,
            bases: if is_large { BASES } else { 0 },
            fanouts: vec![Fanout::All; 2],
            batch_size: 1000,
            dropout: 0.0,
            lr: 0.01,
            embedding_lr: 0.01,
            weight_decay: 0.0,
            embedding_weight_decay: if is_large { 5e-4 } else { 0.0 },
            epochs: 50,
            ..config
        }
    }

    fn input_width(&self, config: &Config, data: &Dataset, output: Output) -> usize {
        let first = if output.is_of_layer(config, 0) { output.width } else { config.hidden };
        builder(config, relation_count(data), 0, [embedding_width(config), first]).input_width()
    }

    /// It keeps rows for each destination and relation, and every edge may be such a pair.
    fn values_per_edge(&self, config: &Config, inputs: usize) -> usize {
        8 + 3 * inputs + 2 * config.hidden
    }
}
