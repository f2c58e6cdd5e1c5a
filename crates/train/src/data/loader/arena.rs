//! A batch that the GPU samples, in one buffer: first what the host knows of it, then the sample, and then any
//! features that are fetched ahead.

use std::ops::Range;

use nhop_cuda::Buffer;
use nhop_graph::{Key, NodeId};
use nhop_models::{Accelerator, Block};
use nhop_sampler::cuda::PADDING;
use nhop_torch::tch::{Kind, Tensor};

use crate::Result;

/// The parts start at multiples of this.
pub(super) const ALIGNMENT: usize = 256;

/// The layout of what the host knows, in words of four bytes: the key; room for the sampler to report its
/// sizes; and for each example its targets, and if it is a graph its number and the end of its nodes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Header {
    pub sizes: usize,
    pub examples: usize,
    pub columns: usize,
    pub has_graphs: bool,
}

impl Header {
    const KEY: Range<usize> = 0..2;

    fn parts(self) -> [Range<usize>; 4] {
        let graphs = if self.has_graphs { self.examples } else { 0 };
        let mut end = Self::KEY.end;
        [self.sizes, self.examples * self.columns, graphs, graphs + 1].map(|len| {
            end += len;
            end - len..end
        })
    }

    pub fn bytes(self) -> usize {
        (4 * self.parts()[3].end).next_multiple_of(ALIGNMENT)
    }

    /// Fills `bytes`. Past the real `examples`, targets are NaN and graphs are empty.
    pub fn write(
        self,
        bytes: &mut [u8],
        key: Key,
        (examples, targets): (&[NodeId], &[f32]),
        offsets: &[u32],
    ) {
        let (words, [sizes, labels, graphs, ends]) =
            (bytemuck::cast_slice_mut::<_, u32>(bytes), self.parts());
        let pad = |to: &mut [u32], real: &[u32], padding: u32| {
            to.iter_mut()
                .zip(real.iter().chain([&padding; 1].into_iter().cycle()))
                .for_each(|(to, from)| *to = *from);
        };
        words[Self::KEY].copy_from_slice(&bytemuck::cast::<_, [u32; 2]>(key.bits()));
        words[sizes].fill(0);
        pad(&mut words[labels], bytemuck::cast_slice(targets), f32::NAN.to_bits());
        pad(&mut words[graphs], bytemuck::cast_slice(examples), PADDING);
        pad(&mut words[ends], offsets, offsets.last().copied().unwrap_or(0));
    }

    pub fn key(self, arena: &Buffer) -> Buffer {
        arena.part::<u32>(Self::KEY)
    }

    pub fn sizes(self, arena: &Buffer) -> Buffer {
        arena.part::<u32>(self.parts()[0].clone())
    }

    /// The targets of the first `examples`.
    pub fn targets(self, gpu: &Accelerator, arena: &Buffer, examples: usize) -> Result<Tensor> {
        let values =
            arena.part::<u32>(self.parts()[1].clone()).part::<u32>(0..examples * self.columns);
        Ok(gpu.tensor(&values, Kind::Float)?.f_view([examples as i64, self.columns as i64])?)
    }

    /// The block that gathers the rows of `seeds` into the first `examples`, if those are graphs.
    ///
    /// # Safety
    /// Whenever the block is used, `arena` must start with a header whose graphs have at most `seeds` nodes.
    pub unsafe fn graphs(
        self,
        gpu: &Accelerator,
        arena: &Buffer,
        [examples, seeds]: [usize; 2],
    ) -> Result<Option<Block>> {
        if !self.has_graphs {
            return Ok(None);
        }
        let [_, _, graphs, ends] = self.parts();
        let list = |part, len| gpu.tensor(&arena.part::<u32>(part).part::<u32>(0..len), Kind::Int);
        let rows = Tensor::f_arange(seeds as i64, (Kind::Int, gpu.device()))?;
        let lists = [list(ends, examples + 1)?, rows, list(graphs, examples)?];
        // SAFETY: the offsets rise from 0, and the caller vouches that they end within the rows.
        Ok(Some(unsafe { Block::from_tensors(lists, seeds, None) }))
    }
}
