//! `nhop.pyg._native`: the subgraph samplers of `nhop-sampler`, and threads that gather their batches' attributes.
//!
//! It links no libtorch. Arrays cross as NumPy's, and memory on a GPU by its address. `python/nhop/pyg` is its only user.

mod buffers;
mod gather;
mod gpu;
mod graph;
mod threads;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use crate::gpu::GpuSampler;
    #[pymodule_export]
    use crate::graph::Graph;
    #[pymodule_export]
    use crate::threads::Threads;
}
