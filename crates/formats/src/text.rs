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
    let has_header = named.is_some() && own.find(&first[..1])?[0].is_none();
    let column = named.filter(|_| has_header).unwrap_or(0);
    let rows = sheet
        .collect(|row| Ok((row.line, row.cells[column].to_string())))?
        .split_off(has_header.into());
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
