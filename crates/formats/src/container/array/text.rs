//! Tables that hold nothing but numbers.

use std::path::Path;

use super::{Rule, Table};
use crate::Result;
use crate::container::sheet::{Reading, Role, Row, Sheet};

/// Reads a table whose every cell keeps `rule`.
pub fn read<R: Rule>(path: &Path, rule: R) -> Result<Table<R::Value>> {
    let keeps_blanks = rule.admit(f64::NAN).is_some();
    let sheet =
        Sheet::open(&[path.into()], &Reading { keeps_blanks, ..Reading::new(Role::Numbers) })?;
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
