//! Finds the CUDA driver, compiles kernels at run time and launches them.
//!
//! Nothing here is linked: the driver and NVRTC are loaded when a GPU is first asked for, so one
//! binary serves machines with and without. With the `emulator` feature, the same calls run the
//! same kernel source on the host, with every memory access checked.
//!
//! ```no_run
//! use nhop_cuda::{Gpu, Grid, Program};
//!
//! static PROGRAM: Program = Program::new("example", &["
//!     KERNEL twice(float* values, u32 count) {
//!       if (thread_index() < count) values[thread_index()] *= 2;
//!     }"]);
//!
//! let stream = Gpu::open(0)?.new_stream()?;
//! let values = stream.upload(&[1f32, 2.0])?;
//! // SAFETY: the arguments are the kernel's, and `values` holds `count` floats.
//! unsafe { stream.launch(&PROGRAM, "twice", Grid::threads(2), &[values.span().into(), 2u32.into()])? };
//! assert_eq!(stream.download::<f32>(&values)?, [2.0, 4.0]);
//! # Ok::<(), nhop_cuda::CudaError>(())
//! ```

mod backend;
mod cache;
mod driver;
#[cfg(feature = "emulator")]
mod emulator;
mod gpu;
mod kernel;
mod memory;
pub mod nvrtc;
mod readback;
mod ring;
mod span;
mod stream;

pub use backend::GpuInfo;
#[cfg(feature = "emulator")]
pub use emulator::Emulation;
pub use gpu::Gpu;
pub use kernel::{Arg, Grid, Program};
pub use memory::Buffer;
pub use readback::Readback;
pub use ring::{Lease, Ring, Staged};
pub use span::Span;
pub use stream::{Event, Stream};

/// Why a GPU cannot be used, or a call to it failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum CudaError {
    #[error(
        "no NVIDIA driver is installed (libcuda.so.1 cannot be loaded); install one, or leave out --gpu"
    )]
    NoDriver,
    #[error("the NVIDIA driver supports CUDA {}.{}, but libtorch needs 13.0; install driver 580 or later", .0 / 1000, .0 % 1000 / 10)]
    OldDriver(i32),
    #[error(
        "GPU {index} does not exist: {count} are visible, numbered from 0; check --gpu and CUDA_VISIBLE_DEVICES"
    )]
    NoSuchGpu { index: usize, count: usize },
    #[error("cannot load NVRTC, the kernel compiler ({0}); install nvidia-cuda-nvrtc beside torch")]
    NoCompiler(String),
    #[error("cannot compile the {program} kernels:\n{log}")]
    Compile { program: &'static str, log: String },
    #[error(
        "the GPU has no room for {bytes} more bytes; lower --batch-size, --fanouts or --cache-size, or use --mode pinned-cuda"
    )]
    OutOfMemory { bytes: usize },
    #[error("CUDA failed to {action}: {cause}")]
    Call { action: &'static str, cause: String },
    #[error("kernel {kernel} failed: {cause}")]
    Kernel { kernel: &'static str, cause: String },
}

type Result<T, E = CudaError> = std::result::Result<T, E>;
