//! The product of a few sparse rows and a dense table, with each row's sum held in registers.

use std::array;

use super::lanes::{Lanes, Stored, on_lanes};
use super::meter;
use super::table::{Mode, Table, for_strips};

/// A hub's terms are summed in runs of this many, or rounding would swallow the later ones.
pub(super) const RUN: usize = 1024;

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

    /// Computes the product with `table` into `output`, whose rows are `step` apart.
    pub fn multiply<T: Stored>(
        &self,
        table: Table<T>,
        output: &mut [f32],
        step: usize,
        mode: Mode,
    ) {
        meter::count_of::<T>(self.terms.len() * table.columns, mode == Mode::Gather);
        if table.columns < 8 {
            return self.multiply_narrow(table, output, step, mode);
        }
        for_strips!(L, N, (first, strip) in (table, mode) => {
            self.multiply_strip::<L, T, N>(strip, output.get_mut(first..).unwrap_or_default(), step, mode)
        });
    }

    /// Where in `terms` each row is.
    pub fn rows(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        self.ends.iter().scan(0, |start, &end| Some(std::mem::replace(start, end)..end))
    }

    fn multiply_narrow<T: Stored>(
        &self,
        table: Table<T>,
        output: &mut [f32],
        step: usize,
        mode: Mode,
    ) {
        for (terms, output) in self.rows().zip(output.chunks_mut(step)) {
            for (column, output) in output[..table.columns].iter_mut().enumerate() {
                let products = self.terms[terms.clone()]
                    .iter()
                    .map(|&(row, factor)| f64::from(factor * table.row(row)[column].get()));
                *output =
                    products.sum::<f64>() as f32 + if mode == Mode::Add { *output } else { 0.0 };
            }
        }
    }

    #[inline(always)]
    fn multiply_strip<L: Lanes, T: Stored, const N: usize>(
        &self,
        table: Table<T>,
        output: &mut [f32],
        step: usize,
        mode: Mode,
    ) {
        let ahead = table.rows_ahead::<L, N>();
        for &(first, _) in self.terms.iter().take(if mode == Mode::Gather { ahead } else { 0 }) {
            table.prefetch::<L, N>(first);
        }
        for (mut terms, output) in self.rows().zip(output.chunks_mut(step)) {
            let mut adds = mode == Mode::Add;
            loop {
                let (run, mut sums) =
                    (terms.start..terms.end.min(terms.start + RUN), [L::splat(0.0); N]);
                if mode == Mode::Gather {
                    for (index, term) in (run.start + ahead..).zip(&self.terms[run.clone()]) {
                        if let Some(&(later, _)) = self.terms.get(index) {
                            table.prefetch::<L, N>(later);
                        }
                        table.add_row(&mut sums, *term);
                    }
                } else {
                    for term in &self.terms[run.clone()] {
                        table.add_row(&mut sums, *term);
                    }
                }
                table.put(sums, output, adds);
                (terms.start, adds) = (run.end, true);
                if terms.is_empty() {
                    break;
                }
            }
        }
    }

    /// Sets each term's factor to the dot product of its row of `table`, and its own row of `left`.
    pub fn set_to_dots(&mut self, left: Table, table: Table, mode: Mode) {
        let (columns, mut start) = (table.columns, 0);
        meter::count(self.terms.len() * columns, mode == Mode::Gather);
        on_lanes!(L for columns => for (index, &end) in (0..).zip(&self.ends) {
            let (left, whole) = (left.row(index), columns / L::COUNT * L::COUNT);
            for first in (std::mem::replace(&mut start, end)..end).step_by(6) {
                let count = 6.min(end - first);
                for &(later, _) in self.terms.iter().skip(first + 12).take(if mode == Mode::Gather { count } else { 0 }) {
                    nhop_shm::prefetch(table.values, later as usize * table.step, columns);
                }
                let rows: [&[f32]; 6] = array::from_fn(#[inline(always)] |at| table.row(self.terms[first + at.min(count - 1)].0));
                let mut sums = [L::splat(0.0); 6];
                for column in (0..whole).step_by(L::COUNT) {
                    add_products(&mut sums, rows, column, L::load(&left[column..]));
                }
                if whole < columns && whole > 0 {
                    let (last, is_new) = (columns - L::COUNT, L::last(columns - whole));
                    add_products(&mut sums, rows, last, L::load(&left[last..]).mul_add(is_new, L::splat(0.0)));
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
        for columns in [1, 7, 8, 9, 16, 17, 73, 100, 105, 256, 257] {
            let values = Vec::from_iter((0..100 * (columns + 3)).map(|at| (at % 11) as f32));
            let (table, mut sparse) =
                (Table { values: &values, step: columns + 3, columns }, Sparse::default());
            for row in left.chunks(104).take(99) {
                sparse.terms.extend((0..99).zip(row.iter().copied()).filter(|term| term.1 != 0.0));
                sparse.end_row();
            }
            let mut output = vec![f32::NAN; 99 * columns];
            sparse.multiply(table, &mut output, columns, Mode::Gather);
            sparse.multiply(table, &mut output, columns, Mode::Add);
            for (at, &found) in output.iter().enumerate() {
                let term =
                    |k: usize| left[at / columns * 104 + k] * table.row(k as u32)[at % columns];
                assert_eq!(found, 2.0 * (0..99).map(term).sum::<f32>());
            }
            let narrow = Vec::from_iter(values.iter().map(|value| (value.to_bits() >> 16) as u16));
            let mut outputs = [(); 2].map(|()| vec![f32::NAN; 99 * columns]);
            sparse.multiply(table, &mut outputs[0], columns, Mode::Gather);
            let narrow = Table { values: &narrow, step: table.step, columns };
            sparse.multiply(narrow, &mut outputs[1], columns, Mode::Gather);
            assert_eq!(outputs[0], outputs[1]);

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
