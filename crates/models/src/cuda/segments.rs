//! A block's edges grouped by relation, on the device.
//!
//! As on the CPU, the edges of one relation into one row make a segment. Their number is not known to the
//! host, so segments go into slots, of which there are enough for any batch of the block's size. Slots
//! are the destinations of a block of their own, so the other operators serve them as they are.

use nhop_cuda::{Grid, args};

use super::group::Groups;
use super::{Kernels, indexable};
use crate::tch::{Kind, Tensor};
use crate::{Block, ModelError, Result};

/// A table with a slot for every row and relation needs no sum afterwards, and is multiplied in one
/// plain product. That is the cheaper way while it has at most this many slots for each edge.
const SLOTS_PER_EDGE: usize = 3;
/// The fewest and the most slots that meet one copy of their relation's matrix.
const TILE: [usize; 2] = [32, 1024];

/// Slots in tiles, each of which is of one relation.
#[derive(Debug)]
pub(crate) struct Tiles {
    /// The relation of each slot, and its row; an empty slot has the number of rows.
    pub relations: Tensor,
    pub rows: Tensor,
    /// The slots in a tile.
    pub length: usize,
    /// Sums each destination's slots.
    pub by_row: Block,
    /// Picks each tile's relation.
    pub by_tile: Block,
}

#[derive(Debug)]
pub(crate) struct Segments {
    /// From the block's sources to the slots, which have no own rows or nodes.
    pub slots: Block,
    /// For each of its edges, the block's; self loops are numbered after those.
    pub order: Tensor,
    /// Without tiles, slot `row * relations + relation` is that segment's.
    pub tiles: Option<Tiles>,
}

/// A block that sums `sources` by `offsets`, at most `max_degree` at a time, and whose destinations are no nodes.
fn bare_block(
    [offsets, sources]: [Tensor; 2],
    source_count: usize,
    max_degree: usize,
) -> Result<Block> {
    // Only its length is ever used.
    let nodes = offsets.f_narrow(0, 1, offsets.numel() as i64 - 1)?;
    // SAFETY: the callers in this file make the offsets and the sources together, on the device.
    let block = unsafe { Block::from_tensors([offsets, sources, nodes], source_count, None) };
    Ok(Block { own_rows: None, max_degree, ..block })
}

impl Kernels<'_> {
    /// The segments of `block`, whose edges are of `relations` relations. With `self_loop`, one more joins
    /// each destination to itself. With `needs_tiles`, a slot's edges also keep their order.
    pub fn segments(
        self,
        block: &Block,
        (relations, self_loop): (usize, bool),
        needs_tiles: bool,
    ) -> Result<Segments> {
        if block.relation_bound > relations && block.sources.numel() > 0 {
            let last = block.relation_bound - 1;
            return Err(ModelError::mismatch(
                "an edge's relation",
                last,
                format!("below {relations}"),
            ));
        }
        let (rows, edges) = (block.destination_count(), block.sources.numel());
        let count =
            indexable("the number of a layer's edges", edges + rows * usize::from(self_loop))?;
        let relations = relations + usize::from(self_loop);
        let is_table = !needs_tiles && rows * relations <= SLOTS_PER_EDGE * count;
        let (row_stride, bound) =
            if is_table { (relations, rows * relations) } else { (0, relations) };
        indexable("the number of a layer's rows times relations", bound)?;

        let [keys, edge_rows, sources] = [self.list(count)?, self.list(count)?, self.list(count)?];
        self.launch(
            "key_by_relation",
            Grid::threads(count),
            &[
                &self.block(block),
                args![self.optional(block.relations.as_ref()), edges as u32, count],
                args![relations as u32, row_stride as u32, bound as u32],
                &self.pointers([&keys, &edge_rows, &sources]),
            ],
        )?;
        let (offsets, order, tiles) = if is_table {
            let Groups { offsets, order } = self.group(&keys, bound)?;
            (offsets, order, None)
        } else {
            // The edges ascend by row, and so they still do within each relation.
            let by_relation = self.group_in_order(&keys, bound)?;
            let (offsets, tiles) = self.tile(&by_relation, [&keys, &edge_rows], rows)?;
            (offsets, by_relation.order, Some(tiles))
        };
        let lists = [offsets, sources.f_index_select(0, &order)?];
        Ok(Segments {
            slots: bare_block(lists, block.source_count, block.max_degree)?,
            order,
            tiles,
        })
    }

    /// The slots' offsets in the order of `by_relation`, and their tiles.
    fn tile(
        self,
        by_relation: &Groups,
        [keys, edge_rows]: [&Tensor; 2],
        rows: usize,
    ) -> Result<(Tensor, Tiles)> {
        let (Groups { offsets: starts, order }, count) = (by_relation, keys.numel());
        let relations = starts.numel() - 1;
        let most = count.min(rows * relations);
        let length = (most / (4 * relations)).next_power_of_two().clamp(TILE[0], TILE[1]);
        let tiles = (most / length + relations.min(most)).max(1);
        let slots = indexable("the number of a layer's segments", tiles * length)?;

        let flags = self.list(count + 1)?;
        self.launch(
            "flag_segments",
            Grid::threads(count + 1),
            &[
                &self.pointers([order, keys, edge_rows]),
                args![count, relations as u32, self.span(&flags)],
            ],
        )?;
        let (before, first_tiles) = (flags.f_cumsum(0, Kind::Int)?, self.list(relations + 1)?);
        let layout = args![
            self.span(starts),
            relations as u32,
            self.span(&before),
            length as u32,
            self.span(&first_tiles)
        ];
        self.launch("count_tiles", Grid::threads(1), &[layout])?;
        let [offsets, slot_rows, slot_relations] =
            [self.list(slots + 1)?, self.list(slots)?, self.list(slots)?];
        self.launch(
            "fill_slots",
            Grid::threads(slots + 1),
            &[
                args![self.span(order), self.span(edge_rows), count as u32, rows as u32],
                layout,
                args![slots as u32],
                &self.pointers([&offsets, &slot_rows, &slot_relations]),
            ],
        )?;

        let of_row = self.group(&slot_rows, rows)?;
        let of_tile = slot_relations.f_slice(0, 0, None, length as i64)?.f_contiguous()?;
        let tiles = Tiles {
            relations: slot_relations,
            rows: slot_rows,
            length,
            by_row: bare_block([of_row.offsets, of_row.order], slots, relations)?,
            by_tile: bare_block([self.numbers(tiles + 1)?, of_tile], relations, 1)?,
        };
        Ok((offsets, tiles))
    }
}
