//! The settings that a search varies, and a step from some to others nearby.

use nhop_graph::{Dataset, Key};
use nhop_models::NormKind;
use nhop_sampler::Fanout;
use serde_json::{Map, Value};

use crate::{Config, ModelKind, Result, TaskKind, architecture};

/// The keys that are searched.
pub(super) const SEARCHED: [&str; 6] = ["model", "fanouts", "hidden", "norm", "dropout", "lr"];
/// Those that may change with them.
const DEPENDENT: [&str; 3] = ["activation", "residual", "skip"];

const DEPTHS: [f64; 8] = [1.0, 2.0, 3.0, 4.0, 6.0, 8.0, 12.0, 16.0];
/// Each sampled layer multiplies the size of a batch.
const MOST_SAMPLED_LAYERS: usize = 3;
/// From this many layers, they get residuals.
const DEEP: usize = 4;
const WIDTHS: [f64; 8] = [16.0, 32.0, 64.0, 96.0, 128.0, 192.0, 256.0, 512.0];
const DROPOUTS: [f64; 7] = [0.0, 0.1, 0.2, 0.3, 0.5, 0.6, 0.7];
const RATES: [f64; 7] = [0.0003, 0.001, 0.002, 0.003, 0.005, 0.01, 0.02];
/// No trial has more than this many times the hidden values of the first.
const MOST_GROWTH: usize = 6;

/// The value of `grid` that lies one or sometimes two places from `value`.
fn beside(grid: &[f64], value: f64, key: Key) -> f64 {
    let (places, at) =
        (1 + usize::from(key.at(0).below(3) == 0), grid.partition_point(|&other| other < value));
    let at = match key.at(1).below(2) {
        0 => at.saturating_sub(places),
        _ => at + places - usize::from(grid.get(at) != Some(&value)),
    };
    grid[at.min(grid.len() - 1)]
}

fn one_of<T: Copy>(choices: &[T], key: Key) -> T {
    choices[key.below(choices.len() as u64) as usize]
}

/// What varies of `config`, by key.
pub(super) fn settings(config: &Config) -> Result<Map<String, Value>> {
    let all = serde_json::to_value(config)?;
    let of_rows = Some(&"embedding-lr").filter(|_| !config.model.has_weights());
    Ok(SEARCHED
        .iter()
        .chain(&DEPENDENT)
        .chain(of_rows)
        .map(|&key| (key.into(), all[key].clone()))
        .collect())
}

/// What may be tried.
pub(super) struct Space<'a> {
    pub first: &'a Config,
    /// The keys that must stay as they are in `first`.
    pub held: &'a [String],
    pub data: &'a Dataset,
}

impl Space<'_> {
    fn is_free(&self, key: &str) -> bool {
        let is_idle = ["model", "norm", "dropout", "residual"].contains(&key)
            && !self.first.model.has_weights();
        !is_idle && !self.held.iter().any(|held| held == key)
    }

    fn models(&self) -> &'static [ModelKind] {
        use ModelKind::{Gat, Gcn, Gin, Rgat, Rgcn, Sage};
        match self.first.task {
            TaskKind::Graph => &[Gin, Sage, Gat, Gcn],
            _ if self.first.is_timed() => &[Rgcn, Sage, Gat],
            _ if self.data.graph().relation_count() > 2 => &[Sage, Gat, Rgcn, Rgat],
            _ => &[Sage, Gat, Gcn],
        }
    }

    fn change(&self, config: &mut Config, searched: &str, key: Key) {
        match searched {
            "model" => config.model = one_of(self.models(), key),
            "fanouts" => {
                let (depth, last) =
                    (config.fanouts.len() as f64, config.fanouts[config.fanouts.len() - 1]);
                config.fanouts.resize(beside(&DEPTHS, depth, key) as usize, last);
            }
            "hidden" => config.hidden = beside(&WIDTHS, config.hidden as f64, key) as usize,
            "norm" => {
                config.norm = one_of(&[NormKind::None, NormKind::Layer, NormKind::Batch], key)
            }
            "dropout" => config.dropout = beside(&DROPOUTS, config.dropout, key),
            _ => config.lr = beside(&RATES, config.lr, key),
        }
    }

    /// `parent` with about `changes` settings changed, as `key` draws them; `None` if that cannot be trained.
    pub fn step(&self, parent: &Config, changes: usize, key: Key) -> Option<Config> {
        let (first, mut config) = (self.first, parent.clone());
        let mut free =
            Vec::from_iter(SEARCHED.into_iter().filter(|searched| self.is_free(searched)));
        key.at(0).shuffle(&mut free);
        (1..)
            .zip(free.into_iter().take(changes))
            .for_each(|(at, searched)| self.change(&mut config, searched, key.at(at)));
        if self.is_free("activation") && config.model != parent.model {
            let plain = Config { activation: Config::default().activation, ..config.clone() };
            config.activation =
                architecture::of(config.model).defaults(plain, self.data).activation;
        }
        if self.is_free("embedding-lr") && !first.model.has_weights() && first.lr > 0.0 {
            // The rows are nearly all that such a model learns.
            config.embedding_lr = first.embedding_lr * config.lr / first.lr;
        }
        if self.is_free("residual") {
            config.residual = first.residual || config.fanouts.len() >= DEEP;
        }
        if self.is_free("skip") {
            config.skip = first.skip && config.residual == first.residual;
        }
        let is_whole = config.trains_whole()
            || config.task == TaskKind::Graph
            || config.fanouts.contains(&Fanout::AtMost(0));
        let values = |config: &Config| config.hidden * config.fanouts.len();
        let fits = (is_whole
            || config.fanouts.len() <= MOST_SAMPLED_LAYERS.max(first.fanouts.len()))
            && values(&config) <= MOST_GROWTH * values(first);
        (fits && config.check().and_then(|()| config.check_data(self.data)).is_ok())
            .then_some(config)
    }
}
