//! All that the files say of one type of node.

use std::path::PathBuf;

use nhop_graph::{Features, LabelKind, Labels, NodeId, Split};

use super::encoder::{Encoder, TypeEncoding};
use super::features::assemble;
use super::fit::{Hint, fit};
use super::given::{Given, Positions};
use super::ids::Ids;
use super::keyed::Keyed;
use super::labels::LabelCells;
use crate::sheet::cell::whole_number;
use crate::sheet::{Reading, Role, Row};
use crate::table::{Reals, Table};
use crate::{FormatError, Import, Result, SplitChoice, files, numpy};

/// Words by which the label is found among several columns of a label file.
const LABEL_WORDS: [&str; 5] = ["label", "class", "target", "category", "type"];

#[derive(Default)]
pub(super) struct Nodes {
    pub name: String,
    pub ids: Ids,
    /// The node table, and the feature table.
    pub tables: [Option<Keyed>; 2],
    pub given: Option<Given>,
    label_cells: LabelCells,
    label_array: Option<(Table<f32>, Positions)>,
    pub splits: Vec<(u32, Split)>,
    pub has_split_column: bool,
    /// What an earlier import fitted.
    earlier: Option<TypeEncoding>,
}

pub(super) fn split_column(import: &Import) -> Option<&String> {
    match &import.split {
        Some(SplitChoice::Named(name)) => import.split_column.as_ref().or(Some(name)),
        _ => import.split_column.as_ref(),
    }
}

impl Nodes {
    pub fn new(import: &Import, name: &str) -> Self {
        let earlier =
            import.encoding.iter().flat_map(|all| &all.types).find(|own| own.name == name);
        Self { name: name.into(), earlier: earlier.cloned(), ..Self::default() }
    }

    /// Opens a table of this type. A `.content` file has no header, and ends each row with a label.
    pub fn open(&self, import: &Import, role: Role, paths: &[PathBuf]) -> Result<Keyed> {
        let fitted =
            self.earlier.iter().flat_map(|own| own.tables.iter().flatten()).map(|(name, _)| name);
        let flags =
            [&import.label, &import.columns, &import.ignore, &import.categorical, &import.list];
        let named = flags
            .into_iter()
            .flatten()
            .chain(&import.id)
            .chain(&import.node_type)
            .chain(&import.graph)
            .chain(split_column(import))
            .chain(fitted);
        let is_known = |id: &str| self.ids.find(id).is_some();
        let mut reading = Reading {
            is_known: (self.ids.count() > 0).then_some(&is_known),
            ..import.reading(role, named)?
        };
        let is_linqs = files::ending(&paths[0]) == "content";
        reading.header.0 = reading.header.0.or(is_linqs.then_some(false));
        let mut table = Keyed::open(import, paths, &reading)?;

        let sheet = &table.sheet;
        let is_uneven = sheet.sample.iter().any(|row| row.len() != sheet.names.len());
        let are_numbers = sheet.sample.iter().flatten().all(|cell| whole_number(cell).is_some());
        let is_multiple =
            import.label_kind.map_or(is_uneven && are_numbers && sheet.has_spaces(), |kind| {
                kind == LabelKind::MultiLabel
            });
        if role == Role::Labels && is_multiple && !sheet.has_header() && import.label.is_empty() {
            return Keyed::open(import, paths, &Reading { is_ragged: true, ..reading });
        }
        table.split = split_column(import).and_then(|name| sheet.find(name));
        // A label's name keeps it out of every table's features, but its number means only one table.
        let is_home = role == Role::Labels
            || (import.labels.is_empty() && (role == Role::Nodes || import.nodes.is_empty()));
        let names = import.label.iter().filter(|name| is_home || name.parse::<i64>().is_err());
        table.labels = names.filter_map(|name| sheet.find(name)).collect();
        if is_linqs && import.label.is_empty() {
            table.labels.push(sheet.names.len() - 1);
        }
        Ok(table)
    }

    /// Reads the ids of `table`, and with `has_labels` its labels.
    pub fn join(
        &mut self,
        import: &Import,
        table: &Keyed,
        role: Role,
        has_labels: bool,
    ) -> Result<()> {
        let (sheet, mut unused) = (&table.sheet, LabelCells::default());
        if has_labels {
            import.label.iter().try_for_each(|name| sheet.column(name, "--label").map(drop))?;
            self.label_cells.columns =
                table.labels.iter().map(|&at| (at + 1, sheet.names[at].clone())).collect();
        }
        self.has_split_column |= table.split.is_some();
        let labels = if has_labels { &mut self.label_cells } else { &mut unused };
        let repeats = role == Role::Labels && import.label_kind == Some(LabelKind::MultiLabel);
        let known = self.ids.count();
        if table.read_ids(&mut self.ids, (labels, &mut self.splits), repeats)? == 0 && known > 0 {
            let problem = format!("none of the ids in column {} is that of a node", table.id + 1);
            return Err(FormatError::table(
                sheet.path(),
                problem,
                "name the ids' column with --id",
            ));
        }
        Ok(())
    }

    pub fn add_nodes(&mut self, import: &Import, table: Keyed, has_labels: bool) -> Result<()> {
        self.join(import, &table, Role::Nodes, has_labels)?;
        self.tables[0] = Some(table);
        Ok(())
    }

    pub fn add_features(
        &mut self,
        import: &Import,
        paths: &[PathBuf],
        has_labels: bool,
    ) -> Result<()> {
        match paths {
            [] => {}
            [path] if Given::is_at(path) => {
                let width =
                    self.earlier.as_ref().map(|own| own.given_width).filter(|&width| width > 0);
                let (known, given) = (self.ids.count(), Given::read(path, &mut self.ids, width)?);
                if known > 0 && given.positions.nodes.iter().all(|&node| node as usize >= known) {
                    return Err(FormatError::table(
                        path,
                        "none of its ids is that of a node",
                        "check that the files belong together",
                    ));
                }
                self.given = Some(given);
            }
            _ => {
                let table = self.open(import, Role::Features, paths)?;
                self.join(import, &table, Role::Features, has_labels)?;
                self.tables[1] = Some(table);
            }
        }
        Ok(())
    }

    pub fn add_labels(&mut self, import: &Import, paths: &[PathBuf]) -> Result<()> {
        let Some(path) = paths.first() else { return Ok(()) };
        if files::ending(path) == "npy" {
            let table = numpy::read(path, Reals { blanks: true })?;
            let positions = Positions::find(path, &mut self.ids, 0, table.rows)?;
            self.label_array = Some((table, positions));
            return Ok(());
        }
        let mut table = self.open(import, Role::Labels, paths)?;
        if import.label.is_empty() && !table.has_label_lists {
            let mut free = Vec::from_iter(table.free_columns());
            if free.len() > 1 {
                let is_label = |name: &str| LABEL_WORDS.iter().any(|word| name.contains(word));
                free.retain(|&column| is_label(&table.sheet.names[column].to_lowercase()));
            }
            if free.len() != 1 {
                if table.sheet.names.len() == 1 {
                    return Err(FormatError::table(
                        path,
                        "has only one column",
                        "give an id beside each label, or save the labels as .npy",
                    ));
                }
                return Err(table.sheet.lacks("label", "the labels, which --label can name"));
            }
            for other in self.tables.iter_mut().flatten().filter(|_| table.sheet.has_header()) {
                other.labels.extend(other.sheet.finder()(&table.sheet.names[free[0]]));
            }
            table.labels = free;
        }
        self.join(import, &table, Role::Labels, true)
    }

    /// Checks that arrays, whose rows go by number, have a row for every node.
    pub fn check_arrays(&self) -> Result<()> {
        let arrays = self
            .given
            .iter()
            .map(|given| &given.positions)
            .chain(self.label_array.iter().map(|array| &array.1));
        let Some(short) =
            arrays.filter(|rows| rows.must_cover).find(|rows| rows.nodes.len() < self.ids.count())
        else {
            return Ok(());
        };
        let (rows, id) = (short.nodes.len(), self.ids.text(short.nodes.len() as u32));
        let problem = format!("has {rows} rows, and none for the node `{id}`");
        Err(FormatError::table(
            &short.path,
            problem,
            "number the nodes as its rows are (from 0, or in .mtx from 1), or list their ids in row order with --nodes",
        ))
    }

    /// The labels of a graph of `nodes` nodes, in which this type starts at `first`.
    pub fn labels(&self, import: &Import, first: usize, nodes: usize) -> Result<Option<Labels>> {
        let Some((table, positions)) = &self.label_array else {
            return self.label_cells.labels(import.label_kind, first, nodes);
        };
        let mut values = vec![f32::NAN; nodes * table.columns];
        for (row, &node) in table.values.chunks(table.columns.max(1)).zip(&positions.nodes) {
            values[(first + node as usize) * table.columns..][..row.len()].copy_from_slice(row);
        }
        let spread = Table {
            path: table.path.clone(),
            values: values.into(),
            rows: nodes,
            columns: table.columns,
        };
        spread.labels_of_kind(nodes, import.label_kind).map(Some)
    }

    /// Fits an encoder to each column that is to be a feature, on the rows of `training`, or on all
    /// rows if that is empty.
    fn fit(&self, import: &Import, training: &[NodeId]) -> Result<TypeEncoding> {
        let mut trains = vec![training.is_empty() || import.fits_on_all_rows; self.ids.count()];
        training.iter().for_each(|node| trains[node.index()] = true);
        let mut encoding = TypeEncoding { name: self.name.clone(), ..TypeEncoding::default() };
        for (table, fitted) in self.tables.iter().zip(&mut encoding.tables) {
            let Some(table) = table else { continue };
            let [chosen, ignored, categorical, lists] =
                [&import.columns, &import.ignore, &import.categorical, &import.list].map(|names| {
                    foldhash::HashSet::from_iter(
                        names.iter().filter_map(|name| table.sheet.find(name)),
                    )
                });
            let is_wanted = |at: &usize| {
                (import.columns.is_empty() || chosen.contains(at)) && !ignored.contains(at)
            };
            let hinted = |at| {
                (at, Hint { categorical: categorical.contains(&at), list: lists.contains(&at) })
            };
            let columns = Vec::from_iter(table.free_columns().filter(is_wanted).map(hinted));
            table.sheet.check_distinct(columns.iter().map(|column| column.0))?;
            let is_training = |row: &Row| {
                table
                    .key(row)
                    .ok()
                    .and_then(|id| self.ids.find(&id))
                    .is_some_and(|node| trains[node as usize])
            };
            let names = columns.iter().map(|&(at, _)| table.sheet.names[at].clone());
            *fitted = names.zip(fit(table, &columns, is_training)?).collect();
        }
        encoding.given_width = self.given.as_ref().map_or(0, |given| given.features.width());
        Ok(encoding)
    }

    /// The features, and how they were made. `training` counts from this type's first node.
    pub fn features(
        &self,
        import: &Import,
        training: &[NodeId],
    ) -> Result<(Option<Features>, TypeEncoding)> {
        let encoding = self.earlier.clone().map_or_else(|| self.fit(import, training), Ok)?;
        let mut tables = Vec::new();
        for ((table, encoders), flag) in
            self.tables.iter().zip(&encoding.tables).zip(["--nodes", "--features"])
        {
            let used =
                encoders.iter().filter(|(_, encoder)| !matches!(encoder, Encoder::Ignored(_)));
            let Some(table) = table else {
                let Some((name, _)) = used.clone().next() else { continue };
                return Err(FormatError::Options(format!(
                    "the model needs the column `{name}`; give its table with {flag}"
                )));
            };
            let find = table.sheet.finder();
            let mut columns = Vec::new();
            for (name, encoder) in used {
                columns.push((
                    find(name).ok_or_else(|| table.sheet.lacks(name, "the model's features"))?,
                    encoder,
                ));
            }
            tables.push((table, columns));
        }
        Ok((assemble(&self.ids, &tables, self.given.as_ref())?, encoding))
    }
}
