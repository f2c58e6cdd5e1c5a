//! Numbers for nodes, in the order in which their ids are first met.
//!
//! Ids are text. Those that spell a small enough number are looked up in a plain array, and the
//! rest in a hash table. Threads look up at once; only new ids are entered in turn.

use std::fmt::Write;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use nhop_graph::{Graph, GraphError, NodeType, Texts};
use nhop_shm::{prefetch, zeroed};
use rayon::prelude::*;

use crate::Result;
use crate::container::sheet::spelling::whole_number;

/// How many ids ahead a slot is prefetched.
const AHEAD: usize = 32;
/// Marks a key that is the position of a text rather than a number.
const TEXT: u64 = 1 << 63;
const UNKNOWN: u32 = u32::MAX;

/// Some ids that are waiting for their numbers.
#[derive(Default)]
pub struct Keys {
    keys: Vec<u64>,
    text: String,
    /// Where each text ends.
    ends: Vec<usize>,
    /// After [`Ids::resolve`], the node of each id.
    pub nodes: Vec<u32>,
    /// The positions of those that were not found.
    new: Vec<usize>,
}

impl Keys {
    #[inline(always)]
    pub fn push(&mut self, id: &str) {
        let key = match whole_number(id) {
            Some(number) => number,
            None => self.keep_text(id),
        };
        self.keys.push(key);
    }

    fn keep_text(&mut self, id: &str) -> u64 {
        self.text.push_str(id);
        self.ends.push(self.text.len());
        TEXT | (self.ends.len() - 1) as u64
    }

    /// The id at `index`, for a message.
    pub fn text(&self, index: usize) -> std::borrow::Cow<'_, str> {
        match self.get(index) {
            Id::Number(number) => number.to_string().into(),
            Id::Text(text) => text.into(),
        }
    }

    pub fn push_number(&mut self, id: u32) {
        self.keys.push(id.into());
    }

    pub fn count(&self) -> usize {
        self.keys.len()
    }

    #[inline]
    fn get(&self, index: usize) -> Id<'_> {
        match self.keys[index] {
            number @ ..TEXT => Id::Number(number),
            key => {
                let text = (key - TEXT) as usize;
                Id::Text(
                    &self.text[text.checked_sub(1).map_or(0, |at| self.ends[at])..self.ends[text]],
                )
            }
        }
    }
}

#[derive(Clone, Copy, Hash, PartialEq)]
enum Id<'a> {
    Number(u64),
    Text(&'a str),
}

impl<'a> Id<'a> {
    fn of(text: &'a str) -> Self {
        whole_number(text).map_or(Self::Text(text), Self::Number)
    }
}

/// The ids of one type of node.
pub struct Ids {
    text: String,
    offsets: Vec<u64>,
    /// For each number below its length, the node plus one, or zero.
    direct: Vec<u32>,
    /// Open addressing, at most half full: the top half of a hash above the node plus one, or zero.
    slots: Vec<u64>,
    hashed: usize,
    hasher: RandomState,
    /// The first so many are those of a data set that is added to.
    stored: usize,
}

impl Default for Ids {
    fn default() -> Self {
        let (text, direct, hasher) = Default::default();
        Self { text, offsets: vec![0], direct, slots: vec![0; 16], hashed: 0, hasher, stored: 0 }
    }
}

impl Ids {
    /// Those of `nodes`, which are added to.
    pub fn of_stored(nodes: &NodeType) -> Result<Self> {
        let (mut ids, mut keys) = (Self::default(), Keys::default());
        nodes.nodes().try_for_each(|node| nodes.id(node).map(|id| keys.push(&id)))?;
        ids.resolve(&mut [&mut keys])?;
        Ok(Self { stored: ids.count(), ..ids })
    }

    /// How many are those of a data set that is added to.
    pub fn stored(&self) -> usize {
        self.stored
    }

    /// How many the files have named for the first time.
    pub fn new_count(&self) -> usize {
        self.count() - self.stored
    }

    pub fn count(&self) -> usize {
        self.offsets.len() - 1
    }

    pub fn text(&self, node: u32) -> &str {
        &self.text[self.offsets[node as usize] as usize..self.offsets[node as usize + 1] as usize]
    }

    pub fn find(&self, id: &str) -> Option<u32> {
        Some(self.look_up(Id::of(id))).filter(|&node| node != UNKNOWN)
    }

    pub fn into_texts(self) -> Texts {
        Texts::from_parts(self.text, self.offsets)
    }

    /// The slot where `id` is or would go, and its part of the hash.
    #[inline]
    fn probe(&self, id: Id) -> (usize, u64) {
        let (hash, mask) = (self.hasher.hash_one(id), self.slots.len() - 1);
        let (mut index, tag) = (hash as usize & mask, hash >> 32);
        while let slot @ 1.. = self.slots[index] {
            if slot >> 32 == tag && Id::of(self.text(slot as u32 - 1)) == id {
                break;
            }
            index = (index + 1) & mask;
        }
        (index, tag)
    }

    #[inline]
    fn look_up(&self, id: Id) -> u32 {
        match id {
            Id::Number(number) if number < self.direct.len() as u64 => self.direct[number as usize],
            _ => self.slots[self.probe(id).0] as u32,
        }
        .wrapping_sub(1)
    }

    /// Starts loading what the look-up of `id` reads at `depth`: its slot, its offset, its text.
    #[inline]
    fn prefetch(&self, id: Id, depth: usize) {
        if let Id::Number(number) = id
            && number < self.direct.len() as u64
        {
            return prefetch(&self.direct, number as usize, 1);
        }
        let index = self.hasher.hash_one(id) as usize & (self.slots.len() - 1);
        match (depth, || (self.slots[index] as u32).saturating_sub(1) as usize) {
            (0, _) => prefetch(&self.slots, index, 1),
            (1, node) => prefetch(&self.offsets, node(), 2),
            (_, node) => prefetch(self.text.as_bytes(), self.offsets[node()] as usize, 1),
        }
    }

    /// Sets `keys.nodes`, with `u32::MAX` for ids that are new.
    fn look_up_all(&self, keys: &mut Keys) {
        let last = keys.count().saturating_sub(1);
        if self.hashed == 0 {
            let (direct, all) = (&self.direct[..], &keys.keys[..]);
            keys.nodes = vec![0; all.len()];
            for (index, node) in keys.nodes.iter_mut().enumerate() {
                prefetch(direct, all[last.min(index + AHEAD)] as usize, 1);
                *node =
                    direct.get(all[index] as usize).map_or(UNKNOWN, |slot| slot.wrapping_sub(1));
            }
            return;
        }
        let node = |index: usize| {
            (0..3).for_each(|depth| {
                self.prefetch(keys.get(last.min(index + (AHEAD >> depth))), depth)
            });
            self.look_up(keys.get(index))
        };
        keys.nodes = (0..keys.count()).map(node).collect();
    }

    fn enter(&mut self, node: u32) {
        match Id::of(self.text(node)) {
            Id::Number(number) if number < self.direct.len() as u64 => {
                self.direct[number as usize] = node + 1;
            }
            id => {
                let (index, tag) = self.probe(id);
                self.slots[index] = tag << 32 | u64::from(node + 1);
                self.hashed += 1;
            }
        }
    }

    fn rebuild(&mut self, direct: usize, slots: usize) -> Result<()> {
        (self.direct, self.slots, self.hashed) = Default::default();
        self.direct = zeroed(direct).map_err(GraphError::from)?;
        self.slots = zeroed(slots).map_err(GraphError::from)?;
        (0..self.count() as u32).for_each(|node| self.enter(node));
        Ok(())
    }

    fn add(&mut self, id: Id) -> Result<u32> {
        let node = self.count();
        if node == Graph::MAX_NODES {
            return Err(GraphError::TooManyNodes { nodes: node + 1 }.into());
        }
        if 2 * self.hashed >= self.slots.len() {
            self.rebuild(self.direct.len(), 2 * self.slots.len())?;
        }
        match id {
            Id::Number(number) => drop(write!(self.text, "{number}")),
            Id::Text(text) => self.text.push_str(text),
        }
        self.offsets.push(self.text.len() as u64);
        self.enter(node as u32);
        Ok(node as u32)
    }

    /// The node of `id`, which is added if it is new.
    pub fn intern(&mut self, id: &str) -> Result<u32> {
        self.find(id).map_or_else(|| self.add(Id::of(id)), Ok)
    }

    /// As [`intern`](Self::intern), for the id at `index` of `keys`.
    pub fn intern_key(&mut self, keys: &Keys, index: usize) -> Result<u32> {
        match self.look_up(keys.get(index)) {
            UNKNOWN => self.add(keys.get(index)),
            node => Ok(node),
        }
    }

    /// The node of each row of an array: that whose id is the row's number from `first`. Where the ids are not those
    /// numbers, the rows follow the nodes' order.
    pub fn by_position(&self, first: u32) -> Vec<u32> {
        let by_id = (u64::from(first)..)
            .take(self.count())
            .map(|id| Some(self.look_up(Id::Number(id))).filter(|&node| node != UNKNOWN));
        by_id.collect::<Option<_>>().unwrap_or_else(|| (0..self.count() as u32).collect())
    }

    /// Sets the `nodes` of each of `lists`, adding new ids in their order.
    pub fn resolve(&mut self, lists: &mut [&mut Keys]) -> Result<()> {
        // The array may have 16 slots for each id, which is still less than hashing them takes.
        let bound =
            16 * (self.count() + lists.iter().map(|keys| keys.count()).sum::<usize>()) as u64;
        let largest = |keys: &&mut Keys| {
            keys.keys.iter().fold(0, |most, &key| most.max(if key < bound { key + 1 } else { 0 }))
        };
        let needed = lists.par_iter().map(largest).max().unwrap_or(0) as usize;
        if needed > self.direct.len() {
            self.rebuild(needed.next_power_of_two(), self.slots.len())?;
        }
        lists.par_iter_mut().for_each(|keys| {
            self.look_up_all(keys);
            keys.new = (0..)
                .zip(&keys.nodes)
                .filter(|entry| *entry.1 == UNKNOWN)
                .map(|entry| entry.0)
                .collect();
        });
        for keys in lists {
            let new = std::mem::take(&mut keys.new);
            for (done, &index) in new.iter().enumerate() {
                self.prefetch(keys.get(new[(done + AHEAD).min(new.len() - 1)]), 0);
                keys.nodes[index] = self.intern_key(keys, index)?;
            }
        }
        Ok(())
    }

    /// The nodes whose ids are the `count` numbers from `first`, which are added if they are new.
    pub fn resolve_numbers(&mut self, first: u32, count: usize) -> Result<Vec<u32>> {
        let mut keys = Keys { keys: (first.into()..).take(count).collect(), ..Keys::default() };
        self.resolve(&mut [&mut keys]).map(|()| keys.nodes)
    }
}

#[cfg(test)]
mod tests {
    use indexmap::IndexSet;
    use nhop_graph::Key;

    use super::*;

    #[test]
    fn ids_are_numbered_by_first_appearance_as_the_array_and_the_hash_table_grow() {
        let (mut ids, mut expected) = (Ids::default(), IndexSet::new());
        for round in 0..60 {
            let draw = |index| match Key::new(round).at(index) {
                key if key.at(0).below(4) == 0 => format!("0{}", key.below(300)),
                key => key.below(1 << key.at(1).below(40)).to_string(),
            };
            let (texts, mut keys) = (Vec::from_iter((0..round * round).map(draw)), Keys::default());
            texts.iter().for_each(|text| keys.push(text));
            ids.resolve(&mut [&mut keys]).unwrap();
            let numbers = texts.into_iter().map(|text| expected.insert_full(text).0 as u32);
            assert!(numbers.eq(keys.nodes));
        }
        assert!(
            (0..)
                .zip(&expected)
                .all(|(node, id)| ids.text(node) == id && ids.find(id) == Some(node))
        );
    }
}
