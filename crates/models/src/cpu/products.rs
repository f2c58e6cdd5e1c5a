//! A layer's two kinds of product, a tile of rows at a time, skipping zeros where most values are.

use super::gemm::{Left, Packed};
use super::host::Matrix;
use super::nonzeros::Nonzeros;
use super::simd::level;
use super::table::{Mode, Table};
use crate::Result;
use crate::tch::Tensor;

/// Rows per tile: a multiple of every kernel's height, small enough for the second-level cache.
pub(super) const TILE: usize = 96;
/// The rows and columns from which the share of zeros is judged.
const SAMPLED: [usize; 2] = [16, 512];

/// About what share of `matrix` is not zero.
pub(super) fn density(matrix: Matrix) -> f32 {
    let rows = (0..matrix.rows).step_by(matrix.rows.div_ceil(SAMPLED[0]).max(1));
    let columns = matrix.columns.min(SAMPLED[1]);
    let nonzeros = |row: usize| {
        matrix.row(row)[row % (matrix.columns - columns + 1)..][..columns]
            .iter()
            .filter(|&&value| value != 0.0)
            .count()
    };
    rows.clone().map(nonzeros).sum::<usize>() as f32 / (rows.len() * columns).max(1) as f32
}

/// Whether skipping the zeros of a factor `width` wide beats the dense product with one `other` wide.
fn skipping_pays(density: f32, width: usize, other: usize) -> bool {
    width >= 8 && other >= 64 && density < [0.35, 0.35, 0.45][level() as usize]
}

/// Rows that start on cache lines, an odd number of them apart so that they use all the cache's sets.
pub(super) struct Padded {
    values: Vec<f32>,
    start: usize,
    step: usize,
    columns: usize,
}

impl Padded {
    pub fn new(rows: usize, columns: usize) -> Self {
        let step = 16 * (columns.div_ceil(16) | 1);
        let values = vec![0.0; rows * step + 16];
        Self { start: values.as_ptr().align_offset(64).min(16), values, step, columns }
    }

    #[inline(always)]
    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        &mut self.values[self.start + row * self.step..][..self.columns]
    }

    /// All rows, and how far apart they start.
    pub fn rows_mut(&mut self) -> (&mut [f32], usize) {
        (&mut self.values[self.start..], self.step)
    }

    /// Whether `table` lies as one of these does.
    fn is_like(table: Table) -> bool {
        table.step % 32 == 16 && table.values.as_ptr().addr().is_multiple_of(64)
    }

    pub fn table(&self) -> Table<'_> {
        Table { values: &self.values[self.start..], step: self.step, columns: self.columns }
    }
}

/// A small matrix that tiles are multiplied by.
pub(super) enum Factor {
    Dense(Packed),
    ForSparse(Padded),
}

impl Factor {
    /// The `[depth, columns]` matrix whose rows `fill` sets, for tiles of this `density`.
    pub fn new(
        [depth, columns]: [usize; 2],
        density: f32,
        fill: impl Fn(usize, &mut [f32]),
    ) -> Self {
        if skipping_pays(density, depth, columns) {
            let mut padded = Padded::new(depth, columns);
            (0..depth).for_each(|k| fill(k, padded.row_mut(k)));
            return Self::ForSparse(padded);
        }
        let (mut packed, mut row) = (Packed::new(depth, columns), vec![0.0; columns]);
        for k in 0..depth {
            fill(k, &mut row);
            packed.set_row(k, &row);
        }
        Self::Dense(packed)
    }

    /// Sets `output`, whose rows are `step` apart, to `rows` rows of `left` times this.
    pub fn apply<'a>(
        &self,
        left: Table<'a>,
        rows: usize,
        (output, step): (&mut [f32], usize),
        scratch: &mut Nonzeros,
    ) {
        let tile = |left: Table<'a>| Left {
            values: left.values,
            rows,
            row_step: left.step,
            depth_step: 1,
        };
        match self {
            Self::Dense(packed) => packed.multiply(tile(left), left.columns, output, step, false),
            Self::ForSparse(padded) => {
                let most = left.columns.div_ceil(left.columns.div_ceil(TILE));
                for first in (0..left.columns).step_by(most) {
                    let depth = most.min(left.columns - first);
                    let (part, mode) = (
                        tile(left.strip(first, depth)),
                        if first == 0 { Mode::Set } else { Mode::Add },
                    );
                    scratch.multiply(
                        (part, depth),
                        padded.table().below(first),
                        (output, step),
                        mode,
                    );
                }
            }
        }
    }
}

/// How the products of inputs' transposes and gradients are summed into a weight's gradient.
#[derive(Clone, Copy)]
pub(super) struct Outer {
    shape: [usize; 2],
    /// Which of the two has its zeros skipped. If it is the gradient, the sums are transposed.
    skipped: Option<usize>,
}

/// What a thread needs for that.
pub(super) struct OuterScratch(Factor, Nonzeros);

impl Outer {
    /// For a weight of `shape`, and inputs and gradients of these `densities`.
    pub fn new(shape: [usize; 2], densities: [f32; 2]) -> Self {
        let pays = |&side: &usize| skipping_pays(densities[side], shape[side], shape[1 - side]);
        Self {
            shape,
            skipped: (0..2).filter(pays).min_by(|&a, &b| densities[a].total_cmp(&densities[b])),
        }
    }

    pub fn scratch(self) -> OuterScratch {
        let factor = match self.skipped {
            Some(side) => Factor::ForSparse(Padded::new(TILE, self.shape[1 - side])),
            None => Factor::Dense(Packed::new(TILE, self.shape[1])),
        };
        OuterScratch(factor, Nonzeros::default())
    }

    /// Adds to `sums` what the first `rows` rows of an input and a gradient give.
    pub fn add(
        self,
        sides: [Table; 2],
        rows: usize,
        sums: &mut [f32],
        OuterScratch(factor, nonzeros): &mut OuterScratch,
    ) {
        let side = self.skipped.unwrap_or(0);
        let (left, right) = (sides[side], sides[1 - side]);
        let columns =
            Left { values: left.values, rows: left.columns, row_step: 1, depth_step: left.step };
        match factor {
            Factor::Dense(packed) => {
                (0..rows).for_each(|k| packed.set_row(k, right.row(k as u32)));
                packed.multiply(columns, rows, sums, right.columns, true);
            }
            Factor::ForSparse(padded) => {
                let table = if Padded::is_like(right) {
                    right
                } else {
                    (0..rows).for_each(|k| padded.row_mut(k).copy_from_slice(right.row(k as u32)));
                    padded.table()
                };
                nonzeros.multiply((columns, rows), table, (sums, right.columns), Mode::Add);
            }
        }
    }

    /// `sums`, which holds several weights' one after another, as a stack of matrices of their shape.
    pub fn matrices(self, sums: &Tensor) -> Result<Tensor> {
        let [rows, columns] = self.shape.map(|len| len as i64);
        Ok(if self.skipped == Some(1) {
            sums.f_view([-1, columns, rows])?.f_transpose(1, 2)?
        } else {
            sums.f_view([-1, rows, columns])?
        })
    }
}
