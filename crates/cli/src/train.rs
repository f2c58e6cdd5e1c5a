//! `nhop train`.

use std::path::PathBuf;

use anyhow::Result;
use nhop_graph::{Communities, Dataset};
use nhop_train::{Config, Report, Trainer, Worker};

use crate::data::DataFlags;
use crate::info::Summary;
use crate::output::{self, tell};
use crate::placement::{self, PlacementFlags};
use crate::progress::Progress;
use crate::settings::{self, SettingFlags};

const BUILT_IN_NODES: usize = 20_000;

#[derive(clap::Args)]
pub struct Args {
    /// A data set, or anything that `nhop import` takes [default: a generated graph]
    data: Option<PathBuf>,
    #[command(flatten)]
    flags: DataFlags,
    #[command(flatten)]
    settings: SettingFlags,
    #[command(flatten)]
    placement: PlacementFlags,
}

fn prepare(args: &Args) -> Result<(Dataset, Config)> {
    // Before the data is read, so that a wrong flag is reported at once.
    let model = args.settings.over(&Config::default())?.model;
    let data = match &args.data {
        Some(source) => args.flags.load(source)?,
        None => Communities::new(BUILT_IN_NODES).generate(0)?,
    };
    let mut config = args.settings.over(&Config::for_data(&data, model))?;
    if !args.placement.on_gpu() {
        settings::fit_precision_to_cpu(&mut config);
    }
    tell(format!("data: {}", Summary::of(&data)));
    tell(format!("settings: {}", settings::as_flags(&config)?));
    Ok((data, config))
}

fn train(worker: &Worker, config: Config) -> Result<Report> {
    placement::announce(worker)?;
    let mut progress = Progress::new(worker);
    Ok(Trainer::new(worker, &config)?.fit(|event| progress.show(event))?)
}

pub fn run(args: &Args, json: bool) -> Result<()> {
    let report = args.placement.job()?.run(|| prepare(args), train)?;
    if json {
        return output::print(serde_json::to_string(&report)?);
    }
    let [valid, test] =
        [report.valid, report.test].map(|score| score.map_or("none".into(), |x| format!("{x:.4}")));
    output::print(format!(
        "test {} {test} (valid {valid}, at epoch {})",
        report.metric, report.best_epoch
    ))
}
