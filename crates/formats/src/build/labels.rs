//! From the cells of label columns to classes, sets of classes or numbers.

use std::path::Path;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use nhop_graph::{GraphError, LabelKind, Labels, NodeId};

use crate::container::sheet::Row;
use crate::container::sheet::spelling::{
    self, bracketed, category, formatted, is_blank, numbers_in,
};
use crate::error::excerpt;
use crate::{FormatError, Import, Result};

/// Whole numbers with more values than this, most of them rare, are amounts rather than classes.
const FEW_CLASSES: usize = 100;
/// Labels are a dense table, of at most this many values.
const MAX_VALUES: usize = 1 << 32;

/// The labels of some nodes, as text.
#[derive(Default)]
pub struct LabelCells {
    /// The label columns: each one's number from 1, and its name.
    pub columns: Vec<(usize, String)>,
    /// Each distinct row of cells, and where it first occurs.
    distinct: IndexMap<Vec<String>, (Arc<Path>, u64)>,
    /// A node, and its entry in `distinct`.
    rows: Vec<(u32, usize)>,
}

fn number(cell: &str) -> Option<f64> {
    spelling::number(cell, false)
        .filter(|number| !cell.starts_with(char::is_alphabetic) && !number.is_nan())
}

/// The label in `column`, as a plain number if it is one; empty if there is none.
pub fn label_text(import: &Import, row: &Row, column: usize) -> String {
    let (cell, text) = (row.cell(column), row.cell(column).text());
    if cell.is_missing()
        || import
            .missing_label
            .iter()
            .any(|missing| category(missing).eq_ignore_ascii_case(category(&text)))
    {
        return String::new();
    }
    if !text.contains(',') {
        return text.into();
    }
    if row.number(column).is_some() && !row.may_group(column) {
        return text.replace(',', ".");
    }
    // With both marks, the later one is the decimal one.
    let later = text
        .rfind(['.', ','])
        .filter(|_| text.contains('.'))
        .map(|at| char::from(text.as_bytes()[at]));
    import
        .decimal
        .or(later)
        .and_then(|decimal| formatted(&text, decimal))
        .map_or(text.into(), |number| number.to_string())
}

/// `labels` as one class for each node, if they are columns of which each node has exactly one, or are said to be.
pub fn with_one_class(import: &Import, labels: Labels, path: &Path) -> Result<Labels> {
    let is_wanted = import.label_kind == Some(LabelKind::Class);
    if labels.columns() == 1
        || !(is_wanted || (import.label_kind.is_none() && !import.as_first_release))
    {
        return Ok(labels);
    }
    let class = |node: usize| {
        let row = labels.row(NodeId::new(node as u32));
        let mut set = (0..).zip(row).filter(|(_, value)| **value != 0.0);
        match (set.next(), set.next()) {
            _ if row.iter().all(|value| value.is_nan()) => Some(Labels::NONE),
            (None, _) => is_wanted.then_some(Labels::NONE),
            (Some((class, &1.0)), None) => Some(class),
            _ => None,
        }
    };
    match (0..labels.rows()).map(class).collect::<Option<Vec<_>>>() {
        Some(classes) => {
            import.remark(
                "labels: each row marks one of the columns, so they are one class for each node",
            );
            let classes = Labels::classes(classes)?.with_class_count(labels.columns())?;
            Ok(if labels.names().is_empty() {
                classes
            } else {
                classes.with_names(labels.names().into())?
            })
        }
        None if is_wanted => Err(FormatError::table(
            path,
            "has rows of labels that are not one 1 among zeros",
            "leave out --label-kind class",
        )),
        None => Ok(labels),
    }
}

impl LabelCells {
    pub fn add(&mut self, node: u32, cells: Vec<String>, (path, line): (&Arc<Path>, u64)) {
        if !cells.iter().all(String::is_empty) {
            let entry = self.distinct.entry(cells);
            self.rows.push((node, entry.index()));
            entry.or_insert_with(|| (Arc::clone(path), line));
        }
    }

    /// These labels with a column for each item, if all are equally long lists of flags or fractions.
    fn unpacked(&self) -> Option<Self> {
        let ((column, name), mut distinct) =
            (self.columns.first().filter(|_| self.columns.len() == 1)?, IndexMap::new());
        let lists = self
            .distinct
            .keys()
            .map(|cells| bracketed(&cells[0]).and_then(|_| numbers_in(&cells[0])));
        let lists: Vec<_> = lists.collect::<Option<_>>()?;
        let (length, mut values) = (lists.first()?.len(), lists.iter().flatten());
        let are_values = values.clone().all(|&value| value == 0.0 || value == 1.0)
            || values.any(|value| value.fract().abs() > 0.0);
        if length < 2 || !are_values || lists.iter().any(|list| list.len() != length) {
            return None;
        }
        let mut enter = |(list, place): (&Vec<f64>, &(Arc<Path>, u64))| {
            distinct.insert_full(list.iter().map(f64::to_string).collect(), place.clone()).0
        };
        let entries = Vec::from_iter(lists.iter().zip(self.distinct.values()).map(&mut enter));
        let rows = self.rows.iter().map(|&(node, entry)| (node, entries[entry])).collect();
        Some(Self {
            columns: (0..length).map(|at| (*column, format!("{name}_{at}"))).collect(),
            distinct,
            rows,
        })
    }

    fn guess(&self) -> LabelKind {
        let cells = || self.distinct.keys().flatten().filter(|cell| !is_blank(cell));
        let share = |test: &dyn Fn(&str) -> bool| {
            cells().filter(|cell| test(cell)).count() as f64 / cells().count() as f64
        };
        let is_flag = |cell: &str| matches!(spelling::number(cell, false), Some(0.0 | 1.0));
        let is_varied =
            self.distinct.len() > FEW_CLASSES && 4 * self.distinct.len() > self.rows.len();
        let is_fraction = |cell: &str| number(cell).is_some_and(|value| value.fract() != 0.0);
        match self.columns.len() {
            2.. if share(&is_flag) == 1.0 => LabelKind::MultiLabel,
            2.. => LabelKind::Regression,
            _ if share(&|cell| bracketed(cell).is_some()) == 1.0
                || share(&|cell| cell.contains('|')) > 0.2 =>
            {
                LabelKind::MultiLabel
            }
            _ if share(&|cell| number(cell).is_some()) > 0.5
                && (is_varied || share(&is_fraction) > 0.0) =>
            {
                LabelKind::Regression
            }
            _ => LabelKind::Class,
        }
    }

    fn numbers(&self, kind: LabelKind) -> Result<Vec<Vec<f32>>> {
        let row = |(cells, (path, line)): (&Vec<String>, &(Arc<Path>, u64))| {
            let value = |(cell, (column, name)): (&String, &(usize, String))| {
                let is_allowed = |value: &f32| {
                    value.is_nan()
                        || if kind == LabelKind::Regression {
                            value.is_finite()
                        } else {
                            [0.0, 1.0].contains(value)
                        }
                };
                spelling::number(cell, false)
                    .map(|value| value as f32)
                    .filter(is_allowed)
                    .ok_or_else(|| FormatError::Cell {
                        path: path.to_path_buf(),
                        line: *line,
                        column: format!("{column} ({name})"),
                        text: excerpt(cell),
                        wanted: if kind == LabelKind::Regression {
                            "a finite number or blank"
                        } else {
                            "0, 1 or blank"
                        }
                        .into(),
                        remedy: "fix it, or pass --label-kind class with one column",
                    })
            };
            cells.iter().zip(&self.columns).map(value).collect()
        };
        self.distinct.iter().map(row).collect()
    }

    /// The names of the classes, numbers first and by value; and each distinct row's classes.
    fn classes(&self, kind: LabelKind) -> (Vec<String>, Vec<Vec<usize>>) {
        let named = |cells: &Vec<String>| -> Vec<String> {
            let items = if kind == LabelKind::Class {
                vec![(&cells[0]).into()]
            } else {
                spelling::items(&cells[0])
            };
            items
                .iter()
                .filter(|item| kind == LabelKind::Class || !is_blank(item))
                .map(|item| category(item).into())
                .collect()
        };
        let rows = Vec::from_iter(self.distinct.keys().map(named));
        let mut names: IndexSet<_> = rows.iter().flatten().collect();
        let value = |name: &str| number(name).unwrap_or(f64::INFINITY);
        names.sort_unstable_by(|a, b| value(a).total_cmp(&value(b)).then(a.cmp(b)));
        let classes =
            rows.iter().map(|row| row.iter().filter_map(|name| names.get_index_of(name)).collect());
        (names.iter().map(|&name| name.clone()).collect(), classes.collect())
    }

    /// The labels of `nodes` nodes, among which these start at `first`; `None` if all are blank.
    pub fn labels(&self, import: &Import, first: usize, nodes: usize) -> Result<Option<Labels>> {
        if let Some(unpacked) =
            self.unpacked().filter(|_| import.label_kind != Some(LabelKind::Class))
        {
            return unpacked.labels(import, first, nodes);
        }
        let kind =
            import.label_kind.filter(|&kind| kind != LabelKind::Class || self.columns.len() < 2);
        let Some((_, (path, _))) = self.distinct.first() else { return Ok(None) };
        let (kind, failed) =
            (kind.unwrap_or_else(|| self.guess()), FormatError::content::<GraphError>(path));
        let are_numbers = self.columns.len() > 1 || kind == LabelKind::Regression;
        let numbers = are_numbers.then(|| self.numbers(kind)).transpose()?;
        let (names, classes) = match are_numbers {
            true => (self.columns.iter().map(|column| column.1.clone()).collect(), Vec::new()),
            false => self.classes(kind),
        };
        if names.len() > Labels::MAX_CLASSES {
            return Err(failed(GraphError::TooManyClasses { classes: names.len() }));
        }
        let width = if kind == LabelKind::Class && !are_numbers { 1 } else { names.len().max(1) };
        if nodes * width > MAX_VALUES {
            let problem = format!(
                "{width} labels for each of {nodes} nodes are more than the limit of {MAX_VALUES} in all"
            );
            return Err(FormatError::table(path, problem, "keep the commoner classes"));
        }
        let mut values = nhop_shm::zeroed(nodes * width).map_err(|error| failed(error.into()))?;
        values.fill(f32::NAN);
        for &(node, entry) in &self.rows {
            let row = &mut values[(first + node as usize) * width..][..width];
            match (&numbers, kind) {
                (Some(numbers), _) => row.copy_from_slice(&numbers[entry]),
                (None, LabelKind::Class) => row[0] = classes[entry][0] as f32,
                (None, _) => {
                    if row[0].is_nan() {
                        row.fill(0.0);
                    }
                    classes[entry].iter().for_each(|&class| row[class] = 1.0);
                }
            }
        }
        let labels = Labels::new(kind, values, width)
            .and_then(|labels| labels.with_names(names))
            .map_err(failed)?;
        if are_numbers { with_one_class(import, labels, path) } else { Ok(labels) }.map(Some)
    }
}
