//! One model's training state, and one step of it.

use std::rc::Rc;
use std::time::Instant;

use nhop_graph::{Array, Labels, NodeId, Split, Splits};
use nhop_models::ops::{AdamStep, RowStep};
use nhop_models::{Init, Model};
use nhop_sampler::Sampling;
use nhop_torch::tch::nn::VarStore;
use nhop_torch::tch::{Device, Kind, Tensor};

use super::optimizer::{Optimizer, TALLIES};
use super::replay::Replay;
use crate::checkpoint::TrainingState;
use crate::data::input::TableGradient;
use crate::data::loader::BatchStorage;
use crate::data::past::repeating_recent;
use crate::gnn::{BuildModel, Gnn};
use crate::progress::{Observer, Tally};
use crate::runtime::threads;
use crate::{
    Batch, BatchTensors, Config, Evaluation, Examples, Head, Loader, Means, OptimizerKind, Result,
    Schedule, TableOptimizer, Task, TrainError, Worker,
};

/// Above this many edges, exact inference after every epoch would take longer than training on labels.
const LARGE_GRAPH: usize = 5_000_000;

/// Trains one model on one rank of a job. All ranks must make the same calls.
pub struct Trainer<'a> {
    // First, so that it is dropped before the memory that it uses.
    replay: Option<Replay<Vec<TableGradient>>>,
    pub(super) worker: &'a Worker,
    pub(super) gnn: Gnn<'a>,
    pub(super) head: Box<dyn Head>,
    pub(super) optimizer: Optimizer,
    pub(super) examples: Examples,
    pub(super) splits: Splits,
    /// Nodes whose outputs are computed together with those of the test.
    pub(super) to_predict: Array<NodeId>,
    /// The training examples, each as often as an epoch has it.
    epoch: Array<NodeId>,
    /// Whether validation between epochs gives the score that is reported at the end, rather than a cheaper one.
    pub(super) validates_exactly: bool,
    pub(super) steps_per_epoch: usize,
    pub(super) state: TrainingState,
    /// The loss and hits that are not yet in the state's tally, on the device.
    unsettled: Tensor,
}

impl<'a> Trainer<'a> {
    /// A trainer of the built-in model that `config` describes.
    pub fn new(worker: &'a Worker, config: &Config) -> Result<Self> {
        Self::with_task(worker, config, config.built_in_task())
    }

    /// A trainer of that model on `task`, in place of the task that `config` names.
    pub fn with_task(worker: &'a Worker, config: &Config, task: &dyn Task) -> Result<Self> {
        Self::build(worker, config, task, None)
    }

    /// A trainer of the model that `build(init, features, outputs)` makes. It is given a block for
    /// each of `config`'s fanouts, and for a set of graphs then one that gathers their nodes. For links,
    /// its outputs are embeddings. Its variables are made on the CPU, and moved from there.
    pub fn with_model<M: Model + 'a>(
        worker: &'a Worker,
        config: &Config,
        build: impl FnOnce(&Init, usize, usize) -> Result<M>,
    ) -> Result<Self> {
        Self::with_task_and_model(worker, config, config.built_in_task(), build)
    }

    /// Both [`with_task`](Self::with_task) and [`with_model`](Self::with_model).
    pub fn with_task_and_model<M: Model + 'a>(
        worker: &'a Worker,
        config: &Config,
        task: &dyn Task,
        build: impl FnOnce(&Init, usize, usize) -> Result<M>,
    ) -> Result<Self> {
        let build: BuildModel =
            Box::new(|init, inputs, outputs| Ok(Box::new(build(init, inputs, outputs)?)));
        Self::build(worker, config, task, Some(build))
    }

    fn build(
        worker: &'a Worker,
        config: &Config,
        task: &dyn Task,
        build: Option<BuildModel<'a, '_>>,
    ) -> Result<Self> {
        let (data, store) = (worker.data(), VarStore::new(Device::Cpu));
        config.check_for(task)?;
        config.check_data_for(task, data)?;
        let init = Init::new(store.root(), config.seed);
        let output = task.output(data, config, data.labels().map_or(0, Labels::outputs));
        let mut gnn = Gnn::new(worker, config, (&init, output), None, build)?;
        let examples = task.examples(config);
        if config.trains_whole()
            && (examples.are_nodes() || examples.links.is_some())
            && !data.is_inductive()
        {
            gnn = gnn.training_whole()?;
        }
        if config.inductive && !(data.is_inductive() && gnn.model.as_network().is_some()) {
            let wanted =
                "left out, unless the model is a `Network` and the job's settings hold this config";
            return Err(TrainError::setting("--inductive", "given", wanted));
        }
        let (head, splits) = (task.head(&init, worker, config)?, task.splits(data)?);
        if splits.nodes(Split::Train).is_empty() {
            return Err(TrainError::Missing("examples to train on"));
        }
        let epoch = match data.history().filter(|_| config.repeat_recent) {
            Some(history) => repeating_recent(history, splits.nodes(Split::Train))?.into(),
            None => splits.nodes(Split::Train).clone(),
        };
        Ok(Self {
            replay: None,
            worker,
            optimizer: Optimizer::new(&store, worker, gnn.input.has_tables())?,
            gnn,
            head,
            examples,
            validates_exactly: data.graph().edge_count() <= LARGE_GRAPH
                || data.is_inductive()
                || config.trains_whole()
                || !config.eval_fanouts.is_empty()
                || !task.uses_labels(),
            steps_per_epoch: epoch.len().div_ceil(config.batch_size),
            epoch,
            splits,
            to_predict: Array::default(),
            state: TrainingState::default(),
            unsettled: Tensor::f_zeros([TALLIES], (Kind::Double, worker.device()))?,
        })
    }

    pub(super) fn evaluation<T>(
        &self,
        is_exact: bool,
        watch: Observer,
        score: impl FnOnce(&mut Evaluation) -> Result<T>,
    ) -> Result<T> {
        score(&mut Evaluation {
            gnn: &self.gnn,
            splits: &self.splits,
            is_exact,
            watch,
            calibration: None,
        })
    }

    /// The configured metric on the nodes or graphs `examples`, which must be labelled; `None` where it
    /// is undefined.
    ///
    /// A [`Network`](nhop_models::Network) is evaluated exactly, over all neighbours, unless
    /// [`eval_fanouts`](crate::Config::eval_fanouts) are set. Any other model is given samples, drawn as
    /// for training but the same each time.
    pub fn evaluate(&self, examples: &Array<NodeId>) -> Result<Option<f64>> {
        self.evaluation(true, &mut |_, _, _| Ok(()), |model| {
            self.head.score_examples(model, examples)
        })
    }

    /// The model's output for every node. For links that is its embedding, and for walks a vector for each relation.
    pub fn vectors(&self) -> Result<Tensor> {
        self.head.vectors(self.gnn.outputs_of_all(&mut |_, _, _| Ok(()))?)
    }

    /// The training examples, shuffled and batched as the settings say.
    pub fn schedule(&self) -> Schedule {
        Schedule::shuffled(&self.epoch, self.gnn.config.batch_size, self.gnn.config.seed)
    }

    /// How its steps sample. Where the first layer's [means are fixed](Config::has_fixed_means), the first call
    /// computes those, and the last hop is then left out.
    pub fn sampling(&self) -> Result<Sampling> {
        self.gnn.find_means(&mut |_, _, _| Ok(()))?;
        Ok(self.gnn.sampling())
    }

    /// A loader of the task's batches, in the form that this trainer's model reads.
    pub fn loader(&self, schedule: Schedule, sampling: Sampling) -> Result<Loader<'a>> {
        let mut loader = self.gnn.training_loader(schedule, sampling, self.examples.clone())?;
        loader.is_in_lockstep = self.needs_lockstep();
        loader.is_for_training = !self.gnn.config.is_timed();
        Ok(loader)
    }

    /// Whether a step on GPUs passes rows between the ranks, whose batches must then be padded alike.
    fn needs_lockstep(&self) -> bool {
        self.worker.group().size() > 1
            && (self.optimizer.has_constants() || self.gnn.input.has_tables())
    }

    /// Why steps on `loader`'s batches are launched kernel by kernel, or `None` if they are replayed
    /// as a CUDA graph.
    pub fn obstacle_to_replay(&self, loader: &Loader) -> Option<&'static str> {
        loader.obstacle_to_replay().or(self.obstacle_to_padding(loader.is_in_lockstep))
    }

    /// Why a step needs its batch without padding, and may wait for the GPU.
    fn obstacle_to_padding(&self, is_in_lockstep: bool) -> Option<&'static str> {
        if !self.gnn.input.is_loaded() && !self.gnn.input.is_on_device() {
            Some("the input is sharded, or read by the host")
        } else if !self.gnn.model.is_replayable() {
            Some("the model does not declare that it can be replayed")
        } else {
            (self.needs_lockstep() && !is_in_lockstep)
                .then_some("the loader is not the trainer's own")
        }
    }

    /// Leaves the weights' gradient with the optimiser, and returns that of the tables' rows.
    fn compute_gradient(&self, tensors: &BatchTensors) -> Result<Vec<TableGradient>> {
        let (outputs, lookups) = self.gnn.forward(tensors, true)?;
        let loss = self.head.loss(&outputs, &tensors.targets)?;
        let (hits, loss) = (loss.hits.map_or_else(|| loss.sum.f_zeros_like(), Ok)?, loss.sum);
        if loss.numel() != 1 || hits.numel() != 1 {
            return Err(TrainError::setting(
                "the number of values in a head's loss or hits",
                "more",
                1,
            ));
        }
        let rows = Vec::from_iter(lookups.iter().map(|lookup| &lookup.values));
        let gradients = self.optimizer.backward(self.worker, &loss, [&loss, &hits], &rows)?;
        self.gnn.input.gradients(&tensors.training_pass(&self.gnn.pass)?, lookups, gradients)
    }

    /// Moves all weights along `scale` times the gradient.
    fn update(&mut self, for_tables: &[TableGradient], scale: f64) -> Result<()> {
        let Config { lr, weight_decay, embedding_lr, embedding_weight_decay, .. } = self.gnn.config;
        let decay = self.decay(self.state.steps);
        let step = match self.gnn.config.optimizer {
            OptimizerKind::Adam => AdamStep::new,
            OptimizerKind::AdamW => AdamStep::decoupled,
        };
        let adam = |rate, penalty| {
            step(self.state.steps as u64 + 1, decay * rate, penalty).scale_gradient(scale)
        };
        let for_rows = match self.gnn.config.embedding_optimizer {
            TableOptimizer::Adam => RowStep::adam(adam(embedding_lr, embedding_weight_decay)),
            TableOptimizer::Adagrad => {
                RowStep::adagrad(decay * embedding_lr, embedding_weight_decay, scale)
            }
        };
        if self.gnn.config.clip_norm > 0.0 && scale > 0.0 {
            self.optimizer.clip(self.gnn.config.clip_norm / scale)?;
        }
        self.optimizer.update(&self.gnn.pass, adam(lr, weight_decay))?;
        self.gnn.input.update(&self.gnn.pass, for_tables, for_rows)
    }

    fn replay_or_compute_gradient(&mut self, batch: &Batch) -> Result<Rc<Vec<TableGradient>>> {
        let (side, sampled) = match &batch.storage {
            BatchStorage::OnHost(_) => {
                return self.compute_gradient(&self.gnn.tensors(batch)?).map(Rc::new);
            }
            BatchStorage::Copied(_, side, _) => (&**side, None),
            BatchStorage::Sampled(sampled) => (sampled.side(), Some(sampled)),
        };
        if !side.serves(self.worker) {
            return Err(TrainError::setting("a batch", "of another worker", "from this trainer's"));
        }
        let can_pad =
            self.obstacle_to_padding(sampled.is_some_and(|batch| batch.is_in_lockstep())).is_none();
        if side.may_wait() || !can_pad {
            // Only this wait notices a rank that has frozen.
            self.worker.group().finish_gpu_sums()?;
        }
        let Some((sampled, gpu)) = sampled.filter(|_| can_pad).zip(self.worker.gpu()) else {
            return self.compute_gradient(&self.gnn.tensors(batch)?).map(Rc::new);
        };
        if side.obstacle_to_replay().is_some() {
            return self.compute_gradient(&sampled.complete(true)?).map(Rc::new);
        }
        let known = self.replay.take().filter(|replay| replay.static_batch.suits(sampled));
        let mut replay = known.map_or_else(|| sampled.static_batch().map(Replay::new), Ok)?;
        let for_tables =
            replay.run(gpu.gpu(), sampled, |tensors| self.compute_gradient(tensors))?;
        self.replay = Some(replay);
        Ok(for_tables)
    }

    /// What learning rates are multiplied by in the step that follows `steps` others.
    pub(crate) fn decay(&self, steps: usize) -> f64 {
        let (config, per_epoch) = (&self.gnn.config, self.steps_per_epoch as f64);
        let warmed = ((steps + 1) as f64 / (config.warmup_epochs as f64 * per_epoch)).min(1.0);
        warmed * config.decay_at(steps as f64 / (config.epochs as f64 * per_epoch))
    }

    /// Takes one step on this rank's share of a global batch. On a GPU it only queues the work.
    pub fn step(&mut self, batch: &Batch) -> Result<()> {
        let start = Instant::now();
        self.gnn.forget();
        if let BatchStorage::OnHost(tensors) = &batch.storage {
            let rows = self.gnn.rows_in_step(tensors);
            threads::suit(self.worker.threads(), rows * self.gnn.config.hidden);
        }
        self.gnn.input.hide_labels(batch.examples())?;
        let for_tables = self.replay_or_compute_gradient(batch)?;
        self.gnn.input.hide_labels(&[])?;
        let reducing = Instant::now();
        let tallies = self.optimizer.reduce(self.worker)?;
        let waited = reducing.elapsed();

        let (weight, targets) = self.head.weights(batch.examples());
        self.update(&for_tables, if weight > 0.0 { weight.recip() } else { 0.0 })?;
        let _ = self.unsettled.f_add_(&tallies)?;

        let TrainingState { steps, tally, time, .. } = &mut self.state;
        *steps += 1;
        tally.weight += weight;
        tally.targets += targets.unwrap_or(weight);
        tally.seeds += batch.global_seeds.len() as f64;
        *time += batch.time;
        time.wait += waited.as_secs_f64();
        time.compute += (start.elapsed() - waited).as_secs_f64();
        Ok(())
    }

    /// Brings the state's tally up to date. Waits for the GPU.
    pub(crate) fn settle(&mut self) -> Result<()> {
        let start = Instant::now();
        self.worker.synchronize()?;
        self.state.time.wait += start.elapsed().as_secs_f64();
        let tallies = Vec::<f64>::try_from(&self.unsettled.f_to_device(Device::Cpu)?)?;
        self.state.tally.loss += tallies[0];
        self.state.tally.hits += tallies[1];
        Ok(self.unsettled.f_zero_().map(drop)?)
    }

    pub(crate) fn means(&self, tally: Tally) -> Means {
        let accuracy = self.head.weights(&[]).1.map(|_| tally.hits / tally.targets);
        Means { loss: tally.loss / tally.weight.max(f64::MIN_POSITIVE), accuracy }
    }

    /// For a loop of one's own: the means of the steps since the last call. Waits for the GPU.
    pub fn take_means(&mut self) -> Result<Means> {
        self.settle()?;
        let tally = std::mem::take(&mut self.state.tally);
        Ok(self.means(tally))
    }
}
