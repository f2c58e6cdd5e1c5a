//! The flags that say what a run computes, made from the settings' declarations. They lie over `--config`, which
//! lies over the defaults.

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::{Arg, ArgMatches, Command, FromArgMatches};
use nhop_graph::Dataset;
use nhop_models::Precision;
use nhop_sampler::Fanout;
use nhop_train::{Config, Form, LinkLoss, ModelKind, Overrides, Setting, TaskKind};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::output::tell;
use crate::scripts::ScriptFlags;

#[derive(clap::Args)]
pub struct SettingFlags {
    /// A TOML file whose keys are the names of the flags below; flags win over it
    #[arg(long, value_name = "FILE", help_heading = "Settings from a file")]
    config: Option<PathBuf>,
    #[command(flatten)]
    pub flags: Declared,
    #[command(flatten)]
    scripts: ScriptFlags,
}

/// A flag for each declared setting.
pub struct Declared(pub Overrides);

fn flag(setting: &'static Setting) -> Option<Arg> {
    let help = setting.help().trim_end_matches('.');
    let flag = Arg::new(setting.key())
        .long(setting.key())
        .visible_aliases(setting.aliases())
        .help_heading(setting.group())
        .help(help)
        .long_help(format!("{help} [{}]", setting.details()))
        .value_parser(move |text: &str| {
            setting.give(&mut Overrides::default(), text).map(|()| text.to_string())
        });
    Some(match setting.form()? {
        Form::Switch => flag
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true"),
        Form::Choice(words) => {
            flag.value_name("NAME").value_parser(PossibleValuesParser::new(words))
        }
        // A list may start with -1.
        Form::Value(name) => flag
            .value_name(name)
            .allow_negative_numbers(true)
            .allow_hyphen_values(name.contains(',')),
        _ => flag,
    })
}

impl clap::Args for Declared {
    fn augment_args(command: Command) -> Command {
        command.args(Config::settings().iter().filter_map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Declared {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self(Overrides::default());
        flags.update_from_arg_matches(matches).map(|()| flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        let flags = Config::settings().iter().filter(|setting| setting.form().is_some());
        (flags.filter_map(|setting| {
            Some(setting.give(&mut self.0, matches.get_one::<String>(setting.key())?))
        }))
        .collect::<Result<(), _>>()
        .map_err(|problem| clap::Error::raw(clap::error::ErrorKind::InvalidValue, problem))
    }
}

pub fn finite(text: &str) -> Result<f64, &'static str> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite()).ok_or("not a finite number")
}

pub fn entries(value: impl Serialize) -> Result<Map<String, Value>> {
    let mut entries: Map<_, _> = serde_json::from_value(serde_json::to_value(value)?)?;
    entries.retain(|_, value| !value.is_null());
    Ok(entries)
}

impl SettingFlags {
    /// The settings of the file and the flags. Also finds what mistakes can be found without the data.
    pub fn given(&self, ranks: usize) -> Result<Given<'_>> {
        let file = self.config.as_deref().map(Overrides::read).transpose()?.unwrap_or_default();
        let given = Given { all: self.flags.0.clone().or(file), flags: self, ranks };
        // Defaults that agree with whatever is given.
        let (mut anything, all) = (Config::default(), &given.all);
        let count = |count: Option<usize>| count.unwrap_or(1).clamp(1, 256);
        (anything.heads, anything.hidden) = (1, 2 * count(all.heads) * count(all.blocks));
        if all.one_hot == Some(true) {
            anything.model = ModelKind::Rgcn;
        }
        if all.negatives == Some(0) {
            (anything.task, anything.loss) = (TaskKind::Link, LinkLoss::Softmax);
        }
        if matches!(all.model, Some(ModelKind::LightGcn | ModelKind::Rows)) {
            (anything.task, anything.rows_by_id) = (TaskKind::Link, true);
        }
        if all.model == Some(ModelKind::Rows) {
            anything.fanouts = vec![Fanout::AtMost(0)];
        }
        given.over(&anything).map(|_| given)
    }
}

pub struct Given<'a> {
    pub all: Overrides,
    flags: &'a SettingFlags,
    ranks: usize,
}

impl Given<'_> {
    /// The defaults for `task` on `data` that fit what was given.
    pub fn defaults_for(&self, task: TaskKind, data: &Dataset) -> Config {
        let (mut given, layers) = self.flags.scripts.beside(&self.all);
        given.task = Some(task);
        Config::recommended(data, &given, layers)
    }

    /// The keys of all that was given.
    pub fn keys(&self) -> Vec<String> {
        let given = Config::settings().iter().filter(|setting| setting.is_given(&self.all));
        given.map(Setting::key).chain(self.flags.scripts.keys()).map(String::from).collect()
    }

    /// `defaults` with what was given in their place, checked.
    pub fn over(&self, defaults: &Config) -> Result<Config> {
        let mut config = self.all.over(defaults);
        self.flags.scripts.apply(&mut config, self.all.fanouts.is_some(), self.ranks)?;
        config.check()?;
        Ok(config)
    }

    /// Warns of each flag that does nothing, and of each such key in the file that is not at its default.
    pub fn warn_of_unused(&self, config: &Config, defaults: &Config, data: &Dataset) {
        for setting in Config::settings() {
            let is_meant = setting.is_given(&self.flags.flags.0)
                || (setting.is_given(&self.all)
                    && setting.value(config) != setting.value(defaults));
            if let Some(lack) = setting.lack(config, Some(data)).filter(|_| is_meant) {
                warn_of_no_effect(setting.key(), lack);
            }
        }
    }
}

pub fn warn_of_no_effect(flag: &str, lack: &str) {
    tell(format!("warning: --{flag} has no effect without {lack}"));
}

/// A setting as it is written after its flag.
pub fn plain(value: &Value) -> String {
    value.to_string().replace(['"', '[', ']'], "")
}

/// How results were computed, to follow them, unless that was exactly.
pub fn sampled_with(eval_fanouts: &[Fanout]) -> Option<String> {
    let list = Vec::from_iter(eval_fanouts.iter().map(Fanout::to_string)).join(",");
    (!eval_fanouts.is_empty())
        .then(|| format!("from samples with --eval-fanouts {list}, not by exact inference"))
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

/// The flags that give `config` on `data`, without those that have no effect there.
pub fn as_flags(config: &Config, data: &Dataset) -> String {
    let usual = Config::default();
    let flag = |setting: &Setting| {
        let (key, value) = (setting.key(), setting.value(config));
        match (setting.form()?, &*value) {
            (Form::Switch, "true") => Some(format!("--{key}")),
            (Form::Switch, _) => (setting.value(&usual) != value || !setting.has_one_default())
                .then(|| format!("--{key}=false")),
            (Form::Choice(_), "true") | (_, "") => None,
            (Form::Value("CLASS"), _) => {
                Some(format!("--{key} {}", shlex::try_quote(&value).ok()?))
            }
            _ => Some(format!("--{key} {value}")),
        }
    };
    let used =
        Config::settings().iter().filter(|setting| setting.lack(config, Some(data)).is_none());
    used.filter_map(flag).collect::<Vec<_>>().join(" ")
}
