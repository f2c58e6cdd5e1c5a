//! Wide sparse features, projected by summing a learned row for each column that a node has.
//!
//! That is a linear layer whose work, and whose update, follow the values present and not the width.

use nhop_graph::Features;
use nhop_models::ops::{self, Norms, Reduce};
use nhop_models::{Block, Pass};
use nhop_torch::tch::Tensor;

use super::table::{Lookup, Table};
use crate::runtime::distinct;
use crate::{Result, Worker};

#[derive(Debug)]
pub(super) struct EmbeddingBag {
    pub features: Features,
    /// The columns that training's data uses, ascending. Only they have rows in the table.
    pub columns: Vec<u32>,
    pub table: Table,
}

pub(super) fn used_columns(features: &Features) -> Result<Vec<u32>> {
    let mut bits = vec![0u64; features.width().div_ceil(64)];
    for row in 0..features.rows() {
        features.for_nonzeros(row, |column, _| bits[column as usize / 64] |= 1 << (column % 64))?;
    }
    let words = (0..).zip(bits).filter(|&(_, word): &(u32, u64)| word != 0);
    Ok(words
        .flat_map(|(at, word)| {
            (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| 64 * at + bit)
        })
        .collect())
}

impl EmbeddingBag {
    /// The row of `column` in the table.
    pub fn slot(&self, column: u32) -> Option<u32> {
        match self.columns.len() == self.features.width() {
            true => Some(column),
            false => self.columns.binary_search(&column).ok().map(|slot| slot as u32),
        }
    }

    /// The projection of some `rows` of `features`, which have the bag's columns.
    pub fn project(
        &self,
        worker: &Worker,
        pass: &Pass,
        (features, rows): (&Features, &[u32]),
    ) -> Result<(Tensor, Lookup)> {
        let (mut offsets, mut slots, mut values) = (vec![0], Vec::new(), Vec::new());
        for &row in rows {
            features.for_nonzeros(row as usize, |column, value| {
                if let Some(slot) = self.slot(column) {
                    slots.push(slot);
                    values.push(value);
                }
            })?;
            offsets.push(
                i32::try_from(slots.len()).map_err(|_| nhop_sampler::SampleError::TooManyEdges)?
                    as u32,
            );
        }
        let (wanted, sources) = distinct(&slots);
        let lookup = self.table.look_up(worker, wanted)?;
        // A last row of zeros stands for each node's own, which a sum of its columns does not read.
        let (table, last) =
            (lookup.values.f_constant_pad_nd([0, 0, 0, 1])?, lookup.values.size()[0] as u32);
        let block = Block::over_table(
            &offsets,
            &sources,
            last as usize + 1,
            &vec![last; rows.len()],
            bytemuck::cast_slice(rows),
        )?;
        let (block, values) = worker.upload_block(block, vec![Tensor::f_from_slice(&values)?])?;
        let norms = Norms::of_edges(&block, &values[0])?;
        Ok((ops::aggregate(pass, &block, &table, &Reduce::Scaled(norms))?, lookup))
    }
}
