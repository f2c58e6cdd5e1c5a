//! A model with its input: what training and predicting have in common.

use std::cell::{OnceCell, RefCell};

use nhop_graph::{Array, Graph, NodeId};
use nhop_models::{Init, Model, Pass, Precision};
use nhop_sampler::Sampling;
use nhop_torch::tch::{self, Device, Kind, Tensor};

use crate::architecture::{self, ModelSpec, Output};
use crate::checkpoint::Checkpoint;
use crate::data::input::{Input, Lookup};
use crate::infer::{Inferred, graphs_seen, infer};
use crate::progress::{INFERENCE, Observer};
use crate::runtime::share;
use crate::{
    Batch, BatchTensors, Config, Examples, Inputs, Loader, Result, Schedule, TrainError, Worker,
};

/// Makes a model from the widths of its input and its output.
pub(crate) type BuildModel<'a, 'b> =
    Box<dyn FnOnce(&Init, usize, usize) -> Result<Box<dyn Model + 'a>> + 'b>;

pub(crate) struct Gnn<'a> {
    pub worker: &'a Worker,
    pub config: Config,
    pub input: Input<'a>,
    pub model: Box<dyn Model + 'a>,
    pub output: Output,
    pub pass: Pass,
    /// The examples that were last scored from samples, how those were drawn, and their loader.
    scoring: RefCell<Option<(Array<NodeId>, Sampling, Loader<'a>)>>,
    /// The graph that each layer reads in exact inference.
    graphs: OnceCell<Vec<Graph>>,
}

impl<'a> Gnn<'a> {
    /// The model that `build` makes, or else the built-in one. With `trained`, it is about to be loaded from there.
    pub fn new(
        worker: &'a Worker,
        config: &Config,
        (init, output): (&Init, Output),
        trained: Option<&Checkpoint>,
        build: Option<BuildModel<'a, '_>>,
    ) -> Result<Self> {
        tch::manual_seed(config.seed as i64);
        let (data, input) = (worker.data(), Input::new(worker, config, (init, output), trained)?);
        let model = match build {
            Some(build) => build(init, input.width, output.width)?,
            None => {
                // The built-in models' f32 kernels have their own threads; libtorch's would spin beside them.
                if config.precision != Precision::Bf16 || worker.gpu().is_some() {
                    tch::set_num_threads(1);
                }
                let spec =
                    ModelSpec { config, graph: data.graph(), init, inputs: input.width, output };
                architecture::of(config.model).model(&spec)?
            }
        };
        let pass = worker.pass_over(data.training_graph(), &*model, config)?;
        let (config, scoring, graphs) = (config.clone(), RefCell::default(), OnceCell::new());
        Ok(Self { worker, config, input, model, output, pass, scoring, graphs })
    }

    /// A loader of batches in the form that the model reads.
    pub fn loader(
        &self,
        schedule: Schedule,
        sampling: Sampling,
        examples: Examples,
    ) -> Result<Loader<'a>> {
        let is_in_place = self.model.reads_table_in_place(self.worker.device())
            && (self.worker.gpu().is_some() || self.model.may_read_shared_memory());
        let inputs = match (self.input.is_loaded(), is_in_place) {
            (false, _) => Inputs::None,
            (true, true) => Inputs::InPlace,
            (true, false) => Inputs::Gathered,
        };
        let mut loader = Loader::new(self.worker, schedule, sampling, inputs)?.of(examples);
        loader.nonzeros = self.input.nonzeros().cloned();
        Ok(loader)
    }

    /// The tensors of `batch`, without padding, as the model may have them.
    pub fn tensors(&self, batch: &Batch) -> Result<BatchTensors> {
        if self.model.may_read_shared_memory() { batch.shared_tensors() } else { batch.tensors() }
    }

    /// The model's output for a batch, and the rows of learned tables that went into it.
    pub fn forward(&self, batch: &BatchTensors, training: bool) -> Result<(Tensor, Vec<Lookup>)> {
        let pass = if training { batch.training_pass(&self.pass)? } else { self.pass.clone() };
        // Ranks can exchange the gradients of their tables on the device only if they have as many rows.
        let is_alone = !(training && self.input.has_tables()) || self.worker.group().size() == 1;
        let on_device = batch.on_device.filter(|known| {
            let is_counted = known.nonzeros.is_some() || self.input.nonzeros().is_none();
            self.input.is_on_device() && is_counted && (is_alone || known.is_in_lockstep)
        });
        let (x, lookups) = match (&batch.features, on_device) {
            (Some(features), _) => (features.shallow_clone(), Vec::new()),
            // SAFETY: the nodes come from a sampler, and their nonzeros have been counted if they have any.
            (None, Some(known)) => unsafe {
                self.input.rows_on_device(&pass, &batch.nodes, known.nonzeros.unwrap_or(0))?
            },
            _ if self.input.is_loaded() => {
                return Err(TrainError::Missing("features in this loader's batches"));
            }
            _ => {
                let nodes = Vec::<i32>::try_from(&batch.nodes.f_to_device(Device::Cpu)?)?;
                self.input.rows(&pass, bytemuck::cast_slice(&nodes))?
            }
        };
        Ok((self.model.forward(&pass, &batch.blocks, &x)?.f_to_kind(Kind::Float)?, lookups))
    }

    /// The outputs for the nodes or graphs `examples`, on the host or the GPU. They are exact if that is asked for, the
    /// model is a [`Network`](nhop_models::Network), and no `eval_fanouts` are set or embeddings are wanted.
    /// Otherwise they are from samples that are the same each time.
    pub fn infer(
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
        let new = self
            .graphs
            .get()
            .is_none()
            .then(|| graphs_seen(self.worker.data().graph(), &self.config));
        let new = new.transpose()?;
        let model =
            (&self.input, network, &self.graphs.get_or_init(|| new.unwrap_or_default())[..]);
        infer(self.worker, model, &self.config, examples, embeddings, &mut |done, total| {
            watch(INFERENCE, done, total)
        })
    }

    /// The exact output for every node, on the host.
    pub fn outputs_of_all(&self, watch: Observer) -> Result<Tensor> {
        let nodes = Vec::from_iter(self.worker.data().graph().nodes()).into();
        Ok(self.infer(&nodes, (true, false), watch)?.on_host(self.worker)?.outputs)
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
        let shape = [examples.len() as i64, self.output.width as i64];
        let mut outputs = Tensor::f_zeros(shape, (Kind::Float, self.worker.device()))?;
        group.finish_gpu_sums()?;
        // A loader on a GPU has buffers and trial batches behind it, and validation comes every epoch.
        let sampling = self.config.eval_sampling(exact && self.output.is_per_graph);
        let known = self
            .scoring
            .take()
            .filter(|(scored, how, _)| **scored == **examples && *how == sampling);
        let kind = if self.output.is_per_graph { Examples::graphs() } else { Examples::nodes() };
        let loader = known.map_or_else(
            || self.loader(schedule, sampling.clone(), kind),
            |(.., loader)| Ok(loader),
        )?;
        for (step, batch) in loader.batches(steps)?.enumerate() {
            let (batch, first) = (batch?, step * batch_size);
            let rows = share(batch.examples().len(), group.rank(), group.size());
            let computed =
                self.forward(&self.tensors(&batch)?, false)?.0.f_narrow(0, 0, rows.len() as i64)?;
            outputs
                .f_narrow(0, (first + rows.start) as i64, rows.len() as i64)?
                .f_copy_(&computed)?;
            watch(INFERENCE, first + batch.examples().len(), examples.len())?;
        }
        self.scoring.replace(Some((examples.clone(), sampling, loader)));
        self.worker.collectives().sum(&mut outputs)?;
        Ok(outputs)
    }
}
