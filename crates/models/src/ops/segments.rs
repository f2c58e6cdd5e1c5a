//! The steps of a relational layer on a GPU, from a block's [`Segments`]. Each is made of other operators,
//! whose backward passes serve it.

use super::{Attention, EdgeNorm, Norms, Reduce, aggregate, attention, dense};
use crate::arguments::Scored;
use crate::block::select;
use crate::cuda::{Segments, Tiles};
use crate::tch::{Kind, Tensor};
use crate::{Block, Epilogue, ModelError, Pass, Result};

fn tiles(segments: &Segments) -> Result<&Tiles> {
    segments.tiles.as_ref().ok_or(ModelError::BadBlock("its segments are not in tiles"))
}

/// Each slot's sum of `norm` times its sources.
pub(crate) fn reduce(
    pass: &Pass,
    block: &Block,
    segments: &Segments,
    x: &Tensor,
    norm: &EdgeNorm,
) -> Result<Tensor> {
    let reduce = match norm {
        EdgeNorm::Mean => Reduce::Mean,
        EdgeNorm::Sum => Reduce::Sum,
        EdgeNorm::Given(norms) => {
            let (norms, edges) =
                (norms.f_reshape([-1])?.f_to_device(pass.device())?, block.sources.numel());
            // Padding needs no norms, and only the device knows how much of it there is.
            if norms.numel() < edges && norms.numel() < block.count_edges()? {
                return Err(ModelError::mismatch("the number of edge norms", norms.numel(), edges));
            }
            let all =
                Tensor::f_ones([segments.order.numel() as i64], (Kind::Float, pass.device()))?;
            let given = norms.numel().min(edges) as i64;
            all.f_narrow(0, 0, given)?.f_copy_(&norms.f_detach()?.f_narrow(0, 0, given)?)?;
            Reduce::Scaled(Norms::of_edges(
                &segments.slots,
                &all.f_index_select(0, &segments.order)?,
            )?)
        }
    };
    aggregate(pass, &segments.slots, x, &reduce)
}

/// For each destination, the sum over its slots of the slot's row of `x` times its relation's matrix, in one
/// product for all relations. `weights` is as for [`relational`](super::relational).
pub(crate) fn product(
    pass: &Pass,
    segments: &Segments,
    x: &Tensor,
    weights: &Tensor,
) -> Result<Tensor> {
    let ((relations, blocks, inputs, outputs), slots) = (weights.size4()?, x.size()[0]);
    let Some(tiles) = &segments.tiles else {
        let side_by_side = x.f_view([slots / relations, relations * inputs])?;
        let stacked = weights.f_reshape([relations * inputs, outputs])?;
        return dense(pass, &side_by_side, &stacked, None, &Epilogue::none());
    };
    let (length, count) = (tiles.length as i64, slots / tiles.length as i64);
    let matrices =
        aggregate(pass, &tiles.by_tile, &weights.f_reshape([relations, -1])?, &Reduce::Sum)?;
    let parts = x.f_view([count, length, blocks, inputs])?.f_transpose(1, 2)?;
    let products = parts
        .f_reshape([count * blocks, length, inputs])?
        .f_bmm(&matrices.f_view([count * blocks, inputs, outputs])?)?;
    let by_slot = products.f_view([count, blocks, length, outputs])?.f_transpose(1, 2)?;
    aggregate(pass, &tiles.by_row, &by_slot.f_reshape([slots, blocks * outputs])?, &Reduce::Sum)
}

/// The slots, over a table that has `parts` rows for each source: an edge reads the one of its relation.
fn by_relation(block: &Block, segments: &Segments, parts: usize) -> Result<Block> {
    let source_count = block.source_count * parts;
    if source_count > i32::MAX as usize {
        return Err(ModelError::mismatch(
            "the number of sources times relations",
            source_count,
            "below 2^31; use bases, or lower --batch-size",
        ));
    }
    let mut sources = segments.slots.sources.f_mul_scalar(parts as i64)?;
    if let Some(relations) = &block.relations {
        sources = sources.f_add(
            &relations
                .f_index_select(0, &segments.order)?
                .f_to_kind(Kind::Int)?
                .f_bitwise_and(0xffff)?,
        )?;
    }
    Ok(Block { sources, source_count, ..segments.slots.clone() })
}

/// For each destination, the sum over its edges of `norm` times the part of the source's row that is for the
/// edge's relation. `x` has each of a source's `parts` as a row of its own.
pub(crate) fn select_parts(
    pass: &Pass,
    block: &Block,
    segments: Segments,
    (x, parts): (&Tensor, usize),
    norm: &EdgeNorm,
) -> Result<Tensor> {
    let segments = Segments { slots: by_relation(block, &segments, parts)?, ..segments };
    let sums = reduce(pass, block, &segments, x, norm)?;
    aggregate(pass, &tiles(&segments)?.by_row, &sums, &Reduce::Sum)
}

/// For each slot, attention over its edges. `scores` has a row for each source and relation. `how(slots)`
/// describes the attention, whose dropout stream each relation changes by `stream_step` times one more
/// than its number.
pub(crate) fn attend(
    pass: &Pass,
    (block, segments): (&Block, &Segments),
    [x, scores]: [&Tensor; 2],
    stream_step: u32,
    how: impl FnOnce(&Block) -> Result<Attention>,
) -> Result<Tensor> {
    let (tiles, rows) = (tiles(segments)?, block.destination_count());
    let relations = tiles.by_tile.source_count;
    let of_slots = |list: &Tensor| match rows {
        0 => Ok(tiles.rows.f_zeros_like()?),
        _ => select(list, &tiles.rows),
    };
    let own_rows = block.own_rows.as_ref().map_or(Ok(tiles.rows.shallow_clone()), of_slots)?;
    let own_rows = own_rows.f_masked_fill(&tiles.rows.f_eq(rows as i64)?, -1)?;
    let own_scores = own_rows.f_mul_scalar(relations as i64)?.f_add(&tiles.relations)?;
    let slots = Block {
        nodes: of_slots(&block.nodes)?,
        own_rows: Some(own_rows),
        ..segments.slots.clone()
    };
    let scored = Scored {
        block: Block { own_rows: Some(own_scores), ..by_relation(block, segments, relations)? },
        streams: tiles.relations.f_add_scalar(1)?.f_mul_scalar(i64::from(stream_step))?,
    };
    attention(pass, &slots, x, scores, &Attention { scored: Some(scored), ..how(&slots)? })
}
