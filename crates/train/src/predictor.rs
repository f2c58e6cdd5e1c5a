//! From a trained model to answers.

use std::collections::BTreeMap;

use nhop_graph::{LabelKind, Link, NodeId, Split};
use nhop_models::{End, Init, Precision};
use nhop_torch::tch::nn::VarStore;
use nhop_torch::tch::{Device, Tensor};
use serde::{Deserialize, Serialize};

use crate::checkpoint::{Checkpoint, NamedTensor};
use crate::gnn::Gnn;
use crate::infer::Inferred;
use crate::progress::Observer;
use crate::runtime::stalls::{self, timed_scoring};
use crate::task::{Ranker, most_popular};
use crate::{
    Calibration, Config, Evaluation, Event, Head, Metric, Mistake, Result, Run, Task, TrainError,
    Worker, metrics,
};

/// A built-in model that predicts exactly, over all neighbours. All ranks must make the same calls.
pub struct Predictor<'a> {
    pub(crate) gnn: Gnn<'a>,
    pub(crate) head: Box<dyn Head>,
    pub(crate) kind: LabelKind,
    listed: Vec<Split>,
    pub(crate) calibration: Option<Calibration>,
}

/// What [`Predictor::evaluate`] finds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Scores {
    /// The run's metric.
    pub metric: Metric,
    /// Its value.
    pub test: Option<f64>,
    /// The number of examples that it is of.
    pub examples: usize,
    /// The score of an answer that needs no model.
    pub baseline: Option<f64>,
    /// That answer.
    pub baseline_name: Option<String>,
    /// Any other scores, by name.
    pub scores: BTreeMap<String, f64>,
    /// The worst errors, from the worst.
    pub worst: Vec<Mistake>,
}

/// The answers for some nodes, a row each, on the host of every rank.
#[derive(Debug)]
pub struct Predictions {
    pub(crate) kind: LabelKind,
    pub(crate) outputs: Tensor,
    pub(crate) embeddings: Option<Tensor>,
    pub(crate) calibration: Option<Calibration>,
}

impl<'a> Predictor<'a> {
    /// The weights of `run`'s best epoch, for the worker's data, which may be another graph.
    pub fn open(worker: &'a Worker, run: &Run) -> Result<Self> {
        Self::with_task(worker, run, run.config().built_in_task())
    }

    /// As [`open`](Self::open), for a run that was trained [on `task`](crate::Trainer::with_task).
    pub fn with_task(worker: &'a Worker, run: &Run, task: &dyn Task) -> Result<Self> {
        run.check_applies_to(worker.data())?;
        let checkpoint = run.trained(worker.group())?;
        // Other tasks' models give embeddings, which are numbers.
        let kind =
            run.data().labels.filter(|_| task.uses_labels()).unwrap_or(LabelKind::Regression);
        let predictor = Self::build(
            worker,
            (run.config(), task),
            (kind, run.data().outputs),
            Some(&checkpoint),
        )?;
        // Only the host of rank 0 need have the run.
        let own = (worker.group().rank() == 0).then(|| run.calibration()).transpose()?.flatten();
        Ok(Self { calibration: worker.group().gather(&own)?.swap_remove(0), ..predictor })
    }

    /// A model with its initial weights, for timing.
    pub fn untrained(worker: &'a Worker, config: &Config) -> Result<Self> {
        let labels = worker.data().labels().ok_or(TrainError::Missing("labels"))?;
        Self::build(
            worker,
            (config, config.built_in_task()),
            (labels.kind(), labels.outputs()),
            None,
        )
    }

    fn build(
        worker: &'a Worker,
        (config, task): (&Config, &dyn Task),
        (kind, labels): (LabelKind, usize),
        trained: Option<&Checkpoint>,
    ) -> Result<Self> {
        config.check_for(task)?;
        let mut store = VarStore::new(Device::Cpu);
        let init = Init::new(store.root(), config.seed);
        let gnn = Gnn::new(
            worker,
            config,
            (&init, task.output(worker.data(), config, labels)),
            trained,
            None,
        )?;
        let head = task.head(&init, worker, config)?;
        store.set_device(worker.device());
        if let Some(checkpoint) = trained {
            let best = store
                .variables()
                .into_iter()
                .map(|(name, values)| NamedTensor::whole(format!("best.{name}"), values));
            checkpoint.load(&Vec::from_iter(best.chain(gnn.input.stored()?)))?;
        }
        Ok(Self { gnn, head, kind, listed: Vec::new(), calibration: None })
    }

    /// Computes in `precision`, whatever training did.
    #[must_use]
    pub fn precision(mut self, precision: Precision) -> Self {
        self.gnn.config.precision = precision;
        self.gnn.pass = self.gnn.pass.precision(precision);
        self
    }

    /// Has exact inference [store its layers in bf16](Config::bf16_layers), whatever the run says.
    #[must_use]
    pub fn bf16_layers(mut self) -> Self {
        self.gnn.config.bf16_layers = true;
        self
    }

    pub(crate) fn watch(
        &self,
        mut observe: impl FnMut(Event),
    ) -> impl FnMut(&'static str, usize, usize) -> Result<()> {
        let group = self.gnn.worker.group();
        timed_scoring(group, stalls::PREDICTING, move |event| {
            if group.rank() == 0 {
                let _stage = group.untimed();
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
        let Inferred { outputs, mut kept } = self
            .gnn
            .infer(&examples.to_vec().into(), (true, embeddings), &mut self.watch(observe))?
            .on_host(self.gnn.worker)?;
        Ok(self.predictions(outputs, kept.pop()))
    }

    pub(crate) fn predictions(&self, outputs: Tensor, embeddings: Option<Tensor>) -> Predictions {
        Predictions { kind: self.kind, outputs, embeddings, calibration: self.calibration.clone() }
    }

    /// The scores on the test split of the worker's data. See [`Run::testing_unseen`] for one that the run has not learned from.
    pub fn evaluate(&self, observe: impl FnMut(Event)) -> Result<Scores> {
        let (splits, calibration) = (self.gnn.worker.data().splits(), self.calibration.as_ref());
        let watch = &mut self.watch(observe);
        let found = self.head.test(&mut Evaluation {
            gnn: &self.gnn,
            splits,
            is_exact: true,
            watch,
            calibration,
        })?;
        Ok(Scores {
            metric: self.gnn.config.metric,
            test: found.main,
            examples: splits.nodes(Split::Test).len(),
            baseline: found.baseline.map(|(_, score)| score),
            baseline_name: found.baseline.map(|(name, _)| name.into()),
            scores: found.others,
            worst: found.breakdown.worst,
        })
    }

    fn ranker(&self, watch: Observer) -> Result<Ranker<'_>> {
        let scorer = self
            .head
            .scorer()
            .ok_or_else(|| TrainError::setting("the run's --task", "another", "link"))?;
        Ranker::new(&self.gnn, scorer, watch)
    }

    /// The score of each of `links`. After the logistic loss, it is the logit of its being real, against as many negatives.
    pub fn score_links(&self, links: &[Link], observe: impl FnMut(Event)) -> Result<Vec<f32>> {
        let watch = &mut self.watch(observe);
        self.ranker(watch)?.watched_scores(links, watch)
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
        let queries =
            Vec::from_iter(nodes.iter().map(|&source| (Link { source, ..like }, End::Destination)));
        Ok(self.complete(&queries, count, observe)?.concat())
    }

    /// For each of `queries`, the `count` best links that are not known and differ from its own only at the end that it
    /// asks for, best first. The node that it has there says of which type they are.
    pub fn complete(
        &self,
        queries: &[(Link, End)],
        count: usize,
        observe: impl FnMut(Event),
    ) -> Result<Vec<Vec<(Link, f32)>>> {
        let watch = &mut self.watch(observe);
        self.ranker(watch)?.letting_pass(&self.listed).best_links(queries, count, watch)
    }

    /// The `count` nodes with the most edges among those that could be the destination of `like`, with those numbers.
    /// They are what a run that recommends gives a user of whom it knows nothing.
    pub fn most_popular(&self, like: Link, count: usize) -> Result<Vec<(NodeId, f32)>> {
        most_popular(self.gnn.worker.data(), like, count)
    }

    /// A row for each node that could stand at `end` of `like`. The dot product of a source's and a destination's is the
    /// score of their link in that relation, so a search for the largest inner products gives the best links.
    pub fn vectors(&self, like: Link, end: End, observe: impl FnMut(Event)) -> Result<Tensor> {
        if self.head.scorer().is_some_and(|scorer| !scorer.is_dot_product()) {
            return Err(TrainError::setting(
                "the run's --score",
                "mlp",
                "another, to write --vectors",
            ));
        }
        self.ranker(&mut self.watch(observe))?.vectors(like, end)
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

    /// For `count` rows from `first`, the predictions and their [calibrated](Calibration) probabilities.
    ///
    /// A prediction is one class, a 0 or 1 for each class, or the numbers themselves, which have no
    /// probabilities.
    pub fn rows(&self, first: usize, count: usize) -> Result<(Vec<f32>, Vec<f32>)> {
        let outputs = self.outputs.f_narrow(0, first as i64, count as i64)?;
        let flat = |matrix: Tensor| nhop_torch::read_matrix(&matrix, <[f32]>::to_vec);
        let (deciding, outputs) = match &self.calibration {
            Some(fitted) => (fitted.deciding(&outputs)?, fitted.logits(&outputs)?),
            None => (outputs.shallow_clone(), outputs),
        };
        let (columns, values) = (outputs.size()[1] as usize, flat(deciding)?);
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
