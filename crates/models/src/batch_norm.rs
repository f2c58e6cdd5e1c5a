//! Batch normalisation (Ioffe and Szegedy, 2015) over the global batch.

use std::error::Error;
use std::fmt::Debug;
use std::sync::Arc;

use nhop_sampler::cuda::PADDING;
use nhop_torch::record;

use crate::block::host_ids;
use crate::tch::{self, Device, Kind, Tensor};
use crate::{Block, Finish, Init, ModelError, Pass, Result, ops};

const EPSILON: f64 = 1e-5;
/// The share of a batch's statistics in the running ones.
const MOMENTUM: f64 = 0.1;

type Outcome<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// The ranks that compute one batch together. All of them make the same calls in the same order.
pub trait Ranks: Debug + Send + Sync {
    /// Replaces the CPU tensor `values` by its sum over the ranks.
    fn sum(&self, values: &mut Tensor) -> Outcome<()>;

    /// The `ids` of all ranks, one after another.
    fn gather(&self, ids: &[u32]) -> Outcome<Vec<u32>>;
}

fn summed(ranks: &dyn Ranks, values: &Tensor) -> Outcome<Tensor> {
    let mut sum = values.f_detach()?.f_to_device(Device::Cpu)?.copy();
    ranks.sum(&mut sum)?;
    Ok(sum.f_to_device(values.device())?)
}

/// The sum of `values` over the ranks, on which every rank's loss then depends.
fn sum_over_ranks(pass: &Pass, values: Tensor) -> Result<Tensor> {
    let Some(ranks) = pass.ranks.as_ref().map(Arc::clone) else { return Ok(values) };
    let sum = summed(&*ranks, &values).map_err(ModelError::Ranks)?;
    Ok(record(sum, &[&values], &[], move |back| Ok(vec![Some(summed(&*ranks, back.gradient())?)]))?)
}

fn distinct(mut nodes: Vec<u32>) -> Vec<u32> {
    nodes.retain(|&node| node != PADDING);
    nodes.sort();
    nodes.dedup();
    nodes
}

/// Each row's weight in a mean over the distinct nodes of all ranks, and how many those are.
fn shares(pass: &Pass, nodes: &Tensor) -> Result<(Tensor, usize)> {
    let own = host_ids(nodes)?;
    let mut all = pass
        .ranks
        .as_ref()
        .map_or(Ok(own.clone()), |ranks| ranks.gather(&own))
        .map_err(ModelError::Ranks)?;
    all.retain(|&node| node != PADDING);
    all.sort_unstable();
    let distinct = all.chunk_by(u32::eq).count();
    let share = |node: &u32| match all.partition_point(|other| other <= node)
        - all.partition_point(|other| other < node)
    {
        0 => 0.0,
        copies => 1.0 / (copies * distinct) as f32,
    };
    let shares = Tensor::f_from_slice(&Vec::from_iter(own.iter().map(share)))?;
    Ok((shares.f_unsqueeze(1)?.f_to_device(pass.device())?, distinct))
}

/// Batch norm. Its variables are `weight` and `bias`, and the untrained `mean` and `variance`.
///
/// Training uses the statistics of the batch's distinct nodes on all the pass's [`Ranks`], so they do
/// not depend on how it is divided. Inference uses running ones, so no node depends on another.
#[derive(Debug)]
pub struct BatchNorm {
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
}

impl BatchNorm {
    /// A norm of `width` columns.
    pub fn new(init: &Init, width: usize) -> Result<Self> {
        let (path, shape) = (init.path(), [width as i64]);
        Ok(Self {
            weight: path.f_ones("weight", &shape)?,
            bias: init.zeros("bias", width)?,
            mean: path.f_zeros_no_train("mean", &shape)?,
            variance: path.f_ones_no_train("variance", &shape)?,
        })
    }

    /// Normalises `x`, which has a row for each destination of `block`, and applies `finish`.
    pub fn forward(
        &self,
        pass: &Pass,
        block: &Block,
        x: &Tensor,
        finish: &Finish,
    ) -> Result<Tensor> {
        let x = x.f_to_kind(Kind::Float)?;
        // libtorch's fused operator serves where one rank has each node once.
        let is_plain =
            |nodes: Vec<u32>| nodes.len() > 1 && distinct(nodes.clone()).len() == nodes.len();
        if !pass.is_training() || (pass.ranks.is_none() && is_plain(host_ids(&block.nodes)?)) {
            let [weight, bias, mean, variance] =
                [&self.weight, &self.bias, &self.mean, &self.variance].map(Some);
            let normed = x.f_batch_norm(
                weight,
                bias,
                mean,
                variance,
                pass.is_training(),
                MOMENTUM,
                EPSILON,
                false,
            )?;
            return ops::activate(pass, &normed, None, finish);
        }

        let (shares, count) = shares(pass, &block.nodes)?;
        let mean_of = |values: &Tensor| {
            sum_over_ranks(pass, values.f_mul(&shares)?.f_sum_dim_intlist(0, false, Kind::Float)?)
        };
        let mean = mean_of(&x)?;
        let centred = x.f_sub(&mean)?;
        let variance = mean_of(&centred.f_square()?)?;
        // One node says nothing of the spread.
        if count > 1 {
            let _no_grad = tch::no_grad_guard();
            let unbiased = variance.f_mul_scalar(count as f64 / (count - 1) as f64)?;
            let _ = self.mean.shallow_clone().f_lerp_(&mean, MOMENTUM)?;
            let _ = self.variance.shallow_clone().f_lerp_(&unbiased, MOMENTUM)?;
        }

        let factor = variance.f_add_scalar(EPSILON)?.f_rsqrt()?.f_mul(&self.weight)?;
        ops::activate(pass, &centred.f_mul(&factor)?, Some(&self.bias), finish)
    }
}
