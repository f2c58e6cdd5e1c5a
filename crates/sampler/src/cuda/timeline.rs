//! A timeline where kernels can read it.

use nhop_cuda::{Arg, Buffer, Stream};
use nhop_graph::Timeline;

use super::PADDING;
use crate::{SampleError, Trees};

/// A copy of a [`Timeline`] on the device.
#[derive(Clone, Debug)]
pub struct GpuTimeline {
    arrays: [Buffer; 6],
    node_count: usize,
    pub(super) relation_count: usize,
    pub(super) longest_run: usize,
    pub(super) most_runs: usize,
}

impl GpuTimeline {
    /// CUDA source of `TIMELINE_PARAMETERS`, `FOR_RUNS_OF` and `past_length`, for kernels that read one.
    pub const SOURCE: &str = include_str!("timeline.cuh");

    /// Copies `timeline` to the device.
    pub fn upload(stream: &Stream, timeline: &Timeline) -> Result<Self, SampleError> {
        Trees::check_relations(timeline)?;
        let (offsets, starts, relations) = timeline.runs();
        let longest = |ends: &[u64]| ends.windows(2).map(|two| two[1] - two[0]).max().unwrap_or(0);
        let longest_run = longest(starts);
        if longest_run >= PADDING.into() {
            return Err(SampleError::HubTooLarge);
        }
        Ok(Self {
            arrays: [
                stream.upload(offsets)?,
                stream.upload(starts)?,
                stream.upload(relations)?,
                stream.upload(timeline.times())?,
                stream.upload(timeline.sources())?,
                stream.upload(timeline.events())?,
            ],
            node_count: timeline.node_count(),
            relation_count: timeline.relation_count(),
            longest_run: longest_run as usize,
            most_runs: longest(offsets) as usize,
        })
    }

    /// `TIMELINE_PARAMETERS`, which a kernel must only read.
    pub fn arguments(&self) -> Vec<Arg> {
        let arrays = self.arrays.iter().map(|array| array.span().into());
        arrays.chain([self.node_count.into()]).collect()
    }
}
