//! Sums of a table's rows, straight from a block's own lists.
//!
//! [`Sparse`](super::sparse::Sparse) takes a factor for each term, and writing those down costs as much as the sums.

use super::lanes::{Lanes, Stored, on_lanes};
use super::meter;
use super::sparse::RUN;
use super::table::{Mode, Table, for_strips};

/// Prefetching pays only in a table of more bytes than this.
const NEAR: usize = 1 << 21;

/// List `i` is `rows[ends[i]..ends[i + 1]]`.
#[derive(Clone, Copy)]
pub(super) struct Lists<'a> {
    pub ends: &'a [u32],
    pub rows: &'a [u32],
}

/// Factors on each list's sum, and on each row of the table. Those left out are 1.
#[derive(Clone, Copy, Default)]
pub(super) struct Weights<'a> {
    pub of_lists: Option<&'a [f32]>,
    pub of_rows: Option<&'a [f32]>,
}

impl Lists<'_> {
    /// The least width of a table.
    pub const NARROWEST: usize = 8;

    /// `count` of the lists, from `first` on.
    pub fn part(self, first: usize, count: usize) -> Self {
        Self { ends: &self.ends[first..=first + count], ..self }
    }

    /// Sets each row of `output` to its list's weighted sum, or `adds` that to it.
    pub fn sum<T: Stored>(
        self,
        table: Table<T>,
        weights: Weights,
        (output, step): (&mut [f32], usize),
        adds: bool,
    ) {
        let terms = (self.ends[self.ends.len() - 1] - self.ends[0]) as usize;
        meter::count_of::<T>(terms * table.columns, table.mode() == Mode::Gather);
        for_strips!(L, N, (first, strip) in (table, table.mode()) => {
            self.sum_strip::<L, T, N>(strip, weights, (&mut output[first..], step), adds)
        });
    }

    #[inline(always)]
    fn sum_strip<L: Lanes, T: Stored, const N: usize>(
        self,
        table: Table<T>,
        Weights { of_lists, of_rows }: Weights,
        (output, step): (&mut [f32], usize),
        adds: bool,
    ) {
        let far = if size_of_val(table.values) > NEAR { self.rows } else { &[] };
        let ahead = table.rows_ahead::<L, N>();
        let later = far.get(ahead..).unwrap_or_default();
        for &row in far.iter().skip(self.ends[0] as usize).take(ahead) {
            table.prefetch::<L, N>(row);
        }
        for (list, ends) in self.ends.windows(2).enumerate() {
            let (mut start, end, mut adds) = (ends[0] as usize, ends[1] as usize, adds);
            let factor = L::splat(of_lists.map_or(1.0, |all| all[list]));
            loop {
                let (run, mut sums) = (&self.rows[start..end.min(start + RUN)], [L::splat(0.0); N]);
                for (at, &row) in (start..).zip(run) {
                    if let Some(&later) = later.get(at) {
                        table.prefetch::<L, N>(later);
                    }
                    table.add_row(&mut sums, (row, of_rows.map_or(1.0, |all| all[row as usize])));
                }
                for sum in &mut sums {
                    *sum = sum.mul_add(factor, L::splat(0.0));
                }
                table.put(sums, &mut output[list * step..], adds);
                (start, adds) = (start + run.len(), true);
                if start == end {
                    break;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_are_the_plain_ones_at_any_width_and_length() {
        let ends = [3, 3, 4, 11, 11 + 2 * RUN as u32 + 5];
        for (count, columns) in [(9, 8), (50, 17), (50, 32), (3000, 257)] {
            let rows = Vec::from_iter((0..ends[4]).map(|at| at * at % count));
            let values = (0..count as usize * (columns + 3)).map(|at| (at % 11) as f32);
            let table = Table { values: &Vec::from_iter(values), step: columns + 3, columns };
            let (lists, factors) = (Lists { ends: &ends, rows: &rows }, [3.0, 0.5, 2.0, 4.0]);
            let mut output = vec![f32::NAN; 4 * columns];
            let weights = Weights { of_lists: Some(&factors), of_rows: Some(&[2.0; 3000]) };
            lists.sum(table, weights, (&mut output, columns), false);
            lists.sum(table, Weights::default(), (&mut output, columns), true);
            for (at, &found) in output.iter().enumerate() {
                let (list, column) = (at / columns, at % columns);
                let rows = &rows[ends[list] as usize..ends[list + 1] as usize];
                let sum = rows.iter().map(|&row| table.row(row)[column]).sum::<f32>();
                assert_eq!(found, (1.0 + 2.0 * factors[list]) * sum);
            }
        }
    }
}
