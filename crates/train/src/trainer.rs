//! One model's training state, and one step of it.

use std::time::Instant;

use nhop_graph::{Array, NodeId, Split};
use nhop_models::ops::{AdamStep, RowStep};
use nhop_models::{Init, Model, Pass};
use nhop_sampler::Sampling;
use nhop_torch::tch::nn::VarStore;
use nhop_torch::tch::{self, Device, Kind, Tensor};

use crate::input::{Input, Lookup};
use crate::loader::Parts;
use crate::objective::Objective;
use crate::optimizer::{Optimizer, TALLIES};
use crate::progress::Tally;
use crate::replay::Replay;
use crate::run::Position;
use crate::{
    Batch, Config, Inputs, Loader, Means, Result, Schedule, TableOptimizer, TrainError, Worker,
    network,
};

/// Trains one model on one rank of a job. All ranks must make the same calls.
pub struct Trainer<'a> {
    // First, so that it is dropped before the memory that it uses.
    replay: Option<Replay>,
    pub(crate) worker: &'a Worker,
    pub(crate) config: Config,
    pub(crate) input: Input<'a>,
    pub(crate) model: Box<dyn Model + 'a>,
    pub(crate) optimizer: Optimizer,
    objective: Objective,
    pass: Pass,
    pub(crate) steps_per_epoch: usize,
    pub(crate) position: Position,
    /// The loss and hits that are not yet in the position's tally, on the device.
    unsettled: Tensor,
}

impl<'a> Trainer<'a> {
    /// A trainer of the built-in model that `config` describes.
    pub fn new(worker: &'a Worker, config: &Config) -> Result<Self> {
        Self::with_model(worker, config, |init, features, outputs| {
            network::build(worker, config, init, features, outputs)
        })
    }

    /// A trainer of the model that `build(init, features, outputs)` makes. It is given a block for
    /// each of `config`'s fanouts. Its variables are made on the CPU, and moved from there.
    pub fn with_model<M: Model + 'a>(
        worker: &'a Worker,
        config: &Config,
        build: impl FnOnce(&Init, usize, usize) -> Result<M>,
    ) -> Result<Self> {
        config.check()?;
        let data = worker.data();

        config.check_data(data)?;
        let labels = data.labels().ok_or(TrainError::Missing("labels"))?;
        let training_nodes = data.splits().nodes(Split::Train);

        tch::manual_seed(config.seed as i64);
        let store = VarStore::new(Device::Cpu);
        let init = Init::new(store.root(), config.seed);
        let input = Input::new(worker, config, (&init, labels.outputs()), None)?;
        let model = Box::new(build(&init, input.width, labels.outputs())?);
        if config.inductive && !(data.is_inductive() && model.as_network().is_some()) {
            let wanted =
                "left out, unless the model is a `Network` and the job's settings hold this config";
            return Err(TrainError::setting("--inductive", "given", wanted));
        }
        Ok(Self {
            replay: None,
            worker,
            config: config.clone(),
            optimizer: Optimizer::new(&store, worker)?,
            objective: Objective::new(
                labels,
                training_nodes,
                &config.class_weights,
                worker.device(),
            )?,
            pass: worker.pass_over(data.training_graph(), &*model, config)?,
            input,
            model,
            steps_per_epoch: training_nodes.len().div_ceil(config.batch_size),
            position: Position::default(),
            unsettled: Tensor::f_zeros([TALLIES], (Kind::Double, worker.device()))?,
        })
    }

    /// The training nodes, shuffled and batched as the settings say.
    pub fn schedule(&self) -> Schedule {
        Schedule::shuffled(self.nodes(Split::Train), self.config.batch_size, self.config.seed)
    }

    /// A loader of batches in the form that this trainer's model reads.
    pub fn loader(&self, schedule: Schedule, sampling: Sampling) -> Result<Loader<'a>> {
        let inputs = match (self.input.is_loaded(), self.model.reads_table_in_place()) {
            (false, _) => Inputs::None,
            (true, true) => Inputs::InPlace,
            (true, false) => Inputs::Gathered,
        };
        Loader::new(self.worker, schedule, sampling, inputs)
    }

    /// Why steps on `loader`'s batches are launched kernel by kernel, or `None` if they are replayed
    /// as a CUDA graph.
    pub fn obstacle_to_replay(&self, loader: &Loader) -> Option<&'static str> {
        loader.obstacle_to_replay().or(self.own_obstacle_to_replay())
    }

    fn own_obstacle_to_replay(&self) -> Option<&'static str> {
        let input =
            (!self.input.is_loaded()).then_some("the input is learned, projected or sharded");
        input.or((!self.model.is_replayable())
            .then_some("the model does not declare that it can be replayed"))
    }

    pub(crate) fn nodes(&self, split: Split) -> &'a Array<NodeId> {
        self.worker.data().splits().nodes(split)
    }

    /// The model's output for a completed batch, and the rows of learned tables that went into it.
    pub(crate) fn forward(&self, parts: &Parts, training: bool) -> Result<(Tensor, Vec<Lookup>)> {
        let pass =
            if training { self.pass.clone().with_key(&parts.key)? } else { self.pass.clone() };
        let (x, lookups) = match &parts.features {
            Some(features) => (features.shallow_clone(), Vec::new()),
            None if self.input.is_loaded() => {
                return Err(TrainError::Missing("features in this loader's batches"));
            }
            None => self.input.rows(
                &pass,
                bytemuck::cast_slice(&Vec::<i32>::try_from(
                    &parts.nodes.f_to_device(Device::Cpu)?,
                )?),
            )?,
        };
        Ok((self.model.forward(&pass, &parts.blocks, &x)?.f_to_kind(tch::Kind::Float)?, lookups))
    }

    /// Leaves the weights' gradient with the optimiser, and returns that of the tables' rows.
    fn compute_gradient(&self, parts: &Parts) -> Result<Vec<(Lookup, Tensor)>> {
        let (outputs, lookups) = self.forward(parts, true)?;
        let (loss, hits) = self.objective.loss_and_hits(&outputs, &parts.targets)?;
        let rows = Vec::from_iter(lookups.iter().map(|lookup| &lookup.values));
        let gradients = self.optimizer.backward(&loss, [&loss, &hits], &rows)?;
        Ok(lookups.into_iter().zip(gradients).collect())
    }

    /// Moves all weights along `scale` times the gradient.
    fn update(&mut self, for_tables: Vec<(Lookup, Tensor)>, scale: f64) -> Result<()> {
        let Config { lr, weight_decay, embedding_lr, embedding_weight_decay, .. } = self.config;
        let decay = self.decay(self.position.steps);
        let adam = |rate, penalty| {
            AdamStep::new(self.position.steps as u64 + 1, decay * rate, penalty)
                .scale_gradient(scale)
        };
        let for_rows = match self.config.embedding_optimizer {
            TableOptimizer::Adam => RowStep::adam(adam(embedding_lr, embedding_weight_decay)),
            TableOptimizer::Adagrad => {
                RowStep::adagrad(decay * embedding_lr, embedding_weight_decay, scale)
            }
        };
        self.optimizer.update(&self.pass, adam(lr, weight_decay))?;
        self.input.update(&self.pass, for_tables, for_rows)
    }

    fn replay_or_compute_gradient(&mut self, batch: &Batch) -> Result<Vec<(Lookup, Tensor)>> {
        let (Some((side, _)), Some(gpu)) = (&batch.device, self.worker.gpu()) else {
            return self.compute_gradient(&batch.complete()?);
        };
        if side.obstacle_to_replay().or(self.own_obstacle_to_replay()).is_some() {
            if side.may_wait() || self.own_obstacle_to_replay().is_some() {
                // Only this wait notices a rank that has frozen.
                self.worker.group().finish_gpu_sums()?;
            }
            return self.compute_gradient(&batch.complete()?);
        }
        let known = self.replay.take().filter(|replay| replay.is_for(side));
        let mut replay = known.map_or_else(|| Replay::new(side, &batch.parts), Ok)?;
        replay.run(gpu, &batch.parts, |parts| self.compute_gradient(parts).map(drop))?;
        self.replay = Some(replay);
        Ok(Vec::new())
    }

    /// What learning rates are multiplied by in the step that follows `steps` others.
    pub(crate) fn decay(&self, steps: usize) -> f64 {
        self.config
            .decay_at(steps as f64 / (self.config.epochs as f64 * self.steps_per_epoch as f64))
    }

    /// Takes one step on this rank's share of a global batch. On a GPU it only queues the work.
    pub fn step(&mut self, batch: &Batch) -> Result<()> {
        let start = Instant::now();
        let for_tables = self.replay_or_compute_gradient(batch)?;
        let reducing = Instant::now();
        let tallies = self.optimizer.reduce(self.worker)?;
        let waited = reducing.elapsed();

        let (weight, targets) = self.objective.weight_and_count(&batch.global_seeds);
        self.update(for_tables, if weight > 0.0 { weight.recip() } else { 0.0 })?;
        let _ = self.unsettled.f_add_(&tallies)?;

        let Position { steps, tally, time, .. } = &mut self.position;
        *steps += 1;
        tally.weight += weight;
        tally.targets += targets;
        tally.seeds += batch.global_seeds.len() as f64;
        *time += batch.time;
        time.wait += waited.as_secs_f64();
        time.compute += (start.elapsed() - waited).as_secs_f64();
        Ok(())
    }

    /// Brings the position's tally up to date. Waits for the GPU.
    pub(crate) fn settle(&mut self) -> Result<()> {
        let start = Instant::now();
        self.worker.synchronize()?;
        self.position.time.wait += start.elapsed().as_secs_f64();
        self.position.tally.loss += self.unsettled.f_double_value(&[0])?;
        self.position.tally.hits += self.unsettled.f_double_value(&[1])?;
        Ok(self.unsettled.f_zero_().map(drop)?)
    }

    pub(crate) fn means(&self, tally: Tally) -> Means {
        let accuracy = self.objective.has_hits().then(|| tally.hits / tally.targets);
        Means { loss: tally.loss / tally.weight.max(f64::MIN_POSITIVE), accuracy }
    }

    /// For a loop of one's own: the means of the steps since the last call. Waits for the GPU.
    pub fn take_means(&mut self) -> Result<Means> {
        self.settle()?;
        let tally = std::mem::take(&mut self.position.tally);
        Ok(self.means(tally))
    }
}
