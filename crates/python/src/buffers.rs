//! Memory that is lent to Python as an array, and used again when the array is gone.
//!
//! A batch's features are tens of megabytes. Fresh from the system, faulting their pages in costs more than filling them.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use bytemuck::Pod;
use nhop_graph::GraphError;
use numpy::ndarray::ArrayView1;
use numpy::{Element, PyArray1};
use pyo3::prelude::*;

/// The unit of a buffer, which is aligned for any of torch's types.
type Word = u128;

/// The buffers that no array uses. They are freed with the pool.
#[derive(Default)]
pub struct Pool(Mutex<Vec<Vec<Word>>>);

/// Memory from a [`Pool`], whose contents start out unspecified.
#[pyclass(frozen, module = "nhop.pyg._native")]
pub struct Buffer {
    words: Vec<Word>,
    bytes: usize,
    pool: Weak<Pool>,
}

impl Pool {
    pub fn take<T>(self: &Arc<Self>, len: usize) -> Result<Buffer, GraphError> {
        let bytes = len.saturating_mul(size_of::<T>());
        let needed = bytes.div_ceil(size_of::<Word>());
        let mut idle = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let fitting = (0..idle.len()).filter(|&at| (needed..=2 * needed).contains(&idle[at].len()));
        let words = match fitting.min_by_key(|&at| idle[at].len()) {
            Some(at) => idle.remove(at),
            None => {
                // The longest idle makes way, so there are never more than were once in use together.
                let oldest = (!idle.is_empty()).then(|| idle.remove(0));
                drop((idle, oldest));
                nhop_shm::zeroed(needed + needed / 8)?
            }
        };
        Ok(Buffer { words, bytes, pool: Arc::downgrade(self) })
    }

    /// A buffer with `values`, of which there are `len`.
    pub fn collect(
        self: &Arc<Self>,
        len: usize,
        values: impl Iterator<Item = i64>,
    ) -> Result<Buffer, GraphError> {
        let mut buffer = self.take::<i64>(len)?;
        let slots = buffer.values_mut::<i64>();
        values.enumerate().for_each(|(at, value)| slots[at] = value);
        Ok(buffer)
    }
}

impl Buffer {
    pub fn values<T: Pod>(&self) -> &[T] {
        &bytemuck::cast_slice(&self.words)[..self.bytes / size_of::<T>()]
    }

    pub fn values_mut<T: Pod>(&mut self) -> &mut [T] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.bytes / size_of::<T>()]
    }

    /// The array that owns this buffer from now on.
    pub fn into_array<T: Pod + Element>(
        mut self,
        py: Python<'_>,
    ) -> PyResult<Bound<'_, PyArray1<T>>> {
        let values = self.values_mut::<T>();
        let (len, start) = (values.len(), values.as_mut_ptr());
        let owner = Bound::new(py, self)?.into_any();
        // SAFETY: the values are on the heap, where moving the buffer has left them. The array keeps their owner alive,
        // which has no method that Python can call, and so neither reads nor moves them until it is dropped.
        Ok(unsafe { PyArray1::borrow_from_array(&ArrayView1::from_shape_ptr(len, start), owner) })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.upgrade() {
            pool.0
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .push(std::mem::take(&mut self.words));
        }
    }
}
