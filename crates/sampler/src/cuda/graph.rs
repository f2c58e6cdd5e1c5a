//! A graph where kernels can read it.

use nhop_cuda::{Buffer, Gpu, Stream};
use nhop_graph::Graph;

use crate::SampleError;

/// A graph on the device, or pinned in host memory.
#[derive(Clone, Debug)]
pub struct GpuGraph {
    pub(super) offsets: Buffer,
    pub(super) sources: Buffer,
    pub(super) weights: Option<Buffer>,
    pub(super) relations: Option<Buffer>,
    pub(super) relation_count: usize,
    pub(super) node_count: usize,
    pub(super) max_degree: usize,
}

impl GpuGraph {
    /// A copy of `graph` on the device.
    pub fn upload(stream: &Stream, graph: &Graph) -> Result<Self, SampleError> {
        graph.validate()?;
        let (offsets, sources) = (stream.upload(graph.offsets())?, stream.upload(graph.sources())?);
        let weights = graph.weights().map(|weights| stream.upload(weights)).transpose()?;
        let relations = graph.relations().map(|all| stream.upload(all)).transpose()?;
        let relation_count = graph.relation_count();
        // SAFETY: the buffers hold the arrays that have just been checked.
        unsafe { Self::from_buffers(offsets, sources, graph.offsets()) }.map(|graph| Self {
            weights,
            relations,
            relation_count,
            ..graph
        })
    }

    /// `graph` itself, read in place over the bus.
    pub fn pin(gpu: &Gpu, graph: &Graph) -> Result<Self, SampleError> {
        let (offsets, sources) =
            (gpu.pin(graph.offsets().clone())?, gpu.pin(graph.sources().clone())?);
        graph.validate()?;
        let weights = graph.weights().map(|weights| gpu.pin(weights.clone())).transpose()?;
        let relations = graph.relations().map(|all| gpu.pin(all.clone())).transpose()?;
        let relation_count = graph.relation_count();
        // SAFETY: the buffers are the arrays that have just been checked.
        unsafe { Self::from_buffers(offsets, sources, graph.offsets()) }.map(|graph| Self {
            weights,
            relations,
            relation_count,
            ..graph
        })
    }

    /// Its `u64` offsets, `u32` sources and `u16` relations, as [`Graph`] has them.
    ///
    /// # Safety
    /// Nothing may write to them.
    pub unsafe fn arrays(&self) -> (&Buffer, &Buffer, Option<&Buffer>) {
        (&self.offsets, &self.sources, self.relations.as_ref())
    }

    /// A graph in the caller's own buffers; `host_offsets` is a copy of `offsets`.
    ///
    /// # Safety
    /// The offsets must rise and lie within `sources`, and every source must be a node.
    pub unsafe fn from_buffers(
        offsets: Buffer,
        sources: Buffer,
        host_offsets: &[u64],
    ) -> Result<Self, SampleError> {
        let max_degree = host_offsets.windows(2).map(|ends| ends[1] - ends[0]).max().unwrap_or(0);
        let max_degree = u32::try_from(max_degree).map_err(|_| SampleError::HubTooLarge)? as usize;
        Ok(Self {
            offsets,
            sources,
            weights: None,
            relations: None,
            relation_count: 1,
            node_count: host_offsets.len().saturating_sub(1),
            max_degree,
        })
    }
}
