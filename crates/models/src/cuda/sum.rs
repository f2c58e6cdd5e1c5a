//! Launches of `sum.cu`.

use nhop_cuda::{Arg, args};

use super::group::Groups;
use super::{Cells, Kernels, shape, total};
use crate::tch::{Kind, Tensor};
use crate::{Block, Epilogue, Result};

/// `PIECE` in `sum.cu`.
const PIECE: usize = 256;

/// How the heads of attention divide the columns; see `SUM_PARAMETERS`.
#[derive(Clone, Copy)]
pub(super) struct Heads {
    pub count: usize,
    pub width: usize,
    pub step: usize,
    pub are_folded: bool,
}

/// `SUM_PARAMETERS`: for each of some rows, a weighted sum of rows of `x`.
#[derive(Clone, Copy)]
pub(super) struct Terms<'a> {
    pub offsets: &'a Tensor,
    pub order: Option<&'a Tensor>,
    /// Bounds on the positions in the whole list, and in one row.
    pub lengths: [usize; 2],
    pub sources: Option<&'a Tensor>,
    pub source_norms: Option<&'a Tensor>,
    pub weights: Option<&'a Tensor>,
    pub heads: Option<Heads>,
    pub x: &'a Tensor,
}

impl<'a> Terms<'a> {
    /// For each destination, its sources.
    pub fn of_block(block: &'a Block, x: &'a Tensor) -> Self {
        Self {
            offsets: &block.offsets,
            order: None,
            lengths: [block.sources.numel(), block.max_degree],
            sources: Some(&block.sources),
            source_norms: None,
            weights: None,
            heads: None,
            x,
        }
    }

    /// For each key, the rows of its items.
    pub fn of_groups(groups: &'a Groups, x: &'a Tensor) -> Self {
        Self {
            offsets: &groups.offsets,
            order: Some(&groups.order),
            lengths: [groups.order.numel(); 2],
            sources: None,
            source_norms: None,
            weights: None,
            heads: None,
            x,
        }
    }

    pub fn rows(&self) -> usize {
        self.offsets.numel() - 1
    }
}

/// A sum whose hubs have been taken care of.
pub(super) struct Prepared {
    pub cells: Cells,
    pub args: Vec<Arg>,
    _pieces: Option<Tensor>,
}

/// The activation whose output a gradient is of, and whether that of its bias is wanted.
pub(crate) type Activated<'a> = (&'a Tensor, &'a Epilogue, bool);

impl Kernels<'_> {
    /// The kernel that finishes the sum may also read `beside`, which has the result's shape.
    pub(super) fn prepare_sum(self, terms: Terms, beside: Option<&Tensor>) -> Result<Prepared> {
        let x_width = shape(terms.x)?.1;
        let heads =
            terms.heads.unwrap_or(Heads { count: 1, width: x_width, step: 0, are_folded: false });
        let fold = if heads.are_folded { heads.count } else { 1 };
        let matrices = Vec::from_iter([terms.x].into_iter().chain(beside));
        let cells =
            Cells::new(heads.count / fold * heads.width, &[heads.width, x_width], &matrices);
        let count = if terms.lengths[1] < 2 * PIECE { 0 } else { terms.lengths[0] / PIECE };
        let pieces =
            (count > 0).then(|| self.allocate(count, cells.width, Kind::Float)).transpose()?;
        let lists = [terms.order, terms.sources, terms.source_norms, terms.weights];
        let args = [
            &args![self.span(terms.offsets), terms.rows() as u32][..],
            &lists.map(|list| self.optional(list).into()),
            &[heads.count, heads.width, heads.step, fold].map(|count| Arg::U32(count as u32)),
            &self.matrix(terms.x),
            args![x_width as u32],
            &cells.args(),
            args![self.optional(pieces.as_ref())],
        ]
        .concat();
        self.launch("sum_pieces", cells.grid(count), &[&args])?;
        Ok(Prepared { cells, args, _pieces: pieces })
    }

    /// The sums, of `kind`.
    pub(super) fn sum(self, terms: Terms, kind: Kind) -> Result<Tensor> {
        Ok(self.sum_through(terms, kind, None)?.0)
    }

    /// The sums; or if they are the gradient of what was `activated`, that of its input and its bias.
    pub(super) fn sum_through(
        self,
        terms: Terms,
        kind: Kind,
        activated: Option<Activated>,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let (output, none) = (activated.map(|(output, ..)| output), Epilogue::none());
        let (epilogue, with_bias) = activated.map_or((&none, false), |(_, how, bias)| (how, bias));
        let sum = self.prepare_sum(terms, output)?;
        let (rows, width) = (terms.rows(), sum.cells.width);
        let stripes = if with_bias { sum.cells.stripes(rows) } else { rows };
        let result = self.allocate(rows, width, kind)?;
        let for_bias = with_bias.then(|| self.allocate(stripes, width, Kind::Float)).transpose()?;
        self.launch(
            "sum_rows",
            sum.cells.grid(stripes),
            &[
                &sum.args,
                args![stripes, self.optional(output)],
                &self.epilogue(epilogue),
                &self.matrix(&result),
                args![self.optional(for_bias.as_ref())],
            ],
        )?;
        Ok((result, for_bias.as_ref().map(total).transpose()?))
    }

    /// The distinct `ids` below `bound`, padded, and for each the sum over its mentions `i` of
    /// `weights[i]` times row `rows[i]` of `x`. Without `rows`, mention `i` reads row `i`.
    pub fn sum_by_id(
        self,
        (ids, bound): (&Tensor, usize),
        [rows, weights]: [Option<&Tensor>; 2],
        x: &Tensor,
    ) -> Result<(Tensor, Tensor)> {
        let (distinct, groups) = self.group_distinct(ids, bound)?;
        let terms = Terms { sources: rows, weights, ..Terms::of_groups(&groups, x) };
        Ok((distinct, self.sum(terms, Kind::Float)?))
    }
}
