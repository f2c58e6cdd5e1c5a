//! Grouping items by key on the device.

use nhop_cuda::{Grid, args};

use super::Kernels;
use crate::Result;
use crate::tch::{Kind, Tensor};

/// Key `k` has the items `order[offsets[k]..offsets[k + 1]]`. The rest of `order` is any items.
pub(super) struct Groups {
    pub offsets: Tensor,
    pub order: Tensor,
}

impl Kernels<'_> {
    /// Groups the items whose `keys` are below `bound`; the others must have `bound` itself. Unless the
    /// pass is deterministic, the order within a group is left to chance, which is several times faster.
    pub(super) fn group(self, keys: &Tensor, bound: usize) -> Result<Groups> {
        if self.is_deterministic {
            return self.group_in_order(keys, bound);
        }
        let count = keys.numel();
        let (counts, ranks, order) =
            (self.list(bound + 1)?.f_zero_()?, self.list(count)?, self.list(count)?);
        let (grid, keys) = (Grid::threads(count), args![self.span(keys), count, bound as u32]);
        self.launch("count_keys", grid, &[keys, &self.pointers([&counts, &ranks])])?;
        let offsets = counts.f_cumsum(0, Kind::Int)?;
        self.launch("place_keys", grid, &[keys, &self.pointers([&offsets, &ranks, &order])])?;
        Ok(Groups { offsets, order })
    }

    /// As [`group`](Self::group), with each group's items ascending.
    pub(super) fn group_in_order(self, keys: &Tensor, bound: usize) -> Result<Groups> {
        // A radix sort takes a pass for each byte.
        let narrowest = match bound {
            ..=0xff => Kind::Uint8,
            0x100..=0x7fff => Kind::Int16,
            _ => Kind::Int,
        };
        let (sorted, order) = keys.f_to_kind(narrowest)?.f_sort_stable(true, 0, false)?;
        let all_keys = self.numbers(bound + 1)?.f_to_kind(narrowest)?;
        let offsets = all_keys.f_searchsorted::<Tensor>(&sorted, true, false, "left", None)?;
        Ok(Groups { offsets, order: order.f_to_kind(Kind::Int)? })
    }

    /// Groups the items by their `ids`, of which those that are `bound` or more are left out. Returns
    /// the distinct ids, ascending and padded, with a group for each.
    pub(super) fn group_distinct(self, ids: &Tensor, bound: usize) -> Result<(Tensor, Groups)> {
        let (count, limit) = (ids.numel(), bound as i64);
        let ids = ids.f_masked_fill(&ids.f_lt(0)?, limit)?.f_clamp_max(limit)?;
        let (sorted, order) = ids.f_sort_stable(true, 0, false)?;
        let before = sorted.f_constant_pad_nd([1, 0])?.f_narrow(0, 0, count as i64)?;
        // The first id has group 0, whether or not it differs from the zero before it.
        let changes = sorted.f_ne_tensor(&before)?.f_cumsum(0, Kind::Int)?;
        let groups = changes.f_sub(&changes.f_narrow(0, 0, count.min(1) as i64)?)?;
        let slots = count.min(bound);
        let groups = groups.f_masked_fill(&sorted.f_eq(limit)?, slots as i64)?;
        let offsets = self
            .numbers(slots + 1)?
            .f_searchsorted::<Tensor>(&groups, true, false, "left", None)?;
        let starts = offsets.f_narrow(0, 0, slots as i64)?;
        let is_unused = starts.f_eq_tensor(&offsets.f_narrow(0, 1, slots as i64)?)?;
        let distinct = sorted.f_index_select(0, &starts.f_clamp_max(count as i64 - 1)?)?;
        Ok((
            distinct.f_masked_fill(&is_unused, -1)?,
            Groups { offsets, order: order.f_to_kind(Kind::Int)? },
        ))
    }
}
