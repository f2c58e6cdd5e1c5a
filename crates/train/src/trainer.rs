//! One model's training state, and one step of it.

use std::rc::Rc;
use std::time::Instant;

use nhop_graph::{Split, Splits};
use nhop_models::Block;
use nhop_models::ops::{AdamStep, RowStep};
use nhop_models::{Init, Model};
use nhop_sampler::Sampling;
use nhop_torch::tch::{Device, Kind, Tensor};

use crate::input::TableGradient;
use crate::learner::Learner;
use crate::loader::{Held, Parts};
use crate::objective::Objective;
use crate::optimizer::{Optimizer, TALLIES};
use crate::progress::Tally;
use crate::replay::Replay;
use crate::run::Position;
use crate::task::{link_loss, splits_of, walk_loss};
use crate::threads;
use crate::{
    Batch, Config, Loader, Means, Result, Schedule, TableOptimizer, TrainError, Worker, network,
};

/// Trains one model on one rank of a job. All ranks must make the same calls.
pub struct Trainer<'a> {
    // First, so that it is dropped before the memory that it uses.
    replay: Option<Replay<Vec<TableGradient>>>,
    pub(crate) worker: &'a Worker,
    pub(crate) learner: Learner<'a>,
    pub(crate) optimizer: Optimizer,
    /// The examples by number. Of links, only the training ones are listed.
    pub(crate) splits: Splits,
    /// `None` for links and walks.
    objective: Option<Objective>,
    pub(crate) steps_per_epoch: usize,
    pub(crate) position: Position,
    /// The loss and hits that are not yet in the position's tally, on the device.
    unsettled: Tensor,
}

impl<'a> Trainer<'a> {
    /// A trainer of the built-in model that `config` describes.
    pub fn new(worker: &'a Worker, config: &Config) -> Result<Self> {
        Self::build(worker, config, |init, features, outputs| {
            network::build(worker, config, init, features, outputs)
        })
    }

    /// A trainer of the model that `build(init, features, outputs)` makes. It is given a block for
    /// each of `config`'s fanouts, and for a set of graphs then one that gathers their nodes. For links,
    /// its outputs are embeddings. Its variables are made on the CPU, and moved from there.
    pub fn with_model<M: Model + 'a>(
        worker: &'a Worker,
        config: &Config,
        build: impl FnOnce(&Init, usize, usize) -> Result<M>,
    ) -> Result<Self> {
        Self::build(worker, config, |init, features, outputs| {
            Ok(Box::new(build(init, features, outputs)?))
        })
    }

    fn build(
        worker: &'a Worker,
        config: &Config,
        build: impl FnOnce(&Init, usize, usize) -> Result<Box<dyn Model + 'a>>,
    ) -> Result<Self> {
        let data = worker.data();
        config.check()?;
        config.check_data(data)?;
        let (learner, store) = Learner::new(
            worker,
            config,
            (data.labels().map_or(0, |labels| labels.outputs()), None),
            build,
        )?;
        if config.inductive && !(data.is_inductive() && learner.model.as_network().is_some()) {
            let wanted =
                "left out, unless the model is a `Network` and the job's settings hold this config";
            return Err(TrainError::setting("--inductive", "given", wanted));
        }
        let trainer = Self {
            replay: None,
            worker,
            learner,
            optimizer: Optimizer::new(&store, worker)?,
            splits: Splits::default(),
            objective: None,
            steps_per_epoch: 0,
            position: Position::default(),
            unsettled: Tensor::f_zeros([TALLIES], (Kind::Double, worker.device()))?,
        };
        trainer.with_splits(splits_of(config.task, data)?)
    }

    fn with_splits(self, splits: Splits) -> Result<Self> {
        let (config, train) = (&self.learner.config, splits.nodes(Split::Train));
        let labels = self.worker.data().labels().filter(|_| config.task.has_labels());
        let objective = labels.map(|labels| {
            Objective::new(labels, train, &config.class_weights, self.worker.device())
        });
        Ok(Self {
            objective: objective.transpose()?,
            steps_per_epoch: train.len().div_ceil(config.batch_size),
            splits,
            ..self
        })
    }

    /// The training examples, shuffled and batched as the settings say.
    pub fn schedule(&self) -> Schedule {
        Schedule::shuffled(
            self.splits.nodes(Split::Train),
            self.learner.config.batch_size,
            self.learner.config.seed,
        )
    }

    /// A loader of the task's batches, in the form that this trainer's model reads.
    pub fn loader(&self, schedule: Schedule, sampling: Sampling) -> Result<Loader<'a>> {
        let mut loader = self.learner.loader(schedule, sampling, true)?;
        loader.is_in_lockstep = self.needs_lockstep();
        Ok(loader)
    }

    /// Whether a step on GPUs passes rows between the ranks, whose batches must then be padded alike.
    fn needs_lockstep(&self) -> bool {
        self.worker.group().size() > 1
            && (self.optimizer.has_constants() || self.learner.input.has_tables())
    }

    /// Why steps on `loader`'s batches are launched kernel by kernel, or `None` if they are replayed
    /// as a CUDA graph.
    pub fn obstacle_to_replay(&self, loader: &Loader) -> Option<&'static str> {
        loader.obstacle_to_replay().or(self.obstacle_to_padding(loader.is_in_lockstep))
    }

    /// Why a step needs its batch without padding, and may wait for the GPU.
    fn obstacle_to_padding(&self, is_in_lockstep: bool) -> Option<&'static str> {
        if !self.learner.input.is_loaded() && !self.learner.input.is_on_device() {
            Some("the input is sharded, or read by the host")
        } else if !self.learner.model.is_replayable() {
            Some("the model does not declare that it can be replayed")
        } else {
            (self.needs_lockstep() && !is_in_lockstep)
                .then_some("the loader is not the trainer's own")
        }
    }

    /// Leaves the weights' gradient with the optimiser, and returns that of the tables' rows.
    fn compute_gradient(&self, parts: &Parts) -> Result<Vec<TableGradient>> {
        let (outputs, lookups) = self.learner.forward(parts, true)?;
        let (loss, hits) = match (&self.objective, &self.learner.scorer) {
            (Some(objective), _) => objective.loss_and_hits(&outputs, &parts.targets)?,
            (None, Some(scorer)) => {
                link_loss(&scorer.links(&outputs, &parts.targets)?, self.learner.config.negatives)?
            }
            (None, None) => walk_loss(&outputs, &parts.targets, &self.learner.config)?,
        };
        let rows = Vec::from_iter(lookups.iter().map(|lookup| &lookup.values));
        let gradients = self.optimizer.backward(self.worker, &loss, [&loss, &hits], &rows)?;
        self.learner.input.gradients(
            &self.learner.pass.clone().with_key(&parts.key)?,
            lookups,
            gradients,
        )
    }

    /// Moves all weights along `scale` times the gradient.
    fn update(&mut self, for_tables: &[TableGradient], scale: f64) -> Result<()> {
        let Config { lr, weight_decay, embedding_lr, embedding_weight_decay, .. } =
            self.learner.config;
        let decay = self.decay(self.position.steps);
        let adam = |rate, penalty| {
            AdamStep::new(self.position.steps as u64 + 1, decay * rate, penalty)
                .scale_gradient(scale)
        };
        let for_rows = match self.learner.config.embedding_optimizer {
            TableOptimizer::Adam => RowStep::adam(adam(embedding_lr, embedding_weight_decay)),
            TableOptimizer::Adagrad => {
                RowStep::adagrad(decay * embedding_lr, embedding_weight_decay, scale)
            }
        };
        self.optimizer.update(&self.learner.pass, adam(lr, weight_decay))?;
        self.learner.input.update(&self.learner.pass, for_tables, for_rows)
    }

    fn replay_or_compute_gradient(&mut self, batch: &Batch) -> Result<Rc<Vec<TableGradient>>> {
        let (side, sampled) = match &batch.held {
            Held::OnHost(_) => return self.compute_gradient(&batch.complete()?).map(Rc::new),
            Held::Copied(_, side, _) => (&**side, None),
            Held::Sampled(sampled) => (sampled.side(), Some(sampled)),
        };
        let can_pad =
            self.obstacle_to_padding(sampled.is_some_and(|own| own.is_in_lockstep())).is_none();
        if side.may_wait() || !can_pad {
            // Only this wait notices a rank that has frozen.
            self.worker.group().finish_gpu_sums()?;
        }
        let Some((sampled, gpu)) = sampled.filter(|_| can_pad).zip(self.worker.gpu()) else {
            return self.compute_gradient(&batch.complete()?).map(Rc::new);
        };
        if side.obstacle_to_replay().is_some() {
            return self.compute_gradient(&sampled.complete(true)?).map(Rc::new);
        }
        let known = self.replay.take().filter(|replay| replay.bench.suits(sampled));
        let mut replay = known.map_or_else(|| sampled.workbench().map(Replay::new), Ok)?;
        let for_tables = replay.run(gpu.gpu(), sampled, |parts| self.compute_gradient(parts))?;
        self.replay = Some(replay);
        Ok(for_tables)
    }

    /// What learning rates are multiplied by in the step that follows `steps` others.
    pub(crate) fn decay(&self, steps: usize) -> f64 {
        self.learner.config.decay_at(
            steps as f64 / (self.learner.config.epochs as f64 * self.steps_per_epoch as f64),
        )
    }

    /// Takes one step on this rank's share of a global batch. On a GPU it only queues the work.
    pub fn step(&mut self, batch: &Batch) -> Result<()> {
        let start = Instant::now();
        if let Held::OnHost(parts) = &batch.held {
            let rows = parts.blocks.first().map_or(0, Block::destination_count);
            threads::suit(self.worker.threads(), rows * self.learner.config.hidden);
        }
        let for_tables = self.replay_or_compute_gradient(batch)?;
        let reducing = Instant::now();
        let tallies = self.optimizer.reduce(self.worker)?;
        let waited = reducing.elapsed();

        // A link or a walk and its negatives count as two.
        let twice = 2.0 * batch.global_seeds.len() as f64;
        let (weight, targets) = self
            .objective
            .as_ref()
            .map_or((twice, twice), |own| own.weight_and_count(&batch.global_seeds));
        self.update(&for_tables, if weight > 0.0 { weight.recip() } else { 0.0 })?;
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
        let tallies = Vec::<f64>::try_from(&self.unsettled.f_to_device(Device::Cpu)?)?;
        self.position.tally.loss += tallies[0];
        self.position.tally.hits += tallies[1];
        Ok(self.unsettled.f_zero_().map(drop)?)
    }

    pub(crate) fn means(&self, tally: Tally) -> Means {
        let accuracy = self
            .objective
            .as_ref()
            .is_none_or(Objective::has_hits)
            .then(|| tally.hits / tally.targets);
        Means { loss: tally.loss / tally.weight.max(f64::MIN_POSITIVE), accuracy }
    }

    /// For a loop of one's own: the means of the steps since the last call. Waits for the GPU.
    pub fn take_means(&mut self) -> Result<Means> {
        self.settle()?;
        let tally = std::mem::take(&mut self.position.tally);
        Ok(self.means(tally))
    }
}
