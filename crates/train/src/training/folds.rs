//! Stratified cross-validation.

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
    let mean = |of: &dyn Fn(&Report) -> Option<f64>| {
        reports.iter().map(of).sum::<Option<f64>>().map(|sum| sum / count as f64)
    };
    Ok(Report {
        train_loss: (0..config.epochs)
            .map_while(|epoch| mean(&|report| report.train_loss.get(epoch).copied()))
            .collect(),
        best_epoch: reports.iter().map(|report| report.best_epoch).sum::<usize>() / count,
        valid: mean(&|report| report.valid),
        test: mean(&|report| report.test),
        baseline: mean(&|report| report.baseline),
        folds: reports.iter().map(|report| report.test).collect(),
        ..reports[0].clone()
    })
}
