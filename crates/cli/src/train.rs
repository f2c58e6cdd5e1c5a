//! `nhop train`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, bail};
use nhop_formats::Notes;
use nhop_graph::{Dataset, Split, Splits};
use nhop_train::{
    Config, Job, Report, Run, Settings, TaskKind, Trainer, Worker, cross_validate_with, over_seeds,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Usage;
use crate::data::DataFlags;
use crate::info::Summary;
use crate::output::{self, tell};
use crate::placement::{self, PlacementFlags};
use crate::progress::Progress;
use crate::runs::{self, Destination};
use crate::settings::{self, SettingFlags};
use crate::source::{Source, fractions, tell_news, warn_of_leaks, warn_of_twins};

/// The flags that `-h` shows, beside the common settings.
const COMMON: [&str; 9] =
    ["data", "out", "resume", "edges", "nodes", "label", "undirected", "ranks", "gpu"];

/// Keeps all but the common flags for `--help`, and puts those under one heading for `-h`.
pub fn shorten_help(command: clap::Command) -> clap::Command {
    let is_common = |id: &str| {
        COMMON.contains(&id)
            || Config::settings().iter().any(|setting| setting.key() == id && setting.is_common())
    };
    command.mut_args(|flag| match is_common(flag.get_id().as_str()) {
        true if flag.is_positional() => flag,
        true => flag.help_heading("The most used"),
        false => flag.hide_short_help(true),
    })
}

#[derive(clap::Args)]
pub struct Args {
    /// A data set, or anything that `nhop import` takes [default: a generated graph]
    data: Option<PathBuf>,
    /// The same as DATA
    #[arg(long, value_name = "DATA", conflicts_with = "data")]
    dataset: Option<PathBuf>,
    /// The folder for the settings, the metrics and the checkpoint
    #[arg(long, value_name = "RUN")]
    out: Option<PathBuf>,
    /// Continue the run in --out, or start it if there is none
    ///
    /// It keeps its data and settings.
    #[arg(long, requires = "out", conflicts_with = "force")]
    resume: bool,
    /// Replace the run in --out
    #[arg(long, requires = "out")]
    force: bool,
    /// Train from this many seeds in a row, and report the mean and the spread of their scores
    #[arg(long, value_name = "N", default_value = "1")]
    runs: NonZeroUsize,
    /// For --task link: the shares of links that train, validate and test [default: the data's, or 0.85,0.05,0.1]
    #[arg(long, value_name = "0.85,0.05,0.1", value_parser = fractions)]
    edge_split: Option<[f64; 3]>,
    #[command(flatten)]
    flags: DataFlags,
    #[command(flatten)]
    settings: SettingFlags,
    #[command(flatten)]
    placement: PlacementFlags,
}

#[derive(Serialize, Deserialize)]
struct Work {
    run: Option<Run>,
    config: Config,
    runs: NonZeroUsize,
    leaking_share: Option<f64>,
}

impl Settings for Work {
    fn config(&self) -> Option<&Config> {
        Some(&self.config)
    }

    fn terms(&self) -> serde_json::Result<Value> {
        let mut terms = serde_json::to_value(&self.config)?;
        terms["out"] = self.run.is_some().into();
        terms["runs"] = self.runs.get().into();
        Ok(terms)
    }
}

fn prepare(args: &Args, job: &Job) -> Result<(Dataset, Work)> {
    runs::check_force(job, args.force)?;
    let ranks = job.rank()?.map_or(job.rank_count(), |rank| rank.count());
    // Before the data is read, so that a wrong flag or folder is reported at once.
    let given = args.settings.given(ranks)?;
    if args.runs.get() > 1 && args.out.is_some() {
        return Err(Usage(
            "--runs trains a model for each seed and keeps none; leave out --out".into(),
        )
        .into());
    }
    let out = args
        .out
        .as_deref()
        .map(|out| Destination::new(job, out, args.resume, args.force))
        .transpose()?;
    let earlier = out.as_ref().and_then(|out| out.earlier.as_ref());

    let mut source = earlier
        .map(Source::of)
        .transpose()?
        .unwrap_or_default()
        .overridden(args.data.as_deref().or(args.dataset.as_deref()), &args.flags)?;
    let folds = given.all.folds.unwrap_or(0).min(1 << 32);
    if folds > 0 {
        source = source.for_folds();
    }
    let mut data = source.load_to_train()?;
    tell_news(&data)?;
    source.edge_split = args.edge_split.or(source.edge_split);
    let (mut leaking_share, keeps_links) = (None, source.keeps_split_of(&data));
    let task = given
        .all
        .task
        .or(earlier.map(|run| run.config().task))
        .unwrap_or(TaskKind::for_data(&data))
        .task();
    if task.holds_out_links() {
        let weighted = given.all.weighted.or(earlier.map(|run| run.config().weighted));
        data = source.for_links(data, weighted == Some(true))?;
        leaking_share = keeps_links.then(|| warn_of_leaks(&data)).transpose()?.flatten();
        warn_of_twins(&data)?;
    }
    if let Some(labels) = data.labels().filter(|_| folds > 2) {
        // The defaults follow the size of a fold's split, and not of the one that folds replace.
        let splits = Splits::fold(labels, [0, folds], 0);
        data = data.with_splits(splits)?;
    }
    let defaults = earlier.map_or_else(|| given.defaults(&data), |run| Ok(run.config().clone()))?;
    let mut config = given.over(&defaults)?;
    config.check_data(&data)?;
    if config.folds > 0 && args.out.is_some() {
        return Err(Usage(
            "--folds trains a model for each fold and keeps none; leave out --out".into(),
        )
        .into());
    }
    given.warn_of_unused(&config, &defaults, &data);
    let (flags, is_new) = (&args.flags, earlier.is_none());
    let draws_links = task.holds_out_links() && !keeps_links;
    let is_drawn = draws_links || (task.uses_labels() && Notes::of(&data)?.has_drawn_split());
    let unused = [
        (
            "split-seed",
            "a random split, such as --split 0.6,0.2,0.2",
            is_new && folds == 0 && flags.split_seed.is_some() && !is_drawn,
        ),
        (
            "no-validation",
            "a split that lacks validation nodes",
            is_new && flags.no_validation && !data.splits().nodes(Split::Valid).is_empty(),
        ),
        (
            "split-seed",
            "a random split, which --folds replaces; use --seed",
            folds > 0 && flags.split_seed.is_some(),
        ),
        ("edge-split", "--task link", args.edge_split.is_some() && !task.holds_out_links()),
        (
            "checkpoint-every",
            "--out",
            args.settings.flags.0.checkpoint_every.is_some() && args.out.is_none(),
        ),
    ];
    unused
        .iter()
        .filter(|(.., is_unused)| *is_unused)
        .for_each(|(flag, lack, _)| settings::warn_of_no_effect(flag, lack));
    if task.uses_labels() && config.node_feats {
        for column in Notes::of(&data)?.telltale_columns(&data)?.iter().take(5) {
            let column = column.replace(char::is_control, " ");
            tell(format!(
                "warning: the column `{column}` alone gives the label away; unless it is known before the label is, leave it out with --ignore"
            ));
        }
    }

    let source = serde_json::to_value(source)?;
    let run = out.map(|out| out.open(&config, &data, source)).transpose()?;
    if !args.placement.on_gpu() {
        settings::fit_precision_to_cpu(&mut config);
    }
    tell(format!("data: {}", Summary::of(&data).for_run(!task.uses_labels())));
    tell(format!("settings: {}", settings::as_flags(&config, &data)));
    Ok((data, Work { run, config, runs: args.runs, leaking_share }))
}

fn train(worker: &Worker, Work { run, config, runs, leaking_share }: Work) -> Result<Report> {
    placement::announce(worker)?;
    let notes = Notes::of(worker.data())?;
    let mut progress = Progress::new(worker, config.metric);
    let mut observe = |event: nhop_train::Event| progress.show(event);
    let mut report = over_seeds(&config, runs, |config| match &run {
        Some(run) => Trainer::new(worker, config)?.fit_in(run, &mut observe),
        None if config.folds > 0 => {
            cross_validate_with(worker, config, |data| notes.rescale(data), &mut observe)
        }
        None => Trainer::new(worker, config)?.fit(&mut observe),
    })?;
    if report.interrupted {
        runs::tell_hosts_of_interrupt(worker)?;
    }
    report.leaking_share = leaking_share;
    Ok(report)
}

pub fn run(args: &Args, json: bool) -> Result<()> {
    let job = args.placement.job()?;
    let report = job.run(|| prepare(args, &job), train)?;
    if let Some(out) = args.out.as_ref().map(|out| out.to_string_lossy()) {
        let out = shlex::try_quote(&out)?;
        if report.interrupted {
            bail!(
                "interrupted; the run is saved, and `nhop train --out {out} --resume` continues it"
            );
        }
        tell(format!("to predict: nhop predict {out} --out predictions.csv"));
    }
    report.warnings().iter().for_each(|warning| tell(format!("warning: {warning}")));
    if json {
        return output::print(serde_json::to_string(&report)?);
    }
    let [valid, test] =
        [report.valid, report.test].map(|score| score.map_or("none".into(), |x| format!("{x:.4}")));
    let counts = [(report.runs.len(), "runs"), (report.folds.len(), "folds")];
    let counts = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{count} {what}"));
    let means = Some(Vec::from_iter(counts).join(" of ")).filter(|counts| !counts.is_empty());
    let means = means.map(|counts| format!(", the means of {counts}")).unwrap_or_default();
    let spread = report.test_std.map(|spread| format!(" ± {spread:.4}")).unwrap_or_default();
    let others =
        String::from_iter(report.scores.iter().map(|(name, score)| format!("\n{name} {score:.4}")));
    let sampled = settings::sampled_with(&report.eval_fanouts)
        .map(|how| format!(", {how}"))
        .unwrap_or_default();
    let positive = report.positive.map(|class| {
        format!(", with `{}` as the positive class", class.replace(char::is_control, " "))
    });
    let baseline = report
        .baseline
        .zip(report.baseline_name)
        .map(|(score, name)| format!("\nbaseline {score:.4} ({name})"));
    let [positive, baseline] = [positive, baseline].map(Option::unwrap_or_default);
    output::print(format!(
        "test {} {test}{spread} (valid {valid}, at epoch {}){positive}{means}{sampled}{baseline}{others}",
        report.metric, report.best_epoch
    ))
}
