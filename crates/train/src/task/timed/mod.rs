//! The tasks on data with a history, in which each example sees only its own past. This file has those with labels:
//! `--task node` on such data, and `--task edge`.

mod defaults;
mod link;

use nhop_graph::{Dataset, Splits, Subject};
use nhop_models::{Init, NormKind};

pub(super) use self::link::TimedLinks;
use super::{Head, Task, labels};
use crate::data::past::history;
use crate::{Config, Examples, ModelKind, Result, SamplerKind, TrainError, Worker};

/// Refuses the settings that would show an example more than its past, or that trees have no use for.
fn check(config: &Config) -> Result<()> {
    let is_plain = matches!(
        config.model,
        ModelKind::Rgcn | ModelKind::Sage | ModelKind::Gat | ModelKind::Gatv2 | ModelKind::Mlp
    );
    if !is_plain {
        let wanted = "rgcn, sage, gat, gatv2 or mlp with times or labelled edges; the others read the whole graph's degrees or the whole batch";
        return Err(TrainError::setting("--model", "another", wanted));
    }
    let refused = [
        ("--norm batch", config.norm == NormKind::Batch, "would mix the examples' pasts"),
        ("--folds", config.folds > 0, "would train on the future"),
        ("--walk-encoding", config.walk_encoding > 0, "would tell of later edges"),
        ("--label-inputs", config.label_inputs, "would tell of later labels"),
        ("--inductive", config.inductive, "is not needed, as no example sees later nodes"),
        ("--sampler labor", config.sampler == SamplerKind::Labor, "cannot share neighbours"),
        ("--replace", config.replace, "cannot be used"),
        ("--weighted", config.weighted, "cannot be used; name the column in --edge-features"),
        (
            "--weighted-messages",
            config.weighted_messages,
            "cannot be used; name the column in --edge-features",
        ),
        (
            "--both-directions",
            config.both_directions,
            "is not needed, as messages always flow both ways",
        ),
        ("--one-hot", config.one_hot, "cannot be used"),
        ("--jumping-knowledge", config.jumping_knowledge, "cannot be used"),
    ];
    refused.iter().find(|entry| entry.1).map_or(Ok(()), |(flag, _, why)| {
        Err(TrainError::Contradiction(format!(
            "with times or labelled edges, {flag} {why}; leave it out"
        )))
    })
}

/// Labels on examples that are about a node, or about a pair.
pub(super) struct TimedLabels(pub Subject);

impl Task for TimedLabels {
    fn examples(&self, config: &Config) -> Examples {
        Examples::in_time(config)
    }

    fn splits(&self, data: &Dataset) -> Result<Splits> {
        Ok(data.splits().clone())
    }

    fn head(&self, _init: &Init, worker: &Worker, config: &Config) -> Result<Box<dyn Head>> {
        labels::head(worker, config)
    }

    fn uses_labels(&self) -> bool {
        true
    }

    fn check(&self, config: &Config) -> Result<()> {
        check(config)
    }

    fn check_data(&self, data: &Dataset, config: &Config) -> Result<()> {
        match (history(data)?.subject() == self.0, data.labels(), self.0) {
            (true, Some(_), _) => labels::check_data(data, config),
            (false, Some(_), Subject::Node) => Err(TrainError::setting(
                "--task",
                "node",
                "edge or link, as the labels are of edges",
            )),
            (.., Subject::Node) => Err(TrainError::Missing(
                "labels to train on; name them with --label or --edge-label, or pass --task link",
            )),
            _ => {
                Err(TrainError::Missing("labels on its edges; import it with --edge-label COLUMN"))
            }
        }
    }

    fn default_model(&self) -> ModelKind {
        ModelKind::Rgcn
    }

    fn defaults(&self, data: &Dataset, config: Config) -> Config {
        defaults::for_labels(data, labels::defaults(data, config))
    }
}
