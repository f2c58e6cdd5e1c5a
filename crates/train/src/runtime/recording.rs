//! The step that this thread is recording. A collective is never recorded, so that it can be polled against a
//! deadline: it ends one CUDA graph, and the next begins after it.

use std::cell::RefCell;

use nhop_cuda::Gpu;
use nhop_torch::cuda::{Capture, CudaGraph, GraphPool};

use crate::Result;

pub(crate) enum Piece {
    Graph(CudaGraph),
    Call(Box<dyn Fn() -> Result<()>>),
}

pub(crate) enum Recorder {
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
            // SAFETY: it goes on with a recording, for which whoever began it vouches.
            Recorder::Graphs { pool, capture: unsafe { pool.capture() }?, pieces }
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
pub(crate) fn record<T>(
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
