//! Every setting, declared once: its help, name, type and default, and after `=>` whatever else holds for it.
//!
//! A default here is what a stored run means by leaving the key out, so it never changes. What a new run starts from
//! is [`Config::recommended`].

use std::sync::LazyLock;

use nhop_graph::{Dataset, LabelKind, Split};
use nhop_models::{Activation, Aggregator, NormKind, Precision, Readout, ResidualBlock, ScoreKind};
use nhop_sampler::Fanout;
use serde::{Deserialize, Serialize};

use super::choices::ModelKind::{Gat, Gatv2, Gin, Rgat, Rgcn, Sage};
use super::choices::TaskKind::{Graph, Link, Node, Walk};
use super::choices::{
    ClassWeights, LinkLoss, LrSchedule, ModelKind, OptimizerKind, Past, SamplerKind,
    TableOptimizer, TaskKind,
};
use super::setting::Range::{self, Between, NotNegative, Positive, Rate};
use super::setting::{Declaration, Field};
use super::text::{Form, FromFlag};
use crate::Metric;

const WIDTH: Range = Between(1, 1 << 16);
const WIDTH_OR_0: Range = Between(0, 1 << 16);
const COUNT: Range = Between(1, u32::MAX as usize);

macro_rules! settings {
    ($($group:literal $(=> $($shared:ident($($with:expr),*)).+)? {$(
        #[doc = $help:literal]
        $(#[serde($($serde:tt)*)])?
        $name:ident: $type:ty = $default:expr $(=> $($rule:ident($($argument:expr),*)).+)?;
    )*})*) => {
        /// The settings that decide what a run computes. Each is the flag of the same name.
        ///
        /// Start from [`Config::for_data`]. Where the run happens is a matter for [`Job`](crate::Job).
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case", default, deny_unknown_fields)]
        #[non_exhaustive]
        pub struct Config {
            $($(#[doc = $help] $(#[serde($($serde)*)])? pub $name: $type,)*)*
        }

        /// Those settings of a [`Config`] that a user has given.
        #[derive(Clone, Debug, Default, PartialEq, Deserialize)]
        #[serde(rename_all = "kebab-case", default, deny_unknown_fields)]
        #[non_exhaustive]
        pub struct Overrides {
            $($(#[doc = $help] pub $name: Option<$type>,)*)*
        }

        impl Default for Config {
            /// Plain GraphSAGE for classes on a large graph.
            fn default() -> Self {
                Self { $($($name: $default,)*)* }
            }
        }

        impl Overrides {
            /// These, and where they have none those of `others`.
            #[must_use]
            pub fn or(self, others: Self) -> Self {
                Self { $($($name: self.$name.or(others.$name),)*)* }
            }

            pub(super) fn copy_into(&self, config: &mut Config) {
                $($(self.$name.iter().for_each(|value| config.$name.clone_from(value));)*)*
            }
        }

        static SETTINGS: LazyLock<Vec<Declaration<Config, Overrides>>> = LazyLock::new(|| {
            let mut all = Vec::new();
            $(
                let in_group = |setting: Declaration<Config, Overrides>| setting$($(.$shared($($with),*))+)?;
                all.extend([$(
                    in_group(Declaration::new::<$type>([stringify!($name), $group, $help], Field {
                        numbers: |config| config.$name.numbers(),
                        value: |config| serde_json::to_value(&config.$name),
                        is_given: |given| given.$name.is_some(),
                        give: |given, text| FromFlag::parse(text).map(|value| given.$name = Some(value)),
                    }))$($(.$rule($($argument),*))+)?,
                )*]);
            )*
            all
        });
    };
}

impl Config {
    /// The declaration of every setting, group by group.
    pub fn settings() -> &'static [super::Setting] {
        &SETTINGS
    }
}

const UNTIMED: &str = "edges that have no times";

fn is_untimed(config: &Config) -> bool {
    !config.is_timed()
}

const OWN_NEGATIVES: &str = "edges that have no times, and --loss logistic or bpr";

fn has_own_negatives(config: &Config) -> bool {
    is_untimed(config) && config.loss != LinkLoss::Softmax
}

pub(crate) fn lacks_validation(data: &Dataset) -> bool {
    data.links(Split::Valid).is_empty() && !data.links(Split::Test).is_empty()
}

fn has_hidden_layer(config: &Config) -> bool {
    has_blocks(config) || config.model == Rgat
}

/// Whether any layer is other than the one that gives the outputs.
fn has_blocks(config: &Config) -> bool {
    let is_deep = config.fanouts.len() > 1 || config.head_layers > 0;
    (is_deep && config.model.has_weights()) || config.task == Graph || config.is_timed()
}

fn has_tables(config: &Config, data: &Dataset) -> bool {
    config.sparse_input || config.task == Walk || config.learns_rows(data)
}

pub(super) fn makes_input(config: &Config, data: &Dataset) -> bool {
    has_tables(config, data)
        || data.node_types().len() > 1
        || config.input_projection
        || config.label_inputs
        || config.is_timed()
}

fn has_edge_features(data: &Dataset) -> bool {
    data.history()
        .map_or(data.graph().edge_features(), |history| history.events().features())
        .is_some()
}

/// Whether `data` has examples that a run of `config` validates on.
pub(crate) fn validates(config: &Config, data: &Dataset) -> bool {
    match config.task {
        Link | Walk if !config.is_timed() => {
            config.refits_on(data) || !data.links(Split::Valid).is_empty()
        }
        _ => config.folds > 0 || !data.splits().nodes(Split::Valid).is_empty(),
    }
}

settings! {
    "The task" {
        /// What to predict.
        task: TaskKind = Node => common().but_not("walk").default_is("what the labels are of; link for timed edges without any");
        /// The score that chooses the best epoch, and is reported.
        metric: Metric = Metric::Accuracy => by_data();
        /// Of two classes, the one that roc_auc and pr_auc are about.
        #[serde(skip_serializing_if = "Option::is_none")]
        positive: Option<String> = None => written(Form::Value("CLASS")).default_is("the rarer; of numbers, the larger")
            .needs("labels, and --metric roc_auc or pr_auc", |c| c.task != Link && matches!(c.metric, Metric::RocAuc | Metric::PrAuc));
        /// How much each class counts in the loss.
        class_weights: ClassWeights = ClassWeights::None => within(NotNegative).needs("a task with labels", |c| c.task != Link);
        /// Train numbers by their absolute error, and not by its square.
        absolute_loss: bool = false => default_is("with times, if --metric is mae")
            .needs_data("numbers as labels", |_, data| data.labels().is_some_and(|labels| labels.kind() == LabelKind::Regression))
            .follows("metric", |c, before| if c.metric != before.metric && c.is_timed() { c.absolute_loss = c.metric == Metric::Mae });
        /// Cross-validate over this many stratified folds; 0 uses the data's own split.
        folds: usize = 0 => needs("a task with labels", |c| c.task != Link);
        /// Let training see only the training nodes.
        inductive: bool = false => needs("--task node", |c| c.task == Node);
        /// How a graph's nodes become one row.
        readout: Readout = Readout::Sum => by_data().needs("--task graph", |c| c.task == Graph);
        /// Give each graph a further node that is joined to all the others.
        virtual_node: bool = false => needs("--task graph and a second layer", |c| c.task == Graph && c.fanouts.len() > 1);
    }

    "The model" {
        /// The kind of layer.
        model: ModelKind = Sage => common().but_not("gatne").default_is("gin for a set of graphs, rgcn with times, lightgcn to recommend, rows for triples without features, else sage");
        /// The whole width of a hidden layer.
        hidden: usize = 256 => common().by_data().within(WIDTH).needs_data("a second layer", |c, data| {
            has_hidden_layer(c) || c.task != Node || c.model == Gin || makes_input(c, data)
        });
        /// The activation between layers.
        activation: Activation = Activation::Relu => default_is("elu with attention, else relu").needs("a second layer", has_hidden_layer);
        /// The rate of dropout between layers.
        dropout: f64 = 0.5 => by_data().within(Rate).needs("a second layer", has_hidden_layer);
        /// The rate of dropout on the features.
        input_dropout: f64 = 0.0 => by_data().within(Rate);
        /// How GraphSAGE combines neighbours.
        aggregator: Aggregator = Aggregator::Mean => by_data().needs("--model sage", |c| c.model == Sage);
        /// Let GAT's nodes attend to themselves, and give R-GCN's a weight for themselves.
        self_loops: bool = true => needs("--model gat, gatv2 or rgcn", |c| matches!(c.model, Gat | Gatv2 | Rgcn));
    }

    "Edges" {
        /// Let the edges' features enter the messages.
        edge_feats: bool = false => default_is("if they have any, and the model reads them")
            .needs_data("edges with features", |_, data| has_edge_features(data));
        /// Scale each message by its edge's weight.
        weighted_messages: bool = false;
        /// Pass messages along the edges and against them, with separate weights.
        both_directions: bool = false;
    }

    "Time" => needs_data("times, labelled edges or a database", |_, data| data.history().is_some()) {
        /// Which of the edges before an example's time are drawn, in each relation.
        past: Past = Past::None => but_not("none").default_is("latest");
        /// In each epoch, train on the latest half of the examples twice, the latest quarter 4 times and eighth 8 times.
        repeat_recent: bool = false => default_is("true for numbers whose examples have times");
        /// Let an example see its entity's row if that is of the example's very time, as an order's is when it is placed.
        own_row: bool = false => default_is("whether most training examples are of that time");
        /// The longest age that the model tells apart, in seconds or the times' own unit.
        time_scale: f64 = 1.0 => default_is("the time that training spans").within(Positive);
        /// What numbers as labels lie around.
        label_centre: f64 = 0.0 => without_flag().default_is("their mean in training");
        /// How far they lie from there.
        label_spread: f64 = 1.0 => without_flag().default_is("their standard deviation in training").within(Positive);
        /// Give each node without features a learned row, which ties the run to these nodes.
        learned_rows: bool = true => default_is("false")
            .needs_data("nodes without features", |c, data| data.node_types().iter().any(|nodes| c.features_of(nodes).is_none()));
    }

    "Around each hidden layer" => needs("a second layer or --head-layers", has_blocks) {
        /// How the layer's output is normalised.
        norm: NormKind = NormKind::None => by_data();
        /// Add the layer's input to its output.
        residual: bool = false => by_data();
        /// Follow the layer with a perceptron whose hidden layer is this many times as wide; 0 is none.
        feed_forward: usize = 0 => within(Between(0, 16));
    }

    "After the last layer" => needs("--task node, link or graph", |c| c.task != Walk) {
        /// Linear layers that give the outputs; with 0, the last layer does so itself.
        head_layers: usize = 0 => default_is("by the data, and at least 1 with --jumping-knowledge").within(Between(0, ResidualBlock::MAX_HEAD_LAYERS))
            .follows("jumping-knowledge", |c, _| c.head_layers = c.head_layers.max(c.jumping_knowledge.into()));
        /// Give the head the sum of all layers' outputs.
        jumping_knowledge: bool = false => needs("--task node or link", |c| c.task != Graph);
    }

    "Attention" => needs("--model gat, gatv2 or rgat", |c| c.model.has_heads()) {
        /// The heads in hidden layers, which share the width and are concatenated.
        heads: usize = 4 => alias("num-heads").by_data().within(Between(1, 256));
        /// The rate of dropout on the attention weights.
        attention_dropout: f64 = 0.0 => by_data().within(Rate);
    }

    "GAT" => needs("--model gat or gatv2", |c| matches!(c.model, Gat | Gatv2)) {
        /// The heads in the last layer, which are averaged.
        output_heads: usize = 4 => default_is("--heads if that is given, else 4").within(Between(1, 256))
            .follows("heads", |c, _| c.output_heads = c.heads);
        /// Add a linear map of each layer's input to its output.
        skip: bool = true => by_data();
    }

    "R-GCN" => needs("--model rgcn", |c| c.model == Rgcn) {
        /// The matrices that the relations' are sums of; 0 gives each its own.
        bases: usize = 0 => alias("num-bases").by_data().within(WIDTH_OR_0).follows("blocks", |c, _| c.bases = 0);
        /// Make the matrices block-diagonal, in the layers whose widths this divides; 0 makes them full.
        blocks: usize = 0;
        /// Normalise each node's sum in the hidden layers.
        layer_norm: bool = false;
        /// Use one-hot inputs in place of features, so that the first layer is a learned table.
        one_hot: bool = false => by_data().follows("embedding-width", |c, _| c.one_hot = false);
    }

    "The input" {
        /// Whether to use the features; nodes without any get a learned row each.
        node_feats: bool = true => written(Form::Choice(vec!["true", "false"])).by_data();
        /// Pass the features through a sparse linear layer first, as suits wide sparse ones.
        sparse_input: bool = false => by_data()
            .needs_data("features", |c, data| data.node_types().iter().any(|nodes| c.features_of(nodes).is_some()));
        /// Pass the features through a linear layer before they meet their neighbours'.
        input_projection: bool = false => by_data().needs("dense input, so --sparse-input=false", |c| !c.sparse_input)
            .needs_data("features", |c, data| data.node_types().iter().any(|nodes| c.features_of(nodes).is_some()));
        /// Add a learned row to every node's input, and keep it under the node's id; a node that is new has zeros.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        rows_by_id: bool = false => default_is("true for lightgcn and rows");
        /// The width of learned rows and of projected features; 0 is the hidden width.
        embedding_width: usize = 0 => within(WIDTH_OR_0).needs_data("learned rows or projected features", makes_input);
    }

    "Encoders" => needs("--task node, link or graph", |c| c.task != Walk) {
        /// Centre each measure on its median, scale it by its quartiles, and draw its tails in.
        robust_scaling: bool = false => by_data();
        /// Add each time's place in the day, the week and the year.
        date_cycles: bool = false => by_data();
        /// Add the hashed words of the columns of text.
        text_tokens: bool = false => by_data()
            .needs_data("a column of text", |_, data| data.node_types().iter().any(|nodes| nodes.tokens().is_some()));
        /// Add each node's degree, and the chances that a random walk is back after 1 to N steps.
        walk_encoding: usize = 0 => by_data().within(Between(0, 64));
        /// With --task node and without --inductive, give the model the training labels of all nodes that are not in the batch.
        label_inputs: bool = false;
    }

    "Learned rows" => needs_data("nodes without features, or --sparse-input", has_tables) {
        /// The largest initial value in a node's row.
        embedding_scale: f64 = 0.001 => by_data().within(NotNegative);
        /// What moves the rows.
        embedding_optimizer: TableOptimizer = TableOptimizer::Adam;
        /// The rows' learning rate.
        embedding_lr: f64 = 0.003 => alias("sparse-lr").by_data().within(NotNegative);
        /// The L2 penalty on the rows that a step touches.
        embedding_weight_decay: f64 = 0.0 => default_is("--weight-decay").within(NotNegative).follows("weight-decay", |c, before| {
            if c.weight_decay != before.weight_decay {
                c.embedding_weight_decay = c.weight_decay;
            }
        });
    }

    "Sampling" {
        /// Neighbours per node and layer, from the seeds outward; -1 is all.
        fanouts: Vec<Fanout> = vec![Fanout::AtMost(10); 3] => common().alias("sample-size").by_data().within(Between(1, 64));
        /// Compute every node in each step, with nothing sampled or relabelled.
        whole_graph: bool = false => by_data().needs("-1 for every fanout, and --task node without --inductive or --task link with --hide-links=false", Config::can_train_whole);
        /// How neighbours are drawn.
        sampler: SamplerKind = SamplerKind::Neighbor;
        /// Apply the fanouts to each of a node's relations, rather than to all its edges together.
        per_relation: bool = false => by_data().needs_data("a graph with relations and no times", |c, data| data.graph().relations().is_some() && !c.is_timed());
        /// Draw neighbours with replacement.
        replace: bool = false => needs("a fanout other than -1", |c| c.fanouts.iter().any(|&fanout| fanout != Fanout::All));
        /// Draw edges in proportion to their weights.
        weighted: bool = false;
        /// Sample every layer with the same random numbers, which gives LABOR still fewer nodes.
        layer_dependency: bool = false => needs("a second layer", |c| c.fanouts.len() > 1);
    }

    "Links" => needs("--task link", |c| matches!(c.task, Link | Walk)) {
        /// How a link is scored.
        score: ScoreKind = ScoreKind::Dot => default_is("complex for rows of triples, cosine for other rows and lightgcn, distmult with relations, else dot").needs(UNTIMED, is_untimed);
        /// Rank destinations for each source, as items for users: negatives replace only those, and scores are of lists.
        recommend: bool = false => default_is("if the links lead from one type of node to another").needs(UNTIMED, is_untimed);
        /// What training makes small.
        loss: LinkLoss = LinkLoss::Logistic => default_is("softmax for lightgcn and rows, else logistic").needs(UNTIMED, is_untimed);
        /// What scores are divided by.
        temperature: f64 = 1.0 => by_data().within(Positive).needs(UNTIMED, is_untimed);
        /// Learn a second relation for each, that asks for heads.
        reciprocals: bool = false => by_data().needs("a --score that learns relations, and --recommend=false", |c| {
            !matches!(c.score, ScoreKind::Dot | ScoreKind::Cosine) && !c.recommend && is_untimed(c)
        });
        /// The penalty on the cubes of the rows and the relation of each training link.
        n3: f64 = 0.0 => by_data().within(NotNegative).needs(UNTIMED, is_untimed);
        /// Negatives for each training link; for a softmax, those that many links share, where 0 is all nodes.
        negatives: usize = 1 => alias("num-negs").by_data().within(WIDTH_OR_0)
            .follows("loss", |c, before| if c.loss != before.loss { c.negatives = if c.loss == LinkLoss::Softmax { 256 } else { before.negatives.clamp(1, 4) } });
        /// About how many links of a batch share one draw of a softmax's negatives.
        links_per_pool: usize = 512 => within(COUNT).needs("--loss softmax", |c| c.loss == LinkLoss::Softmax);
        /// Draw negatives in proportion to in-degree, rather than uniformly.
        negatives_by_degree: bool = false => by_data().needs(UNTIMED, is_untimed);
        /// Weigh each negative down by its chance of being drawn, so that popular nodes are not punished for that.
        popularity_correction: bool = true => needs("--loss softmax and --negatives-by-degree", |c| c.loss == LinkLoss::Softmax && c.negatives_by_degree);
        /// When ranking, add this much of the logarithm of an item's number of edges to its score.
        popularity_prior: f64 = 0.0 => by_data().within(NotNegative).needs("--recommend, and --score dot or cosine", Config::can_weigh_popularity);
        /// Give all links of a batch the same nodes for negatives.
        shared_negatives: bool = false => needs(OWN_NEGATIVES, has_own_negatives);
        /// Draw again a negative that is an edge of the training graph.
        filter_negatives: bool = false => needs(OWN_NEGATIVES, has_own_negatives);
        /// Hide a batch's links from its sampling.
        hide_links: bool = true => default_is("false for lightgcn and rows, else true").needs(UNTIMED, is_untimed);
        /// Choose the epoch on a tenth of the training links, and then train again on all of them for that long.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        refit: bool = false => default_is("true")
            .needs_data("links that test, and none that validate", |c, data| is_untimed(c) && lacks_validation(data));
        /// Negatives that a held-out link is ranked against; 0 is all nodes, at each end.
        eval_negatives: usize = 99 => by_data().within(WIDTH_OR_0).needs("--given-negatives=false", |c| !c.given_negatives)
            .follows("metric", |c, before| if c.metric != before.metric && c.is_timed() && matches!(c.metric, Metric::Mrr | Metric::Hits) { c.eval_negatives = 99 });
        /// Rank a held-out link against the negatives that came with the data.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        given_negatives: bool = false => default_is("if any did").follows("eval-negatives", |c, _| c.given_negatives = false)
            .needs_data("data that has them", |_, data| !data.non_links(Split::Test).is_empty());
        /// Do not probe the embeddings with the nodes' classes.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        no_score: bool = false => resumable();
        /// The rank within which a link is a hit, and the length of the lists that recall and NDCG are of.
        hits_k: usize = 10 => default_is("20 to recommend, else 10").within(COUNT);
    }

    "Walks" => without_flag().needs("nhop embed --method gatne", |c| c.task == Walk) {
        /// The hops in a walk.
        walk_length: usize = 9 => within(Between(1, 256));
        /// The most hops between two nodes of a walk that learn from each other.
        window: usize = 2 => within(Between(1, 256));
        /// The width of GATNE's edge vectors.
        edge_width: usize = 10 => within(Between(1, 1024));
    }

    "Training" {
        /// Passes over the training examples.
        epochs: usize = 10 => common().alias("num-epochs").by_data().within(COUNT).resumable();
        /// Nodes, links or graphs per step, over all ranks.
        batch_size: usize = 1024 => by_data().within(COUNT);
        /// Adam's learning rate.
        lr: f64 = 0.003 => common().by_data().within(NotNegative);
        /// How the learning rate falls over the epochs.
        lr_schedule: LrSchedule = LrSchedule::Constant => by_data();
        /// Epochs over which the learning rate first rises from zero.
        warmup_epochs: usize = 0 => within(Between(0, u32::MAX as usize));
        /// Scale down a step's gradient whose norm is above this; 0 never does.
        clip_norm: f64 = 0.0 => within(NotNegative);
        /// Whether weight decay is added to the gradient, or shrinks the weights directly.
        optimizer: OptimizerKind = OptimizerKind::Adam => needs("--weight-decay", |c| c.weight_decay + c.embedding_weight_decay > 0.0);
        /// How strongly the weights are drawn to zero.
        weight_decay: f64 = 0.0 => by_data().within(NotNegative);
        /// Stop after this many validations without a better score; 0 never does.
        patience: usize = 0 => by_data().resumable().needs_data("validation examples", validates);
        /// The root of all randomness.
        seed: u64 = 0;
        /// The arithmetic of matrix products.
        precision: Precision = Precision::F32;
        /// Make a run on GPUs repeat to the bit, also across a resume, as one on CPUs always does.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        deterministic: bool = false => resumable();
    }

    "Validation and logs" {
        /// Epochs between validations; the last is always validated.
        eval_every: usize = 1 => by_data().within(COUNT).resumable().needs_data("validation examples", validates);
        /// Score and predict from samples with these fanouts, where exact inference is too large.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        eval_fanouts: Vec<Fanout> = Vec::new() => default_is("exact inference");
        /// The most nodes that a rank evaluates at once, unless its GPU holds whole layers.
        eval_batch_size: usize = 4096 => within(COUNT).resumable();
        /// In exact inference on a CPU, store the hidden layers in bf16, which is faster and rounds them to three digits.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        bf16_layers: bool = false => resumable().needs("--model gcn, gin or sage without a maximum, and no values on the edges", Config::can_store_bf16);
        /// Print the loss, accuracy, rate and peak GPU memory every N steps; 0 never does.
        log_every: usize = 0 => resumable();
        /// Seconds between checkpoints within an epoch; one is also saved after each, unless they are very short.
        checkpoint_every: u32 = 600 => written(Form::Value("SECONDS")).resumable();
    }
}
