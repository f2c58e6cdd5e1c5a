//! A model with its input: what training and predicting have in common.

mod known;
mod means;

use std::cell::{OnceCell, RefCell};

use nhop_graph::{Array, Graph, NodeId};
use nhop_models::{Block, Init, Model, Network, Pass, Precision};
use nhop_sampler::{Fanout, Sampling};
use nhop_torch::tch::{self, Device, Kind, Tensor};

use crate::architecture::{self, ModelSpec, Output};
use crate::checkpoint::Checkpoint;
use crate::data::edges::EdgeValues;
use crate::data::input::{Input, Lookup};
use crate::data::whole_graph::WholeGraph;
use crate::infer::{Clusters, Inferred, Keep, Subject, graphs_seen, infer};
use crate::progress::{INFERENCE, Observer};
use crate::runtime::{share, threads};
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
    /// Those of the training graph, once a loader samples from it.
    edges: OnceCell<EdgeValues>,
    /// Set if training computes all nodes in each step.
    whole: Option<WholeGraph>,
    clusters: Clusters,
    /// Whether the first layer's means can be computed once, and those means.
    has_fixed_means: bool,
    means: OnceCell<Tensor>,
    /// Nodes in order and their exact outputs, while the weights stay as they are.
    known: RefCell<Option<(Vec<NodeId>, Tensor)>>,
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
        let has_fixed_means = build.is_none()
            && config.has_fixed_means(data)
            && input.is_loaded()
            && worker.pipeline.is_empty();
        let model = match build {
            Some(build) => build(init, input.width, output.width)?,
            None => {
                // The built-in models' f32 kernels have their own threads; libtorch's would spin beside them.
                if config.precision != Precision::Bf16 || worker.gpu().is_some() {
                    tch::set_num_threads(1);
                }
                let (graph, relations) = (data.graph(), architecture::relation_count(data));
                let spec =
                    ModelSpec { config, graph, relations, init, inputs: input.width, output };
                architecture::of(config.model).model(&spec)?
            }
        };
        let pass = worker.pass_over(data.training_graph(), &*model, config)?;
        let (config, scoring, graphs) = (config.clone(), RefCell::default(), OnceCell::new());
        Ok(Self {
            worker,
            config,
            input,
            model,
            output,
            pass,
            scoring,
            graphs,
            edges: OnceCell::new(),
            whole: None,
            clusters: Clusters::default(),
            has_fixed_means,
            means: OnceCell::new(),
            known: RefCell::default(),
        })
    }

    /// Has each training step compute all nodes.
    pub fn training_whole(self) -> Result<Self> {
        let graphs = graphs_seen(self.worker.data().training_graph(), &self.config)?;
        let whole = Some(WholeGraph::new(self.worker, &graphs[0], &self.config, &self.input)?);
        Ok(Self { whole, ..self })
    }

    /// The rows that libtorch's operators may meet in a training step on `batch`: those of the first layer's output.
    pub fn rows_in_step(&self, batch: &BatchTensors) -> usize {
        match self.whole {
            Some(_) => self.worker.data().graph().node_count(),
            // Nothing as large as the trees goes through libtorch, whose threads would only spin.
            None if self.config.is_timed() && self.config.precision != Precision::Bf16 => 0,
            None => batch.blocks.first().map_or(0, Block::destination_count),
        }
    }

    /// As [`loader`](Self::loader), for training. Where that computes all nodes, a batch is only its seeds.
    pub fn training_loader(
        &self,
        schedule: Schedule,
        sampling: Sampling,
        examples: Examples,
    ) -> Result<Loader<'a>> {
        match self.whole {
            Some(_) => Ok(Loader::new(
                self.worker,
                schedule,
                Sampling::new([Fanout::AtMost(0)]),
                Inputs::None,
            )?
            .of(examples)),
            None => self.loader(schedule, sampling, examples),
        }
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
        let graph = self.worker.data().training_graph();
        let new = self
            .edges
            .get()
            .is_none()
            .then(|| EdgeValues::of_graph(self.worker, graph, &self.config));
        new.transpose()?.into_iter().for_each(|edges| drop(self.edges.set(edges)));
        let sampling = if EdgeValues::count(graph, &self.config) > 0 {
            sampling.edge_ids(true)
        } else {
            sampling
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
        if let Some((whole, seeds)) =
            self.whole.as_ref().filter(|_| training).zip(batch.blocks.last())
        {
            let all = whole.batch(&batch.key, batch.on_device.is_some());
            let (outputs, lookups) = self.compute(&pass.alone(), &all, &all.blocks)?;
            return Ok((seeds.of_destinations(&outputs)?, lookups));
        }
        if let Some(means) = self.means.get()
            && let Some((first, rest)) =
                batch.blocks.split_first().filter(|(first, _)| first.is_edgeless())
        {
            return self.compute(
                &pass,
                batch,
                &[&[first.clone().with_neighbor_means(means)?], rest].concat(),
            );
        }
        let Some(edges) = self.edges.get().filter(|edges| !edges.is_empty()) else {
            return self.compute(&pass, batch, &batch.blocks);
        };
        // A block that gathers nodes into graphs has no edges of the graph.
        let (layers, rest) =
            batch.blocks.split_at(self.config.fanouts.len().min(batch.blocks.len()));
        let blocks =
            layers.iter().map(|block| edges.give_by_id(block)).chain(rest.iter().cloned().map(Ok));
        self.compute(&pass, batch, &blocks.collect::<Result<Vec<_>>>()?)
    }

    /// As [`forward`](Self::forward), over `blocks` in place of the batch's own.
    fn compute(
        &self,
        pass: &Pass,
        batch: &BatchTensors,
        blocks: &[Block],
    ) -> Result<(Tensor, Vec<Lookup>)> {
        let training = pass.is_training();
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
                self.input.rows_on_device(pass, &batch.nodes, known.nonzeros.unwrap_or(0))?
            },
            _ if self.input.is_loaded() => {
                return Err(TrainError::Missing("features in this loader's batches"));
            }
            _ => {
                let nodes = Vec::<i32>::try_from(&batch.nodes.f_to_device(Device::Cpu)?)?;
                self.input.rows(pass, bytemuck::cast_slice(&nodes))?
            }
        };
        Ok((self.model.forward(pass, blocks, &x)?.f_to_kind(Kind::Float)?, lookups))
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
        if let Some(whole) = self.whole.as_ref().filter(|_| exact && !embeddings) {
            if self.worker.gpu().is_none() {
                threads::suit(
                    self.worker.threads(),
                    self.worker.data().graph().node_count() * self.config.hidden,
                );
            }
            let (all, _no_grad) =
                (whole.batch(&Tensor::new(), self.worker.gpu().is_some()), tch::no_grad_guard());
            let outputs = self.compute(&self.pass.clone().alone(), &all, &all.blocks)?.0;
            let outputs =
                outputs.f_index_select(0, &self.worker.indices(bytemuck::cast_slice(examples))?)?;
            return watch(INFERENCE, 1, 1).map(|()| Inferred { outputs, kept: Vec::new() });
        }
        let Some(network) = self.model.as_network().filter(|_| exact) else {
            let kind = match self.output {
                Output { is_per_graph: true, .. } => Examples::graphs(),
                Output { in_time: Some(_), .. } => Examples::in_time(&self.config),
                _ => Examples::nodes(),
            };
            return Ok(Inferred {
                outputs: self.sampled_outputs((examples, &kind, 1), exact, watch)?,
                kept: Vec::new(),
            });
        };
        if !embeddings && let Some(outputs) = self.recall(examples)? {
            return Ok(Inferred { outputs, kept: Vec::new() });
        }
        self.exactly(network, examples, if embeddings { Keep::Last } else { Keep::None }, watch)
    }

    fn exactly(
        &self,
        network: &Network,
        nodes: &[NodeId],
        keep: Keep,
        watch: Observer,
    ) -> Result<Inferred> {
        let new = self
            .graphs
            .get()
            .is_none()
            .then(|| graphs_seen(self.worker.data().graph(), &self.config));
        let new = new.transpose()?;
        let graphs = self.graphs.get_or_init(|| new.unwrap_or_default());
        let subject = Subject {
            input: &self.input,
            network,
            graphs,
            clusters: &self.clusters,
            means: self.means.get(),
        };
        infer(self.worker, subject, &self.config, nodes, keep, &mut |done, total| {
            watch(INFERENCE, done, total)
        })
    }

    /// The exact output for every node, on the host.
    pub fn outputs_of_all(&self, watch: Observer) -> Result<Tensor> {
        let nodes = Vec::from_iter(self.worker.data().graph().nodes()).into();
        Ok(self.infer(&nodes, (true, false), watch)?.on_host(self.worker)?.outputs)
    }

    /// The same of each layer, input layer first.
    pub fn layers_of_all(&self, watch: Observer) -> Result<Vec<Tensor>> {
        let network =
            self.model.as_network().ok_or(TrainError::Missing("model of plain layers"))?;
        let nodes = Vec::from_iter(self.worker.data().graph().nodes());
        let Inferred { outputs, mut kept } = self.exactly(network, &nodes, Keep::Hidden, watch)?;
        kept.push(outputs);
        Ok(kept)
    }

    /// A row for each of `examples`, which are of `kind`. It holds the outputs for `each` of its seeds or pairs.
    pub fn sampled_outputs(
        &self,
        (examples, kind, each): (&Array<NodeId>, &Examples, usize),
        exact: bool,
        watch: Observer,
    ) -> Result<Tensor> {
        let (group, _no_grad) = (self.worker.group(), tch::no_grad_guard());
        // No larger than a training batch, for which memory was planned.
        let batch_size =
            self.config.batch_size.min(self.config.eval_batch_size.saturating_mul(group.size()));
        let batch_size = batch_size.div_ceil(each.div_ceil(1 + self.config.negatives));
        let schedule = Schedule::in_order(examples, batch_size, self.config.seed).with_one_key();
        let steps = 0..schedule.steps_per_epoch();
        let shape = [examples.len() as i64, (each * self.output.width) as i64];
        let mut outputs = Tensor::f_zeros(shape, (Kind::Float, self.worker.device()))?;
        group.finish_gpu_sums()?;
        // A loader on a GPU has buffers and trial batches behind it, and validation comes every epoch.
        let sampling = match self.means.get() {
            Some(_) => self.sampling(),
            None => self.config.eval_sampling(exact && self.output.is_per_graph),
        };
        let known = self
            .scoring
            .take()
            .filter(|(scored, how, _)| **scored == **examples && *how == sampling);
        let loader = known.map_or_else(
            || self.loader(schedule, sampling.clone(), kind.clone()),
            |(.., loader)| Ok(loader),
        )?;
        for (step, batch) in loader.batches(steps)?.enumerate() {
            let (batch, first) = (batch?, step * batch_size);
            let rows = share(batch.examples().len(), group.rank(), group.size());
            let computed = self.forward(&self.tensors(&batch)?, false)?.0.f_narrow(
                0,
                0,
                (each * rows.len()) as i64,
            )?;
            outputs
                .f_narrow(0, (first + rows.start) as i64, rows.len() as i64)?
                .f_copy_(&computed.f_reshape([rows.len() as i64, shape[1]])?)?;
            watch(INFERENCE, first + batch.examples().len(), examples.len())?;
        }
        self.scoring.replace(Some((examples.clone(), sampling, loader)));
        self.worker.collectives().sum(&mut outputs)?;
        Ok(outputs)
    }
}
