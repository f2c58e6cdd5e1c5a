//! The training loop.

use std::time::{Duration, Instant};

use nhop_graph::Split;
use nhop_launch::Interrupt;
use nhop_torch::tch::Tensor;

use crate::progress::Tally;
use crate::runtime::stalls::{self, timed_scoring};
use crate::{Batch, EpochRecord, Event, Report, Result, Run, TestScores, TrainError, Trainer};

/// On GPUs, ranks compare notes on signals only this often, because a step takes a millisecond.
const GPU_STEPS_BETWEEN_SIGNALS: usize = 16;

/// After this many epochs of one sitting, a checkpoint follows an epoch only if some time has passed. That time
/// grows with the history, which each checkpoint holds, so that saving never takes more than a part of it.
const EPOCHS_ALWAYS_SAVED: usize = 32;
const BETWEEN_SAVES: Duration = Duration::from_secs(1);
const MORE_FOR_EACH_EPOCH: Duration = Duration::from_micros(20);

/// What the loop has besides the trainer.
struct FitContext<'a> {
    run: Option<(&'a Run, Interrupt)>,
    tell: &'a mut dyn FnMut(Event),
    /// Told the epochs done and the best score so far, it says whether to stop there.
    gives_up: &'a mut dyn FnMut(usize, Option<f64>) -> bool,
    saved_at: Instant,
}

impl Trainer<'_> {
    /// Trains for the configured epochs, then tests the weights of the best one and keeps them.
    pub fn fit(&mut self, observe: impl FnMut(Event)) -> Result<Report> {
        self.fit_with(None, true, observe)
    }

    /// As [`fit`](Self::fit), continuing from `run`'s checkpoint if it has one, and saving one after
    /// each epoch and by the clock. Ctrl-C or SIGTERM on any rank also saves one, and ends the run.
    pub fn fit_in(&mut self, run: &Run, observe: impl FnMut(Event)) -> Result<Report> {
        self.resume(run)?;
        self.fit_with(Some(run), true, observe)
    }

    /// Trains until the last epoch, or until one after which `gives_up(epochs, best)`. Returns the best validation score,
    /// and never looks at the test set.
    pub(crate) fn try_out(
        &mut self,
        gives_up: &mut dyn FnMut(usize, Option<f64>) -> bool,
    ) -> Result<Option<f64>> {
        self.run_epochs(&mut FitContext {
            run: None,
            tell: &mut |_| {},
            gives_up,
            saved_at: Instant::now(),
        })?;
        Ok(self.state.best_score())
    }

    /// Goes on from the state that it has. Unless it `concludes`, the run gets no test and no results.
    pub(super) fn fit_with(
        &mut self,
        run: Option<&Run>,
        concludes: bool,
        mut observe: impl FnMut(Event),
    ) -> Result<Report> {
        self.gnn.forget();
        let group = self.worker.group();
        let is_first_rank = group.rank() == 0;
        let mut tell = |event: Event| {
            if is_first_rank {
                let _stage = group.untimed();
                observe(event);
            }
        };
        let mut context = FitContext {
            run: run.map(|run| Interrupt::catch().map(|interrupt| (run, interrupt))).transpose()?,
            tell: &mut tell,
            gives_up: &mut |_, _| false,
            saved_at: Instant::now(),
        };
        let scores = match self.run_epochs(&mut context) {
            Ok(()) if concludes => self.test(&mut context),
            Ok(()) => Ok((self.state.best_score(), TestScores::default())),
            Err(TrainError::Interrupted) => {
                self.save(&mut context).and(Err(TrainError::Interrupted))
            }
            Err(error) => Err(error),
        };
        let (interrupted, (valid, test)) = match scores {
            Err(TrainError::Interrupted) => (true, Default::default()),
            scores => (false, scores?),
        };
        let train_loss = self.state.history.iter().map(|record| record.train_loss).collect();
        let report = Report {
            train_loss,
            metric: self.gnn.config.metric,
            best_epoch: self.state.best_epoch,
            valid: self.state.choice.as_ref().map_or(valid, |choice| choice.valid),
            refitted: self.state.choice.is_some(),
            relations: test.relations,
            counts: test.counts,
            test: test.main,
            positive: test.positive,
            calibration: test.calibration,
            baseline: test.baseline.map(|(_, score)| score),
            baseline_name: test.baseline.map(|(name, _)| name.into()),
            leaking_share: None,
            links_without_negatives: Some(test.links_without_negatives).filter(|&count| count > 0),
            scores: test.others,
            folds: Vec::new(),
            runs: Vec::new(),
            test_std: None,
            trials: context.run.as_ref().map_or(Vec::new(), |(run, _)| run.trials().into()),
            eval_fanouts: self.gnn.config.eval_fanouts.clone(),
            interrupted,
        };
        if let Some((run, _)) =
            context.run.as_ref().filter(|_| is_first_rank && concludes && !interrupted)
        {
            let _stage = group.timed(stalls::SAVING);
            run.conclude(&report, test.breakdown, &self.state.log())?;
        }
        Ok(report)
    }

    fn run_epochs(&mut self, context: &mut FitContext) -> Result<()> {
        if !self.is_done() {
            self.gnn.find_means(&mut self.watch(context))?;
        }
        let loader = self.loader(self.schedule(), self.gnn.sampling())?;
        (context.tell)(Event::Start {
            eager_because: self.obstacle_to_replay(&loader),
            resumed_steps: self.state.steps,
            refit_epochs: self.state.choice.as_ref().map(|choice| choice.epoch),
        });
        let mut batches =
            loader.batches(self.state.steps..self.gnn.config.epochs * self.steps_per_epoch)?;
        let first = self.state.history.len();
        while !self.is_done() {
            self.train_epoch(&mut batches, context)?;
            let record = self.validate(context)?;
            let pause = BETWEEN_SAVES + MORE_FOR_EACH_EPOCH * record.epoch as u32;
            if context.run.is_none()
                || record.epoch <= first + EPOCHS_ALWAYS_SAVED
                || self.is_done()
                || self.worker.group().any(context.saved_at.elapsed() >= pause)?
            {
                self.save(context)?;
            }
            (context.tell)(Event::Epoch(&record));
            if !self.is_done() && (context.gives_up)(record.epoch, self.state.best_score()) {
                break;
            }
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        let last = self.state.choice.as_ref().map_or(self.gnn.config.epochs, |choice| choice.epoch);
        self.state.history.len() >= last || self.has_lost_patience()
    }

    fn train_epoch(
        &mut self,
        batches: &mut impl Iterator<Item = Result<Batch>>,
        context: &mut FitContext,
    ) -> Result<()> {
        let (epoch, total) = (self.state.history.len() + 1, self.steps_per_epoch);
        let (mut logged, mut logged_at) = (self.state.tally, Instant::now());
        let group = self.worker.group();
        let _stage = group.timed(stalls::TRAINING);
        while self.state.steps < epoch * total {
            let start = Instant::now();
            let Some(batch) = batches.next() else { break };
            self.state.time.wait += start.elapsed().as_secs_f64();
            self.step(&batch?)?;
            group.advance();

            let (step, on_cpu) = (self.state.steps, self.worker.gpu().is_none());
            let (done, logs) =
                (step - (epoch - 1) * total, step.is_multiple_of(self.gnn.config.log_every));
            (context.tell)(Event::Step { epoch, done, total });
            if on_cpu || logs || done == total {
                self.check_loss()?;
            }
            if logs {
                let since = self.state.tally - logged;
                let (means, seeds_per_second) =
                    (self.means(since), since.seeds / logged_at.elapsed().as_secs_f64());
                (context.tell)(Event::Log {
                    step,
                    means,
                    seeds_per_second,
                    peak_gpu_bytes: self.worker.peak_gpu_bytes()?,
                });
                (logged, logged_at) = (self.state.tally, Instant::now());
            }
            self.state.seconds += start.elapsed().as_secs_f64();
            if (on_cpu || step.is_multiple_of(GPU_STEPS_BETWEEN_SIGNALS))
                && self.heed_signals(context)?
                && done < total
            {
                self.save(context)?;
            }
        }
        Ok(())
    }

    /// Ends the epoch: scores it if that is due, and keeps its weights if they are the best so far.
    fn validate(&mut self, context: &mut FitContext) -> Result<EpochRecord> {
        let epoch = self.state.history.len() + 1;
        let is_due =
            epoch.is_multiple_of(self.gnn.config.eval_every) || epoch == self.gnn.config.epochs;
        let valid = if is_due {
            self.watched_score(Split::Valid, self.validates_exactly, context)?
        } else {
            None
        };
        let best = self.state.best_score();
        if best.is_none()
            || valid
                .zip(best)
                .is_some_and(|(valid, best)| self.gnn.config.metric.is_better(valid, best))
        {
            self.weights_and_best()?.try_for_each(|[now, mut best]| best.f_copy_(&now))?;
            self.state.best_epoch = epoch;
        }
        let (means, lr) =
            (self.means(self.state.tally), self.gnn.config.lr * self.decay(self.state.steps - 1));
        let (seconds, time) =
            (std::mem::take(&mut self.state.seconds), std::mem::take(&mut self.state.time));
        let record = EpochRecord {
            epoch,
            train_loss: means.loss,
            train_accuracy: means.accuracy,
            valid,
            lr,
            seconds,
            time,
        };
        self.state.tally = Tally::default();
        self.state.history.push(record.clone());
        Ok(record)
    }

    fn weights_and_best(&self) -> Result<impl Iterator<Item = [Tensor; 2]> + use<>> {
        Ok(self.optimizer.weights_and_best()?.into_iter().chain(self.gnn.input.weights_and_best()?))
    }

    fn has_lost_patience(&self) -> bool {
        let since_best = self.state.history[self.state.best_epoch..]
            .iter()
            .filter(|record| record.valid.is_some());
        self.gnn.config.patience > 0 && since_best.count() >= self.gnn.config.patience
    }

    /// The exact validation and test scores of the best weights.
    fn test(&mut self, context: &mut FitContext) -> Result<(Option<f64>, TestScores)> {
        self.weights_and_best()?.try_for_each(|[mut now, best]| now.f_copy_(&best))?;
        let known = self.state.best_score().filter(|_| self.validates_exactly);
        if self.examples.are_nodes() && (known.is_none() || !self.to_predict.is_empty()) {
            let [valid, test] =
                [Split::Valid, Split::Test].map(|split| &self.splits.nodes(split)[..]);
            self.gnn
                .remember([&self.to_predict[..], valid, test].concat(), &mut self.watch(context))?;
        }
        let valid =
            if known.is_some() { known } else { self.watched_score(Split::Valid, true, context)? };
        Ok((valid, self.evaluation(true, &mut self.watch(context), |model| self.head.test(model))?))
    }

    fn watched_score(
        &self,
        split: Split,
        exact: bool,
        context: &mut FitContext,
    ) -> Result<Option<f64>> {
        self.evaluation(exact, &mut self.watch(context), |model| self.head.score(model, split))
    }

    fn watch(
        &self,
        context: &mut FitContext,
    ) -> impl FnMut(&'static str, usize, usize) -> Result<()> {
        timed_scoring(self.worker.group(), stalls::EVALUATING, |event| {
            (context.tell)(event);
            self.heed_signals(context).map(drop)
        })
    }

    /// Every rank sees the same loss, so all of them stop together.
    fn check_loss(&mut self) -> Result<()> {
        self.settle()?;
        if self.state.tally.loss.is_finite() { Ok(()) } else { Err(self.diverged()) }
    }

    fn diverged(&self) -> TrainError {
        TrainError::Diverged { epoch: self.state.steps.div_ceil(self.steps_per_epoch) }
    }

    /// Fails if any rank has had a signal. Otherwise tells whether any finds a checkpoint due.
    fn heed_signals(&self, context: &FitContext) -> Result<bool> {
        let Some((_, interrupt)) = &context.run else { return Ok(false) };
        let is_due =
            context.saved_at.elapsed().as_secs() >= self.gnn.config.checkpoint_every.into();
        let mut wishes = [interrupt.is_requested(), is_due].map(f64::from);
        self.worker.group().sum_values(&mut wishes)?;
        if wishes[0] > 0.0 { Err(TrainError::Interrupted) } else { Ok(wishes[1] > 0.0) }
    }

    /// Saves a checkpoint, unless it would replace a good one by one that is not finite.
    fn save(&mut self, context: &mut FitContext) -> Result<()> {
        let _stage = self.worker.group().timed(stalls::SAVING);
        self.check_loss()?;
        let mut is_finite = self.optimizer.is_finite()?;
        for [weights, _] in self.gnn.input.weights_and_best()? {
            is_finite &= weights.f_sum(None)?.f_double_value(&[])?.is_finite();
        }
        if self.worker.group().any(!is_finite)? {
            return Err(self.diverged());
        }
        context.run.iter().try_for_each(|(run, _)| self.checkpoint(run))?;
        context.saved_at = Instant::now();
        Ok(())
    }
}
