//! The settings that decide what a run computes.

use nhop_graph::{Dataset, LabelKind, Labels, Split};
use nhop_models::{Activation, Aggregator, Precision, Readout, ScoreKind};
use nhop_sampler::{Fanout, Sampling};
use serde::{Deserialize, Serialize};

use crate::{Metric, Result, TrainError};

const MAX_WIDTH: usize = 1 << 16;
const MAX_LAYERS: usize = 64;
const MAX_COUNT: usize = u32::MAX as usize;

/// A built-in model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ModelKind {
    /// GraphSAGE.
    #[default]
    Sage,
    /// Graph convolution.
    Gcn,
    /// Graph attention.
    Gat,
    /// Relational graph convolution.
    Rgcn,
    /// Relational graph attention, with batch norm and a perceptron at the end.
    Rgat,
    /// The graph isomorphism network.
    Gin,
    /// [`Gatne`](nhop_models::Gatne), for [`TaskKind::Walk`].
    Gatne,
}

impl ModelKind {
    /// Whether its layers have heads of attention.
    pub fn has_heads(self) -> bool {
        matches!(self, Self::Gat | Self::Rgat)
    }
}

/// What a model predicts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum TaskKind {
    /// The labels of nodes.
    Node,
    /// Whether two nodes are joined. The data must come from [`Dataset::for_links`].
    Link,
    /// The labels of the graphs in a set.
    Graph,
    /// Which nodes are near each other on random walks within a relation.
    Walk,
}

impl TaskKind {
    pub(crate) fn has_labels(self) -> bool {
        matches!(self, Self::Node | Self::Graph)
    }
}

/// How neighbours are drawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SamplerKind {
    /// Independently for each node.
    Neighbor,
    /// So that nodes agree on their neighbours (LABOR-0).
    Labor,
}

/// How the learning rate changes over a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum LrSchedule {
    /// It does not.
    Constant,
    /// It falls to zero in a straight line.
    Linear,
    /// It falls to zero along half a cosine.
    Cosine,
}

/// What moves the rows of a learned table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum TableOptimizer {
    /// Sparse Adam, which keeps two more values for each weight.
    Adam,
    /// Adagrad, which keeps one.
    Adagrad,
}

impl TableOptimizer {
    /// What a checkpoint calls each of those.
    pub(crate) fn state_names(self) -> &'static [&'static str] {
        match self {
            Self::Adam => &["adam.mean", "adam.variance"],
            Self::Adagrad => &["adagrad.squares"],
        }
    }
}

/// How much each class counts in the loss.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ClassWeights {
    /// Every node counts the same.
    None,
    /// Every class counts the same, however rare among the training nodes.
    Balanced,
    /// A weight for each class.
    #[serde(untagged)]
    Given(Vec<f64>),
}

/// The settings that decide what a run computes. Each is the flag of the same name.
///
/// Start from [`Config::for_data`]. Where the run happens is a matter for [`Job`](crate::Job).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// What is predicted.
    pub task: TaskKind,
    /// The model.
    pub model: ModelKind,
    /// The whole width of the hidden layers.
    pub hidden: usize,
    /// The activation between layers.
    pub activation: Activation,
    /// How GraphSAGE combines neighbours.
    pub aggregator: Aggregator,
    /// GAT's heads in hidden layers, which share `hidden` and are concatenated.
    pub heads: usize,
    /// GAT's heads in the last layer, which are averaged.
    pub output_heads: usize,
    /// Whether GAT's layers add a linear map of their input.
    pub skip: bool,
    /// Whether GAT's nodes attend to themselves, and R-GCN's have a weight for themselves.
    pub self_loops: bool,
    /// The rate of dropout on GAT's attention weights.
    pub attention_dropout: f64,
    /// The number of matrices that R-GCN's relations are sums of; 0 gives each its own.
    pub bases: usize,
    /// The number of blocks in R-GCN's matrices, in layers whose widths it divides; 0 makes them full.
    pub blocks: usize,
    /// Whether R-GCN's hidden layers normalise each node's sum.
    pub layer_norm: bool,
    /// The rate of dropout between layers.
    pub dropout: f64,
    /// The rate of dropout on the features.
    pub input_dropout: f64,
    /// Whether the nodes' features are used. Nodes without any get a learned row each.
    pub node_feats: bool,
    /// Whether features go through a sparse linear layer first, as suits wide sparse ones.
    pub sparse_input: bool,
    /// Whether R-GCN's input is each node's one-hot vector, so that its first layer is a table.
    pub one_hot: bool,
    /// The width of learned rows and of projected features; 0 is `hidden`.
    pub embedding_width: usize,
    /// The largest initial value in a node's learned row.
    pub embedding_scale: f64,
    /// What moves the rows of learned tables.
    pub embedding_optimizer: TableOptimizer,
    /// Its learning rate.
    pub embedding_lr: f64,
    /// Its L2 penalty, on the rows that a step touches.
    pub embedding_weight_decay: f64,
    /// How neighbours are drawn.
    pub sampler: SamplerKind,
    /// Neighbours drawn per node, from the seeds outward. There is a layer for each.
    pub fanouts: Vec<Fanout>,
    /// Whether a fanout is for each of a node's relations, rather than for all together.
    pub per_relation: bool,
    /// Whether neighbours are drawn with replacement.
    pub replace: bool,
    /// Whether edges are drawn in proportion to their weights.
    pub weighted: bool,
    /// Whether all layers sample with the same random numbers.
    pub layer_dependency: bool,
    /// Whether training sees only the training nodes.
    pub inductive: bool,
    /// Adam's learning rate.
    pub lr: f64,
    /// How it changes over `epochs`.
    pub lr_schedule: LrSchedule,
    /// The L2 penalty, added to the gradient.
    pub weight_decay: f64,
    /// How much each class counts in the loss.
    pub class_weights: ClassWeights,
    /// How a link is scored.
    pub score: ScoreKind,
    /// The negatives for each training link.
    pub negatives: usize,
    /// Whether they are drawn in proportion to in-degree, rather than uniformly.
    pub negatives_by_degree: bool,
    /// Whether all links of a batch get the same nodes for them.
    pub shared_negatives: bool,
    /// Whether one that is an edge of the training graph is drawn again.
    pub filter_negatives: bool,
    /// Whether a batch's links are hidden from its sampling.
    pub hide_links: bool,
    /// The negatives that a held-out link is ranked against; 0 is all nodes, at each end.
    pub eval_negatives: usize,
    /// Whether a held-out link is instead ranked against the negatives that came with the data, if any did.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub given_negatives: bool,
    /// Whether a run on links leaves out the probe of its embeddings on the nodes' classes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_score: bool,
    /// The rank within which a link counts for [`Metric::Hits`].
    pub hits_k: usize,
    /// The hops in a walk.
    pub walk_length: usize,
    /// The most hops between two nodes of a walk that learn from each other.
    pub window: usize,
    /// The width of GATNE's edge vectors.
    pub edge_width: usize,
    /// How a graph's nodes become one row.
    pub readout: Readout,
    /// The folds for [`cross_validate`](crate::cross_validate); 0 uses the data's own split.
    pub folds: usize,
    /// Examples per step, over all ranks.
    pub batch_size: usize,
    /// Passes over the training nodes.
    pub epochs: usize,
    /// Stops after this many validations without a better score; 0 never does.
    pub patience: usize,
    /// The root of all randomness.
    pub seed: u64,
    /// The arithmetic of matrix products.
    pub precision: Precision,
    /// Whether a run on GPUs must repeat to the bit, as one on CPUs does.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub deterministic: bool,
    /// The score that chooses the best epoch, and is reported.
    pub metric: Metric,
    /// Of two classes, the name of the one that ROC-AUC and PR-AUC are about. Without it, the second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub positive: Option<String>,
    /// Epochs between validations. The last epoch is always validated.
    pub eval_every: usize,
    /// If there are any, scores come from samples with these fanouts, and not from exact inference.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub eval_fanouts: Vec<Fanout>,
    /// The most nodes that a rank evaluates at once, unless its GPU holds whole layers.
    pub eval_batch_size: usize,
    /// Steps between [`Event::Log`](crate::Event::Log)s; 0 gives none.
    pub log_every: usize,
    /// Seconds between checkpoints within an epoch. One is also taken at the end of each, unless they are very short.
    pub checkpoint_every: u32,
}

impl Config {
    /// The keys that may differ when a run is resumed.
    pub(crate) const RESUMABLE: [&str; 8] = [
        "no-score",
        "deterministic",
        "epochs",
        "patience",
        "eval-every",
        "eval-batch-size",
        "log-every",
        "checkpoint-every",
    ];

    /// Checks that every setting is in its range, and that they agree.
    pub fn check(&self) -> Result<()> {
        let counts = [
            ("--heads", self.heads, 256),
            ("--output-heads", self.output_heads, 256),
            ("--hidden", self.hidden, MAX_WIDTH),
            ("--negatives", self.negatives, MAX_WIDTH),
            ("--eval-negatives", self.eval_negatives.max(1), MAX_WIDTH),
            ("--hits-k", self.hits_k, MAX_COUNT),
            ("--walk-length", self.walk_length, 256),
            ("--window", self.window, 256),
            ("--edge-width", self.edge_width, 1024),
            ("--bases", self.bases.max(1), MAX_WIDTH),
            ("--embedding-width", self.embedding_width.max(1), MAX_WIDTH),
            ("the number of --fanouts", self.fanouts.len(), MAX_LAYERS),
            ("--batch-size", self.batch_size, MAX_COUNT),
            ("--epochs", self.epochs, MAX_COUNT),
            ("--eval-every", self.eval_every, MAX_COUNT),
            ("--eval-batch-size", self.eval_batch_size, MAX_COUNT),
        ];
        for (flag, count, most) in counts {
            if !(1..=most).contains(&count) {
                return Err(TrainError::setting(flag, count, format!("between 1 and {most}")));
            }
        }
        let rates = [
            ("--dropout", self.dropout),
            ("--input-dropout", self.input_dropout),
            ("--attention-dropout", self.attention_dropout),
        ];
        if let Some((flag, rate)) = rates.into_iter().find(|(_, rate)| !(0.0..1.0).contains(rate)) {
            return Err(TrainError::setting(flag, rate, "at least 0 and below 1"));
        }
        let mut amounts = vec![
            ("--lr", self.lr),
            ("--weight-decay", self.weight_decay),
            ("--embedding-lr", self.embedding_lr),
            ("--embedding-weight-decay", self.embedding_weight_decay),
            ("--embedding-scale", self.embedding_scale),
        ];
        if let ClassWeights::Given(weights) = &self.class_weights {
            amounts.extend(weights.iter().map(|&weight| ("one of --class-weights", weight)));
        }
        if let Some((flag, value)) =
            amounts.into_iter().find(|(_, value)| !(value.is_finite() && *value >= 0.0))
        {
            return Err(TrainError::setting(flag, value, "finite and not negative"));
        }
        if i64::try_from(self.seed).is_err() {
            return Err(TrainError::setting("--seed", self.seed, "below 2^63"));
        }
        if self.model.has_heads() && !self.hidden.is_multiple_of(self.heads) {
            return Err(TrainError::setting(
                "--hidden",
                self.hidden,
                format!("a multiple of the {} heads", self.heads),
            ));
        }
        if self.blocks > 0 && (self.bases > 0 || !self.hidden.is_multiple_of(self.blocks)) {
            return Err(TrainError::setting(
                "--blocks",
                self.blocks,
                "a divisor of --hidden, and not given with --bases",
            ));
        }
        if self.model == ModelKind::Rgat && self.batch_size == 1 {
            return Err(TrainError::setting("--batch-size", 1, "at least 2 for RGAT's batch norm"));
        }
        if (!self.task.has_labels() && self.folds > 0)
            || (self.task != TaskKind::Node && self.inductive)
        {
            return Err(TrainError::Contradiction(
                "--inductive is for --task node, and --folds for nodes and graphs".into(),
            ));
        }
        if (self.task == TaskKind::Walk) != (self.model == ModelKind::Gatne) {
            return Err(TrainError::Contradiction(
                "GATNE learns from walks, and no other model does".into(),
            ));
        }
        if self.one_hot && self.model != ModelKind::Rgcn {
            return Err(TrainError::setting(
                "--one-hot",
                "given",
                "left out, unless --model is rgcn",
            ));
        }
        if self.inductive && !self.eval_fanouts.is_empty() {
            let problem = "--eval-fanouts samples the training graph, from which --inductive hides the nodes to be scored; leave out one of them";
            return Err(TrainError::Contradiction(problem.into()));
        }
        if self.sampler == SamplerKind::Labor && self.replace {
            return Err(TrainError::Contradiction(
                nhop_sampler::SampleError::LaborWithReplacement.to_string(),
            ));
        }
        Ok(())
    }

    /// Checks that `data` can be trained on with these settings.
    pub fn check_data(&self, data: &Dataset) -> Result<()> {
        if ![0, self.fanouts.len()].contains(&self.eval_fanouts.len()) {
            let wanted = format!("{}, one for each layer", self.fanouts.len());
            return Err(TrainError::setting(
                "the number of --eval-fanouts",
                self.eval_fanouts.len(),
                wanted,
            ));
        }
        if self.weighted && data.graph().weights().is_none() {
            return Err(nhop_sampler::SampleError::NoWeights.into());
        }
        match (self.task, data.graph_set()) {
            (TaskKind::Graph, None) => {
                return Err(TrainError::Missing("set of graphs; import it with --graph COLUMN"));
            }
            (TaskKind::Node | TaskKind::Link | TaskKind::Walk, Some(_)) => {
                return Err(TrainError::setting("--task", "given", "graph for a set of graphs"));
            }
            (TaskKind::Link, _) if data.links(Split::Train).is_empty() => {
                return Err(TrainError::Missing("links to train on"));
            }
            (TaskKind::Walk, _) if data.graph().edge_count() == 0 => {
                return Err(TrainError::Missing("edges to learn from"));
            }
            (TaskKind::Walk, _) if self.node_feats && data.features().is_none() => {
                return Err(TrainError::setting(
                    "--node-feats",
                    true,
                    "false, unless all nodes are of one type and have features",
                ));
            }
            (TaskKind::Walk, _) => return Ok(()),
            (TaskKind::Link, _) => return self.metric.check_for_links(),
            _ => {}
        }
        let labels = data.labels().ok_or(TrainError::Missing(
            "labels to train on; import it with --label COLUMN or --labels FILE",
        ))?;
        if data.splits().nodes(Split::Train).is_empty() {
            return Err(TrainError::Missing("training nodes; pass --split 0.6,0.2,0.2"));
        }
        self.metric.check(labels.kind())?;
        self.positive_class(labels)?;
        match &self.class_weights {
            ClassWeights::None => Ok(()),
            _ if labels.kind() == LabelKind::Regression => {
                Err(TrainError::setting("--class-weights", "given", "left out for numeric targets"))
            }
            ClassWeights::Given(weights) if weights.len() != labels.outputs() => {
                Err(TrainError::setting(
                    "the number of --class-weights",
                    weights.len(),
                    labels.outputs(),
                ))
            }
            _ => Ok(()),
        }
    }

    /// The class that a score of two is about; `None` if the score is about no one class.
    pub(crate) fn positive_class(&self, labels: &Labels) -> Result<Option<usize>> {
        if !matches!(self.metric, Metric::RocAuc | Metric::PrAuc) {
            return Ok(None);
        }
        let is_binary = labels.kind() == LabelKind::Class && labels.outputs() == 2;
        let Some(wanted) = &self.positive else { return Ok(is_binary.then_some(1)) };
        if !is_binary {
            return Err(TrainError::setting(
                "--positive",
                wanted,
                "left out, unless there are two classes",
            ));
        }
        let names = [0, 1].map(|class| labels.name(class));
        let found = names.iter().position(|name| name == wanted);
        found.map(Some).ok_or_else(|| TrainError::setting("--positive", wanted, names.join(" or ")))
    }

    /// How training samples.
    pub fn sampling(&self) -> Sampling {
        self.sampling_with(&self.fanouts)
    }

    /// How scoring samples, where it does not go layer by layer. For it to be `exact`, a set's graphs are taken whole.
    pub(crate) fn eval_sampling(&self, exact: bool) -> Sampling {
        let whole =
            |&fanout: &Fanout| if fanout == Fanout::AtMost(0) { fanout } else { Fanout::All };
        match &self.eval_fanouts[..] {
            [] if exact && self.task == TaskKind::Graph && !self.weighted => {
                self.sampling_with(&Vec::from_iter(self.fanouts.iter().map(whole))).replace(false)
            }
            [] => self.sampling(),
            fanouts => self.sampling_with(fanouts),
        }
    }

    fn sampling_with(&self, fanouts: &[Fanout]) -> Sampling {
        Sampling::new(fanouts)
            .replace(self.replace)
            .labor(self.sampler == SamplerKind::Labor)
            .share_across_hops(self.layer_dependency)
            .weighted(self.weighted)
            .per_relation(self.per_relation)
    }

    /// What learning rates are multiplied by once the share `done` of the run has passed.
    pub(crate) fn decay_at(&self, done: f64) -> f64 {
        let done = done.min(1.0);
        match self.lr_schedule {
            LrSchedule::Constant => 1.0,
            LrSchedule::Linear => 1.0 - done,
            LrSchedule::Cosine => (1.0 + (std::f64::consts::PI * done).cos()) / 2.0,
        }
    }
}
