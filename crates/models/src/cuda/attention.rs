//! Launches of `attention.cu`.

use nhop_cuda::{Arg, Grid, args};

use super::sum::{Heads, Terms};
use super::{Cells, Kernels, shape};
use crate::arguments::{Attention, Reduce};
use crate::tch::{Kind, Tensor};
use crate::{Block, Result};

/// Up to this degree, one thread takes a whole softmax.
const LONE_DEGREE: usize = 32;
const SOFTMAX_TEAM: usize = 8;
/// The lanes that share a product read one cache line together.
const PRODUCT_TEAM: usize = 8;

/// The block over the rows of the scores.
fn scored<'a>(block: &'a Block, how: &'a Attention) -> &'a Block {
    how.scored.as_ref().map_or(block, |scored| &scored.block)
}

impl Kernels<'_> {
    /// Launches a kernel that takes `ATTENTION_PARAMETERS` and then `rest`.
    fn over_softmaxes(
        self,
        kernel: &'static str,
        (block, scores, how): (&Block, &Tensor, &Attention),
        rest: &[Arg],
    ) -> Result<()> {
        let team = if block.max_degree <= LONE_DEGREE { 1 } else { SOFTMAX_TEAM };
        let layout = args![
            block.sources.numel() as u32,
            self.span(scores),
            how.heads as u32,
            how.self_loops,
            how.slope(),
            how.by_edge,
            team as u32,
            self.optional(how.scored.as_ref().map(|scored| &scored.streams))
        ];
        self.launch(
            kernel,
            Grid::threads(block.destination_count() * how.heads * team),
            &[&self.block(scored(block, how)), layout, &self.mask(how.dropout.as_ref()), rest],
        )
    }

    /// The output, and what the backward pass needs: each softmax's figures, and the flows' weights.
    pub fn attention(
        self,
        block: &Block,
        x: &Tensor,
        scores: &Tensor,
        how: &Attention,
    ) -> Result<(Tensor, [Tensor; 2])> {
        let (rows, edges) = (block.destination_count(), block.sources.numel());
        let softmax = self.allocate(rows, 2 * how.heads, Kind::Float)?;
        let weights = self.allocate(edges + rows, how.heads, Kind::Float)?;
        let results = self.pointers([&softmax, &weights]);
        self.over_softmaxes("attention_weights", (block, scores, how), &results)?;

        let (width, step) = how.slices(shape(x)?.1);
        let heads = Some(Heads { count: how.heads, width, step, are_folded: false });
        let terms = Terms { weights: Some(&weights), heads, ..Terms::of_block(block, x) };
        let of_loops = weights.f_narrow(0, edges as i64, rows as i64)?;
        let output = self.sum_with_own_rows(block, terms, 0, (&Reduce::Sum, Some(&of_loops)))?;
        Ok((output, [softmax, weights]))
    }

    /// The gradients of `x`, if that is wanted, and of `scores`.
    pub fn attention_backward(
        self,
        block: &Block,
        gradient: &Tensor,
        [x, scores, softmax, weights]: [&Tensor; 4],
        how: &Attention,
        for_input: bool,
    ) -> Result<(Option<Tensor>, Tensor)> {
        let (flows, by_source) = self.flows(block, None, [true, false])?;
        let (count, x_width) = (flows.keys.numel(), shape(x)?.1);
        let (width, step) = how.slices(x_width);
        let cells = Cells::new(width, &[x_width], &[x, gradient]);
        let team = 1 << cells.per_row().min(PRODUCT_TEAM).ilog2();
        let products = self.allocate(count, how.heads, Kind::Float)?;
        self.launch(
            "attention_products",
            Grid::threads(count * how.heads * team),
            &[
                args![self.span(&flows.keys), self.span(&flows.reads), count],
                &[block.source_count, how.heads, width, step, team].map(|n| Arg::U32(n as u32)),
                &self.matrix(x),
                args![x_width as u32, cells.vector as u32],
                &self.matrix(gradient),
                args![self.span(&products)],
            ],
        )?;
        let mut by_flow = self.allocate(count, 2 * how.heads, Kind::Float)?;
        if how.by_edge {
            // Nothing is written for padding.
            let _ = by_flow.f_zero_()?;
        }
        let rest = self.pointers([softmax, weights, &products, &by_flow]);
        self.over_softmaxes("attention_backward", (block, scores, how), &rest)?;

        let regrouped =
            how.scored.as_ref().map(|scored| self.flows(&scored.block, None, [true, false]));
        let regrouped = regrouped.transpose()?.map(|(_, by_row)| by_row);
        let by_score = regrouped.as_ref().unwrap_or(&by_source);
        let for_scores = match how.by_edge {
            true => by_flow.f_narrow(1, 0, how.heads as i64)?,
            false => self.sum(Terms::of_groups(by_score, &by_flow), Kind::Float)?,
        };

        let terms = Terms {
            sources: Some(&flows.reads),
            weights: Some(weights),
            heads: Some(Heads { count: how.heads, width, step: width, are_folded: how.whole_rows }),
            ..Terms::of_groups(&by_source, gradient)
        };
        Ok((for_input.then(|| self.sum(terms, x.kind())).transpose()?, for_scores))
    }
}
