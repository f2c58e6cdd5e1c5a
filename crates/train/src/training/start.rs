//! Starting from the weights of an earlier run.

use crate::checkpoint::NamedTensor;
use crate::{Config, Event, Report, Result, Run, Trainer, Worker};

impl Trainer<'_> {
    /// Takes the weights of the best epoch of `earlier`. Learned rows go by id, and those of new nodes stay as they are.
    pub(super) fn start_from(&mut self, earlier: &Run) -> Result<()> {
        let (data, checkpoint) = (self.worker.data(), earlier.trained(self.worker.group())?);
        earlier.check_goes_on_with(data, &self.gnn.config)?;
        let weights = self.optimizer.named_state()?.into_iter().filter_map(|(name, values)| {
            Some(NamedTensor::whole(format!("best.{}", name.strip_prefix("weights.")?), values))
        });
        checkpoint.load(&Vec::from_iter(weights))?;
        self.gnn.input.start_from(&checkpoint, &earlier.rows_seen(data)?)
    }
}

/// As [`fit`](crate::fit), from the weights of `earlier` and with a fresh optimiser. For a true score, the worker's data
/// must be [split as that run says](Run::keeping_split).
pub fn fit_from(
    worker: &Worker,
    config: &Config,
    (earlier, run): (&Run, Option<&Run>),
    observe: impl FnMut(Event),
) -> Result<Report> {
    let mut trainer = Trainer::new(worker, config)?;
    trainer.start_from(earlier)?;
    run.iter().try_for_each(|run| trainer.resume(run))?;
    trainer.fit_with(run, true, observe)
}
