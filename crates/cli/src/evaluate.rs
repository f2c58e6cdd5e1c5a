//! `nhop evaluate`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use nhop_graph::{Dataset, Split};
use nhop_models::Precision;
use nhop_train::{Location, Predictor, Run, Scores, Settings, Worker};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::additions::Additions;
use crate::data::DataFlags;
use crate::placement::PlacementFlags;
use crate::progress::Progress;
use crate::source::{Source, tell_warnings};
use crate::{later, output, settings};

#[derive(clap::Args)]
pub struct Args {
    /// A folder that `nhop train --out` wrote
    run: PathBuf,
    /// Newer data with the same features; or give tables with --edges [default: the run's own data]
    #[arg(long)]
    data: Option<PathBuf>,
    /// The tables hold only new rows, edges and labels, which go on top of the data
    #[arg(long)]
    add: bool,
    #[command(flatten)]
    flags: DataFlags,
    #[command(flatten)]
    placement: PlacementFlags,
}

#[derive(Serialize, Deserialize)]
struct Work {
    run: Run,
    precision: Precision,
}

impl Settings for Work {
    fn terms(&self) -> serde_json::Result<Value> {
        serde_json::to_value(self.run.config())
    }
}

fn prepare(args: &Args) -> Result<(Dataset, Work)> {
    let (run, mut flags) = (Run::open(&args.run)?, args.flags.clone());
    let additions = Additions::take(&mut flags, args.add)?;
    let mut source =
        Source::of(&run)?.overridden(args.data.as_deref(), &flags)?.with_labels_as_before()?;
    let data = additions.put_on(source.load()?)?;
    tell_warnings(&data)?;
    let data = source.for_task(data, run.config().task)?;
    let data = later::split(&run, source.encode(data, run.config(), false)?, Run::testing_unseen)?;
    run.check_applies_to(&data)?;
    ensure!(
        !data.splits().nodes(Split::Test).is_empty(),
        "{} has trained or validated on every label of this data; give newer ones with --data, or with --add --labels FILE",
        args.run.display()
    );
    let mut config = run.config().clone();
    if !args.placement.on_gpu() {
        settings::fit_precision_to_cpu(&mut config);
    }
    Ok((data, Work { run, precision: config.precision }))
}

fn evaluate(worker: &Worker, Work { run, precision }: Work) -> Result<Scores> {
    let mut progress = Progress::new(worker, run.config().metric);
    Ok(Predictor::open(worker, &run)?
        .precision(precision)
        .evaluate(|event| progress.show(event))?)
}

pub fn run(args: &Args, json: bool) -> Result<()> {
    let mut job = args.placement.job()?;
    if args.placement.leaves_gpu_placement_open() {
        job = job.mode(Location::Host);
    }
    let found = job.run(|| prepare(args), evaluate)?;
    if json {
        return output::print(serde_json::to_string(&found)?);
    }
    let Scores { metric, examples, .. } = found;
    let test = found.test.map_or("none".into(), |score| format!("{score:.4}"));
    let baseline = found
        .baseline
        .zip(found.baseline_name)
        .map(|(score, name)| format!("\nbaseline {score:.4} ({name})"));
    let others = found.scores.iter().map(|(name, score)| format!("\n{name} {score:.4}"));
    let rest = String::from_iter(baseline.into_iter().chain(others));
    output::print(format!(
        "test {metric} {test}, on {examples} examples that neither trained nor validated{rest}"
    ))
}
