//! Where a text table's data starts: below any title, and below its header if it has one.

use std::collections::HashSet;
use std::path::Path;

use super::names::{Pair, is_destination_name, is_id_name, is_source_name, pair, simplified};
use super::reading::{Reading, Role};
use super::spelling::{is_blank, number};
use crate::error::excerpt;
use crate::{FormatError, Result};

/// How far down a header is looked for.
const MAX_TITLE_ROWS: usize = 10;
/// So many edges between listed nodes show that a row above them, which names none, is a header.
const MANY_EDGES: usize = 10;

/// A row near the top of a table, and its line.
pub type Sampled = (u64, Vec<String>);

/// Whether `cell` starts as a comment does, and is not a spreadsheet's `#REF!`.
pub fn is_remark(cell: &str) -> bool {
    cell.starts_with(['#', '%']) && !cell.ends_with(['!', '?']) && !is_blank(cell)
}

pub fn is_number(cell: &str) -> bool {
    number(cell, true).is_some_and(|value| !value.is_nan())
}

pub fn is_text(cell: &str) -> bool {
    number(cell, true).is_none()
}

fn filled(row: &[String]) -> usize {
    row.iter().filter(|cell| !cell.is_empty()).count()
}

/// Whether `cells` are 0, 1, 2 and so on, as pandas names columns that have no names.
pub fn counts_up(cells: &[String]) -> bool {
    cells.len() > 1 && (0..).zip(cells).all(|(number, cell): (u64, _)| *cell == number.to_string())
}

/// The most common width among `rows`; the first on a tie.
pub fn usual_width(rows: &[Sampled]) -> usize {
    let widths = || rows.iter().take(50).map(|(_, row)| row.len());
    widths()
        .rev()
        .max_by_key(|&width| widths().filter(|&other| other == width).count())
        .unwrap_or(0)
}

/// What the top of a table holds.
pub struct Heading {
    /// The sampled rows before the data.
    pub skipped: usize,
    pub names: Option<Vec<String>>,
    pub width: usize,
}

/// The first rows of a table.
pub struct Top<'a> {
    pub rows: &'a [Sampled],
    pub reading: &'a Reading<'a>,
    /// The cells of the last comment above them.
    pub remark: Option<Vec<String>>,
    /// Whether the file starts with a quote.
    pub is_quoted: bool,
}

impl Top<'_> {
    fn row(&self, index: usize) -> &[String] {
        &self.rows[index].1
    }

    /// The cells of column `at` below row `index`.
    fn column(&self, index: usize, at: usize) -> impl Iterator<Item = &String> + Clone {
        self.rows[index + 1..].iter().filter_map(move |(_, cells)| cells.get(at))
    }

    fn has_named_column(&self, row: &[String]) -> bool {
        let names = self.reading.named.iter().filter(|name| is_text(name));
        let names = HashSet::<_>::from_iter(names.map(|name| name.trim().to_lowercase()));
        row.iter().any(|cell| names.contains(&cell.to_lowercase()))
    }

    /// Whether row `index` has names that programs give to ids, and that are not data further down.
    fn has_usual_names(&self, index: usize) -> bool {
        let (row, below) = (self.row(index), &self.rows[index + 1..]);
        let is_data = |cell: &String| {
            below
                .iter()
                .any(|(_, other)| other != row && other.iter().take(3).any(|value| value == cell))
        };
        let any = |cells: &[String], test: fn(&str) -> bool| {
            cells.iter().any(|cell| test(cell) && !is_data(cell))
        };
        match self.reading.role {
            Role::Edges => {
                let few = &row[..row.len().min(16)];
                let is_end = |first: &String| {
                    let is_pair = |second: &String| {
                        pair(first, second).is_some_and(|pair| pair != Pair::Alike)
                            && !is_data(second)
                    };
                    few.iter().any(is_pair) && !is_data(first)
                };
                (any(row, is_source_name) && any(row, is_destination_name))
                    || (few.iter().all(|cell| cell.is_empty() || is_text(cell))
                        && few.iter().any(is_end))
            }
            _ => {
                (!is_number(&row[0])
                    && any(&row[..row.len().min(2)], |name| {
                        is_id_name(name) || simplified(name) == "name"
                    }))
                    || (row.iter().all(|cell| is_text(cell))
                        && any(row, |name| simplified(name) == "id"))
            }
        }
    }

    /// The columns that hold ids, if there is no header to say otherwise.
    fn ids<'r>(&self, row: &'r [String]) -> &'r [String] {
        &row[..row.len().min(if self.reading.role == Role::Edges { 2 } else { 1 })]
    }

    /// Whether row `index` is a header, going by its cells and those below; `None` if they do not say.
    fn looks_like_header(&self, index: usize) -> Option<bool> {
        let (row, below, role) = (self.row(index), &self.rows[index + 1..], self.reading.role);
        let (ids, column) = (self.ids(row), |at| self.column(index, at));
        if role == Role::Numbers {
            return Some(
                row.iter().any(|cell| is_text(cell)) && !row.iter().any(|cell| is_number(cell)),
            );
        }
        let is_above_words = !below.is_empty() && column(0).all(|cell| is_text(cell));
        let is_above_fractions =
            || (1..row.len().min(9)).all(|at| column(at).any(|cell| cell.contains('.')));
        if (row[0].is_empty() && column(0).all(|cell| !cell.is_empty()))
            || (is_above_words && counts_up(row))
            || (is_text(&row[0]) && counts_up(&row[1..]) && is_above_fractions())
        {
            return Some(true);
        }
        let known = self.reading.is_known.filter(|_| role != Role::Nodes);
        let recurs = |id: &String| below.iter().any(|(_, cells)| self.ids(cells).contains(id));
        if ids.iter().any(|id| is_number(id) || recurs(id) || known.is_some_and(|known| known(id)))
        {
            return Some(false);
        }
        let is_above_numbers = |at: usize| {
            let count =
                |test: fn(&str) -> bool| column(at).take(200).filter(|cell| test(cell)).count();
            row[at].contains(char::is_alphabetic)
                && is_text(&row[at])
                && count(is_number) > 10 * count(is_text)
        };
        // A row that is joined to no node is no use. An edge may bring its own nodes, but hardly as the only one of many.
        let joins = |known: &dyn Fn(&str) -> bool| {
            let names_nodes = |&at: &usize| !known(&row[at]) && column(at).all(|id| known(id));
            match role {
                Role::Edges => {
                    below.len() >= MANY_EDGES && (0..row.len()).filter(names_nodes).count() > 1
                }
                _ => !below.is_empty() && names_nodes(&0),
            }
        };
        if (0..row.len()).any(is_above_numbers) || known.is_some_and(joins) {
            return Some(true);
        }
        let is_value = |at: usize| {
            is_number(&row[at]) || (!row[at].is_empty() && column(at).any(|cell| *cell == row[at]))
        };
        ((ids.len()..row.len()).any(is_value) || self.reading.is_ragged).then_some(false)
    }

    /// Whether the rows before `index` can only be a title for it. With `is_header`, it is known to be one.
    fn is_below_title(&self, index: usize, is_header: bool) -> bool {
        let row = self.row(index);
        self.rows[..index].iter().all(|(_, title)| {
            let is_other_shape = title.len() != row.len() || filled(title) + 1 < row.len().max(3);
            let is_prose = title.iter().all(|cell| !is_number(cell))
                && (is_header || self.reading.role == Role::Numbers);
            (is_text(&title[0]) && is_other_shape) || is_prose
        })
    }

    /// Whether row `index` lacks only a name for a first column of distinct values, as R's
    /// `write.table` leaves it.
    fn is_short_header(&self, index: usize) -> bool {
        let (row, below) = (self.row(index), &self.rows[index + 1..]);
        let is_one_short = below.iter().all(|(_, cells)| cells.len() == row.len() + 1);
        let are_row_names = HashSet::<_>::from_iter(self.column(index, 0)).len() == below.len();
        let are_numbered = (1..)
            .zip(self.column(index, 0))
            .all(|(number, cell): (u64, _)| *cell == number.to_string());
        let is_filled =
            below.iter().any(|(_, cells)| cells.last().is_some_and(|cell| !cell.is_empty()));
        below.len() > 1
            && is_one_short
            && is_filled
            && row.iter().all(|cell| is_text(cell))
            && are_row_names
            && (self.is_quoted || are_numbered)
    }

    fn with_header(&self, index: usize) -> Heading {
        let mut names = self.row(index).to_vec();
        names[0] = names[0].strip_prefix('#').unwrap_or(&names[0]).into();
        if self.is_short_header(index) {
            names.insert(0, String::new());
        }
        Heading { skipped: index + 1, width: names.len(), names: Some(names) }
    }

    fn without_header(&self, skipped: usize) -> Heading {
        let width = usual_width(&self.rows[skipped..]);
        let names = self
            .remark
            .clone()
            .filter(|names| names.len() == width && self.has_named_column(names));
        Heading { skipped, names, width }
    }

    /// The header that a flag or its usual names give away, if there is one.
    fn named_header(&self) -> Option<usize> {
        let (rows, (stated, general)) = (self.rows, self.reading.header);
        let is_named = |&index: &usize| {
            let row = self.row(index);
            let is_whole = rows.get(index + 1).is_none_or(|(_, next)| next.len() <= row.len() + 1);
            let has_names = self.has_named_column(row)
                || (general != Some(false) && self.has_usual_names(index));
            stated != Some(false) && is_whole && has_names && self.is_below_title(index, true)
        };
        // A title may use a column's name as a word, so the header is the one as wide as the data.
        let fits = |&index: &usize| self.row(index).len() == usual_width(&rows[index + 1..]);
        let named = || (0..rows.len().min(MAX_TITLE_ROWS)).filter(is_named);
        named().find(fits).or_else(|| named().next())
    }

    /// Finds the title and the header.
    pub fn heading(&self, path: &Path) -> Result<Heading> {
        if let Some(index) = self.named_header() {
            return Ok(self.with_header(index));
        }
        // A comment without a space after its mark, among others or above numbers.
        let is_comment = |pair: &&[Sampled]| {
            is_remark(&pair[0].1[0]) && (pair[1].0 > pair[0].0 + 1 || is_number(&pair[1].1[0]))
        };
        if let comments @ 1.. = self.rows.windows(2).take_while(is_comment).count() {
            let rest = Top { rows: &self.rows[comments..], remark: None, ..*self }.heading(path)?;
            return Ok(Heading { skipped: comments + rest.skipped, ..rest });
        }
        let (width, stated) =
            (usual_width(self.rows), self.reading.header.0.or(self.reading.header.1));
        let is_full = |&index: &usize| {
            let row = self.row(index);
            self.reading.is_ragged
                || self.is_short_header(index)
                || (row.len() >= width && filled(row) >= width.min(2))
        };
        let mut candidates = (0..self.rows.len().min(MAX_TITLE_ROWS))
            .filter(|&index| self.is_below_title(index, false));
        let Some(mut first) = candidates.find(is_full) else { return Ok(self.without_header(0)) };
        if self.reading.role == Role::Numbers {
            first = candidates
                .take_while(|&index| self.looks_like_header(index) == Some(true))
                .last()
                .unwrap_or(first);
        }
        let guess = || {
            if self.is_short_header(first) {
                self.is_quoted.then_some(true)
            } else {
                self.looks_like_header(first)
            }
        };
        match stated.or_else(guess) {
            Some(true) => Ok(self.with_header(first)),
            // A short first row above text may be damaged data, and is left to be refused as such.
            Some(false) => {
                Ok(self.without_header(if is_text(&self.row(first)[0]) { 0 } else { first }))
            }
            None => Err(FormatError::MaybeHeader {
                path: path.into(),
                line: self.rows[first].0,
                text: excerpt(&self.row(first).join(",")),
                role: self.reading.role.name(),
            }),
        }
    }
}
