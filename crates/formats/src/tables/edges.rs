//! Edges from a table, an adjacency list, an array or a matrix.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use nhop_graph::{EdgeList, Edges, Graph, GraphError, Link, Split};
use rayon::prelude::*;

use super::given::Positions;
use super::graphs::node_key;
use super::ids::{Ids, Keys};
use super::keyed::split_of;
use crate::error::listed;
use crate::matrix::Matrix;
use crate::sheet::heading::{is_destination_name, is_index_name, is_relation_name, is_source_name};
use crate::sheet::{Reading, Role, Row, Sheet};
use crate::{FormatError, Import, Result, files, numpy, table};

/// Edges of an array that are numbered at a time.
const PART: usize = 1 << 20;

/// A table of edges, and which of its columns say what.
pub(super) struct EdgeSheet {
    pub sheet: Sheet,
    pub ends: [usize; 2],
    /// The columns of the source's type, the relation and the destination's type.
    pub triple: [Option<usize>; 3],
    weight: Option<usize>,
    pub is_adjacency: bool,
    graph: Option<usize>,
    pub split: Option<usize>,
}

/// Whether each row is a head, a relation and a tail: the middle of three columns is called so, or
/// holds words that name no node while the outer two share some.
fn holds_triples(sheet: &Sheet) -> bool {
    let column = |at: usize| {
        HashSet::<&String>::from_iter(sheet.sample.iter().filter_map(|row| row.get(at)))
    };
    let [_, middle, _] = &sheet.names[..] else { return false };
    if sheet.has_header() {
        return is_relation_name(middle);
    }
    let [heads, relations, tails] = [0, 1, 2].map(column);
    let are_words = relations.iter().all(|cell| cell.parse::<f64>().is_err());
    are_words
        && relations.is_disjoint(&heads)
        && relations.is_disjoint(&tails)
        && !heads.is_disjoint(&tails)
}

impl EdgeSheet {
    /// A row of a `.cites` file has the cited paper first, and its edge runs from the citing one.
    pub fn open(
        import: &Import,
        paths: &[PathBuf],
        is_known: Option<&dyn Fn(&str) -> bool>,
    ) -> Result<Self> {
        let is_adjacency = import.adjacency || files::plain_name(&paths[0]).contains("adjlist");
        let named = [
            &import.src,
            &import.dst,
            &import.weight,
            &import.src_type,
            &import.relation,
            &import.dst_type,
            &import.graph,
            &import.edge_split_column,
        ]
        .into_iter()
        .flatten();
        let mut reading =
            Reading { is_known, is_ragged: is_adjacency, ..import.reading(Role::Edges, named)? };
        let is_linqs = files::ending(&paths[0]) == "cites";
        reading.header.0 = reading.header.0.or(is_linqs.then_some(false));
        let sheet = Sheet::open(paths, &reading)?;

        let chosen = |name: &Option<String>, flag| {
            name.as_ref().map(|name| sheet.column(name, flag)).transpose()
        };
        let (source, destination) = (chosen(&import.src, "--src")?, chosen(&import.dst, "--dst")?);
        let weight = chosen(&import.weight, "--weight")?;
        let graph = chosen(&import.graph, "--graph")?;
        // Of several relations' tables, only those that are to be predicted need a split.
        let split = match chosen(&import.edge_split_column, "--edge-split-column") {
            Err(_) if paths.len() < import.edges.len() => None,
            split => split?,
        };
        let is_plain = !is_adjacency && [source, destination, weight, graph, split] == [None; 5];
        let relation = chosen(&import.relation, "--relation")?
            .or((is_plain && holds_triples(&sheet)).then_some(1));
        let triple = [
            chosen(&import.src_type, "--src-type")?,
            relation,
            chosen(&import.dst_type, "--dst-type")?,
        ];
        let names = &sheet.names;
        let mut usual = [is_source_name, is_destination_name]
            .map(|is_usual| names.iter().position(|name| is_usual(name)));
        if usual.contains(&None) {
            usual = if is_linqs { [Some(1), Some(0)] } else { [None; 2] };
        }
        let [source, destination] = [
            source.or(usual[0].filter(|&at| Some(at) != destination)),
            destination.or(usual[1].filter(|&at| Some(at) != source)),
        ];
        let is_free = |at: &usize| {
            ![source, destination, weight, graph, split].contains(&Some(*at))
                && !triple.contains(&Some(*at))
                && !(names.len() > 2 && (is_index_name(&names[*at]) || names[*at] == "index"))
        };
        let mut free = (0..names.len()).filter(is_free);
        let ends = match [source, destination].map(|end| end.or_else(|| free.next())) {
            [Some(source), Some(destination)] => [source, destination],
            _ if is_adjacency || sheet.sample.is_empty() => [0, 1],
            _ => {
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
        if is_adjacency && weight.or(relation).or(graph).or(split).is_some() {
            return Err(FormatError::Options(
                "an adjacency list has no further columns for flags to name".into(),
            ));
        }
        Ok(Self { sheet, ends, triple, weight, is_adjacency, graph, split })
    }

    /// With `triples`, takes three columns for a head, a relation and a tail, whatever they look like.
    fn in_triples(self, triples: bool) -> Self {
        let is_unmarked = triples && self.triple[1].is_none() && self.sheet.names.len() == 3;
        if is_unmarked {
            Self { ends: [0, 2], triple: [None, Some(1), None], ..self }
        } else {
            self
        }
    }

    pub fn is_weighted(&self) -> bool {
        self.weight.is_some()
    }

    #[inline]
    pub fn weight(&self, row: &Row) -> Result<Option<f32>> {
        let weight = |column| {
            let weight = row
                .number(column)
                .map(|weight| weight as f32)
                .filter(|weight| (0.0..f32::INFINITY).contains(weight) && !row.may_group(column));
            weight.ok_or_else(|| {
                row.refuse(
                    column,
                    "a finite number, 0 or more, without grouping",
                    "fix it, or leave out --weight",
                )
            })
        };
        self.weight.map(weight).transpose()
    }

    pub fn describe(&self) -> String {
        if self.is_adjacency {
            return "edges: each row is a source and then its destinations".into();
        }
        let name = |at: usize| self.sheet.names.get(at).map_or("", |name| name);
        let is_unused = |at: &usize| {
            !self.ends.contains(at)
                && ![self.weight, self.graph, self.split].contains(&Some(*at))
                && !self.triple.contains(&Some(*at))
                && !is_index_name(name(*at))
        };
        let unused = Vec::from_iter((0..self.sheet.names.len()).filter(is_unused).map(name));
        let header = if self.sheet.has_header() { "" } else { "no header; " };
        let unused = if unused.is_empty() {
            String::new()
        } else {
            format!("; not used: {}", listed(&unused))
        };
        let relation = self.triple[1]
            .map(|at| format!(", relations in column {}", name(at)))
            .unwrap_or_default();
        format!(
            "edges: {header}from column {} to column {}{relation}{unused}",
            name(self.ends[0]),
            name(self.ends[1])
        )
    }
}

/// The edges of a block of rows.
#[derive(Default)]
pub(super) struct Found {
    /// Pairs of ends; for an adjacency list, whole rows.
    pub keys: Keys,
    pub relations: Keys,
    row_lengths: Vec<usize>,
    weights: Vec<f32>,
    /// Each edge's split, if a column gives it.
    splits: Vec<Split>,
}

impl Found {
    /// Moves the edges that do not train into `held_out`.
    fn hold_out(&mut self, held_out: &mut [Vec<Link>; 2]) {
        for (edge, split) in
            self.splits.iter().enumerate().filter(|(_, split)| **split != Split::Train)
        {
            let relation = self.relations.nodes.get(edge).copied().unwrap_or(0);
            held_out[*split as usize - 1].push(Link::new(
                self.keys.nodes[2 * edge],
                self.keys.nodes[2 * edge + 1],
                relation,
            ));
        }
        fn keep<T>(values: &mut Vec<T>, each: usize, splits: &[Split]) {
            let mut edges = (0..).map(|value| splits[value / each]);
            values.retain(|_| edges.next() == Some(Split::Train));
        }
        keep(&mut self.keys.nodes, 2, &self.splits);
        keep(&mut self.relations.nodes, 1, &self.splits);
        keep(&mut self.weights, 1, &self.splits);
    }

    fn ends(&self) -> (Vec<u32>, Vec<u32>) {
        let mut nodes = &self.keys.nodes[..];
        if self.row_lengths.is_empty() {
            let end = |end: usize| nodes.as_chunks::<2>().0.iter().map(|pair| pair[end]).collect();
            return (end(0), end(1));
        }
        let rows =
            self.row_lengths.iter().filter_map(|&length| nodes.split_off(..length)?.split_first());
        rows.flat_map(|(&source, destinations)| destinations.iter().map(move |&to| (source, to)))
            .unzip()
    }
}

/// Collects the edges among one type of node.
pub(super) struct EdgeReader<'a> {
    import: &'a Import,
    list: EdgeList,
    relations: Ids,
    pub has_relations: bool,
    /// The split of all edges that are read from now on, unless a column gives it.
    pub split: Split,
    /// The links that validate and test, which are no part of the graph.
    pub held_out: [Vec<Link>; 2],
    /// Whether an edge has touched a node that was known before the edges were read.
    pub meets_known: bool,
}

impl<'a> EdgeReader<'a> {
    pub fn new(import: &'a Import) -> Result<Self> {
        // Relations keep the numbers that an earlier import gave them.
        let mut relations = Ids::default();
        import
            .encoding
            .iter()
            .flat_map(|earlier| &earlier.relations)
            .try_for_each(|name| relations.intern(name).map(drop))?;
        Ok(Self {
            import,
            list: EdgeList::new(import.undirected),
            relations,
            has_relations: false,
            split: Split::Train,
            held_out: Default::default(),
            meets_known: false,
        })
    }

    pub fn into_graph(self, nodes: usize) -> Result<Graph> {
        let count = if self.has_relations { self.relations.count() } else { 0 };
        Ok(self.list.build(
            nodes,
            (0..count as u32).map(|relation| self.relations.text(relation).into()).collect(),
        )?)
    }

    pub fn add(&mut self, ids: &mut Ids, known: usize, mut blocks: Vec<Found>) -> Result<()> {
        ids.resolve(&mut Vec::from_iter(blocks.iter_mut().map(|found| &mut found.keys)))?;
        let is_known = |found: &Found| found.keys.nodes.iter().any(|&node| (node as usize) < known);
        self.meets_known = self.meets_known || (known > 0 && blocks.iter().any(is_known));
        self.relations
            .resolve(&mut Vec::from_iter(blocks.iter_mut().map(|found| &mut found.relations)))?;
        if self.relations.count() > Graph::MAX_RELATIONS {
            return Err(FormatError::content(self.import.path())(GraphError::TooManyRelations {
                relations: self.relations.count(),
            }));
        }
        blocks
            .iter_mut()
            .filter(|found| !found.splits.is_empty())
            .for_each(|found| found.hold_out(&mut self.held_out));
        let relations = |found: &Found| {
            Vec::from_iter(found.relations.nodes.iter().map(|&relation| relation as u16))
        };
        let ends: Vec<_> =
            blocks.par_iter().map(|found| (found.ends(), relations(found))).collect();
        let parts =
            ends.iter().zip(&blocks).map(|(((sources, destinations), relations), found)| {
                Edges::new(sources, destinations)
                    .relations(self.has_relations.then_some(&relations[..]))
                    .weights(self.import.weight.as_ref().map(|_| &found.weights[..]))
            });
        Ok(self.list.add(&Vec::from_iter(parts))?)
    }

    /// Returns what it made of the columns.
    pub fn read_table(&mut self, paths: &[PathBuf], ids: &mut Ids) -> Result<String> {
        let (known, is_known) = (ids.count(), |id: &str| ids.find(id).is_some());
        let table = EdgeSheet::open(self.import, paths, (known > 0).then_some(&is_known))?
            .in_triples(self.has_relations);
        self.has_relations |= table.triple[1].is_some();
        let usual = self.split;
        table.sheet.scan(
            Found::default,
            #[inline(always)]
            |found, row| {
                if table.is_adjacency {
                    found.keys.push(row.id(0)?.trim_end_matches(':'));
                    let destinations = row.cells[1..].iter().filter(|cell| !cell.is_empty());
                    found
                        .row_lengths
                        .push(1 + destinations.map(|cell| found.keys.push(cell)).count());
                    return Ok(());
                }
                found.keys.push(&node_key(row, table.graph, table.ends[0])?);
                found.keys.push(&node_key(row, table.graph, table.ends[1])?);
                if table.split.is_some() || usual != Split::Train {
                    let own = table.split.map(|column| split_of(row, column)).transpose()?;
                    found.splits.push(own.flatten().unwrap_or(usual));
                }
                if let Some(column) = table.triple[1] {
                    found.relations.push(row.id(column)?);
                }
                if table.is_weighted() {
                    found.weights.extend(table.weight(row)?);
                }
                Ok(())
            },
            |blocks| self.add(ids, known, blocks),
        )?;
        Ok(table.describe())
    }

    /// Reads an array of two rows or two columns, whose numbers are ids.
    pub fn read_array(&mut self, path: &Path, ids: &mut Ids) -> Result<()> {
        let (table, known) = (numpy::read(path, table::Ids(u32::MAX as usize))?, ids.count());
        if (table.rows != 2 && table.columns != 2) || self.import.weight.is_some() {
            let what = format!("{} rows of {} numbers", table.rows, table.columns);
            let remedy =
                "give two rows or columns of ids without --weight, or a sparse matrix as .npz";
            return Err(FormatError::unsupported(path, what, remedy));
        }
        let [sources, destinations] =
            if table.rows == 2 { table.edge_columns() } else { table.edge_rows() }?;
        sources.chunks(PART).zip(destinations.chunks(PART)).try_for_each(
            |(sources, destinations)| {
                let mut found = Found::default();
                sources
                    .iter()
                    .zip(destinations)
                    .flat_map(<[_; 2]>::from)
                    .for_each(|&id| found.keys.push_number(id));
                self.add(ids, known, vec![found])
            },
        )
    }

    /// Reads a square matrix, in which entry `(i, j)` is an edge from `i` to `j`.
    pub fn read_matrix(&mut self, path: &Path, ids: &mut Ids) -> Result<()> {
        let matrix = Matrix::read(path, "adj")?;
        let rows = Positions::find(path, ids, matrix.first_number, matrix.node_count()?)?;
        self.meets_known = true;
        for first in (0..matrix.values.len()).step_by(PART) {
            let part = first..matrix.values.len().min(first + PART);
            let nodes = |all: &[u32]| {
                Vec::from_iter(all[part.clone()].iter().map(|&row| rows.nodes[row as usize]))
            };
            let weights = self.import.weight.as_ref().map(|_| &matrix.values[part.clone()]);
            let (sources, destinations) =
                (nodes(&matrix.positions[0]), nodes(&matrix.positions[1]));
            self.list
                .add(&[Edges::new(&sources, &destinations).weights(weights)])
                .map_err(FormatError::content(path))?;
        }
        Ok(())
    }
}
