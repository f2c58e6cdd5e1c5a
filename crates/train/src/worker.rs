//! One rank of a running job.

use std::env;
use std::error::Error;

use nhop_dist::Group;
use nhop_graph::{Dataset, Graph};
use nhop_models::{Accelerator, Model, Pass, Precision, Ranks};
use nhop_torch::tch::{Device, Tensor};

use crate::loader::HostFeatures;
use crate::placement::{Pipeline, Resident, Shards};
use crate::{Config, Plan, Result, TrainError, memory};

/// One rank of a running [`Job`](crate::Job).
#[derive(Debug)]
pub struct Worker {
    // Before `resident`, so that a stuck collective is aborted before anything waits for the GPU.
    pub(crate) group: Group,
    pub(crate) data: Dataset,
    pub(crate) threads: usize,
    pub(crate) sampling_threads: usize,
    pub(crate) memory_budget: usize,
    pub(crate) pipeline: Pipeline,
    pub(crate) shards: Shards,
    /// The features are too large for memory, and are read from disk batch by batch.
    pub(crate) streams_features: bool,
    pub(crate) resident: Option<Resident>,
}

/// Emulated GPUs keep their tensors on the host, so Gloo serves unless a test supplies an NCCL.
fn uses_nccl(gpu: &Accelerator) -> bool {
    !gpu.gpu().is_emulated() || env::var_os("NHOP_NCCL").is_some()
}

fn check_fit(what: &str, needed_and_room: [usize; 2], remedy: &str) -> Result<()> {
    match needed_and_room.map(|bytes| bytes >> 20) {
        [needed, room] if needed > room => Err(TrainError::DoesNotFit(format!(
            "{what} would take {needed} MiB of each rank's {room} MiB; {remedy}"
        ))),
        _ => Ok(()),
    }
}

#[derive(Debug)]
struct Peers(Group);

impl Ranks for Peers {
    fn sum(&self, values: &mut Tensor) -> Result<(), Box<dyn Error + Send + Sync>> {
        Ok(self.0.sum(values)?)
    }

    fn gather(&self, ids: &[u32]) -> Result<Vec<u32>, Box<dyn Error + Send + Sync>> {
        Ok(self.0.trade(&ids.repeat(self.0.size()), &vec![ids.len(); self.0.size()])?.0)
    }
}

impl Worker {
    /// Moves onto GPU `index`, with the data placed by `plan`.
    pub(crate) fn occupy(&mut self, index: usize, plan: Plan) -> Result<()> {
        let gpu = Accelerator::open(index)?;
        self.resident = Some(Resident::new(gpu.clone(), plan, &self.data, &self.group)?);
        if uses_nccl(&gpu) {
            self.group.connect_gpus(&gpu.stream()?)?;
        }
        Ok(())
    }

    /// The data, which all ranks of the host share.
    pub fn data(&self) -> &Dataset {
        &self.data
    }

    /// The ranks of the job.
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// This rank's GPU, if it has one.
    pub fn gpu(&self) -> Option<&Accelerator> {
        self.resident.as_ref().map(|resident| &resident.gpu)
    }

    /// Where the data is kept, in a run on GPUs.
    pub fn plan(&self) -> Option<&Plan> {
        self.resident.as_ref().map(|resident| &resident.plan)
    }

    /// Where this rank's model is.
    pub fn device(&self) -> Device {
        self.gpu().map_or(Device::Cpu, Accelerator::device)
    }

    /// This rank's computing threads.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// This rank's loading threads. Unless set: one for eight that compute on the CPU, all but one
    /// (and at most eight) if they sample for a GPU, and one if the GPU samples for itself.
    pub fn sampling_threads(&self) -> usize {
        match (self.sampling_threads, &self.resident) {
            (0, None) => self.threads.div_ceil(8),
            (0, Some(resident)) if resident.graph.is_none() => {
                Self::threads_feeding_a_gpu(self.threads)
            }
            (0, Some(_)) => 1,
            (chosen, _) => chosen,
        }
    }

    pub(crate) fn threads_feeding_a_gpu(threads: usize) -> usize {
        threads.saturating_sub(1).clamp(1, 8)
    }

    /// Waits until the work queued on this rank's GPU has run, or a rank has died.
    pub fn synchronize(&self) -> Result<()> {
        self.group.finish_gpu_sums()?;
        self.gpu().map_or(Ok(()), |gpu| Ok(gpu.stream()?.synchronize()?))
    }

    /// The most bytes that this rank has had in use on its GPU: tensors at their peak, and nhop's
    /// own buffers now.
    pub fn peak_gpu_bytes(&self) -> Result<Option<usize>> {
        let peak = |gpu: &Accelerator| {
            let tensors = if gpu.device().is_cuda() {
                nhop_torch::cuda::peak_bytes(gpu.gpu().index())?
            } else {
                0
            };
            Ok(tensors + gpu.gpu().allocated_bytes())
        };
        self.gpu().map(peak).transpose()
    }

    /// A pass on this rank's device, without dropout, whose batch norms span all ranks.
    pub fn pass(&self) -> Result<Pass> {
        let pass = Pass::inference().on(self.gpu())?;
        Ok(if self.group.size() > 1 { pass.among(Peers(self.group.clone())) } else { pass })
    }

    /// A pass of `model` over `graph` on this rank's device, without dropout.
    pub(crate) fn pass_over(
        &self,
        graph: &Graph,
        model: &dyn Model,
        config: &Config,
    ) -> Result<Pass> {
        if self.device().is_cuda() {
            nhop_torch::cuda::allow_tf32(config.precision == Precision::Tf32)?;
        }
        let pass = self.pass()?.precision(config.precision);
        if !model.needs_degrees() {
            return Ok(pass);
        }
        let degrees = graph.nodes().map(|node| Ok(graph.in_edges(node)?.len() as f32));
        Ok(pass.with_degrees(&Tensor::f_from_slice(&degrees.collect::<Result<Vec<_>>>()?)?)?)
    }

    pub(crate) fn host_features(&self) -> Result<HostFeatures> {
        HostFeatures::new(&self.data, self.streams_features)
    }

    /// `rows` as a tensor that selects them, on this rank's device.
    pub(crate) fn indices(&self, rows: &[u32]) -> Result<Tensor> {
        let rows = Vec::from_iter(rows.iter().map(|&row| i64::from(row)));
        Ok(Tensor::f_from_slice(&rows)?.f_to_device(self.device())?)
    }

    /// The bytes that are free on this rank's GPU, or else its share of the host's memory.
    pub(crate) fn room(&self) -> Result<usize> {
        let free = self.gpu().map(|gpu| gpu.gpu().info()).transpose()?.map(|info| info.free_bytes);
        Ok(free.unwrap_or(self.host_room()))
    }

    pub(crate) fn check_room(&self, what: &str, bytes: usize, remedy: &str) -> Result<()> {
        check_fit(what, [bytes, self.room()?], remedy)
    }

    pub(crate) fn check_host_room(&self, what: &str, bytes: usize, remedy: &str) -> Result<()> {
        check_fit(what, [bytes, self.host_room()], remedy)
    }

    fn host_room(&self) -> usize {
        memory::limit() / self.group.local_size()
    }

    /// As [`Group::all_to_all`], for an f32 matrix on the host or on this rank's device.
    pub(crate) fn all_to_all(
        &self,
        rows: &Tensor,
        sent: &[usize],
        received: &[usize],
    ) -> Result<Tensor> {
        let Some(gpu) = self
            .gpu()
            .filter(|gpu| uses_nccl(gpu) && self.group.size() > 1 && rows.device() == gpu.device())
        else {
            return Ok(self.group.all_to_all(rows, sent, received)?);
        };
        let (rows, width) = (rows.f_contiguous()?, rows.size()[1]);
        let result = Tensor::f_empty(
            [received.iter().sum::<usize>() as i64, width],
            (rows.kind(), rows.device()),
        )?;
        let parts = |matrix: &Tensor, counts: &[usize]| -> Result<Vec<_>> {
            let counts = Vec::from_iter(counts.iter().map(|&count| count as i64));
            Ok(matrix.f_split_with_sizes(counts, 0)?.iter().map(|part| gpu.span(part)).collect())
        };
        // SAFETY: libtorch reuses a tensor's memory only in the order of this same stream.
        unsafe { self.group.all_to_all_on_gpu(&parts(&rows, sent)?, &parts(&result, received)?) }?;
        // What follows reads back from the GPU, which would wait for a dead rank for ever.
        self.group.finish_gpu_sums()?;
        Ok(result)
    }

    /// Replaces `values`, f32 on this rank's device, by their sum over all ranks.
    pub(crate) fn sum(&self, values: &mut Tensor) -> Result<()> {
        match self.gpu().filter(|gpu| uses_nccl(gpu)) {
            // SAFETY: libtorch reuses a tensor's memory only in the order of this same stream.
            Some(gpu) => unsafe { self.group.sum_on_gpu(gpu.span(values)) }?,
            None => self.group.sum(values)?,
        }
        Ok(())
    }
}
