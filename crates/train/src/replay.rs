//! A step recorded once as a CUDA graph, and replayed in one launch.

use std::rc::Rc;

use nhop_models::Accelerator;
use nhop_torch::cuda::CudaGraph;

use crate::loader::{DeviceSide, Parts};
use crate::{Result, TrainError};

/// Steps run as usual before recording, in which kernels load and buffers reach their sizes.
const WARM_UP: usize = 2;

#[derive(Debug)]
enum Recording {
    Graph(CudaGraph),
    /// An emulated GPU cannot record libtorch's operators. It runs the step again each time, and
    /// checks that a replay would have queued the same work.
    Trace(Vec<String>),
}

/// The recording of one loader's step: sampling, fetching, and the forward and backward pass.
#[derive(Debug)]
pub(crate) struct Replay {
    // First, so that it is dropped before the memory that it uses.
    recording: Option<Recording>,
    side: Rc<DeviceSide>,
    /// Where the recording reads each step's key, targets and seeds.
    fixed: Parts,
    steps: usize,
}

impl Replay {
    pub fn new(side: &Rc<DeviceSide>, first: &Parts) -> Result<Self> {
        // SAFETY: `run` fills the copies before each use.
        let fixed = unsafe { first.map(|tensor| Ok(tensor.f_empty_like()?)) }?;
        Ok(Self { recording: None, side: Rc::clone(side), fixed, steps: 0 })
    }

    pub fn is_for(&self, side: &Rc<DeviceSide>) -> bool {
        Rc::ptr_eq(&self.side, side)
    }

    /// Queues `compute` on the completed `parts`. It must leave its results in memory that lasts.
    pub fn run(
        &mut self,
        gpu: &Accelerator,
        parts: &Parts,
        compute: impl Fn(&Parts) -> Result<()>,
    ) -> Result<()> {
        self.fixed.key.f_copy_(&parts.key)?;
        self.fixed.targets.f_copy_(&parts.targets)?;
        self.fixed.nodes.f_copy_(&parts.nodes)?;
        let step = || compute(&self.side.complete(&self.fixed)?);
        self.steps += 1;
        if self.steps <= WARM_UP {
            return step();
        }

        let failed = |cause: String| TrainError::Replay(cause);
        if gpu.gpu().take_trace().is_some() {
            step()?;
            let trace = gpu.gpu().take_trace().unwrap_or_default();
            if let Some(call) = trace.iter().find(|call| call.starts_with("wait")) {
                return Err(failed(format!("it makes the call `{call}`")));
            }
            return match self.recording.get_or_insert_with(|| Recording::Trace(trace.clone())) {
                Recording::Trace(first) if *first == trace => Ok(()),
                _ => Err(failed("its work differs from step to step".into())),
            };
        }
        if self.recording.is_none() {
            let graph = CudaGraph::capture(step).map_err(|error| failed(error.to_string()))?;
            self.recording = Some(Recording::Graph(graph));
        }
        if let Some(Recording::Graph(graph)) = &self.recording {
            // SAFETY: this value holds the inputs and the loader's buffers, which keep their sizes,
            // and the trainer that owns it holds the weights and the results.
            unsafe { graph.replay() }?;
        }
        Ok(())
    }
}
