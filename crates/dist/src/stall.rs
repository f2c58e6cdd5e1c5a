//! Finding a rank that is alive but hangs, as it may inside a GPU or a disk.
//!
//! Each rank times itself on a thread of its own, so the one that hangs is the one that tells. A rank
//! that waits for the others is not at fault, unless all of them do.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use crate::DistError;

/// How often a rank looks at itself.
pub(crate) const TICK: Duration = Duration::from_millis(100);
/// How long word of a stall takes to reach the others: a heartbeat to send it, one to read it, and
/// one for the waiter to notice.
pub(crate) const WORD_SPREADS: Duration = Duration::from_millis(1500);

/// What a rank is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Activity {
    /// `None` while it is not timed.
    stage: Option<&'static str>,
    moves: u64,
}

/// What a rank's threads tell each other of its progress.
#[derive(Debug, Default)]
pub(crate) struct Progress {
    activity: Mutex<Activity>,
    /// The rank is in a collective, on the host or on its GPU.
    pub host_waits: AtomicBool,
    pub gpu_waits: AtomicBool,
    /// It has been for longer than the timeout; and so have all the others.
    pub is_overdue: AtomicBool,
    pub are_all_overdue: AtomicBool,
    /// Why the rank is about to exit, for the heartbeat to pass on.
    pub stall: OnceLock<String>,
}

impl Progress {
    pub fn activity(&self) -> MutexGuard<'_, Activity> {
        self.activity.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn advance(&self) {
        self.activity().moves += 1;
    }

    pub fn enter(&self, stage: Option<&'static str>) -> StageGuard<'_> {
        StageGuard { progress: self, outer: self.switch(stage) }
    }

    /// Returns the stage that ends.
    fn switch(&self, stage: Option<&'static str>) -> Option<&'static str> {
        let mut activity = self.activity();
        activity.moves += 1;
        std::mem::replace(&mut activity.stage, stage)
    }
}

/// A stage of a rank's work that is timed, or is not. When it is dropped, the one around it goes on.
#[derive(Debug)]
#[must_use = "the stage ends when this is dropped"]
pub struct StageGuard<'a> {
    progress: &'a Progress,
    outer: Option<&'static str>,
}

impl Drop for StageGuard<'_> {
    fn drop(&mut self) {
        self.progress.switch(self.outer);
    }
}

/// `None` once the group has gone.
pub(crate) fn await_stall(progress: &Weak<Progress>, timeout: Duration) -> Option<DistError> {
    let (mut seen, mut last_look) = (Activity::default(), Instant::now());
    let (mut worked, mut waited) = (Duration::ZERO, Duration::ZERO);
    loop {
        thread::sleep(TICK);
        // Time in which the process was suspended does not count.
        let passed = last_look.elapsed().min(2 * TICK);
        last_look = Instant::now();
        let progress = progress.upgrade()?;
        let now = *progress.activity();
        let has_moved = std::mem::replace(&mut seen, now) != now;
        let Some(stage) = now.stage.filter(|_| !has_moved) else {
            (worked, waited) = (Duration::ZERO, Duration::ZERO);
            progress.is_overdue.store(false, Relaxed);
            continue;
        };
        let waits = progress.host_waits.load(Relaxed) || progress.gpu_waits.load(Relaxed);
        *if waits { &mut waited } else { &mut worked } += passed;
        let is_overdue = waits && waited > timeout;
        progress.is_overdue.store(is_overdue, Relaxed);
        let stall = if worked > timeout {
            DistError::Stalled { stage, timeout }
        } else if is_overdue && progress.are_all_overdue.load(Relaxed) {
            DistError::Deadlocked { stage, timeout }
        } else {
            continue;
        };
        let _ = progress.stall.set(stall.to_string());
        return Some(stall);
    }
}
