//! Batch normalisation (Ioffe and Szegedy, 2015) over the global batch.

use std::fmt::Debug;

use nhop_sampler::cuda::PADDING;
use nhop_torch::record;

use crate::arguments::{EPSILON, MOMENTUM};
use crate::block::host_ids;
use crate::cuda::{Kernels, Statistics};
use crate::ranks::gather_through_host;
use crate::tch::{Kind, Tensor};
use crate::{Block, Epilogue, Init, ModelError, Overlap, Pass, Result, cpu, ops};

/// The sum of `values`, which are on a GPU, over the ranks.
fn summed_on_device(pass: &Pass, values: &Tensor) -> Result<Tensor> {
    let Some(ranks) = &pass.ranks else { return Ok(values.shallow_clone()) };
    let mut sum = values.f_mul_scalar(1.0)?;
    ranks.sum_on_device(&mut sum).map_err(ModelError::Ranks)?;
    let shape = Vec::from_iter(values.size().into_iter().map(Some));
    Ok(ops::floats(pass, "the ranks' sum", &sum, &shape)?.f_detach()?)
}

/// On a GPU, one over the number of rows that each destination has on all ranks, unless that is 1 for all.
fn row_weights(pass: &Pass, block: &Block) -> Result<Option<Tensor>> {
    let nodes = &block.nodes;
    let all = match (block.overlap, &pass.ranks) {
        (Overlap::None, _) | (Overlap::AcrossRanks, None) => return Ok(None),
        (Overlap::Unknown, None) => Ok(nodes.shallow_clone()),
        (Overlap::AcrossRanks, Some(ranks)) => ranks.gather_on_device(&nodes.copy()),
        (Overlap::Unknown, Some(ranks)) => gather_through_host(&**ranks, nodes),
    };
    let (sorted, _) = all.map_err(ModelError::Ranks)?.f_sort(0, false)?;
    let bound = |right, side| nodes.f_searchsorted::<Tensor>(&sorted, true, right, side, None);
    Ok(Some(bound(true, "right")?.f_sub(&bound(false, "left")?)?.f_reciprocal()?))
}

/// The same of `values` on the host.
fn summed_on_host(pass: &Pass, values: Tensor) -> Result<Tensor> {
    let Some(ranks) = &pass.ranks else { return Ok(values) };
    let mut sum = values.copy();
    ranks.sum(&mut sum).map_err(ModelError::Ranks)?;
    ops::floats(pass, "the ranks' sum", &sum, &Vec::from_iter(values.size().into_iter().map(Some)))
}

/// Each row's weight in a mean over the distinct nodes of all ranks, and how many those are.
fn shares(pass: &Pass, block: &Block) -> Result<(Tensor, usize)> {
    let local_nodes = host_ids(&block.nodes)?;
    let mut all = pass
        .ranks
        .as_ref()
        .map_or(Ok(local_nodes.clone()), |ranks| ranks.gather(&local_nodes))
        .map_err(ModelError::Ranks)?;
    all.retain(|&node| node != PADDING);
    if block.overlap != Overlap::None {
        all.sort();
    }
    let distinct = all.chunk_by(u32::eq).count();
    let share = |node: &u32| match *node {
        PADDING => 0.0,
        _ if distinct == all.len() => 1.0 / distinct as f32,
        _ => {
            1.0 / (distinct
                * (all.partition_point(|other| other <= node)
                    - all.partition_point(|other| other < node))) as f32
        }
    };
    Ok((Tensor::f_from_slice(&Vec::from_iter(local_nodes.iter().map(share)))?, distinct))
}

/// Batch norm. Its variables are `weight` and `bias`, and the untrained `mean` and `variance`.
///
/// Training uses the statistics of the batch's distinct nodes on all the pass's [`Ranks`](crate::Ranks), so they do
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

    /// Normalises `x`, which has a row for each destination of `block`, and applies `epilogue`.
    pub fn forward(
        &self,
        pass: &Pass,
        block: &Block,
        x: &Tensor,
        epilogue: &Epilogue,
    ) -> Result<Tensor> {
        if !pass.is_training() {
            let x = x.f_to_kind(Kind::Float)?.f_contiguous()?;
            let [weight, bias, mean, variance] =
                [&self.weight, &self.bias, &self.mean, &self.variance].map(Some);
            let normed =
                x.f_batch_norm(weight, bias, mean, variance, false, MOMENTUM, EPSILON, false)?;
            return ops::activate(pass, &normed, None, epilogue);
        }
        let shape = [block.destination_count(), self.bias.numel()].map(|len| len as i64);
        if x.size() != shape || x.device() != pass.device() {
            return Err(ModelError::mismatch(
                "the input of a batch norm",
                x.size(),
                format!("of shape {shape:?}, on the pass's device"),
            ));
        }
        ops::check_dropout(pass, epilogue.dropout.as_ref(), shape[0])?;
        let x = ops::activations(pass, "the input of a batch norm", x, [None; 2])?;
        for variable in [&self.weight, &self.bias, &self.mean, &self.variance] {
            let checked =
                ops::floats(pass, "a batch norm's variable", variable, &[Some(x.size()[1])])?;
            if checked.data_ptr() != variable.data_ptr() {
                return Err(ModelError::mismatch(
                    "a batch norm's variable",
                    variable.kind(),
                    "contiguous f32",
                ));
            }
        }
        match pass.kernels() {
            Some(gpu) => self.on_gpu((pass, gpu), block, &x, epilogue),
            None => self.on_cpu(pass, &x, shares(pass, block)?, epilogue),
        }
    }

    fn on_gpu(
        &self,
        (pass, gpu): (&Pass, Kernels),
        block: &Block,
        x: &Tensor,
        epilogue: &Epilogue,
    ) -> Result<Tensor> {
        let variables = [&self.weight, &self.bias, &self.mean, &self.variance];
        ops::check_device(pass, "the block", &block.nodes)?;
        // The ranks are a user's code, which could give the checked tensors other data.
        let (input, aliases) = (x, variables.map(Tensor::detach));
        let (x, variables) = (&x.f_detach()?, aliases.each_ref());
        let (nodes, row_weights) = (block.nodes.shallow_clone(), row_weights(pass, block)?);
        let mut known = Statistics { nodes, row_weights, totals: None, squares: None };
        known.totals = Some(summed_on_device(pass, &gpu.norm_moment(x, &known)?)?);
        known.squares = Some(summed_on_device(pass, &gpu.norm_moment(x, &known)?)?);
        let (output, pass, epilogue) =
            (gpu.normalise(x, &known, variables, epilogue)?, pass.clone(), epilogue.clone());
        let saved = [&output, x, variables[0]];
        Ok(record(
            output.shallow_clone(),
            &[input, &self.weight, &self.bias],
            &saved,
            move |back| {
                let gpu = pass.kernels().ok_or("the pass has left its GPU")?;
                let tensors = [back.gradient(), back.saved(0), back.saved(1), back.saved(2)];
                let gradients = gpu.norm_backward(tensors, &known, &epilogue, |local_sums| {
                    summed_on_device(&pass, local_sums)
                })?;
                Ok(gradients.map(Some).into())
            },
        )?)
    }

    fn on_cpu(
        &self,
        pass: &Pass,
        x: &Tensor,
        (shares, count): (Tensor, usize),
        epilogue: &Epilogue,
    ) -> Result<Tensor> {
        let mean = summed_on_host(pass, cpu::moment(x, &shares, None)?)?;
        let variance = summed_on_host(pass, cpu::moment(x, &shares, Some(&mean))?)?;
        let mut running = [&self.mean, &self.variance].map(Tensor::shallow_clone);
        let scales = cpu::track([&mean, &variance, &self.weight], running.each_mut(), count)?;
        let output = cpu::normalise(x, [&mean, &scales, &self.bias], epilogue)?;
        let (pass, epilogue) = (pass.clone(), epilogue.clone());
        Ok(record(
            output.shallow_clone(),
            &[x, &self.weight, &self.bias],
            &[&output, x],
            move |back| {
                let tensors = [back.gradient(), back.saved(0), back.saved(1)];
                let own = cpu::norm_sums(tensors, &mean, &epilogue)?;
                let all = summed_on_host(&pass, own.shallow_clone())?;
                Ok(cpu::norm_backward(tensors, [&shares, &mean, &scales], [&own, &all], &epilogue)?
                    .map(Some)
                    .into())
            },
        )?)
    }
}
