//! Nodes and links of a data set, from a table of their ids.

use std::path::Path;

use nhop_graph::{Dataset, Link, NodeId, NodeType, Split};

use crate::container::sheet::names::{is_id_name, is_index_name, is_relation_name};
use crate::container::sheet::{Reading, Role, Sheet};
use crate::error::{excerpt, listed};
use crate::roles::edge_files::EdgeFiles;
use crate::roles::edges::{EdgeSheet, Side};
use crate::{FormatError, Import, Result};

/// Whether `end` of `relation`, 0 or 1, is of `node_type`. A typed relation's name starts and ends with its types.
pub fn has_end(relation: &str, end: usize, node_type: &str) -> bool {
    match end {
        0 => relation.starts_with(&format!("{node_type}:")),
        _ => relation.ends_with(&format!(":{node_type}")),
    }
}

/// What stands for the end that a query asks for.
const ASKED: &str = "?";

/// A link of which one end is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Query {
    /// The node at the other end.
    pub given: NodeId,
    /// The link's relation.
    pub relation: u32,
    /// Whether that end is its source, and not its destination.
    pub asks_for_source: bool,
}

/// The links in a table of a source and a destination; or if `data` has several relations, of a source,
/// a relation and a destination.
pub fn read_links(path: &Path, data: &Dataset) -> Result<Vec<Link>> {
    let link = |(ends, relation): ([Option<NodeId>; 2], u32)| {
        Some(Link { source: ends[0]?, destination: ends[1]?, relation })
    };
    Ok(read_ends(path, data, false)?.into_iter().filter_map(link).collect())
}

/// The queries in a table as for [`read_links`], in which each row has `?` for one of its ends.
pub fn read_queries(path: &Path, data: &Dataset) -> Result<Vec<Query>> {
    let query = |([source, destination], relation): ([Option<NodeId>; 2], u32)| {
        Some(Query { given: source.or(destination)?, relation, asks_for_source: source.is_none() })
    };
    Ok(read_ends(path, data, true)?.into_iter().filter_map(query).collect())
}

/// Each row's ends and relation. If the rows are queries, exactly one end of each is `None`.
fn read_ends(
    path: &Path,
    data: &Dataset,
    are_queries: bool,
) -> Result<Vec<([Option<NodeId>; 2], u32)>> {
    let (graph, types) = (data.graph(), data.node_types());
    let is_asked = |id: &str| are_queries && id == ASKED;
    let is_known = |id: &str| {
        is_asked(id)
            || types.iter().any(|nodes| nodes.find(&[id]).is_ok_and(|found| found[0].is_some()))
    };
    let files = EdgeFiles {
        name: None,
        paths: vec![path.into()],
        split: Split::Test,
        ends: Default::default(),
    };
    let side = Side { is_known: Some(&is_known), names: Vec::new() };
    let open = |import: Import| EdgeSheet::open(&import, &files, &[side.clone(), side.clone()]);
    let mut table = open(Import::default())?;
    let names = table.sheet.names.clone();
    if graph.forward_relations() > 1 || (graph.relations().is_some() && names.len() == 3) {
        let column = names.iter().position(|name| is_relation_name(name)).unwrap_or(1);
        table = open(Import::default().relation(&(column + 1).to_string()))?;
    }
    let others =
        (0..names.len()).filter(|&at| Some(at) != table.triple[1] && !is_index_name(&names[at]));
    if others.count() > 2 && !table.has_named_ends() {
        let problem = format!(
            "has further columns, so it is unclear which are the pairs: {}",
            listed(&names)
        );
        return Err(FormatError::table(path, problem, "call them `src` and `dst` in a header"));
    }
    // A header that names the types says which end is which.
    if let [from, to] = table.ends
        && let (Some(first), Some(second)) = (names.get(from.at), names.get(to.at))
    {
        let joins = |from: &str, to: &str| {
            let mut forward = graph.relation_names().iter().take(graph.forward_relations());
            forward.any(|name| has_end(name, 0, from) && has_end(name, 1, to))
        };
        if joins(second, first) && !joins(first, second) {
            table.ends = [to, from];
        }
    }
    let rows = table.sheet.collect(|row| {
        let relation =
            table.triple[1].filter(|_| graph.relations().is_some()).map_or(Ok(0), |column| {
                let found = graph.relation_names()[..graph.forward_relations()]
                    .iter()
                    .position(|name| *name == row.cell(column).text());
                found.ok_or_else(|| {
                    row.refuse(column, "one of the graph's relations", "see `nhop info`")
                })
            })?;
        Ok((
            row.line,
            [table.ends[0].key(row, None)?.into(), table.ends[1].key(row, None)?.into()],
            relation,
        ))
    })?;
    let ids = Vec::from_iter(rows.iter().flat_map(|row| &row.1));
    let found = types.iter().map(|nodes| nodes.find(&ids)).collect::<Result<Vec<_>, _>>()?;
    let link = |(index, (line, ends, relation)): (usize, &(u64, [String; 2], usize))| {
        if are_queries && is_asked(&ends[0]) == is_asked(&ends[1]) {
            let remedy = "put `?` for the end that you ask for, and an id at the other";
            return Err(FormatError::line(path, *line, "is no query", remedy));
        }
        let node = |end: usize| -> Result<Option<NodeId>> {
            if is_asked(&ends[end]) {
                return Ok(None);
            }
            let name = graph.relation_names().get(*relation).filter(|_| types.len() > 1);
            let fits = |node_type: &str| name.is_none_or(|name| has_end(name, end, node_type));
            let mut nodes = types
                .iter()
                .zip(&found)
                .filter(|(nodes, _)| fits(nodes.name()))
                .filter_map(|(_, all)| all[2 * index + end]);
            nodes.next().map(Some).ok_or_else(|| {
                FormatError::line(
                    path,
                    *line,
                    format!("no node has the id `{}`", excerpt(&ends[end])),
                    "fix or remove it",
                )
            })
        };
        Ok(([node(0)?, node(1)?], *relation as u32))
    };
    rows.iter().enumerate().map(link).collect()
}

/// The ids in the first column of a table, each with its line. Those of `node_type` tell a header from an id.
pub fn read_ids(path: &Path, node_type: &NodeType) -> Result<Vec<(u64, String)>> {
    let open = |separator| {
        Sheet::open(
            &[path.into()],
            &Reading { separator, header: (Some(false), None), ..Reading::new(Role::Nodes) },
        )
    };
    // Ids may have spaces in them.
    let sheet = open(None)
        .and_then(|sheet| if sheet.has_spaces() { open(Some(b',')) } else { Ok(sheet) })?;
    let first = sheet.sample.first().map_or(&[][..], |row| row);
    // `x` is what R calls a vector.
    let named = first.iter().position(|name| is_id_name(name) || name == "x");
    let has_header = named.is_some() && node_type.find(&first[..1])?[0].is_none();
    let column = named.filter(|_| has_header).unwrap_or(0);
    let rows = sheet.collect(|row| Ok((row.line, row.cell(column).text().into_owned())));
    Ok(rows?.split_off(has_header.into()))
}

/// The nodes of type `node_type` that have those ids.
pub fn read_nodes(path: &Path, node_type: &NodeType) -> Result<Vec<NodeId>> {
    let rows = read_ids(path, node_type)?;
    let found = node_type.find(&Vec::from_iter(rows.iter().map(|(_, id)| id)))?;
    let node = |(found, (line, id)): (Option<NodeId>, &(u64, String))| {
        found.ok_or_else(|| {
            FormatError::line(
                path,
                *line,
                format!("no node has the id `{}`", excerpt(id)),
                "fix or remove it",
            )
        })
    };
    found.into_iter().zip(&rows).map(node).collect()
}
