//! The ways to learn a range of chunks.
//!
//! CPU threads change the host's table in place. A GPU, or a rank of a sharded table, works on a copy of
//! some rows and then adds what it changed.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use nhop_graph::{GraphError, NodeId};
use nhop_models::{SkipGram, WalkBatch, WalkQueue};
use nhop_shm::Cells;
use nhop_torch::tch::Tensor;
use rayon::prelude::*;

use super::corpus::{CHUNK, Corpus};
use super::table::{Table, add, values};
use crate::runtime::placement::GpuData;
use crate::runtime::{Route, distinct, share};
use crate::{Result, Worker};

/// The chunks of a round, for each CPU thread that changes the table in place, and for each that works on
/// a copy. Ranks meet after each round.
const IN_PLACE: usize = 256;
const ON_A_COPY: usize = 16;
/// The most walks that a GPU takes at once, and the fewest nodes for each.
const GPU_WALKS: usize = 1 << 14;
const NODES_PER_GPU_WALK: usize = 8;
/// About how many visits, at a learning rate of one, bring a row to where a round's walks would have it.
const SETTLING_VISITS: f32 = 1.0;

/// Calls `read` with the values of one of this module's own matrices.
fn view<T>(matrix: &Tensor, read: impl FnOnce(&[f32]) -> T) -> Result<T, nhop_torch::TorchError> {
    // SAFETY: they are private copies, and no `read` here changes a tensor.
    unsafe { nhop_torch::view_matrix(matrix, read) }
}

/// Takes up to `count` of the chunks before `end` that no worker on `table` has.
fn claim(table: &Table, count: usize, end: usize) -> Option<Range<usize>> {
    let take = |next: u64| (next < end as u64).then(|| (next + count as u64).min(end as u64));
    let first = table.next_chunk().fetch_update(Relaxed, Relaxed, take).ok()? as usize;
    Some(first..end.min(first + count))
}

pub(super) struct Rounds<'a> {
    pub worker: &'a Worker,
    pub corpus: &'a Corpus,
    pub table: &'a Table,
    pub parts: Vec<SkipGram>,
    /// Rows are fetched for each round, because no device has them all.
    pub is_piecewise: bool,
    /// Threads that change the table in place while a GPU works.
    pub cpu_workers: usize,
}

impl Rounds<'_> {
    fn chunks_per_launch(&self) -> usize {
        (self.table.shard.rows / NODES_PER_GPU_WALK)
            .min(GPU_WALKS)
            .div_ceil(self.corpus.per_chunk)
            .max(1)
    }

    /// The copies whose changes are added up.
    fn copies(&self) -> usize {
        self.worker.group().size() + usize::from(self.cpu_workers > 0)
    }

    /// The chunks in a round, over all ranks. All ranks must call it.
    pub fn length(&self) -> Result<usize> {
        let mut local_count = [match (self.worker.gpu(), self.is_piecewise) {
            (None, false) => IN_PLACE * self.worker.threads(),
            (None, true) => ON_A_COPY * self.worker.threads(),
            (Some(_), true) => self.chunks_per_launch(),
            // Enough visits to each node to pay for copying its row twice.
            (Some(_), false) => {
                (self.table.shard.rows * if self.copies() > 1 { 16 } else { 256 }).div_ceil(CHUNK)
            }
        } as f64];
        self.worker.group().sum_values(&mut local_count)?;
        Ok(local_count[0] as usize)
    }

    /// What `batches` make of `copy`.
    fn train(
        &self,
        copy: &Tensor,
        batches: impl Iterator<Item = Result<WalkBatch>>,
    ) -> Result<Vec<f32>> {
        let Some(GpuData { gpu, ring, .. }) = &self.worker.gpu_data else {
            let cells = Cells::private(copy.numel() / 2).map_err(GraphError::from)?;
            view(copy, |copy| add(&cells, copy))?;
            let parts = &self.parts;
            let learn =
                |batch: &WalkBatch| parts.iter().try_for_each(|part| part.train(&cells, batch));
            batches.collect::<Result<Vec<_>>>()?.par_iter().try_for_each(learn)?;
            return Ok(values(&cells).collect());
        };
        let stream = gpu.stream()?;
        let buffer = view(copy, |copy| stream.upload(copy))??;
        let queue = WalkQueue::new(&self.parts, &buffer, &stream, ring)?;
        // Each batch is made and copied while earlier ones run.
        for batch in batches {
            queue.push(&batch?)?;
            self.worker.group().advance();
        }
        Ok(stream.download(&buffer)?)
    }

    /// How `batches` move each row of `copy`. Where several copies would each take a busy row all the way,
    /// their sum would overshoot, so each one's move is shortened to its part of the joint one.
    fn moves(
        &self,
        copy: &Tensor,
        batches: impl Iterator<Item = Result<WalkBatch>>,
    ) -> Result<Tensor> {
        let (rows, width, copies) =
            (copy.size()[0] as usize, self.table.width, self.copies() as f32);
        let mut visits = vec![0.0; rows];
        let mut count = |mut batch: WalkBatch| {
            let weight = batch.rate() / SETTLING_VISITS;
            batch
                .rows_mut()
                .take_while(|_| copies > 1.0)
                .for_each(|row| visits[row.index()] += weight);
            batch
        };
        let trained = self.train(copy, batches.map(|batch| batch.map(&mut count)))?;
        Ok(view(copy, |copy| {
            nhop_torch::fill_matrix(rows, width, |moves| {
                moves.par_chunks_mut(width).zip(&visits).enumerate().for_each(
                    |(row, (moves, &weight))| {
                        let part = if weight > 0.0 {
                            f32::exp_m1(-copies * weight) / (copies * f32::exp_m1(-weight))
                        } else {
                            1.0
                        };
                        for ((to, new), old) in
                            moves.iter_mut().zip(&trained[row * width..]).zip(&copy[row * width..])
                        {
                            *to = part * (new - old);
                        }
                    },
                );
            })
        })??)
    }

    fn add_moves(&self, rows: &[u32], moves: &[f32]) {
        let table = self.table;
        rows.par_iter()
            .zip(moves.par_chunks(table.width))
            .for_each(|(&row, moves)| add(table.row(row as usize), moves));
    }

    fn on_a_whole_copy(&self, end: usize) -> Result<()> {
        let (rows, count) =
            (Vec::from_iter(0..self.table.shard.rows as u32), self.chunks_per_launch());
        let batches = std::iter::from_fn(|| claim(self.table, count, end))
            .map(|chunks| self.corpus.batch(chunks));
        let moves = self.moves(&self.table.copy(&rows)?, batches)?;
        Ok(view(&moves, |moves| self.add_moves(&rows, moves))?)
    }

    fn piecewise(&self, chunks: Range<usize>) -> Result<()> {
        let (worker, group) = (self.worker, self.worker.group());
        let assigned = share(chunks.len(), group.rank(), group.size());
        let (assigned, step) = (
            chunks.start + assigned.start..chunks.start + assigned.end,
            if worker.gpu().is_some() { self.chunks_per_launch() } else { 1 },
        );
        let (corpus, firsts) = (self.corpus, Vec::from_iter(assigned.clone().step_by(step)));
        let mut batches = firsts
            .par_iter()
            .map(|&first| corpus.batch(first..assigned.end.min(first + step)))
            .collect::<Result<Vec<_>>>()?;
        let (rows, positions) = distinct(&Vec::from_iter(
            batches.iter_mut().flat_map(WalkBatch::rows_mut).map(|node| node.get()),
        ));
        batches
            .iter_mut()
            .flat_map(WalkBatch::rows_mut)
            .zip(positions)
            .for_each(|(node, at)| *node = NodeId::new(at));

        let route = Route::new(worker, &self.table.shard, &rows)?;
        let copy = route.to_askers(worker, &self.table.copy(&route.named)?)?;
        let moves = route.to_holders(worker, &self.moves(&copy, batches.into_iter().map(Ok))?)?;
        // Within one rank's part, no row repeats.
        Ok(view(&moves, |moves| {
            route.parts().for_each(|part| {
                self.add_moves(&route.named[part.clone()], &moves[part.start * self.table.width..])
            });
        })?)
    }

    /// Learns `chunks`, with the other ranks.
    pub fn run(&self, chunks: Range<usize>) -> Result<()> {
        if self.is_piecewise {
            return self.piecewise(chunks);
        }
        let (Self { corpus, table, parts, .. }, on_gpu) = (self, self.worker.gpu().is_some());
        let group = self.worker.group();
        let in_place = || {
            while let Some(chunk) = claim(table, 1, chunks.end) {
                let batch = corpus.batch(chunk)?;
                parts.iter().try_for_each(|part| part.train(table.cells(), &batch))?;
                group.advance();
            }
            Ok(())
        };
        thread::scope(|scope| {
            let helpers = if on_gpu { self.cpu_workers } else { self.worker.threads() - 1 };
            let helpers = Vec::from_iter((0..helpers).map(|_| scope.spawn(in_place)));
            let outcome = if on_gpu { self.on_a_whole_copy(chunks.end) } else { in_place() };
            helpers
                .into_iter()
                .try_for_each(|helper| {
                    helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                })
                .and(outcome)
        })
    }
}
