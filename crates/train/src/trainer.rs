//! One model's training state, and one step of it.

use nhop_graph::{Array, NodeId, Split};
use nhop_models::ops::AdamStep;
use nhop_models::{Init, Model, Precision};
use nhop_sampler::Sampling;
use nhop_torch::tch::nn::VarStore;
use nhop_torch::tch::{self, Device, Tensor};

use crate::loader::Parts;
use crate::optimizer::Optimizer;
use crate::replay::Replay;
use crate::{
    Batch, Config, Inputs, Loader, Result, Schedule, TrainError, Worker, network, objective,
};

/// Trains one model on one rank of a job. All ranks must make the same calls.
pub struct Trainer<'a> {
    // First, so that it is dropped before the memory that it uses.
    replay: Option<Replay>,
    pub(crate) worker: &'a Worker,
    pub(crate) config: Config,
    pub(crate) model: Box<dyn Model + 'a>,
    pub(crate) optimizer: Optimizer,
    /// The steps taken so far.
    pub(crate) steps: usize,
    /// The summed loss and hits, and the number of seeds, since they were last taken.
    tallies: Option<Tensor>,
    seeds_seen: usize,
}

impl<'a> Trainer<'a> {
    /// A trainer of the built-in model that `config` describes.
    pub fn new(worker: &'a Worker, config: &Config) -> Result<Self> {
        // The built-in models' f32 kernels have their own threads; libtorch's would spin beside them.
        if config.precision != Precision::Bf16 || worker.gpu().is_some() {
            tch::set_num_threads(1);
        }
        Self::with_model(worker, config, |init, features, outputs| {
            network::build(config, init, features, outputs)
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
        let labels = data.labels().ok_or(TrainError::Missing("labels; import it with some"))?;
        if labels.kind() != nhop_graph::LabelKind::Class {
            return Err(TrainError::Missing("single class per node"));
        }
        if data.splits().nodes(Split::Train).is_empty() {
            return Err(TrainError::Missing("training nodes; pass --split 0.6,0.2,0.2"));
        }
        if worker.device().is_cuda() {
            nhop_torch::cuda::allow_tf32(config.precision == Precision::Tf32)?;
        }

        tch::manual_seed(config.seed as i64);
        let store = VarStore::new(Device::Cpu);
        let model =
            Box::new(build(&Init::new(store.root(), config.seed), features, labels.outputs())?);
        let optimizer = Optimizer::new(&store, worker)?;
        Ok(Self {
            replay: None,
            worker,
            config: config.clone(),
            model,
            optimizer,
            steps: 0,
            tallies: None,
            seeds_seen: 0,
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
        let pass = self.worker.pass()?.precision(self.config.precision);
        let pass = if training { pass.with_key(&parts.key)? } else { pass };
        let features = parts.features.as_ref().ok_or(TrainError::Missing("node features"))?;
        Ok(self.model.forward(&pass, &parts.blocks, features)?.f_to_kind(tch::Kind::Float)?)
    }

    fn compute_gradient(&self, parts: &Parts) -> Result<()> {
        let (loss, hits) = objective::loss_and_hits(&self.forward(parts, true)?, &parts.targets)?;
        self.optimizer.backward(&loss, [&loss, &hits])
    }

    /// Takes one step on this rank's share of a global batch. On a GPU it only queues the work.
    pub fn step(&mut self, batch: &Batch) -> Result<()> {
        let side = batch.device.as_ref().map(|(side, _)| side);
        match side
            .filter(|side| side.obstacle_to_replay().is_none() && self.model.is_replayable())
            .zip(self.worker.gpu())
        {
            Some((side, gpu)) => {
                let known = self.replay.take().filter(|replay| replay.is_for(side));
                let mut replay = known.map_or_else(|| Replay::new(side, &batch.parts), Ok)?;
                replay.run(gpu, &batch.parts, |parts| self.compute_gradient(parts))?;
                self.replay = Some(replay);
            }
            None => self.compute_gradient(&batch.complete()?)?,
        }
        let tallies = self.optimizer.reduce(self.worker)?;

        self.steps += 1;
        let step = AdamStep::new(self.steps as u64, self.config.lr, self.config.weight_decay);
        self.optimizer.update(
            &self.worker.pass()?,
            step.scale_gradient(1.0 / batch.global_seeds.len() as f64),
        )?;
        self.tallies =
            Some(self.tallies.as_ref().map_or_else(|| tallies.copy(), |sum| sum + &tallies));
        self.seeds_seen += batch.global_seeds.len();
        Ok(())
    }

    /// The mean loss and accuracy of the steps since the last call. Waits for the GPU.
    pub fn take_means(&mut self) -> Result<(f64, f64)> {
        self.worker.synchronize()?;
        let (tallies, seeds) = (self.tallies.take(), std::mem::take(&mut self.seeds_seen) as f64);
        let mean = |index| {
            tallies
                .as_ref()
                .map_or(Ok(f64::NAN), |sums| sums.f_double_value(&[index]).map(|sum| sum / seeds))
        };
        Ok((mean(0)?, mean(1)?))
    }
}
