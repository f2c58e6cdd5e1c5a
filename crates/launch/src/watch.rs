//! Waiting for the ranks, and finding the first cause when one fails.

use std::fs::{self, File};
use std::io::{BufReader, Seek};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use signal_hook::low_level::signal_name;

use crate::{Interrupt, LaunchError, Outcome};

const POLL: Duration = Duration::from_millis(10);
const POLLS_PER_LOOK: u32 = 50;
/// How long a rank that lost a peer waits for that peer's own failure to show.
const ECHO_GRACE: Duration = Duration::from_secs(3);

/// How long a killed rank has to go. One that hangs in a driver or a disk may never do so.
const EXIT_GRACE: Duration = Duration::from_secs(30);

/// A rank's process, killed and reaped when dropped.
pub(crate) struct Process {
    rank: usize,
    child: Child,
    report: File,
    outcome: Option<Outcome>,
}

impl Process {
    pub fn new(rank: usize, child: Child, report: File) -> Self {
        Self { rank, child, report, outcome: None }
    }

    /// What the rank has reported, if that is whole.
    fn reported(&self) -> Option<Outcome> {
        (&self.report).rewind().ok()?;
        serde_json::from_reader(BufReader::new(&self.report)).ok()
    }

    /// Takes the word of a rank that has reported a failure but not exited, because it may be unable to.
    fn heed_last_words(&mut self) {
        if self.outcome.is_none() {
            self.outcome = self.reported().filter(|outcome| !matches!(outcome, Outcome::Done(_)));
        }
    }

    fn poll(&mut self) -> Result<Option<ExitStatus>, LaunchError> {
        let status = self.child.try_wait().map_err(LaunchError::system("wait for a rank"))?;
        if self.outcome.is_none() {
            self.outcome = status.map(|status| match self.reported() {
                Some(Outcome::Done(_)) if !status.success() => Outcome::Crashed(describe(status)),
                Some(outcome) => outcome,
                None if status.success() => Outcome::Done(Value::Null),
                None => Outcome::Crashed(describe(status)),
            });
        }
        Ok(status)
    }

    /// Whether SIGSTOP or the like holds it.
    fn is_stopped(&self) -> bool {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()));
        status.is_ok_and(|status| status.contains("\nState:\tT"))
    }

    fn ask_to_stop(&self) {
        // Until it is reaped, the id cannot belong to another process.
        if self.outcome.is_none() {
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let killed = Instant::now();
        while matches!(self.child.try_wait(), Ok(None)) && killed.elapsed() < EXIT_GRACE {
            thread::sleep(POLL / 10);
        }
    }
}

fn describe(status: ExitStatus) -> String {
    match status.signal().map(|signal| signal_name(signal).unwrap_or("a signal")) {
        Some("SIGKILL") => "it was killed by SIGKILL, by someone or for lack of memory".into(),
        Some(name) => format!("it was killed by {name}"),
        None => format!("it exited with status {}", status.code().unwrap_or(-1)),
    }
}

/// Why an attempt failed, and whether another might not.
pub(crate) struct Ending {
    pub error: LaunchError,
    pub may_pass: bool,
}

pub(crate) fn watch(
    mut processes: Vec<Process>,
    interrupt: &Interrupt,
    timeout: Duration,
) -> Result<Vec<Value>, Ending> {
    let (mut echo, mut stopping, for_good) =
        (None, false, |error| Ending { error, may_pass: false });
    // Counted in polls, so that a pause of the launcher too is not held against the ranks.
    let (mut polls, mut stopped_for) = (0u64, Duration::ZERO);
    loop {
        if interrupt.is_requested() && !stopping {
            processes.iter().for_each(Process::ask_to_stop);
            stopping = true;
        }
        let mut running = false;
        for process in &mut processes {
            let signalled =
                process.poll().map_err(for_good)?.is_some_and(|status| status.signal().is_some());
            let may_pass =
                matches!(process.outcome, Some(Outcome::Crashed(_) | Outcome::LostPeer(_)));
            match &process.outcome {
                None => running = true,
                Some(Outcome::Done(_)) => {}
                Some(_) if signalled && interrupt.is_requested() => {
                    return Err(for_good(LaunchError::Interrupted));
                }
                Some(Outcome::Failed(cause) | Outcome::Crashed(cause)) => {
                    return Err(Ending {
                        error: LaunchError::RankFailed { rank: process.rank, cause: cause.clone() },
                        may_pass,
                    });
                }
                Some(Outcome::LostPeer(cause) | Outcome::Refused(cause)) => {
                    echo.get_or_insert_with(|| {
                        (
                            Instant::now(),
                            Ending { error: LaunchError::Elsewhere(cause.clone()), may_pass },
                        )
                    });
                }
            }
        }
        if let Some((_, ending)) =
            echo.take_if(|(since, _)| !running || since.elapsed() > ECHO_GRACE)
        {
            return Err(ending);
        }
        if !running {
            let result = |process: &mut Process| match process.outcome.take() {
                Some(Outcome::Done(value)) => value,
                _ => Value::Null,
            };
            return Ok(processes.iter_mut().map(result).collect());
        }
        polls += 1;
        let looks = polls.is_multiple_of(POLLS_PER_LOOK.into());
        // A live rank would miss the others' heartbeats, but there may be none on this host.
        if echo.is_none() && looks {
            let live = Vec::from_iter(processes.iter().filter(|process| process.outcome.is_none()));
            let is_frozen = live.iter().all(|process| process.is_stopped());
            stopped_for =
                if is_frozen { stopped_for + POLLS_PER_LOOK * POLL } else { Duration::ZERO };
            if stopped_for > timeout {
                let cause = format!(
                    "it was stopped for {timeout:?}; if that was only a pause, raise --timeout"
                );
                return Err(Ending {
                    error: LaunchError::RankFailed { rank: live[0].rank, cause },
                    may_pass: true,
                });
            }
        }
        if looks {
            processes.iter_mut().for_each(Process::heed_last_words);
        }
        thread::sleep(POLL);
    }
}
