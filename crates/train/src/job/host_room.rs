//! Refusing a batch that the host's memory cannot hold, before any of it is allocated.
//!
//! The sizes are the least that a step needs, so nothing is refused that would fit.

use nhop_graph::{Dataset, Split};
use nhop_sampler::Fanout;

use super::sizes::scores_in_step;
use crate::data::input;
use crate::data::loader::BatchSource;
use crate::{Config, Result, Schedule, TrainError};

/// An edge or a link as the sampler holds it, and as a tensor.
const BYTES_PER_EDGE: f64 = 8.0;
const BYTES_PER_LINK: f64 = 48.0;
/// A value and its gradient.
const BYTES_PER_ACTIVATION: f64 = 8.0;
/// A weight, its gradient, Adam's two moments, and the best epoch's.
const BYTES_PER_WEIGHT: f64 = 20.0;

/// Checks a step of one of `ranks` ranks against its `room`. Unless the host `computes`, it only samples.
pub(crate) fn check_host_room(
    data: &Dataset,
    config: &Config,
    (ranks, room): (usize, usize),
    computes: bool,
) -> Result<()> {
    if config.check().and_then(|()| config.check_data(data)).is_err() {
        return Ok(());
    }
    let scores = if computes { size_of::<f32>() * scores_in_step(data, config, ranks) } else { 0 };
    if scores > room {
        let [needed, room] = [scores, room].map(|bytes| bytes >> 20);
        return Err(TrainError::DoesNotFit(format!(
            "a step's softmax would take {needed} MiB of each rank's {room} MiB; lower --batch-size, or draw fewer --negatives"
        )));
    }
    // The whole graph is checked where it is made.
    if config.trains_whole() {
        return Ok(());
    }
    let (graph, hidden) =
        (data.training_graph(), if computes { config.hidden as f64 } else { 0.0 });
    let task = config.built_in_task();
    let (splits, pairs_each) = (task.splits(data)?, task.pairs_per_example(config));
    let examples = splits.nodes(Split::Train).len();
    let links = (config.batch_size.min(examples).div_ceil(ranks) * pairs_each) as f64;
    let width = input::plain_width(data, config).unwrap_or(0) as f64;
    let weights = hidden * (width + hidden * config.fanouts.len().saturating_sub(2) as f64);
    let fixed =
        BYTES_PER_WEIGHT * weights + links * (BYTES_PER_LINK + 2.0 * BYTES_PER_ACTIVATION * hidden);
    // A hop from `rows` nodes, of whose edges it can take `most` without replacement.
    let hop = |index: usize, rows: f64, most: f64| {
        let edges = match config.fanouts[index] {
            Fanout::AtMost(count) if config.replace => rows * f64::from(count),
            _ => most,
        };
        BYTES_PER_EDGE * edges + if index > 0 { BYTES_PER_ACTIVATION * rows * hidden } else { 0.0 }
    };
    let hops = 0..config.fanouts.len();
    let whole =
        hops.clone().map(|index| hop(index, graph.node_count() as f64, graph.edge_count() as f64));
    // Trees repeat nodes, so the graph is no bound on them.
    if fixed + whole.sum::<f64>() <= room as f64 && !config.is_timed() {
        return Ok(());
    }
    let check = |bytes: f64| match bytes > room as f64 {
        true => Err(TrainError::DoesNotFit(format!(
            "a step would take at least {:.0} MiB of each rank's {} MiB; lower --batch-size, --fanouts{} or --hidden",
            bytes / f64::from(1 << 20),
            room >> 20,
            if pairs_each > 0 { ", --negatives" } else { "" },
        ))),
        false => Ok(bytes),
    };
    let mut bytes = check(fixed)?;
    let schedule = &Schedule::shuffled(splits.nodes(Split::Train), config.batch_size, config.seed);
    // Hop by hop, each of which is drawn only once it is known to fit.
    let rows_after = |hops: usize| {
        let (examples, sampling) = (&task.examples(config), &config.sampling().hops(hops));
        let shapes = BatchSource { data, schedule, examples, sampling, ranks }.trial(1, None)?;
        Ok::<_, TrainError>(shapes.first().map_or(0.0, |shape| shape.rows(hops) as f64))
    };
    for index in hops {
        bytes = check(bytes + hop(index, rows_after(index)?, 0.0))?;
    }
    // The rows of the last hop are encoded too, in three steps.
    let leaves = if config.is_timed() { rows_after(config.fanouts.len())? } else { 0.0 };
    check(bytes + 3.0 * BYTES_PER_ACTIVATION * leaves * hidden).map(drop)
}
