//! Progress on standard error: a bar on a terminal, a line now and then in a log, and a line per epoch in both.

use std::io::IsTerminal;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use nhop_train::{Config, EpochRecord, Event, Metric, Search, Trial, Worker};
use serde_json::Value;

use crate::output::tell;
use crate::settings::plain;

/// How long a log goes without a line.
const QUIET: Duration = Duration::from_secs(5);

/// Whether a download is showing its own progress.
static IS_DOWNLOADING: AtomicBool = AtomicBool::new(false);

/// Does `work`, which cannot say how far it is, and says now and then that it is still `doing` so.
pub fn during<T>(doing: &str, work: impl FnOnce() -> T) -> T {
    let (start, (_working, ended)) = (Instant::now(), mpsc::channel::<()>());
    let doing = doing.to_string();
    let report = move || {
        while ended.recv_timeout(QUIET.max(start.elapsed() / 5)) == Err(RecvTimeoutError::Timeout) {
            if !IS_DOWNLOADING.load(Relaxed) {
                tell(format!("{doing}: {} s so far", start.elapsed().as_secs()));
            }
        }
    };
    // The work does not depend on it.
    let _ = thread::Builder::new().spawn(report);
    work()
}

pub struct Progress {
    metric: Metric,
    /// When a line was last written.
    told: Instant,
    bar: Option<ProgressBar>,
    on_gpu: bool,
    /// Epochs whose number is no multiple of this get a line only if they were validated, or the log has been quiet.
    epochs_a_line: usize,
    /// When walks were first told of, how many were done then, and how many tenths have been told.
    walks: Option<(Instant, usize, usize)>,
}

impl Progress {
    /// For a run that is validated by `metric`.
    pub fn new(worker: &Worker, metric: Metric) -> Self {
        Self {
            metric,
            told: Instant::now(),
            bar: None,
            on_gpu: worker.gpu().is_some(),
            epochs_a_line: 1,
            walks: None,
        }
    }

    /// For training by `config`. On a whole graph, an epoch may be one short step.
    pub fn of_training(worker: &Worker, config: &Config) -> Self {
        let epochs_a_line = if config.whole_graph { config.eval_every } else { 1 };
        Self { epochs_a_line, ..Self::new(worker, config.metric) }
    }

    pub fn show(&mut self, event: Event) {
        match event {
            Event::Step { epoch, done, total, .. } => {
                self.advance(format!("epoch {epoch}"), done, total)
            }
            Event::Start { eager_because, resumed_steps, refit_epochs, .. } => {
                if let Some(epochs) = refit_epochs {
                    tell(format!(
                        "a tenth of the training links chose epoch {epochs}; training that long again, on all of them"
                    ));
                }
                if self.on_gpu {
                    tell(
                        eager_because
                            .map_or("steps are replayed as a CUDA graph".into(), |reason| {
                                format!("steps run eagerly: {reason}")
                            }),
                    );
                }
                if resumed_steps > 0 {
                    tell(format!("resuming after step {resumed_steps}"));
                }
            }
            Event::Inference { done, total, .. } => self.advance("inference".into(), done, total),
            Event::Stage { name, done, total, .. } => self.advance(name.into(), done, total),
            Event::Log { step, means, seeds_per_second, peak_gpu_bytes, .. } => {
                let memory = peak_gpu_bytes
                    .map(|bytes| format!("  peak GPU {} MiB", bytes >> 20))
                    .unwrap_or_default();
                let accuracy = score("train accuracy", means.accuracy);
                self.line(format!(
                    "step {step:>6}  loss {:.4}{accuracy}  {seeds_per_second:.0} seeds/s{memory}",
                    means.loss
                ));
            }
            Event::Walks { done, total, .. } => self.show_walks(done, total),
            Event::Epoch(record) => {
                let is_due = record.epoch.is_multiple_of(self.epochs_a_line);
                if is_due || record.valid.is_some() || self.told.elapsed() >= QUIET {
                    self.line(epoch_line(record, self.metric));
                }
            }
            Event::Trial(trial) => self.line(trial_line(trial, self.metric)),
            _ => {}
        }
    }

    fn show_walks(&mut self, done: usize, total: usize) {
        let tenths = done / total.div_ceil(10);
        let Some((start, first, told)) = &mut self.walks else {
            self.walks = Some((Instant::now(), done, tenths));
            if done > 0 {
                tell(format!("resuming after {done} of {total} walks"));
            }
            return;
        };
        let rate = (done - *first) as f64 / start.elapsed().as_secs_f64();
        if std::mem::replace(told, tenths) < tenths && !std::io::stderr().is_terminal() {
            self.line(format!(
                "{done} of {total} walks, {rate:.0} a second, {:.0} s left",
                (total - done) as f64 / rate
            ));
        }
        self.advance(format!("{rate:.0} walks/s"), done, total);
    }

    fn advance(&mut self, label: String, done: usize, total: usize) {
        if self.told.elapsed() >= QUIET && done < total && !std::io::stderr().is_terminal() {
            self.line(format!("... {label}: {done} of {total}"));
        }
        let bar = self.bar.get_or_insert_with(|| {
            ProgressBar::no_length().with_style(style("{msg} {wide_bar} {pos}/{len}, {eta} left"))
        });
        bar.set_message(label);
        bar.set_length(total as u64);
        bar.set_position(done as u64);
        if done == total {
            bar.finish_and_clear();
            self.bar = None;
        }
    }

    fn line(&mut self, line: String) {
        self.told = Instant::now();
        match &self.bar {
            Some(bar) => bar.suspend(|| tell(line)),
            None => tell(line),
        }
    }
}

fn score(name: &str, value: Option<f64>) -> String {
    value.map(|value| format!("  {name} {value:.4}")).unwrap_or_default()
}

fn epoch_line(record: &EpochRecord, metric: Metric) -> String {
    let EpochRecord { epoch, train_loss, seconds, .. } = record;
    let (train, valid) = (
        score("train accuracy", record.train_accuracy),
        score(&format!("valid {metric}"), record.valid),
    );
    format!("epoch {epoch:>3}  loss {train_loss:.4}{train}{valid}  {seconds:.2} s")
}

/// The settings of `trial` that a search varies, as flags.
pub fn trial_flags(trial: &Trial) -> String {
    let flag = |key: &str| match &trial.settings.get(key) {
        Some(Value::Array(fanouts)) => format!("--num-layers {}", fanouts.len()),
        value => format!("--{key} {}", value.map(plain).unwrap_or_default()),
    };
    Search::KEYS.map(flag).join(" ")
}

fn trial_line(trial: &Trial, metric: Metric) -> String {
    let (Trial { trial: number, ending, seconds, .. }, valid) =
        (trial, score(&format!("valid {metric}"), trial.valid));
    format!("trial {number:>3}{valid}  {}  {seconds:.1} s, {ending}", trial_flags(trial))
}

/// A download's progress: a bar on a terminal, and everywhere a line for each stage and each tenth.
#[derive(Default)]
pub struct Download {
    stage: Option<(&'static str, ProgressBar)>,
    tenths: u64,
}

impl Download {
    pub fn show(&mut self, progress: nhop_formats::Progress) {
        let nhop_formats::Progress { action, subject, done, total, .. } = progress;
        IS_DOWNLOADING.store(total.is_some_and(|total| done < total), Relaxed);
        self.stage.take_if(|(known, _)| *known != action);
        let tenths = total.map_or(0, |total| done / total.div_ceil(10).max(1));
        let (_, bar) = self.stage.get_or_insert_with(|| {
            let from = if done > 0 {
                format!(", continuing after {}", HumanBytes(done))
            } else {
                String::new()
            };
            tell(format!("{action} {subject}{from}"));
            self.tenths = tenths;
            let template = if total.is_some() {
                "{wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left"
            } else {
                "{bytes}"
            };
            let bar = ProgressBar::new(total.unwrap_or(0))
                .with_position(done)
                .with_style(style(template));
            (action, bar.with_finish(ProgressFinish::AndClear))
        });
        bar.set_position(done);
        if std::mem::replace(&mut self.tenths, tenths) < tenths && bar.is_hidden() {
            tell(format!("{} of {}", HumanBytes(done), HumanBytes(total.unwrap_or(0))));
        }
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar())
}
