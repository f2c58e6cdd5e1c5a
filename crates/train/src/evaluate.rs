//! Scoring a model, with every rank taking its share of the examples.

use std::collections::BTreeMap;

use nhop_graph::{Array, NodeId, Split};
use nhop_torch::tch::{self, Kind, Tensor};

use crate::inference::{Inferred, graphs_seen, infer};
use crate::learner::Learner;
use crate::metrics::DeviceAnswers;
use crate::progress::{INFERENCE, Observer};
use crate::schedule::share;
use crate::task::{Ranker, link_scores, popularity_roc_auc, probe};
use crate::{Breakdown, Metric, Result, Schedule, TaskKind, TrainError, Trainer, metrics};

/// Above this many edges, exact inference after every epoch would take longer than training.
const LARGE_GRAPH: usize = 5_000_000;
const POPULARITY: &str = "popularity";

#[derive(Default)]
pub(crate) struct TestScores {
    pub main: Option<f64>,
    /// For links, all their scores and the probe's, by name.
    pub others: BTreeMap<String, f64>,
    pub breakdown: Breakdown,
    pub positive: Option<String>,
    pub baseline: Option<(&'static str, f64)>,
    /// The links that are left out for that reason.
    pub without_negatives: usize,
}

impl Learner<'_> {
    /// The outputs for the nodes or graphs `examples`, on the host. They are exact if that is asked for, the
    /// model is a [`Network`](nhop_models::Network), and no `eval_fanouts` are set or embeddings are wanted.
    /// Otherwise they are from samples that are the same each time.
    pub fn outputs(
        &self,
        examples: &Array<NodeId>,
        how: (bool, bool),
        watch: Observer,
    ) -> Result<Inferred> {
        self.outputs_where_made(examples, how, watch)?.on_host(self.worker)
    }

    /// As [`outputs`](Self::outputs), but perhaps on the GPU.
    fn outputs_where_made(
        &self,
        examples: &Array<NodeId>,
        (exact, embeddings): (bool, bool),
        watch: Observer,
    ) -> Result<Inferred> {
        let exact = exact && (embeddings || self.config.eval_fanouts.is_empty());
        let Some(network) = self.model.as_network().filter(|_| exact) else {
            return Ok(Inferred {
                outputs: self.sampled_outputs(examples, exact, watch)?,
                embeddings: None,
            });
        };
        let made = self
            .graphs
            .get()
            .is_none()
            .then(|| graphs_seen(self.worker.data().graph(), &self.config));
        let made = made.transpose()?;
        let model =
            (&self.input, network, &self.graphs.get_or_init(|| made.unwrap_or_default())[..]);
        infer(self.worker, model, &self.config, examples, embeddings, &mut |done, total| {
            watch(INFERENCE, done, total)
        })
    }

    fn sampled_outputs(
        &self,
        examples: &Array<NodeId>,
        exact: bool,
        watch: Observer,
    ) -> Result<Tensor> {
        let (group, _no_grad) = (self.worker.group(), tch::no_grad_guard());
        // No larger than a training batch, for which memory was planned.
        let batch_size =
            self.config.batch_size.min(self.config.eval_batch_size.saturating_mul(group.size()));
        let schedule = Schedule::in_order(examples, batch_size, self.config.seed).with_one_key();
        let steps = 0..schedule.steps_per_epoch();
        let mut outputs = Tensor::f_zeros(
            [examples.len() as i64, self.outputs as i64],
            (Kind::Float, self.worker.device()),
        )?;
        group.finish_gpu_sums()?;
        // A loader on a GPU has buffers and trial batches behind it, and validation comes every epoch.
        let sampling = self.config.eval_sampling(exact);
        let known = self
            .scoring
            .take()
            .filter(|(scored, how, _)| **scored == **examples && *how == sampling);
        let new = || self.loader(schedule, sampling.clone(), false);
        let loader = known.map_or_else(new, |(.., loader)| Ok(loader))?;
        for (step, batch) in loader.batches(steps)?.enumerate() {
            let (batch, first) = (batch?, step * batch_size);
            let own = share(batch.global_seeds.len(), group.rank(), group.size());
            let computed =
                self.forward(&batch.complete()?, false)?.0.f_narrow(0, 0, own.len() as i64)?;
            outputs
                .f_narrow(0, (first + own.start) as i64, own.len() as i64)?
                .f_copy_(&computed)?;
            watch(INFERENCE, first + batch.global_seeds.len(), examples.len())?;
        }
        self.scoring.replace(Some((examples.clone(), sampling, loader)));
        self.worker.collectives().sum(&mut outputs)?;
        Ok(outputs)
    }

    /// Computes every node's embedding, to score links with.
    pub fn ranker(&self, watch: Observer) -> Result<Ranker<'_>> {
        let scorer = self
            .scorer
            .as_ref()
            .ok_or_else(|| TrainError::setting("the run's --task", "another", "link"))?;
        let nodes = Vec::from_iter(self.worker.data().graph().nodes()).into();
        Ok(Ranker::new(self.worker, scorer, self.outputs(&nodes, (true, false), watch)?.outputs))
    }
}

impl Trainer<'_> {
    /// The configured metric on the nodes or graphs `examples`, which must be labelled; `None` where it
    /// is undefined.
    ///
    /// A [`Network`](nhop_models::Network) is evaluated exactly, over all neighbours, unless
    /// [`eval_fanouts`](crate::Config::eval_fanouts) are set. Any other model is given samples, drawn as
    /// for training but the same each time.
    pub fn evaluate(&self, examples: &Array<NodeId>) -> Result<Option<f64>> {
        self.score_examples(examples, true, &mut |_, _, _| Ok(()))
    }

    /// The model's output for every node. For links that is its embedding, and for walks a vector for each relation.
    pub fn vectors(&self) -> Result<Tensor> {
        self.watched_vectors(&mut |_, _, _| Ok(()))
    }

    fn watched_vectors(&self, watch: Observer) -> Result<Tensor> {
        let (nodes, config) =
            (Vec::from_iter(self.worker.data().graph().nodes()).into(), &self.learner.config);
        let outputs = self.learner.outputs(&nodes, (true, false), watch)?.outputs;
        let contexts = if config.task == TaskKind::Walk { config.hidden } else { 0 };
        Ok(outputs.f_narrow(1, 0, (self.learner.outputs - contexts) as i64)?.f_contiguous()?)
    }

    /// Whether validation between epochs gives the score that is reported at the end, rather than a cheaper one.
    pub(crate) fn validates_exactly(&self) -> bool {
        let data = self.worker.data();
        data.graph().edge_count() <= LARGE_GRAPH
            || data.is_inductive()
            || !self.learner.config.eval_fanouts.is_empty()
            || !self.learner.config.task.has_labels()
    }

    pub(crate) fn score(&self, split: Split, exact: bool, watch: Observer) -> Result<Option<f64>> {
        let config = &self.learner.config;
        match config.task {
            TaskKind::Link | TaskKind::Walk if self.worker.data().links(split).is_empty() => {
                Ok(None)
            }
            TaskKind::Link => {
                Ok(self.learner.ranker(watch)?.metrics(split, &[config.metric], config, watch)?[0])
            }
            TaskKind::Walk => {
                let data = self.worker.data();
                Ok(link_scores(
                    data,
                    &self.watched_vectors(watch)?,
                    data.graph().relation_count(),
                    split,
                )?
                .map(|scores| scores[0]))
            }
            _ => self.score_examples(self.splits.nodes(split), exact, watch),
        }
    }

    pub(crate) fn test_scores(&self, watch: Observer) -> Result<TestScores> {
        let config = &self.learner.config;
        if config.task.has_labels() {
            let test = self.splits.nodes(Split::Test);
            return self.judge(test, [true, true], watch);
        }
        if config.task == TaskKind::Walk {
            return Ok(TestScores {
                main: self.score(Split::Test, true, watch)?,
                baseline: popularity_roc_auc(self.worker.data())?.map(|score| (POPULARITY, score)),
                ..TestScores::default()
            });
        }
        let (ranker, metrics) = (
            self.learner.ranker(watch)?,
            [config.metric, Metric::RocAuc, Metric::Mrr, Metric::Hits],
        );
        let scores = ranker.metrics(Split::Test, &metrics, config, watch)?;
        let probed = if config.no_score {
            [None; 2]
        } else {
            probe(self.worker.data(), ranker.embeddings(), watch)?
        };
        let names = [
            "roc_auc".into(),
            "mrr".into(),
            format!("hits@{}", config.hits_k),
            "probe_valid".into(),
            "probe".into(),
        ];
        let all = scores[1..].iter().copied().chain(probed.map(|scores| Some(scores?[0])));
        let others =
            names.into_iter().zip(all).filter_map(|(name, score)| Some((name, score?))).collect();
        let without_negatives = ranker.links_without_negatives(Split::Test)?;
        let baseline =
            ranker.by_popularity()?.metrics(Split::Test, &metrics[..1], config, watch)?[0];
        let baseline = baseline.map(|score| (POPULARITY, score));
        Ok(TestScores {
            main: scores[0],
            others,
            baseline,
            without_negatives,
            ..TestScores::default()
        })
    }

    fn score_examples(
        &self,
        examples: &Array<NodeId>,
        exact: bool,
        watch: Observer,
    ) -> Result<Option<f64>> {
        Ok(self.judge(examples, [exact, false], watch)?.main)
    }

    /// The score of `examples`, and `with_breakdown` their results by class and the baseline.
    fn judge(
        &self,
        examples: &Array<NodeId>,
        [exact, with_breakdown]: [bool; 2],
        watch: Observer,
    ) -> Result<TestScores> {
        let labels = self.worker.data().labels().filter(|_| self.learner.config.task.has_labels());
        let labels = labels.ok_or(TrainError::Missing("labels that this task predicts"))?;
        if !examples.iter().all(|&own| own.index() < labels.rows() && labels.is_labelled(own)) {
            return Err(TrainError::Missing("label for an example that is to be scored"));
        }
        if examples.is_empty() {
            return Ok(TestScores::default());
        }
        let (worker, metric) = (self.worker, self.learner.config.metric);
        let positive = self.learner.config.positive_class(labels)?;
        let outputs = self.learner.outputs_where_made(examples, (exact, false), watch)?.outputs;
        let (main, breakdown) = if worker.gpu().is_some() && outputs.device() == worker.device() {
            let targets = Vec::from_iter(examples.iter().flat_map(|&own| labels.row(own)).copied());
            let targets = worker
                .upload(Tensor::f_from_slice(&targets)?.f_view([examples.len() as i64, -1])?)?;
            let answers = DeviceAnswers {
                labels,
                positive,
                outputs: outputs.f_to_kind(Kind::Float)?,
                targets,
            };
            worker.group().finish_gpu_sums()?;
            (answers.score(metric)?, with_breakdown.then(|| answers.breakdown()).transpose()?)
        } else {
            nhop_torch::read_matrix(&outputs, |outputs| {
                let breakdown =
                    with_breakdown.then(|| metrics::breakdown(labels, examples, outputs));
                (metric.score((labels, positive), examples, outputs), breakdown)
            })?
        };
        let parts = [&self.splits.nodes(Split::Train)[..], examples];
        Ok(TestScores {
            main,
            breakdown: breakdown.unwrap_or_default(),
            positive: positive.map(|class| labels.name(class)),
            baseline: with_breakdown
                .then(|| metrics::baseline(metric, (labels, positive), parts))
                .flatten(),
            ..TestScores::default()
        })
    }
}
