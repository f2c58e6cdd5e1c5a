//! Graph attention. Only two numbers per edge and head are ever stored, and only going backward.

use std::mem;

use rayon::prelude::*;

use super::activate::{Mask, exp_of_negative};
use super::edges::{Edges, sum_over};
use super::host::{Matrix, allocate, build_rows, read, write};
use super::simd::{add_scaled, dot, vectorised};
use crate::ops::{Attention, SLOPE};
use crate::tch::{Kind, Tensor};
use crate::{Block, Result};

/// Destinations in a piece of work.
const PIECE: usize = 32;

#[derive(Clone, Copy)]
struct Inputs<'a> {
    edges: Edges<'a>,
    x: Matrix<'a>,
    scores: Matrix<'a>,
    mask: Option<Mask<'a>>,
    heads: usize,
    self_loops: bool,
    /// The columns of one head, and how far apart the heads are in `x`.
    width: usize,
    step: usize,
}

#[inline(always)]
fn leaky(score: f32) -> f32 {
    score.max(SLOPE * score)
}

impl<'a> Inputs<'a> {
    fn new(block: &'a Block, x: &'a Tensor, scores: &'a Tensor, how: &'a Attention) -> Self {
        let (x, mask) = (Matrix::of(x), how.dropout.as_ref().map(Mask::of));
        let (width, step) = how.slices(x.columns);
        Self {
            edges: Edges::of(block),
            x,
            scores: Matrix::of(scores),
            mask,
            heads: how.heads,
            self_loops: how.self_loops,
            width,
            step,
        }
    }

    /// The source row at `position` among the destination's edges, after which comes its self loop;
    /// `None` if that edge is not used. Prefetches from `table`.
    #[inline(always)]
    fn source(&self, destination: usize, position: usize, table: Matrix) -> Option<usize> {
        let (range, own) = (self.edges.range(destination), self.edges.own_row(destination));
        if position == range.len() {
            return self.self_loops.then_some(own);
        }
        self.edges.fetch(table, range.start + position);
        Some(self.edges.source(range.start + position))
            .filter(|&source| !(self.self_loops && source == own))
    }

    /// What dropout multiplies the weight of an edge and head by.
    #[inline(always)]
    fn kept(&self, destination: usize) -> impl Fn(usize, usize) -> f32 + use<> {
        let (mask, heads) = (self.mask.map(|mask| mask.row(destination)), self.heads);
        #[inline(always)]
        move |position, head| mask.as_ref().map_or(1.0, |factor| factor(position * heads + head))
    }

    #[inline(always)]
    fn as_destination(&self, destination: usize) -> &'a [f32] {
        &self.scores.row(self.edges.own_row(destination))[self.heads..]
    }

    /// `totals` is scratch space, in f64 because a hub's would stop growing in f32.
    #[inline(always)]
    fn forward(
        &self,
        destination: usize,
        output: &mut [f32],
        softmax: &mut [f32],
        totals: &mut [f64],
    ) {
        let (positions, own) =
            (0..self.edges.range(destination).len() + 1, self.as_destination(destination));
        let ((largest, denominators), kept) =
            (softmax.split_at_mut(self.heads), self.kept(destination));
        largest.fill(f32::MIN);
        for position in positions.clone() {
            let Some(source) = self.source(destination, position, self.scores) else { continue };
            for ((largest, theirs), own) in largest.iter_mut().zip(self.scores.row(source)).zip(own)
            {
                *largest = largest.max(leaky(theirs + own));
            }
        }
        totals.fill(0.0);
        sum_over(
            positions,
            output,
            #[inline(always)]
            |sums, position| {
                let Some(source) = self.source(destination, position, self.x) else { return };
                let (row, theirs) = (self.x.row(source), self.scores.row(source));
                for (head, sum) in sums.chunks_exact_mut(self.width).enumerate() {
                    let weight = exp_of_negative(leaky(theirs[head] + own[head]) - largest[head]);
                    totals[head] += f64::from(weight);
                    add_scaled(sum, weight * kept(position, head), &row[head * self.step..]);
                }
            },
        );
        for ((sum, denominator), &total) in
            output.chunks_exact_mut(self.width).zip(denominators).zip(&*totals)
        {
            *denominator = (total as f32).max(1.0);
            let factor = denominator.recip();
            for value in sum {
                *value *= factor;
            }
        }
    }

    /// Fills the destination's `slots`. For each edge, and then its self loop, they hold each head's
    /// weight after dropout and then each one's score gradient. The last holds those gradients' sum.
    #[inline(always)]
    fn backward(
        &self,
        destination: usize,
        [gradient, output, softmax]: [&[f32]; 3],
        slots: &mut [f32],
    ) {
        let Self { heads, width, step, .. } = *self;
        let (own, kept) = (self.as_destination(destination), self.kept(destination));
        slots.fill(0.0);
        let (slots, last) = slots.split_at_mut(slots.len() - 2 * heads);
        let (means, for_destination) = last.split_at_mut(heads);
        // The weighted mean of the weights' gradients, which the softmax subtracts from each.
        for (head, mean) in means.iter_mut().enumerate() {
            *mean = dot(&gradient[head * width..][..width], &output[head * width..][..width]);
        }
        for (position, slot) in slots.chunks_exact_mut(2 * heads).enumerate() {
            let Some(source) = self.source(destination, position, self.x) else { continue };
            let (row, theirs) = (self.x.row(source), self.scores.row(source));
            for head in 0..heads {
                let (score, kept) = (theirs[head] + own[head], kept(position, head));
                let weight = exp_of_negative(leaky(score) - softmax[head]) / softmax[heads + head];
                let for_weight =
                    kept * dot(&gradient[head * width..][..width], &row[head * step..][..width]);
                let for_score =
                    weight * (for_weight - means[head]) * if score > 0.0 { 1.0 } else { SLOPE };
                (slot[head], slot[heads + head]) = (weight * kept, for_score);
                for_destination[head] += for_score;
            }
        }
    }
}

pub(crate) fn attention(
    block: &Block,
    x: &Tensor,
    scores: &Tensor,
    how: &Attention,
) -> Result<(Tensor, Tensor)> {
    let inputs = Inputs::new(block, x, scores, how);
    let (columns, pair) = (inputs.heads * inputs.width, 2 * inputs.heads);
    let mut output = allocate(inputs.edges.destinations, columns, Kind::Float)?;
    let mut softmax = allocate(inputs.edges.destinations, pair, Kind::Float)?;
    let pieces = write(&mut output)
        .par_chunks_mut(PIECE * columns)
        .zip(write(&mut softmax).par_chunks_mut(PIECE * pair));
    pieces.enumerate().for_each(|(piece, (output, softmax))| {
        let mut totals = vec![0.0; inputs.heads];
        vectorised(
            #[inline(always)]
            || {
                for (index, (output, softmax)) in
                    output.chunks_exact_mut(columns).zip(softmax.chunks_exact_mut(pair)).enumerate()
                {
                    inputs.forward(piece * PIECE + index, output, softmax, &mut totals);
                }
            },
        );
    });
    Ok((output, softmax))
}

/// The gradients of `x`, if `for_input`, and of the scores.
pub(crate) fn attention_backward(
    block: &Block,
    gradient: &Tensor,
    [x, scores, output, softmax]: [&Tensor; 4],
    how: &Attention,
    for_input: bool,
) -> Result<(Option<Tensor>, Tensor)> {
    let inputs = Inputs::new(block, x, scores, how);
    let Inputs { edges, heads, width, step, .. } = inputs;
    let [gradient, output, softmax] = [gradient, output, softmax].map(Matrix::of);
    let slot_count = |destination| edges.range(destination).len() + 2;

    let mut slots =
        allocate((0..edges.destinations).map(slot_count).sum(), 2 * heads, Kind::Float)?;
    let mut rest = write::<f32>(&mut slots);
    let mut take =
        |destination| rest.split_off_mut(..slot_count(destination) * 2 * heads).unwrap_or_default();
    let mut own_slots: Vec<_> = (0..edges.destinations).map(&mut take).collect();
    own_slots.par_iter_mut().enumerate().with_min_len(PIECE).for_each(|(destination, slots)| {
        let rows = [gradient, output, softmax].map(|matrix| matrix.row(destination));
        vectorised(
            #[inline(always)]
            || inputs.backward(destination, rows, mem::take(slots)),
        );
    });

    let (slots, uses) = (read::<f32>(&slots), edges.by_source());
    let slot = |destination: usize, edge: Option<usize>| {
        &slots
            [(edge.unwrap_or_else(|| edges.range(destination).end) + 2 * destination) * 2 * heads..]
    };
    let for_scores = build_rows(
        edges.source_count,
        2 * heads,
        #[inline(always)]
        |source, sums| {
            sums.fill(0.0);
            let (as_source, as_destination) = sums.split_at_mut(heads);
            for used in uses.of(source) {
                let slot = slot(used.destination(), used.edge());
                add_scaled(as_source, 1.0, &slot[heads..]);
                if used.edge().is_none() {
                    add_scaled(as_destination, 1.0, &slot[3 * heads..]);
                }
            }
        },
    )?;
    let for_x = for_input.then(|| {
        build_rows(
            edges.source_count,
            inputs.x.columns,
            #[inline(always)]
            |source, sums| {
                sums.fill(0.0);
                for used in uses.of(source) {
                    let weights = slot(used.destination(), used.edge());
                    for (head, part) in
                        gradient.row(used.destination()).chunks_exact(width).enumerate()
                    {
                        add_scaled(&mut sums[head * step..], weights[head], part);
                    }
                }
            },
        )
    });
    Ok((for_x.transpose()?, for_scores))
}
