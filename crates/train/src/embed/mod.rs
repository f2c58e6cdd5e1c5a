//! A vector for each node, by skip-gram on walks or edges.
//!
//! There are no batches, gradients or all-reduce here: workers change the vectors as they go, without
//! locks. So only a run on one thread can be repeated bit for bit.

mod corpus;
mod rounds;
mod settings;
mod table;

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nhop_graph::{Dataset, Key, atomic};
use nhop_launch::Interrupt;
use nhop_torch::tch::Tensor;

use self::corpus::Corpus;
use self::rounds::Rounds;
pub use self::settings::{Embedding, Method, Proximity};
use self::table::Table;
use crate::checkpoint::{self, Checkpoint, NamedTensor, TrainingState};
use crate::runtime::stalls;
use crate::{Event, Result, TrainError, Worker};

/// Learns an [`Embedding`] of a worker's graph. All ranks must make the same calls.
#[derive(Debug)]
#[must_use]
pub struct Embedder<'a> {
    worker: &'a Worker,
    settings: Embedding,
    checkpoint: Option<(PathBuf, Duration)>,
    is_fresh: bool,
    cpu_workers: usize,
}

impl<'a> Embedder<'a> {
    /// Hops go against the direction of edges; see [`Embedding::following`].
    pub fn new(worker: &'a Worker, settings: &Embedding) -> Self {
        Self {
            worker,
            settings: settings.clone(),
            checkpoint: None,
            is_fresh: false,
            cpu_workers: 0,
        }
    }

    /// Continues from the file `path` if there is one, and saves there `every` so often. Ctrl-C or SIGTERM
    /// also saves, and ends the run with [`TrainError::Interrupted`].
    pub fn checkpoint(self, path: &Path, every: Duration) -> Self {
        Self { checkpoint: Some((path.into(), every)), ..self }
    }

    /// With `true`, starts from the beginning even if there is a checkpoint, which stays until the next is saved.
    pub fn afresh(self, is_fresh: bool) -> Self {
        Self { is_fresh, ..self }
    }

    /// Has this many CPU threads of each rank learn beside its GPU, unless the table is sharded.
    pub fn cpu_workers(self, cpu_workers: usize) -> Self {
        Self { cpu_workers, ..self }
    }

    /// Whether no device is to hold the whole table.
    fn is_piecewise(&self) -> Result<bool> {
        let (worker, group) = (self.worker, self.worker.group());
        let bytes = worker.data().graph().node_count()
            * self.settings.parts()[0].row_width()
            * size_of::<f32>();
        let is_large = worker.gpu().is_some() && bytes > worker.room()? / 4 * 3;
        Ok(group
            .any(is_large || worker.sharding.embeddings || group.local_size() < group.size())?)
    }

    /// Calls `use_it` with what a checkpoint holds, while no rank trains.
    fn with_stored(
        &self,
        table: &Table,
        use_it: impl FnOnce(&[NamedTensor]) -> Result<()>,
    ) -> Result<()> {
        let graph = Dataset::new(self.worker.data().graph().clone()).digests(false)?;
        let key = Key::new(0).of_bytes(&serde_json::to_vec(&(graph, &self.settings))?);
        let digest = NamedTensor::whole(
            "digest of graph and settings".into(),
            Tensor::f_from_slice::<i32>(&bytemuck::cast::<_, [i32; 2]>(key.bits()))?,
        );
        // SAFETY: the view is dropped here, and all ranks are between two meetings at which they do not train.
        use_it(&[digest.fixed(), unsafe { table.stored() }?])?;
        Ok(self.worker.group().any(false).map(drop)?)
    }

    /// The chunks that an earlier run has done.
    fn resume(&self, table: &Table) -> Result<usize> {
        let Some((path, _)) = self.checkpoint.as_ref().filter(|_| !self.is_fresh) else {
            return Ok(0);
        };
        let Some(checkpoint) = Checkpoint::find(path, self.worker.group())? else { return Ok(0) };
        let loads = table.shard.is_sharded || self.worker.group().rank() == 0;
        let problem = "is of another graph or other settings; repeat its flags, or pass --force";
        self.with_stored(table, |stored| {
            checkpoint.load(&stored[..1]).map_err(|_| TrainError::run(path, problem))?;
            checkpoint.load(&stored[1..1 + usize::from(loads)])
        })?;
        Ok(checkpoint.state.steps)
    }

    /// Returns, on rank 0, a row for each node; on the others, no rows.
    pub fn run(&self, mut observe: impl FnMut(Event)) -> Result<Tensor> {
        let (Self { worker, settings, .. }, group) = (self, self.worker.group());
        settings.check()?;
        let (corpus, is_piecewise) =
            (Corpus::new(worker.data().graph(), settings)?, self.is_piecewise()?);
        let (table, interrupt) = (
            Table::new(worker, settings, is_piecewise)?,
            self.checkpoint.as_ref().map(|_| Interrupt::catch()).transpose()?,
        );
        let cpu_workers =
            if worker.gpu().is_some() && !is_piecewise { self.cpu_workers } else { 0 };
        let rounds = Rounds {
            worker,
            corpus: &corpus,
            table: &table,
            parts: settings.parts(),
            is_piecewise,
            cpu_workers,
        };
        let (mut done, mut saved_at) = (self.resume(&table)?, Instant::now());
        table.next_chunk().store(done as u64, Relaxed);
        let length = rounds.length()?;
        loop {
            if group.rank() == 0 {
                observe(Event::Walks {
                    done: corpus.total.min(done.saturating_mul(corpus.per_chunk)),
                    total: corpus.total,
                });
            }
            if done >= corpus.chunks() {
                return table.check(worker).and_then(|()| table.finish(worker, settings));
            }
            let chunks = done..corpus.chunks().min(done + length);
            done = chunks.end;
            let guard = group.timed(stalls::WALKING);
            rounds.run(chunks)?;
            let is_due =
                self.checkpoint.as_ref().is_some_and(|(_, every)| saved_at.elapsed() >= *every);
            let mut wishes =
                [is_due, interrupt.as_ref().is_some_and(Interrupt::is_requested)].map(f64::from);
            group.sum_values(&mut wishes)?;
            drop(guard);
            if let Some((path, _)) = self.checkpoint.as_ref().filter(|_| wishes != [0.0; 2]) {
                table.check(worker)?;
                self.with_stored(&table, |stored| {
                    checkpoint::write(
                        |fill| atomic::write(path, fill),
                        group,
                        &TrainingState { steps: done, ..TrainingState::default() },
                        stored,
                    )
                })?;
                saved_at = Instant::now();
            }
            if wishes[1] > 0.0 {
                return Err(TrainError::Interrupted);
            }
        }
    }
}
