//! A table with a row for each node: the nodes themselves, or labels or features to join to them.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;

use nhop_graph::{LabelKind, Split};

use super::edge_files::EdgeFiles;
use super::splits::{SplitColumns, split_column};
use super::times::TimeColumn;
use super::{IdColumn, IsKnown, counts_rows, distinct, id_column};
use crate::container::files;
use crate::container::sheet::names::{self, is_counter_name, is_index_name};
use crate::container::sheet::spelling::whole_number;
use crate::container::sheet::{Reading, Role, Row, Sheet};
use crate::error::listed;
use crate::{FormatError, Import, Result};

/// Words by which the label is found among several columns of a label file.
const LABEL_WORDS: [&str; 5] = ["label", "class", "target", "category", "type"];

/// Which rows of a table count.
#[derive(Clone, Default)]
pub enum Filter {
    #[default]
    All,
    /// Those with this value in this column.
    Equal(usize, String),
    /// Those with an id. The others are edges.
    WithId,
    /// Those whose id starts with this, which is no part of it.
    Prefixed(String),
}

/// What is known of the nodes that a table is of.
pub struct Subject<'a> {
    pub node_type: &'a str,
    /// Whether an id is that of a node read earlier, if any has been.
    pub is_known: Option<IsKnown<'a>>,
    /// Whether the edges name an id.
    pub is_mentioned: IsKnown<'a>,
}

#[derive(Clone)]
pub struct Keyed {
    pub sheet: Arc<Sheet>,
    pub role: Role,
    /// `None` if the rows go by their position.
    pub id: Option<IdColumn>,
    /// In a set of graphs, the column of the graph.
    pub graph: Option<usize>,
    pub labels: Vec<usize>,
    pub time: Option<TimeColumn>,
    /// All cells after the id are labels.
    pub has_label_lists: bool,
    pub split: SplitColumns,
    /// The split that all its rows are in.
    pub marks: Option<Split>,
    pub filter: Filter,
    /// The columns that have no role, and why.
    idle: Vec<(usize, &'static str)>,
}

/// The columns of `node_type` to which an earlier import has fitted encoders.
fn fitted_columns<'a>(import: &'a Import, node_type: &'a str) -> impl Iterator<Item = &'a String> {
    let types = import.fitted.iter().flat_map(|all| &all.types);
    let own = types.filter(move |nodes| nodes.name == node_type);
    own.flat_map(|nodes| nodes.tables.iter().flatten()).map(|(name, _)| name)
}

impl Keyed {
    /// Opens a table for `role`, and finds its columns. A `.content` file has no header, and ends each row with a label.
    pub fn open(import: &Import, role: Role, paths: &[PathBuf], subject: &Subject) -> Result<Self> {
        let flags =
            [&import.label, &import.columns, &import.ignore, &import.categorical, &import.list];
        let id = import.id.iter().filter(|name| *name != "none");
        let named = flags
            .into_iter()
            .flatten()
            .chain(id)
            .chain(&import.node_type)
            .chain(&import.graph)
            .chain(import.time.iter().filter(|name| name.parse::<i64>().is_err()))
            .chain(split_column(import))
            .chain(fitted_columns(import, subject.node_type));
        let mut reading = Reading { is_known: subject.is_known, ..import.reading(role, named)? };
        reading
            .named
            .extend((role == Role::Labels && reading.header.1 != Some(false)).then_some("label"));
        let is_linqs = files::ending(&paths[0]) == "content";
        reading.header.0 = reading.header.0.or(is_linqs.then_some(false));
        let mut sheet = Sheet::open(paths, &reading)?;

        let is_uneven = sheet.sample.iter().any(|row| row.len() != sheet.names.len());
        let are_numbers = sheet.sample.iter().flatten().all(|cell| whole_number(cell).is_some());
        let is_multiple =
            import.label_kind.map_or(is_uneven && are_numbers && sheet.has_spaces(), |kind| {
                kind == LabelKind::MultiLabel
            });
        let has_label_lists =
            role == Role::Labels && is_multiple && !sheet.has_header() && import.label.is_empty();
        if has_label_lists {
            sheet = Sheet::open(paths, &Reading { is_ragged: true, ..reading })?;
        }
        let mut table = Self { has_label_lists, ..Self::of(import, role, sheet, subject)? };
        if has_label_lists {
            table.id = Some(IdColumn { at: 0, is_float: false });
            return Ok(table);
        }
        // A label's name keeps it out of every table's features, but its number means only one table.
        let is_home = role == Role::Labels
            || (import.labels.is_empty() && (role == Role::Nodes || import.nodes.is_empty()));
        let (sheet, names) = (
            &table.sheet,
            import.label.iter().filter(|name| is_home || name.parse::<i64>().is_err()),
        );
        table.labels = names.filter_map(|name| sheet.find(name)).collect();
        if import.label.is_empty() && is_linqs {
            table.labels.push(sheet.names.len() - 1);
        } else if import.label.is_empty() && import.finds_label && is_home && role != Role::Labels {
            table.labels.extend(["label", "labels"].iter().find_map(|name| sheet.find(name)));
        }
        table.time = TimeColumn::named(import, &table.sheet, false)?;
        table.split = SplitColumns::find(import, &table.sheet, &table.free_columns());
        table.idle.extend(table.split.others.iter().map(|&at| (at, "another split")));
        if import.label.is_empty() && role == Role::Labels {
            table.labels = vec![table.only_label()?];
        }
        Ok(table)
    }

    /// `sheet`, in which only the ids are found.
    pub fn of(import: &Import, role: Role, sheet: Sheet, subject: &Subject) -> Result<Self> {
        if sheet.sample.is_empty() {
            return Err(FormatError::table(sheet.path(), "has no rows", "check the file"));
        }
        let (names, is_known) = (&sheet.names, subject.is_known.unwrap_or(subject.is_mentioned));
        let graph = import.graph.as_ref().map(|name| sheet.column(name, "--graph")).transpose()?;
        let id = match import.id.as_deref().map(|name| (name, sheet.find(name))) {
            Some(("none", None)) => None,
            Some((name, found)) if found.is_some() || role == Role::Nodes => {
                Some(sheet.column(name, "--id")?)
            }
            _ if graph.is_some() => {
                Some(names.iter().position(|name| names::is_id_name(name)).unwrap_or(0))
            }
            _ => {
                // Among a few new rows, any column can look like the ids.
                let fitted = fitted_columns(import, subject.node_type).chain(&import.label);
                let known =
                    fitted.filter(|_| import.base.is_some()).filter_map(|name| sheet.find(name));
                let known = Vec::from_iter(known);
                id_column::find(&sheet, role, subject.node_type, is_known, |at| {
                    known.contains(&at)
                })?
            }
        };
        let id = id.map(|id| if graph == Some(id) && id + 1 < names.len() { id + 1 } else { id });
        // One file of APOC has the nodes and then the edges.
        let has_edges =
            ["_id", "_start", "_end"].iter().all(|name| names.iter().any(|other| other == name));
        let is_chosen = |at: usize| import.columns.iter().any(|name| sheet.find(name) == Some(at));
        let edges = EdgeFiles::all(import);
        let shared =
            edges.iter().filter(|files| files.paths.iter().any(|path| path == sheet.path()));
        let ends = Vec::from_iter(
            shared
                .flat_map(|files| files.ends.iter().flatten().filter_map(|name| sheet.find(name))),
        );
        // Rows keep their numbers when they are shuffled or filtered.
        let numbers_rows = |at: usize| {
            counts_rows(&sheet, at)
                || (["index", "level_0"].contains(&&*names[at])
                    && !import.as_first_release
                    && sheet.sampled(at).all(|cell| whole_number(cell).is_some())
                    && distinct(&sheet, at).len() == sheet.sample.len())
        };
        let reason = |at: usize| match names[at].as_str() {
            _ if id == Some(at) || !sheet.has_header() => None,
            _ if ends.contains(&at) && !is_chosen(at) && !import.as_first_release => {
                Some("an end of the edges")
            }
            name if is_index_name(name)
                || (is_counter_name(name) && numbers_rows(at) && !is_chosen(at)) =>
            {
                Some("row numbers")
            }
            "_start" | "_end" | "_type" if has_edges => Some("of the edges"),
            name => names::neo4j(name, "IGNORE").map(|_| "marked so"),
        };
        Ok(Self {
            role,
            id: id.map(|at| IdColumn::new(&sheet, at, is_known)),
            graph,
            labels: Vec::new(),
            time: None,
            has_label_lists: false,
            split: SplitColumns::default(),
            marks: None,
            filter: if has_edges { Filter::WithId } else { Filter::All },
            idle: (0..names.len()).filter_map(|at| Some((at, reason(at)?))).collect(),
            sheet: Arc::new(sheet),
        })
    }

    /// The one column of a label file that can be the label.
    fn only_label(&self) -> Result<usize> {
        let mut free = self.free_columns();
        if free.len() > 1 {
            free.retain(|&at| {
                LABEL_WORDS.iter().any(|word| self.sheet.names[at].to_lowercase().contains(word))
            });
        }
        match free[..] {
            [only] => Ok(only),
            _ => Err(self.sheet.lacks("label", "the labels, which --label can name")),
        }
    }

    /// What the node of `row` goes by, in a table that has ids.
    pub fn key<'a>(&self, id: IdColumn, row: &Row<'a>) -> Result<Cow<'a, str>> {
        Ok(match (id.key(row, self.graph)?, &self.filter) {
            (key, Filter::Prefixed(prefix)) => key[prefix.len()..].to_string().into(),
            (key, _) => key,
        })
    }

    /// The columns that have no role yet.
    pub fn free_columns(&self) -> Vec<usize> {
        let of_types = if let Filter::Equal(column, _) = self.filter { Some(column) } else { None };
        let taken = [self.id.map(|id| id.at), self.graph, self.time.map(|time| time.at), of_types]
            .into_iter()
            .flatten();
        let taken = foldhash::HashSet::from_iter(
            taken
                .chain(self.split.columns())
                .chain(self.labels.clone())
                .chain(self.idle.iter().map(|idle| idle.0)),
        );
        (0..self.sheet.names.len()).filter(|column| !taken.contains(column)).collect()
    }

    /// `sheet`, none of whose columns has a role.
    pub fn plain(sheet: Sheet, role: Role) -> Self {
        let (id, graph, labels, has_label_lists, split, marks, filter, idle) = Default::default();
        Self {
            sheet: sheet.into(),
            role,
            id,
            graph,
            labels,
            time: None,
            has_label_lists,
            split,
            marks,
            filter,
            idle,
        }
    }

    /// As [`Sheet::scan`], over the rows that count.
    pub fn scan<S: Send>(
        &self,
        start: impl Fn() -> S + Sync,
        fold: impl Fn(&mut S, &Row) -> Result<()> + Sync,
        take: impl FnMut(Vec<S>) -> Result<()>,
    ) -> Result<()> {
        let counts = |row: &Row| match (&self.filter, self.id) {
            (Filter::Equal(column, value), _) => row.cell(*column).text() == *value,
            (Filter::WithId, Some(id)) => !row.cell(id.at).is_empty(),
            (Filter::Prefixed(prefix), Some(id)) => row.cell(id.at).text().starts_with(prefix),
            _ => true,
        };
        self.sheet.scan(
            start,
            |state, row| if counts(row) { fold(state, row) } else { Ok(()) },
            take,
        )
    }

    /// Keeps the names of the columns that have a role.
    pub fn keep_headings(&self, import: &Import, node_type: &str) {
        let columns = [self.id.map(|id| id.at), self.time.map(|time| time.at)];
        let [id, time] = columns.map(|column| self.sheet.names.get(column?));
        import.remarks.headings().nodes.entry(node_type.into()).or_default().add(id, time);
    }

    /// Tells what each column is for that is not to be a feature. `node_type` is named if the graph has several.
    pub fn report(&self, import: &Import, node_type: &str) {
        let sheet = &self.sheet;
        sheet.remarks().into_iter().for_each(|remark| import.remark(remark));
        let names =
            |columns: &[usize]| listed(&Vec::from_iter(columns.iter().map(|&at| sheet.name(at))));
        let node_type = if node_type == "node" {
            String::new()
        } else {
            format!(" of {}", listed(&[node_type]))
        };
        let mut line = format!(
            "{}{node_type}: {}",
            self.role.name(),
            if sheet.has_header() { "" } else { "no header; " }
        );
        line += &self.id.map_or(
            "no ids, so the rows are the nodes in order (--id names a column)".into(),
            |id| format!("ids from column {}", sheet.name(id.at)),
        );
        if self.has_label_lists {
            return import.remark(line + ", and then all their labels");
        }
        for (columns, role) in [
            (Vec::from_iter(self.graph), "graphs"),
            (self.labels.clone(), "labels"),
            (Vec::from_iter(self.time.map(|time| time.at)), "times"),
            (self.split.columns(), "the split"),
        ] {
            let plural = if columns.len() > 1 { "s" } else { "" };
            line.extend(
                (!columns.is_empty())
                    .then(|| format!(", {role} from column{plural} {}", names(&columns))),
            );
        }
        let (free, [chosen, ignored]) = (
            self.free_columns(),
            [&import.columns, &import.ignore].map(|names| self.columns_called(names)),
        );
        let reason = |at: usize| match () {
            () if self.role == Role::Labels => Some("not in --nodes"),
            () if ignored.contains(&at) => Some("in --ignore"),
            () => {
                (!import.columns.is_empty() && !chosen.contains(&at)).then_some("not in --columns")
            }
        };
        let mut idle = Vec::from_iter(
            free.into_iter().filter_map(|at| Some((at, reason(at)?))).chain(self.idle.clone()),
        );
        idle.sort_by_key(|&(at, reason)| (reason, at));
        let alike = idle.chunk_by(|a, b| a.1 == b.1).map(|alike| {
            format!("{} ({})", names(&Vec::from_iter(alike.iter().map(|idle| idle.0))), alike[0].1)
        });
        line.extend(
            (!idle.is_empty()).then(|| format!("; not used: {}", Vec::from_iter(alike).join(", "))),
        );
        import.remark(line);
    }

    /// Those of the columns `names` that it has.
    pub fn columns_called(&self, names: &[String]) -> foldhash::HashSet<usize> {
        names.iter().filter_map(|name| self.sheet.find(name)).collect()
    }
}
