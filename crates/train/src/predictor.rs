//! From a trained model to answers.

use nhop_graph::{LabelKind, Link, NodeId, Split};
use nhop_models::{Init, Precision};
use nhop_torch::tch::Tensor;

use crate::inference::Inferred;
use crate::learner::Learner;
use crate::run::{Checkpoint, Stored};
use crate::stalls::{self, timed_scoring};
use crate::{Config, Event, Result, Run, TaskKind, TrainError, Worker, metrics, network};

/// A built-in model that predicts exactly, over all neighbours. All ranks must make the same calls.
pub struct Predictor<'a> {
    learner: Learner<'a>,
    kind: LabelKind,
    listed: Vec<Split>,
}

/// The answers for some nodes, a row each, on the host of every rank.
#[derive(Debug)]
pub struct Predictions {
    kind: LabelKind,
    outputs: Tensor,
    embeddings: Option<Tensor>,
}

impl<'a> Predictor<'a> {
    /// The weights of `run`'s best epoch, for the worker's data, which may be another graph.
    pub fn open(worker: &'a Worker, run: &Run) -> Result<Self> {
        run.check_applies_to(worker.data())?;
        let checkpoint = run.trained(worker.group())?;
        // A model of links gives embeddings, which are numbers.
        let kind = run
            .data()
            .labels
            .filter(|_| run.config().task != TaskKind::Link)
            .unwrap_or(LabelKind::Regression);
        Self::build(worker, run.config(), (kind, run.data().outputs), Some(&checkpoint))
    }

    /// A model with its initial weights, for timing.
    pub fn untrained(worker: &'a Worker, config: &Config) -> Result<Self> {
        let labels = worker.data().labels().ok_or(TrainError::Missing("labels"))?;
        Self::build(worker, config, (labels.kind(), labels.outputs()), None)
    }

    fn build(
        worker: &'a Worker,
        config: &Config,
        (kind, outputs): (LabelKind, usize),
        trained: Option<&Checkpoint>,
    ) -> Result<Self> {
        let build = |init: &Init, features, outputs| {
            network::build(worker, config, init, features, outputs)
        };
        let (learner, mut store) = Learner::new(worker, config, (outputs, trained), build)?;
        store.set_device(worker.device());
        if let Some(checkpoint) = trained {
            let best = store
                .variables()
                .into_iter()
                .map(|(name, values)| Stored::whole(format!("best.{name}"), values));
            checkpoint.load(&Vec::from_iter(best.chain(learner.input.stored()?)))?;
        }
        Ok(Self { learner, kind, listed: Vec::new() })
    }

    /// Computes in `precision`, whatever training did.
    #[must_use]
    pub fn precision(mut self, precision: Precision) -> Self {
        self.learner.config.precision = precision;
        self.learner.pass = self.learner.pass.precision(precision);
        self
    }

    fn watch(
        &self,
        mut observe: impl FnMut(Event),
    ) -> impl FnMut(&'static str, usize, usize) -> Result<()> {
        let group = self.learner.worker.group();
        timed_scoring(group, stalls::PREDICTING, move |event| {
            if group.rank() == 0 {
                let _stretch = group.untimed();
                observe(event);
            }
            Ok(())
        })
    }

    /// The answers for the nodes or graphs `examples`, with each node's input to the last layer if
    /// `embeddings` is set. A model of links answers with the nodes' embeddings.
    pub fn predict(
        &self,
        examples: &[NodeId],
        embeddings: bool,
        observe: impl FnMut(Event),
    ) -> Result<Predictions> {
        let Inferred { outputs, embeddings } = self.learner.outputs(
            &examples.to_vec().into(),
            (true, embeddings),
            &mut self.watch(observe),
        )?;
        Ok(Predictions { kind: self.kind, outputs, embeddings })
    }

    /// The score of each of `links`: the logit of its being real, against as many negatives.
    pub fn score_links(&self, links: &[Link], observe: impl FnMut(Event)) -> Result<Vec<f32>> {
        let watch = &mut self.watch(observe);
        self.learner.ranker(watch)?.watched_scores(links, watch)
    }

    /// For each of `nodes`, its `count` best links that are not known, best first. They have the relation
    /// of `like`, and end at nodes of the same type.
    pub fn best_links(
        &self,
        nodes: &[NodeId],
        like: Link,
        count: usize,
        observe: impl FnMut(Event),
    ) -> Result<Vec<(Link, f32)>> {
        let watch = &mut self.watch(observe);
        self.learner.ranker(watch)?.letting_pass(&self.listed).best_links(nodes, like, count, watch)
    }

    /// Lets [`best_links`](Self::best_links) list the links that the data holds out in `splits`.
    #[must_use]
    pub fn listing_held_out(self, splits: &[Split]) -> Self {
        Self { listed: splits.into(), ..self }
    }
}

impl Predictions {
    /// What was predicted.
    pub fn kind(&self) -> LabelKind {
        self.kind
    }

    /// The model's raw outputs: logits, or numbers.
    pub fn outputs(&self) -> &Tensor {
        &self.outputs
    }

    /// The last layer's inputs, if they were asked for.
    pub fn embeddings(&self) -> Option<&Tensor> {
        self.embeddings.as_ref()
    }

    /// For `count` rows from `first`, the predictions and their probabilities.
    ///
    /// A prediction is one class, a 0 or 1 for each class, or the numbers themselves, which have no
    /// probabilities.
    pub fn rows(&self, first: usize, count: usize) -> Result<(Vec<f32>, Vec<f32>)> {
        let outputs = self.outputs.f_narrow(0, first as i64, count as i64)?;
        let flat = |matrix: Tensor| nhop_torch::read_matrix(&matrix, <[f32]>::to_vec);
        let (columns, values) = (outputs.size()[1] as usize, flat(outputs.shallow_clone())?);
        Ok(match self.kind {
            LabelKind::Class => (
                values.chunks(columns).map(|row| metrics::argmax(row) as f32).collect(),
                flat(outputs.f_softmax(1, None)?)?,
            ),
            LabelKind::MultiLabel => (
                values.iter().map(|&logit| f32::from(logit > 0.0)).collect(),
                flat(outputs.f_sigmoid()?)?,
            ),
            _ => (values, Vec::new()),
        })
    }
}
