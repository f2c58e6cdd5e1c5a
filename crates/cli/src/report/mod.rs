//! `nhop report`: one page on some runs.

mod columns;
mod diagnosis;
mod plots;

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use maud::{Markup, html};
use nhop_graph::output::{FileKind, check_file};
use nhop_train::{Breakdown, Config, EpochRecord, Report, Run, Setting, Timings};
use serde_json::json;

use self::columns::Importance;
use self::plots::MAX_CLASSES;
use crate::html::{self, key};
use crate::output;
use crate::progress::trial_flags;
use crate::source::Source;

/// The classes or relations that a table lists.
const MAX_ROWS: usize = 500;

#[derive(clap::Args)]
pub struct Args {
    /// Folders that `nhop train --out` wrote
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// The page to write
    #[arg(long, value_name = "FILE.html", default_value = "report.html")]
    out: PathBuf,
    /// Leave out how much each column matters, for which the data is read
    #[arg(long)]
    no_columns: bool,
}

struct Shown {
    name: String,
    run: Run,
    data: String,
    history: Vec<EpochRecord>,
    /// `None` until the run has ended.
    results: Option<(Report, Breakdown)>,
    /// Or why it is not known.
    columns: Result<Option<Importance>>,
}

impl Shown {
    fn open(path: &Path) -> Result<Self> {
        let run = Run::open(path)?;
        Ok(Self {
            name: path.display().to_string(),
            data: Source::of(&run)?.name(),
            history: run.history()?,
            results: run.results()?,
            columns: Ok(None),
            run,
        })
    }

    fn times(&self) -> [(&'static str, f64); 5] {
        let mut sum = Timings::default();
        self.history.iter().for_each(|record| sum += record.time);
        [
            ("computing", sum.compute),
            ("waiting", sum.wait),
            ("sampling (beside)", sum.sample),
            ("gathering (beside)", sum.gather),
            ("copying (beside)", sum.copy),
        ]
    }
}

fn score(value: Option<f64>) -> String {
    value.filter(|value| value.is_finite()).map_or("–".into(), |value| format!("{value:.4}"))
}

fn summary(runs: &[Shown]) -> Markup {
    html! {
        table {
            tr { @for name in ["Run", "Metric", "Epochs", "Best", "Validation", "Test", "Baseline", "Training, s", "Other test scores"] { th { (name) } } }
            @for (index, shown) in runs.iter().enumerate() {
                tr {
                    th { (key(index)) (shown.name) }
                    td { (shown.run.config().metric) @for class in shown.results.iter().flat_map(|results| &results.0.positive) { " of " (class) } }
                    td { (shown.history.len()) }
                    @if let Some((report, _)) = &shown.results {
                        td { (report.best_epoch) } td { (score(report.valid)) } td { (score(report.test)) } td { (score(report.baseline)) }
                    } @else { td colspan="4" { "not finished" } }
                    td { (format!("{:.1}", shown.history.iter().map(|record| record.seconds).sum::<f64>())) }
                    td { @for (name, &value) in shown.results.iter().flat_map(|results| &results.0.scores) { div { (name) " " (score(Some(value))) } } }
                }
            }
        }
    }
}

fn learning(runs: &[Shown]) -> Markup {
    let plot = |title: &str, value: &dyn Fn(&Shown, &EpochRecord) -> Option<f64>| {
        let points = |shown: &Shown| {
            Vec::from_iter(
                shown
                    .history
                    .iter()
                    .filter_map(|record| Some([record.epoch as f64, value(shown, record)?])),
            )
        };
        plots::curves(title, ("epoch", 1.0), &Vec::from_iter(runs.iter().map(points)))
    };
    let metric = |shown: &Shown| shown.run.config().metric.to_string();
    html! {
        (plot("Training loss", &|_, record| Some(record.train_loss)))
        @for name in BTreeSet::from_iter(runs.iter().map(metric)) {
            (plot(&format!("Validation {name}"), &|shown, record| record.valid.filter(|_| metric(shown) == name)))
        }
    }
}

fn classes(run: &Run, breakdown: &Breakdown) -> Markup {
    let name = |class: usize| run.output_names().get(class).cloned().unwrap_or(class.to_string());
    let mut largest = Vec::from_iter(breakdown.classes.iter().copied().enumerate());
    largest.sort_by_key(|(_, [right, _, missed])| std::cmp::Reverse(right + missed));
    let ratio = |part: usize, whole: usize| score(Some(part as f64 / whole as f64));
    html! {
        div.beside {
            div.wide { table {
                tr { @for name in ["Class", "Examples", "Precision", "Recall", "F1"] { th { (name) } } }
                @for &(class, [right, wrong, missed]) in largest.iter().take(MAX_ROWS) {
                    tr {
                        th { (name(class)) } td { (right + missed) } td { (ratio(right, right + wrong)) }
                        td { (ratio(right, right + missed)) } td { (ratio(2 * right, 2 * right + wrong + missed)) }
                    }
                }
                @if largest.len() > MAX_ROWS { tr { td colspan="5" { "and " (largest.len() - MAX_ROWS) " smaller classes" } } }
            } }
            @if !breakdown.confusion.is_empty() {
                figure.wide {
                    figcaption { "True classes down, predicted ones across" @if largest.len() > MAX_CLASSES { " (the " (MAX_CLASSES) " largest)" } }
                    (plots::confusion(breakdown, &Vec::from_iter(largest.iter().take(MAX_CLASSES).map(|&(class, _)| (class, name(class))))))
                }
            }
        }
    }
}

/// Each relation's test scores, from that with the most queries.
fn relations(report: &Report) -> Markup {
    let names = ["mrr", "hits@1", "hits@3", "hits@10"];
    let mut rows = Vec::from_iter(report.relations.iter().map(|(relation, scores)| {
        (scores.get("queries").map_or(0, |&count| count as usize), relation, scores)
    }));
    rows.sort_by_key(|row| std::cmp::Reverse(row.0));
    html! {
        div.wide { table {
            tr { th { "Relation" } th { "Queries" } @for name in names { th { (name) } } }
            @for (queries, relation, scores) in rows.iter().take(MAX_ROWS) {
                tr { th { (relation) } td { (queries) } @for name in names { td { (score(scores.get(name).copied())) } } }
            }
            @if rows.len() > MAX_ROWS { tr { td colspan="6" { "and " (rows.len() - MAX_ROWS) " smaller relations" } } }
        } }
    }
}

fn settings(runs: &[Shown]) -> Markup {
    let is_used = |setting: &&Setting| {
        runs.iter().any(|shown| setting.lack(shown.run.config(), None).is_none())
    };
    html! {
        table {
            tr { th { "Flag" } @for (index, shown) in runs.iter().enumerate() { th { (key(index)) (shown.name) } } }
            @for setting in Config::settings().iter().filter(is_used) {
                @let values = Vec::from_iter(runs.iter().map(|shown| setting.value(shown.run.config())));
                tr.differs[values.iter().any(|value| *value != values[0])] {
                    td { code { "--" (setting.key()) } }
                    @for value in &values { td { (value) } }
                }
            }
        }
    }
}

fn trials(run: &Run) -> Markup {
    html! {
        table {
            tr { @for name in ["Trial", "Settings", "Validation", "Seconds", "Ending"] { th { (name) } } }
            @for trial in run.trials() {
                tr {
                    th { (trial.trial) } td { code { (trial_flags(trial)) } } td { (score(trial.valid)) }
                    td { (format!("{:.1}", trial.seconds)) } td { (trial.ending) }
                }
            }
        }
    }
}

/// The warning that two of `runs` were tested on different examples, if they were.
fn other_test_sets(runs: &[Shown]) -> Option<String> {
    let mut known = runs.iter().filter_map(|shown| Some((&shown.name, shown.run.test_set()?)));
    let (first, digest) = known.next()?;
    let (other, _) = known.find(|(_, other)| *other != digest)?;
    Some(format!("{first} and {other} have different test sets, so their scores do not compare"))
}

fn page(runs: &[Shown]) -> Markup {
    let longest = runs.iter().flat_map(Shown::times).map(|part| part.1).fold(0.0, f64::max);
    let ended = runs
        .iter()
        .enumerate()
        .filter_map(|(index, shown)| Some((index, shown, shown.results.as_ref()?)));
    let having = |has: fn(&(Report, Breakdown)) -> bool| {
        Vec::from_iter(ended.clone().filter(|(.., results)| has(results)))
    };
    let breakdowns = having(|(_, breakdown)| !breakdown.classes.is_empty());
    let calibrated = having(|(report, _)| report.calibration.is_some());
    let mistaken = having(|(_, breakdown)| !breakdown.worst.is_empty());
    let reports = runs
        .iter()
        .enumerate()
        .filter_map(|(index, shown)| Some((index, shown, &shown.results.as_ref()?.0)));
    let by_relation =
        Vec::from_iter(reports.clone().filter(|(.., report)| report.relations.len() > 1));
    let body = html! {
        h1 { "nhop report" }
        div.wide { (summary(runs)) }
        @for shown in runs {
            p { (shown.name) ": trained on " code { (shown.data) } @if let Some(init) = shown.run.init() { ", starting from " code { (init.display()) } } "." }
        }
        @if let Some(warning) = other_test_sets(runs) { p { strong { (warning) "." } } }
        @for (_, shown, report) in reports { @for remark in [report.warnings(), report.treatments()].concat() { p { (shown.name) ": " (remark) "." } } }
        h2 { "Learning" }
        div.plots { (learning(runs)) }
        h2 { "Where the time went" }
        p { "On rank 0. Loading threads sample, gather and copy beside the thread that computes and waits." }
        div.plots { @for (index, shown) in runs.iter().enumerate() {
            figure { figcaption { (key(index)) (shown.name) } (plots::bars(&shown.times(), longest, index)) }
        } }
        @if !breakdowns.is_empty() { h2 { "Test results by class" } }
        @for (index, shown, (_, breakdown)) in breakdowns { h3 { (key(index)) (shown.name) } (classes(&shown.run, breakdown)) }
        @if !calibrated.is_empty() { h2 { "Probabilities" } }
        @for (index, shown, (report, breakdown)) in calibrated { h3 { (key(index)) (shown.name) } (diagnosis::probabilities(report, breakdown)) }
        @if !mistaken.is_empty() { h2 { "Worst test errors" } }
        @for (index, shown, (_, breakdown)) in mistaken { h3 { (key(index)) (shown.name) } (diagnosis::worst(breakdown)) }
        @if runs.iter().any(|shown| !matches!(shown.columns, Ok(None))) { h2 { "Columns that matter" } }
        @for (index, shown) in runs.iter().enumerate() {
            @match &shown.columns {
                Ok(Some(columns)) => { h3 { (key(index)) (shown.name) } (columns.table(index)) }
                Ok(None) => {}
                Err(cause) => { h3 { (key(index)) (shown.name) } p { "Not known: " (format!("{cause:#}")) "." } }
            }
        }
        @if !by_relation.is_empty() { h2 { "Test results by relation" } }
        @for (index, shown, report) in by_relation { h3 { (key(index)) (shown.name) } (relations(report)) }
        @for shown in runs.iter().filter(|shown| !shown.run.trials().is_empty()) {
            h2 { "Trials for " (shown.name) }
            div.wide { (trials(&shown.run)) }
        }
        h2 { "Settings" }
        div.wide { (settings(runs)) }
    };
    html::page(&format!("nhop: {}", runs[0].name), body)
}

pub fn run(args: &Args, json: bool) -> Result<()> {
    let mut runs = args.runs.iter().map(|path| Shown::open(path)).collect::<Result<Vec<_>>>()?;
    check_file(&args.out, FileKind::Html)?;
    other_test_sets(&runs).iter().for_each(|warning| output::tell(format!("warning: {warning}")));
    for (shown, path) in runs
        .iter_mut()
        .zip(&args.runs)
        .filter(|(shown, _)| shown.results.is_some() && !args.no_columns)
    {
        shown.columns = Importance::of(path);
    }
    let page = page(&runs);
    nhop_graph::atomic::write(&args.out, |file| file.write_all(page.0.as_bytes()))?;
    let reports = runs.iter().map(|shown| shown.results.as_ref().map(|(report, _)| report));
    let columns = runs.iter().map(|shown| Some(shown.columns.as_ref().ok()?.as_ref()?.json()));
    output::wrote_with(
        &args.out,
        json!({ "reports": Vec::from_iter(reports), "columns": Vec::from_iter(columns) }),
        json,
    )
}
