//! Default settings, from the size and shape of the data and nothing else.

use nhop_graph::{Dataset, Features, LabelKind, Split, Storage};
use nhop_models::{Activation, Aggregator, Precision};
use nhop_sampler::Fanout;

use crate::{ClassWeights, Config, LrSchedule, Metric, ModelKind, SamplerKind, TableOptimizer};

/// Below this many training nodes a model overfits quickly, and the defaults regularise it.
const FEW_LABELS: usize = 1000;
/// From this many training nodes, the defaults are those of the large benchmarks.
const MANY_LABELS: usize = 20_000;
/// From this many features, as with bags of words, the first layer alone can memorise few labels.
const WIDE: usize = 500;
/// From this many features, sparse ones are never made dense.
const VERY_WIDE: usize = 4096;

impl Default for Config {
    /// GraphSAGE for classes on a large graph.
    fn default() -> Self {
        Self {
            model: ModelKind::Sage,
            hidden: 256,
            activation: Activation::Relu,
            aggregator: Aggregator::Mean,
            heads: 4,
            output_heads: 4,
            skip: true,
            self_loops: true,
            attention_dropout: 0.0,
            dropout: 0.5,
            input_dropout: 0.0,
            node_feats: true,
            sparse_input: false,
            one_hot: false,
            embedding_width: 0,
            embedding_scale: 0.1,
            embedding_optimizer: TableOptimizer::Adam,
            embedding_lr: 0.003,
            sampler: SamplerKind::Neighbor,
            fanouts: vec![Fanout::AtMost(10); 3],
            replace: false,
            weighted: false,
            layer_dependency: false,
            inductive: false,
            lr: 0.003,
            lr_schedule: LrSchedule::Constant,
            weight_decay: 0.0,
            class_weights: ClassWeights::None,
            batch_size: 1024,
            epochs: 10,
            patience: 0,
            seed: 0,
            precision: Precision::F32,
            metric: Metric::Accuracy,
            eval_every: 1,
            eval_batch_size: 4096,
            log_every: 0,
        }
    }
}

impl Config {
    /// The defaults for `model` on data of this size and shape.
    pub fn for_data(data: &Dataset, model: ModelKind) -> Self {
        let metric = match data.labels().map(|labels| labels.kind()) {
            Some(LabelKind::MultiLabel) => Metric::MicroF1,
            Some(LabelKind::Regression) => Metric::Rmse,
            _ => Metric::Accuracy,
        };
        let activation = if model == ModelKind::Gat { Activation::Elu } else { Activation::Relu };
        let is_very_wide =
            |table: &Features| table.storage() == Storage::Sparse && table.width() >= VERY_WIDE;
        let sparse_input =
            data.node_types().iter().filter_map(|own| own.features()).any(is_very_wide);
        let large = Self { model, metric, activation, sparse_input, ..Self::default() };
        let fanouts = vec![Fanout::AtMost(10); 2];
        let medium = Self { hidden: 128, fanouts, batch_size: 256, epochs: 20, ..large.clone() };
        let small = Self { batch_size: 64, epochs: 60, weight_decay: 5e-4, ..medium.clone() };
        // Far more weights than labels: have fewer weights, and hold them down.
        let starved = match model {
            ModelKind::Sage => {
                Self { aggregator: Aggregator::Gcn, weight_decay: 0.05, ..small.clone() }
            }
            ModelKind::Gcn => Self { weight_decay: 0.05, ..small.clone() },
            ModelKind::Gat => Self {
                heads: 8,
                skip: false,
                attention_dropout: 0.6,
                dropout: 0.6,
                lr: 0.005,
                weight_decay: 0.025,
                ..small.clone()
            },
        };
        match data.splits().nodes(Split::Train).len() {
            ..FEW_LABELS if data.features().is_some_and(|table| table.width() >= WIDE) => starved,
            ..FEW_LABELS => small,
            FEW_LABELS..MANY_LABELS => medium,
            _ => large,
        }
    }
}
