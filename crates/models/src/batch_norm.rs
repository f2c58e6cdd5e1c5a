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
fn shares(pass: &Pass, block: &Block) -> Result<(Vec<f32>, usize)> {
    let local_nodes = host_ids(&block.nodes)?;
    if pass.ranks.is_none() && block.overlap != Overlap::Unknown && !local_nodes.contains(&PADDING)
    {
        return Ok((vec![1.0 / local_nodes.len() as f32; local_nodes.len()], local_nodes.len()));
    }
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
    Ok((local_nodes.iter().map(share).collect(), distinct))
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
        self.forward_onto((pass, block), x, None, epilogue)
    }

    /// The same, added to `residual`.
    pub(crate) fn forward_onto(
        &self,
        (pass, block): (&Pass, &Block),
        x: &Tensor,
        residual: Option<&Tensor>,
        epilogue: &Epilogue,
    ) -> Result<Tensor> {
        let shape = [block.destination_count(), self.bias.numel()].map(|len| len as i64);
        if !pass.is_training() && (pass.kernels().is_some() || x.size() != shape) {
            let x = x.f_to_kind(Kind::Float)?.f_contiguous()?;
            let [weight, bias, mean, variance] =
                [&self.weight, &self.bias, &self.mean, &self.variance].map(Some);
            let normed =
                x.f_batch_norm(weight, bias, mean, variance, false, MOMENTUM, EPSILON, false)?;
            return ops::add_residual(ops::activate(pass, &normed, None, epilogue)?, residual);
        }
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
        if let Some(gpu) = pass.kernels() {
            return ops::add_residual(self.on_gpu((pass, gpu), block, &x, epilogue)?, residual);
        }
        let residual =
            residual.map(|rows| ops::floats(pass, "the residual", rows, &shape.map(Some)));
        let shares = pass.is_training().then(|| shares(pass, block)).transpose()?;
        self.on_cpu(pass, (&x, residual.transpose()?.as_ref()), shares, epilogue)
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

    /// With the rows' `shares` and their count, the statistics are the batch's. Otherwise they are the running ones.
    fn on_cpu(
        &self,
        pass: &Pass,
        (x, residual): (&Tensor, Option<&Tensor>),
        shares: Option<(Vec<f32>, usize)>,
        epilogue: &Epilogue,
    ) -> Result<Tensor> {
        let mut statistics = [&self.mean, &self.variance].map(Tensor::shallow_clone);
        if let Some((shares, count)) = &shares {
            let mean = summed_on_host(pass, cpu::moment(x, shares, None)?)?;
            let variance = summed_on_host(pass, cpu::moment(x, shares, Some(&mean))?)?;
            cpu::track([&mean, &variance], statistics.each_mut(), *count);
            statistics = [mean, variance];
        }
        let [mean, variance] = &statistics;
        let scaling = cpu::Scaling::new([&self.weight, &self.bias, mean, variance], epilogue);
        let (output, pass) = (scaling.forward(x, residual)?, pass.clone());
        let inputs = Vec::from_iter([x, &self.weight, &self.bias].into_iter().chain(residual));
        let has_residual = residual.is_some();
        Ok(record(output, &inputs, &[x], move |back| {
            let [mut for_x, own] = scaling.sums(back.gradient(), back.saved(0))?;
            let all = shares.as_ref().map(|_| summed_on_host(&pass, own.shallow_clone()));
            let (shares, all) = (shares.as_ref().map(|(shares, _)| &shares[..]), all.transpose()?);
            scaling.backward(&mut for_x, back.saved(0), shares.zip(all.as_ref()));
            let for_residual = has_residual.then(|| back.gradient().shallow_clone());
            let gradients = [for_x, own.f_get(1)?, own.f_get(0)?].into_iter().chain(for_residual);
            Ok(gradients.map(Some).collect())
        })?)
    }
}
