//! A step recorded as CUDA graphs, and replayed in one launch for each.
//!
//! There is a recording for each rung of sizes that batches are padded to. A collective is never recorded,
//! so that it can be polled against a deadline: it ends one graph, and the next begins after it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::rc::Rc;

use nhop_cuda::Gpu;
use nhop_torch::cuda::{Capture, CudaGraph, GraphPool};

use crate::loader::{Parts, Sampled, Workbench};
use crate::{Result, TrainError};

/// Steps run as usual before recording, in which kernels load and cuBLAS takes its workspace.
const WARM_UP: usize = 2;

enum Piece {
    Graph(CudaGraph),
    Call(Box<dyn Fn() -> Result<()>>),
}

enum Recorder {
    Graphs {
        pool: GraphPool,
        capture: Capture,
        pieces: Vec<Piece>,
    },
    /// An emulated GPU cannot record libtorch's operators. It runs the step again each time, and
    /// checks that a replay would have queued the same work.
    Trace(Gpu, Vec<String>),
}

thread_local!(static RECORDER: RefCell<Option<Recorder>> = const { RefCell::new(None) });

/// Makes `call` now; or if this thread is recording a step, at this point of every replay. Some work must be
/// queued before and after it, or a graph would be empty.
pub(crate) fn between_graphs(call: impl Fn() -> Result<()> + 'static) -> Result<()> {
    let recorder = match RECORDER.take() {
        None => return call(),
        Some(Recorder::Graphs { pool, capture, mut pieces }) => {
            pieces.extend([Piece::Graph(capture.end()?), Piece::Call(Box::new(call))]);
            Recorder::Graphs { pool, capture: pool.capture()?, pieces }
        }
        Some(Recorder::Trace(gpu, mut calls)) => {
            calls.extend(gpu.take_trace().into_iter().flatten());
            call()?;
            gpu.take_trace();
            Recorder::Trace(gpu, calls)
        }
    };
    RECORDER.set(Some(recorder));
    Ok(())
}

/// What `step` gives, and `recorder` after it.
fn record<T>(
    recorder: Recorder,
    step: impl FnOnce() -> Result<T>,
) -> Result<(T, Option<Recorder>)> {
    /// Ends the recording even if the step panics.
    struct Stop;
    impl Drop for Stop {
        fn drop(&mut self) {
            RECORDER.take();
        }
    }
    let _stop = Stop;
    RECORDER.set(Some(recorder));
    Ok((step()?, RECORDER.take()))
}

/// The recordings of one loader's step: the forward and backward pass, and any fetching from the device's own
/// memory. `T` is what the step leaves in memory of its own.
pub(crate) struct Replay<T> {
    // First, so that they are dropped before the memory that they use.
    recordings: BTreeMap<i32, (Vec<Piece>, Rc<T>)>,
    traces: BTreeMap<i32, Vec<String>>,
    pool: Option<GraphPool>,
    /// Where the recordings read each batch.
    pub bench: Workbench,
    steps: usize,
}

impl<T> Replay<T> {
    pub fn new(bench: Workbench) -> Self {
        Self { recordings: BTreeMap::new(), traces: BTreeMap::new(), pool: None, bench, steps: 0 }
    }

    /// Queues `compute` on the completed `batch`. The result is valid until the next call.
    pub fn run(
        &mut self,
        gpu: &Gpu,
        batch: &Sampled,
        compute: impl Fn(&Parts) -> Result<T>,
    ) -> Result<Rc<T>> {
        self.bench.load(batch)?;
        let (bench, rung) = (&self.bench, batch.rung());
        let step = || compute(&bench.complete(rung)?);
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
    let (result, recorder) =
        record(Recorder::Graphs { pool, capture: pool.capture()?, pieces: Vec::new() }, step)?;
    let Some(Recorder::Graphs { capture, mut pieces, .. }) = recorder else {
        return Err(lost_recorder());
    };
    pieces.push(Piece::Graph(capture.end()?));
    Ok((pieces, Rc::new(result)))
}
