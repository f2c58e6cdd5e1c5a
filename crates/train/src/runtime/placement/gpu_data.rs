//! What one rank keeps on, or pinned for, its GPU.

use nhop_cuda::{Buffer, CudaError, Ring};
use nhop_dist::Group;
use nhop_graph::Dataset;
use nhop_models::Accelerator;
use nhop_sampler::SampleError;
use nhop_sampler::cuda::GpuGraph;
use nhop_torch::tch::Tensor;

use super::features::GpuFeatures;
use super::{GpuHistory, Location, Plan};
use crate::{Result, TrainError};

#[derive(Clone, Debug)]
pub(crate) struct GpuData {
    pub gpu: Accelerator,
    pub plan: Plan,
    pub graph: Option<GpuGraph>,
    /// In a run in time, it takes the graph's place.
    pub history: Option<GpuHistory>,
    pub features: Option<GpuFeatures>,
    /// For batches; and for all else, whose sizes are very different.
    pub ring: Ring,
    uploads: Ring,
}

impl GpuData {
    /// Carries out `plan`. If any rank may not pin, all of them stage their copies instead.
    pub fn new(gpu: Accelerator, mut plan: Plan, data: &Dataset, group: &Group) -> Result<Self> {
        let place = |plan: &Plan, wanted| {
            (plan.features == Some(wanted))
                .then(|| GpuFeatures::new(&gpu, data, wanted == Location::Device))
                .transpose()
        };
        let pin = || -> Result<_> {
            let graph = (plan.graph == Location::Pinned)
                .then(|| GpuGraph::pin(gpu.gpu(), data.training_graph()));
            Ok((graph.transpose()?, place(&plan, Location::Pinned)?))
        };
        let ((mut graph, mut features), refusal) = match pin() {
            Ok(pinned) => (pinned, None),
            Err(
                TrainError::Cuda(CudaError::Call { cause, .. })
                | TrainError::Sample(SampleError::Cuda(CudaError::Call { cause, .. })),
            ) => ((None, None), Some(cause)),
            Err(error) => return Err(error),
        };
        if group.any(refusal.is_some())? {
            plan.without_pinning(refusal.as_deref().unwrap_or("on another rank"));
            (graph, features) = (None, None);
        }

        if let Some(features) = &mut features {
            features.cache(data.training_graph(), plan.cached_rows)?;
        }
        let history = data.history().filter(|_| plan.is_in_time && plan.graph == Location::Device);
        let history = history.map(|all| GpuHistory::upload(&gpu.stream()?, all)).transpose()?;
        if plan.graph == Location::Device && history.is_none() {
            graph = Some(GpuGraph::upload(&gpu.stream()?, data.training_graph())?);
        }
        let features = features.or(place(&plan, Location::Device)?);
        let (ring, uploads) = (Ring::new(gpu.gpu())?, Ring::new(gpu.gpu())?);
        Ok(Self { ring, uploads, gpu, plan, graph, history, features })
    }

    /// Whether the GPU samples.
    pub fn samples(&self) -> bool {
        self.graph.is_some() || self.history.is_some()
    }

    /// Copies of the host's `tensors` on the device. They travel beside the computation that is queued
    /// already, and the host waits for neither.
    pub fn upload(&self, tensors: &[Tensor]) -> Result<Vec<Tensor>> {
        let sizes = Vec::from_iter(
            tensors.iter().map(|tensor| tensor.numel() * tensor.kind().elt_size_in_bytes()),
        );
        let staged = self.uploads.stage(&sizes, |index, bytes| match tensors[index].numel() {
            0 => Ok(()),
            count => tensors[index]
                .f_contiguous()?
                .f_copy_data_u8(bytes, count)
                .map_err(TrainError::from),
        })?;
        let stream = self.gpu.stream()?;
        let lease = staged.lease(&stream)?;
        let keep = |(like, part): (&Tensor, &Buffer)| {
            let copy = Tensor::f_empty(like.size(), (like.kind(), self.gpu.device()))?;
            // SAFETY: the lease ends after this copy, and libtorch reuses a tensor's memory only in this
            // stream's order.
            unsafe { stream.copy(self.gpu.span(&copy), part.span()) }?;
            Ok(copy)
        };
        tensors.iter().zip(lease.parts()).map(keep).collect()
    }
}
