//! Names that a release had, and that have better ones now.

use crate::TorchError;
use crate::cuda::{CudaGraph, GraphPool};

impl CudaGraph {
    /// Records what `work` queues, without running it. `work` must not wait for the GPU.
    #[deprecated = "what `work` computes has no values until a replay; use `GraphPool::capture`"]
    pub fn capture<E: From<TorchError>>(work: impl FnOnce() -> Result<(), E>) -> Result<Self, E> {
        // SAFETY: this is left to the caller, which is why the function is deprecated.
        let capture = unsafe { GraphPool::new()?.capture() }?;
        work()?;
        Ok(capture.end()?)
    }
}
