//! Collectives on tensors, wherever a rank keeps them: by NCCL on GPUs, and otherwise by Gloo.

use std::env;
use std::error::Error;

use nhop_cuda::Stream;
use nhop_dist::Group;
use nhop_models::{Accelerator, Ranks};
use nhop_torch::tch::Tensor;

use super::recording::between_graphs;
use crate::Result;

/// The ranks of a job, as one rank's device reaches them. All ranks must make the same calls.
#[derive(Clone, Debug)]
pub(crate) struct Collectives {
    group: Group,
    /// The GPU, if NCCL joins it to others.
    gpu: Option<Accelerator>,
}

/// Emulated GPUs keep their tensors on the host, so Gloo serves unless a test supplies an NCCL.
pub(crate) fn uses_nccl(gpu: &Accelerator) -> bool {
    !gpu.gpu().is_emulated() || env::var_os("NHOP_NCCL").is_some()
}

/// `matrix` cut into parts of `counts` rows.
fn split(matrix: &Tensor, counts: &[usize]) -> Result<Vec<Tensor>> {
    Ok(matrix.f_split_with_sizes(Vec::from_iter(counts.iter().map(|&count| count as i64)), 0)?)
}

/// Room for `rows` rows like those of `tensor`.
fn rows_like(tensor: &Tensor, rows: usize) -> Result<Tensor> {
    let shape = [&[rows as i64], &tensor.size()[1..]].concat();
    Ok(Tensor::f_empty(shape, (tensor.kind(), tensor.device()))?)
}

impl Collectives {
    pub fn new(group: &Group, gpu: Option<&Accelerator>) -> Self {
        let gpu = gpu.filter(|gpu| group.size() > 1 && uses_nccl(gpu)).cloned();
        Self { group: group.clone(), gpu }
    }

    /// A stream on which sums run beside the computation, if they are made by GPUs.
    pub fn new_stream(&self) -> Result<Option<Stream>> {
        Ok(self.gpu.as_ref().map(|gpu| gpu.gpu().new_stream()).transpose()?)
    }

    /// Replaces `values`, f32 on this rank's device, by their sum over all ranks.
    pub fn sum(&self, values: &mut Tensor) -> Result<()> {
        match &self.gpu {
            // SAFETY: libtorch reuses a tensor's memory only in the order of this same stream.
            Some(gpu) => unsafe { self.group.sum_on_gpu(gpu.span(values)) }?,
            None => self.group.sum(values)?,
        }
        Ok(())
    }

    /// As [`sum`](Self::sum) on `stream`, once the computation so far is done. It goes on meanwhile.
    ///
    /// # Safety
    /// The computation must wait for `stream` before it touches or frees `values`.
    pub unsafe fn sum_beside(&self, values: &Tensor, stream: &Stream) -> Result<()> {
        let Some(gpu) = &self.gpu else { return self.sum(&mut values.shallow_clone()) };
        stream.wait(&gpu.stream()?.record()?)?;
        // SAFETY: guaranteed by the caller.
        Ok(unsafe { self.group.sum_on_stream(gpu.span(values), stream) }?)
    }

    fn exchange_on(&self, gpu: &Accelerator, from: &[Tensor], to: &[Tensor]) -> Result<()> {
        let [from, to] =
            [from, to].map(|parts| Vec::from_iter(parts.iter().map(|part| gpu.span(part))));
        // SAFETY: libtorch reuses a tensor's memory only in the order of this same stream.
        Ok(unsafe { self.group.all_to_all_on_gpu(&from, &to) }?)
    }

    /// As [`Group::all_to_all`], for a matrix on the host or on this rank's device. Waits for it.
    pub fn all_to_all(&self, rows: &Tensor, sent: &[usize], received: &[usize]) -> Result<Tensor> {
        let Some(gpu) = self.gpu.as_ref().filter(|gpu| rows.device() == gpu.device()) else {
            return Ok(self.group.all_to_all(rows, sent, received)?);
        };
        let result = rows_like(rows, received.iter().sum())?;
        self.exchange_on(gpu, &split(&rows.f_contiguous()?, sent)?, &split(&result, received)?)?;
        // What follows reads back from the GPU, which would wait for a dead rank for ever.
        self.group.finish_gpu_sums()?;
        Ok(result)
    }

    /// Fills `all` with each rank's `local` rows in turn, of which they have `counts`.
    pub fn gather_into(&self, local: &Tensor, all: &Tensor, counts: &[usize]) -> Result<()> {
        let (local, ranks) = (local.f_contiguous()?, self.group.size());
        let copies = Vec::from_iter((0..ranks).map(|_| local.shallow_clone()));
        if let Some(gpu) = &self.gpu {
            return self.exchange_on(gpu, &copies, &split(all, counts)?);
        }
        let sent = vec![counts[self.group.rank()]; ranks];
        let gathered = match ranks {
            1 => local,
            _ => self.group.all_to_all(&Tensor::f_cat(&copies, 0)?, &sent, counts)?,
        };
        Ok(all.shallow_clone().f_copy_(&gathered)?)
    }

    /// For each of `tensors`, which have the same shapes on all ranks, all ranks' rows. It may be part of a
    /// step that is being recorded.
    pub fn gather<const N: usize>(&self, tensors: [&Tensor; N]) -> Result<Vec<Tensor>> {
        let (this, ranks) = (self.clone(), self.group.size());
        let pair = |local: &Tensor| {
            Ok([local.f_contiguous()?, rows_like(local, ranks * local.size()[0] as usize)?])
        };
        let pairs = tensors.into_iter().map(pair).collect::<Result<Vec<_>>>()?;
        let gathered = Vec::from_iter(pairs.iter().map(|[_, all]| all.shallow_clone()));
        between_graphs(move || {
            pairs.iter().try_for_each(|[local, all]| {
                this.gather_into(local, all, &vec![local.size()[0] as usize; ranks])
            })
        })?;
        Ok(gathered)
    }
}

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

impl Ranks for Collectives {
    fn sum(&self, values: &mut Tensor) -> Outcome<()> {
        Ok(self.group.sum(values)?)
    }

    fn gather(&self, ids: &[u32]) -> Outcome<Vec<u32>> {
        let ranks = self.group.size();
        Ok(self.group.trade(&ids.repeat(ranks), &vec![ids.len(); ranks])?.0)
    }

    fn sum_on_device(&self, values: &mut Tensor) -> Outcome<()> {
        let (this, values) = (self.clone(), values.shallow_clone());
        Ok(between_graphs(move || this.sum(&mut values.shallow_clone()))?)
    }

    fn gather_on_device(&self, ids: &Tensor) -> Outcome<Tensor> {
        Ok(self.gather([ids])?.remove(0))
    }
}
