//! Adam over flat buffers: one update a step, and one all-reduce for all but the largest gradients.

use nhop_cuda::Stream;
use nhop_models::Pass;
use nhop_models::ops::{self, AdamStep};
use nhop_torch::tch::nn::VarStore;
use nhop_torch::tch::{self, Kind, Tensor};

use crate::runtime::recording::between_graphs;
use crate::{Result, TrainError, Worker};

/// Values that ride behind the gradient and are summed over the ranks with it.
pub(crate) const TALLIES: i64 = 2;
/// On GPUs, the gradient of a variable with this many values is summed while the backward pass goes on. For
/// smaller ones, another collective would cost more than it hides.
const LARGE: usize = 1 << 18;

#[derive(Debug)]
pub(crate) struct Optimizer {
    /// The trainable variables by name, each a view of the first row of `state`.
    variables: Vec<(String, Tensor)>,
    /// The weights, and the gradient's running mean and variance.
    state: Tensor,
    /// Variables that are not trained, such as running statistics, each with its value at the best
    /// epoch so far.
    constants: Vec<(String, Tensor, Tensor)>,
    /// The weights of the best epoch so far.
    best: Tensor,
    /// The gradient, then the tallies.
    sums: Tensor,
    len: i64,
    /// The stream on which the gradients of the first few variables are summed early, and their parts of `sums`.
    early: Option<(Stream, Vec<Tensor>)>,
}

impl Optimizer {
    /// Moves the trainable variables of `store` into one buffer, with rank 0's values. There must be some, unless
    /// the input `has_tables`.
    pub fn new(store: &VarStore, worker: &Worker, has_tables: bool) -> Result<Self> {
        let (mut variables, mut constants): (Vec<_>, Vec<_>) =
            store.variables().into_iter().partition(|(_, variable)| variable.requires_grad());
        variables.sort_by(|a, b| a.0.cmp(&b.0));
        constants.sort_by(|a, b| a.0.cmp(&b.0));
        let stream = worker.collectives().new_stream()?;
        let is_early = |variable: &Tensor| stream.is_some() && variable.numel() >= LARGE;
        let early_count = variables.iter().filter(|(_, variable)| is_early(variable)).count();
        if worker.gpu().is_some() {
            // cuBLAS is faster on matrices that start at a multiple of 16 bytes.
            variables.sort_by_key(|(_, variable)| {
                (!is_early(variable), !variable.numel().is_multiple_of(4))
            });
            // By name, later layers come later, and their gradients first.
            variables[..early_count].reverse();
        }
        let len = variables.iter().map(|(_, variable)| variable.numel() as i64).sum();
        if len == 0 && !has_tables {
            return Err(TrainError::setting("the model's number of weights", 0, "at least 1"));
        }

        let _no_grad = tch::no_grad_guard();
        let flat =
            variables.iter().map(|(_, variable)| variable.f_to_kind(Kind::Float)?.f_reshape([-1]));
        let state = Tensor::f_zeros([3, len], (Kind::Float, worker.device()))?;
        if len > 0 {
            let mut weights = Tensor::f_cat(&flat.collect::<Result<Vec<_>, _>>()?, 0)?;
            worker.group().broadcast(&mut weights, 0)?;
            state.f_get(0)?.f_copy_(&weights)?;
        }

        let mut start = 0;
        for (_, variable) in &mut variables {
            let view = state.f_get(0)?.f_narrow(0, start, variable.numel() as i64)?;
            variable.f_set_data(&view.f_view(&variable.size()[..])?)?;
            start += variable.numel() as i64;
        }
        for (_, constant) in &mut constants {
            constant.f_set_data(&constant.f_to_device(worker.device())?)?;
        }
        let constants = constants
            .into_iter()
            .map(|(name, constant)| (name, constant.shallow_clone(), constant.copy()))
            .collect();
        let sums = Tensor::f_zeros([len + TALLIES], (Kind::Float, worker.device()))?;
        let sizes = Vec::from_iter(
            variables[..early_count].iter().map(|(_, variable)| variable.numel() as i64),
        );
        let early = stream.filter(|_| early_count > 0).map(|stream| {
            Ok::<_, TrainError>((
                stream,
                sums.f_narrow(0, 0, sizes.iter().sum())?.f_split_with_sizes(&sizes, 0)?,
            ))
        });
        let (early, best) = (early.transpose()?, state.f_get(0)?.copy());
        Ok(Self { variables, constants, best, state, sums, len, early })
    }

    /// Whether the model keeps statistics of its batches, as batch norm does.
    pub fn has_constants(&self) -> bool {
        !self.constants.is_empty()
    }

    fn early_parts(&self) -> &[Tensor] {
        self.early.as_ref().map_or(&[], |(_, parts)| parts)
    }

    /// The rest of `sums`.
    fn late_part(&self) -> Result<Tensor> {
        let early = self.early_parts().iter().map(|part| part.numel() as i64).sum();
        Ok(self.sums.f_narrow(0, early, self.len + TALLIES - early)?)
    }

    /// Starts summing the `gradient` of early variable `index` over the ranks.
    fn sum_early(&self, worker: &Worker, index: usize, gradient: &Tensor) -> Result<()> {
        let Some((stream, parts)) = &self.early else { return Ok(()) };
        let (stream, mut part, collectives) =
            (stream.clone(), parts[index].shallow_clone(), worker.collectives());
        part.f_copy_(&gradient.f_reshape([-1])?)?;
        // SAFETY: nothing touches this part of the buffer until `reduce` has waited for the stream.
        between_graphs(move || unsafe { collectives.sum_beside(&part, &stream) })
    }

    /// Views of everything that a checkpoint holds, by name.
    pub fn named_state(&self) -> Result<Vec<(String, Tensor)>> {
        let buffers = [
            ("weights", self.state.f_get(0)?),
            ("adam.mean", self.state.f_get(1)?),
            ("adam.variance", self.state.f_get(2)?),
            ("best", self.best.shallow_clone()),
        ];
        let mut named = Vec::new();
        for (name, now, best) in &self.constants {
            named.extend(
                [("weights", now), ("best", best)]
                    .map(|(prefix, value)| (format!("{prefix}.{name}"), value.shallow_clone())),
            );
        }
        let mut start = 0;
        for (name, variable) in &self.variables {
            for (prefix, buffer) in &buffers {
                named.push((
                    format!("{prefix}.{name}"),
                    buffer
                        .f_narrow(0, start, variable.numel() as i64)?
                        .f_view(&variable.size()[..])?,
                ));
            }
            start += variable.numel() as i64;
        }
        Ok(named)
    }

    /// Each buffer of weights, and its copy from the best epoch.
    pub fn weights_and_best(&self) -> Result<Vec<[Tensor; 2]>> {
        let constants =
            self.constants.iter().map(|(_, now, best)| [now, best].map(Tensor::shallow_clone));
        Ok(constants.chain([[self.state.f_get(0)?, self.best.shallow_clone()]]).collect())
    }

    /// Whether the weights and Adam's state are all finite. Waits for the GPU.
    pub fn is_finite(&self) -> Result<bool> {
        Ok(self.state.f_sum(Kind::Double)?.f_double_value(&[])?.is_finite())
    }

    /// Computes this rank's gradient of `loss`, and returns that for each of `others`.
    pub fn backward(
        &self,
        worker: &Worker,
        loss: &Tensor,
        tallies: [&Tensor; TALLIES as usize],
        others: &[&Tensor],
    ) -> Result<Vec<Tensor>> {
        let variables = Vec::from_iter(
            self.variables.iter().map(|(_, variable)| variable).chain(others.iter().copied()),
        );
        // All ranks must sum them in one order, so a gradient waits for those before it.
        let (count, mut summed) = (self.early_parts().len(), 0);
        let mut waiting = Vec::from_iter((0..count).map(|_| None));
        let gradients =
            nhop_torch::watched_gradients(loss, &variables, count, &mut |index, gradient| {
                waiting[index] = Some(gradient.shallow_clone());
                while let Some(gradient) = waiting.get_mut(summed).and_then(Option::take) {
                    self.sum_early(worker, summed, &gradient)?;
                    summed += 1;
                }
                Ok(())
            })?;
        let _no_grad = tch::no_grad_guard();
        let or_zeros = |(gradient, variable): (Option<Tensor>, &Tensor)| {
            gradient.map_or_else(|| variable.f_zeros_like(), Ok)
        };
        let mut gradients =
            gradients.into_iter().zip(variables).map(or_zeros).collect::<Result<Vec<_>, _>>()?;
        let for_others = gradients.split_off(self.variables.len());
        (summed..count).try_for_each(|index| self.sum_early(worker, index, &gradients[index]))?;
        let parts = gradients[count..].iter().chain(tallies).map(|part| part.f_reshape([-1]));
        let _ = Tensor::f_cat_out(&self.late_part()?, &parts.collect::<Result<Vec<_>, _>>()?, 0)?;
        Ok(for_others)
    }

    /// Sums the gradient over the ranks, and returns the summed tallies as a view.
    pub fn reduce(&mut self, worker: &Worker) -> Result<Tensor> {
        worker.collectives().sum(&mut self.late_part()?)?;
        if let Some(((stream, _), gpu)) = self.early.as_ref().zip(worker.gpu()) {
            gpu.stream()?.wait(&stream.record()?)?;
        }
        Ok(self.sums.f_narrow(0, self.len, TALLIES)?)
    }

    /// Scales the summed gradient down to the norm `most`, if its own is above that. Does not wait for the GPU.
    pub fn clip(&mut self, most: f64) -> Result<()> {
        let mut gradient = self.sums.f_narrow(0, 0, self.len)?;
        let excess = gradient.f_norm()?.f_div_scalar(most)?.f_clamp_min(1.0)?;
        Ok(gradient.f_div_(&excess).map(drop)?)
    }

    /// Moves the weights along the summed gradient.
    pub fn update(&mut self, pass: &Pass, step: AdamStep) -> Result<()> {
        if self.len == 0 {
            return Ok(());
        }
        Ok(ops::adam(pass, &mut self.state, &self.sums.f_narrow(0, 0, self.len)?, step)?)
    }
}
