//! What a task adds to the one loader and the one loop.
//!
//! A schedule deals out examples by number: nodes, links, graphs or walks. [`Examples`] turns a rank's share
//! of them into seeds to sample from, and into what the loss then needs of those seeds' rows.

mod folds;
mod link;
mod negatives;
mod probe;
mod ranking;
mod similarity;
mod walks;

use std::ops::Range;

use nhop_graph::{Dataset, Key, NodeId, Split, Splits};
use nhop_torch::tch::Tensor;

pub use self::folds::{cross_validate, cross_validate_with};
pub(crate) use self::link::{LinkExamples, link_loss};
pub(crate) use self::probe::probe;
pub(crate) use self::ranking::Ranker;
pub(crate) use self::similarity::{link_scores, popularity_roc_auc};
pub use self::similarity::{score_vectors, score_vectors_with};
pub(crate) use self::walks::walk_loss;
use crate::{Config, Result, TaskKind, TrainError};

/// The examples of `task` by number. Of links and walks, only the training ones are listed.
pub(crate) fn splits_of(task: TaskKind, data: &Dataset) -> Result<Splits> {
    let train = match task {
        TaskKind::Link => {
            let links = u32::try_from(data.links(Split::Train).len())
                .map_err(|_| TrainError::Missing("split with fewer than 2^32 links"))?;
            (0..links).map(NodeId::new).collect()
        }
        TaskKind::Walk => walks::walk_starts(data.graph())?,
        _ => return Ok(data.splits().clone()),
    };
    Ok(Splits::new(train, Vec::new(), Vec::new()))
}

/// A rank's share of a batch, before sampling.
#[derive(Default)]
pub(crate) struct Share {
    pub seeds: Vec<NodeId>,
    /// The labels of each node or graph.
    pub targets: Vec<f32>,
    /// In place of labels: links or walks with their negatives, as positions in `seeds`.
    pub positions: Option<Tensor>,
    /// Pairs of a destination and a source that sampling must not join, ascending.
    pub hidden: Vec<[NodeId; 2]>,
    /// If the examples are graphs, where each one's seeds start, and last their end.
    pub graph_offsets: Vec<u32>,
}

#[derive(Clone, Debug)]
pub(crate) enum Examples {
    Nodes,
    Links(LinkExamples),
    Graphs,
    Walks(Box<Config>),
}

impl Examples {
    pub fn new(config: &Config) -> Self {
        match config.task {
            TaskKind::Node => Self::Nodes,
            TaskKind::Link => Self::Links(LinkExamples::new(config)),
            TaskKind::Graph => Self::Graphs,
            TaskKind::Walk => Self::Walks(Box::new(config.clone())),
        }
    }

    /// The part `own` of the examples `global`, in the step that has `key`.
    pub fn share(
        &self,
        data: &Dataset,
        global: &[NodeId],
        own: Range<usize>,
        key: Key,
    ) -> Result<Share> {
        let (examples, mut share) = (&global[own.clone()], Share::default());
        match self {
            Self::Links(links) => return links.share(data, global, own, key),
            Self::Walks(config) => return walks::share(config, data, global, own, key),
            Self::Nodes => share.seeds = examples.to_vec(),
            Self::Graphs => {
                let (set, mut offsets) =
                    (data.graph_set().ok_or(TrainError::Missing("graphs"))?, vec![0]);
                for &graph in examples {
                    share.seeds.extend(set.nodes(graph)?);
                    offsets.push(share.seeds.len() as u32);
                }
                share.graph_offsets = offsets;
            }
        }
        share.seeds.iter().try_for_each(|&seed| data.graph().in_edges(seed).map(drop))?;
        let labels = data
            .labels()
            .into_iter()
            .flat_map(|labels| examples.iter().flat_map(|&example| labels.row(example)));
        share.targets = labels.copied().collect();
        Ok(share)
    }
}
