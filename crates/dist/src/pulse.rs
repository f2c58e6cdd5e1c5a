//! Heartbeats, which tell a slow rank from a dead one.
//!
//! A thread in each rank raises that rank's counter in the store. While the rank is waiting it also
//! reads the others' counters. The waiter itself never calls the store, which may be the very thing
//! that froze.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nhop_torch::c10d::Store;

use crate::DistError;

#[derive(Debug)]
struct Board {
    wanted: AtomicBool,
    beats: Vec<AtomicI64>,
}

#[derive(Debug)]
pub(crate) struct Pulse {
    board: Arc<Board>,
    timeout: Duration,
    stop: Sender<()>,
    thread: JoinHandle<()>,
}

impl Pulse {
    pub fn start(
        store: Store,
        rank: usize,
        size: usize,
        timeout: Duration,
    ) -> Result<Self, DistError> {
        let beats = (0..size).map(|_| AtomicI64::new(0)).collect();
        let board = Arc::new(Board { wanted: AtomicBool::new(false), beats });
        let ((stop, stopped), shared) = (channel(), Arc::clone(&board));
        let beat = move || {
            loop {
                let wanted = shared.wanted.swap(false, Relaxed);
                for other in (0..size).filter(|&other| wanted || other == rank) {
                    let Ok(count) =
                        store.add(&format!("nhop/pulse/{other}"), (other == rank).into())
                    else {
                        return;
                    };
                    shared.beats[other].store(count, Relaxed);
                }
                if stopped.recv_timeout(period(timeout)) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        };
        let thread = thread::Builder::new().name("pulse".into()).spawn(beat);
        Ok(Self { board, timeout, stop, thread: thread.map_err(DistError::Spawn)? })
    }

    /// Calls `finished(patience)` until it says yes, or a rank has been silent for the timeout.
    pub fn wait(
        &self,
        finished: impl FnMut(Duration) -> Result<bool, DistError>,
    ) -> Result<(), DistError> {
        self.wait_for(self.timeout, finished)
    }

    /// As [`wait`](Self::wait), with another timeout.
    pub fn wait_for(
        &self,
        timeout: Duration,
        mut finished: impl FnMut(Duration) -> Result<bool, DistError>,
    ) -> Result<(), DistError> {
        let period = period(self.timeout);
        let mut seen = Vec::new();
        let mut last_look = Instant::now();
        while !finished(period)? {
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
            if let Some(first) = seen.iter().position(|&(_, silence)| silence > timeout) {
                // If the store has stopped, every counter has, and its host is rank 0.
                let rank = if seen[0].1 > timeout / 2 { 0 } else { first };
                return Err(DistError::Silent { rank, timeout });
            }
        }
        Ok(())
    }

    pub fn stop(self) {
        drop(self.stop);
        let _ = self.thread.join();
    }
}

fn period(timeout: Duration) -> Duration {
    (timeout / 10).min(Duration::from_secs(1))
}
