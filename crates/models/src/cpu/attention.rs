//! Graph attention. At most two numbers per edge and head are ever stored, and only going backward.

use std::ops::Range;

use rayon::prelude::*;

use super::edges::Edges;
use super::heads::{self, MIN_COLUMNS};
use super::host::{Matrix, allocate, gather_rows_and, read, sum_parts, write};
use super::meter;
use super::simd::add_scaled;
use super::softmax::{Inputs, PIECE, Piece, Plain, lanes};
use super::table::{Mode, Table};
use crate::arguments::Attention;
use crate::tch::{Device, Kind, Tensor};
use crate::{Block, Result};

/// The pieces that a thread takes at once going backward.
const STRIPE: usize = 8;

#[derive(Clone, Copy)]
struct Work<'a> {
    inputs: Inputs<'a>,
    /// The columns of one head, and how far apart the heads are in `x`.
    width: usize,
    step: usize,
}

impl<'a> Work<'a> {
    fn new(block: &'a Block, x: &'a Tensor, scores: &'a Tensor, how: &'a Attention) -> Self {
        let (x, scores) = (Matrix::of(x), Matrix::of(scores));
        let (width, step) = how.slices(x.columns);
        Self {
            inputs: Inputs { edges: Edges::of(block), x, scores, how: Plain::of(how) },
            width,
            step,
        }
    }

    /// The columns of `x` that `head` sums, and whether they have yet to be fetched.
    fn table(&self, head: usize) -> (Table<'a>, Mode) {
        let mode = if head > 0 && self.step == 0 { Mode::Set } else { Mode::Gather };
        (self.inputs.x.table().strip(head * self.step, self.width), mode)
    }

    /// Counts a fetch of the piece's rows, and `passes` of each head over them. [`Sparse`](super::sparse::Sparse) counts its own.
    fn count(&self, piece: &Piece, passes: usize) {
        if self.inputs.how.by_vectors {
            meter::count((piece.sparse.terms.len() + piece.self_terms.len()) * self.width, true);
            meter::count(
                passes * piece.sparse.terms.len() * self.inputs.how.heads * self.width,
                false,
            );
        }
    }

    /// Sets the parts of `output` that the heads of `group` give.
    fn sum(&self, group: Range<usize>, piece: &mut Piece, output: &mut [f32]) {
        let Self { inputs: Inputs { x, how, .. }, width, .. } = *self;
        if how.by_vectors {
            for (terms, row) in piece.sparse.rows().zip(output.chunks_mut(how.heads * width)) {
                let head_values = &mut row[group.start * width..group.end * width];
                heads::sums(
                    x.table(),
                    &piece.sparse.terms[terms.clone()],
                    &piece.kept[terms],
                    head_values,
                );
            }
            return;
        }
        for (lane, head) in group.enumerate() {
            piece
                .sparse
                .terms
                .iter_mut()
                .zip(&piece.kept)
                .for_each(|(term, kept)| term.1 = kept[lane]);
            let (table, mode) = self.table(head);
            piece.sparse.multiply(table, &mut output[head * width..], how.heads * width, mode);
        }
    }

    /// Sets the gradients of the piece's weights from that of the output.
    fn sum_backward(&self, group: Range<usize>, piece: &mut Piece, gradient: Table) {
        let (Self { inputs: Inputs { x, how, .. }, width, .. }, gradient) =
            (*self, gradient.below(piece.first));
        if how.by_vectors {
            for (terms, row) in piece.sparse.rows().zip(0..) {
                let vectors = lanes(&group).map(|head| &gradient.row(row)[head * width..][..width]);
                heads::dots(
                    x.table(),
                    &piece.sparse.terms[terms.clone()],
                    vectors,
                    &mut piece.for_kept[terms],
                    Mode::Set,
                );
            }
            return;
        }
        for (lane, head) in group.enumerate() {
            let (table, mode) = self.table(head);
            piece.sparse.set_to_dots(gradient.strip(head * width, width), table, mode);
            piece
                .for_kept
                .iter_mut()
                .zip(&piece.sparse.terms)
                .for_each(|(lanes, term)| lanes[lane] = term.1);
        }
    }

    /// Sets `for_vectors` to a stripe's part of the vectors' gradient, and `slots` to each term's and head's
    /// weight and the gradient of its score. Either may be empty.
    fn stripe(
        &self,
        index: usize,
        piece: &mut Piece,
        gradient: Table,
        (for_vectors, mut slots): (&mut [f32], &mut [[f32; 2]]),
    ) {
        let (inputs, width, heads) = (self.inputs, self.width, self.inputs.how.heads);
        let mut part = vec![0.0; 4 * width];
        for_vectors.fill(0.0);
        for index in (index * STRIPE..inputs.edges.destinations.div_ceil(PIECE)).take(STRIPE) {
            inputs.list(index, piece);
            self.count(piece, 3);
            let slots = slots.split_off_mut(..piece.sparse.terms.len() * heads).unwrap_or_default();
            for group in inputs.groups() {
                inputs.weigh(&group, piece);
                self.sum_backward(group.clone(), piece, gradient);
                piece.backward(inputs.how);
                for ((slots, kept), for_score) in
                    slots.chunks_mut(heads).zip(&piece.kept).zip(&piece.scores)
                {
                    group
                        .clone()
                        .enumerate()
                        .for_each(|(lane, head)| slots[head] = [kept[lane], for_score[lane]]);
                }
                let roles = [
                    (0, &piece.sparse.terms, &piece.scores),
                    (heads, &piece.self_terms, &piece.of_own),
                ];
                for (role, terms, factors) in roles.into_iter().filter(|_| inputs.how.by_vectors) {
                    let part = &mut part[..group.len() * width];
                    heads::sums(inputs.x.table(), terms, factors, part);
                    add_scaled(&mut for_vectors[(role + group.start) * width..], 1.0, part);
                }
            }
        }
    }

    /// The gradient of the scores.
    fn for_scores(&self, slots: &[[f32; 2]]) -> Result<Tensor> {
        let Inputs { edges, scores, how: Plain { heads, self_loops, by_edge, .. }, .. } =
            self.inputs;
        let shape = if by_edge { [scores.rows, heads] } else { [edges.source_count, 2 * heads] };
        let mut for_scores =
            Tensor::f_zeros(shape.map(|len| len as i64), (Kind::Float, Device::Cpu))?;
        let (sums, mut in_order) = (write::<f32>(&mut for_scores), slots.chunks_exact(heads));
        if by_edge {
            for (row, slots) in self.inputs.rows_by_edge(0..edges.destinations).zip(in_order) {
                sums[row * heads..].iter_mut().zip(slots).for_each(|(sum, slot)| *sum = slot[1]);
            }
            return Ok(for_scores);
        }
        for destination in 0..edges.destinations {
            let self_row = edges.own_row(destination);
            let sources = edges
                .range(destination)
                .map(|edge| edges.source(edge))
                .chain(self_loops.then_some(self_row));
            for (source, slots) in sources.zip(&mut in_order) {
                for (head, slot) in slots.iter().enumerate() {
                    sums[2 * heads * source + head] += slot[1];
                    sums[2 * heads * self_row + heads + head] += slot[1];
                }
            }
        }
        Ok(for_scores)
    }

    fn for_x(&self, slots: &[[f32; 2]], gradient: Table, for_scores: Matrix) -> Result<Tensor> {
        let Self { inputs: Inputs { edges, scores, how, .. }, width, step } = *self;
        let (uses, heads) = (edges.by_source(), how.heads);
        gather_rows_and(
            [edges.source_count, if step == 0 { 1 } else { heads }],
            Table { step: width, columns: width, ..gradient },
            |source, sparse| {
                for head in 0..heads {
                    for used in uses
                        .of(source)
                        .iter()
                        .filter(|used| how.self_loops || used.edge().is_some())
                    {
                        let destination = used.destination();
                        let term = used.edge().unwrap_or(edges.range(destination).end)
                            + usize::from(how.self_loops) * destination;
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
            |first, rows, sparse| {
                if how.by_vectors {
                    sparse.clear();
                    for source in first..first + rows.len() / width {
                        sparse.terms.extend(
                            (0..)
                                .zip(for_scores.row(source).iter().copied())
                                .filter(|term| term.1 != 0.0),
                        );
                        sparse.end_row();
                    }
                    sparse.multiply(scores.table(), rows, width, Mode::Add);
                }
            },
        )
    }
}

/// Whether rows of `columns` values can be scored by vectors.
pub(crate) fn scores_by_vectors(columns: usize) -> bool {
    columns >= MIN_COLUMNS
}

pub(crate) fn attention(
    block: &Block,
    x: &Tensor,
    scores: &Tensor,
    how: &Attention,
) -> Result<Tensor> {
    let work = Work::new(block, x, scores, how);
    let (inputs, columns) = (work.inputs, how.heads * work.width);
    let mut output = allocate(inputs.edges.destinations, columns, Kind::Float)?;
    let pieces = write(&mut output).par_chunks_mut(PIECE * columns).enumerate();
    pieces.for_each_init(Piece::default, |piece, (index, output)| {
        inputs.list(index, piece);
        work.count(piece, 2);
        for group in inputs.groups() {
            inputs.weigh(&group, piece);
            work.sum(group, piece, output);
        }
    });
    Ok(output)
}

/// The gradients of `x`, if `for_input`, and of the scores or their vectors.
pub(crate) fn attention_backward(
    block: &Block,
    gradient: &Tensor,
    [x, scores]: [&Tensor; 2],
    how: &Attention,
    for_input: bool,
) -> Result<(Option<Tensor>, Tensor)> {
    let (work, gradient) = (Work::new(block, x, scores, how), Matrix::of(gradient).table());
    let (inputs, heads, needs_slots) = (work.inputs, how.heads, for_input || !how.by_vectors);
    let stripes = inputs.edges.destinations.div_ceil(STRIPE * PIECE);
    let before =
        |stripe: usize| usize::from(needs_slots) * inputs.terms_before(stripe * STRIPE * PIECE);
    let values = usize::from(how.by_vectors) * 2 * heads * work.width;

    let (mut slots, mut partials) = (
        allocate(before(stripes), 2 * heads, Kind::Float)?,
        allocate(stripes, values, Kind::Float)?,
    );
    let mut rest = (write::<f32>(&mut partials), write::<f32>(&mut slots).as_chunks_mut().0);
    let take = |stripe: usize| {
        let count = (before(stripe + 1) - before(stripe)) * heads;
        (
            rest.0.split_off_mut(..values).unwrap_or_default(),
            rest.1.split_off_mut(..count).unwrap_or_default(),
        )
    };
    let parts = Vec::from_iter((0..stripes).map(take));
    parts.into_par_iter().enumerate().for_each_init(Piece::default, |piece, (index, parts)| {
        work.stripe(index, piece, gradient, parts)
    });

    let slots = read::<f32>(&slots).as_chunks::<2>().0;
    let for_scores = needs_slots.then(|| work.for_scores(slots)).transpose()?;
    let for_x = for_scores
        .as_ref()
        .filter(|_| for_input)
        .map(|for_scores| work.for_x(slots, gradient, Matrix::of(for_scores)));
    Ok((
        for_x.transpose()?,
        match for_scores.filter(|_| !how.by_vectors) {
            Some(for_scores) => for_scores,
            None => sum_parts(read(&partials), 2 * heads, work.width)?,
        },
    ))
}
