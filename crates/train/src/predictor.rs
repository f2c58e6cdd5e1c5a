//! From a trained model to answers.

use nhop_graph::{LabelKind, NodeId};
use nhop_models::{Init, Network, Precision};
use nhop_torch::tch::nn::VarStore;
use nhop_torch::tch::{Device, Tensor};

use crate::inference::{Inferred, infer};
use crate::input::Input;
use crate::run::{Checkpoint, Stored};
use crate::{Config, Event, Result, Run, TrainError, Worker, metrics, network};

/// A built-in model that predicts exactly, over all neighbours. All ranks must make the same calls.
#[derive(Debug)]
pub struct Predictor<'a> {
    worker: &'a Worker,
    config: Config,
    input: Input<'a>,
    network: Network,
    kind: LabelKind,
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
        let untrained = || {
            TrainError::run(
                run.path(),
                "has not finished an epoch; continue it with `nhop train --resume`",
            )
        };
        let checkpoint = run
            .checkpoint()?
            .filter(|checkpoint| checkpoint.position.best_epoch > 0)
            .ok_or_else(untrained)?;
        let kind = run.data().labels.ok_or_else(untrained)?;
        Self::build(worker, run.config().clone(), (kind, run.data().outputs), Some(&checkpoint))
    }

    /// A model with its initial weights, for timing.
    pub fn untrained(worker: &'a Worker, config: &Config) -> Result<Self> {
        let labels = worker.data().labels().ok_or(TrainError::Missing("labels"))?;
        Self::build(worker, config.clone(), (labels.kind(), labels.outputs()), None)
    }

    fn build(
        worker: &'a Worker,
        config: Config,
        (kind, outputs): (LabelKind, usize),
        trained: Option<&Checkpoint>,
    ) -> Result<Self> {
        config.check()?;
        let mut store = VarStore::new(Device::Cpu);
        let init = Init::new(store.root(), config.seed);
        let input = Input::new(worker, &config, (&init, outputs), trained)?;
        let network = network::build(worker, &config, &init, input.width, outputs)?;
        store.set_device(worker.device());
        if let Some(checkpoint) = trained {
            let best = store
                .variables()
                .into_iter()
                .map(|(name, values)| Stored::whole(format!("best.{name}"), values));
            checkpoint.load(&Vec::from_iter(best.chain(input.stored()?)))?;
        }
        Ok(Self { worker, config, input, network, kind })
    }

    /// Computes in `precision`, whatever training did.
    #[must_use]
    pub fn precision(mut self, precision: Precision) -> Self {
        self.config.precision = precision;
        self
    }

    /// The answers for `nodes`, with each one's input to the last layer if `embeddings` is set.
    pub fn predict(
        &self,
        nodes: &[NodeId],
        embeddings: bool,
        mut observe: impl FnMut(Event),
    ) -> Result<Predictions> {
        let mut watch = |done, total| {
            if self.worker.group().rank() == 0 {
                observe(Event::Inference { done, total });
            }
            Ok(())
        };
        let Inferred { outputs, embeddings } = infer(
            self.worker,
            (&self.input, &self.network),
            &self.config,
            nodes,
            embeddings,
            &mut watch,
        )?;
        Ok(Predictions { kind: self.kind, outputs, embeddings })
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
