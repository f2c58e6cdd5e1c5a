//! Where a text table's data starts: below any title, and below its header if it has one.

use std::path::Path;

use super::cell::{is_blank, number};
use super::{Reading, Role};
use crate::error::excerpt;
use crate::{FormatError, Result};

/// How far down a header is looked for.
const MAX_TITLE_ROWS: usize = 10;

/// A row near the top of a table, and its line.
pub(super) type Sampled = (u64, Vec<String>);

/// `name` without case, marks and spaces, so that `Node ID` and `#node_id` are the same.
fn simplified(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn is_one_of(name: &str, stems: &[&str]) -> bool {
    let name = simplified(name);
    let suffixes = ["", "id", "node", "nodeid"];
    stems.iter().any(|stem| name.strip_prefix(stem).is_some_and(|rest| suffixes.contains(&rest)))
}

pub(crate) fn is_source_name(name: &str) -> bool {
    is_one_of(name, &["src", "source", "from", "id1", "node1", "head", "subject"])
}

pub(crate) fn is_destination_name(name: &str) -> bool {
    is_one_of(
        name,
        &["dst", "dest", "destination", "target", "to", "id2", "node2", "tail", "object"],
    )
}

pub(crate) fn is_id_name(name: &str) -> bool {
    is_one_of(name, &["id", "node", "vertex"])
}

/// Whether `name` is what pandas, R or Excel call a column of row numbers.
pub(crate) fn is_index_name(name: &str) -> bool {
    ["", "Unnamed: 0", "__index_level_0__", "...1"].contains(&name)
}

fn is_number(cell: &str) -> bool {
    !is_blank(cell) && number(cell, true).is_some_and(|value| !value.is_nan())
}

fn is_text(cell: &str) -> bool {
    number(cell, true).is_none()
}

fn filled(row: &[String]) -> usize {
    row.iter().filter(|cell| !cell.is_empty()).count()
}

/// What the top of a table holds.
pub(super) struct Heading {
    /// The sampled rows before the data.
    pub skipped: usize,
    pub names: Option<Vec<String>>,
    pub width: usize,
}

struct Top<'a> {
    rows: &'a [Sampled],
    reading: &'a Reading<'a>,
}

impl Top<'_> {
    fn has_named_column(&self, row: &[String]) -> bool {
        let names = self.reading.named.iter().filter(|name| is_text(name));
        names.into_iter().any(|name| row.iter().any(|cell| super::same_name(cell, name)))
    }

    fn has_usual_names(&self, row: &[String]) -> bool {
        let any = |test: fn(&str) -> bool| row.iter().any(|cell| test(cell));
        match self.reading.role {
            Role::Edges => any(is_source_name) && any(is_destination_name),
            _ => row.iter().take(2).any(|cell| is_id_name(cell)) && !is_number(&row[0]),
        }
    }

    /// The columns that hold ids, if there is no header to say otherwise.
    fn ids<'r>(&self, row: &'r [String]) -> &'r [String] {
        &row[..row.len().min(if self.reading.role == Role::Edges { 2 } else { 1 })]
    }

    /// Whether row `index` is a header, going by its cells and those below; `None` if they do not say.
    fn looks_like_header(&self, index: usize) -> Option<bool> {
        let (row, below) = (&self.rows[index].1, &self.rows[index + 1..]);
        let column = |at: usize| below.iter().filter_map(move |(_, cells)| cells.get(at));
        let is_numeric = |at: usize| {
            let (numbers, texts) = column(at).take(200).fold((0, 0), |(numbers, texts), cell| {
                (numbers + usize::from(is_number(cell)), texts + usize::from(is_text(cell)))
            });
            numbers > 10 * texts
        };
        let ids = self.ids(row);
        if self.reading.role == Role::Numbers {
            return Some(
                row.iter().any(|cell| is_text(cell)) && !row.iter().any(|cell| is_number(cell)),
            );
        }
        if row[0].is_empty() && column(0).all(|cell| !cell.is_empty()) {
            return Some(true);
        }
        if ids.iter().any(|cell| is_number(cell)) {
            return Some(false);
        }
        let recurs = |id: &String| below.iter().any(|(_, cells)| self.ids(cells).contains(id));
        let known = self.reading.is_known.filter(|_| self.reading.role != Role::Nodes);
        if ids.iter().any(|id| recurs(id) || known.is_some_and(|known| known(id))) {
            return Some(false);
        }
        if (0..row.len()).any(|at| is_text(&row[at]) && is_numeric(at)) {
            return Some(true);
        }
        let repeats = |at: usize| is_number(&row[at]) || column(at).any(|cell| *cell == row[at]);
        if (ids.len()..row.len()).any(repeats) || self.reading.is_ragged {
            return Some(false);
        }
        let is_all_known = |known: &dyn Fn(&str) -> bool| {
            below.iter().all(|(_, cells)| self.ids(cells).iter().all(|id| known(id)))
        };
        known.filter(|known| !below.is_empty() && is_all_known(known)).map(|_| true)
    }

    /// Whether the rows before `index` can only be a title for it.
    fn is_below_title(&self, index: usize) -> bool {
        let row = &self.rows[index].1;
        self.rows[..index].iter().all(|(_, title)| {
            let words = title.iter().filter(|cell| is_text(cell)).count();
            let is_other_shape = title.len() != row.len() || filled(title) + 1 < row.len().max(3);
            let is_remark = title[0].starts_with(['#', '%']) && !title[0].ends_with(['!', '?']);
            (is_text(&title[0]) && is_other_shape)
                || is_remark && !is_text(&row[0])
                || (words == filled(title)
                    && self.rows[index + 1..].iter().all(|(_, row)| is_number(&row[0])))
        })
    }
}

/// The most common width among `rows`; the first on a tie.
fn usual_width(rows: &[Sampled]) -> usize {
    let count = |width| rows.iter().take(50).filter(|(_, row)| row.len() == width).count();
    rows.iter()
        .take(50)
        .rev()
        .map(|(_, row)| row.len())
        .max_by_key(|&width| count(width))
        .unwrap_or(0)
}

/// Finds the title and header among the first `rows`. `remark` is the last comment above them.
pub(super) fn find(
    path: &Path,
    rows: &[Sampled],
    remark: Option<Vec<String>>,
    reading: &Reading,
) -> Result<Heading> {
    let top = Top { rows, reading };
    let candidates =
        || (0..rows.len().min(MAX_TITLE_ROWS)).filter(|&index| top.is_below_title(index));
    let with_header = |index: usize| {
        let (mut names, below) = (rows[index].1.clone(), &rows[index + 1..]);
        names[0] = names[0].strip_prefix('#').unwrap_or(&names[0]).into();
        // R's `write.table` numbers the rows from 1, and gives that column no name.
        let is_numbered = |(number, (_, row)): (u64, &Sampled)| {
            row.len() == names.len() + 1 && row[0] == number.to_string()
        };
        if below.len() > 1 && (1..).zip(below).all(is_numbered) {
            names.insert(0, String::new());
        }
        Ok(Heading { skipped: index + 1, width: names.len(), names: Some(names) })
    };
    let without = |skipped: usize| {
        let width = usual_width(&rows[skipped..]);
        let names = remark.filter(|names| names.len() == width && top.has_named_column(names));
        Ok(Heading { skipped, names, width })
    };
    let (stated, general) = reading.header;
    if stated != Some(false) {
        let is_named = |&index: &usize| {
            let row = &rows[index].1;
            let is_whole = rows.get(index + 1).is_none_or(|(_, next)| next.len() <= row.len() + 1);
            is_whole
                && (top.has_named_column(row)
                    || (general != Some(false) && top.has_usual_names(row)))
        };
        // A title may use a column's name as a word, so the header is the one as wide as the data.
        let fits = |&index: &usize| rows[index].1.len() == usual_width(&rows[index + 1..]);
        let named = || candidates().filter(is_named);
        if let Some(index) = named().find(fits).or_else(|| named().next()) {
            return with_header(index);
        }
    }
    let (width, stated) = (usual_width(rows), stated.or(general));
    let is_full = |&index: &usize| {
        reading.is_ragged
            || (rows[index].1.len() >= width && filled(&rows[index].1) >= width.min(2))
    };
    let Some(first) = candidates().find(is_full) else { return without(0) };
    // Of several rows of text above numbers, the last is the header.
    let first = (first..rows.len().min(MAX_TITLE_ROWS))
        .take_while(|&index| {
            index == first
                || (top.is_below_title(index) && top.looks_like_header(index) == Some(true))
        })
        .last()
        .unwrap_or(first);
    match stated.or_else(|| top.looks_like_header(first)) {
        Some(true) => with_header(first),
        // A short first row above text may be damaged data, and is left to be refused as such.
        Some(false) => without(if is_text(&rows[first].1[0]) { 0 } else { first }),
        None => Err(FormatError::MaybeHeader {
            path: path.into(),
            line: rows[first].0,
            text: excerpt(&rows[first].1.join(",")),
            role: reading.role.name(),
        }),
    }
}
