//! What the driver and the emulator both provide. Streams and events are opaque numbers.

use std::fmt::Debug;

use crate::{Arg, Grid, Program, Result, Span};

/// Where a [`Buffer`](crate::Buffer)'s memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Memory {
    Device,
    /// Page-locked host memory.
    Pinned,
}

/// What a GPU is, and how much room it has.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GpuInfo {
    /// Its product name.
    pub name: String,
    /// Its compute capability, such as 90.
    pub architecture: u32,
    /// The memory that no process is using.
    pub free_bytes: usize,
    /// All its memory.
    pub total_bytes: usize,
}

/// The unsafe methods need handles that this backend made and has not destroyed, and memory that
/// stays valid until the work queued on it has run.
pub(crate) trait Backend: Debug + Send + Sync {
    fn info(&self) -> Result<GpuInfo>;

    fn allocate(&self, memory: Memory, bytes: usize) -> Result<u64>;
    /// Waits for the work that may still use the memory.
    unsafe fn free(&self, memory: Memory, address: u64);
    /// Pins host memory, and returns the address at which kernels read it.
    unsafe fn register(&self, host: Span) -> Result<u64>;
    unsafe fn unregister(&self, host: Span);

    fn create_stream(&self) -> Result<usize>;
    unsafe fn destroy_stream(&self, stream: usize);
    unsafe fn synchronize(&self, stream: usize) -> Result<()>;
    /// Either side may be in any memory.
    unsafe fn copy(&self, stream: usize, to: Span, from: Span) -> Result<()>;
    unsafe fn fill(&self, stream: usize, span: Span, byte: u8) -> Result<()>;
    unsafe fn launch(
        &self,
        stream: usize,
        program: &'static Program,
        kernel: &'static str,
        grid: Grid,
        args: &[Arg],
    ) -> Result<()>;

    /// A new event at the present end of `stream`.
    unsafe fn record(&self, stream: usize) -> Result<usize>;
    unsafe fn destroy_event(&self, event: usize);
    unsafe fn stream_wait(&self, stream: usize, event: usize) -> Result<()>;
    /// Whether `event` has been reached; with `block`, waits for that.
    unsafe fn reached(&self, event: usize, block: bool) -> Result<bool>;

    /// `Some` only from the emulator: the calls made since it was last asked.
    fn take_trace(&self) -> Option<Vec<String>> {
        None
    }
}
