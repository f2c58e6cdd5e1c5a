//! What a run's folder says of how it went.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use nhop_graph::GraphError;
use nhop_graph::output::{Update, locate};
use serde::{Deserialize, Serialize};

use super::{Run, events};
use crate::{Breakdown, Calibration, EpochRecord, Report, Result, TrainError};

const METRICS: &str = "metrics.jsonl";
const EVENTS: &str = "events.out.tfevents.nhop";
const RESULTS: &str = "results.json";

#[derive(Serialize, Deserialize)]
struct Results {
    report: Report,
    breakdown: Breakdown,
}

impl Run {
    /// The JSON values in the file `name`; none if there is no such file.
    fn read<T: serde::de::DeserializeOwned>(&self, name: &str) -> Result<Vec<T>> {
        let path = locate(&self.path, name);
        let text = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            text => text.map_err(|error| TrainError::run(&path, error))?,
        };
        // A log's last line may still be being written.
        let is_whole = |value: &serde_json::Result<T>| {
            name != METRICS || !value.as_ref().is_err_and(|error| error.is_eof())
        };
        let values = serde_json::Deserializer::from_slice(&text).into_iter().take_while(is_whole);
        values.collect::<Result<_, _>>().map_err(|error| {
            TrainError::run(&path, format!("{error}; `nhop train --resume` writes it again"))
        })
    }

    /// The epochs so far.
    pub fn history(&self) -> Result<Vec<EpochRecord>> {
        self.read(METRICS)
    }

    /// The results, once the run has ended.
    pub fn results(&self) -> Result<Option<(Report, Breakdown)>> {
        Ok(self.read(RESULTS)?.pop().map(|Results { report, breakdown }| (report, breakdown)))
    }

    /// What makes its probabilities, once it has ended.
    pub fn calibration(&self) -> Result<Option<Calibration>> {
        Ok(self.results()?.and_then(|(report, _)| report.calibration))
    }

    /// What the log `name` has for the epochs of `history` from `first` on; without `first`, all of it.
    fn log(
        &self,
        name: &str,
        history: &[EpochRecord],
        first: Option<usize>,
    ) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if name == EVENTS {
            events::write(&mut bytes, (history, first), self.config.metric, self.manifest.started)?;
            return Ok(bytes);
        }
        let mut records = history.iter().skip(first.unwrap_or(0));
        records.try_for_each(|record| writeln!(bytes, "{}", serde_json::to_string(record)?))?;
        Ok(bytes)
    }

    fn append(&self, name: &str, bytes: io::Result<Vec<u8>>) -> Result<(), GraphError> {
        let path = self.path.join(name);
        let append = || File::options().create(true).append(true).open(&path)?.write_all(&bytes?);
        append().map_err(|cause| GraphError::Io { path: self.path.join(name), cause })
    }

    /// Adds the epochs of `history` that come after those `logged`.
    pub(super) fn add_to_logs(
        &self,
        history: &[EpochRecord],
        logged: &AtomicUsize,
    ) -> Result<(), GraphError> {
        let first = Some(logged.swap(history.len(), Relaxed));
        [METRICS, EVENTS]
            .into_iter()
            .try_for_each(|name| self.append(name, self.log(name, history, first)))
    }

    /// Gives `update` the logs of `history`, except those that can be continued where they are, whose names it returns.
    /// A TensorBoard that is watching goes on reading the file that it opened.
    pub(super) fn restart_logs(
        &self,
        history: &[EpochRecord],
        update: &Update,
    ) -> Result<Vec<&'static str>, GraphError> {
        let mut continued = Vec::new();
        for name in [METRICS, EVENTS] {
            let path = self.path.join(name);
            // A copy of the run may share the file.
            let is_own =
                fs::symlink_metadata(&path).is_ok_and(|file| file.is_file() && file.nlink() == 1);
            let old = (is_own && !self.fresh).then(|| fs::read(&path).ok()).flatten();
            let new =
                self.log(name, history, None).map_err(|cause| GraphError::Io { path, cause })?;
            match old.and_then(|old| new.strip_prefix(&old[..])) {
                Some(rest) => self.append(name, Ok(rest.into())).map(|()| continued.push(name))?,
                None => update.write(name, |file| file.write_all(&new))?,
            }
        }
        Ok(continued)
    }

    pub(crate) fn conclude(
        &self,
        report: &Report,
        breakdown: Breakdown,
        history: &[EpochRecord],
    ) -> Result<()> {
        let results = Results { report: report.clone(), breakdown };
        Ok(self.put(RESULTS, &mut |file| Ok(serde_json::to_writer(file, &results)?), history)?)
    }
}
