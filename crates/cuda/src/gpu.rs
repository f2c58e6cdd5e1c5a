//! One GPU.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::backend::Backend;
use crate::driver::{self, Driver};
use crate::{CudaError, GpuInfo, Result};

/// An open GPU. Clones are the same one.
#[derive(Clone, Debug)]
pub struct Gpu {
    index: usize,
    emulated: bool,
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) allocated: Arc<AtomicUsize>,
}

impl Gpu {
    /// The number of visible GPUs.
    pub fn count() -> Result<usize> {
        #[cfg(feature = "emulator")]
        if let Some(emulation) = crate::Emulation::from_environment() {
            return Ok(emulation.gpus);
        }
        driver::count()
    }

    /// Whether [`open`](Self::open) gives emulated GPUs, as `NHOP_EMULATOR` has it do in test builds.
    pub fn are_emulated() -> bool {
        cfg!(feature = "emulator") && std::env::var("NHOP_EMULATOR").is_ok()
    }

    /// Checks that GPU `index` exists, without opening it.
    pub fn check(index: usize) -> Result<()> {
        let count = Self::count()?;
        if index < count { Ok(()) } else { Err(CudaError::NoSuchGpu { index, count }) }
    }

    /// Opens GPU `index`.
    pub fn open(index: usize) -> Result<Self> {
        Self::check(index)?;
        #[cfg(feature = "emulator")]
        if let Some(emulation) = crate::Emulation::from_environment() {
            return Ok(Self { index, ..Self::emulate(emulation) });
        }
        Ok(Self {
            index,
            emulated: false,
            backend: Arc::new(Driver::open(index)?),
            allocated: Arc::default(),
        })
    }

    /// A GPU that is emulated on the host.
    #[cfg(feature = "emulator")]
    pub fn emulate(emulation: crate::Emulation) -> Self {
        Self {
            index: 0,
            emulated: true,
            backend: Arc::new(crate::emulator::Emulator::new(emulation)),
            allocated: Arc::default(),
        }
    }

    /// Its number among the visible GPUs.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Whether it is emulated, in which case its memory is the host's.
    pub fn is_emulated(&self) -> bool {
        self.emulated
    }

    /// Its name and memory.
    pub fn info(&self) -> Result<GpuInfo> {
        self.backend.info()
    }

    /// The bytes on the device that are held by buffers from [`allocate`](Self::allocate).
    pub fn allocated_bytes(&self) -> usize {
        self.allocated.load(Ordering::Relaxed)
    }

    /// On an emulated GPU, the calls made by this thread since it last asked, without addresses.
    /// Work can be replayed as a CUDA graph only if that is the same each time and never waits.
    pub fn take_trace(&self) -> Option<Vec<String>> {
        self.backend.take_trace()
    }
}
