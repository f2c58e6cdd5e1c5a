//! Uniform draws from one node's edges, in time proportional to the number drawn.

use std::collections::HashSet;
use std::ops::Range;

use nhop_graph::Key;

/// Up to this many draws, scanning the earlier ones is faster than hashing them.
const SCAN_LIMIT: usize = 128;

#[derive(Debug, Default)]
pub(super) struct Uniform {
    seen: HashSet<usize>,
}

impl Uniform {
    #[inline]
    pub fn with_replacement(edges: Range<usize>, count: usize, key: Key, out: &mut Vec<usize>) {
        let draw = |index| edges.start + key.at(index).below(edges.len() as u64) as usize;
        out.extend((0..count as u64).map(draw));
    }

    /// Floyd's algorithm: each draw is from a range one longer than the last, and takes that
    /// range's new end if it meets an earlier draw. Every subset is equally likely.
    #[inline]
    pub fn without_replacement(
        &mut self,
        edges: Range<usize>,
        count: usize,
        key: Key,
        out: &mut Vec<usize>,
    ) {
        if count == edges.len() {
            return out.extend(edges);
        }
        let (before, spare) = (out.len(), edges.len() - count);
        let draw =
            |index| edges.start + key.at(index as u64).below((spare + index + 1) as u64) as usize;
        out.extend((0..count).map(draw));
        let drawn = &mut out[before..];
        if count <= SCAN_LIMIT {
            for index in 1..count {
                let edge = drawn[index];
                let taken = drawn[..index].iter().fold(false, |any, &other| any | (other == edge));
                drawn[index] =
                    std::hint::select_unpredictable(taken, edges.start + spare + index, edge);
            }
        } else {
            self.seen.clear();
            for (edge, end) in drawn.iter_mut().zip(edges.start + spare..) {
                if !self.seen.insert(*edge) {
                    *edge = end;
                    self.seen.insert(end);
                }
            }
        }
    }
}
