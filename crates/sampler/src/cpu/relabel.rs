//! Numbers nodes in the order in which they are first met.

use std::hint::select_unpredictable;

use nhop_graph::{GraphError, NodeId};
use nhop_shm::{prefetch, zeroed};

use crate::BatchRow;

/// Above this many nodes, a table with a slot for each costs a thread too much memory.
const DENSE_LIMIT: usize = 1 << 23;
/// An id takes about 2 ns, so this many cover a read from memory.
const AHEAD: usize = 160;

/// Maps a node to its row plus one; zero marks a free slot.
#[derive(Debug)]
pub(super) enum Relabeller {
    Dense(Vec<u32>),
    /// Open addressing, at most half full.
    Hashed(Vec<(NodeId, u32)>),
}

impl Relabeller {
    pub fn new(node_count: usize) -> Result<Self, GraphError> {
        Ok(match node_count {
            ..=DENSE_LIMIT => Self::Dense(zeroed(node_count)?),
            _ => Self::Hashed(Vec::new()),
        })
    }

    /// Forgets `nodes` and replaces them by `seeds`. A repeated seed is known by its first row.
    pub fn restart(&mut self, nodes: &mut Vec<NodeId>, seeds: &[NodeId]) {
        match self {
            Self::Dense(rows) => {
                if nodes.len() > rows.len() / 16 {
                    rows.fill(0);
                } else {
                    nodes.iter().for_each(|node| rows[node.index()] = 0);
                }
                for (row, seed) in seeds.iter().enumerate().rev() {
                    rows[seed.index()] = row as u32 + 1;
                }
            }
            Self::Hashed(slots) => slots.clear(),
        }
        nodes.clear();
        nodes.extend_from_slice(seeds);
    }

    /// The row of each of `ids`, which are nodes of the graph. New ones are appended to `nodes`.
    pub fn relabel(&mut self, nodes: &mut Vec<NodeId>, ids: Vec<NodeId>) -> Vec<BatchRow> {
        let mut ids: Vec<u32> = bytemuck::cast_vec(ids);
        let mut count = nodes.len();
        if let Self::Hashed(slots) = self {
            rebuild(slots, nodes, count + ids.len());
        }
        // Whether a node is new cannot be predicted, so each is written and only new ones kept.
        nodes.resize(count + ids.len(), NodeId::default());
        let mut number = |slot: &mut u32, id: &mut u32| {
            let new = *slot == 0;
            nodes[count] = NodeId::new(*id);
            count += usize::from(new);
            *slot = select_unpredictable(new, count as u32, *slot);
            *id = *slot - 1;
        };
        let last = ids.len().saturating_sub(1);
        match self {
            Self::Dense(rows) => {
                for index in 0..ids.len() {
                    prefetch(rows, ids[last.min(index + AHEAD)] as usize, 1);
                    number(&mut rows[ids[index] as usize], &mut ids[index]);
                }
            }
            Self::Hashed(slots) => {
                for index in 0..ids.len() {
                    prefetch(slots, home(slots, ids[last.min(index + AHEAD)]), 1);
                    number(find(slots, NodeId::new(ids[index])), &mut ids[index]);
                }
            }
        }
        nodes.truncate(count);
        bytemuck::cast_vec(ids)
    }

    /// A function from a node to its row among `nodes`, which are those that have been numbered.
    pub fn rows(&mut self, nodes: &[NodeId]) -> impl FnMut(NodeId) -> Option<u32> + use<'_> {
        if let Self::Hashed(slots) = self {
            rebuild(slots, nodes, nodes.len() + 1);
        }
        move |node| match self {
            Self::Dense(rows) => rows[node.index()].checked_sub(1),
            Self::Hashed(slots) => find(slots, node).checked_sub(1),
        }
    }
}

fn rebuild(slots: &mut Vec<(NodeId, u32)>, nodes: &[NodeId], capacity: usize) {
    slots.clear();
    slots.resize((2 * capacity).next_power_of_two(), Default::default());
    for (row, &node) in nodes.iter().enumerate().rev() {
        *find(slots, node) = row as u32 + 1;
    }
}

fn home(slots: &[(NodeId, u32)], id: u32) -> usize {
    (u64::from(id).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize & (slots.len() - 1)
}

/// The slot of `node`, claimed if it was free.
fn find(slots: &mut [(NodeId, u32)], node: NodeId) -> &mut u32 {
    let mut index = home(slots, node.get());
    while slots[index].1 != 0 && slots[index].0 != node {
        index = (index + 1) & (slots.len() - 1);
    }
    slots[index].0 = node;
    &mut slots[index].1
}

#[cfg(test)]
mod tests {
    use nhop_graph::Key;

    use super::*;

    #[test]
    fn dense_and_hashed_tables_number_by_first_appearance() {
        let draw = |key: Key, count| -> Vec<_> {
            (0..count).map(|index| NodeId::new(key.at(index).below(500) as u32)).collect()
        };
        for mut table in [Relabeller::Dense(vec![0; 500]), Relabeller::Hashed(Vec::new())] {
            let mut nodes = Vec::new();
            for (batch, size) in [300, 0, 3, 2, 300].into_iter().enumerate() {
                let key = Key::new(batch as u64);
                let mut expected = draw(key.at(9), size / 3);
                table.restart(&mut nodes, &expected);
                for hop in 0..2 {
                    let ids = draw(key.at(hop), size);
                    for (id, row) in ids.iter().zip(table.relabel(&mut nodes, ids.clone())) {
                        if !expected.contains(id) {
                            expected.push(*id);
                        }
                        assert_eq!(Some(row.index()), expected.iter().position(|node| node == id));
                    }
                    assert_eq!(nodes, expected);
                    let mut row_of = table.rows(&nodes);
                    for id in (0..500).map(NodeId::new) {
                        let row = row_of(id).map(|row| row as usize);
                        assert_eq!(row, expected.iter().position(|&node| node == id));
                    }
                }
            }
        }
    }
}
