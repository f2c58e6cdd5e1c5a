//! A rank's side of a job: who it is, its input, and its report.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::TcpListener;
use std::os::fd::{FromRawFd, RawFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{env, process, thread};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::variables::{INPUT, LISTENER, variable};
use crate::{Hosts, LaunchError};

/// How long a process that hangs tries to say so. Its log may be on the very disk that hangs.
const LAST_WORDS: Duration = Duration::from_secs(5);

/// How a rank ended.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Outcome {
    /// It finished, with this result.
    Done(Value),
    /// It failed, for this reason, and would again.
    Failed(String),
    /// It panicked or was killed. Another attempt may succeed.
    Crashed(String),
    /// It lost contact with another rank, which probably failed first.
    LostPeer(String),
    /// Another rank has failed and would again, or the ranks do not belong together.
    Refused(String),
}

/// This process's place in a job that a [`Launcher`](crate::Launcher), torchrun or `srun` started.
#[derive(Clone, Debug)]
pub struct Rank {
    pub(crate) index: usize,
    pub(crate) count: usize,
    pub(crate) local_index: usize,
    pub(crate) local_count: usize,
    pub(crate) host: usize,
    pub(crate) threads: usize,
    pub(crate) rendezvous: (String, u16),
    pub(crate) is_served: bool,
    pub(crate) job: String,
    /// In seconds after 1970.
    pub(crate) restart_of: Option<u64>,
    pub(crate) is_repeatable: bool,
    /// Where nhop's own launcher reads the outcome.
    pub(crate) report: Option<PathBuf>,
    /// Nothing says how many ranks its host should have.
    pub(crate) is_whole_host: bool,
}

impl Rank {
    /// If this process has a host to itself, as in one of Kubeflow's pods, the hosts among which it may instead
    /// launch several ranks.
    pub fn as_host(&self) -> Option<Hosts> {
        let (count, index, rendezvous) = (self.count, self.index, self.rendezvous.clone());
        self.is_whole_host.then(|| Hosts { count, index, rendezvous, job: self.job.clone() })
    }

    /// The rank's number on its host.
    pub fn local_index(&self) -> usize {
        self.local_index
    }

    /// The number of ranks on its host.
    pub fn local_count(&self) -> usize {
        self.local_count
    }

    /// Its host's number.
    pub fn host(&self) -> usize {
        self.host
    }

    /// What tells its job from others at the same rendezvous. It may be empty.
    pub fn job_id(&self) -> &str {
        &self.job
    }

    /// If a [`Launcher`](crate::Launcher) has started the job again: when it first did, to the second below. The job
    /// should go on from any checkpoint that it has saved since, and without hosts that do not arrive.
    pub fn restart_of(&self) -> Option<SystemTime> {
        UNIX_EPOCH.checked_add(Duration::from_secs(self.restart_of?))
    }

    /// Whether torchrun may start the job again. It does not tell every host when it has.
    pub fn is_repeatable(&self) -> bool {
        self.is_repeatable
    }

    /// Whether something other than rank 0 serves the store at the rendezvous, as torchrun does.
    pub fn is_served(&self) -> bool {
        self.is_served
    }

    /// Whether one launcher watches all the job's ranks.
    pub fn is_watched(&self) -> bool {
        self.report.is_some() && self.count == self.local_count
    }

    /// Whether the process that started this one is waiting for the job's result.
    pub fn has_parent(&self) -> bool {
        self.report.is_some() && env::var_os(INPUT).is_some()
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
        (&self.rendezvous.0, self.rendezvous.1)
    }

    /// On rank 0 of a job on one host, once: the socket already bound to the rendezvous, so that no other
    /// job can take it.
    pub fn take_listener(&self) -> Result<Option<TcpListener>, LaunchError> {
        static TAKEN: AtomicBool = AtomicBool::new(false);
        if self.index != 0
            || !self.is_watched()
            || env::var_os(LISTENER).is_none()
            || TAKEN.swap(true, Ordering::SeqCst)
        {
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
        let (Some(path), action) =
            (env::var_os(INPUT).filter(|_| self.has_parent()), "read the job's input")
        else {
            return Ok(None);
        };
        serde_json::from_slice(&fs::read(path).map_err(LaunchError::system(action))?)
            .map_err(LaunchError::system(action))
    }

    /// Tells the launcher how this rank ended, and exits. Under torchrun or Slurm it prints a failure: its
    /// own, or another's if it is one of its host's first two ranks, since that other may be the first.
    pub fn finish(&self, outcome: &Outcome) -> ! {
        let is_told = self.tell(outcome).is_ok();
        process::exit(i32::from(!(is_told && matches!(outcome, Outcome::Done(_)))))
    }

    fn tell(&self, outcome: &Outcome) -> io::Result<()> {
        let (rank, mut log) = (self.index, io::stderr());
        match (&self.report, outcome) {
            (Some(report), _) => File::create(report)
                .and_then(|file| Ok(serde_json::to_writer(io::BufWriter::new(file), outcome)?)),
            (_, Outcome::Failed(cause) | Outcome::Crashed(cause)) => {
                log.write_all(format!("[rank {rank}] error: {cause}\n").as_bytes())
            }
            (_, Outcome::LostPeer(cause) | Outcome::Refused(cause)) if self.local_index < 2 => {
                log.write_all(format!("[rank {rank}] stopped: {cause}\n").as_bytes())
            }
            _ => Ok(()),
        }
    }
}

/// As [`Rank::finish`] with a failure, for a process in which another thread hangs. It runs no exit
/// handlers, which might wait for that thread or its GPU. A process that is no `rank` prints the cause.
pub fn abandon(rank: Option<Rank>, outcome: Outcome) -> ! {
    let (sender, told) = mpsc::channel();
    let tell = move || {
        let _ = sender.send(match (rank, &outcome) {
            (Some(rank), _) => rank.tell(&outcome),
            (None, Outcome::Done(_)) => Ok(()),
            (
                None,
                Outcome::Failed(cause)
                | Outcome::Crashed(cause)
                | Outcome::LostPeer(cause)
                | Outcome::Refused(cause),
            ) => {
                let error = LaunchError::RankFailed { rank: 0, cause: cause.clone() };
                io::stderr().write_all(format!("error: {error}\n").as_bytes())
            }
        });
    };
    let _ = thread::Builder::new().spawn(tell);
    let _ = told.recv_timeout(LAST_WORDS);
    signal_hook::low_level::exit(1)
}
