//! Blocks of edges under their own ids, from a table, an array or RDF's triples.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use nhop_graph::Split;
use oxrdf::Term;
use oxttl::{NTriplesParser, TurtleParseError};

use super::ids::Keys;
use super::labels::label_text;
use crate::container::array::{self, numpy};
use crate::container::bytes::open_text;
use crate::container::files;
use crate::container::sheet::Row;
use crate::roles::edge_files::EdgeFiles;
use crate::roles::edges::{EdgeSheet, Side};
use crate::roles::splits::split_named;
use crate::roles::times::{Stamp, Survey};
use crate::{FormatError, Import, Result};

/// Edges of an array that are numbered at a time.
pub const PART: usize = 1 << 20;

#[derive(Default)]
pub struct EdgeBlock {
    /// Pairs of ends.
    pub keys: Keys,
    pub relations: Keys,
    /// Pairs of the ends' types, if a column gives one; empty where none does.
    pub types: Keys,
    pub weights: Vec<f32>,
    /// A row for each pair, if they come from a table.
    pub features: Vec<f32>,
    /// For each pair, if its table has that column.
    pub stamps: Vec<Stamp>,
    pub labels: Vec<String>,
    pub survey: Survey,
    /// The pairs that do not train, in order, each with its split; or with none, if it only names its first node.
    pub exceptions: Vec<(usize, Option<Split>)>,
    /// If they were asked for, the file and each pair's line.
    pub places: Option<(Arc<Path>, Vec<u64>)>,
    /// The rows that had no ends.
    skipped: usize,
}

impl EdgeBlock {
    pub fn count(&self) -> usize {
        self.keys.count() / 2
    }

    /// Adds a pair, which is an edge of `split`; or without one, no edge.
    #[inline(always)]
    fn push(&mut self, [source, destination]: [&str; 2], split: Option<Split>) {
        if split != Some(Split::Train) {
            self.exceptions.push((self.count(), split));
        }
        self.keys.push(source);
        self.keys.push(destination);
    }

    /// Adds the time and the label of the pair that `row` has just given, if it has given one.
    fn add_event(&mut self, import: &Import, table: &EdgeSheet, row: &Row) -> Result<()> {
        let (count, is_edge) = (self.count(), !row.cell(table.ends[1].at).is_empty());
        if let Some(time) = table.time {
            let stamp = if is_edge { time.require(row, &mut self.survey)? } else { Stamp::Always };
            self.stamps.resize(count, stamp);
        }
        if let Some(label) = table.label {
            self.labels.resize(count, label_text(import, row, label));
        }
        Ok(())
    }

    #[inline(always)]
    fn add_row(&mut self, table: &EdgeSheet, row: &Row, usual: Split) -> Result<()> {
        let [source, destination] = table.ends;
        if table.is_adjacency {
            let (source, before) = (row.id(0)?, self.count());
            let source = source.trim_end_matches(':');
            for destination in (1..row.len()).map(|at| row.cell(at)).filter(|cell| !cell.is_empty())
            {
                self.push([source, &destination.text()], Some(usual));
            }
            if self.count() == before {
                self.push([source; 2], None);
            }
            return Ok(());
        }
        if row.cell(destination.at).is_empty() {
            if row.cell(source.at).is_empty() {
                self.skipped += 1;
                return Ok(());
            }
            if table.sheet.lists_lone_nodes() {
                self.push([&row.id(source.at)?; 2].map(|id| &**id), None);
                self.weights.extend(table.weight.map(|_| 0.0));
                return table.add_features(None, &mut self.features);
            }
        }
        let split = if table.split.is_empty() { None } else { table.split.of(row)? };
        self.push(
            [&source.key(row, table.graph)?, &destination.key(row, table.graph)?],
            split.or(Some(usual)),
        );
        if let Some(column) = table.triple[1] {
            self.relations.push(&row.id(column)?);
        }
        if let Some(column) = table.weight {
            self.weights.push(table.weight(row, column)?);
        }
        if !table.features.is_empty() {
            table.add_features(Some(row), &mut self.features)?;
        }
        if table.triple[0].or(table.triple[2]).is_some() {
            for column in [table.triple[0], table.triple[2]] {
                self.types.push(&column.map_or(Ok("".into()), |column| row.id(column))?);
            }
        }
        Ok(())
    }
}

type Take<'a> = &'a mut dyn FnMut(Vec<EdgeBlock>) -> Result<()>;

pub enum EdgeSource {
    Table(Box<EdgeSheet>),
    /// Two rows or two columns, whose numbers are ids.
    Array(PathBuf),
    /// Every subject and object is a node, literals included, and every predicate a relation.
    Triples(Vec<PathBuf>),
}

impl EdgeSource {
    pub fn open(import: &Import, files: &EdgeFiles, sides: &[Side; 2]) -> Result<Self> {
        Ok(match &*files::ending(&files.paths[0]) {
            "npy" => Self::Array(only(&files.paths)?.into()),
            "nt" => Self::Triples(files.paths.clone()),
            _ => Self::Table(EdgeSheet::open(import, files, sides)?.into()),
        })
    }

    /// The number and the name of its column of labels, if it has one.
    pub fn label_column(&self) -> Option<(usize, String)> {
        let Self::Table(table) = self else { return None };
        table.label.map(|at| (at + 1, table.sheet.names[at].clone()))
    }

    pub fn has_relations(&self) -> bool {
        match self {
            Self::Table(table) => table.triple[1].is_some(),
            other => matches!(other, Self::Triples(_)),
        }
    }

    /// If `files`, whose edges all train, came with a split: how to have it read.
    pub fn unused_split(&self, files: &EdgeFiles) -> Option<String> {
        let is_held_out = |path: &&PathBuf| {
            split_named(&files::stem(path)).is_some_and(|split| split != Split::Train)
        };
        match (self, files.paths.iter().find(is_held_out)) {
            _ if files.split != Split::Train => None,
            (Self::Table(table), _) if !table.unused_split.is_empty() => {
                let name = table.sheet.name(table.unused_split[0]);
                Some(format!(
                    "it is in the edges' column {name}, which --edge-split-column must name"
                ))
            }
            (_, Some(path)) if files.paths.len() > 1 => Some(format!(
                "{} is among the --edges, and belongs after --valid-edges or --test-edges",
                files::name(path)
            )),
            _ => None,
        }
    }

    /// Gives `take` all edges of `files` in order, with their lines if `has_places`, and reports how it read them.
    pub fn scan(
        &self,
        import: &Import,
        files: &EdgeFiles,
        has_places: bool,
        take: Take,
    ) -> Result<()> {
        let table = match self {
            Self::Table(table) => table,
            Self::Array(path) => return scan_array(import, path, files.split, take),
            Self::Triples(paths) => {
                return paths.iter().try_for_each(|path| scan_triples(path, files.split, take));
            }
        };
        let (mut rows, mut skipped, usual) = (0, 0, files.split);
        let has_events = table.time.is_some() || table.label.is_some();
        let has_places = has_places || table.label.is_some();
        table.sheet.scan(
            EdgeBlock::default,
            #[inline(always)]
            |block, row| {
                block.add_row(table, row, usual)?;
                if has_events {
                    block.add_event(import, table, row)?;
                }
                if has_places {
                    let count = block.count();
                    block
                        .places
                        .get_or_insert_with(|| (Arc::clone(row.path()), Vec::new()))
                        .1
                        .resize(count, row.line);
                }
                Ok(())
            },
            |blocks| {
                skipped += blocks.iter().map(|block| block.skipped).sum::<usize>();
                rows += blocks.iter().map(EdgeBlock::count).sum::<usize>();
                take(blocks)
            },
        )?;
        let subject = ["edges", "validation edges", "test edges"][usual as usize];
        let subject = files
            .name
            .map_or(subject.into(), |name| format!("{subject} {}", crate::error::excerpt(name)));
        table.report(import, &subject);
        table.keep_headings(import, files.name);
        table.check_first_row(import, rows);
        if skipped > 0 {
            import.remark(format!(
                "{subject}: {skipped} rows in which both ends are empty are skipped"
            ));
        }
        Ok(())
    }
}

/// The one file in `paths`, which hold an array.
pub fn only(paths: &[PathBuf]) -> Result<&Path> {
    match paths {
        [path] => Ok(path),
        _ => Err(FormatError::Options("--edges takes one matrix or array, not several".into())),
    }
}

fn scan_array(import: &Import, path: &Path, split: Split, take: Take) -> Result<()> {
    let table = numpy::read(path, array::Ids(u32::MAX as usize))?;
    if (table.rows != 2 && table.columns != 2) || import.weight.is_some() {
        let what = format!("{} rows of {} numbers", table.rows, table.columns);
        let remedy = "give two rows or columns of ids without --weight, or a sparse matrix as .npz";
        return Err(FormatError::unsupported(path, what, remedy));
    }
    let [sources, destinations] =
        if table.rows == 2 { table.edge_columns() } else { table.edge_rows() }?;
    sources.chunks(PART).zip(destinations.chunks(PART)).try_for_each(|(sources, destinations)| {
        let mut block = EdgeBlock::default();
        sources
            .iter()
            .zip(destinations)
            .flat_map(<[_; 2]>::from)
            .for_each(|&id| block.keys.push_number(id));
        block.exceptions.extend(
            (0..block.count())
                .take_while(|_| split != Split::Train)
                .map(|edge| (edge, Some(split))),
        );
        take(vec![block])
    })
}

fn scan_triples(path: &Path, split: Split, take: Take) -> Result<()> {
    // An IRI goes without its brackets, as label tables write it.
    let id = |term: Term| match term {
        Term::NamedNode(iri) => iri.into_string(),
        other => other.to_string(),
    };
    let mut block = EdgeBlock::default();
    for triple in NTriplesParser::new().lenient().for_reader(open_text(path)?) {
        let triple = triple.map_err(|error| match error {
            TurtleParseError::Io(cause) => FormatError::io(path)(cause),
            TurtleParseError::Syntax(error) => FormatError::line(
                path,
                error.location().start.line + 1,
                error.message(),
                "fix the triple",
            ),
        })?;
        block.relations.push(triple.predicate.as_str());
        block.push([&id(triple.subject.into()), &id(triple.object)], Some(split));
        if block.count() == PART / 16 {
            take(vec![std::mem::take(&mut block)])?;
        }
    }
    take(vec![block])
}
