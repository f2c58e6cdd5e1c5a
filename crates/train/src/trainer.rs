//! One model's training state, and one step of it.

use nhop_graph::{Array, NodeId, Split};
use nhop_models::ops::AdamStep;
use nhop_models::{Init, Model, Pass, Precision};
use nhop_sampler::Sampling;
use nhop_torch::tch::nn::VarStore;
use nhop_torch::tch::{self, Device, Tensor};

use crate::optimizer::Optimizer;
use crate::{
    Batch, Config, Inputs, Loader, Result, Schedule, TrainError, Worker, network, objective,
};

/// Trains one model on one rank of a job. All ranks must make the same calls.
pub struct Trainer<'a> {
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
        if config.precision == Precision::F32 {
            tch::set_num_threads(1);
        }
        Self::with_model(worker, config, |init, features, outputs| {
            network::build(config, init, features, outputs)
        })
    }

    /// A trainer of the model that `build(init, features, outputs)` makes. It is given a block for
    /// each of `config`'s fanouts.
    pub fn with_model<M: Model + 'a>(
        worker: &'a Worker,
        config: &Config,
        build: impl FnOnce(&Init, usize, usize) -> Result<M>,
    ) -> Result<Self> {
        config.check()?;
        let data = worker.data();
        let features =
            data.features().ok_or(TrainError::Missing("node features; import it with some"))?;
        let labels = data.labels().ok_or(TrainError::Missing("labels; import it with some"))?;
        if labels.kind() != nhop_graph::LabelKind::Class {
            return Err(TrainError::Missing("single class per node"));
        }
        if data.splits().nodes(Split::Train).is_empty() {
            return Err(TrainError::Missing("training nodes; pass --split 0.6,0.2,0.2"));
        }

        tch::manual_seed(config.seed as i64);
        let store = VarStore::new(Device::Cpu);
        let model = Box::new(build(
            &Init::new(store.root(), config.seed),
            features.width(),
            labels.outputs(),
        )?);
        let optimizer = Optimizer::new(&store, worker.group())?;
        Ok(Self {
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
    pub fn loader(&self, schedule: Schedule, sampling: Sampling) -> Loader<'a> {
        let inputs =
            if self.model.reads_table_in_place() { Inputs::InPlace } else { Inputs::Gathered };
        Loader::new(self.worker, schedule, sampling, inputs)
    }

    pub(crate) fn nodes(&self, split: Split) -> &'a Array<NodeId> {
        self.worker.data().splits().nodes(split)
    }

    /// Takes one step on this rank's share of a global batch.
    pub fn step(&mut self, batch: &Batch) -> Result<()> {
        let pass = Pass::training(batch.key)?.precision(self.config.precision);
        let outputs = self.model.forward(&pass, &batch.blocks, &batch.features)?;
        let (loss, hits) = objective::loss_and_hits(&outputs, &batch.targets)?;
        self.optimizer.backward(&(&loss / batch.global_seeds.len() as f64), [&loss, &hits])?;
        let tallies = self.optimizer.reduce(self.worker.group())?;

        self.steps += 1;
        self.optimizer.update(
            &pass,
            AdamStep::new(self.steps as u64, self.config.lr, self.config.weight_decay),
        )?;
        self.tallies =
            Some(self.tallies.as_ref().map_or_else(|| tallies.copy(), |sum| sum + &tallies));
        self.seeds_seen += batch.global_seeds.len();
        Ok(())
    }

    /// The mean loss and accuracy of the steps since the last call.
    pub fn take_means(&mut self) -> Result<(f64, f64)> {
        let (tallies, seeds) = (self.tallies.take(), std::mem::take(&mut self.seeds_seen) as f64);
        let mean = |index| {
            tallies
                .as_ref()
                .map_or(Ok(f64::NAN), |sums| sums.f_double_value(&[index]).map(|sum| sum / seeds))
        };
        Ok((mean(0)?, mean(1)?))
    }
}
