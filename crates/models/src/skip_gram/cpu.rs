//! Skip-gram. The table is read and written only through relaxed atomics, and all arithmetic is on copies.

use std::array;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::cast;
use nhop_graph::{Key, NodeId};
use nhop_sampler::Walker;

use super::{GROUP, MOST_STALE};
use crate::cpu::exp_of_negative;
use crate::cpu::lanes::{Lanes, on_lanes};
use crate::{SkipGram, WalkBatch};

/// About the sum of learning rates after which a vector is where its pairs would have it, wherever it began.
const SETTLING: f32 = 2.0;

/// Eight values of the table.
type Eight = [AtomicU64; 4];

#[inline(always)]
fn load<L: Lanes>([a, b, c, d]: &Eight) -> L {
    cast([a.load(Relaxed), b.load(Relaxed), c.load(Relaxed), d.load(Relaxed)])
}

#[inline(always)]
fn store<L: Lanes>(cells: &Eight, values: L) {
    for (cell, bits) in cells.iter().zip(cast::<L, [u64; 4]>(values)) {
        cell.store(bits, Relaxed);
    }
}

/// A node that a walk visits, once or often.
#[derive(Clone, Copy)]
struct Visited {
    node: NodeId,
    visits: usize,
    /// The learning rate of its pairs as an input, and that summed over those so far.
    rate: f32,
    learned: f32,
}

/// The distinct nodes of a walk.
#[derive(Default)]
struct Distinct {
    nodes: Vec<Visited>,
    /// Which of them is at each position.
    at: Vec<usize>,
    /// An open hash table of indices into `nodes`.
    buckets: Vec<u32>,
}

impl Distinct {
    #[inline(always)]
    fn of(&mut self, walk: &[NodeId]) {
        let mask = (4 * walk.len()).next_power_of_two() - 1;
        self.nodes.clear();
        self.at.clear();
        self.buckets.clear();
        self.buckets.resize(mask + 1, u32::MAX);
        for &node in walk {
            let mut bucket =
                (u64::from(node.get()).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize & mask;
            while self
                .nodes
                .get(self.buckets[bucket] as usize)
                .is_some_and(|entry| entry.node != node)
            {
                bucket = (bucket + 1) & mask;
            }
            if self.buckets[bucket] == u32::MAX {
                self.buckets[bucket] = self.nodes.len() as u32;
                self.nodes.push(Visited { node, visits: 0, rate: 0.0, learned: 0.0 });
            }
            let index = self.buckets[bucket] as usize;
            self.nodes[index].visits += 1;
            self.at.push(index);
        }
    }
}

/// Copies of the vectors that one walk works on, in units of eight values.
struct Copies<L> {
    /// The vector of each distinct node of the walk.
    inputs: Vec<L>,
    /// A group's context vectors, interleaved.
    contexts: Vec<[L; GROUP]>,
    /// Where the inputs in the window start, and each one's rate, and its scores and then steps against the group.
    window: Vec<usize>,
    rates: Vec<f32>,
    steps: Vec<[f32; 8]>,
}

impl<L: Lanes> Copies<L> {
    /// Moves the window's inputs and the group's contexts. A context with a weight of zero takes no part.
    #[inline(always)]
    fn learn(&mut self, labels: [f32; 8], weights: [f32; 8]) {
        let width = self.contexts.len();
        self.steps.clear();
        for pair in self.window.chunks(2) {
            let (a, b) =
                (&self.inputs[pair[0]..][..width], &self.inputs[pair[pair.len() - 1]..][..width]);
            let mut sums = [[L::splat(0.0); GROUP]; 2];
            for ((a, b), contexts) in a.iter().zip(b).zip(&self.contexts) {
                for (index, &context) in contexts.iter().enumerate() {
                    sums[0][index] = a.mul_add(context, sums[0][index]);
                    sums[1][index] = b.mul_add(context, sums[1][index]);
                }
            }
            self.steps.extend_from_slice(&[L::sums(sums[0]), L::sums(sums[1])]);
        }
        for step in self.steps.as_flattened_mut() {
            // Beyond this the sigmoid is flat, and its tail would become a slow, denormal number.
            let small = exp_of_negative(if step.abs() < 16.0 { -step.abs() } else { -16.0 });
            *step = (if *step < 0.0 { small } else { 1.0 }) / (1.0 + small);
        }
        for (steps, &rate) in self.steps.iter_mut().zip(&self.rates) {
            *steps = array::from_fn(
                #[inline(always)]
                |lane| rate * weights[lane] * (labels[lane] - steps[lane]),
            );
        }
        for (column, contexts) in self.contexts.iter_mut().enumerate() {
            let (old, mut new) = (*contexts, *contexts);
            for (start, steps) in self.window.iter().zip(&self.steps) {
                let input = &mut self.inputs[start + column];
                let (before, mut after) = (*input, *input);
                for index in 0..GROUP {
                    let step = L::splat(steps[index]);
                    (after, new[index]) =
                        (step.mul_add(old[index], after), step.mul_add(before, new[index]));
                }
                *input = after;
            }
            *contexts = new;
        }
    }
}

/// One thread's work on a walk: it reads the inputs, learns window after window, and writes them back.
struct Learner<'a, L> {
    how: SkipGram,
    table: &'a [Eight],
    batch: &'a WalkBatch,
    distinct: Distinct,
    copies: Copies<L>,
    /// The inputs as they were read.
    originals: Vec<L>,
    /// For each centre, it and its negatives.
    targets: Vec<NodeId>,
}

impl<'a, L: Lanes> Learner<'a, L> {
    #[inline(always)]
    fn new(how: SkipGram, table: &'a [Eight], batch: &'a WalkBatch) -> Self {
        let copies = Copies {
            inputs: Vec::new(),
            contexts: vec![[L::splat(0.0); GROUP]; how.width / 8],
            window: Vec::new(),
            rates: Vec::new(),
            steps: Vec::new(),
        };
        let (distinct, originals, targets) = Default::default();
        Self { how, table, batch, distinct, copies, originals, targets }
    }

    /// Where the vector of `node` in `role` starts.
    #[inline(always)]
    fn start(how: &SkipGram, node: NodeId, role: usize) -> usize {
        (node.index() * how.vectors + how.roles[role]) * (how.width / 8)
    }

    #[inline(always)]
    fn read(&mut self, walk: &[NodeId], key: Key) {
        let Self { how, table, batch, distinct, copies, originals, targets } = self;
        let (width, each, noise) = (how.width / 8, 1 + how.negatives, &batch.noise);
        walk.iter().for_each(|&node| nhop_shm::prefetch(table, Self::start(how, node, 0), width));
        targets.clear();
        for (position, &centre) in (0..).zip(&walk[..if how.window == 0 { 1 } else { walk.len() }])
        {
            let key = key.at(position);
            targets.push(centre);
            targets.extend(
                (1..each as u64).map(|draw| noise[key.at(draw).below(noise.len() as u64) as usize]),
            );
        }
        for &node in &targets[..each] {
            nhop_shm::prefetch(table, Self::start(how, node, 1), width);
        }
        distinct.of(walk);
        copies.inputs.resize(distinct.nodes.len() * width, L::splat(0.0));
        let widest = if how.window == 0 { walk.len() } else { how.window.saturating_mul(2) };
        for (entry, copy) in distinct.nodes.iter_mut().zip(copies.inputs.chunks_exact_mut(width)) {
            // A window may hold all its visits.
            entry.rate = batch.rate.min(how.highest_rate() / entry.visits.min(widest) as f32);
            for (copy, cells) in copy.iter_mut().zip(&table[Self::start(how, entry.node, 0)..]) {
                *copy = load(cells);
            }
        }
        originals.clone_from(&copies.inputs);
    }

    #[inline(always)]
    fn learn(&mut self, key: Key) {
        let Self { how, table, distinct, copies, targets, .. } = self;
        let (width, each, nodes) = (how.width / 8, 1 + how.negatives, distinct.at.len());
        for (position, of_position) in targets.chunks_exact(each).enumerate() {
            let reach = if how.window == 0 {
                nodes
            } else {
                1 + key.at(position as u64).below(how.window as u64) as usize
            };
            let sides = [
                &distinct.at[position.saturating_sub(reach)..position],
                &distinct.at[position + 1..nodes.min(position + reach + 1)],
            ];
            // A context meets the whole window at once.
            let most = MOST_STALE / (sides[0].len() + sides[1].len()) as f32;
            copies.window.clear();
            copies.rates.clear();
            for side in sides {
                copies.window.extend(side.iter().map(|other| other * width));
                copies.rates.extend(side.iter().map(|&other| {
                    let other = &mut distinct.nodes[other];
                    let rate = if other.rate < most { other.rate } else { most };
                    other.learned += rate;
                    rate
                }));
            }
            for (first, group) in (0..).step_by(GROUP).zip(of_position.chunks(GROUP)) {
                let (mut labels, mut weights) = ([0.0; 8], [0.0; 8]);
                for (index, &node) in group.iter().enumerate() {
                    labels[index] = f32::from(first + index == 0);
                    weights[index] = f32::from(first + index == 0 || node != of_position[0]);
                    for (contexts, cells) in
                        copies.contexts.iter_mut().zip(&table[Self::start(how, node, 1)..])
                    {
                        contexts[index] = load(cells);
                    }
                    if let Some(&later) = targets.get((position + 1) * each + first + index) {
                        nhop_shm::prefetch(table, Self::start(how, later, 1), width);
                    }
                }
                copies.learn(labels, weights);
                // Backward, so that the centre's update stands if it was also drawn as a negative.
                for (index, &node) in group.iter().enumerate().rev() {
                    for (contexts, cells) in
                        copies.contexts.iter().zip(&table[Self::start(how, node, 1)..])
                    {
                        store(cells, contexts[index]);
                    }
                }
            }
        }
    }

    /// Other threads have had time to move the inputs. Their moves are kept, less the share that this
    /// walk has made for itself: if each of many threads took a hub all the way, the sum would overshoot.
    #[inline(always)]
    fn write_back(&self) {
        let Self { how, table, distinct, copies, originals, .. } = self;
        // Where a vector is both input and context, this walk's own windows have moved it too.
        let is_own_doing = how.roles[0] == how.roles[1] && how.window > 0;
        let settling = if is_own_doing { 0.0 } else { (1 + how.negatives) as f32 / SETTLING };
        let width = how.width / 8;
        let vectors = copies.inputs.chunks_exact(width).zip(originals.chunks_exact(width));
        for (entry, (new, old)) in distinct.nodes.iter().zip(vectors) {
            let kept = L::splat((1.0 - settling * entry.learned).max(0.0));
            for ((cells, &new), old) in
                table[Self::start(how, entry.node, 0)..].iter().zip(new).zip(old)
            {
                store(cells, old.mul_add(L::splat(-1.0), load(cells)).mul_add(kept, new));
            }
        }
    }
}

#[inline(always)]
fn train<L: Lanes>(how: SkipGram, table: &[Eight], batch: &WalkBatch) {
    let mut learner = Learner::<L>::new(how, table, batch);
    for (index, walk) in (0..).zip(batch.walks.chunks(batch.length)) {
        let (nodes, key) =
            (walk.iter().take_while(|&&node| node != Walker::END).count(), batch.key.at(index));
        if nodes > 1 {
            learner.read(&walk[..nodes], key);
            learner.learn(key);
            learner.write_back();
        }
    }
}

pub(crate) fn skip_gram(how: SkipGram, table: &[AtomicU64], batch: &WalkBatch) {
    on_lanes!(L => train::<L>(how, table.as_chunks().0, batch));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::lanes::Portable;

    #[test]
    fn many_threads_that_hold_a_hub_do_not_overshoot() {
        const THREADS: usize = 128;
        const NODES: u32 = 2000;
        let (how, key) = (SkipGram::new(8, 2).roles(0, 1).window(10).negatives(5), Key::new(3));
        let small = |at| 0.1 * (key.at(0).at(at).unit() - 0.5);
        let table = Vec::from_iter(
            (0..u64::from(NODES) * 8)
                .map(|at| AtomicU64::new(cast([small(2 * at), small(2 * at + 1)]))),
        );
        let noise = Vec::from_iter((0..NODES).map(NodeId::new));
        let batch = WalkBatch::new((Vec::new(), 1), noise, key, 0.025).unwrap();
        let mut learners = Vec::from_iter(
            (0..THREADS).map(|_| Learner::<Portable>::new(how, table.as_chunks().0, &batch)),
        );
        // Walks on a star. Each is written back only after all other threads have written theirs.
        for turn in 0..20 * THREADS {
            let (learner, key) = (&mut learners[turn % THREADS], key.at(1).at(turn as u64));
            let node = |at: u64| NodeId::new((at % 2 * key.at(41 + at).below(NODES.into())) as u32);
            learner.write_back();
            learner.read(&Vec::from_iter((0..41).map(node)), key);
            learner.learn(key);
        }
        let values = table.iter().flat_map(|cell| cast::<_, [f32; 2]>(cell.load(Relaxed)));
        let largest = values.map(f32::abs).max_by(f32::total_cmp).unwrap();
        assert!((0.5..5.0).contains(&largest), "{largest}");
    }
}
