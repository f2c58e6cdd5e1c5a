//! The real binary on stand-in GPUs, held to budgets. `docs/gpu-checks.md` has the method.

mod bound;
mod budget;
mod data;
mod log;
mod report;
mod stand_ins;
mod work;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, io, panic, thread};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use self::budget::{Budget, Case};
use self::log::{Figures, Log, Part};
use self::stand_ins::StandIns;
use crate::workspace::{Workspace, output};

/// What `--only` calls ptxas's report.
const KERNELS: &str = "kernels";
/// A traced run takes about a second. One that spins on a value that no kernel writes never ends.
const SECONDS_PER_RUN: &str = "120";

#[derive(clap::Args)]
pub struct Args {
    /// Print a list of objects in place of the tables
    #[arg(long)]
    json: bool,
    /// Only the rows whose "WORK, MODE" has this text, or `kernels`
    #[arg(long, value_name = "TEXT", conflicts_with = "command")]
    only: Option<String>,
    /// Set the rows' budgets to what is found
    #[arg(long, conflicts_with = "command")]
    record: bool,
    /// Keep the logs in this folder, and have them name the libtorch operator of each wait
    #[arg(long, value_name = "DIR")]
    logs: Option<PathBuf>,
    /// The nhop to run [default: build one]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Run nhop with these arguments instead, and print each rank's totals
    #[arg(last = true)]
    command: Vec<OsString>,
}

struct Tracer {
    nhop: PathBuf,
    stand_ins: StandIns,
    /// Holds a folder of logs for each run.
    logs: PathBuf,
    names_callers: bool,
}

/// `task` for each item, on all cores.
fn in_parallel<T: Sync, R: Send>(items: &[T], task: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let (next, threads) =
        (AtomicUsize::new(0), thread::available_parallelism().map_or(1, usize::from));
    let take_turns = || {
        let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        Vec::from_iter(turns.map_while(|at| Some((at, task(items.get(at)?)))))
    };
    let mut results = thread::scope(|scope| {
        let workers = Vec::from_iter((0..threads).map(|_| scope.spawn(take_turns)));
        let done = workers.into_iter().map(|worker| worker.join());
        Vec::from_iter(
            done.flat_map(|outcome| outcome.unwrap_or_else(|cause| panic::resume_unwind(cause))),
        )
    });
    results.sort_by_key(|&(at, _)| at);
    results.into_iter().map(|(_, result)| result).collect()
}

impl Tracer {
    /// Has `run` run `program` on stand-in GPUs, and returns the logs of its ranks.
    fn trace(
        &self,
        name: &str,
        program: &Path,
        run: impl FnOnce(&mut Command) -> Result<()>,
    ) -> Result<Vec<Log>> {
        let folder = self.logs.join(name.replace(", ", "-").replace(' ', "-"));
        fs::create_dir_all(&folder)?;
        log::files(&folder)?.iter().try_for_each(fs::remove_file)?;
        let mut command = self.stand_ins.command(program, &folder)?;
        let outcome =
            run(command.envs(self.names_callers.then_some(("NHOP_STAND_IN_CALLERS", "1"))));
        let logs = Log::read_all(&folder)?;
        if let Some(rule) = logs.iter().find_map(Log::broken_rule) {
            let rule = format!("a rule is broken: {rule}");
            return Err(outcome
                .err()
                .map_or(anyhow::anyhow!(rule.clone()), |error| error.context(rule)));
        }
        outcome.map(|()| logs.into_iter().filter(Log::has_work).collect())
    }

    /// The figures of the rank that does worst.
    fn measure(&self, case: &Case, data: &Path) -> Result<Figures> {
        let arguments = case.work.arguments(case.mode);
        let logs = self.trace(&case.name(), "timeout".as_ref(), |timeout| {
            let timeout = timeout.arg(SECONDS_PER_RUN).arg(&self.nhop).args(&arguments);
            let ended = timeout.current_dir(data).output().context("cannot run timeout")?;
            let told = String::from_utf8_lossy(&ended.stderr);
            ensure!(
                ended.status.success(),
                "nhop {} ({})\n{told}",
                arguments.join(" "),
                ended.status
            );
            Ok(())
        })?;
        ensure!(logs.len() == case.work.ranks(), "{} processes used a GPU", logs.len());
        let ranks = logs.iter().map(|log| log.figures(case.work.part()));
        let badness =
            |figures: &Figures| (case.budget.breaches(figures).len(), figures.waits.to_bits());
        ranks.collect::<Result<Vec<_>>>()?.into_iter().rev().max_by_key(badness).context("no rank")
    }

    fn run_command(&self, args: &Args) -> Result<()> {
        let logs = self.trace("command", &self.nhop, |nhop| {
            if args.json {
                nhop.stdout(io::stderr());
            }
            let status = nhop.args(&args.command).status().context("cannot run nhop")?;
            ensure!(status.success(), "nhop failed ({status})");
            Ok(())
        })?;
        let totals = logs.iter().map(|log| Ok(report::figures(&log.figures(Part::Whole)?)));
        let totals = totals.collect::<Result<Vec<_>>>()?;
        if args.json {
            println!("{:#}", Value::from(totals));
            return Ok(());
        }
        if totals.is_empty() {
            println!("No process gave a GPU any work; pass --gpu.");
        }
        for (rank, totals) in totals.iter().enumerate() {
            println!("\nRank {rank}, from start to end:");
            for (name, figure) in totals.as_object().into_iter().flatten() {
                println!("  {:17}{figure}", name.replace('_', " "));
            }
        }
        Ok(())
    }

    /// Prints ptxas's report unless `is_quiet`, and returns a complaint for each spill.
    fn check_kernels(&self, is_quiet: bool) -> Result<Vec<String>> {
        let report = output(Command::new(&self.nhop).args(["doctor", "--kernels"]))?;
        let kernels: Vec<Value> = serde_json::from_str(&report)?;
        if !is_quiet {
            report::print_kernels(&kernels)?;
        }
        let spilling = kernels.iter().filter(|kernel| kernel["spilled_bytes"] != 0);
        Ok(spilling.map(|kernel| format!("a kernel spills: {kernel}")).collect())
    }

    fn run_cases(&self, workspace: &Workspace, args: &Args) -> Result<()> {
        let (path, only) = (workspace.root.join(budget::PATH), args.only.as_deref().unwrap_or(""));
        let table = fs::read_to_string(&path)?;
        let mut cases = budget::parse(&table)?;
        let chosen = Vec::from_iter(cases.iter().filter(|case| case.name().contains(only)));
        ensure!(!chosen.is_empty() || only == KERNELS, "no row of {} has `{only}`", budget::PATH);

        let folder = tempfile::tempdir()?;
        let needed = Vec::from_iter(BTreeSet::from_iter(chosen.iter().map(|case| case.work.data)));
        let made = in_parallel(&needed, |data| data.make(&self.nhop, folder.path()));
        made.into_iter().collect::<Result<()>>()?;

        let (mut traced, mut complaints) = (Vec::new(), Vec::new());
        let outcomes = in_parallel(&chosen, |case| self.measure(case, folder.path()));
        for (case, outcome) in chosen.into_iter().zip(outcomes) {
            match outcome {
                Ok(found) => traced.push((case, found)),
                Err(error) => complaints.push(format!("{}: {error:#}", case.name())),
            }
        }
        if args.json {
            let rows = traced.iter().map(|(case, found)| report::json(case, found));
            println!("{:#}", Value::from_iter(rows));
        } else {
            report::print(&traced);
        }
        if only.is_empty() || only == KERNELS {
            complaints.extend(self.check_kernels(args.json)?);
        }

        if args.record {
            let found = Vec::from_iter(
                traced.iter().map(|(case, figures)| (case.name(), Budget::around(figures))),
            );
            for (name, budget) in found {
                cases
                    .iter_mut()
                    .filter(|case| case.name() == name)
                    .for_each(|case| case.budget = budget);
            }
            fs::write(path, budget::rewrite(&table, &cases))?;
        } else {
            for (case, found) in &traced {
                let breaches = case.budget.breaches(found).into_iter();
                complaints.extend(breaches.map(|breach| format!("{}: {breach}", case.name())));
            }
        }
        if !complaints.is_empty() {
            bail!("the GPU path fails its checks\n{}", complaints.join("\n"));
        }
        Ok(())
    }
}

pub fn run(workspace: &Workspace, args: &Args) -> Result<()> {
    if let Some(file) = stand_ins::lacking(workspace) {
        eprintln!(
            "skipped: {} is missing; the trace needs the torch wheel's CUDA build",
            file.display()
        );
        if args.json {
            println!("[]");
        }
        return Ok(());
    }
    let scratch = tempfile::tempdir()?;
    let tracer = Tracer {
        nhop: workspace.binary(args.binary.as_deref())?,
        stand_ins: StandIns::provide(workspace)?,
        logs: path::absolute(args.logs.as_deref().unwrap_or(scratch.path()))?,
        names_callers: args.logs.is_some(),
    };
    if args.command.is_empty() {
        tracer.run_cases(workspace, args)
    } else {
        tracer.run_command(args)
    }
}
