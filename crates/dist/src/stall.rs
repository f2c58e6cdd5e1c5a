//! Finding a rank that is alive but hangs, as it may inside a GPU or a disk.
//!
//! Each rank times itself on a thread of its own, so the one that hangs is the one that tells. A rank
//! that waits for the others is not at fault, unless all of them do.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use crate::{DistError, Group, Result};

/// How often a rank looks at itself.
pub(crate) const TICK: Duration = Duration::from_millis(100);
/// How long word of a stall takes to reach the others: a heartbeat to send it, one to read it, and
/// one for the waiter to notice.
const WORD_SPREADS: Duration = Duration::from_millis(1500);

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

    /// Returns the stage that ends.
    fn switch(&self, stage: Option<&'static str>) -> Option<&'static str> {
        let mut activity = self.activity();
        activity.moves += 1;
        std::mem::replace(&mut activity.stage, stage)
    }
}

/// A stretch of a rank's work that is timed, or is not. When it is dropped, the one around it goes on.
#[derive(Debug)]
#[must_use = "the stretch ends when this is dropped"]
pub struct Stretch<'a> {
    progress: &'a Progress,
    outer: Option<&'static str>,
}

impl Drop for Stretch<'_> {
    fn drop(&mut self) {
        self.progress.switch(self.outer);
    }
}

impl Group {
    /// Calls `end`, on another thread, once this rank has made no progress for `timeout` in a
    /// [`timed`](Self::timed) stretch. By then the other ranks have been told, and their collectives
    /// fail. `end` should exit, because nothing can wake the thread that hangs.
    pub fn on_stall(
        &self,
        timeout: Duration,
        end: impl FnOnce(DistError) + Send + 'static,
    ) -> Result<()> {
        let (progress, has_peers) = (Arc::downgrade(&self.progress), self.size() > 1);
        let watch = move || {
            let Some(stall) = await_stall(&progress, timeout) else { return };
            if has_peers {
                thread::sleep(WORD_SPREADS);
            }
            end(stall);
        };
        thread::Builder::new().name("stalls".into()).spawn(watch).map_err(DistError::Spawn)?;
        Ok(())
    }

    /// Begins a stretch in which this rank must [`advance`](Self::advance). `stage` completes the
    /// sentence "it made no progress while".
    pub fn timed(&self, stage: &'static str) -> Stretch<'_> {
        Stretch { progress: &self.progress, outer: self.progress.switch(Some(stage)) }
    }

    /// Begins a stretch that may take any time.
    pub fn untimed(&self) -> Stretch<'_> {
        Stretch { progress: &self.progress, outer: self.progress.switch(None) }
    }

    /// Notes progress. So do both ends of a stretch, and the end of a collective on the host.
    pub fn advance(&self) {
        self.progress.advance();
    }
}

/// `None` once the group has gone.
fn await_stall(progress: &Weak<Progress>, timeout: Duration) -> Option<DistError> {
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
