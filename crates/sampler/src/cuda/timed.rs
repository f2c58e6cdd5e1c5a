//! Sampling from the past on a GPU: per hop, count, scan and draw.

use nhop_cuda::{Buffer, Grid, Stream, args};
use nhop_graph::{GraphError, Key, NodeId, Timeline};

use super::sampler::{SCAN_TILE, last, len};
use super::{PADDING, PROGRAM};
use crate::{Fanout, SampleError, Sampling, Trees};

/// One hop of some [`Trees`] on the device. All but the offsets have an entry for each new row.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GpuLevel {
    /// As `u32`, where the edges of each row of the hop before start, and last their end.
    pub offsets: Buffer,
    /// As [`Trees::nodes`].
    pub nodes: Buffer,
    /// As [`Trees::nows`].
    pub nows: Buffer,
    /// As [`Trees::edges`].
    pub edges: Buffer,
    /// As [`Trees::relations`].
    pub relations: Buffer,
    /// As [`Trees::ranks`].
    pub ranks: Buffer,
}

/// Draws what a [`TimedSampler`](crate::TimedSampler) draws, bit for bit, from a copy of the timeline on the device.
#[derive(Debug)]
pub struct GpuTimedSampler {
    stream: Stream,
    sampling: Sampling,
    node_count: usize,
    /// The runs' offsets, starts and relations, and the edges' times, events and sources.
    timeline: [Buffer; 6],
}

impl GpuTimedSampler {
    /// A sampler of `timeline` that works on `stream`.
    pub fn new(
        stream: &Stream,
        timeline: &Timeline,
        sampling: Sampling,
    ) -> Result<Self, SampleError> {
        sampling.check_in_time()?;
        let (offsets, starts, relations) = timeline.runs();
        if starts.windows(2).any(|ends| ends[1] - ends[0] >= PADDING.into()) {
            return Err(SampleError::HubTooLarge);
        }
        let copy = [
            stream.upload(offsets)?,
            stream.upload(starts)?,
            stream.upload(relations)?,
            stream.upload(timeline.times())?,
            stream.upload(timeline.events())?,
            stream.upload(timeline.sources())?,
        ];
        Ok(Self {
            stream: stream.clone(),
            sampling,
            node_count: timeline.node_count(),
            timeline: copy,
        })
    }

    /// The hops of `seeds`, from those outward. The host waits once in each, to learn its size.
    pub fn sample(
        &self,
        seeds: &[NodeId],
        nows: &[i64],
        key: Key,
    ) -> Result<Vec<GpuLevel>, SampleError> {
        if seeds.len() != nows.len() {
            let (found, expected) = (nows.len(), seeds.len());
            return Err(GraphError::Length { what: "times of seeds", found, expected }.into());
        }
        let (stream, gpu) = (&self.stream, self.stream.gpu());
        let [run_offsets, starts, run_relations, times, events, sources] =
            self.timeline.each_ref().map(Buffer::span);
        let launch = |kernel, grid, args: &[_]| {
            // SAFETY: a timeline's offsets and ids are in range, the kernels check the nodes, the new rows' buffers
            // are as long as the count says, and buffers outlive the work queued on them.
            unsafe { stream.launch(&PROGRAM, kernel, grid, args) }
        };
        let (mut nodes, mut nows, mut total) =
            (stream.upload(seeds)?, stream.upload(nows)?, seeds.len());
        let mut levels = Vec::<GpuLevel>::new();
        for (hop, fanout) in self.sampling.fanouts.iter().enumerate() {
            let (rows, arrivals) = (len(&nodes), levels.last().map(|level| level.edges.span()));
            let most = if let Fanout::AtMost(count) = fanout { *count } else { PADDING };
            let (offsets, tiles) = (gpu.allocate::<u32>(rows + 1)?, (rows + 1).div_ceil(SCAN_TILE));
            let rule = [
                &args![run_offsets, starts, times, events, self.node_count][..],
                args![nodes.span(), nows.span(), arrivals, rows, most, offsets.span()],
            ]
            .concat();
            launch("count_past", Grid::threads(rows + 1), &rule)?;
            let sums = gpu.allocate::<u64>(tiles)?;
            for kernel in ["sum_tiles", "scan_tiles"] {
                launch(kernel, Grid::blocks(tiles), args![offsets.span(), rows + 1, sums.span()])?;
            }
            let count = stream.download::<u32>(&last(&offsets))?[0] as usize;
            total += count;
            if total > Trees::MAX_ROWS {
                return Err(SampleError::TooManyRows);
            }
            let level = GpuLevel {
                offsets,
                nodes: gpu.allocate::<u32>(count)?,
                nows: gpu.allocate::<i64>(count)?,
                edges: gpu.allocate::<u64>(count)?,
                relations: gpu.allocate::<u16>(count)?,
                ranks: gpu.allocate::<u32>(count)?,
            };
            let made = [&level.nodes, &level.nows, &level.edges, &level.relations, &level.ranks];
            let how = args![
                run_relations,
                sources,
                self.sampling.hop_key(key, hop).bits(),
                self.sampling.latest
            ];
            let all = [&rule[..], how, &made.map(|buffer| buffer.span().into())].concat();
            launch("draw_past", Grid::warps(rows), &all)?;
            (nodes, nows) = (level.nodes.clone(), level.nows.clone());
            levels.push(level);
        }
        Ok(levels)
    }
}
