//! A type's features, put together from its tables and any that are given as numbers.

use nhop_graph::{Features, GraphError};

use super::given::Given;
use super::ids::Ids;
use super::join::Joined;
use crate::Result;
use crate::container::array::matrix::sparse_features;
use crate::container::sheet::Row;
use crate::encoder::{Encoder, TOKENS, tokens};

/// A node, a feature and its value.
type Entry = (u32, u32, f32);

/// A table that is a list of entries until a dense one proves smaller.
struct Assembly {
    shape: [usize; 2],
    entries: Vec<Entry>,
    dense: Option<Vec<f32>>,
}

impl Assembly {
    fn add(&mut self, entries: &[Entry]) -> Result<(), GraphError> {
        let [rows, width] = self.shape;
        self.entries.extend_from_slice(entries);
        if self.dense.is_none() && !Features::prefers_sparse(rows, width, self.entries.len()) {
            self.dense = Some(nhop_shm::zeroed(rows * width)?);
        }
        if let Some(dense) = &mut self.dense {
            for (node, feature, value) in std::mem::take(&mut self.entries) {
                dense[node as usize * width + feature as usize] += value;
            }
        }
        Ok(())
    }

    fn finish(self) -> Result<Features, GraphError> {
        match self.dense {
            Some(values) => Features::new(values, self.shape[1]),
            None => sparse_features(self.shape, || self.entries.iter().copied()),
        }
    }
}

/// The features of all nodes in `ids`. A node without a row gets zeros.
pub fn assemble(
    ids: &Ids,
    tables: &[(&Joined, Vec<(usize, &Encoder)>)],
    given: Option<&Given>,
) -> Result<Option<Features>> {
    let encoded: usize =
        tables.iter().flat_map(|table| &table.1).map(|(_, encoder)| encoder.width()).sum();
    let is_whole = |given: &Given| {
        given.features.rows() == ids.count()
            && given.positions.rows().all(|(row, &node)| row == node as usize)
            && given.positions.nodes.len() == ids.count()
    };
    if encoded == 0 && given.is_none_or(is_whole) {
        return Ok(given.map(|given| given.features.clone()));
    }
    let width = encoded + given.map_or(0, |given| given.features.width());
    let (mut assembly, mut first) =
        (Assembly { shape: [ids.count(), width], entries: Vec::new(), dense: None }, 0);
    for (joined, columns) in tables.iter().filter(|(_, columns)| !columns.is_empty()) {
        let encode = |entries: &mut Vec<Entry>, row: &Row| {
            let (node, mut first) = (joined.node(ids, row)?, first);
            for &(column, encoder) in columns {
                let put = |at: usize, value| {
                    entries.extend((value != 0.0).then_some((node, (first + at) as u32, value)))
                };
                encoder.encode(row, column, put)?;
                first += encoder.width();
            }
            Ok(())
        };
        joined.table.scan(Vec::new, encode, |blocks| {
            Ok(blocks.iter().try_for_each(|entries| assembly.add(entries))?)
        })?;
        first += columns.iter().map(|(_, encoder)| encoder.width()).sum::<usize>();
    }
    if let Some(Given { features, positions }) = given {
        let mut entries = Vec::new();
        for (row, &node) in positions.rows() {
            entries.clear();
            features
                .for_nonzeros(row, |at, value| entries.push((node, first as u32 + at, value)))?;
            assembly.add(&entries)?;
        }
    }
    Ok(Some(assembly.finish()?))
}

/// For each node in `ids`, a 1 for each token in the named columns of `tables`.
pub fn hash_words(ids: &Ids, tables: &[(&Joined, Vec<(usize, &str)>)]) -> Result<Option<Features>> {
    let mut all = Vec::new();
    for (joined, columns) in tables {
        let hash = |entries: &mut Vec<(u32, u32)>, row: &Row| {
            let node = joined.node(ids, row)?;
            for &(column, name) in columns.iter().filter(|column| !row.cell(column.0).is_missing())
            {
                entries.extend(
                    tokens(name, &row.cell(column).text()).into_iter().map(|token| (node, token)),
                );
            }
            Ok(())
        };
        joined.table.scan(Vec::new, hash, |blocks| {
            all.extend(blocks.into_iter().flatten());
            Ok(())
        })?;
    }
    all.sort_unstable();
    all.dedup();
    let entries = || all.iter().map(|&(node, token)| (node, token, 1.0));
    Ok((!tables.is_empty()).then(|| sparse_features([ids.count(), TOKENS], entries)).transpose()?)
}

/// Features of `shape`. `row(node, put)` calls `put(feature, value)` for a node's values that are not zero.
pub fn by_rows(
    shape: [usize; 2],
    row: impl Fn(usize, &mut dyn FnMut(u32, f32)) -> Result<()>,
) -> Result<Features> {
    let (mut assembly, mut entries) =
        (Assembly { shape, entries: Vec::new(), dense: None }, Vec::new());
    for node in 0..shape[0] {
        entries.clear();
        row(node, &mut |feature, value| entries.push((node as u32, feature, value)))?;
        assembly.add(&entries)?;
    }
    Ok(assembly.finish()?)
}
