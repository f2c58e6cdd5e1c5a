//! Heartbeats, which tell a slow rank from a dead one, and word of the first failure.
//!
//! A thread in each rank raises that rank's counter in the store. While the rank is waiting it also
//! reads the others' counters. The waiter itself never calls the store, which may be the very thing
//! that froze.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nhop_torch::c10d::Store;

use crate::rendezvous::{listed, read, write};
use crate::stall::Progress;
use crate::{DistError, Result};

/// A rank, why it failed, and whether it would fail again.
type Failure = (usize, String, bool);

#[derive(Debug)]
struct Board {
    wanted: AtomicBool,
    beats: Vec<AtomicI64>,
    failure: OnceLock<Failure>,
    progress: Arc<Progress>,
}

#[derive(Debug)]
pub(crate) struct Heartbeat {
    board: Arc<Board>,
    hosts: Arc<[usize]>,
    timeout: Duration,
    /// Dropping it stops the thread.
    outbox: Sender<Failure>,
    thread: JoinHandle<()>,
}

fn beat(
    store: &Store,
    rank: usize,
    board: &Board,
    outbox: &Receiver<Failure>,
    period: Duration,
) -> Result<()> {
    let announce = |failure: &Failure| match store.add("failures", 1) {
        Ok(1) => write(store, "failure", failure),
        later => later.map(drop).map_err(DistError::LostPeer),
    };
    let (progress, mut was_overdue) = (&board.progress, false);
    loop {
        if let Some(stall) = progress.stall.get() {
            announce(&(rank, stall.clone(), false))?;
        }
        // The store counts the ranks that have waited too long, so the last of them finds that all have.
        let is_overdue = progress.is_overdue.load(Relaxed);
        if std::mem::replace(&mut was_overdue, is_overdue) != is_overdue {
            let count = store.add("overdue", if is_overdue { 1 } else { -1 });
            let are_all = count.map_err(DistError::LostPeer)? == board.beats.len() as i64;
            progress.are_all_overdue.store(are_all, Relaxed);
        }
        let wanted = board.wanted.swap(false, Relaxed);
        for other in (0..board.beats.len()).filter(|&other| wanted || other == rank) {
            let count = store.add(&format!("heartbeat/{other}"), (other == rank).into());
            board.beats[other].store(count.map_err(DistError::LostPeer)?, Relaxed);
        }
        if let Some(failure) = read(store, "failure")? {
            let _ = board.failure.set(failure);
        }
        match outbox.recv_timeout(period) {
            Ok(failure) => announce(&failure)?,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
}

impl Heartbeat {
    /// `hosts` has each rank's host.
    pub fn start(
        store: Store,
        rank: usize,
        hosts: Arc<[usize]>,
        timeout: Duration,
        progress: &Arc<Progress>,
    ) -> Result<Self> {
        let beats = hosts.iter().map(|_| AtomicI64::new(0)).collect();
        let board = Arc::new(Board {
            wanted: AtomicBool::new(false),
            beats,
            failure: OnceLock::new(),
            progress: Arc::clone(progress),
        });
        let ((outbox, receiver), shared) = (channel(), Arc::clone(&board));
        let thread = thread::Builder::new()
            .name("heartbeat".into())
            .spawn(move || drop(beat(&store, rank, &shared, &receiver, period(timeout))));
        Ok(Self { board, hosts, timeout, outbox, thread: thread.map_err(DistError::Spawn)? })
    }

    /// `ranks`, with their host if there are several.
    fn name(&self, ranks: &[usize]) -> String {
        let (host, is_one_host) =
            (self.hosts[ranks[0]], self.hosts.iter().all(|&host| host == self.hosts[0]));
        let there = Vec::from_iter(ranks.iter().copied().filter(|&rank| self.hosts[rank] == host));
        if is_one_host { listed(ranks) } else { format!("{} on host {host}", listed(&there)) }
    }

    fn news(&self) -> Result<()> {
        self.board.failure.get().cloned().map_or(Ok(()), |(rank, cause, is_final)| {
            Err(DistError::Failed { rank, cause, is_final })
        })
    }

    /// Calls `finished(patience)` until it says yes, or a rank has failed or been silent for the timeout.
    pub fn wait(&self, finished: impl FnMut(Duration) -> Result<bool>) -> Result<()> {
        self.wait_for(self.timeout, finished)
    }

    /// As [`wait`](Self::wait), for a collective that needs nothing more of this rank, so that the time is
    /// not held against it.
    pub fn wait_on_host(&self, finished: impl FnMut(Duration) -> Result<bool>) -> Result<()> {
        let progress = &self.board.progress;
        progress.host_waits.store(true, Relaxed);
        let waited = self.wait(finished);
        progress.advance();
        progress.host_waits.store(false, Relaxed);
        waited
    }

    fn wait_for(
        &self,
        timeout: Duration,
        mut finished: impl FnMut(Duration) -> Result<bool>,
    ) -> Result<()> {
        let (period, mut seen, mut last_look) = (period(self.timeout), Vec::new(), Instant::now());
        while !finished(period)? {
            self.news()?;
            self.board.wanted.store(true, Relaxed);
            seen.resize(self.board.beats.len(), (0, Duration::ZERO));
            // Time in which this process was itself suspended is not held against the others.
            let passed = last_look.elapsed().min(2 * period);
            last_look = Instant::now();
            for (beats, (count, silence)) in self.board.beats.iter().zip(&mut seen) {
                let now = beats.load(Relaxed);
                *silence = if std::mem::replace(count, now) == now {
                    *silence + passed
                } else {
                    Duration::ZERO
                };
            }
            if seen.iter().any(|&(_, silence)| silence > timeout) {
                let silent =
                    Vec::from_iter((0..seen.len()).filter(|&rank| seen[rank].1 > timeout / 2));
                // If the store has stopped, every counter has, and it is on the host of rank 0.
                return Err(DistError::Silent {
                    who: self.name(if silent.len() == seen.len() { &[0] } else { &silent }),
                    timeout,
                });
            }
        }
        Ok(())
    }

    /// Tells the others of this rank's failure, unless another came first, and gives them time to hear.
    pub fn announce(&self, failure: Failure) {
        let _ = self.outbox.send(failure);
        thread::sleep(3 * period(self.timeout));
    }

    /// After a connection broke: the failure that a rank announced, or else who has stopped.
    pub fn diagnose(&self) -> Option<DistError> {
        let (period, start) = (period(self.timeout), Instant::now());
        let pause = |patience| {
            thread::sleep(patience);
            Ok(start.elapsed() > 12 * period)
        };
        let found = match self.wait_for(6 * period, pause).err()? {
            DistError::Silent { who, .. } => DistError::Gone { who },
            other => other,
        };
        // Others may still need this rank's store, or take its silence for the cause.
        thread::sleep(2 * period);
        Some(found)
    }

    pub fn stop(self) {
        drop(self.outbox);
        let _ = self.thread.join();
    }
}

fn period(timeout: Duration) -> Duration {
    (timeout / 10).min(Duration::from_millis(500))
}
