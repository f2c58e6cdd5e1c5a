//! Choosing the epoch on a cut of the training links, and then training on all of them for that long.

use crate::checkpoint::Choice;
use crate::{Config, Event, Report, Result, Run, TrainError, Trainer, Worker};

/// The worker that validates for `config`, if that is not `worker` itself.
pub(crate) fn on_cut(worker: &Worker, config: &Config) -> Result<Option<Worker>> {
    let cut = config.refits_on(worker.data()).then(|| worker.data().with_validation_cut());
    cut.map(|data| worker.on_other(data?)).transpose()
}

/// Trains the built-in model of `config`, in `run` if there is one. That is [`Trainer::fit`] or [`Trainer::fit_in`],
/// unless the run is to [`refit`](Config::refit). The validation score is then that of the model which chose the epoch.
pub fn fit(
    worker: &Worker,
    config: &Config,
    run: Option<&Run>,
    mut observe: impl FnMut(Event),
) -> Result<Report> {
    let checkpoint = run.map(|run| run.checkpoint(worker.group())).transpose()?.flatten();
    let mut choice = None;
    match checkpoint.and_then(|checkpoint| checkpoint.state.choice) {
        Some(made) if made.among != config.epochs => {
            let wanted = format!(
                "{}, among which this run has chosen its epoch; for another number, start again",
                made.among
            );
            return Err(TrainError::setting("--epochs", config.epochs, wanted));
        }
        Some(_) => {}
        None => {
            if let Some(cut) = on_cut(worker, config)? {
                let mut trainer = Trainer::new(&cut, config)?;
                run.iter().try_for_each(|run| trainer.resume(run))?;
                let report = trainer.fit_with(run, false, &mut observe)?;
                if report.interrupted {
                    return Ok(report);
                }
                let history = std::mem::take(&mut trainer.state.history);
                choice = Some(Choice {
                    epoch: report.best_epoch,
                    valid: report.valid,
                    among: config.epochs,
                    history,
                });
            }
        }
    }
    let mut trainer = Trainer::new(worker, config)?;
    match choice {
        Some(_) => trainer.state.choice = choice,
        None => run.iter().try_for_each(|run| trainer.resume(run))?,
    }
    trainer.fit_with(run, true, observe)
}
