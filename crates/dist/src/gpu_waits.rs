//! Telling a GPU that waits for other ranks from one that hangs in its own work.
//!
//! To the host both are a stream that does not finish. So each collective is queued between two
//! events: a GPU that has reached the first and not the second waits for the others.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use nhop_cuda::{Event, Stream};

use crate::stall::{Activity, Progress, TICK};
use crate::{DistError, Result};

/// The start and, once it is queued, the end of each collective that may not have run. Oldest first.
#[derive(Debug, Default)]
struct Collectives(VecDeque<(Event, Option<Event>)>);

impl Collectives {
    fn forget_finished(&mut self) -> Result<()> {
        while let Some((_, Some(end))) = self.0.front()
            && end.is_reached()?
        {
            self.0.pop_front();
        }
        Ok(())
    }

    fn is_one_under_way(&mut self) -> Result<bool> {
        self.forget_finished()?;
        Ok(self.0.front().map_or(Ok(false), |(start, _)| start.is_reached())?)
    }
}

fn lock(collectives: &Mutex<Collectives>) -> MutexGuard<'_, Collectives> {
    collectives.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps [`Progress::gpu_waits`] up to date while the rank makes no progress.
#[derive(Clone, Debug)]
pub(crate) struct GpuWaits {
    stream: Stream,
    collectives: Arc<Mutex<Collectives>>,
}

impl GpuWaits {
    /// For collectives that run on `stream`.
    pub fn start(stream: &Stream, progress: Arc<Progress>) -> Result<Self> {
        let collectives = Arc::<Mutex<Collectives>>::default();
        let (watched, mut seen) = (Arc::downgrade(&collectives), Activity::default());
        // Not on the thread that keeps the time, because a driver that hangs may never answer.
        let look = move || {
            while let Some(collectives) = watched.upgrade() {
                let now = *progress.activity();
                let waits = std::mem::replace(&mut seen, now) == now
                    && lock(&collectives).is_one_under_way().unwrap_or(false);
                progress.gpu_waits.store(waits, Relaxed);
                drop(collectives);
                thread::sleep(TICK);
            }
            progress.gpu_waits.store(false, Relaxed);
        };
        thread::Builder::new().name("gpu_waits".into()).spawn(look).map_err(DistError::Spawn)?;
        Ok(Self { stream: stream.clone(), collectives })
    }

    /// The same gpu_waits, for collectives on `stream` if one is given.
    pub fn on(self, stream: Option<&Stream>) -> Self {
        Self { stream: stream.cloned().unwrap_or(self.stream), ..self }
    }

    /// Calls `queue`, which must queue one collective.
    pub fn around(&self, queue: impl FnOnce() -> Result<()>) -> Result<()> {
        lock(&self.collectives).0.push_back((self.stream.record()?, None));
        let ended = queue().and_then(|()| Ok(self.stream.record()?));
        let mut collectives = lock(&self.collectives);
        let (start, end) = (collectives.0.pop_back(), ended?);
        collectives.0.extend(start.map(|(start, _)| (start, Some(end))));
        collectives.forget_finished()
    }
}

#[cfg(test)]
mod tests {
    use nhop_cuda::{Emulation, Gpu};

    use super::*;

    #[test]
    fn a_gpu_waits_for_others_only_between_a_collectives_start_and_end() {
        // An emulated stream runs only as far as something waits for it.
        let gpu = Gpu::emulate(Emulation::default());
        let (stream, buffer) = (gpu.new_stream().unwrap(), gpu.allocate::<u8>(8).unwrap());
        let gpu_waits = GpuWaits::start(&stream, Arc::default()).unwrap();
        let waits = || lock(&gpu_waits.collectives).is_one_under_way().unwrap();
        let work = || stream.fill(&buffer, 1).and_then(|()| stream.record()).unwrap();
        let mut points = Vec::new();
        for _ in 0..2 {
            points.push(work());
            let collective = || {
                points.push(work());
                Ok(())
            };
            gpu_waits.around(collective).unwrap();
        }
        assert!(!waits());
        for (point, expected) in points.iter().zip([true, false, true, false]) {
            point.synchronize().unwrap();
            assert_eq!(waits(), expected);
        }
    }
}
