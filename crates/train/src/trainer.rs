//! One model's training state, and one step of it.

use std::time::Instant;

use nhop_graph::{Array, NodeId, Split};
use nhop_models::ops::AdamStep;
use nhop_models::{Init, Model, Pass};
use nhop_sampler::Sampling;
use nhop_torch::tch::nn::VarStore;
use nhop_torch::tch::{self, Device, Kind, Tensor};

use crate::loader::Parts;
use crate::objective::Objective;
use crate::optimizer::{Optimizer, TALLIES};
use crate::progress::Tally;
use crate::replay::Replay;
use crate::run::Position;
use crate::{Batch, Config, Inputs, Loader, Means, Result, Schedule, TrainError, Worker, network};

/// Trains one model on one rank of a job. All ranks must make the same calls.
pub struct Trainer<'a> {
    // First, so that it is dropped before the memory that it uses.
    replay: Option<Replay>,
    pub(crate) worker: &'a Worker,
    pub(crate) config: Config,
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
        let features = worker
            .pipeline
            .width(data)
            .ok_or(TrainError::Missing("node features; import it with some"))?;
        config.check_data(data)?;
        let labels = data.labels().ok_or(TrainError::Missing("labels"))?;
        let training_nodes = data.splits().nodes(Split::Train);

        tch::manual_seed(config.seed as i64);
        let store = VarStore::new(Device::Cpu);
        let model =
            Box::new(build(&Init::new(store.root(), config.seed), features, labels.outputs())?);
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
        let inputs =
            if self.model.reads_table_in_place() { Inputs::InPlace } else { Inputs::Gathered };
        Loader::new(self.worker, schedule, sampling, inputs)
    }

    /// Why steps on `loader`'s batches are launched kernel by kernel, or `None` if they are replayed
    /// as a CUDA graph.
    pub fn obstacle_to_replay(&self, loader: &Loader) -> Option<&'static str> {
        loader.obstacle_to_replay().or((!self.model.is_replayable())
            .then_some("the model does not declare that it can be replayed"))
    }

    pub(crate) fn nodes(&self, split: Split) -> &'a Array<NodeId> {
        self.worker.data().splits().nodes(split)
    }

    /// The model's output for a completed batch.
    pub(crate) fn forward(&self, parts: &Parts, training: bool) -> Result<Tensor> {
        let pass =
            if training { self.pass.clone().with_key(&parts.key)? } else { self.pass.clone() };
        let features = parts.features.as_ref().ok_or(TrainError::Missing("node features"))?;
        Ok(self.model.forward(&pass, &parts.blocks, features)?.f_to_kind(tch::Kind::Float)?)
    }

    fn compute_gradient(&self, parts: &Parts) -> Result<()> {
        let (loss, hits) =
            self.objective.loss_and_hits(&self.forward(parts, true)?, &parts.targets)?;
        self.optimizer.backward(&loss, [&loss, &hits])
    }

    fn replay_or_compute_gradient(&mut self, batch: &Batch) -> Result<()> {
        let (Some((side, _)), Some(gpu)) = (&batch.device, self.worker.gpu()) else {
            return self.compute_gradient(&batch.complete()?);
        };
        if side.obstacle_to_replay().is_some() || !self.model.is_replayable() {
            if side.may_wait() || !self.model.is_replayable() {
                // Only this wait notices a rank that has frozen.
                self.worker.group().finish_gpu_sums()?;
            }
            return self.compute_gradient(&batch.complete()?);
        }
        let known = self.replay.take().filter(|replay| replay.is_for(side));
        let mut replay = known.map_or_else(|| Replay::new(side, &batch.parts), Ok)?;
        replay.run(gpu, &batch.parts, |parts| self.compute_gradient(parts))?;
        self.replay = Some(replay);
        Ok(())
    }

    /// The learning rate of the step that follows `steps` others.
    pub(crate) fn lr(&self, steps: usize) -> f64 {
        self.config.lr_at(steps as f64 / (self.config.epochs as f64 * self.steps_per_epoch as f64))
    }

    /// Takes one step on this rank's share of a global batch. On a GPU it only queues the work.
    pub fn step(&mut self, batch: &Batch) -> Result<()> {
        let start = Instant::now();
        self.replay_or_compute_gradient(batch)?;
        let reducing = Instant::now();
        let tallies = self.optimizer.reduce(self.worker)?;
        let waited = reducing.elapsed();

        let (weight, targets) = self.objective.weight_and_count(&batch.global_seeds);
        let step = AdamStep::new(
            self.position.steps as u64 + 1,
            self.lr(self.position.steps),
            self.config.weight_decay,
        );
        self.optimizer.update(
            &self.pass,
            step.scale_gradient(if weight > 0.0 { weight.recip() } else { 0.0 }),
        )?;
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
