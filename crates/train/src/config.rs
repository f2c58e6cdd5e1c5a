//! The settings that decide what a run computes.

use nhop_graph::{Dataset, Split};
use nhop_models::{Aggregator, Precision};
use nhop_sampler::{Fanout, Sampling};
use serde::{Deserialize, Serialize};

use crate::{Result, TrainError};

/// Below this many training nodes a model overfits quickly, and the defaults regularise it.
const FEW_LABELS: usize = 1000;
/// From this many training nodes, the defaults are those of the large benchmarks.
const MANY_LABELS: usize = 20_000;
/// From this many features, as with bags of words, the first layer alone can memorise few labels.
const WIDE: usize = 500;
const MAX_WIDTH: usize = 1 << 16;
const MAX_LAYERS: usize = 64;

/// A built-in model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ModelKind {
    /// GraphSAGE.
    #[default]
    Sage,
}

/// The settings that decide what a run computes. Each is the flag of the same name.
///
/// Where it runs is not among them: see [`Job`](crate::Job).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The model.
    pub model: ModelKind,
    /// How GraphSAGE combines neighbours.
    pub aggregator: Aggregator,
    /// The width of the hidden layers.
    pub hidden: usize,
    /// Neighbours drawn per node, from the seeds outward. There is a layer for each.
    pub fanouts: Vec<Fanout>,
    /// Whether neighbours are drawn with replacement.
    pub replace: bool,
    /// The rate of dropout between layers.
    pub dropout: f64,
    /// The rate of dropout on the features.
    pub input_dropout: f64,
    /// Adam's learning rate.
    pub lr: f64,
    /// The L2 penalty, added to the gradient.
    pub weight_decay: f64,
    /// Seeds per step, over all ranks.
    pub batch_size: usize,
    /// Passes over the training nodes.
    pub epochs: usize,
    /// The root of all randomness.
    pub seed: u64,
    /// The arithmetic of matrix products.
    pub precision: Precision,
    /// Epochs between validations. The last epoch is always validated.
    pub eval_every: usize,
    /// Seeds per step of evaluation, over all ranks.
    pub eval_batch_size: usize,
}

impl Default for Config {
    /// The defaults for a large graph.
    fn default() -> Self {
        Self {
            model: ModelKind::Sage,
            aggregator: Aggregator::Mean,
            hidden: 256,
            fanouts: vec![Fanout::AtMost(10); 3],
            replace: false,
            dropout: 0.5,
            input_dropout: 0.0,
            lr: 0.003,
            weight_decay: 0.0,
            batch_size: 1024,
            epochs: 10,
            seed: 0,
            precision: Precision::F32,
            eval_every: 1,
            eval_batch_size: 4096,
        }
    }
}

impl Config {
    /// The defaults for `model` on data of this size and shape.
    pub fn for_data(data: &Dataset, model: ModelKind) -> Self {
        let large = Self { model, ..Self::default() };
        let fanouts = vec![Fanout::AtMost(10); 2];
        let medium = Self { hidden: 128, fanouts, batch_size: 256, epochs: 20, ..large.clone() };
        let small = Self { batch_size: 64, epochs: 60, ..medium.clone() };
        let wide = data.features().is_some_and(|features| features.width() >= WIDE);
        match data.splits().nodes(Split::Train).len() {
            // Far more weights than labels: halve the weights, and hold them down.
            ..FEW_LABELS if wide => {
                Self { aggregator: Aggregator::Gcn, weight_decay: 0.05, ..small }
            }
            ..FEW_LABELS => Self { weight_decay: 5e-4, ..small },
            FEW_LABELS..MANY_LABELS => medium,
            _ => large,
        }
    }

    /// Checks that every setting is in its range.
    pub fn check(&self) -> Result<()> {
        let counts = [
            ("--hidden", self.hidden, MAX_WIDTH),
            ("the number of --fanouts", self.fanouts.len(), MAX_LAYERS),
            ("--batch-size", self.batch_size, u32::MAX as usize),
            ("--epochs", self.epochs, u32::MAX as usize),
            ("--eval-every", self.eval_every, u32::MAX as usize),
            ("--eval-batch-size", self.eval_batch_size, u32::MAX as usize),
        ];
        for (flag, count, most) in counts {
            if !(1..=most).contains(&count) {
                return Err(TrainError::setting(flag, count, format!("between 1 and {most}")));
            }
        }
        for (flag, rate) in [("--dropout", self.dropout), ("--input-dropout", self.input_dropout)] {
            if !(0.0..1.0).contains(&rate) {
                return Err(TrainError::setting(flag, rate, "at least 0 and below 1"));
            }
        }
        for (flag, value) in [("--lr", self.lr), ("--weight-decay", self.weight_decay)] {
            if !(value.is_finite() && value >= 0.0) {
                return Err(TrainError::setting(flag, value, "finite and not negative"));
            }
        }
        Ok(())
    }

    /// How training samples.
    pub fn sampling(&self) -> Sampling {
        Sampling::new(self.fanouts.clone()).replace(self.replace)
    }
}
