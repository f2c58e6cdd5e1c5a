//! Sparse Adam and Adagrad: an update of some rows of a table, in one pass.

use super::{RowStep, activations, checked, floats};
use crate::block::id_tensor;
use crate::cuda::Kernels;
use crate::tch::{Kind, Tensor};
use crate::{ModelError, Pass, Result, cpu};

/// The number of rows in `state`, if it fits `gradient` and `step`.
fn rows_of(state: &Tensor, gradient: &Tensor, step: RowStep) -> Result<i64> {
    let (copies, count, width) = state.size3()?;
    let is_plain = state.is_contiguous()
        && (state.kind(), state.device()) == (gradient.kind(), gradient.device());
    if !is_plain || (copies, width) != (3 - i64::from(step.is_adagrad), gradient.size()[1]) {
        return Err(ModelError::mismatch(
            "the table's state",
            state.size(),
            "contiguous f32 that fits the optimiser",
        ));
    }
    Ok(count)
}

/// Moves `rows`, which ascend, along their `gradient`. `state` is `[3, rows, width]` for Adam, with
/// the weights and the gradient's running mean and variance, or `[2, rows, width]` for Adagrad, with
/// the weights and the sum of its squares.
pub fn update_rows(
    pass: &Pass,
    state: &mut Tensor,
    rows: &[u32],
    gradient: &Tensor,
    step: RowStep,
) -> Result<()> {
    let gradient = floats(pass, "the rows' gradient", gradient, &[Some(rows.len() as i64), None])?;
    let count = rows_of(state, &gradient, step)?;
    let gradient = super::apart_from(state, gradient);
    if !rows.is_sorted_by(|a, b| a < b) || rows.last().is_some_and(|&last| i64::from(last) >= count)
    {
        return Err(ModelError::mismatch(
            "the last row to update",
            rows.last(),
            "in the table, after lower ones",
        ));
    }
    match pass.kernels() {
        _ if rows.is_empty() => {}
        Some(gpu) => {
            gpu.update_rows(state, &id_tensor(rows)?.f_to_device(pass.device())?, &gradient, step)?
        }
        None => cpu::update_rows(state, rows, &gradient, step),
    }
    Ok(())
}

/// The gradients of some rows of a table on a GPU, which alone knows which and how many they are.
#[derive(Debug)]
pub struct RowGradients {
    /// Distinct, below `bound`, and then padding.
    rows: Tensor,
    sums: Tensor,
    bound: usize,
}

fn kernels(pass: &Pass) -> Result<Kernels<'_>> {
    pass.kernels().ok_or_else(|| ModelError::mismatch("the pass", "on the CPU", "on a GPU"))
}

impl RowGradients {
    /// Sums the rows of `gradient` by their entry in `rows`, an `i32` vector, in the order in which they come.
    /// Entries that are no row of a table of `bound` rows are left out.
    pub fn new(pass: &Pass, (rows, bound): (&Tensor, usize), gradient: &Tensor) -> Result<Self> {
        let gradient =
            activations(pass, "the rows' gradient", gradient, [Some(rows.numel() as i64), None])?;
        Self::sum(pass, (rows, bound), [None, None], &gradient)
    }

    /// As [`new`](Self::new), for a table that was summed over `block` with the weights `edges`, from the
    /// `gradient` of those sums.
    pub fn of_sums(
        pass: &Pass,
        block: &crate::Block,
        edges: &Tensor,
        gradient: &Tensor,
    ) -> Result<Self> {
        let (rows, count) = (block.destination_count() as i64, block.sources.numel() as i64);
        super::check_device(pass, "the block", &block.offsets)?;
        let gradient = activations(pass, "the sums' gradient", gradient, [Some(rows), None])?;
        let edges = floats(pass, "the edges' weights", edges, &[Some(count)])?;
        let flows = kernels(pass)?.list_flows(block, None, [false; 2])?;
        Self::sum(
            pass,
            (&flows.keys, block.source_count),
            [Some(&flows.reads), Some(&edges)],
            &gradient,
        )
    }

    fn sum(
        pass: &Pass,
        (rows, bound): (&Tensor, usize),
        reads_and_weights: [Option<&Tensor>; 2],
        gradient: &Tensor,
    ) -> Result<Self> {
        if bound >= i32::MAX as usize {
            return Err(ModelError::mismatch("the number of a table's rows", bound, "below 2^31"));
        }
        let rows = checked(pass, "the rows to update", rows, Kind::Int, &[None])?;
        let (rows, sums) = kernels(pass)?.sum_by_id((&rows, bound), reads_and_weights, gradient)?;
        Ok(Self { rows, sums, bound })
    }

    /// The rows, with -1 for padding, and a gradient for each. Their number follows from the sizes that
    /// they were made of, so ranks with the same sizes can exchange them and sum them again.
    ///
    /// # Safety
    /// Nothing may change them.
    pub unsafe fn parts(&self) -> [&Tensor; 2] {
        [&self.rows, &self.sums]
    }

    /// Moves the rows of `state`, which is as for [`update_rows`].
    pub fn apply(&self, pass: &Pass, state: &mut Tensor, step: RowStep) -> Result<()> {
        match rows_of(state, &self.sums, step)? {
            count if count as usize == self.bound => {
                kernels(pass)?.update_rows(state, &self.rows, &self.sums, step)
            }
            count => Err(ModelError::mismatch("the number of the table's rows", count, self.bound)),
        }
    }
}
