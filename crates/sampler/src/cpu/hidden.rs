//! The edges that a batch must not see.

use nhop_graph::NodeId;

/// With this many flags for each pair, few other nodes share a set one.
const FLAGS_PER_PAIR: usize = 16;

/// Sorted pairs of a destination and a source. Most nodes have none, which one flag tells them.
pub(super) struct Hidden<'a> {
    pairs: &'a [[NodeId; 2]],
    /// By the low bits of a destination.
    flags: Vec<bool>,
}

impl<'a> Hidden<'a> {
    pub fn new(pairs: &'a [[NodeId; 2]]) -> Self {
        let mut flags = vec![false; (FLAGS_PER_PAIR * pairs.len()).next_power_of_two()];
        let mask = flags.len() - 1;
        pairs.iter().for_each(|pair| flags[pair[0].index() & mask] = true);
        Self { pairs, flags }
    }

    /// The pairs whose destination is `node`.
    #[inline]
    pub fn ending_at(&self, node: NodeId) -> &'a [[NodeId; 2]] {
        if !self.flags[node.index() & (self.flags.len() - 1)] {
            return &[];
        }
        let rest = &self.pairs[self.pairs.partition_point(|pair| pair[0] < node)..];
        &rest[..rest.partition_point(|pair| pair[0] == node)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_gets_its_own_pairs_whoever_shares_its_flag() {
        let all = [[1, 5], [1, 7], [3, 1], [65, 2]].map(|pair| pair.map(NodeId::new));
        for pairs in [&all[..], &[]] {
            let hidden = Hidden::new(pairs);
            for node in (0..200).map(NodeId::new) {
                let own = pairs.iter().filter(|pair| pair[0] == node);
                assert!(hidden.ending_at(node).iter().eq(own));
            }
        }
    }
}
