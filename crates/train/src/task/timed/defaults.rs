//! The settings that a run in time starts from. `docs/time.md` gives the rules, and what they were chosen on.

use nhop_graph::{Clock, Dataset, History, LabelKind, Split, Subject};
use nhop_models::NormKind;
use nhop_sampler::Fanout::AtMost;

use crate::{Config, LrSchedule, Metric, OptimizerKind};

/// About so many examples are trained on, over all epochs, if that takes at most five; and at least the fewer, if
/// that takes at most twenty.
const EXAMPLES_SEEN: [usize; 2] = [6000, 300_000];

/// From the first time that anything has to the last from which training looks back; 1 if that is no time at all.
fn time_scale(data: &Dataset) -> f64 {
    let ends = data.history().zip(data.end_of_training());
    let span = ends.and_then(|(history, end)| Some(history.clock().age(end, history.span()?[0])));
    span.filter(|span| span.is_normal() && *span > 0.0).unwrap_or(1.0)
}

/// The mean and the standard deviation of the training labels, if those are numbers.
fn centre_and_spread(data: &Dataset) -> Option<[f64; 2]> {
    let labels = data.labels().filter(|labels| labels.kind() == LabelKind::Regression)?;
    let rows = data.splits().nodes(Split::Train).iter().flat_map(|&example| labels.row(example));
    let values =
        Vec::from_iter(rows.map(|&value| f64::from(value)).filter(|value| !value.is_nan()));
    let mean = values.iter().sum::<f64>() / values.len().max(1) as f64;
    let squares = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>();
    let spread = (squares / values.len().max(1) as f64).sqrt();
    Some([mean, if (spread as f32).is_normal() { spread } else { 1.0 }])
}

/// Whether most training examples are about a node, at the time when that comes to be.
fn are_their_own_rows(history: &History, data: &Dataset) -> bool {
    let train = data.splits().nodes(Split::Train);
    let examples = train.iter().filter_map(|&number| history.example(number).ok());
    let own = examples.filter(|example| history.node_time(example.link.source) == example.time);
    history.subject() == Subject::Node
        && (history.examples_are_nodes() || 2 * own.count() > train.len())
}

/// What all tasks in time share.
pub(super) fn common(data: &Dataset, config: Config) -> Config {
    let train = data.splits().nodes(Split::Train).len().max(1);
    let numbers = centre_and_spread(data);
    let [label_centre, label_spread] = numbers.unwrap_or([0.0, 1.0]);
    // With events alone, a second hop would multiply the work by the fanout; in a database it finds a row's parents.
    let has_events = data.history().is_some_and(|history| history.events().are_timed());
    let has_pairs = data.history().is_some_and(|history| history.subject() == Subject::Pair);
    let is_timed = |history: &History| {
        let first = data.splits().nodes(Split::Train).first();
        history.clock() != Clock::Order
            && first.is_some_and(|&one| history.example(one).is_ok_and(|one| one.is_timed))
    };
    // A level that drifts spoils numbers, and hardly changes the order of scores.
    let repeat_recent = numbers.is_some() && data.history().is_some_and(is_timed);
    let [fewest, most] =
        EXAMPLES_SEEN.map(|seen| seen / if repeat_recent { 5 * train / 2 } else { train });
    Config {
        repeat_recent,
        own_row: data.history().is_some_and(|history| are_their_own_rows(history, data)),
        time_scale: time_scale(data),
        label_centre,
        label_spread,
        learned_rows: false,
        edge_feats: data.history().is_some_and(|history| history.events().features().is_some()),
        fanouts: if has_events && has_pairs {
            vec![AtMost(20)]
        } else {
            vec![AtMost(30), AtMost(2)]
        },
        hidden: 64,
        head_layers: if has_pairs { 3 } else { 2 },
        norm: NormKind::Layer,
        residual: false,
        skip: false,
        dropout: 0.1,
        batch_size: (train / 32).next_power_of_two().clamp(32, 256),
        epochs: most.clamp(1, 5).max(fewest.min(20)),
        lr: 0.003,
        lr_schedule: LrSchedule::Cosine,
        optimizer: OptimizerKind::AdamW,
        ..config
    }
}

pub(super) fn for_labels(data: &Dataset, config: Config) -> Config {
    let is_of_nodes = data.history().is_some_and(|history| history.subject() == Subject::Node);
    let metric = match data.labels().map(|labels| (labels.kind(), labels.outputs())) {
        Some((LabelKind::Class, 2)) => Metric::RocAuc,
        Some((LabelKind::Regression, _)) if is_of_nodes => Metric::Mae,
        _ => config.metric,
    };
    Config { metric, absolute_loss: metric == Metric::Mae, ..common(data, config) }
}
