//! A type's stored features together with new rows. A file replaces only the features that it is the source of.

use std::ops::Range;

use nhop_graph::Features;

use super::features::by_rows;
use crate::Result;

/// What one of the files gives.
pub struct Source {
    /// Its place among the features.
    pub columns: Range<usize>,
    /// Whether it has a row for each node; empty if the file is not given.
    pub has_row: Vec<bool>,
    /// Of all nodes, from its first column.
    pub rows: Option<Features>,
}

/// The features of `count` nodes, of which the first have those `stored` unless one of the `sources` has a row for them.
pub fn overlay(
    stored: Option<&Features>,
    sources: &[Source],
    count: usize,
) -> Result<Option<Features>> {
    let Some(stored) = stored else { return Ok(None) };
    let row = |node: usize, put: &mut dyn FnMut(u32, f32)| {
        for Source { columns, has_row, rows } in sources {
            match rows.as_ref().filter(|_| has_row.get(node) == Some(&true)) {
                Some(rows) => {
                    rows.for_nonzeros(node, |at, value| put(columns.start as u32 + at, value))?
                }
                None if node < stored.rows() && !columns.is_empty() => {
                    stored.for_nonzeros(node, |at, value| {
                        if columns.contains(&(at as usize)) {
                            put(at, value);
                        }
                    })?
                }
                None => {}
            }
        }
        Ok(())
    };
    by_rows([count, stored.width()], row).map(Some)
}
