//! The product of a tile that is mostly zeros, as ReLU and dropout leave one, and a table in the cache.

use super::gemm::Left;
use super::lanes::{Lanes, on_lanes};
use super::meter;
use super::table::{Mode, Table, for_strips};

/// For each row of a left factor, a bit for each value that is not zero.
#[derive(Default)]
pub(super) struct Nonzeros(Vec<u128>);

impl Nonzeros {
    /// Finds those of `left`, whose rows are at most 128 values deep. Either its rows or its columns lie
    /// in order, and if its columns it has at least eight rows.
    fn find(&mut self, left: Left, depth: usize) {
        self.0.clear();
        if left.depth_step == 1 {
            return on_lanes!(L for depth => for row in left.values.chunks(left.row_step).take(left.rows) {
                let (vectors, rest) = row[..depth].as_chunks::<{ L::COUNT }>();
                let mut bits = 0;
                for &value in rest.iter().rev() {
                    bits = bits << 1 | u128::from(value != 0.0);
                }
                for vector in vectors.iter().rev() {
                    bits = bits << L::COUNT | u128::from(L::load(vector).nonzeros());
                }
                self.0.push(bits);
            });
        }
        on_lanes!(L for left.rows => for done in (0..left.rows).step_by(L::COUNT) {
            let first = done.min(left.rows - L::COUNT);
            let (values, mut bytes) = (&left.values[first..], [[0u8; 128]; 2]);
            for k in 0..depth {
                [bytes[0][k], bytes[1][k]] = L::load(&values[k * left.depth_step..]).nonzeros().to_le_bytes();
            }
            for lane in done - first..L::COUNT {
                let words: &[u64; 16] = &bytemuck::cast(bytes[lane / 8]);
                // The product moves the lowest bit of each byte into the highest byte.
                let bits = words.map(|word| ((word >> (lane % 8) & 0x0101_0101_0101_0101).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8);
                self.0.push(u128::from_le_bytes(bits));
            }
        });
    }

    /// Computes the product of `left` and the first `depth` rows of `table` into `output`, whose rows are `step` apart.
    /// The table has at least eight columns.
    pub fn multiply(
        &mut self,
        (left, depth): (Left, usize),
        table: Table,
        (output, step): (&mut [f32], usize),
        mode: Mode,
    ) {
        self.find(left, depth);
        meter::count(
            self.0.iter().map(|bits| bits.count_ones() as usize).sum::<usize>() * table.columns,
            false,
        );
        for_strips!(L, N, (first, strip) in (table, mode) => {
            self.multiply_strip::<L, N>(left, strip, (&mut output[first..], step), mode)
        });
    }

    #[inline(always)]
    fn multiply_strip<L: Lanes, const N: usize>(
        &self,
        left: Left,
        table: Table,
        (output, step): (&mut [f32], usize),
        mode: Mode,
    ) {
        for (row, (&bits, output)) in self.0.iter().zip(output.chunks_mut(step)).enumerate() {
            let (factors, mut sums) = (&left.values[row * left.row_step..], [L::splat(0.0); N]);
            for (first, mut bits) in [(0, bits as u64), (64, (bits >> 64) as u64)] {
                while bits != 0 {
                    let k = first + bits.trailing_zeros();
                    bits &= bits - 1;
                    table.add_row(&mut sums, (k, factors[k as usize * left.depth_step]));
                }
            }
            table.put(sums, output, mode == Mode::Add);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_product_is_the_plain_one_at_any_shape() {
        let value = |at: usize| if at % 7 < 4 { 0.0 } else { (at % 5) as f32 - 1.0 };
        let factors = Vec::from_iter((0..131 * 131).map(value));
        for (rows, depth, columns) in
            [(8, 1, 8), (9, 15, 17), (99, 64, 100), (17, 99, 256), (128, 128, 137)]
        {
            let values = Vec::from_iter((0..depth * (columns + 3)).map(|at| (at % 11) as f32));
            let table = Table { values: &values, step: columns + 3, columns };
            for (row_step, depth_step) in [(131, 1), (1, 131)] {
                let (left, mut output) = (
                    Left { values: &factors, rows, row_step, depth_step },
                    vec![f32::NAN; rows * columns],
                );
                for mode in [Mode::Set, Mode::Add] {
                    Nonzeros::default().multiply(
                        (left, depth),
                        table,
                        (&mut output, columns),
                        mode,
                    );
                }
                for (at, &found) in output.iter().enumerate() {
                    let term = |k: usize| {
                        factors[at / columns * row_step + k * depth_step]
                            * table.row(k as u32)[at % columns]
                    };
                    assert_eq!(found, 2.0 * (0..depth).map(term).sum::<f32>());
                }
            }
        }
    }
}
