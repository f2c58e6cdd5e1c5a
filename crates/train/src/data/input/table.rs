//! A learned table, of which a step reads and moves only some rows.

use std::collections::HashMap;
use std::hash::Hash;

use nhop_graph::Key;
use nhop_models::ops::{self, RowGradients, RowStep};
use nhop_models::{Block, Pass};
use nhop_torch::tch::{Kind, Tensor};
use rayon::prelude::*;

use crate::checkpoint::{Checkpoint, NamedTensor};
use crate::runtime::{Route, Shard, distinct};
use crate::{Result, TableOptimizer, TrainError, Worker};

/// Rows that are initialised at a time.
const PIECE: usize = 1 << 14;

/// What a table is to be.
pub(super) struct TableSpec<'a> {
    pub name: String,
    pub rows: usize,
    pub width: usize,
    /// Initial values are uniform within this, and follow from `key` and the row's own number.
    pub bound: f32,
    pub key: Key,
    pub numbers: Option<&'a [u32]>,
}

#[derive(Debug)]
pub(super) struct Table {
    name: String,
    shard: Shard,
    /// This rank's rows; and if they are being trained, the optimiser's state for them.
    state: Tensor,
    training: Option<(TableOptimizer, Tensor)>,
}

/// Which rows of a table a step has read.
#[derive(Debug)]
pub(crate) enum Read {
    /// These, which the host lists.
    Listed(Vec<u32>, Option<Route>),
    /// Those of the nodes on the device that are of its type, which starts at this node.
    Nodes(Tensor, usize),
    /// The sources of a block on the device, summed with these weights.
    Sums(Block, Tensor),
}

/// Rows that a step has read.
#[derive(Debug)]
pub(crate) struct Lookup {
    pub read: Read,
    /// What autograd finds the rows' gradient for.
    pub values: Tensor,
}

/// The gradient of the rows that a step has read.
#[derive(Debug)]
pub(crate) enum TableGradient {
    /// This rank's, with a row for each that it has listed.
    Listed(Vec<u32>, Option<Route>, Tensor),
    /// That of all ranks.
    OnDevice(RowGradients),
}

impl Table {
    pub fn new(
        worker: &Worker,
        spec: TableSpec,
        optimizer: Option<TableOptimizer>,
    ) -> Result<Self> {
        let TableSpec { name, rows, width, bound, key, numbers } = spec;
        let shard = Shard::new(worker, rows, worker.sharding.embeddings);
        let copies = optimizer.map_or(1, |optimizer| 1 + optimizer.state_names().len());

        let shape = [copies, shard.held.len(), width].map(|len| len as i64);
        let state = Tensor::f_zeros(shape, (Kind::Float, worker.device()))?;
        // A table that is not trained is about to be loaded.
        for first in shard.held.clone().step_by(PIECE).filter(|_| optimizer.is_some()) {
            let count = PIECE.min(shard.held.end - first);
            let piece = nhop_torch::fill_matrix(count, width, |values| {
                values.par_chunks_mut(width).enumerate().for_each(|(index, row)| {
                    let key =
                        key.at(
                            numbers.map_or((first + index) as u64, |all| all[first + index].into())
                        );
                    (0..).zip(row).for_each(|(at, value)| {
                        *value = bound * (key.hash(at) as i32 as f32 / 2f32.powi(31))
                    });
                });
            })?;
            state
                .f_get(0)?
                .f_narrow(0, (first - shard.held.start) as i64, count as i64)?
                .f_copy_(&piece)?;
        }
        let training = optimizer.map(|optimizer| (optimizer, state.get(0).copy()));
        Ok(Self { name, shard, state, training })
    }

    /// Reads `rows`, which ascend. All ranks must call it.
    pub fn look_up(&self, worker: &Worker, rows: Vec<u32>) -> Result<Lookup> {
        let select = |rows: &[u32]| -> Result<_> {
            Ok(self.state.f_get(0)?.f_index_select(0, &worker.indices(rows)?)?)
        };
        let route =
            self.shard.is_sharded.then(|| Route::new(worker, &self.shard, &rows)).transpose()?;
        let values = match &route {
            Some(route) => route.to_askers(worker, &select(&route.named)?)?,
            None => select(&rows)?,
        };
        Ok(Lookup {
            read: Read::Listed(rows, route),
            values: values.f_set_requires_grad(self.training.is_some())?,
        })
    }

    /// Takes the best rows of the table of its name in `checkpoint`, which were of `then`, for its own, which are of `now`.
    pub fn start_from<T: Eq + Hash>(
        &self,
        checkpoint: &Checkpoint,
        [then, now]: [&[T]; 2],
    ) -> Result<()> {
        let (stored, mut weights) =
            (checkpoint.tensor(&format!("best.{}", self.name))?, self.weights()?);
        if stored.size() != [then.len() as i64, weights.size()[1]] {
            return Err(TrainError::run(
                &checkpoint.path,
                format!("has another {}, so it is of another model", self.name),
            ));
        }
        let known: HashMap<_, i64> = then.iter().zip(0..).collect();
        let found = (0i64..)
            .zip(&now[self.shard.held.clone()])
            .filter_map(|(row, of)| Some((row, *known.get(of)?)));
        let (to, from): (Vec<_>, Vec<_>) = found.unzip();
        let rows = stored
            .f_index_select(0, &Tensor::f_from_slice(&from)?)?
            .f_to_device(weights.device())?;
        let to = Tensor::f_from_slice(&to)?.f_to_device(weights.device())?;
        Ok(weights.f_index_copy_(0, &to, &rows).map(drop)?)
    }

    /// This rank's rows.
    pub fn weights(&self) -> Result<Tensor> {
        Ok(self.state.f_get(0)?)
    }

    /// From the `gradient` of what was `read`, all that can be prepared for the update within a recorded step.
    /// All ranks must call it.
    pub fn gradient(
        &self,
        worker: &Worker,
        pass: &Pass,
        read: Read,
        gradient: Tensor,
    ) -> Result<TableGradient> {
        let count = self.shard.rows;
        let local = match read {
            Read::Listed(rows, route) => return Ok(TableGradient::Listed(rows, route, gradient)),
            Read::Nodes(nodes, first) => {
                let rows = nodes
                    .f_sub_scalar(i64::from(first as u32 as i32))?
                    .f_masked_fill(&nodes.f_eq(-1)?, -1)?;
                RowGradients::new(pass, (&rows, count), &gradient)?
            }
            Read::Sums(block, weights) => RowGradients::of_sums(pass, &block, &weights, &gradient)?,
        };
        if worker.group().size() == 1 || count == 0 {
            return Ok(TableGradient::OnDevice(local));
        }
        // Every rank adds up the same rows in the same order, so every copy of the table gets the same bits.
        // SAFETY: they are only read.
        let all = worker.collectives().gather(unsafe { local.parts() })?;
        Ok(TableGradient::OnDevice(RowGradients::new(pass, (&all[0], count), &all[1])?))
    }

    /// Moves each row that any rank has read once, along the sum of all ranks' gradients for it.
    pub fn update(
        &mut self,
        worker: &Worker,
        pass: &Pass,
        gradient: &TableGradient,
        step: RowStep,
    ) -> Result<()> {
        let (listed, route, gradient) = match gradient {
            TableGradient::OnDevice(rows) => return Ok(rows.apply(pass, &mut self.state, step)?),
            TableGradient::Listed(rows, route, gradient) => (rows, route, gradient),
        };
        if worker.group().size() == 1 {
            return Ok(ops::update_rows(pass, &mut self.state, listed, gradient, step)?);
        }
        let new;
        let route = match route {
            Some(route) => route,
            None => {
                new = Route::new(worker, &self.shard, listed)?;
                &new
            }
        };
        let (parts, (rows, positions)) =
            (route.to_holders(worker, gradient)?, distinct(&route.named));
        let mut sums =
            Tensor::f_zeros([rows.len() as i64, parts.size()[1]], (Kind::Float, parts.device()))?;
        // Rank by rank no row repeats, so on a GPU too every copy of a table gets the same bits.
        for part in route.parts() {
            let of_rank = parts.f_narrow(0, part.start as i64, part.len() as i64)?;
            let _ = sums.f_index_add_(0, &worker.indices(&positions[part])?, &of_rank)?;
        }
        Ok(ops::update_rows(pass, &mut self.state, &rows, &sums, step)?)
    }

    /// The weights, and their copy from the best epoch if they are being trained.
    pub fn weights_and_best(&self) -> Result<Option<[Tensor; 2]>> {
        let weights = self.state.f_get(0)?;
        Ok(self.training.as_ref().map(|(_, best)| [weights, best.shallow_clone()]))
    }

    /// What a checkpoint holds of it.
    pub fn stored(&self) -> Result<Vec<NamedTensor>> {
        let stored = |prefix: &str, values| {
            NamedTensor::rows(format!("{prefix}.{}", self.name), values, self.shard.clone())
        };
        let Some((optimizer, best)) = &self.training else {
            return Ok(vec![stored("best", self.state.f_get(0)?)]);
        };
        let prefixes = ["weights"].iter().chain(optimizer.state_names());
        let state =
            prefixes.zip(self.state.f_unbind(0)?).map(|(prefix, values)| stored(prefix, values));
        Ok(state.chain([stored("best", best.shallow_clone())]).collect())
    }
}
