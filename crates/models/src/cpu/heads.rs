//! Dot products and weighted sums for four attention heads at once, which share each load of a row.

use super::lanes::{Lanes, on_lanes};
use super::simd::add_scaled;
use super::sparse::RUN;
use super::table::{Mode, Table};

/// A value for each of four heads.
pub(super) type Quad = [f32; 4];
/// The narrowest table that these kernels take.
pub(super) const MIN_COLUMNS: usize = 8;
/// How many rows ahead a table in main memory is prefetched.
const AHEAD: usize = 24;

/// Sets `dots` to the products of each of `vectors` with the rows of `table` that `terms` name.
pub(super) fn dots(
    table: Table,
    terms: &[(u32, f32)],
    vectors: [&[f32]; 4],
    dots: &mut [Quad],
    mode: Mode,
) {
    let columns = table.columns;
    for &(first, _) in terms.iter().take(if mode == Mode::Gather { AHEAD } else { 0 }) {
        nhop_shm::prefetch(table.values, first as usize * table.step, columns);
    }
    on_lanes!(L for columns => {
        // The last vector of a row, less the columns that whole ones have covered.
        let (whole, last_start, is_new) = (columns / L::COUNT, columns - L::COUNT, L::last(columns % L::COUNT));
        // Plain loops, because `map` on an array may not be inlined.
        let (mut ends, mut parts) = ([is_new; 4], [&[][..]; 4]);
        for head in 0..4 {
            ends[head] = L::load(&vectors[head][last_start..]).mul_add(is_new, L::splat(0.0));
            parts[head] = vectors[head].as_chunks::<{ L::COUNT }>().0;
        }
        let vectors = [&parts[0][..whole], &parts[1][..whole], &parts[2][..whole], &parts[3][..whole]];
        for (first, dots) in (0..).step_by(3).zip(dots.chunks_mut(3)) {
            if mode == Mode::Gather {
                for &(later, _) in terms.iter().skip(first + AHEAD).take(3) {
                    nhop_shm::prefetch(table.values, later as usize * table.step, columns);
                }
            }
            let (remaining, last) = (&terms[first..], dots.len() - 1);
            let rows = [table.row(remaining[0].0), table.row(remaining[last.min(1)].0), table.row(remaining[last].0)];
            let mut parts = [&[][..]; 3];
            for row in 0..3 {
                parts[row] = rows[row].as_chunks::<{ L::COUNT }>().0;
            }
            let [a, b, c] = [&parts[0][..whole], &parts[1][..whole], &parts[2][..whole]];
            let mut sums = [[L::splat(0.0); 4]; 3];
            for at in 0..whole {
                let values = [L::load(&a[at]), L::load(&b[at]), L::load(&c[at])];
                for head in 0..4 {
                    let factor = L::load(&vectors[head][at]);
                    for row in 0..3 {
                        sums[row][head] = values[row].mul_add(factor, sums[row][head]);
                    }
                }
            }
            if !columns.is_multiple_of(L::COUNT) {
                for row in 0..3 {
                    let values = L::load(&rows[row][last_start..]);
                    for head in 0..4 {
                        sums[row][head] = values.mul_add(ends[head], sums[row][head]);
                    }
                }
            }
            let found = [L::four_sums(sums[0]), L::four_sums(sums[1]), L::four_sums(sums[2])];
            (dots[0], dots[last.min(1)], dots[last]) = (found[0], found[1], found[2]);
        }
    });
}

/// Sets the rows of `output`, one for each of up to four heads, to the sums of the rows that `terms` name,
/// times that head's `factors`.
pub(super) fn sums(table: Table, terms: &[(u32, f32)], factors: &[Quad], output: &mut [f32]) {
    let run = |first: usize, output: &mut [f32]| {
        let (terms, factors) = (&terms[first..terms.len().min(first + RUN)], &factors[first..]);
        on_lanes!(L for table.columns => sum_run::<L>(table, terms, factors, output));
    };
    run(0, output);
    for first in (RUN..terms.len()).step_by(RUN) {
        let mut more = vec![0.0; output.len()];
        run(first, &mut more);
        add_scaled(output, 1.0, &more);
    }
}

#[inline(always)]
fn sum_run<L: Lanes>(table: Table, terms: &[(u32, f32)], factors: &[Quad], output: &mut [f32]) {
    let (columns, mut first) = (table.columns, 0);
    // Twice the lanes come with twice the registers.
    while L::COUNT > 8 && first + 4 * L::COUNT <= columns {
        sum_strip::<L, 4>(table, first, terms, factors, output);
        first += 4 * L::COUNT;
    }
    while first + 3 * L::COUNT <= columns {
        sum_strip::<L, 3>(table, first, terms, factors, output);
        first += 3 * L::COUNT;
    }
    if first + 2 * L::COUNT <= columns {
        sum_strip::<L, 2>(table, first, terms, factors, output);
        first += 2 * L::COUNT;
    }
    // The last ends with the row, and so may repeat some columns.
    for first in (first..columns).step_by(L::COUNT) {
        sum_strip::<L, 1>(table, first.min(columns - L::COUNT), terms, factors, output);
    }
}

/// Sums `N` vectors of columns, from `first` on.
#[inline(always)]
fn sum_strip<L: Lanes, const N: usize>(
    table: Table,
    first: usize,
    terms: &[(u32, f32)],
    factors: &[Quad],
    output: &mut [f32],
) {
    let mut sums = [[L::splat(0.0); N]; 4];
    for (&(row, _), factors) in terms.iter().zip(factors) {
        let row = &table.values[row as usize * table.step + first..][..L::COUNT * N];
        let mut values = [L::splat(0.0); N];
        for vector in 0..N {
            values[vector] = L::load(&row[L::COUNT * vector..]);
        }
        for head in 0..4 {
            let factor = L::splat(factors[head]);
            for vector in 0..N {
                sums[head][vector] = values[vector].mul_add(factor, sums[head][vector]);
            }
        }
    }
    for (head, sums) in sums.into_iter().enumerate() {
        if let Some(row) = output
            .get_mut(head * table.columns + first..)
            .and_then(|rest| rest.get_mut(..L::COUNT * N))
        {
            for (vector, sum) in sums.into_iter().enumerate() {
                sum.store(&mut row[L::COUNT * vector..]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dots_and_sums_are_the_plain_ones_at_any_width() {
        for (columns, count) in [(8, 0), (9, 1), (23, 4), (41, 11), (48, 2), (100, 2 * RUN + 3)] {
            let values = Vec::from_iter((0..9 * columns).map(|at| (at % 11) as f32 - 4.0));
            let table = Table { values: &values, step: columns, columns };
            let terms = Vec::from_iter((0..count as u32).map(|term| (term * 5 % 9, 0.0)));
            let mut found = vec![[f32::NAN; 4]; count];
            dots(table, &terms, [0, 1, 2, 3].map(|row| table.row(row)), &mut found, Mode::Gather);
            let dot = |a, b| table.row(a).iter().zip(table.row(b)).map(|(a, b)| a * b).sum::<f32>();
            assert!(
                terms
                    .iter()
                    .zip(&found)
                    .all(|(term, found)| *found == [0, 1, 2, 3].map(|row| dot(term.0, row)))
            );

            let mut output = vec![f32::NAN; 3 * columns];
            sums(table, &terms, &found, &mut output);
            for (at, &sum) in output.iter().enumerate() {
                let products = terms.iter().zip(&found).map(|(term, head_weights)| {
                    head_weights[at / columns] * table.row(term.0)[at % columns]
                });
                assert_eq!(sum, products.sum::<f32>());
            }
        }
    }
}
