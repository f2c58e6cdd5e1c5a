//! A step recorded as CUDA graphs, and replayed in one launch for each.
//!
//! There is a recording for each rung of sizes that batches are padded to.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::rc::Rc;

use nhop_cuda::Gpu;
use nhop_torch::cuda::GraphPool;

use crate::data::loader::{BatchTensors, GpuBatch, StaticBatch};
use crate::runtime::recording::{Piece, Recorder, record};
use crate::{Result, TrainError};

/// Steps run as usual before recording, in which kernels load and cuBLAS takes its workspace.
const WARM_UP: usize = 2;

/// The recordings of one loader's step: the forward and backward pass, and any fetching from the device's own
/// memory. `T` is what the step leaves in memory of its own.
pub(crate) struct Replay<T> {
    // First, so that they are dropped before the memory that they use.
    recordings: BTreeMap<i32, (Vec<Piece>, Rc<T>)>,
    traces: BTreeMap<i32, Vec<String>>,
    pool: Option<GraphPool>,
    /// Where the recordings read each batch.
    pub static_batch: StaticBatch,
    steps: usize,
}

impl<T> Replay<T> {
    pub fn new(static_batch: StaticBatch) -> Self {
        Self {
            recordings: BTreeMap::new(),
            traces: BTreeMap::new(),
            pool: None,
            static_batch,
            steps: 0,
        }
    }

    /// Queues `compute` on the completed `batch`. The result is valid until the next call.
    pub fn run(
        &mut self,
        gpu: &Gpu,
        batch: &GpuBatch,
        compute: impl Fn(&BatchTensors) -> Result<T>,
    ) -> Result<Rc<T>> {
        self.static_batch.load(batch)?;
        let (static_batch, rung) = (&self.static_batch, batch.rung());
        let step = || compute(&static_batch.complete(rung)?);
        self.steps += 1;
        if self.steps <= WARM_UP {
            return step().map(Rc::new);
        }
        if gpu.take_trace().is_some() {
            let (result, recorder) = record(Recorder::Trace(gpu.clone(), Vec::new()), step)?;
            let Some(Recorder::Trace(_, mut calls)) = recorder else { return Err(lost_recorder()) };
            calls.extend(gpu.take_trace().into_iter().flatten());
            if let Some(call) = calls.iter().find(|call| call.starts_with("wait")) {
                return Err(TrainError::Replay(format!("it makes the call `{call}`")));
            }
            return match *self.traces.entry(rung).or_insert_with(|| calls.clone()) == calls {
                true => Ok(Rc::new(result)),
                false => Err(TrainError::Replay("its work differs from step to step".into())),
            };
        }
        let (pieces, result) = match self.recordings.entry(rung) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                // A pool cannot be used again after a recording that failed.
                let pool = self.pool.take().map_or_else(GraphPool::new, Ok)?;
                let recording =
                    capture(pool, step).map_err(|error| TrainError::Replay(error.to_string()))?;
                self.pool = Some(pool);
                new.insert(recording)
            }
        };
        for piece in pieces {
            match piece {
                // SAFETY: this value holds the batch and the loader's buffers, and the trainer that owns it
                // holds the weights and the results.
                Piece::Graph(graph) => unsafe { graph.replay() }?,
                Piece::Call(call) => call()?,
            }
        }
        Ok(Rc::clone(result))
    }
}

fn lost_recorder() -> TrainError {
    TrainError::Replay("the model went on after an error".into())
}

fn capture<T>(pool: GraphPool, step: impl FnOnce() -> Result<T>) -> Result<(Vec<Piece>, Rc<T>)> {
    // SAFETY: only a model that declares itself replayable is recorded, and the results are read after a replay.
    let capture = unsafe { pool.capture() }?;
    let (result, recorder) = record(Recorder::Graphs { pool, capture, pieces: Vec::new() }, step)?;
    let Some(Recorder::Graphs { capture, mut pieces, .. }) = recorder else {
        return Err(lost_recorder());
    };
    pieces.push(Piece::Graph(capture.end()?));
    Ok((pieces, Rc::new(result)))
}
