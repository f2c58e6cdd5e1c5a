//! The best keys for each query, and the rank of one, from a product of which only a block is ever held.

use std::ops::Range;

use rayon::prelude::*;

use super::gemm::Packed;
use super::host::Matrix;
use super::keys::{BLOCK, as_columns, blocks_as_columns, tile};
use super::products::TILE;
use super::simd::vectorised;
use crate::tch::Tensor;

/// Scores are compared with the worst that is kept so many at a time.
const LANES: usize = 32;

/// Keys that are ready for any number of queries.
pub(crate) struct PackedKeys {
    blocks: Vec<Packed>,
    count: usize,
}

/// A running selection: the best so far, with room for as many again before the worse half goes.
struct Best {
    kept: Vec<(u32, f32)>,
    count: usize,
    floor: f32,
}

impl Best {
    /// Of equal scores, the earlier key is the better.
    fn order(a: &(u32, f32), b: &(u32, f32)) -> std::cmp::Ordering {
        (b.1 + 0.0).total_cmp(&(a.1 + 0.0)).then(a.0.cmp(&b.0))
    }

    #[inline(never)]
    fn take(&mut self, first: usize, scores: &[f32]) {
        let better =
            (first as u32..).zip(scores.iter().copied()).filter(|entry| entry.1 > self.floor);
        self.kept.extend(better);
        if self.kept.len() >= 2 * self.count {
            self.floor = self.kept.select_nth_unstable_by(self.count - 1, Self::order).1.1;
            self.kept.truncate(self.count);
        }
    }
}

impl PackedKeys {
    pub fn new(keys: &Tensor) -> Self {
        let keys = Matrix::of(keys);
        Self { blocks: blocks_as_columns(keys), count: keys.rows }
    }

    /// A state for each of `queries`, which `start` makes for a tile of them, after `visit(state, first, scores)` with
    /// each block of its scores. Those of the keys that it has `skipped` are minus infinity.
    fn scan<S: Send>(
        &self,
        (queries, skipped): (Matrix, &[&[u32]]),
        start: impl Fn(Range<usize>) -> Vec<S> + Sync,
        visit: impl Fn(&mut S, usize, &[f32]) + Sync,
    ) -> Vec<S> {
        let of_tile = |(index, skipped): (usize, &[&[u32]])| {
            let own = index * TILE..index * TILE + skipped.len();
            let (mut states, mut skipped) = (start(own.clone()), skipped.to_vec());
            let mut scores = vec![0.0; own.len() * BLOCK];
            for (block, first) in self.blocks.iter().zip((0..).step_by(BLOCK)) {
                block.multiply(
                    tile(queries, own.clone()),
                    queries.columns,
                    &mut scores,
                    BLOCK,
                    false,
                );
                let end = self.count.min(first + BLOCK);
                vectorised(
                    #[inline(always)]
                    || {
                        let rows = scores.chunks_exact_mut(BLOCK).zip(&mut skipped);
                        for ((scores, skipped), state) in rows.zip(&mut states) {
                            while let [key, rest @ ..] = *skipped
                                && (*key as usize) < end
                            {
                                scores[*key as usize - first] = f32::NEG_INFINITY;
                                *skipped = rest;
                            }
                            visit(state, first, &scores[..end - first]);
                        }
                    },
                );
            }
            states
        };
        skipped.par_chunks(TILE).enumerate().with_max_len(1).flat_map_iter(of_tile).collect()
    }

    /// For each query, its `count` best keys and their scores, best first. `count` is at least 1.
    pub fn best(&self, queries: &Tensor, skipped: &[&[u32]], count: usize) -> Vec<Vec<(u32, f32)>> {
        let start = |own: Range<usize>| {
            own.map(|_| Best { kept: Vec::new(), count, floor: f32::NEG_INFINITY }).collect()
        };
        let found = self.scan(
            (Matrix::of(queries), skipped),
            start,
            #[inline(always)]
            |best: &mut Best, first, scores| {
                for (index, part) in scores.chunks(LANES).enumerate() {
                    if part.iter().fold(false, |any, &score| any | (score > best.floor)) {
                        best.take(first + index * LANES, part);
                    }
                }
            },
        );
        let sorted = |Best { mut kept, .. }| {
            kept.sort_unstable_by(Best::order);
            kept.truncate(count);
            kept
        };
        found.into_par_iter().map(sorted).collect()
    }

    /// For each query, how many of the `keys` that these were made of score below its own of `targets`, and how many the same.
    pub fn count_behind(
        &self,
        [queries, keys]: [&Tensor; 2],
        targets: &[u32],
        skipped: &[&[u32]],
    ) -> Vec<[u32; 2]> {
        let (queries, keys) = (Matrix::of(queries), Matrix::of(keys));
        // By the same kernel as all other scores, so that a tie is exact.
        let start = |own: Range<usize>| {
            let rows =
                Vec::from_iter(targets[own.clone()].iter().map(|&key| keys.row(key as usize)));
            let mut scores = vec![0.0; rows.len() * rows.len()];
            as_columns(&rows, keys.columns).multiply(
                tile(queries, own),
                keys.columns,
                &mut scores,
                rows.len(),
                false,
            );
            scores.into_iter().step_by(rows.len() + 1).map(|own| (own, [0; 2])).collect()
        };
        let counted = self.scan(
            (queries, skipped),
            start,
            #[inline(always)]
            |(own, [below, level]): &mut (f32, [u32; 2]), _, scores| {
                let own = *own;
                *below += scores.iter().map(|&score| u32::from(score < own)).sum::<u32>();
                *level += scores.iter().map(|&score| u32::from(score == own)).sum::<u32>();
            },
        );
        counted.into_iter().map(|(_, counts)| counts).collect()
    }
}
