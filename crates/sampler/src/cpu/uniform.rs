//! Uniform draws from one node's edges, in time proportional to the number drawn.

use std::hint::select_unpredictable;
use std::ops::Range;

use foldhash::HashSet;
use nhop_graph::Key;

/// Up to this many edges, a flag for each stays in the cache.
const FLAG_LIMIT: usize = 1 << 20;

#[derive(Debug, Default)]
pub(super) struct Uniform {
    /// All false between nodes.
    is_taken: Vec<bool>,
    taken: HashSet<usize>,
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
        let draws = (spare..edges.len())
            .zip(0..)
            .map(|(end, index)| (key.at(index).below(end as u64 + 1) as usize, end));
        if edges.len() > FLAG_LIMIT {
            return self.by_hashing(draws, edges.start, out);
        }
        if self.is_taken.len() < edges.len() {
            self.is_taken.resize(edges.len(), false);
        }
        let is_taken = &mut self.is_taken[..edges.len()];
        out.extend(draws.map(|(drawn, end)| {
            let taken = select_unpredictable(is_taken[drawn], end, drawn);
            is_taken[taken] = true;
            edges.start + taken
        }));
        out[before..].iter().for_each(|edge| is_taken[edge - edges.start] = false);
    }

    #[cold]
    fn by_hashing(
        &mut self,
        draws: impl Iterator<Item = (usize, usize)>,
        first_edge: usize,
        out: &mut Vec<usize>,
    ) {
        self.taken.clear();
        out.extend(draws.map(|(drawn, end)| {
            let taken = if self.taken.contains(&drawn) { end } else { drawn };
            self.taken.insert(taken);
            first_edge + taken
        }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_are_floyds_on_both_sides_of_the_limit() {
        let mut uniform = Uniform::default();
        let sizes =
            [(11, 10), (3, 1), (FLAG_LIMIT, 3000), (FLAG_LIMIT + 1, 3000), (11, 10), (9, 0)];
        for (seed, (degree, count)) in sizes.into_iter().enumerate() {
            let (key, mut expected, mut drawn) = (Key::new(seed as u64), vec![5], vec![5]);
            for (index, end) in (degree - count..degree).enumerate() {
                let edge = 7 + key.at(index as u64).below(end as u64 + 1) as usize;
                expected.push(if expected.contains(&edge) { 7 + end } else { edge });
            }
            uniform.without_replacement(7..7 + degree, count, key, &mut drawn);
            assert_eq!(drawn, expected);
        }
    }
}
