//! How much the kernels have done, for benchmarks.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Multiply-adds, and gathered bytes. Threads count on cache lines of their own, or they would wait for each other.
#[repr(align(128))]
struct Counts([AtomicU64; 2]);

static COUNTS: [Counts; 128] = [const { Counts([const { AtomicU64::new(0) }; 2]) }; 128];

/// Counts `values` multiply-adds, of which each fetches a value from a large table if `are_gathered`.
pub(super) fn count(values: usize, are_gathered: bool) {
    count_of::<f32>(values, are_gathered);
}

/// The same for a table of `T`.
pub(super) fn count_of<T>(values: usize, are_gathered: bool) {
    let Counts(own) = &COUNTS[rayon::current_thread_index().unwrap_or(0) % COUNTS.len()];
    let amount = if are_gathered { values * size_of::<T>() } else { values };
    own[usize::from(are_gathered)].fetch_add(amount as u64, Relaxed);
}

/// An amount of work on the CPU, or that in a second.
#[derive(Clone, Copy, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Meter {
    /// Floating-point operations on data in the cache. Zeros that are skipped do not count.
    pub flops: f64,
    /// Bytes of rows that are read at random from large tables.
    pub gathered_bytes: f64,
}

impl Meter {
    /// What this process's f32 kernels have done so far.
    pub fn read() -> Self {
        let sum =
            |kind: usize| COUNTS.iter().map(|own| own.0[kind].load(Relaxed) as f64).sum::<f64>();
        Self { flops: 2.0 * sum(0), gathered_bytes: sum(1) }
    }
}
