//! A growing list whose memory returns to the system the moment it is dropped.

use std::marker::PhantomData;
use std::ops::Deref;

use bytemuck::Pod;
use memmap2::{MmapMut, RemapOptions};

use crate::ShmError;

/// A list in a mapping of its own. It grows without copying, and unlike a `Vec` leaves no hole in
/// the heap, so many of them can be traded for one large array without holding both.
#[derive(Debug, Default)]
pub struct Pages<T> {
    map: Option<MmapMut>,
    bytes: usize,
    item: PhantomData<T>,
}

impl<T: Pod> Pages<T> {
    /// Appends `values`.
    pub fn extend(&mut self, values: &[T]) -> Result<(), ShmError> {
        if values.is_empty() {
            return Ok(());
        }
        let (start, end) = (self.bytes, self.bytes + size_of_val(values));
        let room = end.next_power_of_two().max(1 << 16);
        let full = |_| ShmError::OutOfMemory { bytes: room as u128 };
        let map = match &mut self.map {
            Some(map) => map,
            none => none.insert(MmapMut::map_anon(room).map_err(full)?),
        };
        if map.len() < end {
            // SAFETY: an anonymous mapping has no file whose end it could pass.
            unsafe { map.remap(room, RemapOptions::new().may_move(true)) }.map_err(full)?;
        }
        map[start..end].copy_from_slice(bytemuck::cast_slice(values));
        self.bytes = end;
        Ok(())
    }
}

impl<T: Pod> Deref for Pages<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.map.as_ref().map_or(&[], |map| bytemuck::cast_slice(&map[..self.bytes]))
    }
}
