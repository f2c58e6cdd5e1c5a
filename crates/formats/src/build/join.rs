//! Joining the rows of a table to nodes, by their ids or by their position.

use std::path::Path;
use std::sync::Arc;

use nhop_graph::{LabelKind, Split};

use super::given::Positions;
use super::ids::{Ids, Keys};
use super::labels::{LabelCells, label_text};
use super::warnings;
use crate::container::sheet::{Role, Row};
use crate::error::excerpt;
use crate::roles::keyed::Keyed;
use crate::roles::times::{Stamp, Survey};
use crate::{FormatError, Import, Result};

/// What a block of rows says apart from features.
#[derive(Default)]
struct Found {
    keys: Keys,
    places: Vec<(usize, u64)>,
    path: Option<Arc<Path>>,
    labels: Vec<Vec<String>>,
    splits: Vec<Option<Split>>,
    stamps: Vec<Stamp>,
    survey: Survey,
}

/// What tables say of nodes apart from features.
#[derive(Default)]
pub struct Marks {
    pub labels: LabelCells,
    pub splits: Vec<(u32, Split)>,
    pub times: Vec<(u32, Stamp)>,
    pub survey: Survey,
}

impl Marks {
    fn add(&mut self, found: Found) {
        let Found { keys, places, path: Some(path), labels, splits, stamps, survey } = found else {
            return;
        };
        self.times.extend(keys.nodes.iter().copied().zip(stamps));
        self.survey.merge(survey);
        for ((&node, &(_, line)), cells) in keys.nodes.iter().zip(&places).zip(labels) {
            self.labels.add(node, cells, (&path, line));
        }
        self.splits.extend(
            keys.nodes.iter().zip(splits).filter_map(|(&node, split)| Some((node, split?))),
        );
    }
}

/// A table whose rows have their nodes.
pub struct Joined {
    pub table: Keyed,
    /// If it has no ids, the node of each row, and each row's place.
    pub positions: Option<Positions>,
    places: Vec<(usize, u64)>,
    pub has_rows: bool,
}

impl Joined {
    /// Enters the nodes of `table` in `ids`, and its split in `marks`; and its labels, if it `has_labels`.
    pub fn read(
        import: &Import,
        table: Keyed,
        ids: &mut Ids,
        marks: &mut Marks,
        has_labels: bool,
    ) -> Result<Self> {
        let read = |found: &mut Found, row: &Row| {
            table
                .id
                .iter()
                .try_for_each(|&id| table.key(id, row).map(|key| found.keys.push(&key)))?;
            found.places.push(row.place());
            found.path.get_or_insert_with(|| Arc::clone(row.path()));
            if table.has_label_lists {
                let labels = Vec::from_iter((1..row.len()).map(|at| label_text(import, row, at)));
                found.labels.push(vec![format!("{labels:?}")]);
            } else if has_labels && !table.labels.is_empty() {
                found
                    .labels
                    .push(table.labels.iter().map(|&at| label_text(import, row, at)).collect());
            }
            found
                .stamps
                .extend(table.time.map(|time| time.read(row, &mut found.survey)).transpose()?);
            if table.marks.is_some() || !table.split.is_empty() {
                found.splits.push(table.split.of(row)?.or(table.marks));
            }
            Ok(())
        };
        let (path, mut blocks) = (table.sheet.path(), Vec::new());
        let Some(id) = table.id else {
            table.scan(Found::default, read, |more| {
                blocks.extend(more);
                Ok(())
            })?;
            let places = Vec::from_iter(blocks.iter().flat_map(|found| found.places.clone()));
            let positions = Positions::find(path, ids, 0, places.len())?;
            let mut nodes = positions.nodes.iter().copied();
            for mut found in blocks {
                found.keys.nodes = nodes.by_ref().take(found.places.len()).collect();
                marks.add(found);
            }
            return Ok(Self { table, positions: Some(positions), places, has_rows: true });
        };
        let may_repeat =
            table.role == Role::Labels && import.label_kind == Some(LabelKind::MultiLabel);
        let (mut first_lines, known, mut last) = (Vec::new(), ids.count(), None);
        // What is added to a data set may all be new.
        let mut meets_known = ids.new_count() == 0;
        table.scan(Found::default, read, |mut blocks| {
            ids.resolve(&mut Vec::from_iter(blocks.iter_mut().map(|found| &mut found.keys)))?;
            first_lines.resize(ids.count(), 0);
            for found in blocks {
                for (&node, &(_, line)) in found.keys.nodes.iter().zip(&found.places) {
                    (meets_known, last) = (meets_known || (node as usize) < known, Some(node));
                    if let first @ 1.. = std::mem::replace(&mut first_lines[node as usize], line) && !may_repeat {
                        let problem = format!("column {} holds the duplicate id `{}`, first seen on line {first}", id.at + 1, excerpt(ids.text(node)));
                        let remedy = match table.labels.is_empty() || !table.free_columns().is_empty() {
                            true => "keep one row for each id, name the ids' column with --id, or if there is none pass --id none",
                            false => "keep one row for each id, or pass --labels with --label-kind multi-label",
                        };
                        return Err(FormatError::line(found.path.as_deref().unwrap_or(path), line, problem, remedy));
                    }
                }
                marks.add(found);
            }
            Ok(())
        })?;
        if known > 0 && last.is_some() && !meets_known {
            let problem = format!("none of the ids in column {} is that of a node", id.at + 1);
            return Err(FormatError::table(
                path,
                problem,
                "name the ids' column with --id, or if there is none pass --id none",
            ));
        }
        last.into_iter()
            .for_each(|node| warnings::of_last_row(import, ids.text(node), table.role.name()));
        Ok(Self { table, positions: None, places: Vec::new(), has_rows: last.is_some() })
    }

    /// Whether it has a row for each node in `ids`.
    pub fn has_row(&self, ids: &Ids) -> Result<Vec<bool>> {
        let mut has_row = vec![false; ids.count()];
        let note =
            |nodes: &mut Vec<u32>, row: &Row| self.node(ids, row).map(|node| nodes.push(node));
        self.table.scan(Vec::new, note, |blocks| {
            blocks.into_iter().flatten().for_each(|node| has_row[node as usize] = true);
            Ok(())
        })?;
        Ok(has_row)
    }

    /// The node of `row`.
    pub fn node(&self, ids: &Ids, row: &Row) -> Result<u32> {
        let node = match (self.table.id, &self.positions) {
            (Some(id), _) => ids.find(&self.table.key(id, row)?),
            (None, positions) => positions
                .as_ref()
                .zip(self.places.binary_search(&row.place()).ok())
                .map(|(positions, at)| positions.nodes[at]),
        };
        node.ok_or_else(|| {
            FormatError::line(
                row.path(),
                row.line,
                "has changed since it was first read",
                "import it again",
            )
        })
    }
}
