//! Copying rows of features on the host.

use nhop_graph::{Dataset, Features, NodeId};
use nhop_torch::tch::{Kind, Tensor};

use crate::{Result, TrainError};

/// How many rows ahead features are prefetched.
const AHEAD: usize = 8;

/// Fills `out` with `count` rows, each from the table and row that `place` gives. With `from_disk`,
/// all are asked for before the first is waited for.
#[inline]
pub(crate) fn read_rows<'a>(
    count: usize,
    place: impl Fn(usize) -> (&'a Features, usize),
    from_disk: bool,
    out: &mut [f32],
) -> Result<()> {
    if from_disk {
        (0..count).map(&place).for_each(|(table, row)| table.read_ahead(row));
    }
    for (index, out) in out.chunks_exact_mut((out.len() / count.max(1)).max(1)).enumerate() {
        let ((later, later_row), (table, row)) =
            (place((index + AHEAD).min(count - 1)), place(index));
        later.prefetch(later_row);
        table.read(row, out)?;
    }
    Ok(())
}

/// The features of all nodes, of whatever type, where all have the same width.
#[derive(Clone, Debug)]
pub(crate) struct HostFeatures {
    /// Each type's first node, and its table.
    tables: Vec<(usize, Features)>,
    from_disk: bool,
}

impl HostFeatures {
    pub fn new(data: &Dataset, from_disk: bool) -> Result<Self> {
        let tables = data
            .node_types()
            .iter()
            .map(|node_type| Some((node_type.range().start, node_type.features()?.clone())));
        let tables = tables
            .collect::<Option<Vec<_>>>()
            .filter(|all| all.iter().all(|entry| entry.1.width() == all[0].1.width()));
        Ok(Self {
            tables: tables.ok_or(TrainError::Missing("features of one width for all nodes"))?,
            from_disk,
        })
    }

    pub fn width(&self) -> usize {
        self.tables[0].1.width()
    }

    /// All rows as a tensor, without a copy, if they are one dense f32 table that fits in memory.
    pub fn in_place(&self) -> Result<Option<Tensor>> {
        let ([(_, table)], false) = (&self.tables[..], self.from_disk) else { return Ok(None) };
        let Some(values) = table.values() else { return Ok(None) };
        // SAFETY: the tensor goes only to models that never write to their input.
        let values = unsafe { nhop_torch::array_tensor(values, Kind::Float) }?;
        Ok(Some(values.f_view([table.rows() as i64, table.width() as i64])?))
    }

    pub fn gather_into(&self, nodes: &[NodeId], out: &mut [f32]) -> Result<()> {
        let place = |index: usize| {
            let node = nodes[index].index();
            let (first, table) =
                &self.tables[self.tables[1..].partition_point(|entry| entry.0 <= node)];
            (table, node - first)
        };
        read_rows(nodes.len(), place, self.from_disk, out)
    }

    pub fn gather(&self, nodes: &[NodeId]) -> Result<Tensor> {
        let mut outcome = Ok(());
        let fill = |out: &mut [f32]| outcome = self.gather_into(nodes, out);
        // SAFETY: every row is written, or the matrix is dropped unread.
        let rows = unsafe { nhop_torch::overwrite_matrix(nodes.len(), self.width(), fill) }?;
        outcome.map(|()| rows)
    }
}
