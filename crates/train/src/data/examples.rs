//! What the numbers in a schedule stand for.

use std::fmt;
use std::sync::Arc;

use nhop_graph::Dataset;

use super::links::LinkDraws;
use super::past::{Questions, history};
use super::share::{Seeds, Share};
use crate::{Config, Result, TrainError};

type MakeSeeds = dyn Fn(&Share) -> Result<Seeds> + Send + Sync;

/// What a task learns from: nodes, graphs, or anything else that can be numbered.
#[derive(Clone)]
pub struct Examples {
    are_graphs: bool,
    make_seeds: Option<Arc<MakeSeeds>>,
    /// Set if each sees only its own past, with the settings that say how.
    pub(crate) in_time: Option<Arc<Config>>,
    /// Set if they are links, whose negatives a GPU can draw too.
    pub(crate) links: Option<Arc<LinkDraws>>,
}

impl fmt::Debug for Examples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Examples").field("are_graphs", &self.are_graphs).finish_non_exhaustive()
    }
}

impl Examples {
    /// Nodes, whose targets are their labels, with NaN for padding.
    pub fn nodes() -> Self {
        Self { are_graphs: false, make_seeds: None, in_time: None, links: None }
    }

    /// The graphs of a set, likewise. A last block gathers each one's nodes.
    pub fn graphs() -> Self {
        Self { are_graphs: true, ..Self::nodes() }
    }

    /// Whatever `make_seeds` takes the numbers for. It runs on the loading threads, which also sample.
    pub fn custom(make_seeds: impl Fn(&Share) -> Result<Seeds> + Send + Sync + 'static) -> Self {
        Self { make_seeds: Some(Arc::new(make_seeds)), ..Self::nodes() }
    }

    /// The links that train, with their negatives.
    pub(crate) fn links(config: &Config) -> Self {
        let draws = Arc::new(LinkDraws::new(config));
        Self { links: Some(Arc::clone(&draws)), ..Self::custom(move |share| draws.seeds(share)) }
    }

    /// The examples of a history, whose targets are their labels.
    pub(crate) fn in_time(config: &Config) -> Self {
        Self::asking(config, |share, questions| {
            let history = history(share.data())?;
            share.examples().iter().try_for_each(|&example| questions.add(history, example))
        })
    }

    /// Likewise, with the seeds and pairs that `ask` makes of them.
    pub(crate) fn asking(
        config: &Config,
        ask: impl Fn(&Share, &mut Questions) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let config = Arc::new(config.clone());
        let settings = Arc::clone(&config);
        let make_seeds = move |share: &Share| {
            let mut questions = Questions::new(&settings);
            ask(share, &mut questions)?;
            // Without labels, a target of 0 tells an example from padding.
            let unlabelled =
                share.data().labels().is_none().then(|| vec![0.0; share.positions().len()]);
            let labels = unlabelled.unwrap_or_else(|| share.labels());
            Ok(Seeds { questions, labels, ..Seeds::default() })
        };
        Self { in_time: Some(config), ..Self::custom(make_seeds) }
    }

    /// Whether they are [`graphs`](Self::graphs).
    pub fn are_graphs(&self) -> bool {
        self.are_graphs
    }

    pub(crate) fn are_nodes(&self) -> bool {
        !self.are_graphs && self.make_seeds.is_none()
    }

    pub(crate) fn are_sampled_on_host(&self) -> bool {
        self.make_seeds.is_some() && self.in_time.is_none() && self.links.is_none()
    }

    /// The targets of each, unless their seeds bring their own.
    pub(crate) fn columns(&self, data: &Dataset) -> usize {
        data.labels().map_or(self.in_time.is_some().into(), |labels| labels.columns())
    }

    pub(crate) fn seeds(&self, share: &Share) -> Result<Seeds> {
        if let Some(make_seeds) = &self.make_seeds {
            return make_seeds(share);
        }
        let (data, examples, mut seeds) = (share.data(), share.examples(), Seeds::default());
        if self.are_graphs {
            let set = data.graph_set().ok_or(TrainError::Missing("graphs"))?;
            seeds.graph_offsets.push(0);
            for &graph in examples {
                seeds.nodes.extend(set.nodes(graph)?);
                seeds.graph_offsets.push(seeds.nodes.len() as u32);
            }
        } else {
            seeds.nodes = examples.to_vec();
        }
        seeds.nodes.iter().try_for_each(|&node| data.graph().in_edges(node).map(drop))?;
        Ok(Seeds { labels: share.labels(), ..seeds })
    }
}
