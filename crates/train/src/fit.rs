//! The training loop.

use std::time::Instant;

use nhop_graph::Split;

use crate::{EpochRecord, Event, Report, Result, TrainError, Trainer};

impl Trainer<'_> {
    /// Trains for the configured epochs, then tests the weights of the best one and keeps them.
    pub fn fit(&mut self, mut observe: impl FnMut(Event)) -> Result<Report> {
        let is_first_rank = self.worker.group().rank() == 0;
        let mut tell = |event: Event| is_first_rank.then(|| observe(event));
        let (epochs, total) = (self.config.epochs, self.schedule().steps_per_epoch());
        let loader = self.loader(self.schedule(), self.config.sampling())?;
        tell(Event::Start { eager_because: self.obstacle_to_replay(&loader) });
        let mut batches = loader.batches(0..epochs * total)?;
        let (mut losses, mut best) = (Vec::new(), (0, None, self.optimizer.weights()?));

        for epoch in 1..=epochs {
            let start = Instant::now();
            for (batch, done) in batches.by_ref().take(total).zip(1..) {
                self.step(&batch?)?;
                tell(Event::Step { epoch, done, total });
            }
            let ((train_loss, train_accuracy), seconds) =
                (self.take_means()?, start.elapsed().as_secs_f64());
            if !train_loss.is_finite() {
                return Err(TrainError::Diverged { epoch });
            }
            let mut valid = None;
            if epoch % self.config.eval_every == 0 || epoch == epochs {
                valid = self.evaluate(self.nodes(Split::Valid))?;
                if valid.is_none() || valid > best.1 {
                    best = (epoch, valid, self.optimizer.weights()?.copy());
                }
            }
            losses.push(train_loss);
            tell(Event::Epoch(&EpochRecord { epoch, train_loss, train_accuracy, valid, seconds }));
        }

        let (best_epoch, valid, weights) = best;
        self.optimizer.weights()?.f_copy_(&weights)?;
        let test = self.evaluate(self.nodes(Split::Test))?;
        Ok(Report { train_loss: losses, metric: "accuracy".into(), best_epoch, valid, test })
    }
}
