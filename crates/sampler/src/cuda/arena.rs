//! A whole sample in one buffer, so that one copy moves it.
//!
//! Its sizes are a list: the seeds, and then for each hop the edges and the nodes after it. Since lists end in
//! padding, a sample that was drawn with room to spare is also one of any smaller sizes that hold it.

use nhop_cuda::Buffer;

use super::{GpuSample, GpuSampler};

/// Lists start at multiples of this.
const ALIGNMENT: usize = 256;

/// The bytes that lists of so many `bytes` take, one after the other.
pub(super) fn bytes_of_lists(bytes: impl Iterator<Item = usize>) -> usize {
    bytes.map(|bytes| bytes.next_multiple_of(ALIGNMENT)).sum()
}

/// Such lists in `arena`, from the `bytes` that each has room for and uses.
pub(super) fn cut_into_lists(
    arena: &Buffer,
    bytes: impl Iterator<Item = (usize, usize)>,
) -> Vec<Buffer> {
    let mut end = 0;
    let list = |(room, used): (usize, usize)| {
        let start = end;
        end += room.next_multiple_of(ALIGNMENT);
        arena.part::<u8>(start..end).part::<u8>(0..used)
    };
    bytes.map(list).collect()
}

impl GpuSampler {
    /// The bytes of each list of a sample of `sizes`, in order. Those that it lacks have none.
    fn list_bytes(&self, sizes: &[usize]) -> impl Iterator<Item = usize> {
        let of_hop = move |hop: usize| {
            let (rows, edges, nodes) = (sizes[2 * hop], sizes[2 * hop + 1], sizes[2 * hop + 2]);
            let relations = if self.graph.relations.is_some() { 2 * edges } else { 0 };
            let nodes = if hop < self.sampling.relabelled_hops() { 4 * nodes } else { 0 };
            let edge_ids = if self.sampling.edge_ids { 8 * edges } else { 0 };
            [4 * (rows + 1), 4 * edges, relations, edge_ids, nodes]
        };
        [4 * sizes[0]].into_iter().chain((0..self.sampling.fanouts.len()).flat_map(of_hop))
    }

    /// The bytes that a sample takes with `room` for those sizes.
    pub fn bytes_for(&self, room: &[usize]) -> usize {
        bytes_of_lists(self.list_bytes(room))
    }

    /// The sample in `arena`, which has `room` for those sizes, cut to the sizes `used`.
    ///
    /// # Panics
    /// If the arena is too short, or a size is missing.
    pub fn lay_out(&self, arena: &Buffer, room: &[usize], used: &[usize]) -> GpuSample {
        let lists = cut_into_lists(arena, self.list_bytes(room).zip(self.list_bytes(used)));
        let mut sample = GpuSample { seeds: lists[0].clone(), blocks: Vec::new() };
        for (hop, [offsets, sources, relations, edge_ids, nodes]) in
            lists[1..].as_chunks().0.iter().cloned().enumerate()
        {
            let relations = self.graph.relations.is_some().then_some(relations);
            let nodes = (hop < self.sampling.relabelled_hops()).then_some(nodes);
            sample.blocks.push(self.block(
                hop,
                [sample.nodes().clone(), offsets, sources],
                [relations, self.sampling.edge_ids.then_some(edge_ids), nodes],
            ));
        }
        sample
    }

    /// Lowers each of `sizes` to the most that a sample can have, given those before it, and raises the nodes
    /// after each hop to those before.
    pub fn bound(&self, sizes: &mut [usize]) {
        for (hop, &fanout) in self.sampling.fanouts.iter().enumerate() {
            let rows = sizes[2 * hop];
            let most = self.most_drawn(fanout).map_or(usize::MAX, |each| rows.saturating_mul(each));
            let edges = sizes[2 * hop + 1].min(most);
            let most = if hop < self.sampling.relabelled_hops() {
                self.row_capacity(sizes[0], rows, edges)
            } else {
                rows
            };
            (sizes[2 * hop + 1], sizes[2 * hop + 2]) =
                (edges, sizes[2 * hop + 2].min(most).max(rows));
        }
    }
}
