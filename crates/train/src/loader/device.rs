//! What the training thread adds to a batch on the GPU.

use nhop_cuda::{Lease, Staged};
use nhop_graph::Dataset;
use nhop_torch::tch::Kind;

use super::{Inputs, Parts, indices};
use crate::placement::{Pipeline, Resident};
use crate::{Place, Result, Worker};

#[derive(Debug)]
pub(crate) struct DeviceSide {
    pub(super) resident: Resident,
    data: Dataset,
    pipeline: Pipeline,
    inputs: Inputs,
}

impl DeviceSide {
    /// `None` for a worker without a GPU.
    pub fn new(worker: &Worker, inputs: Inputs) -> Option<Self> {
        let (data, pipeline) = (worker.data().clone(), worker.pipeline.clone());
        Some(Self { resident: worker.resident.clone()?, data, pipeline, inputs })
    }

    /// Why a step cannot be replayed as a CUDA graph, if it cannot.
    pub fn obstacle_to_replay(&self) -> Option<&'static str> {
        if self.resident.plan.eager {
            Some("--eager was given")
        } else if self.resident.graph.is_none() {
            Some("CPU threads sample, so sizes vary")
        } else {
            (!self.pipeline.is_empty()).then_some("the job has a store or stage of its own")
        }
    }

    /// Whether completing a batch may make the host wait for the GPU.
    pub fn may_wait(&self) -> bool {
        self.pipeline.has_part_on(Place::Device)
    }

    /// The parts that `staged` carries, shaped as those of `host`, valid while the lease lasts.
    pub fn receive(&self, host: &Parts, staged: Staged) -> Result<(Parts, Lease)> {
        let gpu = &self.resident.gpu;
        let lease = staged.lease(&gpu.stream()?)?;
        let mut count = 0;
        // SAFETY: the buffers are copies of these tensors in this order, which the stream waits for.
        let mut parts = unsafe {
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
            parts.features = Some(
                gpu.tensor(rows, Kind::Float)?
                    .f_view([parts.nodes.numel() as i64, width as i64])?,
            );
        }
        Ok((parts, lease))
    }

    /// Queues fetching the features that `parts` still lack, and the stages on the device.
    pub fn complete(&self, mut parts: Parts) -> Result<Parts> {
        match (self.resident.features.as_ref().filter(|_| parts.features.is_none()), self.inputs) {
            (_, Inputs::None) => return Ok(parts),
            (Some(table), Inputs::InPlace) => parts.features = table.in_place()?,
            (Some(table), Inputs::Gathered) => {
                // SAFETY: the nodes come from a sampler.
                parts.features = Some(unsafe { table.gather(&parts.nodes) }?)
            }
            (None, _) => {}
        }
        if self.pipeline.has_part_on(Place::Device) {
            parts.features = self.pipeline.run(
                Place::Device,
                &self.data,
                &indices(&parts.nodes)?,
                parts.features,
            )?;
        }
        Ok(parts)
    }
}
