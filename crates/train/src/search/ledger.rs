//! The folder in which the ranks of a search claim trials and leave their results, and from which it resumes.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use nhop_graph::atomic;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Config, Result, TrainError, Trial};

/// What the trials are of.
const TERMS: &str = "search.json";
const CLAIM: &str = "claim";

/// A trial that has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    pub trial: Trial,
    pub config: Config,
    /// Its best score at each point where trials are pruned, as far as it came.
    pub rungs: Vec<f64>,
    /// The seconds that the search had then taken, in all its sittings.
    pub ended: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Ledger {
    folder: PathBuf,
    /// Held by the process that opened it, so that no two searches share it.
    #[serde(skip)]
    _lock: Option<File>,
}

impl Ledger {
    pub fn is_at(folder: &Path) -> bool {
        folder.join(TERMS).is_file()
    }

    /// Starts one for `terms`; or if it `resumes`, continues any that is there, which must have the same.
    pub fn open(folder: &Path, terms: &Value, resumes: bool) -> Result<Self> {
        let failed = |error| TrainError::run(folder, error);
        fs::create_dir_all(folder).map_err(failed)?;
        let lock = File::open(folder).map_err(failed)?;
        if let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
            return Err(TrainError::run(
                folder,
                "another process is searching in it; stop that, or choose another --out",
            ));
        }
        let ledger = Self { folder: folder.into(), _lock: Some(lock) };
        let earlier = if resumes { ledger.read::<Value>(TERMS)? } else { None };
        if let Some((key, _)) = terms
            .as_object()
            .into_iter()
            .flatten()
            .find(|(key, value)| earlier.as_ref().is_some_and(|old| old[key] != **value))
        {
            return Err(TrainError::run(
                folder,
                format!("holds a search with other {key}; give the same command, or pass --force"),
            ));
        }
        if earlier.is_none() && Self::is_at(folder) {
            // First, so that a kill leaves no search that lacks some of its trials.
            fs::remove_file(folder.join(TERMS)).map_err(failed)?;
        }
        for path in fs::read_dir(folder).map_err(failed)?.flatten().map(|entry| entry.path()) {
            let is_trial = path
                .file_stem()
                .is_some_and(|stem| stem.to_string_lossy().parse::<usize>().is_ok());
            if is_trial
                && (earlier.is_none() || path.extension().is_some_and(|ending| ending == CLAIM))
            {
                fs::remove_file(path).map_err(failed)?;
            }
        }
        ledger.write(TERMS, terms).map(|()| ledger)
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let path = self.folder.join(name);
        let damaged = |error: &dyn std::fmt::Display| {
            TrainError::run(&path, format!("{error}; pass --force to search anew"))
        };
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            text => serde_json::from_slice(&text.map_err(|error| damaged(&error))?)
                .map(Some)
                .map_err(|error| damaged(&error)),
        }
    }

    fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        Ok(atomic::write(&self.folder.join(name), |file| Ok(serde_json::to_writer(file, value)?))?)
    }

    /// Whether trial `number` is the caller's to run.
    pub fn claim(&self, number: usize) -> Result<bool> {
        let path = self.folder.join(format!("{number}.{CLAIM}"));
        match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            made => made
                .map_err(|error| TrainError::run(&path, error))
                .and_then(|_| Ok(self.get(number)?.is_none())),
        }
    }

    /// Tells the other ranks what the claimed trial `number` is of.
    pub fn announce(&self, number: usize, config: &Config) -> Result<()> {
        self.write(&format!("{number}.{CLAIM}"), config)
    }

    /// What has been announced for the trials before `number`, in this sitting.
    pub fn announced(&self, number: usize) -> Vec<Config> {
        // A claim is empty until then.
        (1..number).filter_map(|earlier| self.read(&format!("{earlier}.{CLAIM}")).ok()?).collect()
    }

    /// Ends trial `number`; without an `entry`, because nothing was left to try.
    pub fn put(&self, number: usize, entry: Option<&Entry>) -> Result<()> {
        self.write(&format!("{number}.json"), &entry)
    }

    /// What was [`put`](Self::put) for trial `number`, if it has ended.
    pub fn get(&self, number: usize) -> Result<Option<Option<Entry>>> {
        self.read(&format!("{number}.json"))
    }

    /// All trials that have ended, in order.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        let files =
            fs::read_dir(&self.folder).map_err(|error| TrainError::run(&self.folder, error))?;
        let number =
            |file: fs::DirEntry| file.file_name().to_str()?.strip_suffix(".json")?.parse().ok();
        let mut numbers = Vec::<usize>::from_iter(files.flatten().filter_map(number));
        numbers.sort_unstable();
        numbers
            .into_iter()
            .filter_map(|number| self.get(number).map(Option::flatten).transpose())
            .collect()
    }
}
