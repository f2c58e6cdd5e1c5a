//! `--task link`: whether two nodes are joined.

mod examples;
mod ranking;

use nhop_graph::{Dataset, NodeId, Split, Splits};
use nhop_models::{Aggregator, Init, ScoreKind, Scorer};
use nhop_sampler::Fanout;
use nhop_torch::tch::{Kind, Tensor};

pub(crate) use self::ranking::Ranker;
use super::negatives::Negatives;
use super::probe::probe;
use super::{Evaluation, Head, Loss, Task, TestScores, refuse_graph_set};
use crate::{Config, Examples, Metric, Result, TrainError, Worker};

/// From this many training links, batches are larger.
const MANY_LINKS: usize = 20_000;

pub(super) struct LinkPrediction;

impl Task for LinkPrediction {
    fn examples(&self, config: &Config) -> Examples {
        let (config, negatives) = (config.clone(), Negatives::default());
        Examples::custom(move |share| examples::seeds(share, &config, &negatives))
    }

    fn splits(&self, data: &Dataset) -> Result<Splits> {
        let links = u32::try_from(data.links(Split::Train).len())
            .map_err(|_| TrainError::Missing("split with fewer than 2^32 links"))?;
        Ok(Splits::new((0..links).map(NodeId::new).collect(), Vec::new(), Vec::new()))
    }

    fn head(&self, init: &Init, worker: &Worker, config: &Config) -> Result<Box<dyn Head>> {
        let relations = worker.data().graph().forward_relations();
        let scorer = Scorer::new(&init.sub("scorer"), config.score, config.hidden, relations)?;
        Ok(Box::new(LinkHead { scorer, negatives: config.negatives as i64 }))
    }

    fn check_data(&self, data: &Dataset, config: &Config) -> Result<()> {
        refuse_graph_set(data)?;
        if data.links(Split::Train).is_empty() {
            return Err(TrainError::Missing("links to train on"));
        }
        config.metric.check_for_links()
    }

    fn defaults(&self, data: &Dataset, config: Config) -> Config {
        let links = data.links(Split::Train).len();
        // About a thousand steps on a small graph, and a few epochs on a large one.
        let batch_size = if links < MANY_LINKS { 256 } else { 1024 };
        let plain = Config {
            hidden: 128,
            fanouts: vec![Fanout::AtMost(10); 2],
            batch_size,
            epochs: (1000 * batch_size / links.max(1)).clamp(3, 60),
            dropout: 0.2,
            lr: 0.001,
            patience: 5,
            metric: Metric::RocAuc,
            given_negatives: !data.non_links(Split::Test).is_empty(),
            ..config
        };
        let plain = match data.node_types().iter().all(|nodes| nodes.features().is_none()) {
            true => Config { embedding_scale: 0.3, embedding_lr: 0.01, lr: 0.003, ..plain },
            false => Config { aggregator: Aggregator::Gcn, ..plain },
        };
        if data.graph().relations().is_none() {
            return plain;
        }
        let (score, metric) = (ScoreKind::DistMult, Metric::Mrr);
        Config { score, metric, eval_negatives: 0, negatives: 10, patience: 10, lr: 0.01, ..plain }
    }

    fn holds_out_links(&self) -> bool {
        true
    }

    fn pairs_per_example(&self, config: &Config) -> usize {
        1 + config.negatives
    }
}

/// From the `scores` of each link and then its `negatives`, the logistic loss, in which those together count as much
/// as it does; and by the same weights, how many scores are on the right side of zero.
pub(super) fn contrast(scores: &Tensor, negatives: i64, counted: Option<&Tensor>) -> Result<Loss> {
    let scores = scores.f_view([scores.size()[0] / (1 + negatives), 1 + negatives])?;
    let (real, made) = (scores.f_narrow(1, 0, 1)?, scores.f_narrow(1, 1, negatives)?);
    let total = |real: Tensor, made: Tensor| {
        let [real, made] = [real, made].map(|all| match counted {
            Some(counted) => all.f_mul(counted)?.f_sum(Kind::Float),
            None => all.f_sum(Kind::Float),
        });
        real?.f_add(&made?.f_div_scalar(negatives as f64)?)
    };
    let loss = Loss::sum(total(real.f_neg()?.f_softplus()?, made.f_softplus()?)?);
    Ok(loss.with_hits(total(real.f_gt(0.0)?, made.f_le(0.0)?)?))
}

struct LinkHead {
    scorer: Scorer,
    negatives: i64,
}

impl Head for LinkHead {
    fn loss(&self, outputs: &Tensor, targets: &Tensor) -> Result<Loss> {
        contrast(&self.scorer.links(outputs, targets)?, self.negatives, None)
    }

    fn weights(&self, examples: &[NodeId]) -> (f64, Option<f64>) {
        let twice = 2.0 * examples.len() as f64;
        (twice, Some(twice))
    }

    fn score(&self, model: &mut Evaluation, split: Split) -> Result<Option<f64>> {
        if model.worker().data().links(split).is_empty() {
            return Ok(None);
        }
        let (ranker, config) =
            (Ranker::new(model.gnn, &self.scorer, model.watch)?, &model.gnn.config);
        Ok(ranker.metrics(split, &[config.metric], config, model.watch)?[0])
    }

    fn test(&self, model: &mut Evaluation) -> Result<TestScores> {
        let (ranker, config) =
            (Ranker::new(model.gnn, &self.scorer, model.watch)?, &model.gnn.config);
        let metrics = [config.metric, Metric::RocAuc, Metric::Mrr, Metric::Hits];
        let scores = ranker.metrics(Split::Test, &metrics, config, model.watch)?;
        let probed = if config.no_score {
            [None; 2]
        } else {
            probe(model.worker().data(), ranker.embeddings(), model.watch)?
        };
        let [probe_valid, probe_test] = probed.map(|scores| Some(scores?[0]));
        let links_without_negatives = ranker.links_without_negatives(Split::Test)?;
        let baseline =
            ranker.by_popularity()?.metrics(Split::Test, &metrics[..1], config, model.watch)?[0];
        Ok(TestScores { links_without_negatives, ..TestScores::new(scores[0]) }
            .with("roc_auc", scores[1])
            .with("mrr", scores[2])
            .with(&format!("hits@{}", config.hits_k), scores[3])
            .with("probe_valid", probe_valid)
            .with("probe", probe_test)
            .with_baseline("popularity", baseline))
    }

    fn scorer(&self) -> Option<&Scorer> {
        Some(&self.scorer)
    }
}
