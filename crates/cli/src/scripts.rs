//! Flags of DGL's and PyG's example scripts that mean something other than any of ours.

use clap::ArgAction::Set;
use nhop_sampler::Fanout;
use nhop_train::{Config, ModelKind, Overrides};

use crate::Usage;

#[derive(clap::Args)]
#[command(next_help_heading = "As in DGL's and PyG's scripts")]
pub struct ScriptFlags {
    /// The width of a hidden layer; for GAT, of each head
    #[arg(long, value_name = "N", conflicts_with = "hidden")]
    num_hidden: Option<usize>,
    /// The number of layers; a single fanout serves for all of them
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=64))]
    num_layers: Option<u8>,
    /// --fanouts in DGL's order, input layer first
    #[arg(long, value_name = "5,10", value_delimiter = ',', allow_hyphen_values = true, action = Set, conflicts_with = "fanouts")]
    fan_out: Option<Vec<Fanout>>,
    /// Seeds per step and rank
    #[arg(long, value_name = "N", conflicts_with = "batch-size")]
    train_batch_size: Option<usize>,
}

impl ScriptFlags {
    /// `given` and what these say that defaults depend on; and the number of layers.
    pub fn beside(&self, given: &Overrides) -> (Overrides, Option<usize>) {
        let mut given = given.clone();
        given.fanouts = given.fanouts.or(self.fan_out.clone());
        given.hidden = given.hidden.or(self.num_hidden);
        given.batch_size = given.batch_size.or(self.train_batch_size);
        (given, self.num_layers.map(usize::from))
    }

    /// The keys of the settings that these fix.
    pub fn keys(&self) -> impl Iterator<Item = &'static str> {
        let has_depth = self.num_layers.is_some() || self.fan_out.is_some();
        self.num_hidden.map(|_| "hidden").into_iter().chain(has_depth.then_some("fanouts"))
    }

    /// `has_fanouts` says whether those in `config` are the user's own.
    pub fn apply(&self, config: &mut Config, has_fanouts: bool, ranks: usize) -> Result<(), Usage> {
        if let Some(width) = self.num_hidden {
            config.hidden = width.saturating_mul(
                if matches!(config.model, ModelKind::Gat | ModelKind::Gatv2) {
                    config.heads
                } else {
                    1
                },
            );
        }
        if let Some(size) = self.train_batch_size {
            config.batch_size = size.saturating_mul(ranks);
        }
        if let Some(fanouts) = &self.fan_out {
            config.fanouts = fanouts.iter().rev().copied().collect();
        }
        let (count, stated) = (config.fanouts.len(), has_fanouts || self.fan_out.is_some());
        match (self.num_layers.map(usize::from), config.fanouts.last()) {
            (Some(layers), _) if stated && count > 1 && count != layers => {
                return Err(Usage(format!(
                    "--num-layers is {layers}, but there are {count} fanouts; give one for each layer"
                )));
            }
            (Some(layers), Some(&last)) => config.fanouts.resize(layers, last),
            _ => {}
        }
        Ok(())
    }
}
