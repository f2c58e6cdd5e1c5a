//! `nhop tune`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use nhop_graph::Dataset;
use nhop_graph::output::TRIALS;
use nhop_train::{Config, Job, Limit, Report, Run, Search, Settings, Winner, Worker, fit};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Usage;
use crate::output::tell;
use crate::placement::{self, PlacementFlags};
use crate::progress::Progress;
use crate::settings;
use crate::training::{self, Prepared, TrainingFlags};

/// Unless `--ranks` says otherwise, at most so many trials share a CPU and its memory.
const MOST_SIDE_BY_SIDE: usize = 8;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("limit").required(true).args(["trials", "budget"]))]
pub struct Args {
    /// Try this many settings; the same command then tries the same ones
    #[arg(long, value_name = "N")]
    trials: Option<NonZeroUsize>,
    /// Try settings for this long, such as 20m or 2h, the winner's own run included
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    budget: Option<Duration>,
    /// The folder for the trials, and for the winner's run
    #[arg(long, value_name = "RUN")]
    out: PathBuf,
    /// Continue the search in --out, or start it if there is none
    #[arg(long, conflicts_with = "force")]
    resume: bool,
    /// Replace the search and the run in --out
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    training: TrainingFlags,
    #[command(flatten)]
    placement: PlacementFlags,
}

#[derive(Serialize, Deserialize)]
struct Work {
    search: Search,
    out: PathBuf,
    resumes: bool,
    source: Value,
    /// The winner's command, as far as its settings.
    command: String,
    leaking_share: Option<f64>,
}

impl Settings for Work {
    fn config(&self) -> Option<&Config> {
        Some(self.search.first())
    }
}

fn prepare(args: &Args, limit: Limit) -> Result<(Dataset, Work)> {
    // Each trial has one rank.
    let (given, folder) = (args.training.settings.given(1)?, args.out.join(TRIALS));
    let has_search = Search::is_at(&folder);
    Run::check_destination(&args.out, args.force || (args.resume && has_search))?;
    if has_search && !(args.resume || args.force) {
        let out = args.out.display();
        return Err(Usage(format!(
            "{out} holds a search already; pass --resume to continue it, or --force to replace it"
        ))
        .into());
    }
    let Prepared { data, mut config, source, leaking_share } =
        args.training.prepare(&given, None, true)?;
    training::announce(&data, &mut config, args.placement.on_gpu());
    let search = Search::open(&folder, args.resume, &data, (config, given.keys()), limit)?;
    if let Some(run) =
        (args.resume && Run::is_at(&args.out)).then(|| Run::open(&args.out)).transpose()?
        && (run.trials().is_empty() || !search.has_tried(run.config())?)
    {
        let out = args.out.display();
        return Err(Usage(format!("the run in {out} is not as this search left it, and its winner would replace that; choose another --out, or pass --force")).into());
    }
    let command = format!(
        "nhop train {}",
        shlex::try_join(args.training.data_arguments()?.iter().map(String::as_str))?
    );
    Ok((
        data,
        Work {
            search,
            out: args.out.clone(),
            resumes: args.resume,
            source,
            command,
            leaking_share,
        },
    ))
}

/// The winner's report, on rank 0.
fn tune(worker: &Worker, work: Work) -> Result<Option<Report>> {
    placement::announce(worker)?;
    let mut progress = Progress::new(worker, work.search.first().metric);
    let Winner { config, trial, trials, .. } =
        work.search.run(worker, |event| progress.show(event))?;
    if worker.group().rank() > 0 {
        return Ok(None);
    }
    tell(format!(
        "trial {trial} of {} wins, and is trained again to be kept and tested",
        trials.len()
    ));
    let (worker, data) = (worker.alone(), worker.data());
    let earlier =
        (work.resumes && Run::is_at(&work.out)).then(|| Run::open(&work.out)).transpose()?;
    let run = match earlier.filter(|run| *run.config() == config) {
        Some(mut run) => run.resume(&config, data, work.source).map(|()| run)?,
        None => Run::create(&work.out, &config, data, work.source, true)?,
    };
    let mut progress = Progress::of_training(&worker, &config);
    let mut report =
        fit(&worker, &config, Some(&run.with_trials(trials)), |event| progress.show(event))?;
    tell(format!("the winner: {} {}", work.command, settings::as_flags(&config, data)));
    report.leaking_share = work.leaking_share;
    Ok(Some(report))
}

pub fn run(args: &Args, json: bool) -> Result<()> {
    let limit = args
        .trials
        .map_or(Limit::Budget(args.budget.unwrap_or_default()), |count| Limit::Trials(count.get()));
    let mut job = args.placement.job()?;
    if args.placement.has_hosts_or_restarts() || job.rank()?.is_some_and(|rank| !rank.has_parent())
    {
        return Err(Usage("nhop tune starts its own ranks on one host; leave out --hosts and --max-restarts, and torchrun or srun".into()).into());
    }
    if args.placement.leaves_ranks_open() && job.rank()?.is_none() {
        let most = args.trials.map_or(usize::MAX, NonZeroUsize::get).min(MOST_SIDE_BY_SIDE);
        job = job.ranks(Job::new().thread_count().min(most));
    }
    let report = job.run(|| prepare(args, limit), tune)?;
    report.map_or(Ok(()), |report| training::conclude(report, Some(&args.out), json))
}
