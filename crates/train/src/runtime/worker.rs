//! One rank of a running job.

use nhop_dist::Group;
use nhop_graph::{Dataset, Features, Graph, NodeType};
use nhop_models::{Accelerator, Block, Model, Pass, Precision};
use nhop_sampler::Fanout;
use nhop_torch::tch::nn::VarStore;
use nhop_torch::tch::{Device, Kind, Tensor};

use super::collectives::{Collectives, uses_nccl};
use super::host_features::HostFeatures;
use crate::runtime::memory;
use crate::runtime::placement::{GpuData, Pipeline, Sharding};
use crate::{Config, Plan, Result, TrainError};

/// One rank of a running [`Job`](crate::Job).
#[derive(Debug)]
pub struct Worker {
    // Before `gpu_data`, so that a stuck collective is aborted before anything waits for the GPU.
    pub(crate) group: Group,
    pub(crate) data: Dataset,
    pub(crate) threads: usize,
    pub(crate) sampling_threads: usize,
    pub(crate) memory_budget: usize,
    /// The same, if the user has chosen it.
    pub(crate) gpu_memory_budget: Option<usize>,
    pub(crate) pipeline: Pipeline,
    pub(crate) sharding: Sharding,
    /// The features are too large for memory, and are read from disk batch by batch.
    pub(crate) streams_features: bool,
    pub(crate) gpu_data: Option<GpuData>,
}

fn check_fit(what: &str, needed_and_room: [usize; 2], remedy: &str) -> Result<()> {
    match needed_and_room.map(|bytes| bytes >> 20) {
        [needed, room] if needed > room => Err(TrainError::DoesNotFit(format!(
            "{what} would take {needed} MiB of each rank's {room} MiB; {remedy}"
        ))),
        _ => Ok(()),
    }
}

/// What a model of `config` takes for the degree of a node with `count` in-edges, whose `weights` those are.
pub(crate) fn degree<'w>(
    config: &Config,
    count: usize,
    weights: impl FnOnce() -> Result<&'w [f32]>,
) -> Result<f32> {
    Ok(match () {
        () if config.fanouts.iter().all(|&fanout| fanout == Fanout::AtMost(0)) => 0.0,
        () if config.weighted_messages => {
            weights()?.iter().map(|&weight| f64::from(weight)).sum::<f64>() as f32
        }
        () if config.weighted => {
            (count - weights()?.iter().filter(|&&weight| weight == 0.0).count()) as f32
        }
        () => count as f32,
    })
}

impl Worker {
    /// Moves onto GPU `index`, with the data placed by `plan`.
    pub(crate) fn occupy(&mut self, index: usize, plan: Plan) -> Result<()> {
        let gpu = Accelerator::open(index)?;
        self.gpu_data = Some(GpuData::new(gpu.clone(), plan, &self.data, &self.group)?);
        if uses_nccl(&gpu) {
            self.group.connect_gpus(&gpu.stream()?)?;
        }
        Ok(())
    }

    /// This rank on other `data` of the same sizes. What differs is placed anew, so all ranks must call it.
    pub(crate) fn on_other(&self, mut data: Dataset) -> Result<Self> {
        let arrays = |data: &Dataset| {
            let tables = data.node_types().iter().filter_map(NodeType::features);
            let start = |table: &Features| match table.sparse_rows() {
                Some(rows) => rows.row(0).ok().map(|(columns, _)| columns.as_ptr().addr()),
                None => table.bytes().map(|bytes| bytes.as_ptr().addr()),
            };
            (data.training_graph().offsets().as_ptr(), Vec::from_iter(tables.map(start)))
        };
        let mut gpu_data = self.gpu_data.clone();
        if let Some(GpuData { gpu, plan, .. }) =
            gpu_data.take_if(|_| arrays(&data) != arrays(&self.data))
        {
            plan.prepare(&mut data)?;
            gpu_data = Some(GpuData::new(gpu, plan, &data, &self.group)?);
        }
        Ok(Self {
            group: self.group.clone(),
            data,
            pipeline: self.pipeline.clone(),
            gpu_data,
            ..*self
        })
    }

    /// This rank as the only one of a job, with the same data in the same places. Nothing may be sharded.
    pub fn alone(&self) -> Self {
        let (data, pipeline, gpu_data) =
            (self.data.clone(), self.pipeline.clone(), self.gpu_data.clone());
        Self { group: Group::single(), data, pipeline, gpu_data, ..*self }
    }

    /// Replaces `values`, f32 on this rank's device, by their sum over all ranks. All ranks must call it.
    pub fn sum(&self, values: &mut Tensor) -> Result<()> {
        if values.device() != self.device() || values.f_kind()? != Kind::Float {
            return Err(TrainError::setting(
                "a tensor to sum",
                "another",
                "f32 on the rank's device",
            ));
        }
        // The GPU goes on using it after this call, so it must be one that nothing can resize.
        let mut copy = Tensor::f_empty(values.size(), (Kind::Float, self.device()))?;
        copy.f_copy_(&values.f_detach()?)?;
        self.collectives().sum(&mut copy)?;
        Ok(values.f_detach()?.f_copy_(&copy)?)
    }

    /// For a loop of one's own: after the backward pass, sums the gradients of `store` over all ranks, in one exchange.
    pub fn sum_gradients(&self, store: &VarStore) -> Result<()> {
        let gradients = store.trainable_variables().into_iter().map(|variable| variable.grad());
        let gradients = Vec::from_iter(gradients.filter(Tensor::defined));
        if gradients.is_empty() {
            return Ok(());
        }
        let mut sums = Tensor::f_flatten_dense_tensors(&gradients)?;
        self.sum(&mut sums)?;
        let sums = Tensor::f_unflatten_dense_tensors(&sums, &gradients)?;
        Ok(gradients
            .into_iter()
            .zip(sums)
            .try_for_each(|(mut gradient, sum)| gradient.f_copy_(&sum))?)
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
        self.gpu_data.as_ref().map(|gpu_data| &gpu_data.gpu)
    }

    /// Where the data is kept, in a run on GPUs.
    pub fn plan(&self) -> Option<&Plan> {
        self.gpu_data.as_ref().map(|gpu_data| &gpu_data.plan)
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
        match (self.sampling_threads, &self.gpu_data) {
            (0, None) => self.threads.div_ceil(8),
            (0, Some(gpu_data)) if gpu_data.graph.is_none() => {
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
        Ok(if self.group.size() > 1 { pass.among(self.collectives()) } else { pass })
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
            nhop_torch::cuda::set_deterministic(config.deterministic)?;
        }
        let pass = self.pass()?.precision(config.precision).deterministic(config.deterministic);
        if !model.needs_degrees() {
            return Ok(pass);
        }
        let degrees = graph.nodes().map(|node| {
            degree(config, graph.in_edges(node)?.len(), || Ok(graph.in_weights(node)?))
        });
        Ok(pass.with_degrees(
            &self.upload(Tensor::f_from_slice(&degrees.collect::<Result<Vec<_>>>()?)?)?,
        )?)
    }

    pub(crate) fn host_features(&self) -> Result<HostFeatures> {
        HostFeatures::new(&self.data, self.streams_features)
    }

    /// `rows` as a tensor that selects them, on this rank's device.
    pub(crate) fn indices(&self, rows: &[u32]) -> Result<Tensor> {
        let rows = Vec::from_iter(rows.iter().map(|&row| i64::from(row)));
        self.upload(Tensor::f_from_slice(&rows)?)
    }

    /// The host's `tensor` on this rank's device. Does not wait for a GPU.
    pub(crate) fn upload(&self, tensor: Tensor) -> Result<Tensor> {
        match &self.gpu_data {
            Some(gpu_data) => Ok(gpu_data.upload(&[tensor])?.remove(0)),
            None => Ok(tensor),
        }
    }

    /// As [`upload`](Self::upload), for a `block` and `tensors` together.
    pub(crate) fn upload_block(
        &self,
        block: Block,
        mut tensors: Vec<Tensor>,
    ) -> Result<(Block, Vec<Tensor>)> {
        let Some(gpu_data) = &self.gpu_data else { return Ok((block, tensors)) };
        let count = tensors.len();
        let list = |tensor: &Tensor| {
            tensors.push(tensor.shallow_clone());
            Ok::<_, TrainError>(tensor.shallow_clone())
        };
        // SAFETY: the replacements are the originals.
        unsafe { block.map_tensors(list) }?;
        let mut copies = gpu_data.upload(&tensors)?;
        let mut lists = copies.split_off(count).into_iter();
        // SAFETY: the replacements are copies of the originals, in the same order.
        let block = unsafe {
            block.map_tensors(|_| lists.next().ok_or(TrainError::Missing("copy of a block")))
        }?;
        Ok((block, copies))
    }

    pub(crate) fn collectives(&self) -> Collectives {
        Collectives::new(&self.group, self.gpu())
    }

    /// The bytes that are free on this rank's GPU, or else its share of the host's memory.
    pub(crate) fn room(&self) -> Result<usize> {
        let free = self.gpu().map(|gpu| gpu.gpu().info()).transpose()?.map(|info| info.free_bytes);
        let idle = match self.device() {
            Device::Cuda(index) => nhop_torch::cuda::idle_bytes(index)?,
            _ => 0,
        };
        Ok(free.map_or(self.host_room(), |free| free + idle))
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
}
