//! Training and predicting in one go.

use nhop_graph::NodeId;

use crate::runtime::stalls::{self, timed_scoring};
use crate::{
    Config, Event, Predictions, Report, Result, Run, TaskKind, TrainError, Trainer, Worker,
};

/// As [`fit`](crate::fit) for the labels of nodes, or as [`fit_from`](crate::fit_from) with an `earlier` run. Unless it is
/// interrupted, it also gives the predictions for `nodes`, from the same pass over the graph as the test.
pub fn fit_and_predict(
    worker: &Worker,
    config: &Config,
    (earlier, run): (Option<&Run>, Option<&Run>),
    nodes: &[NodeId],
    observe: impl FnMut(Event),
) -> Result<(Report, Option<Predictions>)> {
    if config.task != TaskKind::Node || config.is_timed() {
        return Err(TrainError::setting(
            "--predictions",
            "given",
            "left out, unless the labels are of nodes without times",
        ));
    }
    let (mut trainer, labels) = (
        Trainer::new(worker, config)?,
        worker.data().labels().ok_or(TrainError::Missing("labels"))?,
    );
    earlier.iter().try_for_each(|earlier| trainer.start_from(earlier))?;
    run.iter().try_for_each(|run| trainer.resume(run))?;
    trainer.to_predict = nodes.to_vec().into();
    let report = trainer.fit_with(run, true, observe)?;
    if report.interrupted {
        return Ok((report, None));
    }
    let watch = &mut timed_scoring(worker.group(), stalls::PREDICTING, |_| Ok(()));
    let outputs =
        trainer.gnn.infer(&trainer.to_predict, (true, false), watch)?.on_host(worker)?.outputs;
    let calibration = report.calibration.clone();
    Ok((report, Some(Predictions { kind: labels.kind(), outputs, embeddings: None, calibration })))
}
