//! The flags that say what a run computes, laid over the defaults.

use anyhow::Result;
use nhop_models::Precision;
use nhop_sampler::Fanout;
use nhop_train::Config;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::Usage;
use crate::output::tell;

/// Serialises to the keys of [`Config`]; a flag that was not given is null.
#[derive(clap::Args, Serialize)]
#[serde(rename_all = "kebab-case")]
#[command(next_help_heading = "Model and training (defaults depend on the data's size)")]
pub struct SettingFlags {
    /// The model
    #[arg(long, value_parser = ["sage"])]
    model: Option<String>,
    /// How GraphSAGE combines neighbours
    #[arg(long, value_parser = ["mean", "gcn", "pool", "max"])]
    aggregator: Option<String>,
    /// The whole width of a hidden layer
    #[arg(long, value_name = "N")]
    hidden: Option<usize>,
    /// Neighbours per node and layer, from the seeds outward; -1 is all of them
    #[arg(long, value_name = "10,10", value_delimiter = ',', allow_hyphen_values = true, action = clap::ArgAction::Set)]
    fanouts: Option<Vec<Fanout>>,
    /// Draw neighbours with replacement
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    replace: Option<bool>,
    /// The rate of dropout between layers
    #[arg(long, value_name = "P", value_parser = finite)]
    dropout: Option<f64>,
    /// The rate of dropout on the features
    #[arg(long, value_name = "P", value_parser = finite)]
    input_dropout: Option<f64>,
    /// Adam's learning rate
    #[arg(long, value_name = "X", value_parser = finite)]
    lr: Option<f64>,
    /// The L2 penalty
    #[arg(long, value_name = "X", value_parser = finite)]
    weight_decay: Option<f64>,
    /// Seeds per step, over all ranks
    #[arg(long, value_name = "N")]
    batch_size: Option<usize>,
    /// Passes over the training nodes
    #[arg(long, value_name = "N")]
    epochs: Option<usize>,
    /// The root of all randomness
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The arithmetic of matrix products
    #[arg(long, value_parser = ["f32", "tf32", "bf16"])]
    precision: Option<String>,
    /// Epochs between validations
    #[arg(long, value_name = "N")]
    eval_every: Option<usize>,
    /// Seeds per step of evaluation, over all ranks
    #[arg(long, value_name = "N")]
    eval_batch_size: Option<usize>,
}

fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or("not a finite number")
}

pub fn entries(value: impl Serialize) -> Result<Map<String, Value>> {
    let mut entries: Map<_, _> = serde_json::from_value(serde_json::to_value(value)?)?;
    entries.retain(|_, value| !value.is_null());
    Ok(entries)
}

impl SettingFlags {
    /// `defaults` with the given flags in their place, checked.
    pub fn over(&self, defaults: &Config) -> Result<Config> {
        let mut settings = entries(defaults)?;
        settings.extend(entries(self)?);
        let config: Config =
            serde_json::from_value(settings.into()).map_err(|error| Usage(error.to_string()))?;
        config.check()?;
        Ok(config)
    }
}

/// Falls back to f32, with a warning, where the CPU lacks the precision asked for.
pub fn fit_precision_to_cpu(config: &mut Config) {
    let lacking = match config.precision {
        Precision::Tf32 => "only GPUs have TF32",
        Precision::Bf16 if !nhop_models::supports_bf16() => "this CPU has no bf16 instructions",
        _ => return,
    };
    tell(format!("warning: {lacking}, so the run computes in f32"));
    config.precision = Precision::F32;
}

/// The flags that give `config`.
pub fn as_flags(config: &Config) -> Result<String> {
    let flag = |(key, value): (String, Value)| match value {
        Value::Bool(false) => None,
        Value::Bool(true) => Some(format!("--{key}")),
        value => Some(format!("--{key} {}", value.to_string().replace(['"', '[', ']'], ""))),
    };
    Ok(entries(config)?.into_iter().filter_map(flag).collect::<Vec<_>>().join(" "))
}
