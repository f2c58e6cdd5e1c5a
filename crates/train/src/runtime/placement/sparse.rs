//! Sparse rows of features on a GPU.

use std::ops::Range;
use std::sync::Arc;

use nhop_cuda::{Arg, Buffer, Grid, Span, Stream, args};
use nhop_graph::Features;
use nhop_models::{Accelerator, Block};
use nhop_torch::tch::{Kind, Tensor};

use super::PROGRAM;
use super::kernels::table_arguments;
use crate::Result;

/// The values of one type's nodes that are not zero, in compressed rows on the device.
#[derive(Clone, Debug)]
pub(crate) struct SparseTable {
    nodes: Range<usize>,
    width: usize,
    offsets: Buffer,
    columns: Buffer,
    values: Buffer,
}

impl SparseTable {
    /// The `features` of `nodes`, with each column where `place` puts it among `width`, or left out. Also sets
    /// the number of values in each row.
    pub fn upload(
        stream: &Stream,
        (features, nodes): (&Features, Range<usize>),
        (width, place): (usize, impl Fn(u32) -> Option<u32>),
        mut set_length: impl FnMut(usize, u32),
    ) -> Result<Self> {
        let (mut offsets, mut columns, mut values, mut row) =
            (vec![0u64], Vec::new(), Vec::new(), Vec::new());
        for (index, node) in nodes.clone().enumerate() {
            row.clear();
            features.for_nonzeros(index, |column, value| {
                row.extend(place(column).map(|at| (at, value)))
            })?;
            row.sort_by_key(|entry| entry.0);
            for repeats in row.chunk_by(|a, b| a.0 == b.0) {
                columns.push(repeats[0].0);
                values.push(repeats.iter().map(|entry| entry.1).sum::<f32>());
            }
            set_length(node, (columns.len() as u64 - offsets[index]) as u32);
            offsets.push(columns.len() as u64);
        }
        let (offsets, columns) = (stream.upload(&offsets)?, stream.upload(&columns)?);
        Ok(Self { nodes, width, offsets, columns, values: stream.upload(&values)? })
    }

    /// `SPARSE_PARAMETERS`.
    pub(super) fn arguments(&self) -> [Arg; 3] {
        [&self.offsets, &self.columns, &self.values].map(|list| list.span().into())
    }

    /// A block from the columns to `nodes`, and the value of each of its edges. Other types' nodes have none.
    ///
    /// # Safety
    /// `nodes` must be an `i32` vector of nodes and padding, whose rows together have at most `room` values.
    pub unsafe fn rows(
        &self,
        gpu: &Accelerator,
        nodes: &Tensor,
        room: usize,
    ) -> Result<(Block, Tensor)> {
        let (stream, rows) = (gpu.stream()?, nodes.numel());
        let list = |len: usize, kind| Tensor::f_empty([len as i64], (kind, gpu.device()));
        let (table, lengths) =
            (table_arguments(gpu.span(nodes), &self.nodes), list(rows + 1, Kind::Int)?);
        let (columns, values) = (list(room, Kind::Int)?, list(room, Kind::Float)?);
        // SAFETY: the lists have the lengths that the kernels need, by the caller's promise for the last two, and
        // they make a block whose sources are columns.
        unsafe {
            let args = [&table[..], args![self.offsets.span(), gpu.span(&lengths)]].concat();
            stream.launch(&PROGRAM, "measure_sparse_rows", Grid::threads(rows + 1), &args)?;
            let starts = lengths.f_cumsum(0, Kind::Int)?;
            let results = args![gpu.span(&starts), gpu.span(&columns), gpu.span(&values)];
            let args = [&table[..], &self.arguments(), results].concat();
            stream.launch(&PROGRAM, "list_sparse_rows", Grid::warps(rows), &args)?;
            Ok((
                Block::from_tensors([starts, columns, nodes.shallow_clone()], self.width, None),
                values,
            ))
        }
    }
}

/// How many values each node has in the [`SparseTable`]s that a step lists.
#[derive(Clone, Debug)]
pub(crate) struct Nonzeros {
    host: Arc<[u32]>,
    device: Buffer,
}

impl Nonzeros {
    pub fn upload(stream: &Stream, lengths: Vec<u32>) -> Result<Self> {
        Ok(Self { device: stream.upload(&lengths)?, host: lengths.into() })
    }

    pub fn of_nodes(&self) -> &[u32] {
        &self.host
    }

    /// Queues adding the values of `nodes` to `total`.
    ///
    /// # Safety
    /// `nodes` must hold nodes of the graph and padding, and `total` a `u32`, until the work has run.
    pub unsafe fn count(&self, stream: &Stream, nodes: Span, total: Span) -> Result<()> {
        let rows = nodes.bytes() / size_of::<u32>();
        let args = args![nodes, rows, self.device.span(), total];
        // SAFETY: there is a length for every node, and the caller vouches for the rest.
        Ok(unsafe {
            stream.launch(&PROGRAM, "count_nonzeros", Grid::threads(rows.div_ceil(8)), args)
        }?)
    }
}
