//! A model with its input and its task: what training and predicting have in common.

use std::cell::{OnceCell, RefCell};

use nhop_graph::{Array, Graph, NodeId};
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
    /// The examples that were last scored from samples, how those were drawn, and their loader.
    pub scoring: RefCell<Option<(Array<NodeId>, Sampling, Loader<'a>)>>,
    /// The graph that each layer reads in exact inference.
    pub graphs: OnceCell<Vec<Graph>>,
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
        let (config, scoring, graphs) = (config.clone(), RefCell::default(), OnceCell::new());
        Ok((Self { worker, config, input, model, outputs, scorer, pass, scoring, graphs }, store))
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
        let mut loader = Loader::new(self.worker, schedule, sampling, inputs)?.of(examples)?;
        loader.nonzeros = self.input.nonzeros().cloned();
        Ok(loader)
    }

    /// The model's output for a completed batch, and the rows of learned tables that went into it.
    pub fn forward(&self, parts: &Parts, training: bool) -> Result<(Tensor, Vec<Lookup>)> {
        let pass =
            if training { self.pass.clone().with_key(&parts.key)? } else { self.pass.clone() };
        // Ranks can exchange the gradients of their tables on the device only if they have as many rows.
        let is_alone = !(training && self.input.has_tables()) || self.worker.group().size() == 1;
        let on_device = parts.on_device.filter(|known| {
            let is_counted = known.nonzeros.is_some() || self.input.nonzeros().is_none();
            self.input.is_on_device() && is_counted && (is_alone || known.is_in_lockstep)
        });
        let (x, lookups) = match (&parts.features, on_device) {
            (Some(features), _) => (features.shallow_clone(), Vec::new()),
            // SAFETY: the nodes come from a sampler, and their nonzeros have been counted if they have any.
            (None, Some(known)) => unsafe {
                self.input.rows_on_device(&pass, &parts.nodes, known.nonzeros.unwrap_or(0))?
            },
            _ if self.input.is_loaded() => {
                return Err(TrainError::Missing("features in this loader's batches"));
            }
            _ => {
                let nodes = Vec::<i32>::try_from(&parts.nodes.f_to_device(Device::Cpu)?)?;
                self.input.rows(&pass, bytemuck::cast_slice(&nodes))?
            }
        };
        Ok((self.model.forward(&pass, &parts.blocks, &x)?.f_to_kind(Kind::Float)?, lookups))
    }
}
