//! OGB's CSV layout for sets of graphs, in which each graph numbers its own nodes from 0.

use std::path::Path;

use nhop_graph::{Graph, GraphBuilder, GraphError, Link};

use super::{FEATURES, LABELS, are_molecules, csv};
use crate::build::edge_features::EdgeRows;
use crate::build::raw::{Membership, RawDataset};
use crate::container::array::text;
use crate::container::array::{Counts, Ids};
use crate::{FormatError, Import, Result};

/// The codes that a bond's type, its stereochemistry and its conjugation have.
const BOND_CODES: [usize; 3] = [5, 6, 2];

fn edge_rows(import: &Import, raw: &Path, edges: usize) -> Result<EdgeRows> {
    let (path, none) = (csv(raw, "edge-feat"), EdgeRows::default());
    if !path.exists() {
        return Ok(none);
    }
    let table = text::read(&path, FEATURES)?.with_rows(edges)?;
    match are_molecules(raw) {
        true => none.and_codes(import, &table, &BOND_CODES),
        false => none.and_numbers(import, &table),
    }
}

pub(super) fn read(import: &Import, raw: &Path) -> Result<RawDataset> {
    let sizes = text::read(&csv(raw, "num-node-list"), Counts)?.with_columns(1)?;
    let counts = text::read(&csv(raw, "num-edge-list"), Counts)?
        .with_rows(sizes.rows)?
        .with_columns(1)?
        .values;
    let [nodes, edges] = [&sizes.values, &counts]
        .map(|all| all.iter().fold(0u64, |sum, &count| sum.saturating_add(count)) as usize);
    if nodes > Graph::MAX_NODES {
        return Err(FormatError::content(&sizes.path)(GraphError::TooManyNodes { nodes }));
    }
    let path = csv(raw, "edge");
    let mut ends =
        text::read(&path, Ids(nodes))?.with_rows(edges)?.edge_rows()?.map(|all| all.to_vec());
    let (mut homes, mut first) = (Vec::new(), 0);
    for (graph, (&size, &count)) in (0..).zip(sizes.values.iter().zip(counts.iter())) {
        for id in ends.iter_mut().flat_map(|all| &mut all[first..first + count as usize]) {
            if u64::from(*id) >= size {
                let stray = GraphError::UnknownNode {
                    what: format!("graph {graph}"),
                    id: *id,
                    nodes: size as usize,
                };
                return Err(FormatError::content(&path)(stray));
            }
            *id += homes.len() as u32;
        }
        homes.resize(homes.len() + size as usize, graph);
        first += count as usize;
    }
    let rows = import.own_edge_rows(|| edge_rows(import, raw, edges));
    let graph = GraphBuilder::new(nodes, &ends[0], &ends[1])
        .features(&rows.values, rows.width)
        .undirected(import.undirected)
        .build()?;
    let reverse = |edge: usize| graph.contains(Link::new(ends[1][edge], ends[0][edge], 0));
    if edges > 0
        && !(0..edges.min(1000)).map(reverse).collect::<Result<Vec<_>, _>>()?.contains(&true)
    {
        import.remark("warning: the edges have no reverses, as in OGB's files of undirected graphs; pass --undirected to add them");
    }
    let optional = |name| Some(csv(raw, name)).filter(|path| path.exists());
    let features = optional("node-feat")
        .map(|path| text::read(&path, FEATURES)?.features(nodes))
        .transpose()?;
    let labels = optional("graph-label")
        .map(|path| text::read(&path, LABELS)?.labels(sizes.rows))
        .transpose()?;
    Ok(RawDataset {
        membership: Some(Membership { homes, count: sizes.rows, ids: None }),
        ..RawDataset::new(graph, features, labels)?
    })
}
