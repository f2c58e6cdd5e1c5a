//! Skip-gram. The table is read and written only through relaxed atomics, and all arithmetic is on copies.

use std::array;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::cast;
use nhop_graph::NodeId;
use nhop_sampler::Walker;

use super::activate::exp_of_negative;
use super::lanes::{Lanes, on_best_lanes};
use crate::{Lesson, SkipGram};

/// Context vectors that meet a window at once. With their gradients they fill twelve registers.
const GROUP: usize = 6;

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

/// Copies of the vectors that one walk works on, in units of eight values.
struct Copies<L> {
    /// The vector of each node of the walk.
    inputs: Vec<L>,
    /// A group's context vectors, interleaved.
    contexts: Vec<[L; GROUP]>,
    /// Where the inputs in the window start, and each one's scores and then steps against the group.
    window: Vec<usize>,
    steps: Vec<[f32; 8]>,
}

impl<L: Lanes> Copies<L> {
    /// Moves the window's inputs and the group's contexts. A context with a rate of zero takes no part.
    #[inline(always)]
    fn learn(&mut self, labels: [f32; 8], rates: [f32; 8]) {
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
        for steps in &mut self.steps {
            *steps = array::from_fn(
                #[inline(always)]
                |lane| rates[lane] * (labels[lane] - steps[lane]),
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

#[inline(always)]
fn train<L: Lanes>(how: SkipGram, table: &[Eight], lesson: &Lesson) {
    let (width, each) = (how.width / 8, 1 + how.negatives);
    let start = |node: NodeId, role: usize| (node.index() * how.vectors + how.roles[role]) * width;
    let mut copies = Copies {
        inputs: Vec::new(),
        contexts: vec![[L::splat(0.0); GROUP]; width],
        window: Vec::new(),
        steps: Vec::new(),
    };
    let (mut originals, mut targets) = (Vec::new(), Vec::new());
    for (index, walk) in (0..).zip(lesson.walks.chunks(lesson.length)) {
        let (walk, key) = (
            &walk[..walk.iter().take_while(|&&node| node != Walker::END).count()],
            lesson.key.at(index),
        );
        if walk.len() < 2 {
            continue;
        }
        // For each centre, it and its negatives.
        targets.clear();
        for (position, &centre) in (0..).zip(&walk[..if how.window == 0 { 1 } else { walk.len() }])
        {
            let (key, noise) = (key.at(position), &lesson.noise);
            targets.push(centre);
            targets.extend(
                (1..each as u64).map(|draw| noise[key.at(draw).below(noise.len() as u64) as usize]),
            );
        }
        walk.iter().for_each(|&node| nhop_shm::prefetch(table, start(node, 0), width));
        targets[..each].iter().for_each(|&node| nhop_shm::prefetch(table, start(node, 1), width));
        copies.inputs.resize(walk.len() * width, L::splat(0.0));
        for (&node, copy) in walk.iter().zip(copies.inputs.chunks_exact_mut(width)) {
            for (copy, cells) in copy.iter_mut().zip(&table[start(node, 0)..]) {
                *copy = load(cells);
            }
        }
        originals.clone_from(&copies.inputs);

        for (position, own) in targets.chunks_exact(each).enumerate() {
            let reach = if how.window == 0 {
                walk.len()
            } else {
                1 + key.at(position as u64).below(how.window as u64) as usize
            };
            let others = (position.saturating_sub(reach)..position)
                .chain(position + 1..walk.len().min(position + reach + 1));
            copies.window.clear();
            copies.window.extend(others.map(|other| other * width));
            for (first, group) in (0..).step_by(GROUP).zip(own.chunks(GROUP)) {
                let (mut labels, mut rates) = ([0.0; 8], [0.0; 8]);
                for (index, &node) in group.iter().enumerate() {
                    labels[index] = f32::from(first + index == 0);
                    rates[index] =
                        if first + index > 0 && node == own[0] { 0.0 } else { lesson.rate };
                    for (contexts, cells) in
                        copies.contexts.iter_mut().zip(&table[start(node, 1)..])
                    {
                        contexts[index] = load(cells);
                    }
                    if let Some(&later) = targets.get((position + 1) * each + first + index) {
                        nhop_shm::prefetch(table, start(later, 1), width);
                    }
                }
                copies.learn(labels, rates);
                // Backward, so that the centre's update stands if it was also drawn as a negative.
                for (index, &node) in group.iter().enumerate().rev() {
                    for (contexts, cells) in copies.contexts.iter().zip(&table[start(node, 1)..]) {
                        store(cells, contexts[index]);
                    }
                }
            }
        }
        // As differences, because a node may come twice and other threads have had time to move it.
        for ((&node, new), old) in
            walk.iter().zip(copies.inputs.chunks_exact(width)).zip(originals.chunks_exact(width))
        {
            for ((cells, &new), old) in table[start(node, 0)..].iter().zip(new).zip(old) {
                store(cells, old.mul_add(L::splat(-1.0), new).mul_add(L::splat(1.0), load(cells)));
            }
        }
    }
}

pub(crate) fn skip_gram(how: SkipGram, table: &[AtomicU64], lesson: &Lesson) {
    on_best_lanes!(L => train::<L>(how, table.as_chunks().0, lesson));
}
