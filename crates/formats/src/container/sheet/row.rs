//! One row of data, in the columns of its table.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use super::block::Cells;
use super::cell::{Cell, Value};
use super::part::Part;
use super::time::{self, First};
use crate::error::excerpt;
use crate::{FormatError, Result};

pub struct Row<'a> {
    pub(super) cells: Cells<'a>,
    /// In a file without lines, the row's number.
    pub line: u64,
    pub(super) part: &'a Part,
}

impl<'a> Row<'a> {
    pub fn path(&self) -> &Arc<Path> {
        &self.part.path
    }

    /// Where it is in its table. Later rows have greater places.
    pub fn place(&self) -> (usize, u64) {
        (self.part.index, self.line)
    }

    /// The number of its cells, in a table whose rows differ in that.
    pub fn len(&self) -> usize {
        self.cells.len()
    }

    #[inline(always)]
    pub fn cell(&self, column: usize) -> Cell<'a> {
        match &self.part.order {
            None => self.cells.get(column),
            Some(order) => self.reordered(order.get(column).copied(), column),
        }
    }

    fn reordered(&self, place: Option<usize>, column: usize) -> Cell<'a> {
        match place.and_then(|place| self.part.partition.get(place.checked_sub(self.part.width)?)) {
            Some(value) => Cell::Text(value),
            None => self.cells.get(place.unwrap_or(column)),
        }
    }

    /// Whether a comma in `column` could as well group thousands as mark decimals.
    pub fn may_group(&self, column: usize) -> bool {
        let parts = self.cell(column).as_str().and_then(|text| text.split_once(','));
        parts.filter(|_| self.part.separator != Some(b';')).is_some_and(|(whole, fraction)| {
            fraction.len() == 3 && whole.trim_start_matches('-') != "0"
        })
    }

    /// The number in `column`, or NaN for a blank. Beside any separator but a comma, a comma marks decimals.
    #[inline]
    pub fn number(&self, column: usize) -> Option<f64> {
        self.cell(column).number(self.part.separator.is_some_and(|separator| separator != b','))
    }

    /// The time in `column`, if it is in the user's format, or can be read only one way, or has `first` first.
    pub fn time(&self, column: usize, first: Option<First>) -> Option<f64> {
        match (self.cell(column), &self.part.date_format) {
            (Cell::Value(Value::Time(seconds)), _) => Some(*seconds),
            (cell, Some(format)) => {
                time::stated(&cell.text(), format).or_else(|| time::parse(cell.as_str()?, first))
            }
            (cell, None) => time::parse(cell.as_str()?, first),
        }
    }

    pub fn has_date_format(&self) -> bool {
        self.part.date_format.is_some()
    }

    /// The id in `column`, which must not be empty.
    #[inline(always)]
    pub fn id(&self, column: usize) -> Result<Cow<'a, str>> {
        match self.cell(column) {
            Cell::Text(id) if !id.is_empty() => Ok(id.into()),
            cell if cell.is_empty() => {
                Err(self.refuse(column, "an id", "fill it in, or remove the line"))
            }
            cell => Ok(cell.text()),
        }
    }

    #[cold]
    pub fn refuse(&self, column: usize, wanted: &str, remedy: &'static str) -> FormatError {
        let place =
            self.part.order.as_ref().and_then(|order| order.get(column).copied()).unwrap_or(column);
        let name = self.part.names.as_ref().and_then(|names| names.get(place));
        let name = name.map(|name| format!(" ({})", excerpt(name))).unwrap_or_default();
        FormatError::Cell {
            path: self.path().to_path_buf(),
            line: self.line,
            column: format!("{}{name}", place + 1),
            text: excerpt(&self.cell(column).text()),
            wanted: wanted.into(),
            remedy,
        }
    }
}
