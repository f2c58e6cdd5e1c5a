//! A history where a GPU can read it.

use nhop_cuda::{Buffer, Stream};
use nhop_graph::{History, NodeId};
use nhop_sampler::cuda::GpuTimeline;

use crate::Result;

/// What sampling in time and the rows' contexts read, on the device.
#[derive(Clone, Debug)]
pub(crate) struct GpuHistory {
    pub timeline: GpuTimeline,
    /// As `i64`, from when each node exists.
    pub node_times: Buffer,
    /// A row of f32 for each event; empty if they have none.
    pub features: Buffer,
    pub labels: Buffer,
}

impl GpuHistory {
    /// The bytes that it takes for `history`.
    pub fn bytes(history: &History) -> usize {
        let (timeline, events) = (history.timeline(), history.events());
        let columns = events.features().map_or(0, |table| table.width())
            + events.labels().map_or(0, |labels| labels.columns());
        16 * (timeline.node_count() + timeline.times().len())
            + 10 * timeline.runs().2.len()
            + 4 * columns * events.count()
    }

    pub fn upload(stream: &Stream, history: &History) -> Result<Self> {
        let (timeline, events) = (history.timeline(), history.events());
        let numbers = |count: usize| (0..count as u32).map(NodeId::new);
        let node_times = numbers(timeline.node_count()).map(|node| history.node_time(node));
        let mut features = Vec::new();
        if let Some(table) = events.features() {
            features.resize(table.rows() * table.width(), 0.0);
            let mut rows = features.chunks_exact_mut(table.width()).enumerate();
            rows.try_for_each(|(event, row)| table.read(event, row))?;
        }
        let labels = events.labels().into_iter();
        let labels =
            labels.flat_map(|all| numbers(events.count()).flat_map(|event| all.row(event)));
        Ok(Self {
            timeline: GpuTimeline::upload(stream, timeline)?,
            node_times: stream.upload(&Vec::from_iter(node_times))?,
            features: stream.upload(&features)?,
            labels: stream.upload(&Vec::from_iter(labels.copied()))?,
        })
    }
}
