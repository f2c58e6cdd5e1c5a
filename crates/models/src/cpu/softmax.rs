//! The attention weights of a few destinations, for four heads at a time.

use std::array;
use std::ops::Range;

use super::activate::{Mask, exp_of_negative};
use super::edges::Edges;
use super::heads::{self, Quad};
use super::host::Matrix;
use super::simd::vectorised;
use super::sparse::Sparse;
use super::table::Mode;
use crate::arguments::{Attention, LEAST_SCORE};

/// Destinations in a piece of work, whose sources stay in the cache from one use to the next.
pub(super) const PIECE: usize = 32;

#[derive(Clone, Copy)]
pub(super) struct Inputs<'a> {
    pub edges: Edges<'a>,
    pub x: Matrix<'a>,
    pub scores: Matrix<'a>,
    pub how: Plain<'a>,
}

/// An [`Attention`] on the host.
#[derive(Clone, Copy)]
pub(super) struct Plain<'a> {
    mask: Option<Mask<'a>>,
    pub heads: usize,
    pub self_loops: bool,
    pub by_vectors: bool,
    pub by_edge: bool,
    slope: f32,
}

impl<'a> Plain<'a> {
    pub fn of(how: &'a Attention) -> Self {
        let &Attention { heads, self_loops, by_vectors, by_edge, .. } = how;
        Self {
            mask: how.dropout.as_ref().map(Mask::of),
            heads,
            self_loops,
            by_vectors,
            by_edge,
            slope: how.slope(),
        }
    }
}

/// The terms of some destinations: for each its edges and then perhaps a self loop.
#[derive(Default)]
pub(super) struct Piece {
    pub first: usize,
    pub sparse: Sparse,
    /// Each destination's own row.
    pub self_terms: Vec<(u32, f32)>,
    /// Edges that a self loop stands in for.
    unused: Vec<usize>,
    /// For each destination its score, or going backward that score's gradient.
    pub of_own: Vec<Quad>,
    /// For each term its score, or going backward that score's gradient.
    pub scores: Vec<Quad>,
    /// For each term its weight before dropout and after.
    weights: Vec<Quad>,
    pub kept: Vec<Quad>,
    /// Going backward, the gradient of each of `kept`.
    pub for_kept: Vec<Quad>,
}

#[inline(always)]
fn each(a: Quad, b: Quad, combine: impl Fn(f32, f32) -> f32) -> Quad {
    array::from_fn(|lane| combine(a[lane], b[lane]))
}

/// In f64, because a hub's total would stop growing in f32.
#[inline(always)]
fn total(values: impl Iterator<Item = Quad>) -> Quad {
    let add =
        |sum: [f64; 4], value: Quad| array::from_fn(|lane| sum[lane] + f64::from(value[lane]));
    values.fold([0.0; 4], add).map(|sum| sum as f32)
}

impl Inputs<'_> {
    /// The position of a destination's first term among those of the whole block.
    pub fn terms_before(&self, destination: usize) -> usize {
        let destination = destination.min(self.edges.destinations);
        self.edges.before(destination) + usize::from(self.how.self_loops) * destination
    }

    /// For each term of `destinations`, its row among scores that are given by edge.
    pub fn rows_by_edge(&self, destinations: Range<usize>) -> impl Iterator<Item = usize> {
        let loops = self.edges.before(self.edges.destinations);
        destinations.flat_map(move |destination| {
            self.edges.range(destination).chain(self.how.self_loops.then_some(loops + destination))
        })
    }

    /// The heads that are worked on together.
    pub fn groups(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.how.heads).step_by(4).map(|first| first..self.how.heads.min(first + 4))
    }

    pub fn list(&self, index: usize, piece: &mut Piece) {
        let Piece { first, sparse, self_terms: all_own, unused, .. } = piece;
        *first = index * PIECE;
        sparse.clear();
        all_own.clear();
        unused.clear();
        for destination in *first..self.edges.destinations.min(*first + PIECE) {
            let (self_row, terms) = (self.edges.own_row(destination), &mut sparse.terms);
            let start = terms.len();
            terms.extend(
                self.edges.range(destination).map(|edge| (self.edges.source(edge) as u32, 0.0)),
            );
            if self.how.self_loops {
                unused
                    .extend((start..terms.len()).filter(|&term| terms[term].0 == self_row as u32));
                terms.push((self_row as u32, 0.0));
            }
            all_own.push((self_row as u32, 0.0));
            sparse.end_row();
        }
        if !self.how.by_vectors && !self.how.by_edge {
            piece.sparse.terms.iter().for_each(|term| self.scores.prefetch(term.0 as usize));
        }
        piece.of_own.resize(piece.self_terms.len(), [0.0; 4]);
        for list in [&mut piece.scores, &mut piece.weights, &mut piece.kept, &mut piece.for_kept] {
            list.resize(piece.sparse.terms.len(), [0.0; 4]);
        }
    }

    /// Sets `scores` to those of `terms` in the four `roles`.
    fn score(&self, terms: &[(u32, f32)], roles: [usize; 4], scores: &mut [Quad]) {
        if self.how.by_vectors {
            let mode =
                if roles[0].is_multiple_of(self.how.heads) { Mode::Gather } else { Mode::Set };
            return heads::dots(
                self.x.table(),
                terms,
                roles.map(|role| self.scores.row(role)),
                scores,
                mode,
            );
        }
        for (scores, term) in scores.iter_mut().zip(terms) {
            *scores = roles.map(|role| self.scores.row(term.0 as usize)[role]);
        }
    }

    /// Sets the piece's scores and weights to those of the heads of `group`.
    pub fn weigh(&self, group: &Range<usize>, piece: &mut Piece) {
        let Piece { first, sparse, self_terms, unused, of_own, scores, weights, kept, .. } = piece;
        let lanes = lanes(group);
        if self.how.by_edge {
            for (score, row) in
                scores.iter_mut().zip(self.rows_by_edge(*first..*first + of_own.len()))
            {
                *score = lanes.map(|head| self.scores.row(row)[head]);
            }
            unused.iter().for_each(|&term| scores[term] = [f32::NEG_INFINITY; 4]);
            of_own.fill([0.0; 4]);
        } else {
            self.score(&sparse.terms, lanes, scores);
            self.score(self_terms, lanes.map(|head| self.how.heads + head), of_own);
        }
        let slope = self.how.slope;
        vectorised(
            #[inline(always)]
            || {
                for (terms, &self_score) in sparse.rows().zip(&*of_own) {
                    let mut largest = [LEAST_SCORE; 4];
                    for score in &mut scores[terms.clone()] {
                        *score = each(*score, self_score, |score, self_score| score + self_score);
                        largest =
                            each(
                                *score,
                                largest,
                                |score, largest| if score > largest { score } else { largest },
                            );
                    }
                    weights[terms].fill(largest);
                }
                let leaky = |score: f32| if score < 0.0 { slope * score } else { score };
                for (weight, &score) in
                    weights.as_flattened_mut().iter_mut().zip(scores.as_flattened())
                {
                    let share = exp_of_negative(leaky(score) - leaky(*weight));
                    *weight = if score < LEAST_SCORE { 0.0 } else { share };
                }
                unused.iter().for_each(|&term| weights[term] = [0.0; 4]);
                for terms in sparse.rows() {
                    let factors = total(weights[terms.clone()].iter().copied())
                        .map(|sum| sum.max(1.0).recip());
                    for weight in &mut weights[terms] {
                        *weight = each(*weight, factors, |weight, factor| weight * factor);
                    }
                }
            },
        );
        kept.copy_from_slice(weights);
        let Some(mask) = self.how.mask else { return };
        for (destination, terms) in (*first..).zip(sparse.rows()) {
            let mask = mask.row(destination);
            for (position, kept) in kept[terms].iter_mut().enumerate() {
                *kept = each(
                    *kept,
                    lanes.map(|head| mask.factor(position * self.how.heads + head)),
                    |kept, factor| kept * factor,
                );
            }
        }
    }
}

/// The head of each lane. Lanes past the group's end repeat its last.
pub(super) fn lanes(group: &Range<usize>) -> [usize; 4] {
    array::from_fn(|lane| (group.start + lane).min(group.end - 1))
}

impl Piece {
    /// Replaces the scores by their gradients, which follow from `for_kept`.
    pub fn backward(&mut self, how: Plain) {
        let Self { sparse, of_own, scores, weights, kept, for_kept, .. } = self;
        vectorised(
            #[inline(always)]
            || {
                for (terms, of_own) in sparse.rows().zip(of_own) {
                    let product = |term: usize| {
                        each(kept[term], for_kept[term], |kept, gradient| kept * gradient)
                    };
                    // The softmax subtracts the weighted mean of the weights' gradients from each.
                    let mean = total(terms.clone().map(product));
                    for term in terms.clone() {
                        let centred = each(
                            product(term),
                            each(weights[term], mean, |weight, mean| weight * mean),
                            |a, b| a - b,
                        );
                        scores[term] = each(scores[term], centred, |score, centred| {
                            centred * if score > 0.0 { 1.0 } else { how.slope }
                        });
                    }
                    *of_own = total(scores[terms].iter().copied());
                }
            },
        );
    }
}
