//! Batches made ahead of time on threads and delivered in order.

use std::ops::Range;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use panic_message::panic_message;

use crate::SampleError;

/// An iterator over `work(index)` for a range of indices, computed ahead by threads.
///
/// The threads take indices in turn, each with a channel of its own, so the order never
/// depends on timing. Dropping the iterator stops them; a panic in one becomes an error.
///
/// ```
/// use nhop_sampler::Prefetcher;
///
/// let squares = Prefetcher::new(0..5, vec![|index| index * index; 2])?;
/// assert_eq!(squares.collect::<Result<Vec<_>, _>>()?, [0, 1, 4, 9, 16]);
/// # Ok::<(), nhop_sampler::SampleError>(())
/// ```
#[derive(Debug)]
pub struct Prefetcher<T> {
    workers: Vec<(Receiver<T>, JoinHandle<()>)>,
    turns: Range<usize>,
}

impl<T: Send + 'static> Prefetcher<T> {
    /// Starts a thread for each of `workers`. Each holds at most one finished item.
    ///
    /// # Panics
    /// If there is no worker.
    pub fn new<W>(indices: Range<usize>, workers: Vec<W>) -> Result<Self, SampleError>
    where
        W: FnMut(usize) -> T + Send + 'static,
    {
        let stride = workers.len();
        assert!(stride > 0, "a prefetcher needs a worker");
        let mut prefetcher = Self { workers: Vec::new(), turns: 0..indices.len() };
        for (first, mut work) in workers.into_iter().enumerate() {
            let (sender, receiver) = sync_channel(0);
            let mut assigned = indices.clone().skip(first).step_by(stride);
            let run = move || drop(assigned.try_for_each(|index| sender.send(work(index))));
            let thread = thread::Builder::new().name(format!("sampler-{first}")).spawn(run);
            prefetcher.workers.push((receiver, thread.map_err(SampleError::Spawn)?));
        }
        Ok(prefetcher)
    }
}

impl<T> Prefetcher<T> {
    /// What `next` gives, unless that takes longer than `patience`.
    pub fn next_within(&mut self, patience: Duration) -> Option<Option<Result<T, SampleError>>> {
        let Some(turn) = self.turns.clone().next() else { return Some(None) };
        let worker = turn % self.workers.len();
        let item = match self.workers[worker].0.recv_timeout(patience) {
            Err(RecvTimeoutError::Timeout) => return None,
            item => item,
        };
        self.turns.start += 1;
        Some(Some(item.map_err(|_| {
            self.turns = 0..0;
            let panic = self.workers.swap_remove(worker).1.join().err();
            SampleError::Panicked(panic.as_ref().map_or("no message", panic_message).into())
        })))
    }
}

impl<T> Iterator for Prefetcher<T> {
    type Item = Result<T, SampleError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_within(Duration::MAX).flatten()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (0, Some(self.turns.len()))
    }
}

impl<T> Drop for Prefetcher<T> {
    fn drop(&mut self) {
        // Closing every channel first lets the threads wind down together.
        let threads: Vec<_> = self.workers.drain(..).map(|(_, thread)| thread).collect();
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}
