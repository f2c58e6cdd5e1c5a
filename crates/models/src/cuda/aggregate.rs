//! Launches of `aggregate.cu`.

use nhop_cuda::{Grid, args};

use super::group::Groups;
use super::sum::{Activated, Terms};
use super::{Cells, Kernels, indexable, shape};
use crate::arguments::Reduce;
use crate::tch::{Kind, Tensor};
use crate::{Block, Result};

/// The paths along which a block's gradient flows back; see `list_flows`.
pub(crate) struct Flows {
    pub keys: Tensor,
    pub reads: Tensor,
    weights: Option<Tensor>,
}

fn code(reduce: &Reduce) -> u32 {
    match reduce {
        Reduce::Mean | Reduce::Scaled(_) => 0,
        Reduce::MeanWithSelf => 1,
        Reduce::Max => 2,
        Reduce::Sum => 3,
    }
}

/// The norms of the sources, the destinations and the edges.
fn norms(reduce: &Reduce) -> [Option<&Tensor>; 3] {
    reduce.norms().map_or([None; 3], |norms| {
        [norms.sources.as_ref(), Some(&norms.destinations), norms.edges.as_ref()]
    })
}

impl Kernels<'_> {
    /// The result, and for a maximum that is to be differentiated the edge that won each value.
    pub fn aggregate(
        self,
        block: &Block,
        x: &Tensor,
        reduce: &Reduce,
        beside_self: bool,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let (rows, width) = (block.destination_count(), shape(x)?.1);
        let skip = if beside_self { width } else { 0 };
        if !matches!(reduce, Reduce::Max) {
            let [source_norms, _, weights] = norms(reduce);
            let terms = Terms { source_norms, weights, ..Terms::of_block(block, x) };
            return Ok((self.sum_with_own_rows(block, terms, skip, (reduce, None))?, None));
        }
        let (output, cells) =
            (self.allocate(rows, skip + width, self.kind)?, Cells::new(width, &[], &[x]));
        let winners =
            x.requires_grad().then(|| self.allocate(rows, width, Kind::Int)).transpose()?;
        self.launch(
            "aggregate_max",
            cells.grid(rows),
            &[
                &self.block(block),
                &self.matrix(x),
                &cells.args(),
                args![skip as u32, self.optional(winners.as_ref())],
                &self.matrix(&output),
            ],
        )?;
        Ok((output, winners))
    }

    /// `aggregate_sum`.
    pub(super) fn sum_with_own_rows(
        self,
        block: &Block,
        terms: Terms,
        skip: usize,
        (reduce, own_weights): (&Reduce, Option<&Tensor>),
    ) -> Result<Tensor> {
        let sum = self.prepare_sum(terms, None)?;
        let output = self.allocate(terms.rows(), skip + sum.cells.width, self.kind)?;
        let self_arguments = args![
            self.optional(block.own_rows.as_ref()),
            block.source_count as u32,
            skip as u32,
            code(reduce),
            self.optional(norms(reduce)[1]),
            self.optional(own_weights)
        ];
        let grid = sum.cells.grid(terms.rows());
        self.launch("aggregate_sum", grid, &[&sum.args, self_arguments, &self.matrix(&output)])?;
        Ok(output)
    }

    /// The flows of `block`, and those grouped by source.
    pub(super) fn flows(
        self,
        block: &Block,
        reduce: Option<&Reduce>,
        self_flags: [bool; 2],
    ) -> Result<(Flows, Groups)> {
        let sources = indexable("the number of a layer's sources", block.source_count)?;
        let flows = self.list_flows(block, reduce, self_flags)?;
        let groups = self.group(&flows.keys, sources)?;
        Ok((flows, groups))
    }

    /// The flows of `block`, which have weights if `reduce` is given.
    pub fn list_flows(
        self,
        block: &Block,
        reduce: Option<&Reduce>,
        [adds_own, beside_self]: [bool; 2],
    ) -> Result<Flows> {
        let (edges, rows) = (block.sources.numel(), block.destination_count());
        let own_flows = (usize::from(adds_own) + usize::from(beside_self)) * rows;
        let count = indexable("the number of a layer's edges", edges + own_flows)?;
        let flows = Flows {
            keys: self.list(count)?,
            reads: self.list(count)?,
            weights: reduce.map(|_| self.allocate(count, 1, Kind::Float)).transpose()?,
        };
        self.launch(
            "list_flows",
            Grid::threads(count),
            &[
                &self.block(block),
                args![edges as u32, adds_own, beside_self, reduce.map_or(0, code)],
                &reduce.map_or([None; 3], norms).map(|list| self.optional(list).into()),
                &self.pointers([&flows.keys, &flows.reads]),
                args![self.optional(flows.weights.as_ref())],
            ],
        )?;
        Ok(flows)
    }

    /// The gradient of a linear reduction's input, of `kind`. If that input was `activated`, the same pass
    /// takes the gradient back through the activation, and also gives that of its bias.
    pub fn aggregate_backward(
        self,
        block: &Block,
        gradient: &Tensor,
        (reduce, beside_self): (&Reduce, bool),
        kind: Kind,
        activated: Option<Activated>,
    ) -> Result<Vec<Option<Tensor>>> {
        let adds_own = matches!(reduce, Reduce::MeanWithSelf | Reduce::Scaled(_));
        let (flows, by_source) = self.flows(block, Some(reduce), [adds_own, beside_self])?;
        let gradient = halves(gradient, beside_self)?;
        let terms = Terms {
            sources: Some(&flows.reads),
            weights: flows.weights.as_ref(),
            ..Terms::of_groups(&by_source, &gradient)
        };
        let (for_x, for_bias) = self.sum_through(terms, kind, activated)?;
        Ok(vec![Some(for_x), for_bias])
    }

    /// The gradient of a maximum's input, of `kind`.
    pub fn max_backward(
        self,
        block: &Block,
        [gradient, winners]: [&Tensor; 2],
        beside_self: bool,
        kind: Kind,
    ) -> Result<Tensor> {
        let (flows, by_source) = self.flows(block, None, [false, beside_self])?;
        let gradient = halves(gradient, beside_self)?;
        let cells = Cells::new(shape(&gradient)?.1, &[], &[&gradient]);
        let for_x = self.allocate(block.source_count, cells.width, kind)?;
        self.launch(
            "aggregate_max_backward",
            cells.grid(block.source_count),
            &[
                args![self.span(&by_source.offsets), block.source_count as u32],
                &self.pointers([&by_source.order, &flows.reads]),
                args![block.sources.numel() as u32, beside_self, self.span(winners)],
                &self.matrix(&gradient),
                &cells.args(),
                &self.matrix(&for_x),
            ],
        )?;
        Ok(for_x)
    }
}

/// `gradient`, with each half of a row as a row of its own if it is `beside_self`.
fn halves(gradient: &Tensor, beside_self: bool) -> Result<Tensor> {
    let ((rows, columns), parts) = (gradient.size2()?, 1 + i64::from(beside_self));
    Ok(gradient.f_view([rows * parts, columns / parts])?)
}
