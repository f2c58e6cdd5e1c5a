//! The operators' kernels for the GPU. Arguments have been checked by [`ops`](crate::ops).
//!
//! Nothing here reads a value back, and no float is added atomically: a backward pass groups the edges
//! by source, and gathers. Only that [grouping](group) can differ between two runs.

mod activate;
mod adam;
mod aggregate;
mod attention;
mod edge_sums;
mod group;
mod layer_norm;
mod log_sum_exp;
mod norm;
mod segments;
mod sum;

use nhop_cuda::{Arg, Grid, Program, Span, args};

pub(crate) use self::norm::Statistics;
pub(crate) use self::segments::{Segments, Tiles};
use crate::epilogue::Dropout;
use crate::tch::{Kind, Tensor};
use crate::{Accelerator, Block, Epilogue, ModelError, Pass, Precision, Result};

/// The operators' kernels.
pub static PROGRAM: Program = Program::new(
    "models",
    &[
        nhop_sampler::cuda::RANDOM_SOURCE,
        include_str!("common.cuh"),
        include_str!("activate.cu"),
        include_str!("sum.cu"),
        include_str!("group.cu"),
        include_str!("aggregate.cu"),
        include_str!("attention.cu"),
        include_str!("edge_sums.cu"),
        include_str!("segments.cu"),
        include_str!("norm.cu"),
        include_str!("layer_norm.cu"),
        include_str!("log_sum_exp.cu"),
        include_str!("adam.cu"),
        include_str!("skip_gram.cu"),
    ],
);

/// `BLOCK` in the prelude.
const BLOCK: usize = 256;
/// About as many threads as the largest GPUs run at once.
const RESIDENT_THREADS: usize = 1 << 18;

/// Launches kernels for one pass. New activations are of `kind`.
#[derive(Clone, Copy)]
pub(crate) struct Kernels<'a> {
    pub gpu: &'a Accelerator,
    pub kind: Kind,
    /// Whether every sum is to be added up in the same order each time.
    pub is_deterministic: bool,
}

impl Pass {
    /// The kernels of a pass on a GPU.
    pub(crate) fn kernels(&self) -> Option<Kernels<'_>> {
        let kind = if self.precision == Precision::Bf16 { Kind::BFloat16 } else { Kind::Float };
        let is_deterministic = self.is_deterministic || !self.is_training();
        self.gpu.as_ref().map(|gpu| Kernels { gpu, kind, is_deterministic })
    }
}

fn is_bf16(tensor: &Tensor) -> bool {
    tensor.kind() == Kind::BFloat16
}

fn shape(matrix: &Tensor) -> Result<(usize, usize)> {
    Ok(matrix.size2().map(|(rows, columns)| (rows as usize, columns as usize))?)
}

/// `count`, if lists of that length can be indexed by `i32`.
fn indexable(what: &'static str, count: usize) -> Result<usize> {
    if count < i32::MAX as usize {
        return Ok(count);
    }
    Err(ModelError::mismatch(what, count, "below 2^31; lower --batch-size or --fanouts"))
}

/// How a kernel's threads divide the columns of a matrix: see `common.cuh`.
#[derive(Clone, Copy)]
struct Cells {
    width: usize,
    vector: usize,
}

impl Cells {
    /// The widest cells that keep every access to `matrices` aligned, in rows of `width` columns and
    /// at multiples of `strides`. The first matrix is the one that is read most.
    fn new(width: usize, strides: &[usize], matrices: &[&Tensor]) -> Self {
        let is_aligned = |&vector: &usize| {
            let starts_aligned = |matrix: &&Tensor| {
                matrix.data_ptr().addr().is_multiple_of(vector * matrix.kind().elt_size_in_bytes())
            };
            strides.iter().chain([&width]).all(|stride| stride.is_multiple_of(vector))
                && matrices.iter().all(starts_aligned)
        };
        let vector = [8, 4].into_iter().skip(usize::from(!is_bf16(matrices[0]))).find(is_aligned);
        Self { width, vector: vector.unwrap_or(1) }
    }

    fn per_row(self) -> usize {
        self.width / self.vector
    }

    fn grid(self, rows: usize) -> Grid {
        let down = BLOCK / self.per_row().min(BLOCK);
        Grid::blocks(rows.div_ceil(down) * self.per_row().div_ceil(BLOCK))
    }

    /// The stripes in which to sum `rows` rows: enough to fill the GPU, and few to add up afterwards.
    fn stripes(self, rows: usize) -> usize {
        rows.div_ceil(4).clamp(1, RESIDENT_THREADS.div_ceil(self.per_row()))
    }

    fn args(self) -> [Arg; 2] {
        *args![self.width as u32, self.vector as u32]
    }
}

impl Kernels<'_> {
    fn launch(self, kernel: &'static str, grid: Grid, args: &[&[Arg]]) -> Result<()> {
        // SAFETY: `ops` has checked the shapes and `Block` the indices, and the callers in this
        // module size the outputs. libtorch reuses a tensor's memory only in this stream's order.
        Ok(unsafe { self.gpu.stream()?.launch(&PROGRAM, kernel, grid, &args.concat()) }?)
    }

    fn span(self, tensor: &Tensor) -> Span {
        self.gpu.span(tensor)
    }

    fn optional(self, tensor: Option<&Tensor>) -> Span {
        tensor.map(|tensor| self.span(tensor)).unwrap_or_default()
    }

    /// A pointer for each of `tensors`.
    fn pointers<const N: usize>(self, tensors: [&Tensor; N]) -> [Arg; N] {
        tensors.map(|tensor| self.span(tensor).into())
    }

    /// A pointer and its bf16 flag.
    fn matrix(self, tensor: &Tensor) -> [Arg; 2] {
        *args![self.span(tensor), is_bf16(tensor)]
    }

    /// `BLOCK_PARAMETERS`.
    fn block(self, block: &Block) -> [Arg; 5] {
        *args![
            self.span(&block.offsets),
            self.span(&block.sources),
            self.optional(block.own_rows.as_ref()),
            block.destination_count() as u32,
            block.source_count as u32
        ]
    }

    /// `MASK_PARAMETERS`.
    fn mask(self, dropout: Option<&Dropout>) -> [Arg; 6] {
        match dropout {
            Some(Dropout { key, purpose, stream, nodes, threshold, scale }) => *args![
                self.span(key),
                *purpose as u32,
                *stream,
                self.optional(nodes.as_ref()),
                *threshold,
                *scale
            ],
            None => *args![None, 0u32, 0u32, None, 0u32, 1.0],
        }
    }

    /// `EPILOGUE_PARAMETERS`.
    fn epilogue(self, epilogue: &Epilogue) -> Vec<Arg> {
        [&args![epilogue.activation as u32][..], &self.mask(epilogue.dropout.as_ref())].concat()
    }

    fn allocate(self, rows: usize, columns: usize, kind: Kind) -> Result<Tensor> {
        Ok(Tensor::f_empty([rows as i64, columns as i64], (kind, self.gpu.device()))?)
    }

    /// Room for `len` indices.
    fn list(self, len: usize) -> Result<Tensor> {
        Ok(Tensor::f_empty([len as i64], (Kind::Int, self.gpu.device()))?)
    }

    /// The indices below `len`.
    fn numbers(self, len: usize) -> Result<Tensor> {
        Ok(Tensor::f_arange(len as i64, (Kind::Int, self.gpu.device()))?)
    }
}

/// The sum of the stripes that a kernel has left.
fn total(stripes: &Tensor) -> Result<Tensor> {
    Ok(stripes.f_sum_dim_intlist(0, false, Kind::Float)?)
}
