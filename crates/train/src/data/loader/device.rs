//! What the training thread adds to a batch on the GPU.

use nhop_cuda::{Lease, Staged};
use nhop_graph::Dataset;
use nhop_torch::tch::Kind;

use super::tensors::indices;
use super::{BatchTensors, Inputs};
use crate::runtime::placement::{GpuData, Pipeline};
use crate::{Place, Result, Worker};

#[derive(Debug)]
pub(crate) struct DeviceSide {
    pub(super) gpu_data: GpuData,
    data: Dataset,
    pipeline: Pipeline,
    inputs: Inputs,
}

impl DeviceSide {
    /// `None` for a worker without a GPU.
    pub fn new(worker: &Worker, inputs: Inputs) -> Option<Self> {
        let (data, pipeline) = (worker.data().clone(), worker.pipeline.clone());
        Some(Self { gpu_data: worker.gpu_data.clone()?, data, pipeline, inputs })
    }

    /// Why a step cannot be replayed as a CUDA graph, if it cannot.
    pub fn obstacle_to_replay(&self) -> Option<&'static str> {
        if self.gpu_data.plan.eager {
            Some("--eager was given")
        } else if !self.gpu_data.samples() {
            Some("CPU threads sample, so sizes vary")
        } else {
            (!self.pipeline.is_empty()).then_some("the job has a store or stage of its own")
        }
    }

    /// Whether it makes batches for `worker`, or for another on the same data and GPU.
    pub fn serves(&self, worker: &Worker) -> bool {
        let start = |data: &Dataset| data.training_graph().offsets().as_ptr();
        start(&self.data) == start(worker.data()) && self.gpu_data.gpu.device() == worker.device()
    }

    /// Whether completing a batch may make the host wait for the GPU.
    pub fn may_wait(&self) -> bool {
        self.pipeline.has_part_on(Place::Device)
    }

    /// The tensors that `staged` carries, shaped as those of `host`, valid while the lease lasts.
    pub fn receive(&self, host: &BatchTensors, staged: Staged) -> Result<(BatchTensors, Lease)> {
        let gpu = &self.gpu_data.gpu;
        let lease = staged.lease(&gpu.stream()?)?;
        let mut count = 0;
        // SAFETY: the buffers are copies of these tensors in this order, which the stream waits for.
        let mut tensors = unsafe {
            host.map(|tensor| {
                count += 1;
                Ok(gpu
                    .tensor(&lease.parts()[count - 1], tensor.kind())?
                    .f_view(&tensor.size()[..])?)
            })
        }?;
        if let (Some(rows), Some(width)) =
            (lease.parts().get(count), self.pipeline.width(&self.data))
        {
            tensors.features = Some(
                gpu.tensor(rows, Kind::Float)?
                    .f_view([tensors.nodes.numel() as i64, width as i64])?,
            );
        }
        Ok((tensors, lease))
    }

    /// Queues fetching the features that `tensors` still lack, and the stages on the device.
    pub fn complete(&self, mut tensors: BatchTensors) -> Result<BatchTensors> {
        match (self.gpu_data.features.as_ref().filter(|_| tensors.features.is_none()), self.inputs)
        {
            (_, Inputs::None) => return Ok(tensors),
            (Some(table), Inputs::InPlace) => tensors.features = table.in_place()?,
            (Some(table), Inputs::Gathered) => {
                // SAFETY: the nodes come from a sampler.
                tensors.features = Some(unsafe { table.gather(&tensors.nodes) }?)
            }
            (None, _) => {}
        }
        if self.pipeline.has_part_on(Place::Device) {
            tensors.features = self.pipeline.run(
                Place::Device,
                &self.data,
                &indices(&tensors.nodes)?,
                tensors.features,
            )?;
        }
        Ok(tensors)
    }
}
