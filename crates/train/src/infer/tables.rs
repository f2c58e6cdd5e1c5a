//! Room for a layer's results: in memory while the budget lasts, and then in a mapped file.

use std::cell::Cell;
use std::ops::Deref;
use std::rc::Rc;
use std::{env, slice};

use nhop_graph::GraphError;
use nhop_shm::Scratch;
use nhop_torch::tch::{Device, Kind, Tensor};
use rayon::prelude::*;

use crate::Result;

/// Values that a thread copies at a time.
const PIECE: usize = 1 << 16;

/// The bytes that tables may still take in memory.
#[derive(Clone, Debug)]
pub(super) struct Budget(Rc<Cell<usize>>);

/// An f32 matrix on the host.
#[derive(Debug)]
pub(super) struct Table {
    values: Tensor,
    /// Returned to the budget when the table is dropped.
    charge: Option<(Budget, usize)>,
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self(Rc::new(Cell::new(bytes)))
    }

    /// A table of unspecified values.
    pub fn table(&self, rows: usize, columns: usize) -> Result<Table> {
        let (bytes, shape) = (rows * columns * size_of::<f32>(), [rows as i64, columns as i64]);
        if let Some(left) = self.0.get().checked_sub(bytes) {
            let values = Tensor::f_empty(shape, (Kind::Float, Device::Cpu))?;
            self.0.set(left);
            return Ok(Table { values, charge: Some((self.clone(), bytes)) });
        }
        let file = Scratch::new(&env::temp_dir(), bytes).map_err(GraphError::from)?;
        let start = file.as_mut_ptr().expose_provenance();
        // SAFETY: the mapping is this many writable bytes on a page boundary, and the tensor owns it.
        let values =
            unsafe { nhop_torch::borrowed_tensor(file, start, bytes, Kind::Float, Device::Cpu) }?;
        Ok(Table { values: values.f_view(shape)?, charge: None })
    }
}

impl Table {
    /// Overwrites the rows from `first` on with `rows`. It does so on all threads, because the first
    /// write to each page also has the system clear it.
    pub fn put(&mut self, first: usize, rows: &[f32]) -> Result<()> {
        let start = first as i64 * self.values.size2()?.1;
        let target = self.values.f_view([-1])?.f_narrow(0, start, rows.len() as i64)?;
        if !rows.is_empty() {
            // SAFETY: the view is that many floats of a table that `Budget::table` made writable, and
            // `rows` was computed from other tables.
            let target =
                unsafe { slice::from_raw_parts_mut(target.data_ptr().cast::<f32>(), rows.len()) };
            target
                .par_chunks_mut(PIECE)
                .zip(rows.par_chunks(PIECE))
                .for_each(|(to, from)| to.copy_from_slice(from));
        }
        Ok(())
    }
}

impl From<Tensor> for Table {
    /// A table that exists already, costs nothing, and is never [`put`](Self::put) to.
    fn from(values: Tensor) -> Self {
        Self { values, charge: None }
    }
}

impl Deref for Table {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.values
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        if let Some((Budget(left), bytes)) = &self.charge {
            left.set(left.get() + bytes);
        }
    }
}
