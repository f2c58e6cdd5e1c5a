//! Features that are mostly zero.

use nhop_shm::Array;
use rayon::prelude::*;

use crate::GraphError;

/// A matrix in compressed sparse rows. A column may repeat within a row, and then its values add up.
#[derive(Clone, Debug)]
pub struct SparseRows {
    pub(crate) offsets: Array<u64>,
    pub(crate) columns: Array<u32>,
    pub(crate) values: Array<f32>,
    pub(crate) width: usize,
}

impl SparseRows {
    /// Row `i` has `values[offsets[i]..offsets[i + 1]]` in the columns listed beside them.
    pub fn new(
        offsets: impl Into<Array<u64>>,
        columns: impl Into<Array<u32>>,
        values: impl Into<Array<f32>>,
        width: usize,
    ) -> Result<Self, GraphError> {
        let (offsets, columns, values) = (offsets.into(), columns.into(), values.into());
        GraphError::check_length("sparse values", values.len(), columns.len())?;
        let ends = (offsets.first(), offsets.last());
        let problem = if ends != (Some(&0), Some(&(values.len() as u64))) || !offsets.is_sorted() {
            "its offsets do not rise from 0 to the number of values"
        } else if !(1..=u32::MAX as usize).contains(&width) {
            "it must have between 1 and 2^32 - 1 columns"
        } else if columns.par_iter().any(|&column| column as usize >= width) {
            "it names a column beyond its width"
        } else if values.par_iter().any(|value| !value.is_finite()) {
            "it has a value that is not finite"
        } else {
            return Ok(Self { offsets, columns, values, width });
        };
        Err(GraphError::NotSparse(problem))
    }

    /// The number of rows.
    pub fn count(&self) -> usize {
        self.offsets.len() - 1
    }

    /// The number of values.
    pub fn nonzeros(&self) -> usize {
        self.values.len()
    }

    /// The columns and values of `row`.
    ///
    /// # Panics
    /// If there is no such row.
    #[inline]
    pub fn row(&self, row: usize) -> Result<(&[u32], &[f32]), GraphError> {
        let range = self.offsets[row] as usize..self.offsets[row + 1] as usize;
        let fits = |columns: &&[u32]| columns.iter().all(|&at| (at as usize) < self.width);
        (self.columns.get(range.clone()).filter(fits).zip(self.values.get(range))).ok_or_else(
            || GraphError::damaged(self.columns.origin(), format!("row {row} is impossible")),
        )
    }
}
