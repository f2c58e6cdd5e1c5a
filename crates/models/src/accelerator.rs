//! A GPU as both libtorch and nhop's kernels use it.

use nhop_cuda::{Buffer, Gpu, Span, Stream, nvrtc};
use nhop_torch::cuda;

use crate::Result;
use crate::tch::{Device, Kind, Tensor};

/// A GPU on which nhop's kernels run in order with libtorch's operators. Clones are the same one.
#[derive(Clone, Debug)]
pub struct Accelerator(Gpu);

impl Accelerator {
    /// Loads libtorch's CUDA backend. A program that uses libtorch before it opens a GPU must call
    /// this first.
    pub fn load_backend() -> Result<()> {
        if !Gpu::are_emulated() {
            cuda::load()?;
        }
        nvrtc::prefer_folder(&cuda::wheel_folder("cu13"));
        Ok(())
    }

    /// Opens GPU `index` and gives this thread a stream on it.
    pub fn open(index: usize) -> Result<Self> {
        Self::new(Gpu::open(index)?)
    }

    /// As [`open`](Self::open), for a GPU that is open already.
    pub fn new(gpu: Gpu) -> Result<Self> {
        if !gpu.is_emulated() {
            Self::load_backend()?;
            cuda::enter(gpu.index())?;
        }
        Ok(Self(gpu))
    }

    /// The GPU.
    pub fn gpu(&self) -> &Gpu {
        &self.0
    }

    /// Where its tensors are. Those of an emulated GPU are on the CPU.
    pub fn device(&self) -> Device {
        if self.0.is_emulated() { Device::Cpu } else { Device::Cuda(self.0.index()) }
    }

    /// The stream on which libtorch runs this thread's operators.
    pub fn stream(&self) -> Result<Stream> {
        let raw = if self.0.is_emulated() { 0 } else { cuda::current_stream(self.0.index())? };
        // SAFETY: libtorch's streams are in the primary context, and are never destroyed.
        Ok(unsafe { self.0.borrow_stream(raw) })
    }

    /// `buffer` as a vector of `kind` that keeps it alive. One that is pinned or on another GPU is copied.
    pub fn tensor(&self, buffer: &Buffer, kind: Kind) -> Result<Tensor> {
        let span = buffer.span();
        if !buffer.is_on(&self.0) {
            return self.tensor(&self.stream()?.upload(&buffer.to_bytes()?)?, kind);
        }
        // SAFETY: the clone keeps the memory alive, and libtorch checks its alignment for `kind`.
        Ok(unsafe {
            nhop_torch::borrowed_tensor(
                buffer.clone(),
                span.address() as usize,
                span.bytes(),
                kind,
                self.device(),
            )
        }?)
    }

    /// The memory of `tensor`, for a kernel.
    ///
    /// # Panics
    /// If the tensor is not contiguous, or on another device.
    pub fn span(&self, tensor: &Tensor) -> Span {
        assert!(
            tensor.is_contiguous() && tensor.device() == self.device(),
            "not a kernel's operand"
        );
        Span::new(
            tensor.data_ptr().expose_provenance() as u64,
            tensor.numel() * tensor.kind().elt_size_in_bytes(),
        )
    }
}
