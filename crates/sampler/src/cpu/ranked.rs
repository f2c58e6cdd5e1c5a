//! Draws by rank: every edge gets a random priority, and the lowest win.
//!
//! For LABOR the priority belongs to the source node, so destinations agree on whom to take. With
//! weights it is an exponential variate over the weight, which equals drawing edges one by one in
//! proportion to their weights.

use nhop_graph::{Key, NodeId};

/// Priorities are compared this many at a time, and most such groups hold no candidate.
const GROUP: usize = 8;
/// Up to this many candidates are ordered without branches.
const FEW: usize = 32;

/// One node's in-edges.
#[derive(Clone, Copy)]
pub(super) struct Candidates<'a> {
    pub first_edge: usize,
    pub sources: &'a [NodeId],
    pub weights: Option<&'a [f32]>,
    /// Whether random numbers belong to the source nodes rather than to the edges.
    pub by_source: bool,
}

/// `-ln(1 - bits / 2^32)`. Only basic operations in a fixed order, so a GPU gets the same bits.
#[inline(always)]
fn exponential(bits: u32) -> f32 {
    let rest = !bits | 1;
    let halvings = rest.leading_zeros();
    let gap = (rest << halvings).wrapping_neg() as f32;
    let ratio = gap / (8_589_934_592.0 - gap);
    let square = ratio * ratio;
    let series = [9.0, 7.0, 5.0, 3.0, 1.0]
        .iter()
        .fold(2.0 / 11.0, |sum, odd: &f32| sum * square + 2.0 / odd);
    halvings as f32 * std::f32::consts::LN_2 + series * ratio
}

impl Candidates<'_> {
    /// The edges that can be drawn, by their position.
    pub fn drawable(&self) -> impl Iterator<Item = usize> {
        (0..self.sources.len())
            .filter(|&index| self.weights.is_none_or(|weights| weights[index] > 0.0))
    }

    /// Sets `out` to each edge's priority. With weights, only that of a zero weight is `u32::MAX`.
    #[inline(always)]
    fn priorities(&self, key: Key, out: &mut [u32]) {
        for (index, (out, source)) in out.iter_mut().zip(self.sources).enumerate() {
            *out = key.hash(if self.by_source { source.get() } else { index as u32 });
        }
        for (out, &weight) in out.iter_mut().zip(self.weights.unwrap_or_default()) {
            *out = if weight > 0.0 { (exponential(*out) / weight).to_bits() } else { u32::MAX };
        }
    }
}

/// A sort of random numbers mispredicts about once for each, which costs more than comparing all pairs of a few.
#[inline(always)]
fn sort_distinct(entries: &mut [u64]) {
    if entries.len() > FEW {
        return entries.sort_unstable();
    }
    let (mut all, mut ranks) = ([0; FEW], [0; FEW]);
    all[..entries.len()].copy_from_slice(entries);
    for entry in &*entries {
        for (rank, other) in ranks.iter_mut().zip(&all) {
            *rank += usize::from(entry < other);
        }
    }
    for index in 0..entries.len() {
        entries[ranks[index]] = all[index];
    }
}

#[derive(Debug, Default)]
pub(super) struct Ranked {
    priorities: Vec<u32>,
    /// A priority above a position.
    shortlist: Vec<u64>,
}

impl Ranked {
    /// Appends the `count` edges of lowest priority, lowest first; ties go to the earlier edge.
    pub fn lowest(&mut self, candidates: Candidates, count: usize, key: Key, out: &mut Vec<usize>) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            #[target_feature(enable = "avx2")]
            fn avx2(
                ranked: &mut Ranked,
                candidates: Candidates,
                count: usize,
                key: Key,
                out: &mut Vec<usize>,
            ) {
                ranked.lowest_inlined(candidates, count, key, out);
            }
            // SAFETY: the CPU has AVX2.
            return unsafe { avx2(self, candidates, count, key, out) };
        }
        self.lowest_inlined(candidates, count, key, out);
    }

    #[inline(always)]
    fn lowest_inlined(
        &mut self,
        candidates: Candidates,
        count: usize,
        key: Key,
        out: &mut Vec<usize>,
    ) {
        let degree = candidates.sources.len();
        let padded = degree.next_multiple_of(GROUP);
        if self.priorities.len() < padded {
            self.priorities.resize(padded, 0);
            self.shortlist.resize(padded, 0);
        }
        candidates.priorities(key, &mut self.priorities[..degree]);
        self.priorities[degree..padded].fill(u32::MAX);

        // Uniform priorities say in advance about where the last winner lies. Rarely, too few are
        // below that, and then all compete.
        let expected = (count + 2 * count.isqrt() + 2) as f32 / degree as f32;
        let likely = if candidates.weights.is_some() {
            u32::MAX
        } else {
            (expected * u32::MAX as f32) as u32
        };
        let mut found = self.shortlist(padded, likely);
        if found < count {
            found = self.shortlist(padded, u32::MAX);
        }
        let shortlist = &mut self.shortlist[..found];
        let shortlist =
            if found > 4 * count { shortlist.select_nth_unstable(count).0 } else { shortlist };
        sort_distinct(shortlist);
        out.extend(
            shortlist[..count].iter().map(|&entry| candidates.first_edge + entry as u32 as usize),
        );
    }

    #[inline(always)]
    fn shortlist(&mut self, len: usize, limit: u32) -> usize {
        let mut found = 0;
        for (group, priorities) in self.priorities[..len].as_chunks::<GROUP>().0.iter().enumerate()
        {
            if priorities.iter().fold(false, |any, &priority| any | (priority <= limit)) {
                for (index, &priority) in priorities.iter().enumerate() {
                    self.shortlist[found] =
                        u64::from(priority) << 32 | (group * GROUP + index) as u64;
                    found += usize::from(priority <= limit);
                }
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn lists_of_any_length_are_sorted() {
        for length in 0..2 * super::FEW as u64 {
            let key = nhop_graph::Key::new(length);
            let mut entries = Vec::from_iter((0..length).map(|index| key.at(index).bits()));
            let mut expected = entries.clone();
            expected.sort_unstable();
            super::sort_distinct(&mut entries);
            assert_eq!(entries, expected);
        }
    }

    #[test]
    fn the_exponential_variate_is_accurate_at_both_ends() {
        for bits in
            (0..32).flat_map(|shift| [0xdead_beef_u32 >> shift, !(0xdead_beef_u32 >> shift)])
        {
            let exact = -(f64::from(!bits | 1) / 2f64.powi(32)).ln();
            assert!((f64::from(super::exponential(bits)) / exact - 1.0).abs() < 1e-6, "{bits}");
        }
    }
}
