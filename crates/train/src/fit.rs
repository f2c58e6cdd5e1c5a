//! The training loop.

use std::time::{Duration, Instant};

use nhop_graph::Split;
use nhop_launch::Interrupt;
use nhop_torch::tch::Tensor;

use crate::evaluate::TestScores;
use crate::progress::Tally;
use crate::stalls::{self, timed_scoring};
use crate::{Batch, EpochRecord, Event, Report, Result, Run, TrainError, Trainer};

/// On GPUs, ranks compare notes on signals only this often, because a step takes a millisecond.
const GPU_STEPS_BETWEEN_SIGNALS: usize = 16;

/// After this many epochs of one sitting, a checkpoint follows an epoch only if some time has passed. That time
/// grows with the history, which each checkpoint holds, so that saving never takes more than a part of it.
const EPOCHS_ALWAYS_SAVED: usize = 32;
const BETWEEN_SAVES: Duration = Duration::from_secs(1);
const MORE_FOR_EACH_EPOCH: Duration = Duration::from_micros(20);

/// What the loop has besides the trainer.
struct Session<'a> {
    run: Option<(&'a Run, Interrupt)>,
    tell: &'a mut dyn FnMut(Event),
    saved_at: Instant,
}

impl Trainer<'_> {
    /// Trains for the configured epochs, then tests the weights of the best one and keeps them.
    pub fn fit(&mut self, observe: impl FnMut(Event)) -> Result<Report> {
        self.fit_with(None, observe)
    }

    /// As [`fit`](Self::fit), continuing from `run`'s checkpoint if it has one, and saving one after
    /// each epoch and by the clock. Ctrl-C or SIGTERM on any rank also saves one, and ends the run.
    pub fn fit_in(&mut self, run: &Run, observe: impl FnMut(Event)) -> Result<Report> {
        self.resume(run)?;
        self.fit_with(Some((run, Interrupt::catch()?)), observe)
    }

    fn fit_with(
        &mut self,
        run: Option<(&Run, Interrupt)>,
        mut observe: impl FnMut(Event),
    ) -> Result<Report> {
        let group = self.worker.group();
        let is_first_rank = group.rank() == 0;
        let mut tell = |event: Event| {
            if is_first_rank {
                let _stretch = group.untimed();
                observe(event);
            }
        };
        let mut session = Session { run, tell: &mut tell, saved_at: Instant::now() };
        let scores = match self.run_epochs(&mut session) {
            Ok(()) => self.test(&mut session),
            Err(TrainError::Interrupted) => {
                self.save(&mut session).and(Err(TrainError::Interrupted))
            }
            Err(error) => Err(error),
        };
        let (interrupted, (valid, test)) = match scores {
            Err(TrainError::Interrupted) => (true, Default::default()),
            scores => (false, scores?),
        };
        let train_loss = self.position.history.iter().map(|record| record.train_loss).collect();
        let report = Report {
            train_loss,
            metric: self.learner.config.metric,
            best_epoch: self.position.best_epoch,
            valid,
            test: test.main,
            positive: test.positive,
            baseline: test.baseline.map(|(_, score)| score),
            baseline_name: test.baseline.map(|(name, _)| name.into()),
            leaking_share: None,
            links_without_negatives: Some(test.without_negatives).filter(|&count| count > 0),
            scores: test.others,
            folds: Vec::new(),
            eval_fanouts: self.learner.config.eval_fanouts.clone(),
            interrupted,
        };
        if let Some((run, _)) = session.run.as_ref().filter(|_| is_first_rank && !interrupted) {
            let _stretch = group.timed(stalls::SAVING);
            run.conclude(&report, test.breakdown, &self.position.history)?;
        }
        Ok(report)
    }

    fn run_epochs(&mut self, session: &mut Session) -> Result<()> {
        let loader = self.loader(self.schedule(), self.learner.config.sampling())?;
        (session.tell)(Event::Start {
            eager_because: self.obstacle_to_replay(&loader),
            resumed_steps: self.position.steps,
        });
        let mut batches = loader
            .batches(self.position.steps..self.learner.config.epochs * self.steps_per_epoch)?;
        let first = self.position.history.len();
        while !self.is_done() {
            self.train_epoch(&mut batches, session)?;
            let record = self.validate(session)?;
            let pause = BETWEEN_SAVES + MORE_FOR_EACH_EPOCH * record.epoch as u32;
            if session.run.is_none()
                || record.epoch <= first + EPOCHS_ALWAYS_SAVED
                || self.is_done()
                || self.worker.group().any(session.saved_at.elapsed() >= pause)?
            {
                self.save(session)?;
            }
            (session.tell)(Event::Epoch(&record));
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.position.history.len() >= self.learner.config.epochs || self.has_lost_patience()
    }

    fn train_epoch(
        &mut self,
        batches: &mut impl Iterator<Item = Result<Batch>>,
        session: &mut Session,
    ) -> Result<()> {
        let (epoch, total) = (self.position.history.len() + 1, self.steps_per_epoch);
        let (mut logged, mut logged_at) = (self.position.tally, Instant::now());
        let group = self.worker.group();
        let _stretch = group.timed(stalls::TRAINING);
        while self.position.steps < epoch * total {
            let start = Instant::now();
            let Some(batch) = batches.next() else { break };
            self.position.time.wait += start.elapsed().as_secs_f64();
            self.step(&batch?)?;
            group.advance();

            let (step, on_cpu) = (self.position.steps, self.worker.gpu().is_none());
            let (done, logs) =
                (step - (epoch - 1) * total, step.is_multiple_of(self.learner.config.log_every));
            (session.tell)(Event::Step { epoch, done, total });
            if on_cpu || logs || done == total {
                self.check_loss()?;
            }
            if logs {
                let since = self.position.tally - logged;
                let (means, seeds_per_second) =
                    (self.means(since), since.seeds / logged_at.elapsed().as_secs_f64());
                (session.tell)(Event::Log {
                    step,
                    means,
                    seeds_per_second,
                    peak_gpu_bytes: self.worker.peak_gpu_bytes()?,
                });
                (logged, logged_at) = (self.position.tally, Instant::now());
            }
            self.position.seconds += start.elapsed().as_secs_f64();
            if (on_cpu || step.is_multiple_of(GPU_STEPS_BETWEEN_SIGNALS))
                && self.heed_signals(session)?
                && done < total
            {
                self.save(session)?;
            }
        }
        Ok(())
    }

    /// Ends the epoch: scores it if that is due, and keeps its weights if they are the best so far.
    fn validate(&mut self, session: &mut Session) -> Result<EpochRecord> {
        let epoch = self.position.history.len() + 1;
        let is_due = epoch.is_multiple_of(self.learner.config.eval_every)
            || epoch == self.learner.config.epochs;
        let valid = if is_due {
            self.watched_score(Split::Valid, self.validates_exactly(), session)?
        } else {
            None
        };
        let best = self.position.best_score();
        if best.is_none()
            || valid
                .zip(best)
                .is_some_and(|(valid, best)| self.learner.config.metric.is_better(valid, best))
        {
            self.weights_and_best()?.try_for_each(|[now, mut best]| best.f_copy_(&now))?;
            self.position.best_epoch = epoch;
        }
        let (means, lr) = (
            self.means(self.position.tally),
            self.learner.config.lr * self.decay(self.position.steps - 1),
        );
        let (seconds, time) =
            (std::mem::take(&mut self.position.seconds), std::mem::take(&mut self.position.time));
        let record = EpochRecord {
            epoch,
            train_loss: means.loss,
            train_accuracy: means.accuracy,
            valid,
            lr,
            seconds,
            time,
        };
        self.position.tally = Tally::default();
        self.position.history.push(record.clone());
        Ok(record)
    }

    fn weights_and_best(&self) -> Result<impl Iterator<Item = [Tensor; 2]> + use<>> {
        Ok(self
            .optimizer
            .weights_and_best()?
            .into_iter()
            .chain(self.learner.input.weights_and_best()?))
    }

    fn has_lost_patience(&self) -> bool {
        let since_best = self.position.history[self.position.best_epoch..]
            .iter()
            .filter(|record| record.valid.is_some());
        self.learner.config.patience > 0 && since_best.count() >= self.learner.config.patience
    }

    /// The exact validation and test scores of the best weights.
    fn test(&mut self, session: &mut Session) -> Result<(Option<f64>, TestScores)> {
        self.weights_and_best()?.try_for_each(|[mut now, best]| now.f_copy_(&best))?;
        let known = self.position.best_score().filter(|_| self.validates_exactly());
        let valid =
            if known.is_some() { known } else { self.watched_score(Split::Valid, true, session)? };
        Ok((valid, self.test_scores(&mut self.watch(session))?))
    }

    fn watched_score(
        &self,
        split: Split,
        exact: bool,
        session: &mut Session,
    ) -> Result<Option<f64>> {
        self.score(split, exact, &mut self.watch(session))
    }

    fn watch(&self, session: &mut Session) -> impl FnMut(&'static str, usize, usize) -> Result<()> {
        timed_scoring(self.worker.group(), stalls::EVALUATING, |event| {
            (session.tell)(event);
            self.heed_signals(session).map(drop)
        })
    }

    /// Every rank sees the same loss, so all of them stop together.
    fn check_loss(&mut self) -> Result<()> {
        self.settle()?;
        if self.position.tally.loss.is_finite() { Ok(()) } else { Err(self.diverged()) }
    }

    fn diverged(&self) -> TrainError {
        TrainError::Diverged { epoch: self.position.steps.div_ceil(self.steps_per_epoch) }
    }

    /// Fails if any rank has had a signal. Otherwise tells whether any finds a checkpoint due.
    fn heed_signals(&self, session: &Session) -> Result<bool> {
        let Some((_, interrupt)) = &session.run else { return Ok(false) };
        let is_due =
            session.saved_at.elapsed().as_secs() >= self.learner.config.checkpoint_every.into();
        let mut wishes = [interrupt.is_requested(), is_due].map(f64::from);
        self.worker.group().sum_values(&mut wishes)?;
        if wishes[0] > 0.0 { Err(TrainError::Interrupted) } else { Ok(wishes[1] > 0.0) }
    }

    /// Saves a checkpoint, unless it would replace a good one by one that is not finite.
    fn save(&mut self, session: &mut Session) -> Result<()> {
        let _stretch = self.worker.group().timed(stalls::SAVING);
        self.check_loss()?;
        let mut is_finite = self.optimizer.is_finite()?;
        for [weights, _] in self.learner.input.weights_and_best()? {
            is_finite &= weights.f_sum(None)?.f_double_value(&[])?.is_finite();
        }
        if self.worker.group().any(!is_finite)? {
            return Err(self.diverged());
        }
        session.run.iter().try_for_each(|(run, _)| self.checkpoint(run))?;
        session.saved_at = Instant::now();
        Ok(())
    }
}
