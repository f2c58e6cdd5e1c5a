//! Links between the nodes of a data set, from a table of their ids.

use std::path::Path;

use nhop_graph::{Dataset, Link, NodeId};

use super::edges::EdgeSheet;
use crate::error::{excerpt, listed};
use crate::sheet::heading::{is_destination_name, is_index_name, is_relation_name, is_source_name};
use crate::{FormatError, Import, Result};

/// Whether `end` of `relation`, 0 or 1, is of `node_type`. A typed relation's name starts and ends with its types.
fn has_end(relation: &str, end: usize, node_type: &str) -> bool {
    match end {
        0 => relation.starts_with(&format!("{node_type}:")),
        _ => relation.ends_with(&format!(":{node_type}")),
    }
}

/// The links in a table of a source and a destination; or if `data` has several relations, of a source,
/// a relation and a destination.
pub fn read_links(path: &Path, data: &Dataset) -> Result<Vec<Link>> {
    let (graph, types) = (data.graph(), data.node_types());
    let is_known =
        |id: &str| types.iter().any(|own| own.find(&[id]).is_ok_and(|found| found[0].is_some()));
    let open = |import: Import| EdgeSheet::open(&import, &[path.into()], Some(&is_known));
    let mut table = open(Import::default())?;
    let names = table.sheet.names.clone();
    if graph.forward_relations() > 1 || (graph.relations().is_some() && names.len() == 3) {
        let column = names.iter().position(|name| is_relation_name(name)).unwrap_or(1);
        table = open(Import::default().relation(&(column + 1).to_string()))?;
    }
    let others =
        (0..names.len()).filter(|&at| Some(at) != table.triple[1] && !is_index_name(&names[at]));
    if others.count() > 2
        && !(is_source_name(&names[table.ends[0]]) && is_destination_name(&names[table.ends[1]]))
    {
        let problem = format!(
            "has further columns, so it is unclear which are the pairs: {}",
            listed(&names)
        );
        return Err(FormatError::table(path, problem, "call them `src` and `dst` in a header"));
    }
    // A header that names the types says which end is which.
    if let [from, to] = table.ends
        && let (Some(first), Some(second)) = (names.get(from), names.get(to))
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
                    .position(|name| name == row.cells[column]);
                found.ok_or_else(|| {
                    row.refuse(column, "one of the graph's relations", "see `nhop info`")
                })
            })?;
        Ok((row.line, table.ends.map(|column| row.cells[column].to_string()), relation))
    })?;
    let ids = Vec::from_iter(rows.iter().flat_map(|row| &row.1));
    let found = types.iter().map(|own| own.find(&ids)).collect::<Result<Vec<_>, _>>()?;
    let link = |(index, (line, ends, relation)): (usize, &(u64, [String; 2], usize))| {
        let node = |end: usize| -> Result<NodeId> {
            let name = graph.relation_names().get(*relation).filter(|_| types.len() > 1);
            let fits = |own: &str| name.is_none_or(|name| has_end(name, end, own));
            let mut nodes = types
                .iter()
                .zip(&found)
                .filter(|(own, _)| fits(own.name()))
                .filter_map(|(_, all)| all[2 * index + end]);
            nodes.next().ok_or_else(|| {
                FormatError::line(
                    path,
                    *line,
                    format!("no node has the id `{}`", excerpt(&ends[end])),
                    "fix or remove it",
                )
            })
        };
        Ok(Link { source: node(0)?, destination: node(1)?, relation: *relation as u32 })
    };
    rows.iter().enumerate().map(link).collect()
}
