//! Memory that kernels can read.

use std::any::Any;
use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytemuck::Pod;

use crate::backend::Memory;
use crate::{Gpu, Result};

/// A range of bytes as a kernel addresses it. It owns nothing. The default is a null pointer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    address: u64,
    bytes: usize,
}

impl Span {
    /// `bytes` bytes from `address`.
    pub fn new(address: u64, bytes: usize) -> Self {
        Self { address, bytes }
    }

    pub(crate) fn of<T>(values: *const [T]) -> Self {
        Self::new(values.expose_provenance() as u64, values.len() * size_of::<T>())
    }

    /// Where it starts.
    pub fn address(self) -> u64 {
        self.address
    }

    /// Its length.
    pub fn bytes(self) -> usize {
        self.bytes
    }

    /// The part that holds values `range` of type `T`.
    ///
    /// # Panics
    /// If that lies outside the span.
    #[must_use]
    pub fn part<T>(self, range: Range<usize>) -> Self {
        assert!(
            range.start <= range.end && range.end * size_of::<T>() <= self.bytes,
            "outside the span"
        );
        Self::new(
            self.address + (range.start * size_of::<T>()) as u64,
            range.len() * size_of::<T>(),
        )
    }
}

enum Origin {
    Allocated(Memory),
    Registered { host: Span, _owner: Box<dyn Any + Send + Sync> },
}

struct Allocation {
    gpu: Gpu,
    span: Span,
    origin: Origin,
}

impl Allocation {
    fn device_bytes(&self) -> usize {
        if matches!(self.origin, Origin::Allocated(Memory::Device)) { self.span.bytes } else { 0 }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.gpu.allocated.fetch_sub(self.device_bytes(), Ordering::Relaxed);
        // SAFETY: this value owns the allocation or registration, and is its last user on the host.
        unsafe {
            match self.origin {
                Origin::Allocated(memory) => self.gpu.backend.free(memory, self.span.address),
                Origin::Registered { host, .. } => self.gpu.backend.unregister(host),
            }
        }
    }
}

/// Memory that kernels can read. Clones share it; dropping the last waits for the GPU.
#[derive(Clone, Default)]
pub struct Buffer {
    span: Span,
    allocation: Option<Arc<Allocation>>,
}

impl Buffer {
    /// All of it.
    pub fn span(&self) -> Span {
        self.span
    }

    /// The part that holds values `range` of type `T`, sharing the memory.
    ///
    /// # Panics
    /// If that lies outside the buffer.
    #[must_use]
    pub fn part<T>(&self, range: Range<usize>) -> Self {
        Self { span: self.span.part::<T>(range), allocation: self.allocation.clone() }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.span.fmt(f)
    }
}

impl Gpu {
    /// Room on the device for `len` values of `T`, which start out unspecified.
    pub fn allocate<T: Pod>(&self, len: usize) -> Result<Buffer> {
        self.allocate_in(Memory::Device, len.saturating_mul(size_of::<T>()))
    }

    pub(crate) fn allocate_in(&self, memory: Memory, bytes: usize) -> Result<Buffer> {
        if bytes == 0 {
            return Ok(Buffer::default());
        }
        let address = self.backend.allocate(memory, bytes)?;
        Ok(self.own(Span::new(address, bytes), Origin::Allocated(memory)))
    }

    /// Pins the host memory of `values`, so that kernels read it in place, over the bus.
    ///
    /// Some systems refuse memory that is read-only or backed by a file, and any that is pinned
    /// already.
    pub fn pin<T: Pod>(
        &self,
        values: impl Deref<Target = [T]> + Send + Sync + 'static,
    ) -> Result<Buffer> {
        let owner = Box::new(values);
        let host = Span::of(&raw const **owner);
        if host.bytes == 0 {
            return Ok(Buffer::default());
        }
        // SAFETY: the buffer keeps `owner`, and so the memory, until it has been unregistered.
        let address = unsafe { self.backend.register(host) }?;
        Ok(self.own(Span::new(address, host.bytes), Origin::Registered { host, _owner: owner }))
    }

    fn own(&self, span: Span, origin: Origin) -> Buffer {
        let allocation = Allocation { gpu: self.clone(), span, origin };
        self.allocated.fetch_add(allocation.device_bytes(), Ordering::Relaxed);
        Buffer { span, allocation: Some(Arc::new(allocation)) }
    }
}
