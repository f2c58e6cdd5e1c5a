//! What this CPU can do at best, for benchmarks to compare their rates with.

use std::hint::black_box;
use std::time::Instant;

use nhop_graph::Key;
use nhop_shm::ShmError;
use rayon::prelude::*;

const ROUNDS: usize = 1 << 22;
const ROWS: usize = 1 << 18;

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
fn spin<const N: usize>() {
    let (mut sums, factor) = (black_box([1f32; N]), black_box(0.5f32));
    for _ in 0..ROUNDS {
        sums.iter_mut().for_each(|sum| *sum = sum.mul_add(factor, factor));
    }
    black_box(sums);
}

/// The floating-point operations that all threads do in a second, as multiply-adds in registers.
pub fn peak_flops() -> f64 {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f")]
        fn avx512() {
            spin::<192>();
        }
        #[target_feature(enable = "avx2,fma")]
        fn avx2() {
            spin::<96>();
        }
        if is_x86_feature_detected!("avx512f") {
            // SAFETY: the CPU has these instructions.
            return best_rate(2 * 192 * ROUNDS, |_| unsafe { avx512() });
        } else if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            // SAFETY: likewise.
            return best_rate(2 * 96 * ROUNDS, |_| unsafe { avx2() });
        }
    }
    best_rate(2 * 96 * ROUNDS, |_| spin::<96>())
}

/// The bytes that all threads read in a second, as prefetched 400-byte rows from 1 GiB.
pub fn peak_gathered_bytes() -> Result<f64, ShmError> {
    let mut table = nhop_shm::zeroed::<u32>(1 << 28)?;
    table.par_chunks_mut(1 << 20).for_each(|part| part.fill(1));
    Ok(best_rate(400 * ROWS, |key| {
        let start = |row: usize| 100 * key.at(row as u64).below(table.len() as u64 / 100) as usize;
        let read = |row: usize| {
            nhop_shm::prefetch(&table, start(row + 16), 100);
            table[start(row)..][..100].iter().step_by(11).sum::<u32>()
        };
        black_box((0..ROWS).map(read).sum::<u32>());
    }))
}
