//! Queues of work, and points in them.

use std::sync::Arc;

use bytemuck::Pod;

use crate::{Arg, Buffer, CudaError, Gpu, Grid, Program, Result, Span};

/// A queue of work that runs in order. Clones are the same queue.
#[derive(Clone, Debug)]
pub struct Stream(Arc<Handle>);

#[derive(Debug)]
struct Handle {
    gpu: Gpu,
    raw: usize,
    owned: bool,
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: this value created the stream, and is its last user.
            unsafe { self.gpu.backend.destroy_stream(self.raw) }
        }
    }
}

impl Gpu {
    /// A new stream, independent of all others.
    pub fn new_stream(&self) -> Result<Stream> {
        Ok(Stream(Arc::new(Handle {
            gpu: self.clone(),
            raw: self.backend.create_stream()?,
            owned: true,
        })))
    }

    /// Another library's stream. On an emulated GPU, 0 is a stream whose work runs at once.
    ///
    /// # Safety
    /// `raw` must be 0, or a `CUstream` of this GPU's primary context that outlives the result.
    pub unsafe fn borrow_stream(&self, raw: usize) -> Stream {
        Stream(Arc::new(Handle { gpu: self.clone(), raw, owned: false }))
    }
}

impl Stream {
    /// The GPU that it runs on.
    pub fn gpu(&self) -> &Gpu {
        &self.0.gpu
    }

    /// The `CUstream`, for other libraries.
    pub fn raw(&self) -> usize {
        self.0.raw
    }

    /// Queues `kernel`, compiling `program` if this is its first use. An empty grid does nothing.
    ///
    /// # Safety
    /// `args` must match the kernel's parameters, the kernel must stay inside the spans among them,
    /// and those must remain valid until it has run.
    pub unsafe fn launch(
        &self,
        program: &'static Program,
        kernel: &'static str,
        grid: Grid,
        args: &[Arg],
    ) -> Result<()> {
        match grid.blocks {
            0 => Ok(()),
            // SAFETY: the stream is alive, and the caller vouches for the rest.
            1..=0x7fff_ffff => unsafe {
                self.gpu().backend.launch(self.raw(), program, kernel, grid, args)
            },
            blocks => {
                Err(CudaError::Kernel { kernel, cause: format!("{blocks} blocks are too many") })
            }
        }
    }

    /// Queues a copy of `from` to the start of `to`.
    ///
    /// # Safety
    /// Both must remain valid, and untouched by the host, until the copy has run.
    ///
    /// # Panics
    /// If `to` is the shorter.
    pub unsafe fn copy(&self, to: Span, from: Span) -> Result<()> {
        assert!(from.bytes() <= to.bytes(), "the copy does not fit");
        if from.bytes() == 0 {
            return Ok(());
        }
        // SAFETY: the stream is alive, and the caller vouches for the rest.
        unsafe { self.gpu().backend.copy(self.raw(), to, from) }
    }

    /// Queues setting every byte of `buffer`, which [`Gpu::allocate`] gave.
    pub fn fill(&self, buffer: &Buffer, byte: u8) -> Result<()> {
        let span = buffer.span();
        if span.bytes() == 0 {
            return Ok(());
        }
        buffer.check_is_on(self.gpu())?;
        // SAFETY: the stream is alive, and a buffer is not freed before the work on it has run.
        unsafe { self.gpu().backend.fill(self.raw(), span, byte) }
    }

    /// A new buffer on the device with `values`. Waits for the stream.
    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer> {
        let buffer = self.gpu().allocate::<T>(values.len())?;
        // SAFETY: both sides outlive the wait that follows.
        unsafe { self.copy(buffer.span(), Span::of(values)) }?;
        self.synchronize().map(|()| buffer)
    }

    /// The values in `buffer`, once the work queued so far has run.
    pub fn download<T: Pod>(&self, buffer: &Buffer) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); buffer.span().bytes() / size_of::<T>()];
        // SAFETY: both sides outlive the wait that follows.
        unsafe {
            self.copy(Span::of(&raw mut values[..]), buffer.span().part::<T>(0..values.len()))
        }?;
        self.synchronize().map(|()| values)
    }

    /// Waits for the work queued so far.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { self.gpu().backend.synchronize(self.raw()) }
    }

    /// The point after the work queued so far.
    pub fn record(&self) -> Result<Event> {
        // SAFETY: the stream is alive.
        let raw = unsafe { self.gpu().backend.record(self.raw()) }?;
        Ok(Event { gpu: self.gpu().clone(), raw })
    }

    /// Holds back later work on this stream until `event` is reached. The host does not wait.
    pub fn wait(&self, event: &Event) -> Result<()> {
        // SAFETY: the stream and the event are alive.
        unsafe { self.gpu().backend.stream_wait(self.raw(), event.raw) }
    }
}

/// A point in a [`Stream`].
#[derive(Debug)]
pub struct Event {
    gpu: Gpu,
    raw: usize,
}

impl Event {
    /// Whether the work before it has run.
    pub fn is_reached(&self) -> Result<bool> {
        // SAFETY: the event is alive.
        unsafe { self.gpu.backend.reached(self.raw, false) }
    }

    /// Waits for the work before it.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is alive.
        unsafe { self.gpu.backend.reached(self.raw, true) }.map(drop)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this value created the event, and is its last user.
        unsafe { self.gpu.backend.destroy_event(self.raw) }
    }
}
