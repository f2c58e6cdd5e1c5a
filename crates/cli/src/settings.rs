//! The flags that say what a run computes. They lie over `--config`, which lies over the defaults.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ArgAction::Set;
use nhop_graph::Dataset;
use nhop_models::Precision;
use nhop_sampler::Fanout;
use nhop_train::{ClassWeights, Config, Metric, ModelKind, TaskKind};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::Usage;
use crate::output::tell;
use crate::scripts::ScriptFlags;

/// Serialises to the keys of [`Config`]; a flag that was not given is null.
#[derive(clap::Args, Serialize)]
#[serde(rename_all = "kebab-case")]
#[command(next_help_heading = "Model and training (defaults depend on the data's size)")]
pub struct SettingFlags {
    /// A TOML file whose keys are these flags' names; flags win over it
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,
    /// What to predict [default: graph for a set of graphs, else node]
    #[arg(long, value_parser = ["node", "link", "graph"])]
    task: Option<String>,
    /// The model [default: gin for a set of graphs, else sage]
    #[arg(long, value_parser = ["sage", "gcn", "gat", "rgcn", "rgat", "gin"])]
    model: Option<String>,
    /// The whole width of a hidden layer
    #[arg(long, value_name = "N", conflicts_with = "num_hidden")]
    hidden: Option<usize>,
    /// The activation between layers
    #[arg(long, value_parser = ["relu", "elu", "identity"])]
    activation: Option<String>,
    /// How GraphSAGE combines neighbours
    #[arg(long, value_parser = ["mean", "gcn", "pool", "max"])]
    aggregator: Option<String>,
    /// GAT's heads, in every layer unless --output-heads is given
    #[arg(long, visible_alias = "num-heads", value_name = "N")]
    heads: Option<usize>,
    /// GAT's heads in the last layer, which are averaged
    #[arg(long, value_name = "N")]
    pub output_heads: Option<usize>,
    /// Add a linear map of each GAT layer's input to its output
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    skip: Option<bool>,
    /// Let GAT's nodes attend to themselves, and give R-GCN's a weight for themselves
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    self_loops: Option<bool>,
    /// The rate of dropout on GAT's attention weights
    #[arg(long, value_name = "P", value_parser = finite)]
    attention_dropout: Option<f64>,
    /// The matrices that R-GCN's relations are sums of; 0 gives each its own
    #[arg(long, visible_alias = "num-bases", value_name = "N")]
    bases: Option<usize>,
    /// Make R-GCN's matrices block-diagonal, in the layers whose widths this divides
    #[arg(long, value_name = "N")]
    blocks: Option<usize>,
    /// Normalise each node's sum in R-GCN's hidden layers
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    layer_norm: Option<bool>,
    /// Give R-GCN one-hot inputs in place of features, so that its first layer is a learned table
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    one_hot: Option<bool>,
    /// The rate of dropout between layers
    #[arg(long, value_name = "P", value_parser = finite)]
    dropout: Option<f64>,
    /// The rate of dropout on the features
    #[arg(long, value_name = "P", value_parser = finite)]
    input_dropout: Option<f64>,
    /// Whether to use the features; nodes without any get a learned row each
    #[arg(long, value_name = "BOOL", action = Set)]
    node_feats: Option<bool>,
    /// Pass the features through a sparse linear layer first, as suits wide sparse ones
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    sparse_input: Option<bool>,
    /// The width of learned rows and of projected features; 0 is --hidden
    #[arg(long, value_name = "N")]
    embedding_width: Option<usize>,
    /// The largest initial value in a node's learned row
    #[arg(long, value_name = "X", value_parser = finite)]
    embedding_scale: Option<f64>,
    /// What moves the rows of learned tables
    #[arg(long, value_parser = ["adam", "adagrad"])]
    embedding_optimizer: Option<String>,
    /// Its learning rate
    #[arg(long, visible_alias = "sparse-lr", value_name = "X", value_parser = finite)]
    embedding_lr: Option<f64>,
    /// Its L2 penalty, on the rows that a step touches [default: --weight-decay]
    #[arg(long, value_name = "X", value_parser = finite)]
    embedding_weight_decay: Option<f64>,
    /// How neighbours are drawn
    #[arg(long, value_parser = ["neighbor", "labor"])]
    sampler: Option<String>,
    /// Neighbours per node and layer, from the seeds outward; -1 is all of them
    #[arg(long, visible_alias = "sample-size", value_name = "10,10", value_delimiter = ',', allow_hyphen_values = true, action = Set, conflicts_with = "fan_out")]
    fanouts: Option<Vec<Fanout>>,
    /// Apply the fanouts to each of a node's relations, rather than to all its edges together
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    per_relation: Option<bool>,
    /// Draw neighbours with replacement
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    replace: Option<bool>,
    /// Draw edges in proportion to their weights
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    weighted: Option<bool>,
    /// Sample every layer with the same random numbers, which gives LABOR still fewer nodes
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    layer_dependency: Option<bool>,
    /// Let training see only the training nodes
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    inductive: Option<bool>,
    /// Adam's learning rate
    #[arg(long, value_name = "X", value_parser = finite)]
    lr: Option<f64>,
    /// How the learning rate falls over --epochs
    #[arg(long, value_parser = ["constant", "linear", "cosine"])]
    lr_schedule: Option<String>,
    /// The L2 penalty
    #[arg(long, value_name = "X", value_parser = finite)]
    weight_decay: Option<f64>,
    /// How much each class counts in the loss
    #[arg(long, value_name = "none|balanced|1,2,5", value_parser = class_weights)]
    class_weights: Option<ClassWeights>,
    /// How a link is scored
    #[arg(long, value_parser = ["dot", "mlp", "distmult"])]
    score: Option<String>,
    /// Negatives for each training link
    #[arg(long, visible_alias = "num-negs", value_name = "N")]
    negatives: Option<usize>,
    /// Draw negatives in proportion to in-degree
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    negatives_by_degree: Option<bool>,
    /// Give all links of a batch the same nodes for negatives
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    shared_negatives: Option<bool>,
    /// Draw again a negative that is an edge of the training graph
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    filter_negatives: Option<bool>,
    /// Hide a batch's links from its sampling
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    hide_links: Option<bool>,
    /// Negatives that a held-out link is ranked against; 0 is all nodes, at each end
    #[arg(long, value_name = "N")]
    eval_negatives: Option<usize>,
    /// Rank a held-out link against the negatives that came with the data [default: if any did]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    given_negatives: Option<bool>,
    /// Do not probe the embeddings of a run on links with the nodes' classes
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    no_score: Option<bool>,
    /// The rank within which a link is a hit
    #[arg(long, value_name = "K")]
    hits_k: Option<usize>,
    /// How a graph's nodes become one row
    #[arg(long, value_parser = ["sum", "mean", "max"])]
    readout: Option<String>,
    /// Seconds between checkpoints within an epoch
    #[arg(long, value_name = "SECONDS")]
    checkpoint_every: Option<u32>,
    /// Cross-validate over this many stratified folds
    #[arg(long, value_name = "N")]
    folds: Option<usize>,
    /// Nodes, links or graphs per step, over all ranks
    #[arg(long, value_name = "N", conflicts_with = "train_batch_size")]
    pub batch_size: Option<usize>,
    /// Passes over the training nodes
    #[arg(long, visible_alias = "num-epochs", value_name = "N")]
    epochs: Option<usize>,
    /// Stop after this many validations without a better score; 0 never does
    #[arg(long, value_name = "N")]
    patience: Option<usize>,
    /// The root of all randomness
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The arithmetic of matrix products
    #[arg(long, value_parser = ["f32", "tf32", "bf16"])]
    precision: Option<String>,
    /// Make a run on GPUs repeat to the bit, also across a resume, as one on CPUs always does
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    deterministic: Option<bool>,
    /// The score that chooses the best epoch, and is reported
    #[arg(long, value_parser = ["accuracy", "micro_f1", "macro_f1", "roc_auc", "pr_auc", "rmse", "mae", "mrr", "hits"])]
    metric: Option<String>,
    /// Of two classes, the one that roc_auc and pr_auc are about [default: the rarer; of numbers, the larger]
    #[arg(long, value_name = "CLASS", allow_negative_numbers = true)]
    positive: Option<String>,
    /// Epochs between validations
    #[arg(long, value_name = "N")]
    eval_every: Option<usize>,
    /// Score and predict from samples with these fanouts, where exact inference is too large
    #[arg(long, value_name = "20,20", value_delimiter = ',', allow_hyphen_values = true, action = Set)]
    eval_fanouts: Option<Vec<Fanout>>,
    /// The most nodes that a rank evaluates at once, unless its GPU holds whole layers
    #[arg(long, value_name = "N")]
    eval_batch_size: Option<usize>,
    /// Print the loss, accuracy, rate and peak GPU memory every N steps
    #[arg(long, value_name = "N")]
    log_every: Option<usize>,
    #[command(flatten)]
    #[serde(skip)]
    scripts: ScriptFlags,
}

pub fn finite(text: &str) -> Result<f64, &'static str> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite()).ok_or("not a finite number")
}

fn class_weights(text: &str) -> Result<ClassWeights, &'static str> {
    match text {
        "none" => Ok(ClassWeights::None),
        "balanced" => Ok(ClassWeights::Balanced),
        _ => text.split(',').map(finite).collect::<Result<_, _>>().map(ClassWeights::Given),
    }
}

pub fn entries(value: impl Serialize) -> Result<Map<String, Value>> {
    let mut entries: Map<_, _> = serde_json::from_value(serde_json::to_value(value)?)?;
    entries.retain(|_, value| !value.is_null());
    Ok(entries)
}

impl SettingFlags {
    /// The settings of the file and the flags, by key.
    fn given(&self) -> Result<Map<String, Value>> {
        let mut given = Map::new();
        if let Some(path) = &self.config {
            let text = fs::read_to_string(path).with_context(|| path.display().to_string())?;
            let in_file = |error| Usage(format!("{}: {error}", path.display()));
            // As a whole first, for an error that gives the line.
            toml::from_str::<Config>(&text).map_err(in_file)?;
            let table = toml::from_str::<toml::Table>(&text).map_err(in_file)?;
            let is_wild =
                |value: &toml::Value| value.as_float().is_some_and(|number| !number.is_finite());
            let has_wild = |value: &toml::Value| {
                value.as_array().map_or(is_wild(value), |all| all.iter().any(is_wild))
            };
            if let Some((key, _)) = table.iter().find(|(_, value)| has_wild(value)) {
                return Err(
                    Usage(format!("{}: {key} is not a finite number", path.display())).into()
                );
            }
            given = entries(table)?;
        }
        given.extend(entries(self)?);
        Ok(given)
    }

    /// The model that was asked for. Also finds what mistakes can be found without the data.
    pub fn model(&self, ranks: usize) -> Result<ModelKind> {
        let (mut anything, given) = (Config::default(), self.given()?);
        let count =
            |key| given.get(key).and_then(Value::as_u64).unwrap_or(1).clamp(1, 256) as usize;
        (anything.heads, anything.hidden) = (1, count("heads") * count("blocks"));
        if given.get("one-hot") == Some(&true.into()) {
            anything.model = ModelKind::Rgcn;
        }
        Ok(self.over(&anything, ranks)?.model)
    }

    /// The folds that were asked for, or 0.
    pub fn folds(&self) -> Result<usize> {
        Ok(self
            .given()?
            .get("folds")
            .and_then(Value::as_u64)
            .map_or(0, |folds| folds.min(1 << 32) as usize))
    }

    /// Whether weighted draws were asked for, or refused.
    pub fn weighted(&self) -> Result<Option<bool>> {
        Ok(self.given()?.get("weighted").and_then(Value::as_bool))
    }

    /// The task that was asked for, if one was.
    pub fn task(&self) -> Result<Option<TaskKind>> {
        Ok(self.given()?.remove("task").map(serde_json::from_value).transpose()?)
    }

    /// The defaults for `model` on `data`, or on `data` without its features if they are not to be used.
    pub fn defaults(&self, data: &Dataset, model: ModelKind) -> Result<Config> {
        let given = self.given()?;
        let task = self.task()?.unwrap_or(if data.graph_set().is_some() {
            TaskKind::Graph
        } else {
            TaskKind::Node
        });
        let model = if task == TaskKind::Graph && !given.contains_key("model") {
            ModelKind::Gin
        } else {
            model
        };
        if given.get("node-feats") != Some(&false.into())
            && given.get("one-hot") != Some(&true.into())
        {
            return Ok(Config::for_task(data, task, model));
        }
        let bare = data.node_types().iter().map(|own| own.clone().with_features(None));
        Ok(Config::for_task(
            &data.clone().with_node_types(bare.collect::<Result<_, _>>()?)?,
            task,
            model,
        ))
    }

    pub fn warn_of_unused(&self, config: &Config) -> Result<()> {
        for key in entries(self)?.keys().filter(|key| !is_used(key, config)) {
            tell(format!("warning: --{key} has no effect on this --model, --task or --metric"));
        }
        Ok(())
    }

    /// `defaults` with what was given in their place, checked.
    pub fn over(&self, defaults: &Config, ranks: usize) -> Result<Config> {
        let (mut settings, given) = (entries(defaults)?, self.given()?);
        settings.extend(given.clone());
        let mut config: Config =
            serde_json::from_value(settings.into()).map_err(|error| Usage(error.to_string()))?;
        if given.contains_key("heads") && !given.contains_key("output-heads") {
            config.output_heads = config.heads;
        }
        if given.contains_key("weight-decay")
            && !given.contains_key("embedding-weight-decay")
            && defaults.weight_decay != config.weight_decay
        {
            config.embedding_weight_decay = config.weight_decay;
        }
        // What is given displaces a default that it contradicts.
        if given.contains_key("blocks") && !given.contains_key("bases") {
            config.bases = 0;
        }
        if given.contains_key("eval-negatives") && !given.contains_key("given-negatives") {
            config.given_negatives = false;
        }
        if given.contains_key("embedding-width") && !given.contains_key("one-hot") {
            config.one_hot = false;
        }
        self.scripts.apply(&mut config, given.contains_key("fanouts"), ranks)?;
        config.check()?;
        Ok(config)
    }
}

/// A setting as it is written after its flag.
pub fn plain(value: &Value) -> String {
    value.to_string().replace(['"', '[', ']'], "")
}

/// How results were computed, to follow them, unless that was exactly.
pub fn sampled_with(eval_fanouts: &[Fanout]) -> Option<String> {
    let list = Vec::from_iter(eval_fanouts.iter().map(Fanout::to_string)).join(",");
    (!eval_fanouts.is_empty())
        .then(|| format!("from samples with --eval-fanouts {list}, not by exact inference"))
}

pub fn is_used(key: &str, config: &Config) -> bool {
    let &Config { model, task, metric, .. } = config;
    match key {
        "positive" => task != TaskKind::Link && matches!(metric, Metric::RocAuc | Metric::PrAuc),
        "eval-negatives" => task == TaskKind::Link && !config.given_negatives,
        "score" | "hide-links" | "hits-k" | "no-score" => task == TaskKind::Link,
        _ if key.contains("negatives") => task == TaskKind::Link,
        "walk-length" | "window" | "edge-width" => task == TaskKind::Walk,
        "readout" => task == TaskKind::Graph,
        "class-weights" | "folds" => task != TaskKind::Link,
        "aggregator" => model == ModelKind::Sage,
        "output-heads" | "skip" => model == ModelKind::Gat,
        "heads" | "attention-dropout" => model.has_heads(),
        "self-loops" => matches!(model, ModelKind::Gat | ModelKind::Rgcn),
        "bases" | "blocks" | "layer-norm" | "one-hot" => model == ModelKind::Rgcn,
        _ => true,
    }
}

/// Falls back to f32, with a warning, where the CPU lacks the precision asked for.
pub fn fit_precision_to_cpu(config: &mut Config) {
    let lacking = match config.precision {
        Precision::Tf32 => "only GPUs have TF32",
        Precision::Bf16 if !nhop_models::supports_bf16() => "this CPU has no bf16 instructions",
        _ => return,
    };
    tell(format!("warning: {lacking}, so the run computes in f32"));
    config.precision = Precision::F32;
}

/// The flags that give `config` on `data`, without those that have no effect there.
pub fn as_flags(config: &Config, data: &Dataset) -> Result<String> {
    let has_tables =
        config.one_hot || config.sparse_input || !config.node_feats || data.features().is_none();
    let usual = entries(Config::for_task(data, config.task, config.model))?;
    let flag = |(key, value): (String, Value)| match (key.as_str(), value) {
        (key, _) if !is_used(key, config) => None,
        (key, _) if key.starts_with("embedding") && !has_tables => None,
        ("node-feats", Value::Bool(true)) => None,
        (_, Value::Bool(false)) if usual[&key] == true => Some(format!("--{key}=false")),
        ("positive", Value::String(class)) => {
            Some(format!("--positive {}", shlex::try_quote(&class).ok()?))
        }
        (_, Value::Bool(set)) => set.then(|| format!("--{key}")),
        (_, value) => Some(format!("--{key} {}", plain(&value))),
    };
    Ok(entries(config)?.into_iter().filter_map(flag).collect::<Vec<_>>().join(" "))
}
