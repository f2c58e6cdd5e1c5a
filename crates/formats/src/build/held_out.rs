//! The links that a source keeps out of its graph.

use nhop_graph::{Link, Split};

use crate::Result;
use crate::container::array::Table;

/// Those that validate, and those that test.
#[derive(Default)]
pub struct HeldOut {
    pub links: [Vec<Link>; 2],
    /// The pairs that they are scored against, if the source has any. If each link has its own, they are in
    /// the links' order, and as many for each.
    pub non_links: [Vec<Link>; 2],
    /// Whether the split is part of a published layout, and not a column of the user's.
    pub is_published: bool,
    /// Why the source's split could not be read. That matters only to those who predict links.
    pub unread: Option<String>,
}

impl HeldOut {
    /// The published split of which `read` gives each part's links and non-links.
    pub fn published(mut read: impl FnMut(Split) -> Result<[Vec<Link>; 2]>) -> Self {
        match read(Split::Valid).and_then(|valid| Ok([valid, read(Split::Test)?])) {
            Ok([[valid, false_valid], [test, false_test]]) => Self {
                links: [valid, test],
                non_links: [false_valid, false_test],
                is_published: true,
                unread: None,
            },
            Err(error) => Self::unread(error),
        }
    }

    pub fn unread(cause: impl ToString) -> Self {
        Self { unread: Some(cause.to_string()), ..Self::default() }
    }
}

impl Table<u32> {
    /// The links of a table with a row for each.
    pub fn links(self) -> Result<Vec<Link>> {
        let ends = self.with_columns(2)?.values;
        Ok(ends.chunks(2).map(|ends| Link::new(ends[0], ends[1], 0)).collect())
    }
}

/// The negatives of `links` in turn. Each is its link with the source or the destination replaced by a node from
/// its row of `replacements`.
pub fn corrupted(links: &[Link], replacements: [Option<Table<u32>>; 2]) -> Result<Vec<Link>> {
    let [sources, destinations] =
        replacements.map(|table| table.map(|table| table.with_rows(links.len())).transpose());
    let (tables, mut made) = ([sources?, destinations?], Vec::new());
    for (row, link) in links.iter().enumerate() {
        for (end, table) in tables.iter().enumerate() {
            let nodes = table
                .iter()
                .flat_map(|table| &table.values[row * table.columns..][..table.columns]);
            made.extend(nodes.map(|&node| match end {
                0 => Link::new(node, link.destination.get(), link.relation),
                _ => Link::new(link.source.get(), node, link.relation),
            }));
        }
    }
    Ok(made)
}
