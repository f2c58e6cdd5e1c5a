//! Memory that kernels can read.

use std::any::Any;
use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytemuck::Pod;

use crate::backend::Memory;
use crate::{CudaError, Gpu, Result, Span};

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
        if matches!(self.origin, Origin::Allocated(Memory::Device)) { self.span.bytes() } else { 0 }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.gpu.allocated.fetch_sub(self.device_bytes(), Ordering::Relaxed);
        // SAFETY: this value owns the allocation or registration, and is its last user on the host.
        unsafe {
            match self.origin {
                Origin::Allocated(memory) => self.gpu.backend.free(memory, self.span.address()),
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

    /// Whether it is in the memory of `gpu` itself, rather than pinned or another's.
    pub fn is_on(&self, gpu: &Gpu) -> bool {
        self.allocation.as_ref().is_none_or(|allocation| {
            let real = |gpu: &Gpu| (!gpu.is_emulated()).then(|| gpu.index());
            let is_same = Arc::ptr_eq(&allocation.gpu.backend, &gpu.backend)
                || real(gpu).is_some_and(|index| real(&allocation.gpu) == Some(index));
            allocation.device_bytes() > 0 && is_same
        })
    }

    /// Refuses a buffer that `gpu` may not write to, because it [is not on it](Self::is_on).
    pub fn check_is_on(&self, gpu: &Gpu) -> Result<()> {
        let cause = || "it is pinned, or on another GPU".into();
        self.is_on(gpu)
            .then_some(())
            .ok_or_else(|| CudaError::Call { action: "write to a buffer", cause: cause() })
    }

    /// A copy of it on the host. It does not wait for work that is queued.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let download = |allocation: &Arc<Allocation>| allocation.gpu.new_stream()?.download(self);
        self.allocation.as_ref().map_or(Ok(Vec::new()), download)
    }

    /// Whether a clone or a part of it is alive elsewhere, as it is in a tensor that views it.
    pub fn is_shared(&self) -> bool {
        self.allocation.as_ref().is_some_and(|allocation| Arc::strong_count(allocation) > 1)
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
        Ok(self.adopt(Span::new(address, bytes), Origin::Allocated(memory)))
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
        if host.bytes() == 0 {
            return Ok(Buffer::default());
        }
        // SAFETY: the buffer keeps `owner`, and so the memory, until it has been unregistered.
        let address = unsafe { self.backend.register(host) }?;
        Ok(self.adopt(Span::new(address, host.bytes()), Origin::Registered { host, _owner: owner }))
    }

    fn adopt(&self, span: Span, origin: Origin) -> Buffer {
        let allocation = Allocation { gpu: self.clone(), span, origin };
        self.allocated.fetch_add(allocation.device_bytes(), Ordering::Relaxed);
        Buffer { span, allocation: Some(Arc::new(allocation)) }
    }
}
