//! Tables of numbers, and lists of ids, in delimited text.

use std::path::Path;

use nhop_graph::{NodeId, NodeType};

use crate::error::excerpt;
use crate::sheet::heading::is_id_name;
use crate::sheet::{Reading, Role, Row, Sheet};
use crate::table::{Rule, Table};
use crate::{FormatError, Result};

/// Reads a table whose every cell keeps `rule`.
pub(crate) fn read<R: Rule>(path: &Path, rule: R) -> Result<Table<R::Value>> {
    let sheet = Sheet::open(&[path.into()], &Reading::new(Role::Numbers))?;
    let (columns, mut values) = (sheet.names.len().max(1), Vec::new());
    let read = |values: &mut Vec<R::Value>, row: &Row| {
        (0..columns).try_for_each(|column| {
            let value = row.number(column).and_then(|number| rule.admit(number));
            values
                .push(value.ok_or_else(|| row.refuse(column, &rule.wanted(), "fix or remove it"))?);
            Ok(())
        })
    };
    sheet.scan(Vec::new, read, |parts| {
        parts.iter().for_each(|part| values.extend_from_slice(part));
        Ok(())
    })?;
    values.shrink_to_fit();
    Ok(Table { path: path.into(), rows: values.len() / columns, values: values.into(), columns })
}

/// The nodes of type `own` whose ids are in the first column of a table.
pub fn read_nodes(path: &Path, own: &NodeType) -> Result<Vec<NodeId>> {
    let is_known = |id: &str| own.find(&[id]).is_ok_and(|found| found[0].is_some());
    // A list of ids with spaces has no separator, and a first row that is no id is a header.
    let reading =
        Reading { separator: Some(b','), header: (Some(false), None), ..Reading::new(Role::Nodes) };
    let sheet = Sheet::open(&[path.into()], &reading)?;
    let mut rows = sheet.collect(|row| Ok((row.line, row.cells[0].to_string())))?;
    if rows.first().is_some_and(|(_, id)| is_id_name(id) && !is_known(id)) {
        rows.remove(0);
    }
    let found = own.find(&Vec::from_iter(rows.iter().map(|(_, id)| id)))?;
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
