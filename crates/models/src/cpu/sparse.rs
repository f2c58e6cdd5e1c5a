//! The product of a few sparse rows and a dense table, with each row's sum held in registers.
//!
//! It gathers neighbours, and it multiplies gradients in which ReLU and dropout have left few values.

use std::array;

use super::lanes::{Lanes, on_best_lanes};
use super::meter;

/// A hub's terms are summed in runs of this many, or rounding would swallow the later ones.
pub(super) const RUN: usize = 1024;
/// The most vectors that are summed at once, which leaves three registers.
const STRIP: usize = 13;
/// About how many values ahead of the sums a table in main memory is prefetched.
const AHEAD: usize = 1536;

/// Rows of `columns` values that start `step` apart.
#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    pub values: &'a [f32],
    pub step: usize,
    pub columns: usize,
}

impl<'a> Table<'a> {
    /// The rows from `first` on.
    pub fn below(self, first: usize) -> Self {
        Self { values: &self.values[first * self.step..], ..self }
    }

    /// The same rows, from column `first` on and `columns` wide.
    pub fn strip(self, first: usize, columns: usize) -> Self {
        Self { values: self.values.get(first..).unwrap_or_default(), columns, ..self }
    }

    #[inline(always)]
    pub fn row(&self, row: u32) -> &'a [f32] {
        &self.values[row as usize * self.step..][..self.columns]
    }

    /// Where one of the `N` vectors of a row starts. The last ends with the row, and so may overlap another.
    #[inline(always)]
    fn start<const N: usize>(&self, vector: usize) -> usize {
        if vector + 1 < N { 8 * vector } else { self.columns - 8 }
    }

    #[inline(always)]
    fn add_row<L: Lanes, const N: usize>(&self, sums: &mut [L; N], (row, factor): (u32, f32)) {
        assert!(self.columns >= 8 && self.columns > 8 * (N - 1));
        let (row, factor) = (self.row(row), L::splat(factor));
        for (vector, sum) in sums.iter_mut().enumerate() {
            *sum = L::load(&row[self.start::<N>(vector)..]).mul_add(factor, *sum);
        }
    }
}

/// Where a table is, and what becomes of the product.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// It is far away and read at random. The product overwrites the output.
    Gather,
    /// It is in the cache. The product overwrites the output.
    Set,
    /// It is in the cache. The product is added to the output.
    Add,
}

/// Sparse rows: for each, some rows of a table and their factors.
#[derive(Default)]
pub(super) struct Sparse {
    ends: Vec<usize>,
    pub terms: Vec<(u32, f32)>,
}

impl Sparse {
    pub fn clear(&mut self) {
        self.ends.clear();
        self.terms.clear();
    }

    /// Ends the row that `terms` were being added to.
    #[inline(always)]
    pub fn end_row(&mut self) {
        self.ends.push(self.terms.len());
    }

    /// Adds a row with a term for each bit of `masks`.
    #[inline(always)]
    fn push_bits<const N: usize>(&mut self, masks: [u64; N], factor: impl Fn(usize) -> f32) {
        for (first, mut mask) in (0..).step_by(64).zip(masks) {
            self.terms.extend((0..mask.count_ones()).map(|_| {
                let index = first + mask.trailing_zeros();
                mask &= mask.wrapping_sub(1);
                (index, factor(index as usize))
            }));
        }
        self.end_row();
    }

    /// Becomes the first `rows` rows of `dense`, which has at most 128 columns.
    pub fn set_to_rows(&mut self, dense: Table, rows: usize) {
        self.clear();
        on_best_lanes!(L => for row in dense.values.chunks(dense.step).take(rows) {
            let mut bytes = [0u8; 16];
            let (eights, rest) = row[..dense.columns].as_chunks::<8>();
            for (byte, eight) in bytes.iter_mut().zip(eights) {
                *byte = L::load(eight).nonzeros();
            }
            for (lane, &value) in rest.iter().enumerate() {
                bytes[eights.len()] |= u8::from(value != 0.0) << lane;
            }
            self.push_bits::<2>(bytemuck::cast(bytes), |column| row[column]);
        });
    }

    /// Becomes the columns of the first `rows` rows of `dense`: at most 128 rows, of at least 8 columns.
    pub fn set_to_columns(&mut self, dense: Table, rows: usize) {
        self.clear();
        on_best_lanes!(L => for done in (0..dense.columns).step_by(8) {
            let first = done.min(dense.columns - 8);
            let (values, mut bytes) = (&dense.values[first..], [0u8; 128]);
            for (row, byte) in bytes[..rows].iter_mut().enumerate() {
                *byte = L::load(&values[row * dense.step..]).nonzeros();
            }
            let words: [u64; 16] = bytemuck::cast(bytes);
            for lane in done - first..8 {
                // The product moves the lowest bit of each byte into the highest byte.
                let bits = words.map(|word| ((word >> lane & 0x0101_0101_0101_0101).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8);
                self.push_bits::<2>(bytemuck::cast(bits), |row| values[row * dense.step + lane]);
            }
        });
    }

    /// Computes the product with `table` into `output`, whose rows are `step` apart.
    pub fn multiply(&self, table: Table, output: &mut [f32], step: usize, mode: Mode) {
        meter::count(self.terms.len() * table.columns, mode == Mode::Gather);
        if table.columns < 8 {
            return self.multiply_narrow(table, output, step, mode);
        }
        let (mut first, mut left) = (0, table.columns.div_ceil(8));
        for strips in (1..=left.div_ceil(STRIP)).rev() {
            let vectors = left.div_ceil(strips);
            let strip = table.strip(first, (8 * vectors).min(table.columns - first));
            let output = output.get_mut(first..).unwrap_or_default();
            macro_rules! by_width {
                ($($width:literal)*) => {
                    match vectors {
                        $($width => on_best_lanes!(L => self.multiply_strip::<L, $width>(strip, output, step, mode)),)*
                        _ => unreachable!("no strip is wider"),
                    }
                };
            }
            by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13);
            (first, left) = (first + 8 * vectors, left - vectors);
        }
    }

    /// Where in `terms` each row is.
    pub fn rows(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        self.ends.iter().scan(0, |start, &end| Some(std::mem::replace(start, end)..end))
    }

    fn multiply_narrow(&self, table: Table, output: &mut [f32], step: usize, mode: Mode) {
        for (terms, output) in self.rows().zip(output.chunks_mut(step)) {
            for (column, output) in output[..table.columns].iter_mut().enumerate() {
                let products = self.terms[terms.clone()]
                    .iter()
                    .map(|&(row, factor)| f64::from(factor * table.row(row)[column]));
                *output =
                    products.sum::<f64>() as f32 + if mode == Mode::Add { *output } else { 0.0 };
            }
        }
    }

    #[inline(always)]
    fn multiply_strip<L: Lanes, const N: usize>(
        &self,
        table: Table,
        output: &mut [f32],
        step: usize,
        mode: Mode,
    ) {
        let start = |vector| table.start::<N>(vector);
        let ahead = (AHEAD / (8 * N)).min(24);
        for (mut terms, output) in self.rows().zip(output.chunks_mut(step)) {
            let (output, mut adds) = (&mut output[..table.columns], mode == Mode::Add);
            loop {
                let (run, mut sums) =
                    (terms.start..terms.end.min(terms.start + RUN), [L::splat(0.0); N]);
                if mode == Mode::Gather {
                    for (index, term) in (run.start + ahead..).zip(&self.terms[run.clone()]) {
                        if let Some(&(later, _)) = self.terms.get(index) {
                            nhop_shm::prefetch(table.values, later as usize * table.step, 8 * N);
                        }
                        table.add_row(&mut sums, *term);
                    }
                } else {
                    for term in &self.terms[run.clone()] {
                        table.add_row(&mut sums, *term);
                    }
                }
                if adds {
                    sums = array::from_fn(
                        #[inline(always)]
                        |vector| {
                            L::load(&output[start(vector)..]).mul_add(L::splat(1.0), sums[vector])
                        },
                    );
                }
                for (vector, sum) in sums.into_iter().enumerate() {
                    sum.store(&mut output[start(vector)..]);
                }
                (terms.start, adds) = (run.end, true);
                if terms.is_empty() {
                    break;
                }
            }
        }
    }

    /// Sets each term's factor to the dot product of its row of `table`, and its own row of `left`.
    pub fn set_to_dots(&mut self, left: Table, table: Table, mode: Mode) {
        let (columns, whole) = (table.columns, table.columns / 8 * 8);
        let mut start = 0;
        meter::count(self.terms.len() * columns, mode == Mode::Gather);
        on_best_lanes!(L => for (index, &end) in (0..).zip(&self.ends) {
            let left = left.row(index);
            for first in (std::mem::replace(&mut start, end)..end).step_by(6) {
                let count = 6.min(end - first);
                for &(later, _) in self.terms.iter().skip(first + 12).take(if mode == Mode::Gather { count } else { 0 }) {
                    nhop_shm::prefetch(table.values, later as usize * table.step, columns);
                }
                let rows: [&[f32]; 6] = array::from_fn(#[inline(always)] |at| table.row(self.terms[first + at.min(count - 1)].0));
                let mut sums = [L::splat(0.0); 6];
                for column in (0..whole).step_by(8) {
                    add_products(&mut sums, rows, column, L::load(&left[column..]));
                }
                if whole < columns && whole > 0 {
                    let is_new = L::load(&[[0.0; 8], [1.0; 8]].as_flattened()[columns - whole..]);
                    add_products(&mut sums, rows, columns - 8, L::load(&left[columns - 8..]).mul_add(is_new, L::splat(0.0)));
                }
                for ((term, sum), row) in self.terms[first..first + count].iter_mut().zip(L::sums(sums)).zip(rows) {
                    term.1 = if whole > 0 { sum } else { left.iter().zip(row).map(|(a, b)| a * b).sum() };
                }
            }
        });
    }
}

#[inline(always)]
fn add_products<L: Lanes>(sums: &mut [L; 6], rows: [&[f32]; 6], column: usize, factor: L) {
    for (sum, row) in sums.iter_mut().zip(rows) {
        *sum = L::load(&row[column..]).mul_add(factor, *sum);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn products_and_dots_are_the_plain_ones_at_any_width() {
        let value = |at: usize| if at % 7 < 4 { 0.0 } else { (at % 5) as f32 - 1.0 };
        let left = Vec::from_iter((0..100 * 104).map(value));
        for columns in [1, 7, 8, 9, 73, 100, 105, 256] {
            let values = Vec::from_iter((0..100 * (columns + 3)).map(|at| (at % 11) as f32));
            let (table, mut sparse) =
                (Table { values: &values, step: columns + 3, columns }, Sparse::default());
            for [row_step, depth_step] in [[104, 1], [1, 104]] {
                let set = if row_step == 1 { Sparse::set_to_columns } else { Sparse::set_to_rows };
                set(&mut sparse, Table { values: &left, step: 104, columns: 99 }, 99);
                let mut output = vec![f32::NAN; 99 * columns];
                sparse.multiply(table, &mut output, columns, Mode::Gather);
                sparse.multiply(table, &mut output, columns, Mode::Add);
                for (at, &found) in output.iter().enumerate() {
                    let term = |k: usize| {
                        left[at / columns * row_step + k * depth_step]
                            * table.row(k as u32)[at % columns]
                    };
                    assert_eq!(found, 2.0 * (0..99).map(term).sum::<f32>());
                }
            }
            sparse.set_to_dots(table, table, Mode::Gather);
            for (destination_row, terms) in (0..).zip(sparse.rows()) {
                for &(row, found) in &sparse.terms[terms] {
                    assert_eq!(
                        found,
                        table
                            .row(destination_row)
                            .iter()
                            .zip(table.row(row))
                            .map(|(a, b)| a * b)
                            .sum::<f32>()
                    );
                }
            }
        }
    }
}
