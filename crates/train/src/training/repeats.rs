//! Training several models for one score: on each of some folds, or from each of some seeds.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use nhop_graph::{Dataset, GraphError, Splits};

use crate::{Config, Event, Report, Result, TrainError, Trainer, Worker};

/// Trains a new model for each of `config.folds` folds of the labelled examples. Each is tested on its
/// own fold, at the epoch that the next fold chooses, and trained on the rest. The report has the means.
pub fn cross_validate(
    worker: &Worker,
    config: &Config,
    observe: impl FnMut(Event),
) -> Result<Report> {
    cross_validate_with(worker, config, Ok, observe)
}

/// As [`cross_validate`]. `refit` is given the data with each fold's split, to scale its features by that.
pub fn cross_validate_with(
    worker: &Worker,
    config: &Config,
    refit: impl Fn(Dataset) -> Result<Dataset, GraphError>,
    mut observe: impl FnMut(Event),
) -> Result<Report> {
    let (labels, count) =
        (worker.data().labels().ok_or(TrainError::Missing("labels"))?, config.folds);
    if !(3..=labels.labelled().count()).contains(&count) {
        return Err(TrainError::setting(
            "--folds",
            count,
            "between 3 and the number of labelled examples",
        ));
    }
    let fit = |fold| {
        let mut data = refit(worker.data().clone().with_splits(Splits::fold(
            labels,
            [fold, count],
            config.seed,
        ))?)?;
        if config.inductive {
            data.make_inductive()?;
        }
        let worker = worker.on_other(data)?;
        Trainer::new(&worker, config)?.fit(&mut observe)
    };
    let reports = (0..count).map(fit).collect::<Result<Vec<_>>>()?;
    Ok(Report { folds: reports.iter().map(|report| report.test).collect(), ..means(&reports) })
}

/// The means of what `run` reports for `count` seeds in a row, the first of which is that of `config`. One seed
/// gives its own report.
pub fn over_seeds(
    config: &Config,
    count: NonZeroUsize,
    mut run: impl FnMut(&Config) -> Result<Report>,
) -> Result<Report> {
    if count.get() == 1 {
        return run(config);
    }
    let seeded =
        |later: usize| Config { seed: config.seed.saturating_add(later as u64), ..config.clone() };
    seeded(count.get() - 1).check_ranges()?;
    let reports = (0..count.get()).map(|later| run(&seeded(later))).collect::<Result<Vec<_>>>()?;
    let (mean, runs) = (means(&reports), Vec::from_iter(reports.iter().map(|report| report.test)));
    let squares = runs.iter().map(|&test| Some((test? - mean.test?).powi(2))).sum::<Option<f64>>();
    let test_std = squares.map(|squares| (squares / (count.get() - 1) as f64).sqrt());
    Ok(Report { runs, test_std, ..mean })
}

/// The mean of each figure in `reports`, of which there is at least one.
fn means(reports: &[Report]) -> Report {
    let count = reports.len();
    let mean = |of: &dyn Fn(&Report) -> Option<f64>| {
        reports.iter().map(of).sum::<Option<f64>>().map(|sum| sum / count as f64)
    };
    let score =
        |name: &String| Some((name.clone(), mean(&|report| report.scores.get(name).copied())?));
    let of_relation = |(relation, scores): (&String, &BTreeMap<String, f64>)| {
        let score = |name: &String| {
            Some((
                name.clone(),
                mean(&|report| report.relations.get(relation)?.get(name).copied())?,
            ))
        };
        (relation.clone(), scores.keys().filter_map(score).collect())
    };
    Report {
        train_loss: (0..)
            .map_while(|epoch| mean(&|report| report.train_loss.get(epoch).copied()))
            .collect(),
        best_epoch: reports.iter().map(|report| report.best_epoch).sum::<usize>() / count,
        valid: mean(&|report| report.valid),
        test: mean(&|report| report.test),
        baseline: mean(&|report| report.baseline),
        scores: reports[0].scores.keys().filter_map(score).collect(),
        relations: reports[0].relations.iter().map(of_relation).collect(),
        folds: (0..reports[0].folds.len()).map(|fold| mean(&|report| report.folds[fold])).collect(),
        calibration: None,
        ..reports[0].clone()
    }
}
