//! The samplers that a GPU can run ahead of its steps: around nodes, around links, and of trees in time.

use std::fmt::Debug;

use nhop_cuda::{Buffer, Span, Stream};
use nhop_models::{Accelerator, Block};
use nhop_sampler::cuda::{GpuSampler, GpuTimedSampler};
use nhop_torch::tch::{Kind, Tensor};

use super::arena::ALIGNMENT;
use super::shape::Shape;
use crate::Result;
use crate::data::links::GpuLinkDraws;
use crate::data::past::Context;
use crate::runtime::placement::GpuHistory;

/// A part of a slot that has `room` for a sample of that shape.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub arena: &'a Buffer,
    pub room: &'a Shape,
}

pub(super) trait DeviceSampler: Debug {
    /// Lowers `shape` to what a sample can use, and makes its sizes fit each other.
    fn bound(&self, shape: &mut Shape);

    fn bytes_for(&self, room: &Shape) -> usize;

    /// Queues the sampling of what a loading thread has `given`, which starts with the seeds, and reports the `sizes`
    /// of each hop. Returns the nodes of the input's rows.
    ///
    /// # Safety
    /// `place` must have room for the seeds, `key` hold a key's bits, and all stay valid until the work has run.
    unsafe fn sample(
        &mut self,
        stream: &Stream,
        place: Place,
        given: &[Buffer],
        key_and_sizes: (Span, &Buffer),
    ) -> Result<Buffer>;

    /// Those nodes and the blocks, input layer first, cut to `used`.
    ///
    /// # Safety
    /// Whenever the result is used, `place` must hold a sample that is no larger than that.
    unsafe fn blocks(
        &self,
        gpu: &Accelerator,
        place: Place,
        used: &Shape,
    ) -> Result<(Tensor, Vec<Block>)>;

    /// Whether it finds the seeds itself, and reports their number before the other sizes.
    fn finds_seeds(&self) -> bool {
        false
    }

    /// The targets of the first `examples`, unless those are the header's.
    fn targets(
        &self,
        _gpu: &Accelerator,
        _place: Place,
        _examples: usize,
    ) -> Result<Option<Tensor>> {
        Ok(None)
    }
}

impl DeviceSampler for GpuSampler {
    fn bound(&self, shape: &mut Shape) {
        self.bound(&mut shape.0);
    }

    fn bytes_for(&self, room: &Shape) -> usize {
        self.bytes_for(&room.0)
    }

    unsafe fn sample(
        &mut self,
        stream: &Stream,
        Place { arena, room }: Place,
        given: &[Buffer],
        (key, sizes): (Span, &Buffer),
    ) -> Result<Buffer> {
        let sample = self.lay_out(arena, &room.0, &room.0);
        stream.fill(&sample.seeds, 0xff)?;
        // SAFETY: the loading thread has checked the seeds, and the caller vouches for the rest.
        unsafe {
            stream.copy(sample.seeds.span(), given[0].span())?;
            self.sample_into(&sample, key, sizes)?;
        }
        Ok(sample.nodes().clone())
    }

    unsafe fn blocks(
        &self,
        gpu: &Accelerator,
        place: Place,
        used: &Shape,
    ) -> Result<(Tensor, Vec<Block>)> {
        let sample = self.lay_out(place.arena, &place.room.0, &used.0);
        // SAFETY: guaranteed by the caller.
        let blocks = sample.blocks.iter().rev().map(|hop| unsafe { Block::from_gpu(gpu, hop) });
        Ok((gpu.tensor(sample.nodes(), Kind::Int)?, blocks.collect::<Result<_, _>>()?))
    }
}

/// Draws the negatives of links, and samples around all their nodes. The targets lie behind the sample.
#[derive(Debug)]
pub(super) struct LinkSampler {
    pub sampler: GpuSampler,
    pub draws: GpuLinkDraws,
}

impl LinkSampler {
    fn slots(&self, Place { arena, room }: Place) -> Buffer {
        let start = self.sampler.bytes_for(&room.0);
        arena.part::<u8>(start..start + self.draws.bytes())
    }
}

impl DeviceSampler for LinkSampler {
    fn bound(&self, shape: &mut Shape) {
        self.sampler.bound(&mut shape.0);
    }

    fn bytes_for(&self, room: &Shape) -> usize {
        self.sampler.bytes_for(&room.0) + self.draws.bytes().next_multiple_of(ALIGNMENT)
    }

    unsafe fn sample(
        &mut self,
        stream: &Stream,
        place: Place,
        given: &[Buffer],
        (key, sizes): (Span, &Buffer),
    ) -> Result<Buffer> {
        let sample = self.sampler.lay_out(place.arena, &place.room.0, &place.room.0);
        // SAFETY: the slots get nodes of the graph, and the caller vouches for the rest.
        unsafe {
            let links = self.draws.fill(stream, &self.slots(place), given, key)?;
            self.sampler.sample_links_into(&sample, &links, key, sizes)?;
        }
        Ok(sample.nodes().clone())
    }

    unsafe fn blocks(
        &self,
        gpu: &Accelerator,
        place: Place,
        used: &Shape,
    ) -> Result<(Tensor, Vec<Block>)> {
        // SAFETY: guaranteed by the caller.
        unsafe { self.sampler.blocks(gpu, place, used) }
    }

    fn finds_seeds(&self) -> bool {
        true
    }

    fn targets(&self, gpu: &Accelerator, place: Place, examples: usize) -> Result<Option<Tensor>> {
        self.draws.targets(gpu, &self.slots(place), examples).map(Some)
    }
}

/// Makes on the GPU what a [`PastSampler`](crate::data::past::PastSampler) makes. Only the pairs' features, which
/// need no trees, come from the host; they lie behind the trees.
#[derive(Debug)]
pub(super) struct TreeSampler {
    pub sampler: GpuTimedSampler,
    pub history: GpuHistory,
    pub context: Context,
    /// An example that is about pairs has this many seeds: a source, and a destination for each pair.
    pub seeds_of_pairs: Option<usize>,
}

impl TreeSampler {
    /// The bytes of the ends, the names and the features of the pairs of a batch of `shape`.
    fn pair_bytes(&self, shape: &Shape) -> [usize; 3] {
        let pairs = self.seeds_of_pairs.map_or(0, |each| shape.rows(0) - shape.rows(0) / each);
        [2, 1, 2 * self.context.pair_width()].map(|words| 4 * words * pairs)
    }

    fn pair_lists(&self, Place { arena, room }: Place, used: &Shape) -> [Buffer; 3] {
        let mut start = self.sampler.bytes_for(&room.0);
        std::array::from_fn(|list| {
            let part = arena.part::<u8>(start..start + self.pair_bytes(used)[list]);
            start += self.pair_bytes(room)[list].next_multiple_of(ALIGNMENT);
            part
        })
    }
}

impl DeviceSampler for TreeSampler {
    fn bound(&self, shape: &mut Shape) {
        self.sampler.bound(&mut shape.0);
    }

    fn bytes_for(&self, room: &Shape) -> usize {
        let pairs = self.pair_bytes(room).map(|bytes| bytes.next_multiple_of(ALIGNMENT));
        self.sampler.bytes_for(&room.0) + pairs.iter().sum::<usize>()
    }

    unsafe fn sample(
        &mut self,
        stream: &Stream,
        place: Place,
        given: &[Buffer],
        (key, sizes): (Span, &Buffer),
    ) -> Result<Buffer> {
        let trees = self.sampler.lay_out(place.arena, &place.room.0, &place.room.0);
        let pairs = self.pair_lists(place, place.room);
        // A pair that only pads joins the first seed to itself.
        stream.fill(
            &place
                .arena
                .part::<u8>(self.sampler.bytes_for(&place.room.0)..self.bytes_for(place.room)),
            0,
        )?;
        for (list, real) in pairs.iter().zip(&given[3..]) {
            // SAFETY: with room for the seeds there is room for their pairs, and the caller keeps both alive.
            unsafe { stream.copy(list.span(), real.span()) }?;
        }
        let seeds = std::array::from_fn(|list| given[list].span());
        // SAFETY: a loading thread gives a node, a time and a name for each seed; the caller vouches for the rest.
        unsafe { self.sampler.sample_into(&trees, seeds, key, sizes) }?;
        Ok(trees.nodes)
    }

    unsafe fn blocks(
        &self,
        gpu: &Accelerator,
        place: Place,
        used: &Shape,
    ) -> Result<(Tensor, Vec<Block>)> {
        let trees = self.sampler.lay_out(place.arena, &place.room.0, &used.0);
        // SAFETY: guaranteed by the caller.
        let blocks = trees.blocks.iter().rev().map(|hop| unsafe { Block::from_gpu(gpu, hop) });
        let mut blocks = blocks.collect::<Result<Vec<_>, _>>()?;
        // SAFETY: the trees were drawn from this history.
        let [context, nodes] = unsafe { self.context.of_rows_on_gpu(gpu, &self.history, &trees) }?;
        blocks[0] = blocks[0].clone().with_edge_features(&context)?;
        if self.seeds_of_pairs.is_some() {
            let [ends, names, features] = self.pair_lists(place, used);
            let (ends, names) = (gpu.tensor(&ends, Kind::Int)?, gpu.tensor(&names, Kind::Int)?);
            let (count, width) = (ends.numel() as i64, self.context.pair_width() as i64);
            let offsets = Tensor::f_arange_start_step(0, count + 1, 2, (Kind::Int, gpu.device()))?;
            // SAFETY: each pair has two ends, which are seeds.
            let pairs = unsafe { Block::from_tensors([offsets, ends, names], used.rows(0), None) };
            let features = gpu.tensor(&features, Kind::Float)?.f_view([count, width])?;
            blocks.push(pairs.with_edge_features(&features)?);
        }
        Ok((nodes, blocks))
    }
}
