//! The settings that a new run starts from. `docs/defaults.md` gives the rules, and what they were chosen on.

use nhop_graph::{Dataset, Graph, LabelKind, NodeType, Split};
use nhop_models::{Aggregator, NormKind, Readout};
use nhop_sampler::Fanout;

use super::built_in::LARGE;
use super::measures::homophily;
use super::node::{FEW_LABELS, MANY_LABELS};
use crate::config::lacks_validation;
use crate::{Config, LrSchedule, ModelKind, Overrides, Setting, TaskKind, architecture};

/// From this many layers, plain ones learn badly.
const DEEP: usize = 5;
/// Below this homophily, a node's neighbours are no stand-in for the node itself.
const HOMOPHILOUS: f64 = 0.3;
/// Up to this many features are measures and categories, and not an embedding or a bag of words.
const NARROW: usize = 64;
/// With fewer training nodes, wide features and a homophilous graph do best in plain layers.
const ENOUGH_FOR_BLOCKS: usize = 3000;

/// The first layer's means are computed once if they are at most so many values, and at most so many nodes have one
/// for each that trains.
const MOST_MEANS: usize = 1 << 28;
const NODES_FOR_A_LABEL: usize = 100;

/// What training on a whole graph may cost, in values that pass along an edge.
const WORK: usize = 90_000_000_000;
/// An epoch on it has at most so many steps, and so many lie between two validations.
const STEPS_IN_AN_EPOCH: usize = 4;
/// A batch that also has them all in another fold, or once the data has grown.
const ALL_LABELS: usize = 1_000_000_000;
const LEAST_STEPS: usize = 100;
const LEAST_LAYERS: usize = 3;
/// About so many graphs of a large set are trained on, over all epochs.
const GRAPHS_SEEN: usize = 500_000;

impl Config {
    /// What `nhop train` starts from on `data`: [`for_task`](Self::for_task), with the blocks, encoders and whole-graph
    /// training that suit it. They fit what is `given`, which is then to be laid [over](Overrides::over) them, and a
    /// number of `layers` that is given apart from the fanouts.
    ///
    /// `nhop_formats::Encoders` carries out the settings from `robust_scaling` to `walk_encoding`, before the job starts.
    pub fn recommended(data: &Dataset, given: &Overrides, layers: Option<usize>) -> Self {
        let task = given.task.unwrap_or(TaskKind::for_data(data));
        let usual = if given.one_hot == Some(true) {
            ModelKind::Rgcn
        } else {
            task.task_on(data).default_model()
        };
        let data = &without_unused_features(data, given).unwrap_or_else(|| data.clone());
        let better = Some(task.task_on(data).model_for(data)).filter(|&better| {
            better != usual
                && given.model.is_none()
                && suits(given, layers, (data, task), [better, usual])
        });
        let plain = Self::for_task(data, task, given.model.or(better).unwrap_or(usual));
        // Only a run's own file has this key, and in that every key that is left out means the plain network.
        if given.edge_width.is_some() {
            return plain;
        }
        let is_relational = matches!(plain.model, ModelKind::Rgcn | ModelKind::Rgat);
        let layers = layers.or(given.fanouts.as_ref().map(Vec::len));
        let config = match task {
            _ if plain.is_timed() => plain,
            TaskKind::Node if !is_relational => for_nodes(data, (given, layers), plain),
            TaskKind::Graph if !is_relational && given.eval_fanouts.is_none() => {
                for_graphs(data, plain)
            }
            _ => plain,
        };
        let config = Config {
            refit: task == TaskKind::Link && !config.is_timed() && lacks_validation(data),
            ..config
        };
        let is_deep = layers >= Some(DEEP) && config.model.has_weights();
        let heads =
            given.heads.filter(|&heads| (1..=256).contains(&heads) && config.residual).unwrap_or(1);
        let config = Config { hidden: config.hidden.next_multiple_of(heads), ..config };
        let config = match () {
            () if !is_deep || config.residual => config,
            () if config.is_timed() => Config { residual: true, ..config },
            () => in_blocks(config, NormKind::Layer),
        };
        let config =
            with_encoders(data, given, architecture::of(config.model).defaults(config, data));
        with_fixed_means(data, (given, layers), &config).unwrap_or(config)
    }
}

/// Whether the model `better` can use all that is `given` and that the `usual` one could.
fn suits(
    given: &Overrides,
    layers: Option<usize>,
    (data, task): (&Dataset, TaskKind),
    [better, usual]: [ModelKind; 2],
) -> bool {
    let [better, usual] =
        [better, usual].map(|model| given.over(&Config::for_task(data, task, model)));
    let is_lost = |setting: &Setting| {
        let is_used = |config| setting.lack(config, Some(data)).is_none();
        setting.is_given(given) && is_used(&usual) && !is_used(&better)
    };
    let samples = [given.replace, given.weighted, given.per_relation, given.hide_links]
        .contains(&Some(true))
        || given.sampler.is_some()
        || given.eval_fanouts.is_some();
    !samples
        && (layers.is_none() || better.model != ModelKind::Rows)
        && better.check().is_ok()
        && !Config::settings().iter().any(is_lost)
}

fn without_unused_features(data: &Dataset, given: &Overrides) -> Option<Dataset> {
    let is_unused = given.node_feats == Some(false) || given.one_hot == Some(true);
    let bare = |nodes: &NodeType| nodes.clone().with_features(None)?.with_tokens(None);
    let types = is_unused.then(|| data.node_types().iter().map(bare).collect::<Result<_, _>>())?;
    data.clone().with_node_types(types.ok()?).ok()
}

/// `config` with all neighbours in its first layer, if their means can be computed once and that pays.
fn with_fixed_means(
    data: &Dataset,
    (given, layers): (&Overrides, Option<usize>),
    config: &Config,
) -> Option<Config> {
    let (train, table) =
        (data.splits().nodes(Split::Train).len(), data.labelled_type().features()?);
    let draws_otherwise = given.fanouts.is_some()
        || given.sampler.is_some()
        || [given.replace, given.layer_dependency, given.per_relation].contains(&Some(true));
    let pays = train >= MANY_LABELS.max(table.rows() / NODES_FOR_A_LABEL)
        && table.rows().saturating_mul(table.width()) <= MOST_MEANS;
    // Exact means take away so much noise that the hops between need only half as many neighbours.
    let hops = (1..layers.unwrap_or(config.fanouts.len()))
        .map(|hop| Fanout::AtMost(if hop == 1 { 10 } else { 5 }));
    let fanouts = hops.chain([Fanout::All]).collect();
    let config = Config {
        fanouts,
        batch_size: 512,
        lr: 0.005,
        lr_schedule: LrSchedule::Cosine,
        ..config.clone()
    };
    (pays && !draws_otherwise && given.over(&config).has_fixed_means(data)).then_some(config)
}

fn in_blocks(config: Config, norm: NormKind) -> Config {
    Config { input_projection: true, norm, residual: true, head_layers: 1, skip: false, ..config }
}

fn with_encoders(data: &Dataset, given: &Overrides, config: Config) -> Config {
    let asked = given.over(&config);
    let has_text = data.node_types().iter().any(|nodes| nodes.tokens().is_some());
    // Words take the place of learned rows, without which links are predicted far worse.
    let has_only_text = |nodes: &NodeType| nodes.tokens().is_some() && nodes.features().is_none();
    let needs_rows = config.task == TaskKind::Link
        && !asked.rows_by_id
        && !config.is_timed()
        && data.node_types().iter().any(has_only_text);
    let text_tokens = given.text_tokens.unwrap_or(has_text && !needs_rows);
    let edge_feats = match config.is_timed() {
        true => config.edge_feats,
        false => {
            data.graph().edge_features().is_some()
                && architecture::of(config.model).edge_support(&asked).features
        }
    };
    Config {
        robust_scaling: (config.residual || config.is_timed()) && asked.folds == 0,
        date_cycles: true,
        text_tokens,
        sparse_input: config.sparse_input || (text_tokens && has_text),
        edge_feats,
        // An edge's features are added to its source's row, which must have room for them.
        input_projection: config.input_projection || edge_feats,
        ..config
    }
}

fn for_nodes(
    data: &Dataset,
    (given, given_layers): (&Overrides, Option<usize>),
    plain: Config,
) -> Config {
    let (graph, train) = (data.graph(), data.splits().nodes(Split::Train).len());
    let is_homophilous = homophily(data).is_none_or(|share| share >= HOMOPHILOUS);
    let tables = || data.node_types().iter().filter_map(NodeType::features);
    let has_text = data.node_types().iter().any(|nodes| nodes.tokens().is_some());
    if train < FEW_LABELS || (tables().next().is_none() && !has_text) {
        let keeps_self = !is_homophilous
            || graph.edge_features().is_some()
            || given.both_directions == Some(true);
        return Config {
            aggregator: if keeps_self { Aggregator::Mean } else { plain.aggregator },
            ..plain
        };
    }
    let sparse_input =
        plain.sparse_input || tables().any(|table| table.is_mostly_zero().unwrap_or(false));
    let is_small = tables().all(|table| table.rows().saturating_mul(table.width()) <= LARGE);
    let (usual, plain) = (plain.clone(), Config { sparse_input, ..plain });
    let is_narrow = !has_text && tables().all(|table| table.width() <= NARROW);
    // Columns, layers, dropout and rate.
    let (hidden, layers, dropout, lr) = match (is_narrow, is_homophilous) {
        (true, false) => (32, 16, 0.2, 0.02),
        (true, true) => (64, 4, 0.2, 0.01),
        (false, false) => (128, 6, 0.3, 0.005),
        // Plain layers score better on the features themselves, where that is cheap.
        (false, true) if train < ENOUGH_FOR_BLOCKS => return if is_small { usual } else { plain },
        (false, true) => (128, 3, 0.5, 0.005),
    };
    // A type without features would lose its learned rows to them.
    let reads_degrees = is_narrow
        && tables().count() == data.node_types().len()
        && plain.model != ModelKind::Mlp
        && given.inductive != Some(true);
    let blocks = Config {
        dropout,
        lr_schedule: LrSchedule::Cosine,
        walk_encoding: reads_degrees.into(),
        ..in_blocks(
            plain.clone(),
            if given.batch_size == Some(1) { NormKind::Layer } else { NormKind::Batch },
        )
    };
    let samples = given.fanouts.iter().flatten().any(|&fanout| fanout != Fanout::All)
        || [given.replace, given.weighted, given.layer_dependency, given.per_relation]
            .contains(&Some(true))
        || given.sampler.is_some()
        || given.eval_fanouts.is_some()
        || given.inductive == Some(true)
        || given.epochs.is_some_and(|epochs| epochs < LEAST_STEPS / STEPS_IN_AN_EPOCH)
        || given.batch_size.is_some_and(|size| size.saturating_mul(4 * STEPS_IN_AN_EPOCH) < train);
    let width = given.hidden.unwrap_or(hidden).clamp(1, 1 << 16);
    let steps = |layers: usize| {
        WORK / given_layers.unwrap_or(layers).max(1) / width / work_of_a_column(graph, width)
    };
    if !given.whole_graph.unwrap_or(!samples && steps(LEAST_LAYERS) >= LEAST_STEPS / 2) {
        return if is_homophilous && !is_narrow { plain } else { Config { lr: 0.01, ..blocks } };
    }
    let layers = (LEAST_LAYERS..=layers)
        .rfind(|&layers| steps(layers) >= 2 * LEAST_STEPS)
        .unwrap_or(LEAST_LAYERS);
    let steps = steps(layers).clamp(LEAST_STEPS, if is_homophilous { 200 } else { 500 });
    let in_an_epoch = steps_in_an_epoch(given, [steps, train]);
    let validates = !data.splits().nodes(Split::Valid).is_empty();
    Config {
        whole_graph: true,
        fanouts: vec![Fanout::All; layers],
        hidden,
        input_dropout: if is_narrow { 0.0 } else { 0.3 },
        batch_size: if in_an_epoch == 1 { ALL_LABELS } else { train.div_ceil(in_an_epoch) },
        epochs: steps / in_an_epoch,
        eval_every: if validates { STEPS_IN_AN_EPOCH / in_an_epoch } else { 1 },
        lr,
        ..blocks
    }
}

/// A step on the whole graph costs the same for any number of labels, and so has them all. But labels that are inputs
/// must be hidden a part at a time, and few epochs must still give about so many `steps`.
fn steps_in_an_epoch(given: &Overrides, [steps, train]: [usize; 2]) -> usize {
    let wanted = match (given.batch_size, given.epochs) {
        (Some(size), _) => train.div_ceil(size.max(1)),
        _ if given.label_inputs == Some(true) => STEPS_IN_AN_EPOCH,
        (None, Some(epochs)) => steps.div_ceil(epochs.max(1)),
        _ if given.warmup_epochs.is_some() => STEPS_IN_AN_EPOCH,
        _ => 1,
    };
    wanted.clamp(1, STEPS_IN_AN_EPOCH)
}

/// What one column of a layer of `hidden` costs in a step on all of `graph`, in units of [`WORK`].
fn work_of_a_column(graph: &Graph, hidden: usize) -> usize {
    let each_edge = 1 + graph.edge_features().map_or(0, |table| 4 + table.width());
    (graph.node_count() * (18 + hidden / 3) + graph.edge_count() * each_edge).max(1)
}

fn for_graphs(data: &Dataset, plain: Config) -> Config {
    let train = data.splits().nodes(Split::Train).len().max(1);
    let is_regression = data.labels().is_some_and(|labels| labels.kind() == LabelKind::Regression);
    if train < FEW_LABELS && !is_regression {
        return plain;
    }
    let (dropout, lr, most_epochs) =
        if is_regression { (0.05, 0.003, 100) } else { (0.2, 0.002, 40) };
    // GIN has batch norms of its own.
    let norm = if plain.model == ModelKind::Gin { NormKind::None } else { NormKind::Batch };
    Config {
        fanouts: vec![Fanout::All; 4],
        readout: Readout::Mean,
        walk_encoding: if plain.model == ModelKind::Mlp { 0 } else { 12 },
        dropout,
        lr,
        batch_size: if train < 10_000 { 64 } else { 128 },
        epochs: (GRAPHS_SEEN / train).clamp(10, most_epochs),
        ..in_blocks(plain, norm)
    }
}
