//! The second stage: what each column of a table is for, going by flags, by names, and by values.
//!
//! All guesses about users' tables are made here, and each is reported.

pub mod edge_files;
pub mod edges;
mod ends;
mod id_column;
pub mod keyed;
pub mod kinds;
pub mod splits;
mod tally;
pub mod times;

use std::borrow::Cow;
use std::collections::HashSet;

use crate::Result;
use crate::container::sheet::spelling::{whole_float, whole_number};
use crate::container::sheet::{Row, Sheet};

/// Between a graph's id and a node's. Graphs of a set may use the same ids for their nodes.
pub const JOINT: char = '\u{1f}';

/// Whether an id is that of some node.
pub type IsKnown<'a> = &'a dyn Fn(&str) -> bool;

/// A column of ids.
#[derive(Clone, Copy)]
pub struct IdColumn {
    pub at: usize,
    /// Its ids are whole numbers that were saved as floats.
    pub is_float: bool,
}

impl IdColumn {
    /// The column `at`. Ids such as `3.0` are taken for `3` if `is_known` knows them only so.
    fn new(sheet: &Sheet, at: usize, is_known: IsKnown) -> Self {
        let cells = || sheet.sampled(at).filter(|cell| !cell.is_empty());
        let is_float = cells().all(|cell| whole_float(cell).is_some())
            && cells().filter_map(whole_float).any(|whole| is_known(&whole.to_string()))
            && !cells().any(is_known);
        Self { at, is_float }
    }

    /// What the node of `row` goes by, if its graph is in the column `graph`.
    #[inline(always)]
    pub fn key<'a>(self, row: &Row<'a>, graph: Option<usize>) -> Result<Cow<'a, str>> {
        let mut id = row.id(self.at)?;
        if self.is_float
            && let Some(whole) = whole_float(&id)
        {
            id = whole.to_string().into();
        }
        Ok(match graph {
            Some(graph) => format!("{}{JOINT}{id}", row.id(graph)?).into(),
            None => id,
        })
    }
}

/// The key of `row` in `columns`, with `3` for `3.0`; `None` if a part is null. Several parts are joined as in CSV.
#[inline]
pub fn key_of<'a>(row: &Row<'a>, columns: &[usize]) -> Option<Cow<'a, str>> {
    let part = |&column: &usize| {
        // `NA` may be a country, so only what databases write for null is none.
        let text =
            Some(row.cell(column).text()).filter(|text| !["", "\\N", "NULL"].contains(&&**text))?;
        Some(whole_float(&text).map_or(text, |whole| whole.to_string().into()))
    };
    if let [column] = columns {
        return part(column);
    }
    let quoted = |part: Cow<str>| {
        if part.contains([',', '"']) {
            format!("\"{}\"", part.replace('"', "\"\""))
        } else {
            part.into()
        }
    };
    Some(
        columns
            .iter()
            .map(|column| part(column).map(quoted))
            .collect::<Option<Vec<_>>>()?
            .join(",")
            .into(),
    )
}

/// The different values in the sample of `column`, with `3` for `3.0`.
fn distinct(sheet: &Sheet, column: usize) -> HashSet<Cow<'_, str>> {
    let filled = sheet.sampled(column).filter(|cell| !cell.is_empty());
    filled
        .map(|cell| whole_float(cell).map_or(cell.into(), |whole| whole.to_string().into()))
        .collect()
}

/// Whether the sample of `column` is numbers, some of which are not whole.
fn has_fractions(sheet: &Sheet, column: usize) -> bool {
    let numbers = || {
        sheet
            .sampled(column)
            .filter(|cell| !cell.is_empty())
            .map(|cell| cell.replace(',', ".").parse::<f64>().ok())
    };
    numbers().all(|number| number.is_some())
        && numbers().flatten().any(|number| number.fract().abs() > 0.0)
}

/// Whether the sample of `column` rises by one in each row.
fn counts_rows(sheet: &Sheet, column: usize) -> bool {
    let first = sheet.sampled(column).next().and_then(whole_number);
    first.is_some_and(|first| {
        sheet.sampled(column).zip(first..).all(|(cell, number)| whole_number(cell) == Some(number))
    })
}
