//! `nhop train`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use nhop_formats::{Export, Notes};
use nhop_graph::Dataset;
use nhop_train::{
    Config, Job, Report, Run, Settings, TaskKind, Worker, cross_validate_with, fit,
    fit_and_predict, fit_from, over_seeds,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::output::tell;
use crate::placement::{self, PlacementFlags};
use crate::progress::{Progress, during};
use crate::runs::{self, Destination};
use crate::training::{self, Earlier, Prepared, TrainingFlags};
use crate::{Usage, predict};

/// The flags that `-h` shows, beside the common settings.
const COMMON: [&str; 11] = [
    "data",
    "trials",
    "budget",
    "out",
    "resume",
    "edges",
    "nodes",
    "label",
    "undirected",
    "ranks",
    "gpu",
];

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
    /// Start from this run's weights, settings and encoders; the examples that it had keep their split
    #[arg(long, value_name = "RUN", conflicts_with = "runs")]
    init: Option<PathBuf>,
    /// Also write each node's prediction, as `nhop predict` would, from the same pass as the test
    #[arg(long, value_name = "FILE", requires = "out")]
    predictions: Option<PathBuf>,
    /// Train from this many seeds in a row, and report the mean and the spread of their scores
    #[arg(long, value_name = "N", default_value = "1")]
    runs: NonZeroUsize,
    #[command(flatten)]
    training: TrainingFlags,
    #[command(flatten)]
    placement: PlacementFlags,
}

#[derive(Serialize, Deserialize)]
struct Work {
    run: Option<Run>,
    init: Option<Run>,
    config: Config,
    runs: NonZeroUsize,
    leaking_share: Option<f64>,
    predictions: Option<PathBuf>,
}

impl Settings for Work {
    fn config(&self) -> Option<&Config> {
        Some(&self.config)
    }

    fn terms(&self) -> serde_json::Result<Value> {
        let mut terms = serde_json::to_value(&self.config)?;
        terms["out"] = self.run.is_some().into();
        terms["init"] = self.init.is_some().into();
        terms["predictions"] = self.predictions.is_some().into();
        terms["runs"] = self.runs.get().into();
        Ok(terms)
    }
}

fn prepare(args: &Args, job: &Job) -> Result<(Dataset, Work)> {
    runs::check_force(job, args.force)?;
    let ranks = job.rank()?.map_or(job.rank_count(), |rank| rank.count());
    // Before the data is read, so that a wrong flag or folder is reported at once.
    let given = args.training.settings.given(ranks)?;
    if args.runs.get() > 1 && args.out.is_some() {
        return Err(Usage(
            "--runs trains a model for each seed and keeps none; leave out --out".into(),
        )
        .into());
    }
    let export = args
        .predictions
        .as_deref()
        .map(Export::new)
        .transpose()
        .map_err(|error| Usage(error.to_string()))?;
    let out = args
        .out
        .as_deref()
        .map(|out| Destination::new(job, out, args.resume, args.force))
        .transpose()?;
    let resumed = out.as_ref().and_then(|out| out.earlier.as_ref());
    let init = args.init.as_deref().filter(|_| resumed.is_none()).map(Run::open).transpose()?;
    let earlier = resumed.or(init.as_ref()).map(|run| Earlier { run, is_start: init.is_some() });

    let Prepared { data, mut config, source, leaking_share } =
        args.training.prepare(&given, earlier, out.is_some())?;
    if let Some(export) = export {
        if config.task != TaskKind::Node || config.is_timed() {
            return Err(Usage("--predictions is for the labels of nodes without times; use `nhop predict` afterwards".into()).into());
        }
        let nodes = data.labelled_type();
        job.is_first_host().then(|| export.check()).transpose()?;
        export.check_ids(std::slice::from_ref(nodes), nodes.nodes().collect::<Vec<_>>())?;
    }
    let run = out.map(|out| out.open(&config, &data, source)).transpose()?;
    let run = run.map(|run| init.iter().fold(run, Run::starting_from));
    training::announce(&data, &mut config, args.placement.on_gpu());
    Ok((
        data,
        Work {
            run,
            init,
            config,
            runs: args.runs,
            leaking_share,
            predictions: args.predictions.clone(),
        },
    ))
}

fn train(
    worker: &Worker,
    Work { run, init, config, runs, leaking_share, predictions }: Work,
) -> Result<Report> {
    placement::announce(worker)?;
    let notes = Notes::of(worker.data())?;
    let mut progress = Progress::of_training(worker, &config);
    let mut observe = |event: nhop_train::Event| progress.show(event);
    let (subjects, mut predicted) = (worker.data().labelled_type(), None);
    let nodes = Vec::from_iter(subjects.nodes().filter(|_| predictions.is_some()));
    let mut report = over_seeds(&config, runs, |config| match &run {
        Some(run) if predictions.is_some() => {
            let (report, found) =
                fit_and_predict(worker, config, (init.as_ref(), Some(run)), &nodes, &mut observe)?;
            predicted = found;
            Ok(report)
        }
        None if config.folds > 0 => {
            cross_validate_with(worker, config, |data| notes.rescale(data), &mut observe)
        }
        run => match &init {
            Some(init) => fit_from(worker, config, (init, run.as_ref()), &mut observe),
            None => fit(worker, config, run.as_ref(), &mut observe),
        },
    })?;
    if report.interrupted {
        runs::tell_hosts_of_interrupt(worker)?;
    }
    if let (Some(predicted), Some(out), Some(run), 0) =
        (predicted, predictions, run, worker.group().rank())
    {
        let export = Export::new(&out)?;
        during("writing", || {
            predict::write(&predicted, (subjects, &nodes), (Vec::new(), &run), &export)
        })?;
        tell(format!("wrote {} rows to {}", nodes.len(), out.display()));
    }
    report.leaking_share = leaking_share;
    Ok(report)
}

pub fn run(args: &Args, json: bool) -> Result<()> {
    let job = args.placement.job()?;
    let report = job.run(|| prepare(args, &job), train)?;
    training::conclude(report, args.out.as_deref(), json)
}
