//! The part of a batch that the GPU makes.

use std::cell::RefCell;

use nhop_cuda::{Lease, Staged};
use nhop_graph::Dataset;
use nhop_models::Block;
use nhop_sampler::Sampling;
use nhop_sampler::cuda::GpuSampler;
use nhop_torch::tch::Kind;

use super::{Inputs, Parts, indices};
use crate::placement::{Pipeline, Resident};
use crate::{Place, Result, Worker};

#[derive(Debug)]
pub(crate) struct DeviceSide {
    resident: Resident,
    data: Dataset,
    pipeline: Pipeline,
    sampler: Option<RefCell<GpuSampler>>,
    inputs: Inputs,
    /// The most seeds that a rank gets.
    pub seeds: usize,
}

impl DeviceSide {
    /// `None` for a worker without a GPU.
    pub fn new(
        worker: &Worker,
        sampling: &Sampling,
        inputs: Inputs,
        seeds: usize,
    ) -> Result<Option<Self>> {
        let Some(resident) = worker.resident.clone() else { return Ok(None) };
        let stream = resident.gpu.stream()?;
        let sampler =
            resident.graph.as_ref().map(|graph| GpuSampler::new(&stream, graph, sampling.clone()));
        let (sampler, data) = (sampler.transpose()?.map(RefCell::new), worker.data().clone());
        Ok(Some(Self { resident, data, pipeline: worker.pipeline.clone(), sampler, inputs, seeds }))
    }

    /// Why a step cannot be replayed as a CUDA graph, if it cannot.
    pub fn obstacle_to_replay(&self) -> Option<&'static str> {
        match &self.sampler {
            _ if self.resident.plan.eager => Some("--eager was given"),
            None => Some("CPU threads sample, so sizes vary"),
            Some(sampler) if !sampler.borrow().has_fixed_sizes(self.seeds) => {
                Some("the fanouts are unbounded, per relation or too large to pad")
            }
            Some(_) if !self.pipeline.is_empty() => Some("the job has a store or stage of its own"),
            Some(_) => None,
        }
    }

    /// Whether completing a batch may make the host wait for the GPU.
    pub fn may_wait(&self) -> bool {
        let reads_sizes = self
            .sampler
            .as_ref()
            .is_some_and(|sampler| !sampler.borrow().has_fixed_sizes(self.seeds));
        reads_sizes || self.pipeline.has_part_on(Place::Device)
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

    /// Queues whatever `parts` still lacks. The result is valid until the next call.
    pub fn complete(&self, parts: &Parts) -> Result<Parts> {
        let (gpu, mut parts) = (&self.resident.gpu, parts.share()?);
        if let Some(sampler) = &self.sampler {
            // SAFETY: the loading thread has checked and padded the seeds, and libtorch reuses a
            // tensor's memory only in this stream's order.
            let hops = unsafe {
                sampler.borrow_mut().sample(gpu.span(&parts.nodes), gpu.span(&parts.key))
            }?;
            if let Some(nodes) =
                hops.last().map(|hop| hop.source_nodes.as_ref().unwrap_or(&hop.nodes))
            {
                parts.nodes = gpu.tensor(nodes, Kind::Int)?;
            }
            // SAFETY: callers finish with the parts before they complete another batch.
            let block = |hop| unsafe { Block::from_gpu(gpu, hop) };
            parts.blocks = hops.iter().rev().map(block).collect::<Result<_, _>>()?;
        }
        match (&self.resident.features, self.inputs) {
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
