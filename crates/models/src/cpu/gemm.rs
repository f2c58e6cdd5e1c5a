//! The inner loops of the matrix product.
//!
//! A layer's products are tall and thin, so the small factor is packed once and the tall one is
//! read where it lies. Owning the loops lets the callers epilogue each tile while it is in the cache,
//! and makes every output row independent of the rows around it.

use std::array;

use super::meter;
use super::simd::{Level, level};

/// The left factor: element `(row, k)` is `values[row * row_step + k * depth_step]`.
#[derive(Clone, Copy)]
pub(super) struct Left<'a> {
    pub values: &'a [f32],
    pub rows: usize,
    pub row_step: usize,
    pub depth_step: usize,
}

/// Computes a tile of at most `rows` by exactly `columns` values in registers.
#[derive(Clone, Copy)]
struct Kernel {
    rows: usize,
    columns: usize,
    tile: unsafe fn(Left, &[f32], Output),
}

/// Where a tile goes: the first `columns` of each row, `step` apart, added to or overwritten.
struct Output<'a> {
    values: &'a mut [f32],
    step: usize,
    columns: usize,
    add: bool,
}

/// Defines a tile function of `$rows` rows by `$vectors` vectors of `$lanes`.
macro_rules! tile {
    ($(#[$attribute:meta])* $name:ident, [$rows:literal, $vectors:literal], $lanes:literal, $vector:ty, $splat:expr, $fma:expr) => {
        /// # Safety
        /// The CPU must have the instructions that the function is compiled for.
        $(#[$attribute])*
        unsafe fn $name(left: Left, panel: &[f32], output: Output) {
            let (panel, _) = panel.as_chunks::<{ $vectors * $lanes }>();
            let last = (left.rows - 1) * left.row_step + (panel.len() - 1) * left.depth_step;
            assert!(last < left.values.len());
            // Rows past the end repeat the last one, and are not stored.
            let starts: [usize; $rows] = array::from_fn(|row| row.min(left.rows - 1) * left.row_step);
            let mut sums: [[$vector; $vectors]; $rows] = [[$splat(0.0); $vectors]; $rows];
            let mut column = left.values.as_ptr();
            for right in panel {
                let right: [$vector; $vectors] = bytemuck::cast(*right);
                for row in 0..$rows {
                    // SAFETY: the index is at most `last`, which was checked above.
                    let factor = $splat(unsafe { *column.add(starts[row]) });
                    for vector in 0..$vectors {
                        sums[row][vector] = $fma(factor, right[vector], sums[row][vector]);
                    }
                }
                column = column.wrapping_add(left.depth_step);
            }
            let sums: [[f32; $vectors * $lanes]; $rows] = bytemuck::cast(sums);
            output.store(&sums[..left.rows]);
        }
    };
}

impl Output<'_> {
    #[inline(always)]
    fn store<const N: usize>(self, sums: &[[f32; N]]) {
        for (row, sums) in sums.iter().enumerate() {
            let target = &mut self.values[row * self.step..][..self.columns];
            let put = |(target, sum): (&mut f32, &f32)| {
                *target = if self.add { *target + sum } else { *sum }
            };
            // A whole tile has a fixed length, which unrolls.
            match <&mut [f32; N]>::try_from(&mut *target) {
                Ok(whole) => whole.iter_mut().zip(sums).for_each(put),
                Err(_) => target.iter_mut().zip(sums).for_each(put),
            }
        }
    }
}

#[inline(always)]
fn multiply_add<const N: usize>(a: [f32; N], b: [f32; N], sum: [f32; N]) -> [f32; N] {
    array::from_fn(|lane| a[lane] * b[lane] + sum[lane])
}

tile!(portable, [4, 2], 4, [f32; 4], |value| [value; 4], multiply_add);

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Kernel, Left, Output, array};

    tile! { #[target_feature(enable = "avx2,fma")] avx2, [6, 2], 8, __m256, _mm256_set1_ps, _mm256_fmadd_ps }
    tile! { #[target_feature(enable = "avx512f")] four, [6, 4], 16, __m512, _mm512_set1_ps, _mm512_fmadd_ps }
    tile! { #[target_feature(enable = "avx512f")] three, [8, 3], 16, __m512, _mm512_set1_ps, _mm512_fmadd_ps }
    tile! { #[target_feature(enable = "avx512f")] two, [12, 2], 16, __m512, _mm512_set1_ps, _mm512_fmadd_ps }

    pub(super) const AVX2: [Kernel; 1] = [Kernel { rows: 6, columns: 16, tile: avx2 }];
    pub(super) const AVX512: [Kernel; 3] = [
        Kernel { rows: 6, columns: 64, tile: four },
        Kernel { rows: 8, columns: 48, tile: three },
        Kernel { rows: 12, columns: 32, tile: two },
    ];
}

impl Kernel {
    const PORTABLE: Self = Self { rows: 4, columns: 8, tile: portable };

    /// Those of this CPU's best instructions, from the widest. All give the same bits.
    fn all() -> &'static [Self] {
        match level() {
            Level::Portable => &[Self::PORTABLE],
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => &x86::AVX2,
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => &x86::AVX512,
        }
    }
}

/// The right factor, cut into panels as wide as the kernel's tile, each of them row-major.
pub(super) struct Packed {
    kernel: Kernel,
    values: Vec<f32>,
    /// Where the first panel starts, so that no vector straddles two cache lines.
    start: usize,
    depth: usize,
    columns: usize,
}

impl Packed {
    /// Room for a `[depth, columns]` matrix.
    pub fn new(depth: usize, columns: usize) -> Self {
        let least_padded =
            Kernel::all().iter().min_by_key(|kernel| columns.next_multiple_of(kernel.columns));
        Self::with_kernel(*least_padded.unwrap_or(&Kernel::PORTABLE), depth, columns)
    }

    fn with_kernel(kernel: Kernel, depth: usize, columns: usize) -> Self {
        let values = vec![0.0; depth * columns.next_multiple_of(kernel.columns) + 16];
        Self { kernel, start: values.as_ptr().align_offset(64).min(16), values, depth, columns }
    }

    /// Sets row `k`.
    #[inline(always)]
    pub fn set_row(&mut self, k: usize, row: &[f32]) {
        let width = self.kernel.columns;
        for (panel, part) in row.chunks(width).enumerate() {
            let target =
                &mut self.values[self.start + (panel * self.depth + k) * width..][..part.len()];
            match (target.as_chunks_mut::<8>(), part.as_chunks::<8>()) {
                ((target, []), (part, [])) => {
                    target.iter_mut().zip(part).for_each(|(to, from)| *to = *from)
                }
                _ => target.copy_from_slice(part),
            }
        }
    }

    /// Sets, or with `add` adds to, `output` the product of `left` and the first `depth` rows. The
    /// rows of `output` are `step` apart.
    pub fn multiply(&self, left: Left, depth: usize, output: &mut [f32], step: usize, add: bool) {
        let Kernel { rows: tile_rows, columns: width, tile } = self.kernel;
        meter::count(left.rows * depth * self.columns, false);
        for first_column in (0..self.columns).step_by(width) {
            let panel = &self.values[self.start + first_column * self.depth..][..depth * width];
            for first_row in (0..left.rows).step_by(tile_rows) {
                let rows = tile_rows.min(left.rows - first_row);
                let left = Left { values: &left.values[first_row * left.row_step..], rows, ..left };
                // The first panel brings the left factor into the cache.
                if first_column == 0 && left.depth_step == 1 {
                    for row in tile_rows..2 * tile_rows {
                        nhop_shm::prefetch(left.values, row * left.row_step, depth.min(256));
                    }
                }
                let output = Output {
                    values: &mut output[first_row * step + first_column..],
                    step,
                    columns: width.min(self.columns - first_column),
                    add,
                };
                // SAFETY: `Kernel::all` gives only kernels whose instructions this CPU has.
                unsafe { tile(left, panel, output) };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    tile!(shaped_as_avx512, [6, 4], 16, [f32; 16], |value| [value; 16], multiply_add);

    #[test]
    fn every_tile_shape_gives_the_plain_product() {
        let widest = Kernel { rows: 6, columns: 64, tile: shaped_as_avx512 };
        for &kernel in Kernel::all().iter().chain(&[Kernel::PORTABLE, widest]) {
            for (rows, depth, columns) in [(1, 1, 1), (13, 7, 47), (24, 33, 192)] {
                let a: Vec<_> = (0..rows * depth).map(|i| (i % 11) as f32 - 5.0).collect();
                let b: Vec<_> = (0..depth * columns).map(|i| (i % 7) as f32 - 2.0).collect();
                let mut packed = Packed::with_kernel(kernel, depth + 2, columns);
                b.chunks(columns).enumerate().for_each(|(k, row)| packed.set_row(k, row));
                for (row_step, depth_step) in [(depth, 1), (1, rows)] {
                    let left = Left { values: &a, rows, row_step, depth_step };
                    let mut output = vec![f32::NAN; rows * columns];
                    packed.multiply(left, depth, &mut output, columns, false);
                    packed.multiply(left, depth, &mut output, columns, true);
                    for (index, &found) in output.iter().enumerate() {
                        let term = |k| {
                            a[index / columns * row_step + k * depth_step]
                                * b[k * columns + index % columns]
                        };
                        assert_eq!(found, 2.0 * (0..depth).map(term).sum::<f32>());
                    }
                }
            }
        }
    }
}
