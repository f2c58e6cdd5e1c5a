//! Default settings, from the size and shape of the data and nothing else.

use nhop_graph::{Dataset, Features, LabelKind, Labels, SparseRows, Split};
use nhop_models::{Activation, Aggregator, Precision, Readout, ScoreKind};
use nhop_sampler::Fanout;

use crate::{
    ClassWeights, Config, LrSchedule, Metric, ModelKind, SamplerKind, TableOptimizer, TaskKind,
};

/// Below this many training nodes a model overfits quickly, and the defaults regularise it.
const FEW_LABELS: usize = 1000;
/// From this many training nodes, the defaults are those of the large benchmarks.
const MANY_LABELS: usize = 20_000;
/// From this many features, as with bags of words, the first layer alone can memorise few labels.
const WIDE: usize = 500;
/// From this many features, sparse ones are never made dense.
const VERY_WIDE: usize = 4096;
/// Nor are narrower ones that would then be more than `LARGE` values, and `EMPTY` times those that they have.
const LARGE: usize = 1 << 24;
const EMPTY: usize = 200;

/// Up to this many relations, each gets the whole fanout.
const FEW_RELATIONS: usize = 12;
/// Above this many, R-GCN's relations share `BASES` matrices.
const MANY_RELATIONS: usize = 64;
const BASES: usize = 30;
/// They also do if a one-hot table would have more nodes times relations than this.
const MAX_ONE_HOT_PARTS: usize = 1 << 20;

fn is_best_kept_sparse(table: &Features) -> bool {
    let dense = table.rows().saturating_mul(table.width());
    let is_empty = |rows: &SparseRows| dense > LARGE.max(EMPTY * rows.nonzeros());
    table.sparse_rows().is_some_and(|rows| table.width() >= VERY_WIDE || is_empty(rows))
}

/// The rarer of two classes that have names. Of two numbers, the second is positive by convention.
fn rarer_of_two(labels: &Labels) -> Option<String> {
    let [first, second] = labels.names() else { return None };
    let are_numbers = [first, second].iter().all(|name| name.parse::<f64>().is_ok());
    let sizes =
        (labels.kind() == LabelKind::Class && !are_numbers).then(|| labels.class_sizes())?;
    Some(if sizes[0] < sizes[1] { first } else { second }.clone())
}

impl Default for Config {
    /// GraphSAGE for classes on a large graph.
    fn default() -> Self {
        Self {
            task: TaskKind::Node,
            model: ModelKind::Sage,
            hidden: 256,
            activation: Activation::Relu,
            aggregator: Aggregator::Mean,
            heads: 4,
            output_heads: 4,
            skip: true,
            self_loops: true,
            attention_dropout: 0.0,
            bases: 0,
            blocks: 0,
            layer_norm: false,
            per_relation: false,
            dropout: 0.5,
            input_dropout: 0.0,
            node_feats: true,
            sparse_input: false,
            one_hot: false,
            embedding_width: 0,
            embedding_scale: 0.001,
            embedding_optimizer: TableOptimizer::Adam,
            embedding_lr: 0.003,
            embedding_weight_decay: 0.0,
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
            score: ScoreKind::Dot,
            negatives: 1,
            negatives_by_degree: false,
            shared_negatives: false,
            filter_negatives: false,
            hide_links: true,
            eval_negatives: 99,
            given_negatives: false,
            no_score: false,
            hits_k: 10,
            walk_length: 9,
            window: 2,
            edge_width: 10,
            readout: Readout::Sum,
            folds: 0,
            batch_size: 1024,
            epochs: 10,
            patience: 0,
            seed: 0,
            precision: Precision::F32,
            metric: Metric::Accuracy,
            positive: None,
            eval_every: 1,
            deterministic: false,
            eval_fanouts: Vec::new(),
            eval_batch_size: 4096,
            log_every: 0,
            checkpoint_every: 600,
        }
    }
}

impl Config {
    /// The defaults for `model` on the labels of data of this size and shape.
    pub fn for_data(data: &Dataset, model: ModelKind) -> Self {
        Self::for_task(
            data,
            if data.graph_set().is_some() { TaskKind::Graph } else { TaskKind::Node },
            model,
        )
    }

    /// The defaults for `model` and `task` on data of this size and shape.
    pub fn for_task(data: &Dataset, task: TaskKind, model: ModelKind) -> Self {
        let metric = match data.labels().map(|labels| labels.kind()) {
            Some(LabelKind::MultiLabel) => Metric::MicroF1,
            Some(LabelKind::Regression) => Metric::Rmse,
            _ => Metric::Accuracy,
        };
        let activation = if model.has_heads() { Activation::Elu } else { Activation::Relu };
        let sparse_input =
            data.node_types().iter().filter_map(|own| own.features()).any(is_best_kept_sparse);
        let positive = data.labels().filter(|_| task.has_labels()).and_then(rarer_of_two);
        let large =
            Self { task, model, metric, activation, sparse_input, positive, ..Self::default() };
        let fanouts = vec![Fanout::AtMost(10); 2];
        let medium = Self { hidden: 128, fanouts, batch_size: 256, epochs: 20, ..large.clone() };
        let small = Self { batch_size: 64, epochs: 60, weight_decay: 5e-4, ..medium.clone() };
        // Far more weights than labels: have fewer weights, and hold them down.
        let starved = match model {
            ModelKind::Sage => {
                Self { aggregator: Aggregator::Gcn, weight_decay: 0.05, ..small.clone() }
            }
            ModelKind::Gatne
            | ModelKind::Gin
            | ModelKind::Gcn
            | ModelKind::Rgcn
            | ModelKind::Rgat => Self { weight_decay: 0.05, ..small.clone() },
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
        match task {
            TaskKind::Node => {}
            TaskKind::Walk => {
                return Self {
                    hidden: 200,
                    fanouts: vec![Fanout::AtMost(10)],
                    per_relation: true,
                    node_feats: data.features().is_some(),
                    sparse_input: false,
                    negatives: 5,
                    embedding_scale: 0.1,
                    embedding_lr: 0.02,
                    lr: 0.01,
                    batch_size: 512,
                    epochs: 40,
                    patience: 5,
                    metric: Metric::RocAuc,
                    ..large
                };
            }
            TaskKind::Link => return large.for_links(data).for_relations(data),
            TaskKind::Graph => {
                let (fanouts, lr_schedule) = (vec![Fanout::All; 3], LrSchedule::Cosine);
                return Self {
                    hidden: 64,
                    fanouts,
                    batch_size: 32,
                    epochs: 30,
                    lr: 0.005,
                    lr_schedule,
                    ..large
                }
                .for_relations(data);
            }
        }
        let width = data.labelled_type().features().map_or(0, Features::width);
        let has_rows = data.node_types().iter().any(|own| own.features().is_none());
        let config = match data.splits().nodes(Split::Train).len() {
            // Few labels reach few learned rows, so they must be spread widely, or not lead at all.
            ..FEW_LABELS if width == 0 => Self { aggregator: Aggregator::Gcn, ..small },
            ..FEW_LABELS if has_rows => Self { lr: 0.01, embedding_lr: 3e-4, ..small },
            ..FEW_LABELS if width >= WIDE => starved,
            ..FEW_LABELS => small,
            FEW_LABELS..MANY_LABELS => medium,
            _ => large,
        };
        Self { embedding_weight_decay: config.weight_decay, ..config }.for_relations(data)
    }

    fn for_links(self, data: &Dataset) -> Self {
        let links = data.links(Split::Train).len();
        // About a thousand steps on a small graph, and a few epochs on a large one.
        let batch_size = if links < MANY_LABELS { 256 } else { 1024 };
        let epochs = (1000 * batch_size / links.max(1)).clamp(3, 60);
        let fanouts = vec![Fanout::AtMost(10); 2];
        let plain = Self {
            hidden: 128,
            fanouts,
            batch_size,
            epochs,
            dropout: 0.2,
            lr: 0.001,
            patience: 5,
            metric: Metric::RocAuc,
            given_negatives: !data.non_links(Split::Test).is_empty(),
            ..self
        };
        let is_bare = data.node_types().iter().all(|own| own.features().is_none());
        let plain = if is_bare {
            Self { embedding_scale: 0.3, embedding_lr: 0.01, lr: 0.003, ..plain }
        } else {
            Self { aggregator: Aggregator::Gcn, ..plain }
        };
        match data.graph().relations() {
            Some(_) => Self {
                score: ScoreKind::DistMult,
                metric: Metric::Mrr,
                eval_negatives: 0,
                negatives: 10,
                patience: 10,
                lr: 0.01,
                ..plain
            },
            None => plain,
        }
    }

    /// These settings, adjusted to the relations of `data`.
    fn for_relations(self, data: &Dataset) -> Self {
        let (graph, is_relational) =
            (data.graph(), matches!(self.model, ModelKind::Rgcn | ModelKind::Rgat));
        let many = graph.relation_count() > MANY_RELATIONS;
        let config =
            Self { per_relation: is_relational && graph.relation_count() <= FEW_RELATIONS, ..self };
        if config.model != ModelKind::Rgcn {
            return config;
        }
        let is_bare = data.node_types().iter().all(|own| own.features().is_none());
        if !is_bare
            || config.task != TaskKind::Node
            || graph.relation_count() == 1
            || data.splits().nodes(Split::Train).len() >= FEW_LABELS
        {
            return Self { bases: if many { BASES } else { 0 }, ..config };
        }
        // A knowledge graph with a few labels, as in the paper.
        let is_large = graph.node_count() * graph.relation_count() > MAX_ONE_HOT_PARTS;
        Self {
            one_hot: true,
            hidden: 16,
            bases: if is_large { BASES } else { 0 },
            fanouts: vec![Fanout::All; 2],
            batch_size: FEW_LABELS,
            dropout: 0.0,
            lr: 0.01,
            embedding_lr: 0.01,
            weight_decay: 0.0,
            embedding_weight_decay: if is_large { 5e-4 } else { 0.0 },
            epochs: 50,
            ..config
        }
    }
}
