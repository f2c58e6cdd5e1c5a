//! Sampling from the past on a GPU: per hop, count, scan and draw.
//!
//! Sizes are a list: the seeds, and then for each hop the edges and the rows that the trees have after it. Trees that
//! were drawn with room to spare are also trees of any smaller sizes that hold them.

use nhop_cuda::{Arg, Buffer, Grid, Span, Stream, args};
use nhop_graph::Purpose;

use super::arena::{bytes_of_lists, cut_into_lists};
use super::sampler::{SCAN_TILE, len};
use super::{GpuBlock, GpuTimeline, PADDING, PROGRAM};
use crate::{Fanout, SampleError, Sampling, Trees};

/// [`Trees`] on the device. Past the real rows, nodes are [`PADDING`]; past the real edges, all is
/// unspecified.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GpuTrees {
    /// As `u32`: a 0, and then the number of real rows after 0, 1 and more hops.
    pub ends: Buffer,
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
    /// A block for each hop, from the seeds outward, over all rows up to there. A last one gives each row one edge,
    /// from its own entry in `nodes`. The blocks call their rows by [`Trees::names`], and have [`Trees::bands`] for
    /// relations.
    /// A destination that only pads a block has no edges, but may have the name of a deeper row.
    pub blocks: Vec<GpuBlock>,
}

/// Draws what a [`TimedSampler`](crate::TimedSampler) draws, bit for bit, and never waits.
#[derive(Debug)]
pub struct GpuTimedSampler {
    stream: Stream,
    timeline: GpuTimeline,
    sampling: Sampling,
    tile_sums: Buffer,
}

impl GpuTimedSampler {
    /// A sampler of `timeline` that works on `stream`.
    pub fn new(
        stream: &Stream,
        timeline: &GpuTimeline,
        sampling: Sampling,
    ) -> Result<Self, SampleError> {
        sampling.check_in_time()?;
        let tile_sums = stream.gpu().allocate::<u64>((i32::MAX as usize).div_ceil(SCAN_TILE))?;
        Ok(Self { stream: stream.clone(), timeline: timeline.clone(), sampling, tile_sums })
    }

    fn hops(&self) -> usize {
        self.sampling.fanouts.len()
    }

    /// The most edges that a row can draw in one relation at `hop`.
    fn most(&self, hop: usize) -> u32 {
        if let Fanout::AtMost(count) = self.sampling.fanouts[hop] { count } else { PADDING }
    }

    /// The bytes of each list of trees of `sizes`, in order.
    fn list_bytes(&self, sizes: &[usize]) -> impl Iterator<Item = usize> {
        let rows = sizes[2 * self.hops()];
        let each = [4, 8, 4, 8, 4, 2, 4, 2].map(|bytes| bytes * rows);
        let offsets = (0..self.hops()).map(|hop| 4 * (sizes[2 * hop] + 1));
        [4 * (self.hops() + 2), 4 * (rows + 1)].into_iter().chain(each).chain(offsets)
    }

    /// The bytes that trees take with `room` for those sizes.
    pub fn bytes_for(&self, room: &[usize]) -> usize {
        bytes_of_lists(self.list_bytes(room))
    }

    /// Raises the rows after each hop to those before it, and lowers the edges to the rows.
    pub fn bound(&self, sizes: &mut [usize]) {
        for hop in 0..self.hops() {
            sizes[2 * hop + 2] = sizes[2 * hop + 2].max(sizes[2 * hop]);
            sizes[2 * hop + 1] = sizes[2 * hop + 1].min(sizes[2 * hop + 2]);
        }
    }

    /// The trees in `arena`, which has `room` for those [bounded](Self::bound) sizes, cut to the sizes `used`.
    ///
    /// # Panics
    /// If the arena is too short, or a size is missing.
    pub fn lay_out(&self, arena: &Buffer, room: &[usize], used: &[usize]) -> GpuTrees {
        let lists = cut_into_lists(arena, self.list_bytes(room).zip(self.list_bytes(used)));
        let [ends, numbers, nodes, nows, names, edges, sources, relations, ranks, bands] =
            std::array::from_fn(|list| lists[list].clone());
        let of_hop = |(hop, offsets): (usize, &Buffer)| {
            let (rows, edges, source_count) = (used[2 * hop], used[2 * hop + 1], used[2 * hop + 2]);
            let each = (0..=hop).map(|hop| self.most(hop) as usize).fold(0, usize::max);
            GpuBlock {
                nodes: names.part::<u32>(0..rows),
                offsets: offsets.clone(),
                sources: sources.part::<u32>(0..edges),
                relations: Some(bands.part::<u16>(0..edges)),
                edge_ids: None,
                source_nodes: Some(names.part::<u32>(0..source_count)),
                source_count,
                relation_count: self.timeline.relation_count * Trees::BANDS,
                max_degree: each.min(self.timeline.longest_run) * self.timeline.most_runs,
            }
        };
        let mut blocks = Vec::from_iter(lists[10..].iter().enumerate().map(of_hop));
        blocks.push(GpuBlock {
            nodes: names,
            sources: numbers.part::<u32>(0..len(&nodes)),
            offsets: numbers,
            relations: None,
            edge_ids: None,
            source_nodes: Some(nodes.clone()),
            source_count: len(&nodes),
            relation_count: 1,
            max_degree: 1,
        });
        GpuTrees { ends, nodes, nows, edges, relations, ranks, blocks }
    }

    /// Queues the sampling of `seeds`, which are their nodes as `u32`, times as `i64` and names as `u32`, under `key`.
    /// `sizes` gets two `u32` for each hop. If one of them is more than `trees` has room for, nothing is overrun, but
    /// the trees are of no use and the sizes after that one are too low.
    ///
    /// # Safety
    /// This sampler must have [laid out](Self::lay_out) `trees`, with room for the seeds, for at least one, and for
    /// fewer than 2^31 rows. The three lists must be as long as each other, and `key` must hold a key's bits. All must
    /// stay valid until the work has run.
    pub unsafe fn sample_into(
        &mut self,
        trees: &GpuTrees,
        seeds: [Span; 3],
        key: Span,
        sizes: &Buffer,
    ) -> Result<(), SampleError> {
        let launch = |kernel, grid, args: &[&[Arg]]| {
            // SAFETY: a timeline's offsets and ids are in range, the kernels check the nodes and the room, and the
            // caller vouches for the rest.
            unsafe { self.stream.launch(&PROGRAM, kernel, grid, &args.concat()) }
        };
        let (all, timeline) = (&trees.blocks[self.hops()], self.timeline.arguments());
        let lists = [&trees.ends, &trees.nodes, &trees.nows, &all.nodes, &trees.edges]
            .map(|list| list.span().into());
        let start =
            args![all.offsets.span(), all.source_count, seeds[0].bytes() / size_of::<u32>()];
        let grid = Grid::threads(all.source_count + 1);
        launch("plant_seeds", grid, &[&lists, start, &seeds.map(Arg::from)])?;
        for (hop, block) in trees.blocks[..self.hops()].iter().enumerate() {
            let (rows, offsets) = (len(&block.nodes), block.offsets.span());
            let rule = args![hop as u32, self.most(hop), rows, offsets];
            let earlier = hop.checked_sub(1).map(|before| trees.blocks[before].offsets.span());
            launch(
                "count_past",
                Grid::threads(rows + 1),
                &[&timeline, &lists, rule, args![earlier]],
            )?;
            for kernel in ["sum_tiles", "scan_tiles"] {
                let grid = Grid::blocks((rows + 1).div_ceil(SCAN_TILE));
                launch(kernel, grid, &[args![offsets, rows + 1, self.tile_sums.span()]])?;
            }
            let draw = args![
                key,
                Purpose::Sampling as u32,
                self.sampling.stream(hop),
                self.sampling.latest,
                block.source_count,
                sizes.span().part::<u32>(2 * hop..2 * hop + 2),
                block.sources.span(),
                trees.relations.span(),
                trees.ranks.span(),
                block.relations.as_ref().map(Buffer::span)
            ];
            launch("draw_past", Grid::warps(rows), &[&timeline, &lists, rule, draw])?;
        }
        Ok(())
    }
}
