//! An object of JSON as a row on its own, with its keys for a header.

use std::path::Path;

use foldhash::HashMap;

use super::block::Cells;
use super::cell::Value;
use super::json;
use super::part::Part;
use super::row::Row;
use crate::{FormatError, Result};

pub struct Object {
    part: Part,
    cells: Vec<Value>,
    number: u64,
    /// The columns by their names, and by those in lower case.
    columns: HashMap<String, usize>,
}

impl Object {
    /// `object`, which messages call row `number` of `list`.
    pub fn new(
        (list, number): (&str, u64),
        object: &serde_json::Value,
        date_format: Option<&str>,
    ) -> Result<Self> {
        let path = Path::new(list);
        let Some((names, cells)) = json::row_of(object) else {
            return Err(FormatError::line(
                path,
                number,
                "is no object",
                "give each row as {\"column\": value}",
            ));
        };
        let loose = names.iter().enumerate().map(|(at, name)| (name.to_lowercase(), at));
        let columns = loose.chain(names.iter().cloned().zip(0..)).collect();
        Ok(Self { part: Part::alone(path, names, date_format), cells, number, columns })
    }

    pub fn row(&self) -> Row<'_> {
        Row { cells: Cells::Values(&self.cells), line: self.number, part: &self.part }
    }

    pub fn names(&self) -> &[String] {
        self.part.names.as_deref().unwrap_or_default()
    }

    /// The column called `name`, in any case.
    pub fn find(&self, name: &str) -> Option<usize> {
        self.columns.get(name).or_else(|| self.columns.get(&name.to_lowercase())).copied()
    }

    /// That of the first of `names` which it has.
    pub fn find_any(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Option<usize> {
        names.into_iter().find_map(|name| self.find(name.as_ref()))
    }

    pub fn refuse(&self, problem: impl ToString, remedy: impl ToString) -> FormatError {
        FormatError::line(&self.part.path, self.number, problem.to_string(), &remedy.to_string())
    }
}
