//! Some rows of a file, in the form in which its reader hands them to a thread.

use std::path::Path;

use super::cell::{Cell, Value};
use crate::{FormatError, Result};

pub const MAX_COLUMNS: usize = 1 << 20;
/// About how many bytes, or cells, are in a block.
pub const BLOCK: usize = 1 << 20;

pub fn too_wide(path: &Path, line: u64) -> FormatError {
    let problem = format!("has more columns than the limit of {MAX_COLUMNS}");
    FormatError::line(path, line, problem, "give wide features as a sparse matrix")
}

/// The cells of a row, in the file's order.
#[derive(Clone, Copy)]
pub enum Cells<'a> {
    Text(&'a [&'a str]),
    Values(&'a [Value]),
}

impl<'a> Cells<'a> {
    #[inline(always)]
    pub fn len(self) -> usize {
        match self {
            Self::Text(cells) => cells.len(),
            Self::Values(cells) => cells.len(),
        }
    }

    #[inline(always)]
    pub fn get(self, column: usize) -> Cell<'a> {
        match self {
            Self::Text(cells) => Cell::Text(cells[column]),
            Self::Values(cells) => (&cells[column]).into(),
        }
    }

    /// Whether all cells from `first` on are empty.
    #[inline(always)]
    pub fn are_empty_from(self, first: usize) -> bool {
        (first..self.len()).all(|column| self.get(column).is_empty())
    }
}

/// A row's line or number, and those of its cells that are filled, each with its column.
pub type Record = (u64, Vec<(usize, Value)>);

/// Calls `visit` for each of `records` as a row of `width` cells.
pub fn expand(
    records: &[Record],
    width: usize,
    visit: &mut dyn FnMut(u64, Cells) -> Result<()>,
) -> Result<()> {
    let mut row = vec![Value::Null; width];
    for (line, cells) in records {
        cells.iter().for_each(|(column, value)| row[*column] = value.clone());
        visit(*line, Cells::Values(&row))?;
        cells.iter().for_each(|(column, _)| row[*column] = Value::Null);
    }
    Ok(())
}

/// A table that its reader holds whole.
#[derive(Default)]
pub struct Document {
    /// `None` if it is a grid, which may have a title and a header in its rows.
    pub names: Option<Vec<String>>,
    pub width: usize,
    pub records: Vec<Record>,
    /// What its reader chose.
    pub remark: Option<String>,
}

/// Runs a library's `read`. Some panic on damaged files, which becomes an error, unprinted.
pub fn guarded<T, E: ToString>(
    path: &Path,
    format: &'static str,
    read: impl FnOnce() -> Result<T, E>,
) -> Result<T> {
    use std::panic::{self, AssertUnwindSafe};
    thread_local!(static READING: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });
    static HOOK: std::sync::Once = std::sync::Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !READING.get() {
                usual(info)
            }
        }));
    });
    READING.set(true);
    let outcome =
        panic::catch_unwind(AssertUnwindSafe(|| read().map_err(|cause| cause.to_string())));
    READING.set(false);
    outcome
        .unwrap_or(Err("its data cannot be decoded".into()))
        .map_err(|cause| FormatError::malformed(path, format, cause))
}
