//! What a batch of links adds to sampling: seeds that repeat, and edges that are hidden.

use nhop_cuda::{Buffer, Grid, Span, args};

use super::sampler::len;
use super::{GpuBlock, GpuSample, GpuSampler};
use crate::SampleError;

/// The nodes of some links and their negatives, on the device.
#[derive(Clone, Debug)]
pub struct LinkSeeds {
    ends: Buffer,
    count: Buffer,
    hidden: Span,
}

impl LinkSeeds {
    /// The first `count` of `ends`, where that is one `u32`. Sampling replaces each by its row among the seeds.
    pub fn new(ends: Buffer, count: Buffer) -> Self {
        Self { ends, count, hidden: Span::default() }
    }

    /// Leaves out the edges between these ascending `u32` pairs of a destination and a source, as
    /// [`Request::hiding`](crate::Request::hiding) does.
    #[must_use]
    pub fn hiding(self, hidden: Span) -> Self {
        Self { hidden, ..self }
    }
}

impl GpuSampler {
    /// As [`sample_into`](Self::sample_into), with the distinct nodes of `links` for the seeds of `sample`. `sizes`
    /// first gets the number of those. The edges that it gets include the hidden ones, which need room too.
    ///
    /// # Safety
    /// As there. The ends must be nodes of the graph, and `links` stay valid until the work has run.
    pub unsafe fn sample_links_into(
        &mut self,
        sample: &GpuSample,
        links: &LinkSeeds,
        key: Span,
        sizes: &Buffer,
    ) -> Result<(), SampleError> {
        // They are numbered as the sources of a hop from no node.
        let no_nodes = sample.seeds.part::<u32>(0..0);
        let hop = self.block(
            0,
            [no_nodes.clone(), links.count.clone(), links.ends.clone()],
            [None, None, None],
        );
        self.start(&no_nodes)?;
        self.stream.fill(&self.node_count, 0)?;
        let ranks = self.rank_new_nodes(&hop)?;
        self.relabel(&hop, &ranks, &sample.seeds, Some(sizes.span().part::<u32>(0..1)))?;
        self.sample_hops(sample, (key, links.hidden), &sizes.part::<u32>(1..len(sizes)))
    }

    /// Takes the `hidden` edges out of `block`, into which so many have been `drawn`.
    pub(super) fn hide(
        &mut self,
        block: &GpuBlock,
        drawn: Span,
        hidden: Span,
    ) -> Result<(), SampleError> {
        let (stream, rows, room) = (self.stream.clone(), len(&block.nodes), len(&block.sources));
        if hidden.bytes() == 0 || room == 0 {
            return Ok(());
        }
        let kept = self.ranks.get::<u32>(&stream, room + 1)?;
        let hop = *args![block.offsets.span(), rows, drawn, room, kept.span()];
        stream.fill(&kept, 0)?;
        let pairs = args![block.nodes.span(), block.sources.span(), hidden, hidden.bytes() / 8];
        self.launch("flag_shown", Grid::warps(rows), &[&hop[..], pairs].concat())?;
        self.scan(&kept)?;
        let mut arguments = hop.to_vec();
        let lists = [Some(&block.sources), block.relations.as_ref(), block.edge_ids.as_ref()];
        for (list, copy) in lists.into_iter().zip(&mut self.copies) {
            let list = list.map(Buffer::span).unwrap_or_default();
            let copy = copy.get::<u8>(&stream, list.bytes())?.span();
            // SAFETY: both are device buffers of one size, which outlive the work queued on them.
            unsafe { stream.copy(copy, list) }?;
            arguments.extend(args![copy, list]);
        }
        self.launch("close_gaps", Grid::threads(room.max(rows + 1)), &arguments)
    }
}
