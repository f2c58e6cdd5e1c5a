//! What a run's folder says of how it went.

use std::fs;
use std::io::{ErrorKind, Write};

use nhop_graph::atomic;
use serde::{Deserialize, Serialize};

use super::{Run, events};
use crate::{Breakdown, EpochRecord, Report, Result, TrainError};

const METRICS: &str = "metrics.jsonl";
const EVENTS: &str = "events.out.tfevents.nhop";
pub(super) const RESULTS: &str = "results.json";

#[derive(Serialize, Deserialize)]
struct Results {
    report: Report,
    breakdown: Breakdown,
}

impl Run {
    /// The JSON values in the file `name`; none if there is no such file.
    fn read<T: serde::de::DeserializeOwned>(&self, name: &str) -> Result<Vec<T>> {
        let path = self.path.join(name);
        let text = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            text => text.map_err(|error| TrainError::run(&path, error))?,
        };
        let values =
            serde_json::Deserializer::from_slice(&text).into_iter().collect::<Result<_, _>>();
        values.map_err(|error| {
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

    pub(super) fn write_metrics(&self, history: &[EpochRecord]) -> Result<()> {
        atomic::write(&self.path.join(METRICS), |file| {
            history
                .iter()
                .try_for_each(|record| writeln!(file, "{}", serde_json::to_string(record)?))
        })?;
        Ok(atomic::write(&self.path.join(EVENTS), |file| {
            events::write(file, history, self.config.metric, self.manifest.started)
        })?)
    }

    pub(crate) fn conclude(&self, report: &Report, breakdown: Breakdown) -> Result<()> {
        let results = Results { report: report.clone(), breakdown };
        Ok(atomic::write(&self.path.join(RESULTS), |file| {
            Ok(serde_json::to_writer(file, &results)?)
        })?)
    }
}
