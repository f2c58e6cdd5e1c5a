//! GATNE's task: which nodes are near each other on random walks within a relation.

mod examples;
mod loss;

use nhop_graph::{Dataset, NodeId, Split, Splits};
use nhop_models::Init;
use nhop_sampler::Fanout;
use nhop_torch::tch::Tensor;

use super::similarity::{link_scores, popularity_roc_auc};
use super::{
    Evaluation, Head, Loss, Task, TestScores, refuse_folds, refuse_graph_set, refuse_inductive,
};
use crate::{Config, Examples, Metric, ModelKind, Result, TrainError, Worker};

pub(super) struct Walks;

impl Task for Walks {
    fn examples(&self, config: &Config) -> Examples {
        let config = config.clone();
        Examples::custom(move |share| examples::seeds(share, &config))
    }

    fn splits(&self, data: &Dataset) -> Result<Splits> {
        Ok(Splits::new(examples::walk_starts(data.graph())?, Vec::new(), Vec::new()))
    }

    fn head(&self, _init: &Init, _worker: &Worker, config: &Config) -> Result<Box<dyn Head>> {
        Ok(Box::new(WalkHead(config.clone())))
    }

    /// A vector for each relation, and then a context.
    fn output_width(&self, data: &Dataset, config: &Config) -> usize {
        (data.graph().relation_count() + 1) * config.hidden
    }

    fn check(&self, config: &Config) -> Result<()> {
        if config.model != self.default_model() {
            return Err(TrainError::Contradiction("only GATNE learns from walks".into()));
        }
        refuse_inductive(config).and_then(|()| refuse_folds(config))
    }

    fn check_data(&self, data: &Dataset, config: &Config) -> Result<()> {
        refuse_graph_set(data)?;
        if data.graph().edge_count() == 0 {
            return Err(TrainError::Missing("edges to learn from"));
        }
        if config.node_feats && data.features().is_none() {
            return Err(TrainError::setting(
                "--node-feats",
                true,
                "false, unless all nodes are of one type and have features",
            ));
        }
        Ok(())
    }

    fn default_model(&self) -> ModelKind {
        ModelKind::Gatne
    }

    fn defaults(&self, data: &Dataset, config: Config) -> Config {
        Config {
            hidden: 200,
            fanouts: vec![Fanout::AtMost(10)],
            per_relation: true,
            node_feats: data.features().is_some(),
            sparse_input: false,
            negatives: 5,
            embedding_scale: 0.1,
            embedding_lr: 0.02,
            lr: 0.01,
            batch_size: 512,
            epochs: 40,
            patience: 5,
            metric: Metric::RocAuc,
            ..config
        }
    }

    fn pairs_per_example(&self, config: &Config) -> usize {
        1 + config.walk_length + config.negatives
    }
}

struct WalkHead(Config);

impl Head for WalkHead {
    fn loss(&self, outputs: &Tensor, targets: &Tensor) -> Result<Loss> {
        loss::walk_loss(outputs, targets, &self.0)
    }

    fn weights(&self, examples: &[NodeId]) -> (f64, Option<f64>) {
        let twice = 2.0 * examples.len() as f64;
        (twice, Some(twice))
    }

    fn score(&self, model: &mut Evaluation, split: Split) -> Result<Option<f64>> {
        let data = model.worker().data();
        if data.links(split).is_empty() {
            return Ok(None);
        }
        let vectors = self.vectors(model.gnn.outputs_of_all(model.watch)?)?;
        Ok(link_scores(data, &vectors, data.graph().relation_count(), split)?
            .map(|scores| scores[0]))
    }

    fn test(&self, model: &mut Evaluation) -> Result<TestScores> {
        let scores = TestScores::new(self.score(model, Split::Test)?);
        Ok(scores.with_baseline("popularity", popularity_roc_auc(model.worker().data())?))
    }

    fn vectors(&self, outputs: Tensor) -> Result<Tensor> {
        Ok(outputs.f_narrow(1, 0, outputs.size2()?.1 - self.0.hidden as i64)?.f_contiguous()?)
    }
}
