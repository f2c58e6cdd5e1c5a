//! How much the kernels have done, and how much the hardware could, for benchmarks.

use std::hint::black_box;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use nhop_graph::Key;
use nhop_shm::ShmError;
use rayon::prelude::*;

use super::simd::vectorised;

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

/// The most units that all threads together do in a second, when each does `units` in a call of `work`.
fn best_rate(units: usize, work: impl Fn(Key) + Sync) -> f64 {
    let once = |round: u64| {
        let start = Instant::now();
        let threads =
            rayon::broadcast(|thread| work(Key::new(round).at(thread.index() as u64))).len();
        (threads * units) as f64 / start.elapsed().as_secs_f64()
    };
    (0..7).map(once).fold(0.0, f64::max)
}

/// Independent chains of fused multiply-adds in `N` lanes.
#[inline(always)]
fn spin<const N: usize>(rounds: usize) {
    let (mut sums, factor) = (black_box([1f32; N]), black_box(0.5f32));
    for _ in 0..rounds {
        sums.iter_mut().for_each(|sum| *sum = sum.mul_add(factor, factor));
    }
    black_box(sums);
}

impl Meter {
    /// What this process's f32 kernels have done so far.
    pub fn read() -> Self {
        Self {
            flops: 2.0 * MULTIPLY_ADDS.load(Relaxed) as f64,
            gathered_bytes: 4.0 * GATHERED.load(Relaxed) as f64,
        }
    }

    /// Measures what all threads can do in a second: multiply-adds in registers, and prefetched reads of
    /// 400-byte rows from 1 GiB that do nothing with them.
    pub fn limits() -> Result<Self, ShmError> {
        const ROUNDS: usize = 1 << 22;
        const ROWS: usize = 1 << 18;
        let flops = best_rate(2 * 96 * ROUNDS, |_| {
            vectorised(
                #[inline(always)]
                || spin::<96>(ROUNDS),
            )
        });
        let wide = best_rate(2 * 192 * ROUNDS, |_| {
            vectorised(
                #[inline(always)]
                || spin::<192>(ROUNDS),
            )
        });

        let mut table = nhop_shm::zeroed::<u32>(1 << 28)?;
        table.par_chunks_mut(1 << 20).for_each(|part| part.fill(1));
        let gathered_bytes = best_rate(400 * ROWS, |key| {
            let start =
                |row: usize| 100 * key.at(row as u64).below(table.len() as u64 / 100) as usize;
            let read = |row: usize| {
                nhop_shm::prefetch(&table, start(row + 16), 100);
                table[start(row)..][..100].iter().step_by(11).sum::<u32>()
            };
            black_box((0..ROWS).map(read).sum::<u32>());
        });
        Ok(Self { flops: flops.max(wide), gathered_bytes })
    }
}
