//! A rank's side of a job: who it is, its input, and its report.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::fd::{FromRawFd, RawFd};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, process};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::LaunchError;

/// The launcher's own variables; the others are named as torchrun names them.
pub(crate) const INPUT: &str = "NHOP_INPUT";
pub(crate) const REPORT: &str = "NHOP_REPORT";
pub(crate) const LISTENER: &str = "NHOP_LISTENER";
pub(crate) const THREADS: &str = "NHOP_THREADS";

/// How a rank ended.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Outcome {
    /// It finished, with this result.
    Done(Value),
    /// It failed, for this reason.
    Failed(String),
    /// It lost contact with another rank, which probably failed first.
    LostPeer(String),
}

/// This process's place in a job that a [`Launcher`](crate::Launcher) started.
#[derive(Clone, Debug)]
pub struct Rank {
    index: usize,
    count: usize,
    threads: usize,
    host: String,
    port: u16,
    report: PathBuf,
}

fn variable<T: FromStr>(name: &'static str) -> Result<T, LaunchError> {
    env::var(name).ok().and_then(|text| text.parse().ok()).ok_or(LaunchError::Environment { name })
}

impl Rank {
    /// This process's rank, or `None` if no launcher started it.
    pub fn current() -> Result<Option<Self>, LaunchError> {
        let Some(report) = env::var_os(REPORT) else { return Ok(None) };
        Ok(Some(Self {
            index: variable("RANK")?,
            count: variable("WORLD_SIZE")?,
            threads: variable(THREADS)?,
            host: variable("MASTER_ADDR")?,
            port: variable("MASTER_PORT")?,
            report: report.into(),
        }))
    }

    /// The rank's number, from 0.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The number of ranks.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The rank's share of the cores.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// The host and port at which the ranks meet.
    pub fn rendezvous(&self) -> (&str, u16) {
        (&self.host, self.port)
    }

    /// On rank 0, once: the socket already bound to the rendezvous, so no other job can take it.
    pub fn take_listener(&self) -> Result<Option<TcpListener>, LaunchError> {
        static TAKEN: AtomicBool = AtomicBool::new(false);
        if self.index != 0 || TAKEN.swap(true, Ordering::SeqCst) {
            return Ok(None);
        }
        let descriptor: RawFd = variable(LISTENER)?;
        let target = fs::read_link(format!("/proc/self/fd/{descriptor}"));
        if !target.is_ok_and(|target| target.to_string_lossy().starts_with("socket:")) {
            return Err(LaunchError::Environment { name: LISTENER });
        }
        // SAFETY: the launcher left this socket open for this process, it is still open, and
        // `TAKEN` lets only one caller own it.
        Ok(Some(unsafe { TcpListener::from_raw_fd(descriptor) }))
    }

    /// What the launcher was given as [`input`](crate::Launcher::input), if anything.
    pub fn input<T: DeserializeOwned>(&self) -> Result<Option<T>, LaunchError> {
        let action = "read the job's input";
        let bytes = fs::read(variable::<PathBuf>(INPUT)?).map_err(LaunchError::system(action))?;
        serde_json::from_slice(&bytes).map_err(LaunchError::system(action))
    }

    /// Tells the launcher how this rank ended, and exits.
    pub fn finish(&self, outcome: &Outcome) -> ! {
        let written = File::create(&self.report)
            .and_then(|file| Ok(serde_json::to_writer(std::io::BufWriter::new(file), outcome)?));
        process::exit(i32::from(!(written.is_ok() && matches!(outcome, Outcome::Done(_)))))
    }
}
