//! How much the kernels have done, for benchmarks.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

static MULTIPLY_ADDS: AtomicU64 = AtomicU64::new(0);
static GATHERED: AtomicU64 = AtomicU64::new(0);

/// Counts `values` multiply-adds, of which each fetches a value from a large table if `are_gathered`.
pub(super) fn count(values: usize, are_gathered: bool) {
    if are_gathered { &GATHERED } else { &MULTIPLY_ADDS }.fetch_add(values as u64, Relaxed);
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
        Self {
            flops: 2.0 * MULTIPLY_ADDS.load(Relaxed) as f64,
            gathered_bytes: 4.0 * GATHERED.load(Relaxed) as f64,
        }
    }
}
