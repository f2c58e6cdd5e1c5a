//! `--task link`: which nodes are joined.

mod defaults;
mod embeddings;
mod lists;
mod loss;
mod ranker;
mod ranks;

use nhop_graph::{Dataset, NodeId, Split, Splits};
use nhop_models::{Init, ScoreKind, Scorer};
use nhop_torch::tch::Tensor;

pub(crate) use self::embeddings::Embeddings;
pub(crate) use self::lists::{descending, most_popular};
use self::loss::LinkObjective;
pub(super) use self::loss::contrast;
pub(crate) use self::ranker::Ranker;
use super::known::edge_counts;
use super::probe::probe;
use super::{
    Evaluation, Head, Loss, Task, TestScores, refuse_folds, refuse_graph_set, refuse_inductive,
};
use crate::progress::Observer;
use crate::{Config, Examples, LinkLoss, Metric, ModelKind, Result, TrainError, Worker};

/// Up to this many scores, lists are made for the report though the metric needs none.
const FEW_SCORES: usize = 1 << 31;

pub(super) struct LinkPrediction;

impl Task for LinkPrediction {
    fn examples(&self, config: &Config) -> Examples {
        Examples::links(config)
    }

    fn splits(&self, data: &Dataset) -> Result<Splits> {
        let links = u32::try_from(data.links(Split::Train).len())
            .map_err(|_| TrainError::Missing("split with fewer than 2^32 links"))?;
        Ok(Splits::new((0..links).map(NodeId::new).collect(), Vec::new(), Vec::new()))
    }

    fn head(&self, init: &Init, worker: &Worker, config: &Config) -> Result<Box<dyn Head>> {
        let (init, relations) = (init.sub("scorer"), worker.data().graph().forward_relations());
        let mut scorer = Scorer::new(&init, config.score, config.hidden, relations)?;
        if config.reciprocals && !config.recommend {
            scorer = scorer.with_reciprocals(&init)?;
        }
        let (scorer, objective) =
            (scorer.temperature(config.temperature), LinkObjective::new(worker, config)?);
        Ok(Box::new(LinkHead { scorer, objective }))
    }

    fn check(&self, config: &Config) -> Result<()> {
        if config.score.is_complex() && !config.hidden.is_multiple_of(2) {
            return Err(TrainError::setting(
                "--hidden",
                config.hidden,
                "even, for a score in complex numbers",
            ));
        }
        if config.score == ScoreKind::Mlp && config.loss == LinkLoss::Softmax {
            return Err(TrainError::setting(
                "--loss",
                "softmax",
                "logistic or bpr with --score mlp",
            ));
        }
        refuse_inductive(config).and_then(|()| refuse_folds(config))
    }

    fn check_data(&self, data: &Dataset, config: &Config) -> Result<()> {
        refuse_graph_set(data)?;
        if data.links(Split::Train).is_empty() {
            return Err(TrainError::Missing("links to train on"));
        }
        if config.recommend && !data.is_bipartite(data.links(Split::Train)) {
            return Err(TrainError::Missing(
                "links from one type of node to one other, for --recommend; pass --bipartite, or choose them with --link-relation",
            ));
        }
        config.metric.check_for_links()
    }

    fn model_for(&self, data: &Dataset) -> ModelKind {
        defaults::model(data)
    }

    fn defaults(&self, data: &Dataset, config: Config) -> Config {
        defaults::settings(data, config)
    }

    fn holds_out_links(&self) -> bool {
        true
    }

    fn pairs_per_example(&self, config: &Config) -> usize {
        if config.loss == LinkLoss::Softmax { 1 } else { 1 + config.negatives }
    }
}

/// Whether `metric` is of each source's list, and not of each link's rank.
fn is_by_lists(metric: Metric, config: &Config) -> bool {
    let is_among_all = config.eval_negatives == 0 && !config.given_negatives;
    metric.is_of_lists() || (metric != Metric::RocAuc && config.recommend && is_among_all)
}

impl Ranker<'_> {
    /// The run's metric on `split`.
    fn metric(&self, split: Split, watch: Observer) -> Result<Option<f64>> {
        Ok(match self.config.metric {
            Metric::RocAuc => self.roc_auc(split, watch)?,
            metric if is_by_lists(metric, self.config) => {
                self.list_scores(split, watch)?.map(|lists| lists.of(metric))
            }
            metric => self.ranks(split, watch)?.all().map(|ranks| ranks.of(metric)),
        })
    }

    /// All scores of the test links.
    fn test(&self, watch: Observer) -> Result<TestScores> {
        let (data, config, split) = (self.worker.data(), self.config, Split::Test);
        let (links, hits) = (data.links(split), format!("hits@{}", config.hits_k));
        let ranks_by_lists = is_by_lists(Metric::Mrr, config);
        let has_lists = ranks_by_lists
            || config.metric.is_of_lists()
            || links.len().saturating_mul(data.graph().node_count()) <= FEW_SCORES;
        let lists = has_lists.then(|| self.list_scores(split, watch)).transpose()?.flatten();
        let mut scores = TestScores::default().with("roc_auc", self.roc_auc(split, watch)?);
        if let Some(lists) = &lists {
            scores = scores.with("recall", Some(lists.recall)).with("ndcg", Some(lists.ndcg));
        }
        if let Some(lists) = lists.as_ref().filter(|_| ranks_by_lists) {
            scores = scores.with("mrr", Some(lists.mrr)).with(&hits, Some(lists.hits));
        } else if !links.is_empty() {
            scores = self.ranks(split, watch)?.report(scores, data.graph().relation_names());
        }
        if let Some(lists) = lists.filter(|_| config.recommend || config.metric.is_of_lists()) {
            scores = scores.with("coverage", Some(lists.coverage));
            scores.counts.extend(lists.counts.map(|(name, count)| (name.into(), count)));
        }
        let edges = edge_counts(data)?;
        let unseen = links
            .iter()
            .filter(|link| edges[link.source.index()].min(edges[link.destination.index()]) == 0);
        scores.counts.insert("links_with_unseen_ends".into(), unseen.count());
        let name = if config.metric == Metric::Hits { hits } else { config.metric.to_string() };
        let links_without_negatives = self.links_without_negatives(split)?;
        Ok(TestScores {
            main: scores.others.get(&name).copied(),
            links_without_negatives,
            ..scores
        })
    }
}

struct LinkHead {
    scorer: Scorer,
    objective: LinkObjective,
}

impl Head for LinkHead {
    fn loss(&self, outputs: &Tensor, targets: &Tensor) -> Result<Loss> {
        self.objective.loss(&self.scorer, outputs, targets)
    }

    fn weights(&self, examples: &[NodeId]) -> (f64, Option<f64>) {
        let twice = 2.0 * examples.len() as f64;
        (twice, self.objective.has_hits().then_some(twice))
    }

    fn score(&self, model: &mut Evaluation, split: Split) -> Result<Option<f64>> {
        if model.worker().data().links(split).is_empty() {
            return Ok(None);
        }
        Ranker::new(model.gnn, &self.scorer, model.watch)?.metric(split, model.watch)
    }

    fn test(&self, model: &mut Evaluation) -> Result<TestScores> {
        let (ranker, data) =
            (Ranker::new(model.gnn, &self.scorer, model.watch)?, model.worker().data());
        let scores = ranker.test(model.watch)?;
        let probed = match model.gnn.config.no_score || data.labels().is_none() {
            true => [None; 2],
            false => probe(data, &ranker.embeddings()?, model.watch)?,
        };
        let [probe_valid, probe_test] = probed.map(|scores| Some(scores?[0]));
        let baseline = ranker.by_popularity()?.metric(Split::Test, model.watch)?;
        Ok(scores
            .with("probe_valid", probe_valid)
            .with("probe", probe_test)
            .with_baseline("popularity", baseline))
    }

    fn scorer(&self) -> Option<&Scorer> {
        Some(&self.scorer)
    }
}
