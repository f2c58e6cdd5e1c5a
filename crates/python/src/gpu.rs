//! Sampling on one of torch's streams, into tensors that torch has allocated.

use nhop_cuda::{Gpu, Span, Stream};
use nhop_sampler::cuda::GpuSubgraphSampler;
use pyo3::prelude::*;

use crate::graph::{Graph, Ids, raised, seeds};

/// How many nodes and how many edges of each type each hop adds.
type Sizes = (Vec<Vec<usize>>, Vec<Vec<usize>>);

#[pyclass(module = "nhop.pyg._native")]
pub struct GpuSampler {
    gpu: Gpu,
    sampler: GpuSubgraphSampler,
}

fn borrow(gpu: &Gpu, stream: usize) -> Stream {
    // SAFETY: the caller passes torch's current stream on this GPU. torch works in the primary context, and never
    // destroys a stream.
    unsafe { gpu.borrow_stream(stream) }
}

#[pymethods]
impl GpuSampler {
    /// Copies `graph` to GPU `index`.
    #[new]
    fn new(py: Python<'_>, graph: &Graph, index: usize, stream: usize) -> PyResult<Self> {
        py.detach(|| {
            let gpu = Gpu::open(index).map_err(raised)?;
            nhop_cuda::nvrtc::version().map_err(raised)?;
            let sampler =
                GpuSubgraphSampler::new(&borrow(&gpu, stream), &graph.graph, &graph.sampling);
            Ok(Self { sampler: sampler.map_err(raised)?, gpu })
        })
    }

    /// Samples the seeds `nodes`, by type. `allocate` gets the sizes, and returns the address and length of an int64 tensor
    /// for each type's nodes, and of three for each type's edges.
    fn sample(
        &mut self,
        nodes: Vec<Ids<'_>>,
        key: u64,
        stream: usize,
        allocate: Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let (seeds, stream) =
            (seeds(self.sampler.node_counts(), &nodes, key)?, borrow(&self.gpu, stream));
        let sizes =
            allocate.py().detach(|| self.sampler.sample(&stream, &seeds)).map_err(raised)?;
        let sizes: Sizes = (sizes.nodes, sizes.edges);
        let (nodes, edges): (Vec<_>, Vec<[_; 3]>) = allocate.call1(sizes)?.extract()?;
        let span = |(address, len): (u64, usize)| Span::new(address, len * size_of::<i64>());
        let nodes = Vec::from_iter(nodes.into_iter().map(span));
        let edges = Vec::from_iter(edges.into_iter().map(|lists| lists.map(span)));
        // SAFETY: the sample has succeeded. The tensors were allocated on this stream, so torch gives their memory only to
        // work that is queued later.
        unsafe { self.sampler.list(&nodes, &edges) }.map_err(raised)
    }
}
