//! Room for a layer's results: in memory while the budget lasts, and then in a mapped file.

use std::cell::Cell;
use std::ops::Deref;
use std::ops::Range;
use std::rc::Rc;
use std::{env, slice};

use nhop_graph::GraphError;
use nhop_shm::Scratch;
use nhop_torch::tch::{Device, Kind, Tensor};
use rayon::prelude::*;

use super::index_tensor;
use crate::{Result, Worker};

/// Values that a thread copies at a time.
const PIECE: usize = 1 << 16;

/// The bytes that tables may still take in memory.
#[derive(Clone, Debug)]
pub(super) struct Budget(Rc<Cell<usize>>);

/// A matrix on the host, of f32 or bf16.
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
    pub fn table(&self, rows: usize, columns: usize, kind: Kind) -> Result<Table> {
        let (bytes, shape) =
            (rows * columns * kind.elt_size_in_bytes(), [rows as i64, columns as i64]);
        if let Some(left) = self.0.get().checked_sub(bytes) {
            let values = Tensor::f_empty(shape, (kind, Device::Cpu))?;
            self.0.set(left);
            return Ok(Table { values, charge: Some((self.clone(), bytes)) });
        }
        let file = Scratch::new(&env::temp_dir(), bytes).map_err(GraphError::from)?;
        let start = file.as_mut_ptr().expose_provenance();
        // SAFETY: the mapping is this many writable bytes on a page boundary, and the tensor owns it.
        let values = unsafe { nhop_torch::borrowed_tensor(file, start, bytes, kind, Device::Cpu) }?;
        Ok(Table { values: values.f_view(shape)?, charge: None })
    }
}

/// Some rows of a table, each at most once.
#[derive(Clone, Debug)]
pub(super) enum Places<'a> {
    Run(Range<usize>),
    Listed(&'a [u32]),
}

impl Places<'_> {
    fn get(&self, index: usize) -> usize {
        match self {
            Self::Run(rows) => rows.start + index,
            Self::Listed(rows) => rows[index] as usize,
        }
    }
}

/// Rounds each of `values` to the nearest bfloat16, in a form that vectorises.
fn narrow(bits: &mut [u16], values: &[f32]) {
    for (bits, value) in bits.iter_mut().zip(values) {
        let all = value.to_bits();
        let rounded = if value.is_nan() { 0x7fc0_0000 } else { all + 0x7fff + (all >> 16 & 1) };
        *bits = (rounded as i32 >> 16) as u16;
    }
}

impl Table {
    pub fn is_in_memory(&self) -> bool {
        self.charge.is_some()
    }

    /// Overwrites the rows at `places` with `rows`. It does so on all threads, because the first
    /// write to each page also has the system clear it.
    pub fn put(&mut self, places: &Places, rows: &[f32]) -> Result<()> {
        match self.values.kind() {
            Kind::BFloat16 => self.put_as(places, rows, narrow),
            _ => self.put_as(places, rows, <[f32]>::copy_from_slice),
        }
    }

    fn put_as<T>(
        &mut self,
        places: &Places,
        rows: &[f32],
        copy: impl Fn(&mut [T], &[f32]) + Sync,
    ) -> Result<()> {
        let (count, columns) =
            self.values.size2().map(|(rows, columns)| (rows as usize, columns as usize))?;
        let start = self.values.data_ptr().expose_provenance();
        rows.par_chunks(columns.max(1)).with_min_len(PIECE / columns.max(1)).enumerate().for_each(
            |(index, row)| {
                let place = places.get(index);
                assert!(place < count, "no row of the table");
                // SAFETY: this is a row of a table of `T` that `Budget::table` made writable. No other index has its
                // place, and `rows` was computed from other tables.
                let target = unsafe {
                    slice::from_raw_parts_mut(
                        std::ptr::with_exposed_provenance_mut::<T>(start).add(place * columns),
                        columns,
                    )
                };
                copy(target, row);
            },
        );
        Ok(())
    }

    /// Gives every rank the rows at `places` that `owner` has.
    pub fn share(&mut self, worker: &Worker, places: &Places, owner: usize) -> Result<()> {
        let (group, bytes) = (worker.group(), self.values.f_view_dtype(Kind::Uint8)?);
        match places {
            Places::Run(rows) => group
                .broadcast(&mut bytes.f_narrow(0, rows.start as i64, rows.len() as i64)?, owner)?,
            Places::Listed(rows) => {
                let rows = index_tensor(rows.iter().copied())?;
                let mut values = bytes.f_index_select(0, &rows)?;
                group.broadcast(&mut values, owner)?;
                if owner != group.rank() {
                    let kind = self.values.kind();
                    let _ = bytes.f_view_dtype(kind)?.f_index_copy_(
                        0,
                        &rows,
                        &values.f_view_dtype(kind)?,
                    )?;
                }
            }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrowing_rounds_as_libtorch_does() {
        let values = [
            0.0,
            -1.5,
            1.003_906_3,
            1.011_718_8,
            0.1,
            -3e38,
            f32::MAX,
            f32::NEG_INFINITY,
            f32::NAN,
        ];
        let mut table = Budget::new(99).table(3, 3, Kind::BFloat16).unwrap();
        table.put(&Places::Listed(&[2, 0, 1]), &values).unwrap();
        let expected = Tensor::from_slice(&values).view([3, 3]).roll(-1, 0).to_kind(Kind::BFloat16);
        assert!(table.allclose(&expected, 0.0, 0.0, true));
    }
}
