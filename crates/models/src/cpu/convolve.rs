//! A linear layer on each destination's own row and the sum of its neighbours', which are never stored.
//!
//! The backward pass sends the output's gradient along the edges first, and then meets the input itself.

use super::aggregate::reduce_rows;
use super::dense::{Rows, dense_of, gradients};
use super::edges::Edges;
use super::factors::Factors;
use super::host::Matrix;
use super::lists::Lists;
use super::simd::vectorised;
use super::source_gradient::SourceGradient;
use super::span::for_spans;
use crate::arguments::Reduce;
use crate::tch::Tensor;
use crate::{Block, Epilogue, Result};

/// Whether that is possible and faster, for the shape of a `weight` of two blocks of rows. The backward products have a row for
/// each source, and the edges carry rows of the output's width.
pub(crate) fn convolving_pays(block: &Block, reduce: &Reduce, weight: &[i64]) -> bool {
    let (&[rows, columns], destinations) = (weight, block.destination_count()) else {
        return false;
    };
    matches!(reduce, Reduce::Mean | Reduce::Sum)
        && rows % 2 == 0
        && (Lists::NARROWEST as i64..=rows / 2).contains(&columns)
        && block.own_rows.is_none()
        && (1..=destinations + destinations / 4).contains(&block.source_count)
}

pub(crate) fn convolve(
    (block, reduce): (&Block, &Reduce),
    [x, weight, bias]: [&Tensor; 3],
    epilogue: &Epilogue,
) -> Result<Tensor> {
    let (edges, x, factors) = (Edges::of(block), Matrix::of(x), Factors::of(reduce));
    let rows = Rows::Made {
        shape: [edges.destinations, 2 * x.columns],
        make: &|part, output| reduce_rows((edges, factors, true), x.table(), part, output),
    };
    dense_of(rows, weight, (Some(bias), None), epilogue)
}

/// The gradients of the input (if `for_input`), the weight and the bias, from the `gradient` before the epilogue.
pub(crate) fn convolve_backward(
    (block, reduce): (&Block, &Reduce),
    [gradient, x, weight]: [&Tensor; 3],
    for_input: bool,
) -> Result<[Option<Tensor>; 3]> {
    let (inputs, outputs) = (x.size()[1], gradient.size()[1]);
    let side_by_side = weight.f_detach()?.f_view([2, inputs, outputs])?.f_transpose(0, 1)?;
    let side_by_side = side_by_side.f_contiguous()?.f_view([inputs, 2 * outputs])?;
    let (own, of_edges) =
        (Matrix::of(gradient), SourceGradient::new(block, gradient, reduce, false));
    let rows = Rows::Made {
        shape: [block.source_count, 2 * own.columns],
        make: &|[first, count], (output, step)| {
            vectorised(
                #[inline(always)]
                || {
                    for (source, row) in (first..first + count).zip(output.chunks_mut(step)) {
                        let own_row = (source < own.rows).then(|| own.row(source));
                        for_spans!(at in own.columns => {
                            at.set(row, own_row.map_or(at.each(|_| 0.0), |own| at.of(own)))
                        });
                    }
                },
            );
            of_edges.rows([first, count], (&mut output[own.columns..], step));
        },
    };
    let (for_x, [for_weight, for_bias]) = gradients(rows, [x, &side_by_side], None, for_input)?;
    let stacked = for_weight.f_reshape([inputs, 2, outputs])?.f_transpose(0, 1)?;
    Ok([
        for_x,
        Some(stacked.f_reshape([2 * inputs, outputs])?),
        Some(for_bias.f_narrow(0, 0, outputs)?),
    ])
}
