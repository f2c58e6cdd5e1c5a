//! A table whose rows are summed in registers, a strip of columns at a time.

use super::lanes::{Lanes, Stored, lanes_for};

/// A table of at most this many values stays in the cache.
const CACHED: usize = 1 << 17;
/// About how many bytes ahead of the sums a table in main memory is prefetched.
const AHEAD: usize = 12_288;

/// Rows of `columns` values that start `step` apart.
#[derive(Clone, Copy)]
pub(super) struct Table<'a, T = f32> {
    pub values: &'a [T],
    pub step: usize,
    pub columns: usize,
}

impl<'a, T: Stored> Table<'a, T> {
    /// How a product with all of it overwrites its output.
    pub fn mode(&self) -> Mode {
        if self.values.len() > CACHED { Mode::Gather } else { Mode::Set }
    }

    /// The rows from `first` on.
    pub fn below(self, first: usize) -> Self {
        Self { values: &self.values[first * self.step..], ..self }
    }

    /// The same rows, from column `first` on and `columns` wide.
    pub fn strip(self, first: usize, columns: usize) -> Self {
        Self { values: self.values.get(first..).unwrap_or_default(), columns, ..self }
    }

    #[inline(always)]
    pub fn row(&self, row: u32) -> &'a [T] {
        &self.values[row as usize * self.step..][..self.columns]
    }

    /// Where one of the `N` vectors of a row starts. The last ends with the row, and so may overlap another.
    #[inline(always)]
    fn start<L: Lanes, const N: usize>(&self, vector: usize) -> usize {
        if vector + 1 < N { L::COUNT * vector } else { self.columns - L::COUNT }
    }

    /// How many rows of `N` vectors ahead to [`prefetch`](Self::prefetch).
    #[inline(always)]
    pub fn rows_ahead<L: Lanes, const N: usize>(&self) -> usize {
        (AHEAD / (size_of::<T>() * L::COUNT * N)).min(48)
    }

    /// Starts loading a row of `N` vectors. Knowing their number, it needs no loop.
    #[inline(always)]
    pub fn prefetch<L: Lanes, const N: usize>(&self, row: u32) {
        let (first, line) = (row as usize * self.step, 64 / size_of::<T>());
        for index in 0..(N * L::COUNT).div_ceil(line) {
            nhop_shm::prefetch(self.values, first + index * line, 1);
        }
        nhop_shm::prefetch(self.values, first + self.columns - 1, 1);
    }

    /// Sets the start of `output` to `sums`, which are of this table's rows, or `adds` them to it.
    #[inline(always)]
    pub fn put<L: Lanes, const N: usize>(&self, mut sums: [L; N], output: &mut [f32], adds: bool) {
        let output = &mut output[..self.columns];
        if adds {
            for (vector, sum) in sums.iter_mut().enumerate() {
                *sum = L::load(&output[self.start::<L, N>(vector)..]).mul_add(L::splat(1.0), *sum);
            }
        }
        for (vector, sum) in sums.into_iter().enumerate() {
            sum.store(&mut output[self.start::<L, N>(vector)..]);
        }
    }

    /// Strips of about equal width, whose sums fit the registers: each one's first column, and its vectors.
    pub fn strips(self, mode: Mode) -> impl Iterator<Item = (usize, usize, Self)> {
        let lanes = lanes_for(self.columns);
        // Sixteen registers leave room for 13 sums. Of wider vectors, fewer keep a strip in the first-level cache.
        let most = match (lanes, mode) {
            (8, _) => 13,
            (_, Mode::Gather) => 16,
            _ => 8,
        };
        let all = self.columns.div_ceil(lanes);
        (1..=all.div_ceil(most)).rev().scan(0, move |done, strips| {
            let (first, vectors) = (lanes * *done, (all - *done).div_ceil(strips));
            *done += vectors;
            Some((first, vectors, self.strip(first, (lanes * vectors).min(self.columns - first))))
        })
    }

    #[inline(always)]
    pub fn add_row<L: Lanes, const N: usize>(&self, sums: &mut [L; N], (row, factor): (u32, f32)) {
        assert!(self.columns >= L::COUNT && self.columns > L::COUNT * (N - 1));
        let (row, factor) = (self.row(row), L::splat(factor));
        for (vector, sum) in sums.iter_mut().enumerate() {
            *sum = T::load::<L>(&row[self.start::<L, N>(vector)..]).mul_add(factor, *sum);
        }
    }
}

/// Evaluates `$work` for each of a table's [strips](Table::strips), with `$count` as its number of `$lanes`.
macro_rules! for_strips {
    ($lanes:ident, $count:ident, ($first:ident, $strip:ident) in ($table:expr, $mode:expr) => $work:expr) => {
        for ($first, vectors, $strip) in $table.strips($mode) {
            for_strips!(@ vectors [1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16] $count => on_lanes!($lanes for $table.columns => $work));
        }
    };
    (@ $vectors:ident [$($width:literal)*] $count:ident => $work:expr) => {
        match $vectors {
            $($width => {
                const $count: usize = $width;
                $work
            })*
            _ => unreachable!("no strip is wider"),
        }
    };
}
pub(super) use for_strips;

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
