//! Looking for the settings with the best validation score.
//!
//! Each rank takes the next trial that nobody has, and trains it alone. A trial is a step from one of the best so far,
//! and is pruned if it falls behind the median of the earlier ones.

mod ledger;
mod space;

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use nhop_graph::{Dataset, Key};
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::ledger::{Entry, Ledger};
use self::space::Space;
use crate::run::DataShape;
use crate::training::on_cut;
use crate::{Config, Ending, Event, Result, TrainError, Trainer, Trial, Worker};

/// The parts of a trial, after each but the last of which it may be pruned.
const PARTS: usize = 3;
/// It is not, unless so many others have come that far.
const LEAST_RIVALS: usize = 3;
/// The first trials lie further from their parents than later ones.
const EXPLORING: usize = 8;
/// The draws after which nothing new is taken to be left.
const DRAWS: u64 = 300;
/// A trial's speed is known once this share of it is done.
const SHARE_TO_JUDGE: f64 = 0.05;
const BETWEEN_LOOKS: Duration = Duration::from_millis(20);

/// When a search ends.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Limit {
    /// After so many trials, which are the same on any number of ranks.
    Trials(usize),
    /// In time for the winner to be trained again within this. The first trial always ends.
    Budget(Duration),
}

/// A search over the model, its depth, width, norm and dropout, and the learning rate. It never looks at the test set.
/// Hand it to the ranks of one host as part of a job's settings.
#[derive(Debug, Serialize, Deserialize)]
pub struct Search {
    first: Config,
    held: Vec<String>,
    limit: Limit,
    ledger: Ledger,
}

/// What a search has found.
#[derive(Debug)]
#[non_exhaustive]
pub struct Winner {
    /// The settings of the complete trial with the best validation score; of equals, the first.
    pub config: Config,
    /// That trial's number.
    pub trial: usize,
    /// All trials, in order.
    pub trials: Vec<Trial>,
}

impl Search {
    /// The keys of the settings that it varies.
    pub const KEYS: [&str; 6] = space::SEARCHED;

    /// Whether `folder` holds the trials of a search.
    pub fn is_at(folder: &Path) -> bool {
        Ledger::is_at(folder)
    }

    /// A search on `data` whose trials start with `first`, and keep its settings whose keys are `held`. They are kept
    /// in `folder`. If it `resumes`, those that are there already count, and otherwise they are removed.
    pub fn open(
        folder: &Path,
        resumes: bool,
        data: &Dataset,
        (first, held): (Config, Vec<String>),
        limit: Limit,
    ) -> Result<Self> {
        if first.folds > 0 {
            return Err(TrainError::setting(
                "--folds",
                first.folds,
                "left out of a search, whose trials would then meet every test fold",
            ));
        }
        if limit == Limit::Trials(0) {
            return Err(TrainError::setting("--trials", 0, "at least 1"));
        }
        if !crate::config::validates(&first, data) {
            return Err(TrainError::Missing(
                "validation examples, by which a search chooses; pass --split 0.6,0.2,0.2",
            ));
        }
        let terms =
            json!({ "data": DataShape::of(data, &first)?, "settings": first, "flags": held });
        Ok(Self { first, held, limit, ledger: Ledger::open(folder, &terms, resumes)? })
    }

    /// The settings of the first trial.
    pub fn first(&self) -> &Config {
        &self.first
    }

    /// Whether a trial so far has had `config`.
    pub fn has_tried(&self, config: &Config) -> Result<bool> {
        Ok(self.ledger.entries()?.iter().any(|entry| entry.config == *config))
    }

    /// Those of `entries` that are complete, best first.
    fn ranked<'e>(&self, entries: &'e [Entry]) -> Vec<&'e Entry> {
        let score = |entry: &Entry| {
            entry.trial.valid.map(|valid| if self.first.metric.is_error() { valid } else { -valid })
        };
        let complete = entries
            .iter()
            .filter(|entry| entry.trial.ending == Ending::Complete && score(entry).is_some());
        let mut complete = Vec::from_iter(complete);
        complete
            .sort_by(|a, b| score(a).partial_cmp(&score(b)).unwrap_or(std::cmp::Ordering::Equal));
        complete
    }

    /// The trials that trial `number` goes by. For a search that repeats exactly, those are the first two thirds of
    /// the earlier ones, which are waited for.
    fn known_to(&self, number: usize) -> Result<Vec<Entry>> {
        let Limit::Trials(_) = self.limit else { return self.ledger.entries() };
        let mut known = Vec::new();
        for earlier in 1..=2 * (number - 1) / 3 {
            known.extend(loop {
                match self.ledger.get(earlier)? {
                    Some(entry) => break entry,
                    None => thread::sleep(BETWEEN_LOOKS),
                }
            });
        }
        Ok(known)
    }

    fn propose(&self, number: usize, known: &[Entry], data: &Dataset) -> Option<Config> {
        if number == 1 {
            return Some(self.first.clone());
        }
        let (space, ranked) =
            (Space { first: &self.first, held: &self.held, data }, self.ranked(known));
        // Which trials are running is a matter of chance, so a search that repeats exactly cannot go by them.
        let begun = match self.limit {
            Limit::Trials(_) => Vec::new(),
            Limit::Budget(_) => self.ledger.announced(number),
        };
        let is_new = |config: &Config| {
            *config != self.first
                && !begun.contains(config)
                && known.iter().all(|entry| entry.config != *config)
        };
        let draw = |draw: u64| {
            let key = Key::new(self.first.seed).at(number as u64).at(draw);
            // The best is chosen more than half the time, and otherwise the second or the third.
            let place = (key.at(0).below(3).min(key.at(1).below(3)) as usize)
                .min(ranked.len().saturating_sub(1));
            let changes =
                1 + usize::from(number <= EXPLORING) + key.at(2).below(2 + draw / 50) as usize;
            space.step(
                ranked.get(place).map_or(&self.first, |entry| &entry.config),
                changes,
                key.at(3),
            )
        };
        (0..DRAWS).filter_map(draw).find(is_new)
    }

    /// Whether `score` is worse than the median of the `known` trials at `rung`.
    fn is_behind(&self, known: &[Entry], rung: usize, score: f64) -> bool {
        let rivals = Vec::from_iter(known.iter().filter_map(|entry| entry.rungs.get(rung)));
        let ahead =
            rivals.iter().filter(|&&&rival| self.first.metric.is_better(rival, score)).count();
        rivals.len() >= LEAST_RIVALS && 2 * ahead > rivals.len()
    }

    /// Trains `config`. `clock` gives the seconds that the search has taken.
    fn attempt(
        &self,
        worker: &Worker,
        (number, config): (usize, Config),
        known: &[Entry],
        clock: &dyn Fn() -> f64,
        observe: &mut dyn FnMut(Event),
    ) -> Result<Entry> {
        let (start, mut rungs, mut ending) = (clock(), Vec::new(), Ending::Complete);
        let mut gives_up = |epochs: usize, best: Option<f64>| {
            observe(Event::Stage { name: "epochs of a trial", done: epochs, total: config.epochs });
            let done = epochs as f64 / config.epochs as f64;
            if let Some(best) = best.filter(|_| epochs * PARTS / config.epochs > rungs.len()) {
                if number > 1 && self.is_behind(known, rungs.len(), best) {
                    ending = Ending::Pruned;
                }
                rungs.push(best);
            }
            // It must end in time to be trained again, should it win.
            if let Limit::Budget(budget) = self.limit
                && number > 1
                && start + 2.0 * (clock() - start) / done.max(SHARE_TO_JUDGE) > budget.as_secs_f64()
                && (done >= SHARE_TO_JUDGE || epochs > 1)
            {
                ending = Ending::OutOfTime;
            }
            ending != Ending::Complete
        };
        let cut = on_cut(worker, &config)?;
        let valid = match Trainer::new(cut.as_ref().unwrap_or(worker), &config)
            .and_then(|mut trainer| trainer.try_out(&mut gives_up))
        {
            Ok(valid) => valid,
            Err(error) if number == 1 && !matches!(error, TrainError::Diverged { .. }) => {
                return Err(error);
            }
            Err(error) => {
                ending = Ending::Failed(error.to_string());
                None
            }
        };
        nhop_torch::release_buffers();
        let trial = Trial {
            trial: number,
            settings: space::settings(&config)?,
            valid,
            ending,
            seconds: clock() - start,
        };
        Ok(Entry { trial, config, rungs, ended: clock() })
    }

    /// Whether, after `seconds`, there is room for trial `number`.
    fn has_room_for(&self, number: usize, seconds: f64) -> Result<bool> {
        Ok(match self.limit {
            Limit::Trials(count) => number <= count,
            Limit::Budget(budget) => {
                let entries = self.ledger.entries()?;
                let ranked = self.ranked(&entries);
                let quickest =
                    ranked.iter().map(|entry| entry.trial.seconds).reduce(f64::min).unwrap_or(0.0);
                let needed =
                    (2.0 * quickest).max(ranked.first().map_or(0.0, |best| best.trial.seconds));
                number == 1 || seconds + needed < budget.as_secs_f64()
            }
        })
    }

    /// Runs the trials that are left. All ranks must call it, and each gets the same answer.
    pub fn run(&self, worker: &Worker, mut observe: impl FnMut(Event)) -> Result<Winner> {
        let group = worker.group();
        if group.local_size() < group.size()
            || worker.sharding.features
            || worker.sharding.embeddings
        {
            return Err(TrainError::Contradiction(
                "a search runs on one host, with nothing sharded; leave out --hosts and --shard"
                    .into(),
            ));
        }
        let (start, spent) = (
            Instant::now(),
            self.ledger.entries()?.iter().map(|entry| entry.ended).fold(0.0, f64::max),
        );
        group.any(false)?;
        let (clock, alone) = (|| spent + start.elapsed().as_secs_f64(), worker.alone());
        for number in 1.. {
            if !self.has_room_for(number, clock())? {
                break;
            }
            if !self.ledger.claim(number)? {
                continue;
            }
            let known = self.known_to(number)?;
            let mut show = |event: Event| {
                if group.rank() == 0 {
                    observe(event)
                }
            };
            let config = self.propose(number, &known, worker.data());
            config.iter().try_for_each(|config| self.ledger.announce(number, config))?;
            let entry = config
                .map(|config| self.attempt(&alone, (number, config), &known, &clock, &mut show))
                .transpose()?;
            self.ledger.put(number, entry.as_ref())?;
            match entry {
                Some(entry) => observe(Event::Trial(&entry.trial)),
                None => break,
            }
        }
        group.any(false)?;
        let mut entries = self.ledger.entries()?;
        // Ranks may have gone past the trial that found nothing left, or an earlier sitting past the limit.
        let ends = |number: &usize| matches!(self.limit, Limit::Trials(count) if *number > count || matches!(self.ledger.get(*number), Ok(Some(None))));
        let end = (1..=entries.last().map_or(0, |entry| entry.trial.trial)).find(ends);
        entries.retain(|entry| end.is_none_or(|end| entry.trial.trial < end));
        let best = *self.ranked(&entries).first().ok_or(TrainError::Missing(
            "settings, among those tried, that give a validation score",
        ))?;
        let (config, trial) = (best.config.clone(), best.trial.trial);
        Ok(Winner { config, trial, trials: entries.into_iter().map(|entry| entry.trial).collect() })
    }
}
