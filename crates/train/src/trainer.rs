//! One model's training state, and one step of it.

use std::time::Instant;

use nhop_graph::{NodeId, Split, Splits};
use nhop_models::Block;
use nhop_models::ops::{AdamStep, RowStep};
use nhop_models::{Init, Model};
use nhop_sampler::Sampling;
use nhop_torch::tch::{Kind, Tensor};

use crate::input::Lookup;
use crate::learner::Learner;
use crate::loader::Parts;
use crate::objective::Objective;
use crate::optimizer::{Optimizer, TALLIES};
use crate::progress::Tally;
use crate::replay::Replay;
use crate::run::Position;
use crate::task::{link_loss, walk_loss, walk_starts};
use crate::threads;
use crate::{
    Batch, Config, Loader, Means, Result, Schedule, TableOptimizer, TaskKind, TrainError, Worker,
    network,
};

/// Trains one model on one rank of a job. All ranks must make the same calls.
pub struct Trainer<'a> {
    // First, so that it is dropped before the memory that it uses.
    replay: Option<Replay>,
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
        let links = || {
            u32::try_from(data.links(Split::Train).len())
                .map_err(|_| TrainError::Missing("split with fewer than 2^32 links"))
        };
        trainer.with_splits(match config.task {
            TaskKind::Link => {
                Splits::new((0..links()?).map(NodeId::new).collect(), Vec::new(), Vec::new())
            }
            TaskKind::Walk => Splits::new(walk_starts(data.graph())?, Vec::new(), Vec::new()),
            _ => data.splits().clone(),
        })
    }

    /// Takes `splits` of labelled examples in place of the data's own.
    pub(crate) fn with_splits(self, splits: Splits) -> Result<Self> {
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
        self.learner.loader(schedule, sampling, true)
    }

    /// Why steps on `loader`'s batches are launched kernel by kernel, or `None` if they are replayed
    /// as a CUDA graph.
    pub fn obstacle_to_replay(&self, loader: &Loader) -> Option<&'static str> {
        loader.obstacle_to_replay().or(self.own_obstacle_to_replay())
    }

    fn own_obstacle_to_replay(&self) -> Option<&'static str> {
        let input = (!self.learner.input.is_loaded())
            .then_some("the input is learned, projected or sharded");
        input.or((!self.learner.model.is_replayable())
            .then_some("the model does not declare that it can be replayed"))
    }

    /// Leaves the weights' gradient with the optimiser, and returns that of the tables' rows.
    fn compute_gradient(&self, parts: &Parts) -> Result<Vec<(Lookup, Tensor)>> {
        let (outputs, lookups) = self.learner.forward(parts, true)?;
        let (loss, hits) = match (&self.objective, &self.learner.scorer) {
            (Some(objective), _) => objective.loss_and_hits(&outputs, &parts.targets)?,
            (None, Some(scorer)) => {
                link_loss(&scorer.links(&outputs, &parts.targets)?, self.learner.config.negatives)?
            }
            (None, None) => walk_loss(&outputs, &parts.targets, &self.learner.config)?,
        };
        let rows = Vec::from_iter(lookups.iter().map(|lookup| &lookup.values));
        let gradients = self.optimizer.backward(&loss, [&loss, &hits], &rows)?;
        Ok(lookups.into_iter().zip(gradients).collect())
    }

    /// Moves all weights along `scale` times the gradient.
    fn update(&mut self, for_tables: Vec<(Lookup, Tensor)>, scale: f64) -> Result<()> {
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
        self.learner.config.decay_at(
            steps as f64 / (self.learner.config.epochs as f64 * self.steps_per_epoch as f64),
        )
    }

    /// Takes one step on this rank's share of a global batch. On a GPU it only queues the work.
    pub fn step(&mut self, batch: &Batch) -> Result<()> {
        let start = Instant::now();
        if self.worker.gpu().is_none() {
            let rows = batch.parts.blocks.first().map_or(0, Block::destination_count);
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
