//! A table with a row for each id: the nodes, or labels or features to join to them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nhop_graph::Split;

use super::ids::{Ids, Keys};
use super::labels::LabelCells;
use crate::error::excerpt;
use crate::sheet::cell::{is_blank, whole_number};
use crate::sheet::heading::{is_id_name, is_index_name};
use crate::sheet::{Reading, Role, Row, Sheet};
use crate::{FormatError, Import, Result};

#[derive(Clone)]
pub(super) struct Keyed {
    pub sheet: Arc<Sheet>,
    pub id: usize,
    /// In a set of graphs, the column of the graph.
    pub graph: Option<usize>,
    pub labels: Vec<usize>,
    /// All cells after the id are labels.
    pub has_label_lists: bool,
    pub split: Option<usize>,
    /// The split that all its rows are in.
    pub marks: Option<Split>,
    /// Only rows with this value in this column count.
    pub filter: Option<(usize, String)>,
}

/// The column of ids: the first, unless that only numbers the rows.
fn id_column(sheet: &Sheet, graph: Option<usize>) -> Result<usize> {
    let names = &sheet.names;
    if graph == Some(0) {
        return Ok(names.iter().position(|name| name.eq_ignore_ascii_case("id")).unwrap_or(0));
    }
    let column = |at: usize| sheet.sample.iter().filter_map(move |row| row.get(at));
    if !sheet.has_header() || !is_index_name(&names[0]) || names.len() == 1 {
        let other = names
            .iter()
            .find(|name| name.eq_ignore_ascii_case("id"))
            .filter(|_| !is_id_name(&names[0]));
        return match other.filter(|_| column(0).all(|cell| cell.parse::<f64>().is_ok())) {
            Some(other) => {
                let problem = format!(
                    "the ids could be in the first column, `{}`, or in `{other}`",
                    sheet.name(0)
                );
                Err(FormatError::table(sheet.path(), problem, "name the column with --id"))
            }
            None => Ok(0),
        };
    }
    if let Some(named) = names.iter().position(|name| is_id_name(name)) {
        return Ok(named);
    }
    let is_whole = |at| column(at).all(|cell| whole_number(cell).is_some());
    let is_real = column(1)
        .any(|cell| cell.contains(['.', ',']) && cell.replace(',', ".").parse::<f64>().is_ok());
    let could_be_ids =
        !is_real && HashSet::<&String>::from_iter(column(1)).len() == sheet.sample.len();
    match (is_whole(0) && could_be_ids, is_whole(1)) {
        (false, _) => Ok(0),
        (true, false) => Ok(1),
        (true, true) => {
            let problem =
                format!("the ids could be in the unnamed first column or in `{}`", names[1]);
            Err(FormatError::table(sheet.path(), problem, "pass --id 1 or --id 2"))
        }
    }
}

pub(super) fn split_of(row: &Row, column: usize) -> Result<Option<Split>> {
    Ok(match &*row.cells[column].to_lowercase() {
        "train" | "training" => Some(Split::Train),
        "val" | "valid" | "validation" | "dev" => Some(Split::Valid),
        "test" | "testing" => Some(Split::Test),
        other if is_blank(other) || other == "none" => None,
        _ => return Err(row.refuse(column, "train, valid, test or blank", "fix it")),
    })
}

/// The label in `column`, with a point for a decimal comma.
fn label_text(row: &Row, column: usize) -> String {
    let cell = row.cells[column];
    let is_decimal = cell.contains(',') && row.number(column).is_some() && !row.may_group(column);
    if is_decimal { cell.replace(',', ".") } else { cell.into() }
}

/// What a block of rows says apart from features.
#[derive(Default)]
struct Found {
    keys: Keys,
    lines: Vec<u64>,
    path: Option<Arc<Path>>,
    labels: Vec<Vec<String>>,
    splits: Vec<Option<Split>>,
}

impl Keyed {
    pub fn open(import: &Import, paths: &[PathBuf], reading: &Reading) -> Result<Self> {
        let sheet = Sheet::open(paths, reading)?;
        if sheet.sample.is_empty() {
            return Err(FormatError::table(sheet.path(), "has no rows", "check the file"));
        }
        let graph = import.graph.as_ref().map(|name| sheet.column(name, "--graph")).transpose()?;
        let id = match (&import.id, reading.role) {
            (Some(name), Role::Nodes) => sheet.column(name, "--id")?,
            (name, _) => name
                .as_ref()
                .and_then(|name| sheet.find(name))
                .map_or_else(|| id_column(&sheet, graph), Ok)?,
        };
        let id = if graph == Some(id) && id + 1 < sheet.names.len() { id + 1 } else { id };
        let (sheet, has_label_lists) = (Arc::new(sheet), reading.is_ragged);
        Ok(Self {
            sheet,
            id,
            graph,
            labels: Vec::new(),
            has_label_lists,
            split: None,
            marks: None,
            filter: None,
        })
    }

    /// What the node of `row` goes by.
    pub fn key<'a>(&self, row: &'a Row) -> Result<std::borrow::Cow<'a, str>> {
        super::graphs::node_key(row, self.graph, self.id)
    }

    /// The columns that have no job yet and do not just number the rows.
    pub fn free_columns(&self) -> impl Iterator<Item = usize> {
        let taken =
            [Some(self.id), self.graph, self.split, self.filter.as_ref().map(|filter| filter.0)];
        (0..self.sheet.names.len()).filter(move |column| {
            !taken.contains(&Some(*column))
                && !self.labels.contains(column)
                && !is_index_name(&self.sheet.names[*column])
        })
    }

    /// As [`Sheet::scan`], over the rows that count.
    pub fn scan<S: Send>(
        &self,
        start: impl Fn() -> S + Sync,
        fold: impl Fn(&mut S, &Row) -> Result<()> + Sync,
        take: impl FnMut(Vec<S>) -> Result<()>,
    ) -> Result<()> {
        let counts = |row: &Row| {
            self.filter.as_ref().is_none_or(|(column, value)| row.cells[*column] == value)
        };
        self.sheet.scan(
            start,
            |state, row| if counts(row) { fold(state, row) } else { Ok(()) },
            take,
        )
    }

    /// Enters the ids, and any labels and splits. With `repeats`, an id may have several rows.
    /// Returns how many ids were there already.
    pub fn read_ids(
        &self,
        ids: &mut Ids,
        (labels, splits): (&mut LabelCells, &mut Vec<(u32, Split)>),
        repeats: bool,
    ) -> Result<usize> {
        let read = |found: &mut Found, row: &Row| {
            found.keys.push(&self.key(row)?);
            found.lines.push(row.line);
            found.path.get_or_insert_with(|| Arc::clone(row.path()));
            match self.has_label_lists {
                true => found.labels.push(vec![format!("{:?}", &row.cells[1..])]),
                false if self.labels.is_empty() => {}
                false => {
                    found.labels.push(self.labels.iter().map(|&at| label_text(row, at)).collect())
                }
            }
            found.splits.extend(
                self.split
                    .map(|column| split_of(row, column))
                    .transpose()?
                    .or(self.marks.map(Some)),
            );
            Ok(())
        };
        let (mut first_lines, before, mut joined) = (Vec::new(), ids.count(), 0);
        self.scan(Found::default, read, |mut blocks| {
            ids.resolve(&mut Vec::from_iter(blocks.iter_mut().map(|found| &mut found.keys)))?;
            first_lines.resize(ids.count(), 0);
            for Found { keys, lines, path, labels: cells, splits: marks } in blocks {
                let Some(path) = path else { continue };
                for (&node, &line) in keys.nodes.iter().zip(&lines) {
                    joined += usize::from((node as usize) < before);
                    let first = std::mem::replace(&mut first_lines[node as usize], line);
                    if first > 0 && !repeats {
                        let (id, column) = (excerpt(ids.text(node)), self.id + 1);
                        let problem = format!("column {column} holds the duplicate id `{id}`, first seen on line {first}");
                        let remedy = match self.labels.is_empty() || self.free_columns().next().is_some() {
                            true => "keep one row for each id, or name the ids' column with --id",
                            false => "keep one row for each id, or pass --labels with --label-kind multi-label",
                        };
                        return Err(FormatError::line(&path, line, problem, remedy));
                    }
                }
                for ((&node, &line), cells) in keys.nodes.iter().zip(&lines).zip(cells) {
                    labels.add(node, cells, (&path, line));
                }
                splits.extend(keys.nodes.iter().zip(marks).filter_map(|(&node, mark)| Some((node, mark?))));
            }
            Ok(())
        })?;
        Ok(joined)
    }
}
