//! The settings that a run in time starts from. `docs/time.md` gives the rules, and what they were chosen on.

use nhop_graph::{Dataset, LabelKind, Split, Subject};
use nhop_models::NormKind;
use nhop_sampler::Fanout::AtMost;

use crate::{Config, LrSchedule, Metric, OptimizerKind};

/// About so many examples are trained on, over all epochs.
const EXAMPLES_SEEN: usize = 300_000;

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

/// What all tasks in time share.
pub(super) fn common(data: &Dataset, config: Config) -> Config {
    let train = data.splits().nodes(Split::Train).len().max(1);
    let [label_centre, label_spread] = centre_and_spread(data).unwrap_or([0.0, 1.0]);
    // With events alone, a second hop would multiply the work by the fanout; in a database it finds a row's parents.
    let has_events = data.history().is_some_and(|history| history.events().are_timed());
    let has_pairs = data.history().is_some_and(|history| history.subject() == Subject::Pair);
    Config {
        time_scale: time_scale(data),
        label_centre,
        label_spread,
        learned_rows: false,
        edge_feats: data.history().is_some_and(|history| history.events().features().is_some()),
        fanouts: if has_events && has_pairs {
            vec![AtMost(20)]
        } else {
            vec![AtMost(20), AtMost(2)]
        },
        hidden: 64,
        head_layers: if has_pairs { 3 } else { 2 },
        norm: NormKind::Layer,
        residual: true,
        skip: false,
        dropout: 0.1,
        batch_size: (train / 32).next_power_of_two().clamp(32, 256),
        epochs: (EXAMPLES_SEEN / train).clamp(2, 10),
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
