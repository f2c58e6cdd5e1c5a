//! What one rank keeps on, or pinned for, its GPU.

use nhop_cuda::{CudaError, Ring};
use nhop_dist::Group;
use nhop_graph::Dataset;
use nhop_models::Accelerator;
use nhop_sampler::SampleError;
use nhop_sampler::cuda::GpuGraph;

use super::features::GpuFeatures;
use super::{Location, Plan};
use crate::{Result, TrainError};

#[derive(Clone, Debug)]
pub(crate) struct Resident {
    pub gpu: Accelerator,
    pub plan: Plan,
    pub graph: Option<GpuGraph>,
    pub features: Option<GpuFeatures>,
    pub ring: Ring,
}

impl Resident {
    /// Carries out `plan`. If any rank may not pin, all of them stage their copies instead.
    pub fn new(gpu: Accelerator, mut plan: Plan, data: &Dataset, group: &Group) -> Result<Self> {
        let table = |wanted| data.features().filter(|_| plan.features == Some(wanted));
        let (to_pin, to_upload) = (table(Location::Pinned), table(Location::Device));
        let pin = || -> Result<_> {
            let graph = (plan.graph == Location::Pinned)
                .then(|| GpuGraph::pin(gpu.gpu(), data.training_graph()));
            Ok((graph.transpose()?, to_pin.map(|table| GpuFeatures::pin(&gpu, table)).transpose()?))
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
        if plan.graph == Location::Device {
            graph = Some(GpuGraph::upload(&gpu.stream()?, data.training_graph())?);
        }
        if let Some(table) = to_upload {
            features = Some(GpuFeatures::upload(&gpu, table)?);
        }
        Ok(Self { ring: Ring::new(gpu.gpu())?, gpu, plan, graph, features })
    }
}
