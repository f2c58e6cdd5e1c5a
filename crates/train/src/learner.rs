//! A model with its input and its task: what training and predicting have in common.

use nhop_models::{Init, Model, Pass, Scorer};
use nhop_sampler::Sampling;
use nhop_torch::tch::nn::VarStore;
use nhop_torch::tch::{self, Device, Kind, Tensor};

use crate::input::{Input, Lookup};
use crate::loader::Parts;
use crate::run::Checkpoint;
use crate::task::Examples;
use crate::{Config, Inputs, Loader, Result, Schedule, TaskKind, TrainError, Worker};

pub(crate) struct Learner<'a> {
    pub worker: &'a Worker,
    pub config: Config,
    pub input: Input<'a>,
    pub model: Box<dyn Model + 'a>,
    /// The width of the model's output, which for links is a node's embedding.
    pub outputs: usize,
    pub scorer: Option<Scorer>,
    pub pass: Pass,
}

impl<'a> Learner<'a> {
    /// The model that `build(init, features, outputs)` makes, and all its variables, on the CPU.
    pub fn new(
        worker: &'a Worker,
        config: &Config,
        (labels, trained): (usize, Option<&Checkpoint>),
        build: impl FnOnce(&Init, usize, usize) -> Result<Box<dyn Model + 'a>>,
    ) -> Result<(Self, VarStore)> {
        config.check()?;
        tch::manual_seed(config.seed as i64);
        let (store, data, is_link) =
            (VarStore::new(Device::Cpu), worker.data(), config.task == TaskKind::Link);
        let init = Init::new(store.root(), config.seed);
        let outputs = match config.task {
            TaskKind::Link => config.hidden,
            TaskKind::Walk => (data.graph().relation_count() + 1) * config.hidden,
            _ => labels,
        };
        let input = Input::new(worker, config, (&init, outputs), trained)?;
        let model = build(&init, input.width, outputs)?;
        let scorer = is_link.then(|| {
            Scorer::new(
                &init.sub("scorer"),
                config.score,
                outputs,
                data.graph().forward_relations(),
            )
        });
        let (scorer, pass) =
            (scorer.transpose()?, worker.pass_over(data.training_graph(), &*model, config)?);
        Ok((Self { worker, config: config.clone(), input, model, outputs, scorer, pass }, store))
    }

    /// A loader of batches in the form that the model reads. Unless it is `for_training`, the examples
    /// of a task without labels are nodes.
    pub fn loader(
        &self,
        schedule: Schedule,
        sampling: Sampling,
        for_training: bool,
    ) -> Result<Loader<'a>> {
        let inputs =
            match (self.input.is_loaded(), self.model.reads_table_in_place(self.worker.device())) {
                (false, _) => Inputs::None,
                (true, true) => Inputs::InPlace,
                (true, false) => Inputs::Gathered,
            };
        let examples = if for_training || self.config.task.has_labels() {
            Examples::new(&self.config)
        } else {
            Examples::Nodes
        };
        Loader::new(self.worker, schedule, sampling, inputs)?.of(examples)
    }

    /// The model's output for a completed batch, and the rows of learned tables that went into it.
    pub fn forward(&self, parts: &Parts, training: bool) -> Result<(Tensor, Vec<Lookup>)> {
        let pass =
            if training { self.pass.clone().with_key(&parts.key)? } else { self.pass.clone() };
        let (x, lookups) = match &parts.features {
            Some(features) => (features.shallow_clone(), Vec::new()),
            None if self.input.is_loaded() => {
                return Err(TrainError::Missing("features in this loader's batches"));
            }
            None => {
                let nodes = Vec::<i32>::try_from(&parts.nodes.f_to_device(Device::Cpu)?)?;
                self.input.rows(&pass, bytemuck::cast_slice(&nodes))?
            }
        };
        Ok((self.model.forward(&pass, &parts.blocks, &x)?.f_to_kind(Kind::Float)?, lookups))
    }
}
