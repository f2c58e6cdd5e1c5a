//! The input of a batch whose nodes only the GPU knows. Each type's source gives a row for every node, which is
//! zeros for those of other types, and they are added up.

use nhop_models::ops::{self, Norms, Reduce};
use nhop_models::{Epilogue, Pass};
use nhop_torch::tch::{Kind, Tensor};

use super::table::{Lookup, Read};
use super::{Input, Source};
use crate::runtime::placement::{Nonzeros, SparseTable, gather_from};
use crate::{Result, TrainError};

/// What the device needs beyond the learned tables and the features that the job has placed.
#[derive(Debug)]
pub(super) struct OnDevice {
    /// For each type, the features of its bag.
    bags: Vec<Option<SparseTable>>,
    pub nonzeros: Option<Nonzeros>,
}

impl Input<'_> {
    /// `None` if the host must read some of the input.
    pub(super) fn move_to_device(&self) -> Result<Option<OnDevice>> {
        let (worker, types) = (self.worker, self.worker.data().node_types());
        let Some(gpu_data) = worker.gpu_data.as_ref().filter(|gpu_data| gpu_data.samples()) else {
            return Ok(None);
        };
        let is_readable = |source: &Source| match source {
            Source::Features(..) => gpu_data.features.is_some(),
            Source::Learned(_, beside, ids) => {
                beside.is_none() && ids.iter().all(|ids| ids.rows.is_none())
            }
            Source::Bag(_) | Source::Blank => true,
        };
        let is_sharded =
            worker.sharding.features || (worker.sharding.embeddings && worker.group().size() > 1);
        if is_sharded || !self.sources.iter().all(is_readable) {
            return Ok(None);
        }
        let (stream, mut lengths, mut bags) = (gpu_data.gpu.stream()?, Vec::new(), Vec::new());
        for (source, node_type) in self.sources.iter().zip(types.iter().cycle()) {
            bags.push(match source {
                Source::Bag(bag) => {
                    lengths.resize(worker.data().graph().node_count(), 0);
                    let columns = (bag.columns.len(), |column| bag.slot(column));
                    let set_length = |node: usize, length| lengths[node] = length;
                    Some(SparseTable::upload(
                        &stream,
                        (&bag.features, node_type.range()),
                        columns,
                        set_length,
                    )?)
                }
                _ => None,
            });
        }
        let nonzeros =
            (!lengths.is_empty()).then(|| Nonzeros::upload(&stream, lengths)).transpose()?;
        Ok(Some(OnDevice { bags, nonzeros }))
    }

    /// As [`rows`](Self::rows), without the host. The input must be [on the device](Self::is_on_device).
    ///
    /// # Safety
    /// `nodes` must be an `i32` vector of nodes and padding, which have at most `nonzeros` values in bags.
    pub unsafe fn rows_on_device(
        &self,
        pass: &Pass,
        nodes: &Tensor,
        nonzeros: usize,
    ) -> Result<(Tensor, Vec<Lookup>)> {
        let (gpu_data, on_device) = (self.worker.gpu_data.as_ref().zip(self.on_device.as_ref()))
            .ok_or(TrainError::Missing("input on the GPU"))?;
        let (gpu, types) = (&gpu_data.gpu, self.worker.data().node_types());
        let (mut parts, mut lookups, mut learned) = (Vec::new(), Vec::new(), None::<Tensor>);
        for (index, (source, bag)) in self.sources.iter().zip(&on_device.bags).enumerate() {
            match (source, bag, &gpu_data.features) {
                (Source::Features(_, weight), _, Some(tables)) => {
                    // SAFETY: guaranteed by the caller.
                    let rows = unsafe { tables.gather_type(index, nodes) }?;
                    let project = |weight| ops::dense(pass, &rows, weight, None, &Epilogue::none());
                    parts.push(weight.as_ref().map(project).transpose()?.unwrap_or(rows));
                }
                (Source::Bag(source), Some(bag), _) => {
                    // SAFETY: guaranteed by the caller.
                    let (block, weights) = unsafe { bag.rows(gpu, nodes, nonzeros) }?;
                    let reduce = Reduce::Scaled(Norms::of_edges(&block, &weights)?);
                    let sums = ops::aggregate(pass, &block, &source.table.weights()?, &reduce)?;
                    parts.push(sums.f_set_requires_grad(pass.is_training())?);
                    lookups.push(Lookup { values: sums, read: Read::Sums(block, weights) });
                }
                // All learned tables fill in their own rows of one matrix.
                (Source::Learned(table, ..), ..) => {
                    let (range, clears) = (types[index % types.len()].range(), learned.is_none());
                    let shape = [nodes.numel() as i64, self.width as i64];
                    let values = learned
                        .take()
                        .map_or_else(|| Tensor::f_empty(shape, (Kind::Float, gpu.device())), Ok)?;
                    // SAFETY: the table has a row for each node of its type, as wide as those of `values`.
                    unsafe {
                        gather_from(gpu, (&table.weights()?, &range), nodes, &values, clears)
                    }?;
                    learned = Some(values.shallow_clone());
                    lookups.push(Lookup {
                        values,
                        read: Read::Nodes(nodes.shallow_clone(), range.start),
                    });
                }
                (Source::Blank, ..) => {}
                _ => return Err(TrainError::Missing("features on the GPU")),
            }
        }
        parts.extend(
            learned.map(|values| values.f_set_requires_grad(pass.is_training())).transpose()?,
        );
        let shape = [nodes.numel() as i64, self.width as i64];
        let first =
            parts.pop().map_or_else(|| Tensor::f_zeros(shape, (Kind::Float, gpu.device())), Ok)?;
        let x = parts.iter().try_fold(first, |sum, part| sum.f_add(part))?;
        Ok((self.with_labels(pass, x, || Ok(nodes.shallow_clone()))?, lookups))
    }
}
