//! The vectors: one table for all ranks of a host, or a share of it in each rank.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::cast;
use nhop_graph::{GraphError, Key, Purpose};
use nhop_shm::Cells;
use nhop_torch::tch::{Device, Kind, Tensor};
use rayon::prelude::*;

use super::settings::{Embedding, Method};
use crate::checkpoint::NamedTensor;
use crate::runtime::{Shard, share};
use crate::{Result, TrainError, Worker};

/// Sound vectors have values near one.
const RUNAWAY: f32 = 1e3;

/// Rows of f32, two values to a cell, and after them a counter.
pub(super) struct Table {
    cells: Cells,
    pub shard: Shard,
    pub width: usize,
}

pub(super) fn values(cells: &[AtomicU64]) -> impl Iterator<Item = f32> {
    cells.iter().flat_map(|cell| cast::<u64, [f32; 2]>(cell.load(Relaxed)))
}

/// Adds `moves` to `cells`. A value that another thread moves meanwhile may lose one of the two.
pub(super) fn add(cells: &[AtomicU64], moves: &[f32]) {
    for (cell, [a, b]) in cells.iter().zip(moves.as_chunks().0) {
        let old: [f32; 2] = cast(cell.load(Relaxed));
        cell.store(cast([old[0] + a, old[1] + b]), Relaxed);
    }
}

impl Table {
    /// The table at the start of a run. All ranks must call it.
    pub fn new(worker: &Worker, settings: &Embedding, sharded: bool) -> Result<Self> {
        let (group, parts) = (worker.group(), settings.parts());
        let (shard, width) =
            (Shard::new(worker, worker.data().graph().node_count(), sharded), parts[0].row_width());
        let len = shard.held.len() * width / 2 + 1;
        let needed = 8 * len / if shard.is_sharded { 1 } else { group.local_size() };
        worker.check_host_room("the vectors", needed, "lower --dimensions, or use more hosts")?;
        let cells = if shard.is_sharded || group.size() == 1 {
            Cells::private(len).map_err(GraphError::from)?
        } else {
            let created = (group.rank() == 0)
                .then(|| Cells::shared(len))
                .transpose()
                .map_err(GraphError::from)?;
            let paths =
                group.gather(&created.as_ref().and_then(Cells::path).unwrap_or_default())?;
            created.map_or_else(|| Cells::attach(&paths[0]), Ok).map_err(GraphError::from)?
        };
        let table = Self { cells, shard, width };

        // As in word2vec, vectors start small and contexts at zero.
        let (dimensions, key) =
            (settings.dimensions / parts.len(), Key::new(settings.seed).of(Purpose::Table));
        let (first, padded) = (table.shard.held.start, dimensions.next_multiple_of(8));
        share(table.shard.rows, group.rank(), group.size()).into_par_iter().for_each(|node| {
            let (key, mut row) = (key.at(node as u64), vec![0.0; padded * parts.len()]);
            for (at, value) in
                (0..).zip(row.chunks_mut(padded).flat_map(|part| &mut part[..dimensions]))
            {
                *value = (key.at(at).unit() - 0.5) / dimensions as f32;
            }
            add(table.row(node - first), &row);
        });
        group.any(false)?;
        Ok(table)
    }

    /// The rows that this rank holds.
    pub fn cells(&self) -> &[AtomicU64] {
        &self.cells[..self.cells.len() - 1]
    }

    /// One of those.
    pub fn row(&self, row: usize) -> &[AtomicU64] {
        &self.cells[row * self.width / 2..][..self.width / 2]
    }

    /// The first chunk that no worker on this table has claimed.
    pub fn next_chunk(&self) -> &AtomicU64 {
        &self.cells[self.cells.len() - 1]
    }

    /// A copy of some of this rank's rows.
    pub fn copy(&self, rows: &[u32]) -> Result<Tensor> {
        Ok(nhop_torch::fill_matrix(rows.len(), self.width, |copy| {
            copy.par_chunks_mut(self.width).zip(rows).for_each(|(copy, &row)| {
                copy.iter_mut()
                    .zip(values(self.row(row as usize)))
                    .for_each(|(to, from)| *to = from);
            });
        })?)
    }

    /// What a checkpoint holds of it.
    ///
    /// # Safety
    /// The result must be dropped before the table, and no rank may train while it is used.
    pub unsafe fn stored(&self) -> Result<NamedTensor> {
        let (start, bytes) = (self.cells.as_ptr().expose_provenance(), size_of_val(self.cells()));
        // SAFETY: atomics may be written through a shared reference, and the caller vouches for the rest.
        let view =
            unsafe { nhop_torch::borrowed_tensor((), start, bytes, Kind::Float, Device::Cpu) }?;
        let view = view.f_view([self.shard.held.len() as i64, self.width as i64])?;
        Ok(NamedTensor::rows("vectors".into(), view, self.shard.clone()))
    }

    /// Refuses values that have run away. All ranks must call it.
    pub fn check(&self, worker: &Worker) -> Result<()> {
        let is_sane = self
            .cells()
            .par_chunks(1 << 16)
            .all(|cells| values(cells).all(|value| value.abs() < RUNAWAY));
        if worker.group().any(!is_sane)? { Err(TrainError::RanAway) } else { Ok(()) }
    }

    /// On rank 0, every node's vector; on the others, no rows. LINE's parts each get length one.
    pub fn finish(&self, worker: &Worker, settings: &Embedding) -> Result<Tensor> {
        let (group, dimensions) = (worker.group(), settings.dimensions / settings.parts().len());
        let count =
            if self.shard.is_sharded || group.rank() == 0 { self.shard.held.len() } else { 0 };
        let local_vectors = nhop_torch::fill_matrix(count, settings.dimensions, |vectors| {
            vectors.par_chunks_mut(settings.dimensions).enumerate().for_each(|(row, vector)| {
                for (part, cells) in vector
                    .chunks_mut(dimensions)
                    .zip(self.row(row).chunks(dimensions.next_multiple_of(8) / 2))
                {
                    part.iter_mut().zip(values(cells)).for_each(|(to, from)| *to = from);
                    let length = part.iter().map(|value| value * value).sum::<f32>().sqrt();
                    part.iter_mut()
                        .filter(|_| settings.method == Method::Line && length > 0.0)
                        .for_each(|value| *value /= length);
                }
            });
        })?;
        if !self.shard.is_sharded {
            return Ok(local_vectors);
        }
        let counts = |count: &dyn Fn(usize) -> usize| Vec::from_iter((0..group.size()).map(count));
        let sent = counts(&|rank| if rank == 0 { count } else { 0 });
        let received = counts(&|rank| {
            if group.rank() == 0 { share(self.shard.rows, rank, group.size()).len() } else { 0 }
        });
        Ok(group.all_to_all(&local_vectors, &sent, &received)?)
    }
}
