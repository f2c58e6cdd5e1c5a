//! Which seeds each step trains on.

use nhop_graph::{Array, Key, NodeId, Purpose};

/// Beyond this many examples, shuffling them would hold up each epoch in each loading thread.
const MAX_STORED: usize = 1 << 20;

/// Where a random permutation of `0..len` takes `position`. It is a Feistel network on the next even number
/// of bits, applied until the result is in range.
fn permuted(mut position: usize, len: usize, key: Key) -> usize {
    let half = len.next_power_of_two().ilog2().div_ceil(2);
    let mask = (1 << half) - 1;
    loop {
        for round in 0..6 {
            let (left, right) = (position >> half, position & mask);
            position =
                right << half | (left ^ key.at(round).at(right as u64).bits() as usize) & mask;
        }
        if position < len {
            return position;
        }
    }
}

/// The order of one epoch's examples. Which kind it is follows from their number alone, so a run resumes in the same.
#[derive(Clone, Debug)]
enum Order {
    Listed(Vec<u32>),
    Computed(usize, Key),
}

impl Order {
    fn new(len: usize, key: Key) -> Self {
        if len > MAX_STORED {
            return Self::Computed(len, key);
        }
        let mut positions = Vec::from_iter(0..len as u32);
        key.shuffle(&mut positions);
        Self::Listed(positions)
    }

    fn at(&self, position: usize) -> usize {
        match self {
            Self::Listed(positions) => positions[position] as usize,
            Self::Computed(len, key) => permuted(position, *len, *key),
        }
    }
}

/// The global batch and the key of every step, as a pure function of the step's number.
#[derive(Clone, Debug)]
#[must_use]
pub struct Schedule {
    nodes: Array<NodeId>,
    batch_size: usize,
    key: Key,
    shuffled: bool,
    whole_batches_only: bool,
    has_one_key: bool,
    /// The order of the epoch last asked for.
    order: Option<(usize, Order)>,
}

impl Schedule {
    /// Epoch after epoch over `nodes`, each in a new order.
    pub fn shuffled(nodes: &Array<NodeId>, batch_size: usize, seed: u64) -> Self {
        let (nodes, batch_size, key) = (nodes.clone(), batch_size.max(1), Key::new(seed));
        Self {
            nodes,
            batch_size,
            key,
            shuffled: true,
            whole_batches_only: false,
            has_one_key: false,
            order: None,
        }
    }

    /// `nodes` in their own order, for evaluation.
    pub fn in_order(nodes: &Array<NodeId>, batch_size: usize, seed: u64) -> Self {
        let key = Key::new(seed).of(Purpose::Evaluation);
        Self { key, shuffled: false, ..Self::shuffled(nodes, batch_size, seed) }
    }

    /// Leaves out each epoch's last batch if it is short and not the only one.
    pub fn whole_batches_only(self) -> Self {
        Self { whole_batches_only: true, ..self }
    }

    /// Gives all steps the same key, so that an example's sample does not depend on the batch that it is in.
    pub(crate) fn with_one_key(self) -> Self {
        Self { has_one_key: true, ..self }
    }

    /// The number of steps in an epoch.
    pub fn steps_per_epoch(&self) -> usize {
        match self.whole_batches_only {
            true => self.nodes.len() / self.batch_size,
            false => self.nodes.len().div_ceil(self.batch_size),
        }
        .max(1)
    }

    pub(crate) fn largest_batch(&self) -> usize {
        self.batch_size.min(self.nodes.len())
    }

    /// Whether a batch may have an example twice.
    pub(crate) fn has_repeats(&self) -> bool {
        let mut seen = vec![0u64; self.nodes.iter().max().map_or(0, |last| last.index() / 64 + 1)];
        self.nodes.iter().any(|node| {
            let (word, bit) = (&mut seen[node.index() / 64], 1 << (node.index() % 64));
            std::mem::replace(word, *word | bit) & bit != 0
        })
    }

    /// The key from which `step` samples and drops out.
    pub(crate) fn key(&self, step: usize) -> Key {
        self.key.of(Purpose::Step).at(if self.has_one_key { 0 } else { step as u64 })
    }

    /// The global batch of `step`.
    pub(crate) fn seeds(&mut self, step: usize) -> Vec<NodeId> {
        let (epoch, first) =
            (step / self.steps_per_epoch(), step % self.steps_per_epoch() * self.batch_size);
        let batch = first..self.nodes.len().min(first + self.batch_size);
        if !self.shuffled {
            return self.nodes[batch].to_vec();
        }
        let key = self.key.of(Purpose::Shuffle).at(epoch as u64);
        self.order.take_if(|(cached, _)| *cached != epoch);
        let (_, order) =
            self.order.get_or_insert_with(|| (epoch, Order::new(self.nodes.len(), key)));
        batch.map(|position| self.nodes[order.at(position)]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_computed_order_is_a_permutation_that_scatters() {
        for len in [1000, 1024, 1025] {
            let mut order = Vec::from_iter((0..len).map(|at| permuted(at, len, Key::new(1))));
            assert!((35..65).contains(&order[..100].iter().filter(|&&at| at < len / 2).count()));
            order.sort_unstable();
            assert!(order.into_iter().eq(0..len));
        }
    }

    #[test]
    fn each_epoch_visits_every_node_once_in_a_new_order() {
        let nodes: Vec<_> = (0..9).map(NodeId::new).collect();
        let mut schedule = Schedule::shuffled(&nodes.clone().into(), 4, 0);
        let mut epoch = |first: usize| {
            (first..first + 3).flat_map(|step| schedule.seeds(step)).collect::<Vec<_>>()
        };
        let (first, mut second) = (epoch(0), epoch(3));
        assert!(first != second && first == epoch(0));
        second.sort_unstable();
        assert_eq!(second, nodes);
    }
}
