//! A table of edges, and which of its columns say what.

use std::collections::HashSet;

use super::edge_files::EdgeFiles;
pub use super::ends::Side;
use super::ends::{self, Evidence};
use super::splits::SplitColumns;
use super::times::TimeColumn;
use super::{IdColumn, counts_rows, distinct};
use crate::container::files;
use crate::container::sheet::names::{self, is_index_name, is_relation_name};
use crate::container::sheet::spelling::{whole_float, whole_number};
use crate::container::sheet::{Reading, Role, Row, Sheet, Value, counts_up, time};
use crate::encoder::Encoder;
use crate::error::listed;
use crate::headings::EdgeHeadings;
use crate::{FormatError, Import, Result};

pub struct EdgeSheet {
    pub sheet: Sheet,
    pub ends: [IdColumn; 2],
    evidence: Evidence,
    /// The columns of the source's type, the relation and the destination's type.
    pub triple: [Option<usize>; 3],
    pub weight: Option<usize>,
    pub time: Option<TimeColumn>,
    pub label: Option<usize>,
    /// The encoder of each of the edges' features, and its column if this table has it.
    pub features: Vec<(Option<usize>, Encoder)>,
    pub is_adjacency: bool,
    pub graph: Option<usize>,
    pub split: SplitColumns,
    /// The columns of a split that no flag names, and whose edges are therefore all in the graph.
    pub unused_split: Vec<usize>,
}

/// `sheet` with a row for each edge, if it is PyG's `edge_index`: a row of sources above one of destinations.
fn transposed(sheet: &Sheet) -> Result<Option<Sheet>> {
    let first = usize::from(sheet.has_header() && is_index_name(&sheet.names[0]));
    let is_whole = |cell: &String| whole_number(cell).is_some() || whole_float(cell).is_some();
    if sheet.names.len() < 5 + first
        || sheet.sample.len() > 3
        || (sheet.has_header() && !counts_up(&sheet.names[first..]))
        || !sheet.sample.iter().all(|row| row[first..].iter().all(is_whole))
        || !sheet.path().is_file()
    {
        return Ok(None);
    }
    let read = |row: &Row| {
        (first..sheet.names.len())
            .map(|at| row.id(at).map(String::from))
            .collect::<Result<Vec<_>>>()
    };
    let rows = sheet.collect(read)?;
    let (sources, destinations) = match &rows[..] {
        [sources, destinations] => (sources, destinations),
        [header, sources, destinations] if counts_up(header) => (sources, destinations),
        _ => return Ok(None),
    };
    let id = |cell: &String| {
        whole_float(cell).map_or_else(|| Value::Typed(cell.as_str().into()), Value::Int)
    };
    let edges = sources
        .iter()
        .zip(destinations)
        .map(|(source, destination)| vec![id(source), id(destination)]);
    Sheet::of_rows(sheet.path(), vec!["src".into(), "dst".into()], edges).map(Some)
}

/// The column of relations among `free`, if each row is a head, a relation and a tail. It is called so and comes
/// before an end; or it lies between the ends, and holds words that name no node while the ends share some.
fn relation_between(sheet: &Sheet, free: &[usize], [head, tail]: [usize; 2]) -> Option<usize> {
    let mut others = free.iter().copied().filter(|at| ![head, tail].contains(at));
    if sheet.has_header() {
        let name = |at: usize| sheet.names[at].as_str();
        let is_short = |at| [head, at, tail].map(name).map(str::to_lowercase) == ["h", "r", "t"];
        let is_neo4j = |at| {
            names::neo4j(name(at), "TYPE").is_some()
                || (name(at), name(head)) == ("_type", "_start")
        };
        return others.find(|&at| {
            (is_relation_name(name(at)) && at < head.max(tail)) || is_short(at) || is_neo4j(at)
        });
    }
    let is_all = sheet.names.len() == 3 || (sheet.names.len() == 4 && head == 1);
    others.find(|&at| is_all && [head + 1, tail] == [at, at + 1] && are_triples(sheet, head))
}

fn are_triples(sheet: &Sheet, head: usize) -> bool {
    let [heads, relations, tails] =
        [0, 1, 2].map(|at| HashSet::<_>::from_iter(sheet.sampled(head + at)));
    relations.iter().all(|cell| cell.parse::<f64>().is_err())
        && relations.is_disjoint(&heads)
        && relations.is_disjoint(&tails)
        && !heads.is_disjoint(&tails)
}

/// Refuses the tables that have no row for each edge, but could be read as if they had.
fn refuse_other_shapes(sheet: &Sheet, ends: [usize; 2], is_unflagged: bool) -> Result<()> {
    const LEAST_MATRIX: usize = 6;
    /// A matrix of more columns may have more rows than the sample.
    const WIDE: usize = 64;
    let is_list = |cell: &str| cell.starts_with('[') && cell.ends_with(']');
    let are_lists = |end: usize| sheet.sampled(ends[end]).all(is_list);
    if are_lists(0) != are_lists(1) {
        let column = sheet.name(ends[usize::from(are_lists(1))]);
        let problem = format!("has a list of nodes in each cell of column {column}");
        return Err(FormatError::table(
            sheet.path(),
            problem,
            "give each edge a row, as DataFrame.explode does",
        ));
    }
    let first = usize::from(sheet.has_header() && is_index_name(&sheet.names[0]));
    let (rows, width) = (sheet.sample.len(), sheet.names.len() - first);
    let is_zero = |cell: &String| cell.parse::<f64>().ok().map(|value| usize::from(value == 0.0));
    let zeros =
        || sheet.sample.iter().flat_map(|row| &row[first..]).map(is_zero).sum::<Option<usize>>();
    let is_square = (width..=width + 1).contains(&rows) || (width > WIDE && rows < width);
    if is_unflagged && width >= LEAST_MATRIX && is_square && zeros() >= Some(rows * width / 3) {
        let remedy = "save it with scipy.sparse.save_npz('edges.npz', scipy.sparse.csr_array(matrix)); or if each row is an edge, pass --src and --dst";
        return Err(FormatError::table(
            sheet.path(),
            "looks like a dense adjacency matrix",
            remedy,
        ));
    }
    Ok(())
}

impl EdgeSheet {
    fn open_sheet(
        import: &Import,
        files: &EdgeFiles,
        sides: &[Side; 2],
        is_adjacency: bool,
    ) -> Result<Sheet> {
        let flags = [
            &import.weight,
            &import.src_type,
            &import.relation,
            &import.dst_type,
            &import.graph,
            &import.edge_split_column,
            &import.edge_label,
        ];
        let is_known =
            |id: &str| sides.iter().filter_map(|side| side.is_known).any(|is_known| is_known(id));
        let mut reading = Reading {
            is_known: sides.iter().any(|side| side.is_known.is_some()).then_some(&is_known),
            is_ragged: is_adjacency,
            ..import.reading(Role::Edges, flags.into_iter().flatten())?
        };
        reading.named.extend(files.ends.iter().flatten());
        reading.named.extend(import.time.iter().map(String::as_str));
        reading.named.extend(import.named_edge_features().iter().map(String::as_str));
        reading.header.0 =
            reading.header.0.or((files::ending(&files.paths[0]) == "cites").then_some(false));
        let sheet = Sheet::open(&files.paths, &reading)?;
        if is_adjacency
            || files.ends.iter().any(|names| !names.is_empty())
            || flags.iter().any(|flag| flag.is_some())
            || !import.named_edge_features().is_empty()
            || !import.time.is_empty()
        {
            return Ok(sheet);
        }
        let turned = transposed(&sheet)?;
        turned.iter().for_each(|_| import.remark("edges: a row of sources above a row of destinations; if each row is an edge, pass --src 1 --dst 2"));
        Ok(turned.unwrap_or(sheet))
    }

    /// Opens `files`, whose ends are nodes of `sides`.
    pub fn open(import: &Import, files: &EdgeFiles, sides: &[Side; 2]) -> Result<Self> {
        let is_adjacency =
            import.adjacency || files::plain_name(&files.paths[0]).contains("adjlist");
        let sheet = Self::open_sheet(import, files, sides, is_adjacency)?;
        let is_adjacency = is_adjacency && !sheet.lists_lone_nodes();

        let chosen = |name: &Option<String>, flag| {
            name.as_ref().map(|name| sheet.column(name, flag)).transpose()
        };
        let end = |end: usize, flag| {
            let names = &files.ends[end];
            let name = names.iter().find(|name| sheet.find(name).is_some()).or(names.first());
            name.map(|name| sheet.column(name, flag)).transpose()
        };
        let mut ends = [end(0, "--src")?, end(1, "--dst")?];
        let (weight, graph) =
            (chosen(&import.weight, "--weight")?, chosen(&import.graph, "--graph")?);
        // Of several relations' tables, only those that are to be predicted need a split.
        let split = match chosen(&import.edge_split_column, "--edge-split-column") {
            Err(_) if files.paths.len() < import.edges.len() => None,
            split => split?,
        };
        let mut triple = [
            chosen(&import.src_type, "--src-type")?,
            chosen(&import.relation, "--relation")?,
            chosen(&import.dst_type, "--dst-type")?,
        ];
        let of_features =
            Vec::from_iter(import.named_edge_features().iter().filter_map(|name| sheet.find(name)));
        let time = TimeColumn::named(import, &sheet, true)?;
        // Tomorrow's edges need no labels, and of several tables only some have them.
        let label = match chosen(&import.edge_label, "--edge-label") {
            Err(_) if import.is_repeat || files.paths.len() < import.edges.len() => None,
            label => label?,
        };
        if time.is_none()
            && import.nodes.is_empty()
            && import.labels.is_empty()
            && files.paths.len() == import.edges.len()
            && !import.is_repeat
            && let Some(name) = import.time.first()
        {
            return Err(sheet.lacks(name, "--time"));
        }
        if label.is_some_and(|label| {
            of_features.contains(&label)
                || triple[1] == Some(label)
                || time.is_some_and(|time| time.at == label)
        }) {
            let problem = "--edge-label names a column that is also a feature, the relation or the time, which would give it away";
            return Err(FormatError::table(sheet.path(), problem, "leave it out there"));
        }
        let of_events = [time.map(|time| time.at), label];
        if is_adjacency
            && weight
                .or(of_events[0])
                .or(label)
                .or(triple[1])
                .or(graph)
                .or(split)
                .or(of_features.first().copied())
                .is_some()
        {
            return Err(FormatError::Options(
                "an adjacency list has no further columns for flags to name".into(),
            ));
        }
        if ends[0].is_some() && ends[0] == ends[1] {
            return Err(FormatError::table(
                sheet.path(),
                "--src and --dst name the same column",
                "name two",
            ));
        }
        let (names, is_unflagged) = (&sheet.names, ends == [None; 2]);
        let is_plain = !is_adjacency
            && is_unflagged
            && [weight, graph, split, triple[1]] == [None; 4]
            && of_features.is_empty();
        if !sheet.has_header() {
            match names.len() {
                // A row of LINQS has the cited paper first, and its edge runs from the citing one.
                3 if of_events != [None; 2] => {}
                2 if is_unflagged && files::ending(sheet.path()) == "cites" => {
                    ends = [Some(1), Some(0)]
                }
                3 if is_plain && files::stem(sheet.path()).ends_with("2id") => {
                    (ends, triple[1]) = ([Some(0), Some(1)], Some(2))
                }
                3 if is_plain && are_triples(&sheet, 0) => ends = [Some(0), Some(2)],
                _ => {}
            }
        }
        let is_index = |at: usize| {
            is_index_name(&names[at])
                || names[at] == "index"
                || (names::is_counter_name(&names[at]) && counts_rows(&sheet, at))
        };
        let unused_split = match split {
            None => SplitColumns::unflagged(&sheet),
            Some(_) => Vec::new(),
        };
        let split = split.map(|column| SplitColumns::around(&sheet, column)).unwrap_or_default();
        let is_free = |at: &usize| {
            !([ends[0], ends[1], weight, graph].contains(&Some(*at))
                || split.columns().contains(at)
                || triple.contains(&Some(*at))
                || of_events.contains(&Some(*at))
                || of_features.contains(at)
                || (names.len() > 2 && is_index(*at)))
        };
        let free = Vec::from_iter((0..names.len()).filter(is_free));
        let (ends, evidence) =
            match ends::find(&sheet, &free, ends, sides).filter(|_| !is_adjacency) {
                Some(found) => found,
                None if is_adjacency || sheet.sample.is_empty() => ([0, 1], Evidence::Flags),
                None => {
                    let problem = format!(
                        "has too few columns for a source and a destination: {}",
                        listed(&sheet.sample[0])
                    );
                    return Err(FormatError::table(
                        sheet.path(),
                        problem,
                        "check the file, or pass --separator",
                    ));
                }
            };
        if !is_adjacency && !sheet.sample.is_empty() {
            refuse_other_shapes(&sheet, ends, is_unflagged)?;
        }
        let may_have_relations =
            import.fitted.as_ref().is_none_or(|fitted| !fitted.relations.is_empty());
        if triple[1].is_none()
            && may_have_relations
            && !sheet.sample.is_empty()
            && (is_plain || (is_unflagged && names.iter().any(|name| name.contains(":TYPE"))))
        {
            triple[1] = relation_between(&sheet, &free, ends);
        }
        let ends = [0, 1].map(|end| {
            let other =
                std::cell::LazyCell::new(|| HashSet::<_>::from_iter(sheet.sampled(ends[1 - end])));
            let is_in_other = |id: &str| other.contains(id) && sides[0].names == sides[1].names;
            IdColumn::new(&sheet, ends[end], sides[end].is_known.unwrap_or(&is_in_other))
        });
        let features = import
            .edge_encoders
            .iter()
            .map(|(name, encoder)| (sheet.find(name), encoder.clone()))
            .collect();
        Ok(Self {
            sheet,
            ends,
            evidence,
            triple,
            weight,
            time,
            label,
            features,
            is_adjacency,
            graph,
            split,
            unused_split,
        })
    }

    /// The ids that the first rows of the edges name, as far as they can be read without the nodes.
    pub fn mentioned(import: &Import) -> HashSet<String> {
        let quiet = Import { remarks: Default::default(), ..import.clone() };
        let is_no_pipe =
            |files: &EdgeFiles| files.paths.iter().all(|path| path.is_file() || path.is_dir());
        let mut ids = HashSet::new();
        for files in EdgeFiles::all(import).into_iter().filter(is_no_pipe).take(16) {
            if let Ok(Self { sheet, ends, .. }) = Self::open(&quiet, &files, &Default::default()) {
                ids.extend(ends.iter().flat_map(|end| sheet.sampled(end.at)).map(String::from));
            }
        }
        ids
    }

    /// This table, with the columns of `other` if both are as wide and have no names to go by.
    pub fn following(self, other: &Self) -> Self {
        let is_alike = !self.sheet.has_header()
            && self.sheet.names.len() == other.sheet.names.len()
            && self.evidence != Evidence::Flags;
        if is_alike {
            Self { ends: other.ends, triple: other.triple, evidence: other.evidence, ..self }
        } else {
            self
        }
    }

    /// The names of its ends' columns.
    pub fn end_names(&self) -> [&str; 2] {
        self.ends.map(|end| self.sheet.names.get(end.at).map_or("", |name| name))
    }

    /// Whether a flag or the columns' names say which are the ends.
    pub fn has_named_ends(&self) -> bool {
        matches!(self.evidence, Evidence::Flags | Evidence::Names)
    }

    #[inline]
    pub fn weight(&self, row: &Row, column: usize) -> Result<f32> {
        let weight = row.number(column).map(|weight| weight as f32);
        weight
            .filter(|weight| (0.0..f32::INFINITY).contains(weight) && !row.may_group(column))
            .ok_or_else(|| {
                row.refuse(
                    column,
                    "a finite number, 0 or more, without grouping",
                    "fix it, or leave out --weight",
                )
            })
    }

    /// Adds the features of `row` to `values`; zeros where it has none.
    pub fn add_features(&self, row: Option<&Row>, values: &mut Vec<f32>) -> Result<()> {
        for (column, encoder) in &self.features {
            let first = values.len();
            values.resize(first + encoder.width(), 0.0);
            if let Some((row, column)) = row.zip(*column) {
                encoder.encode(row, column, |at, value| {
                    if value != 0.0 {
                        values[first + at] = value;
                    }
                })?;
            }
        }
        Ok(())
    }

    /// `column`, which has no role, and what it seems to hold.
    fn describe_unused(&self, column: usize) -> String {
        let (sheet, name) = (&self.sheet, &self.sheet.names[column]);
        let all = |test: &dyn Fn(&str) -> bool| {
            !sheet.sample.is_empty() && sheet.sampled(column).take(50).all(test)
        };
        let is_stamp = |cell: &str| {
            !sheet.has_header()
                && cell.parse::<f64>().is_ok_and(|number| (4e8..4e9).contains(&number))
        };
        let kind = match () {
            () if names::is_time_name(name) || all(&time::is_date) || all(&is_stamp) => {
                " (times, for --time)"
            }
            () if is_index_name(name) || (sheet.sample.len() > 2 && counts_rows(sheet, column)) => {
                " (row numbers)"
            }
            () if self.unused_split.contains(&column) => " (for --edge-split-column)",
            () if names::is_weight_name(name) => " (for --weight)",
            () if is_relation_name(name)
                || (names::has_word(name, &["type"]) && distinct(sheet, column).len() > 1) =>
            {
                " (for --relation)"
            }
            () => "",
        };
        format!("{}{kind}", sheet.name(column))
    }

    /// Keeps the names of the columns that have a role, for the relation called `name`.
    pub fn keep_headings(&self, import: &Import, name: Option<&str>) {
        let heading = |column: Option<usize>| self.sheet.names.get(column?).cloned();
        let headings = EdgeHeadings {
            name: name.map(String::from),
            ends: self.end_names().map(String::from),
            triple: self.triple.map(heading),
            weight: heading(self.weight),
            time: heading(self.time.map(|time| time.at)),
            label: heading(self.label),
            graph: heading(self.graph),
        };
        let all = &mut import.remarks.headings().edges;
        if !all.contains(&headings) {
            all.push(headings);
        }
    }

    /// Tells what each column is for. `subject` is what the user calls the table.
    pub fn report(&self, import: &Import, subject: &str) {
        self.sheet.remarks().into_iter().for_each(|remark| import.remark(remark));
        if self.is_adjacency {
            return import
                .remark(format!("{subject}: each row is a source and then its destinations"));
        }
        if self.sheet.names.len() < 2 {
            return import.remark(format!("{subject}: none"));
        }
        let header = if self.sheet.has_header() { "" } else { "no header; " };
        let [source, destination] = self.ends.map(|end| self.sheet.name(end.at));
        let mut line = format!("{subject}: {header}from column {source} to column {destination}");
        let roles = [
            (self.triple[1], "relations"),
            (self.triple[0], "the sources' types"),
            (self.triple[2], "the destinations' types"),
            (self.weight, "weights"),
            (self.time.map(|time| time.at), "times"),
            (self.label, "labels"),
            (self.graph, "graphs"),
        ];
        let of_features = self.features.iter().map(|(at, _)| (*at, "features"));
        let of_split = self.split.columns().into_iter().map(|at| (Some(at), "the split"));
        let roles = Vec::from_iter(roles.into_iter().chain(of_split).chain(of_features));
        line.extend(roles.iter().filter_map(|(at, role)| {
            Some(format!(", {role} in column {}", self.sheet.name((*at)?)))
        }));
        if self.evidence == Evidence::None {
            line += "; the ends are the first columns that fit, since neither names nor values say more (--src, --dst)";
        }
        if self.ends.iter().any(|end| end.is_float) {
            line += "; ids saved as floats are read as whole numbers";
        }
        let is_unused = |at: &usize| {
            !self.ends.iter().any(|end| end.at == *at)
                && !roles.iter().any(|role| role.0 == Some(*at))
        };
        let unused = Vec::from_iter(
            (0..self.sheet.names.len()).filter(is_unused).map(|at| self.describe_unused(at)),
        );
        line.extend((!unused.is_empty()).then(|| format!("; not used: {}", listed(&unused))));
        import.remark(line);
        let ends = self.ends.map(|end| end.at);
        if let Some(rival) =
            ends::rival(&self.sheet, ends).filter(|_| self.evidence != Evidence::Flags)
        {
            let [first, second] = rival.map(|at| self.sheet.name(at));
            import.remark(format!(
                "warning: the columns {first} and {second} of the {subject} could also be their ends; choose with --src and --dst"
            ));
        }
    }

    /// Warns if the first of its `rows` only counts the nodes and the other rows.
    pub fn check_first_row(&self, import: &Import, rows: usize) {
        const MANY: usize = 20;
        if let Some([nodes, edges]) = self.sheet.sample.first().map(Vec::as_slice)
            && !self.sheet.has_header()
            && !self.is_adjacency
            && rows > MANY
            && *edges == (rows - 1).to_string()
            && self.sheet.sampled(1).filter(|id| id == edges).count() == 1
            && self
                .sheet
                .sample
                .iter()
                .skip(1)
                .flatten()
                .all(|id| whole_number(id) <= whole_number(nodes))
        {
            import.remark(format!(
                "warning: the first row, `{nodes} {edges}`, seems to count the nodes and the edges, and is read as an edge; if it is none, pass --header=edges"
            ));
        }
    }
}
