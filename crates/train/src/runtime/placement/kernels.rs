//! The kernels that read features, and what all of them are told.

use std::ops::Range;

use nhop_cuda::{Arg, Program, Span, args};
use nhop_sampler::cuda::{GpuTimeline, RANDOM_SOURCE};

/// The loader's kernels.
pub static PROGRAM: Program = Program::new(
    "loader",
    &[
        include_str!("gather.cu"),
        GpuTimeline::SOURCE,
        include_str!("../../data/past/context.cu"),
        RANDOM_SOURCE,
        include_str!("../../data/links/draw.cu"),
    ],
);

/// `TABLE_PARAMETERS`.
pub(super) fn table_arguments(nodes: Span, table: &Range<usize>) -> [Arg; 4] {
    *args![nodes, nodes.bytes() / size_of::<u32>(), table.start as u32, table.len() as u32]
}
