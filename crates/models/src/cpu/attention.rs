//! Graph attention. Only two numbers per edge and head are ever stored, and only going backward.

use std::ops::Range;

use rayon::prelude::*;

use super::activate::{Mask, exp_of_negative};
use super::edges::Edges;
use super::host::{Matrix, allocate, gather_rows, read, write};
use super::simd::vectorised;
use super::sparse::{Mode, Sparse, Table};
use crate::ops::{Attention, SLOPE};
use crate::tch::{Device, Kind, Tensor};
use crate::{Block, Result};

/// Destinations in a piece of work, whose sources stay in the cache from one head to the next.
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

/// The terms of some destinations: for each its edges and then perhaps a self loop. The lists are of one head.
#[derive(Default)]
struct Piece {
    first: usize,
    sparse: Sparse,
    /// Edges that a self loop stands in for.
    unused: Vec<usize>,
    scores: Vec<f32>,
    weights: Vec<f32>,
    /// What dropout multiplies the weights by.
    kept: Vec<f32>,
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

    /// The positions of a destination's terms among those of the whole block.
    fn terms(&self, destination: usize) -> Range<usize> {
        let (edges, loops) = (self.edges.range(destination), usize::from(self.self_loops));
        edges.start + loops * destination..edges.end + loops * (destination + 1)
    }

    /// The columns of `x` that `head` sums, and whether an earlier head has fetched them.
    fn table(&self, head: usize) -> (Table<'a>, Mode) {
        (
            self.x.table().strip(head * self.step, self.width),
            if head > 0 && self.step == 0 { Mode::Set } else { Mode::Gather },
        )
    }

    fn list(&self, index: usize, piece: &mut Piece) {
        piece.first = index * PIECE;
        piece.sparse.clear();
        piece.unused.clear();
        for destination in piece.first..self.edges.destinations.min(piece.first + PIECE) {
            let (own, terms) = (self.edges.own_row(destination), &mut piece.sparse.terms);
            for source in self.edges.range(destination).map(|edge| self.edges.source(edge)) {
                self.scores.prefetch(source);
                piece.unused.extend((self.self_loops && source == own).then_some(terms.len()));
                terms.push((source as u32, 0.0));
            }
            terms.extend(self.self_loops.then_some((own as u32, 0.0)));
            piece.sparse.end_row();
        }
        for list in [&mut piece.scores, &mut piece.weights, &mut piece.kept] {
            list.resize(piece.sparse.terms.len(), 1.0);
        }
    }

    fn weigh(
        &self,
        head: usize,
        Piece { first, sparse, unused, scores, weights, kept }: &mut Piece,
    ) {
        for (destination, terms) in (*first..).zip(sparse.rows()) {
            let (own, mut largest) =
                (self.scores.row(self.edges.own_row(destination))[self.heads + head], f32::MIN);
            for (score, term) in scores[terms.clone()].iter_mut().zip(&sparse.terms[terms.clone()])
            {
                *score = self.scores.values[term.0 as usize * self.scores.columns + head] + own;
                largest = if *score > largest { *score } else { largest };
            }
            weights[terms.clone()].fill(largest);
            if let Some(factor) = self.mask.map(|mask| mask.row(destination)) {
                kept[terms]
                    .iter_mut()
                    .enumerate()
                    .for_each(|(position, kept)| *kept = factor(position * self.heads + head));
            }
        }
        vectorised(
            #[inline(always)]
            || {
                for (weight, &score) in weights.iter_mut().zip(&*scores) {
                    let [score, largest] = [score, *weight].map(
                        #[inline(always)]
                        |own| if own < 0.0 { SLOPE * own } else { own },
                    );
                    *weight = exp_of_negative(score - largest);
                }
            },
        );
        unused.iter().for_each(|&term| weights[term] = 0.0);
        for terms in sparse.rows() {
            // In f64, because a hub's total would stop growing in f32.
            let total = weights[terms.clone()].iter().map(|&weight| f64::from(weight)).sum::<f64>();
            let factor = (total as f32).max(1.0).recip();
            weights[terms].iter_mut().for_each(|weight| *weight *= factor);
        }
    }

    /// Sets, for each term and head, its weight after dropout and its score's gradient.
    fn backward(&self, piece: &mut Piece, gradient: Table, slots: &mut [[f32; 2]]) {
        for head in 0..self.heads {
            self.weigh(head, piece);
            let (table, mode) = self.table(head);
            piece.sparse.set_to_dots(
                gradient.below(piece.first).strip(head * self.width, self.width),
                table,
                mode,
            );
            let for_weight = |term: usize| piece.kept[term] * piece.sparse.terms[term].1;
            for terms in piece.sparse.rows() {
                // The softmax subtracts the weighted mean of the weights' gradients from each.
                let mean = terms
                    .clone()
                    .map(|term| f64::from(piece.weights[term] * for_weight(term)))
                    .sum::<f64>() as f32;
                for term in terms {
                    let (weight, slope) =
                        (piece.weights[term], [SLOPE, 1.0][usize::from(piece.scores[term] > 0.0)]);
                    slots[term * self.heads + head] =
                        [weight * piece.kept[term], weight * (for_weight(term) - mean) * slope];
                }
            }
        }
    }
}

pub(crate) fn attention(
    block: &Block,
    x: &Tensor,
    scores: &Tensor,
    how: &Attention,
) -> Result<Tensor> {
    let inputs = Inputs::new(block, x, scores, how);
    let columns = inputs.heads * inputs.width;
    let mut output = allocate(inputs.edges.destinations, columns, Kind::Float)?;
    let pieces = write(&mut output).par_chunks_mut(PIECE * columns).enumerate();
    pieces.for_each_init(Piece::default, |piece, (index, output)| {
        inputs.list(index, piece);
        for head in 0..inputs.heads {
            inputs.weigh(head, piece);
            for ((term, weight), kept) in
                piece.sparse.terms.iter_mut().zip(&piece.weights).zip(&piece.kept)
            {
                term.1 = weight * kept;
            }
            let (table, mode) = inputs.table(head);
            piece.sparse.multiply(table, &mut output[head * inputs.width..], columns, mode);
        }
    });
    Ok(output)
}

/// The gradients of `x`, if `for_input`, and of the scores.
pub(crate) fn attention_backward(
    block: &Block,
    gradient: &Tensor,
    [x, scores]: [&Tensor; 2],
    how: &Attention,
    for_input: bool,
) -> Result<(Option<Tensor>, Tensor)> {
    let (inputs, gradient) = (Inputs::new(block, x, scores, how), Matrix::of(gradient).table());
    let Inputs { edges, heads, width, step, self_loops, .. } = inputs;
    let terms_before = |end: usize| {
        end.min(edges.destinations).checked_sub(1).map_or(0, |last| inputs.terms(last).end)
    };

    let mut slots = allocate(terms_before(edges.destinations), 2 * heads, Kind::Float)?;
    let mut rest = write::<f32>(&mut slots).as_chunks_mut().0;
    let take = |first: usize| {
        rest.split_off_mut(..(terms_before(first + PIECE) - terms_before(first)) * heads)
            .unwrap_or_default()
    };
    let pieces = Vec::from_iter((0..edges.destinations).step_by(PIECE).map(take));
    pieces.into_par_iter().enumerate().for_each_init(Piece::default, |piece, (index, slots)| {
        inputs.list(index, piece);
        inputs.backward(piece, gradient, slots);
    });
    let slots = read::<f32>(&slots).as_chunks::<2>().0;

    let mut for_scores =
        Tensor::f_zeros([edges.source_count as i64, 2 * heads as i64], (Kind::Float, Device::Cpu))?;
    let (sums, mut in_order) = (write::<f32>(&mut for_scores), slots.chunks_exact(heads));
    for destination in 0..edges.destinations {
        let own = edges.own_row(destination);
        let sources = edges
            .range(destination)
            .map(|edge| edges.source(edge))
            .chain(self_loops.then_some(own));
        for (source, slots) in sources.zip(&mut in_order) {
            for (head, slot) in slots.iter().enumerate() {
                sums[2 * heads * source + head] += slot[1];
                sums[2 * heads * own + heads + head] += slot[1];
            }
        }
    }
    let for_x = for_input.then(|| {
        let (uses, parts) = (edges.by_source(), if step == 0 { 1 } else { heads });
        gather_rows(
            [edges.source_count, parts],
            Table { step: width, columns: width, ..gradient },
            |source, sparse| {
                for head in 0..heads {
                    for used in
                        uses.of(source).iter().filter(|used| self_loops || used.edge().is_some())
                    {
                        let destination = used.destination();
                        let term = used.edge().unwrap_or(edges.range(destination).end)
                            + usize::from(self_loops) * destination;
                        sparse.terms.push((
                            (destination * heads + head) as u32,
                            slots[term * heads + head][0],
                        ));
                    }
                    if step > 0 || head + 1 == heads {
                        sparse.end_row();
                    }
                }
            },
        )
    });
    Ok((for_x.transpose()?, for_scores))
}
