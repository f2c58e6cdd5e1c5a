//! Messages and scores that depend on each edge. An edge's sum is computed again wherever it is needed.

use rayon::prelude::*;

use super::edges::Edges;
use super::host::{Matrix, allocate, build_rows_and_sums, read, rows_per_piece, write};
use super::simd::{add_scaled, vectorised};
use crate::Result;
use crate::arguments::{EdgeInput, SLOPE};
use crate::tch::{Kind, Tensor};

/// An edge and its destination; or without the edge, that one's self loop.
type Flow = (Option<usize>, usize);

#[derive(Clone, Copy)]
struct Work<'a> {
    edges: Edges<'a>,
    x: Matrix<'a>,
    y: Matrix<'a>,
    /// The edges' features, and their weight.
    features: Option<[Matrix<'a>; 2]>,
    edge_weights: Option<&'a [f32]>,
    attention: Option<Matrix<'a>>,
}

#[inline(always)]
fn leaky(sum: f32) -> f32 {
    if sum > 0.0 { sum } else { SLOPE * sum }
}

impl<'a> Work<'a> {
    fn of(EdgeInput { block, x, y, weight, attention }: EdgeInput<'a>) -> Self {
        Self {
            edges: Edges::of(block),
            x: Matrix::of(x),
            y: Matrix::of(y),
            features: block
                .edge_features
                .as_ref()
                .zip(weight)
                .map(|pair| [pair.0, pair.1].map(Matrix::of)),
            edge_weights: block.edge_weights.as_ref().map(read),
            attention: attention.map(Matrix::of),
        }
    }

    /// The features of `edge` that are not zero.
    #[inline(always)]
    fn features_of(&self, edge: Option<usize>) -> impl Iterator<Item = (usize, f32)> {
        let row =
            self.features.zip(edge).map_or(&[][..], |([features, _], edge)| features.row(edge));
        row.iter().copied().enumerate().filter(|&(_, value)| value != 0.0)
    }

    #[inline(always)]
    fn factor(&self, edge: Option<usize>) -> f32 {
        self.edge_weights.zip(edge).map_or(1.0, |(weights, edge)| weights[edge])
    }

    /// The row of `flow` among the scores.
    #[inline(always)]
    fn position(&self, (edge, destination): Flow) -> usize {
        edge.unwrap_or(self.edges.before(self.edges.destinations) + destination)
    }

    #[inline(always)]
    fn sum(&self, (edge, destination): Flow, sum: &mut [f32]) {
        let source = match edge {
            Some(edge) => self.edges.fetch(self.x, edge),
            None => self.x.row(self.edges.own_row(destination)),
        };
        for ((sum, source), own) in sum.iter_mut().zip(source).zip(self.y.row(destination)) {
            *sum = source + own;
        }
        if let Some([_, weight]) = self.features {
            for (feature, value) in self.features_of(edge) {
                add_scaled(sum, value, weight.row(feature));
            }
        }
    }

    /// Replaces the `sum` of `flow` by its gradient, which follows from that of the output.
    #[inline(always)]
    fn differentiate(&self, flow: Flow, gradient: Matrix, sum: &mut [f32]) {
        let Some(vectors) = self.attention else {
            let factor = self.factor(flow.0);
            for (sum, gradient) in sum.iter_mut().zip(gradient.row(flow.1)) {
                *sum = if *sum > 0.0 { factor * gradient } else { 0.0 };
            }
            return;
        };
        let heads = sum.chunks_exact_mut(vectors.columns).zip(gradient.row(self.position(flow)));
        for (head, (sum, gradient)) in heads.enumerate() {
            for (sum, vector) in sum.iter_mut().zip(vectors.row(head)) {
                *sum = gradient * vector * if *sum > 0.0 { 1.0 } else { SLOPE };
            }
        }
    }

    fn messages(&self) -> Result<Tensor> {
        let [output, _] = build_rows_and_sums(
            [self.edges.destinations, self.x.columns],
            1,
            #[inline(always)]
            |destination, row, _, sum| {
                row.fill(0.0);
                for edge in self.edges.range(destination).map(Some) {
                    self.sum((edge, destination), sum);
                    let factor = self.factor(edge);
                    for (total, &sum) in row.iter_mut().zip(&*sum) {
                        *total += if sum > 0.0 { factor * sum } else { 0.0 };
                    }
                }
            },
        )?;
        Ok(output)
    }

    fn scores(&self, vectors: Matrix) -> Result<Tensor> {
        const LANES: usize = 8;
        let (count, per_piece) =
            (self.edges.before(self.edges.destinations), rows_per_piece(self.x.columns));
        let mut output = allocate(count + self.edges.destinations, vectors.rows, Kind::Float)?;
        let pieces = write::<f32>(&mut output).par_chunks_mut(per_piece * vectors.rows);
        pieces.enumerate().for_each(|(piece, rows)| {
            let (mut sum, first) = (vec![0.0; self.x.columns], piece * per_piece);
            let mut destination = self.edges.destination(first);
            vectorised(
                #[inline(always)]
                || {
                    for (position, scores) in (first..).zip(rows.chunks_exact_mut(vectors.rows)) {
                        while position < count && self.edges.before(destination + 1) <= position {
                            destination += 1;
                        }
                        let self_loop = position.checked_sub(count).map(|row| (None, row));
                        self.sum(self_loop.unwrap_or((Some(position), destination)), &mut sum);
                        for (sum, vector) in sum.iter_mut().zip(vectors.values) {
                            *sum = vector * leaky(*sum);
                        }
                        for (score, terms) in
                            scores.iter_mut().zip(sum.chunks_exact(vectors.columns))
                        {
                            let ((whole, rest), mut lanes) =
                                (terms.as_chunks::<LANES>(), [0.0; LANES]);
                            whole.iter().for_each(|terms| add_scaled(&mut lanes, 1.0, terms));
                            *score = lanes.iter().chain(rest).sum();
                        }
                    }
                },
            );
        });
        Ok(output)
    }
}

/// The messages' sums, or the scores.
pub(crate) fn edge_sums(input: EdgeInput) -> Result<Tensor> {
    let work = Work::of(input);
    work.attention.map_or_else(|| work.messages(), |vectors| work.scores(vectors))
}

/// The gradient of `x`.
pub(crate) fn edge_sources_backward(input: EdgeInput, gradient: &Tensor) -> Result<Tensor> {
    let (work, gradient) = (Work::of(input), Matrix::of(gradient));
    let uses = work.edges.by_source();
    let [for_x, _] = build_rows_and_sums(
        [work.x.rows, work.x.columns],
        1,
        #[inline(always)]
        |source, row, _, sum| {
            row.fill(0.0);
            for used in uses
                .of(source)
                .iter()
                .filter(|used| used.edge().is_some() || work.attention.is_some())
            {
                let flow = (used.edge(), used.destination());
                work.sum(flow, sum);
                work.differentiate(flow, gradient, sum);
                add_scaled(row, 1.0, sum);
            }
        },
    )?;
    Ok(for_x)
}

/// The gradient of `y`; and that of the weight, with the vectors' as a last row.
pub(crate) fn edge_destinations_backward(
    input: EdgeInput,
    gradient: &Tensor,
) -> Result<[Tensor; 2]> {
    let (work, gradient, features) = (Work::of(input), Matrix::of(gradient), input.features());
    build_rows_and_sums(
        [work.y.rows, work.y.columns],
        features + 1,
        #[inline(always)]
        |destination, row, sums, scratch| {
            let (for_weight, for_vectors) = sums.split_at_mut(features * row.len());
            let sum = &mut scratch[..row.len()];
            row.fill(0.0);
            for edge in work.edges.range(destination).map(Some).chain(work.attention.map(|_| None))
            {
                let flow = (edge, destination);
                work.sum(flow, sum);
                if let Some(Matrix { columns, .. }) = work.attention {
                    let heads =
                        for_vectors.chunks_exact_mut(columns).zip(sum.chunks_exact(columns));
                    for ((totals, sum), gradient) in heads.zip(gradient.row(work.position(flow))) {
                        totals
                            .iter_mut()
                            .zip(sum)
                            .for_each(|(total, &sum)| *total += gradient * leaky(sum));
                    }
                }
                work.differentiate(flow, gradient, sum);
                add_scaled(row, 1.0, sum);
                for (feature, value) in work.features_of(edge) {
                    add_scaled(&mut for_weight[feature * sum.len()..], value, sum);
                }
            }
        },
    )
}
