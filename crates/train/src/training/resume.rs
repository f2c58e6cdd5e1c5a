//! What a trainer saves in a run, and going on from there.

use crate::checkpoint::NamedTensor;
use crate::{Result, Run, TrainError, Trainer};

impl Trainer<'_> {
    fn stored(&self) -> Result<Vec<NamedTensor>> {
        let dense = self
            .optimizer
            .named_state()?
            .into_iter()
            .map(|(name, values)| NamedTensor::whole(name, values));
        Ok(dense.chain(self.gnn.input.stored()?).collect())
    }

    /// All ranks must call it.
    pub(crate) fn checkpoint(&self, run: &Run) -> Result<()> {
        run.save(self.worker.group(), &self.state, &self.stored()?)
    }

    pub(crate) fn resume(&mut self, run: &Run) -> Result<()> {
        if let Some(checkpoint) = run.checkpoint(self.worker.group())? {
            let (steps, epochs) = (checkpoint.state.steps, checkpoint.state.history.len());
            if !(epochs * self.steps_per_epoch..=(epochs + 1) * self.steps_per_epoch)
                .contains(&steps)
            {
                return Err(TrainError::run(
                    &checkpoint.path,
                    "is at a step that these data and settings do not have",
                ));
            }
            if self.gnn.config.epochs * self.steps_per_epoch < steps {
                let begun = steps.div_ceil(self.steps_per_epoch);
                return Err(TrainError::setting(
                    "--epochs",
                    self.gnn.config.epochs,
                    format!("at least the {begun} that the run has begun"),
                ));
            }
            checkpoint.load(&self.stored()?)?;
            self.state = checkpoint.state;
        }
        if self.worker.group().rank() == 0 {
            run.note_examples(self.worker.data())?;
        }
        // Nothing may be replaced before every rank has read the checkpoint and is ready to train.
        Ok(self.worker.group().any(false).map(drop)?)
    }
}
