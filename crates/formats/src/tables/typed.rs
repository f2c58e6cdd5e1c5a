//! Tables of several types of node: with columns of types, or as one file for each type.

use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};
use nhop_graph::{Graph, Link, Split};

use super::edges::EdgeSheet;
use super::ids::{Ids, Keys};
use super::keyed::split_of;
use super::nodes::Nodes;
use crate::error::excerpt;
use crate::held_out::HeldOut;
use crate::sheet::{Role, Row};
use crate::typed::TypedGraph;
use crate::{FormatError, Import, Result};

/// A table is read again for each of its types.
const MAX_TYPES: usize = 256;

/// The name before the `=` in `path`, unless it is all a file's name.
pub(crate) fn split_name(path: &Path) -> (Option<&str>, &Path) {
    match path
        .to_str()
        .and_then(|text| text.split_once('='))
        .filter(|(name, _)| !path.exists() && !name.contains('/'))
    {
        Some((name, file)) => (Some(name), file.as_ref()),
        None => (None, path),
    }
}

fn by_name(paths: &[PathBuf]) -> IndexMap<Option<&str>, Vec<PathBuf>> {
    let mut groups = IndexMap::<_, Vec<_>>::new();
    paths
        .iter()
        .map(|path| split_name(path))
        .for_each(|(name, file)| groups.entry(name).or_default().push(file.into()));
    groups
}

fn names_types(import: &Import) -> bool {
    let mut paths = [&import.nodes, &import.labels, &import.features].into_iter().flatten();
    import.node_type.is_some()
        || import.src_type.is_some()
        || import.dst_type.is_some()
        || paths.any(|path| split_name(path).0.is_some())
        || import.edges.iter().filter_map(|path| split_name(path).0).any(|name| name.contains(':'))
}

pub(super) fn is_wanted(import: &Import) -> bool {
    names_types(import) || import.edges.iter().any(|path| split_name(path).0.is_some())
}

struct Types<'a> {
    import: &'a Import,
    all: IndexMap<String, Nodes>,
    /// Whether a table of edges has had the column of splits.
    has_split: bool,
}

/// The edges of a block of rows.
#[derive(Default)]
struct Found {
    ends: Keys,
    /// The source's type, the relation and the destination's type; empty where no column says.
    triples: Keys,
    weights: Vec<f32>,
    splits: Vec<Split>,
    places: Vec<(std::sync::Arc<Path>, u64)>,
}

/// The edges of one relation, whose ends count within their types.
#[derive(Default)]
struct Relation {
    ends: [Vec<u32>; 2],
    weights: Vec<f32>,
    held_out: [Vec<Link>; 2],
}

/// By source type, name and destination type.
type Relations = IndexMap<(usize, String, usize), Relation>;

impl Types<'_> {
    fn index(&mut self, name: &str) -> Result<usize> {
        if let Some(index) = self.all.get_index_of(name) {
            return Ok(index);
        }
        if self.all.len() == MAX_TYPES {
            return Err(FormatError::Options(format!(
                "there are more than the limit of {MAX_TYPES} node types; check the type columns"
            )));
        }
        Ok(self.all.insert_full(name.into(), Nodes::new(self.import, name)).0)
    }

    fn named(&mut self, name: Option<&str>, flag: &str) -> Result<&mut Nodes> {
        let name = name.or((!names_types(self.import)).then_some("node")).ok_or_else(|| {
            FormatError::Options(format!(
                "say which type of node it is for, as in {flag} TYPE=FILE"
            ))
        })?;
        self.index(name).map(|index| &mut self.all[index])
    }

    fn read_nodes(&mut self, name: Option<&str>, paths: &[PathBuf]) -> Result<()> {
        let (import, no_label_file) = (self.import, self.import.labels.is_empty());
        let (None, Some(column)) = (name, &import.node_type) else {
            let own = self.named(name, "--nodes")?;
            let table = own.open(import, Role::Nodes, paths)?;
            let has_labels = no_label_file && !table.labels.is_empty();
            return own.add_nodes(import, table, has_labels);
        };
        let table = Nodes::new(import, "").open(import, Role::Nodes, paths)?;
        let (column, mut names) = (
            table.sheet.column(column, "--node-type")?,
            IndexSet::<String>::from_iter(self.all.keys().cloned()),
        );
        let note = |names: &mut IndexSet<String>, row: &Row| {
            row.id(column).map(|name| names.extend([name.to_string()]))
        };
        table.scan(IndexSet::new, note, |blocks| {
            names.extend(blocks.into_iter().flatten());
            names.iter().try_for_each(|name| self.index(name).map(drop))
        })?;
        for name in names {
            let (mut table, has_labels) =
                (table.clone(), no_label_file && !table.labels.is_empty());
            table.id += usize::from(
                table.id == column && import.id.is_none() && table.sheet.names.len() > column + 1,
            );
            table.filter = Some((column, name.clone()));
            self.all[&name].add_nodes(import, table, has_labels)?;
        }
        Ok(())
    }

    /// The type and the node of an edge's end, whose type is `name` unless that is empty.
    fn end(
        &mut self,
        name: &str,
        id: &str,
        (path, line): &(std::sync::Arc<Path>, u64),
    ) -> Result<(usize, u32)> {
        if !name.is_empty() {
            let index = self.index(name)?;
            return Ok((index, self.all[index].ids.intern(id)?));
        }
        let mut homes = self
            .all
            .values()
            .enumerate()
            .filter_map(|(index, own)| Some((index, own.ids.find(id)?)));
        match (homes.next(), homes.next()) {
            (Some(only), None) => Ok(only),
            (found, _) => {
                let problem = format!(
                    "{} has a node `{}`",
                    if found.is_some() { "more than one type" } else { "no type" },
                    excerpt(id)
                );
                Err(FormatError::line(
                    path,
                    *line,
                    problem,
                    "give the ends' types with --src-type and --dst-type",
                ))
            }
        }
    }

    fn read_edges(
        &mut self,
        name: Option<&str>,
        paths: &[PathBuf],
        relations: &mut Relations,
    ) -> Result<String> {
        // Where nothing names a type, there is one.
        let only = if names_types(self.import) { "" } else { "node" };
        let fixed = match name.map(|name| Vec::from_iter(name.split(':'))).as_deref() {
            None => [only, "edge", only],
            Some(&[relation]) => [only, relation, only],
            Some(&[source, relation, destination]) => [source, relation, destination],
            Some(_) => {
                return Err(FormatError::Options(
                    "name a file of edges as RELATION=FILE or TYPE:RELATION:TYPE=FILE".into(),
                ));
            }
        };
        let is_known = |id: &str| self.all.values().any(|own| own.ids.find(id).is_some());
        let table = EdgeSheet::open(self.import, paths, Some(&is_known))?;
        if table.is_adjacency {
            return Err(FormatError::unsupported(
                &paths[0],
                "an adjacency list",
                "give typed edges one to a row",
            ));
        }
        if name.is_some() && table.sheet.sample.is_empty() && !fixed[0].is_empty() {
            relations
                .entry((self.index(fixed[0])?, fixed[1].into(), self.index(fixed[2])?))
                .or_default();
        }
        self.has_split |= table.split.is_some();
        let read = |found: &mut Found, row: &Row| {
            table
                .ends
                .iter()
                .try_for_each(|&column| row.id(column).map(|id| found.ends.push(id)))?;
            for (column, fixed) in table.triple.iter().zip(fixed) {
                found.triples.push(column.map_or(Ok(fixed), |column| row.id(column))?);
            }
            found.weights.extend(table.weight(row)?);
            let split = table.split.map(|column| split_of(row, column)).transpose()?;
            found.splits.push(split.flatten().unwrap_or(Split::Train));
            found.places.push((row.path().clone(), row.line));
            Ok(())
        };
        let mut words = Ids::default();
        table.sheet.scan(Found::default, read, |blocks| {
            for mut found in blocks {
                words.resolve(&mut [&mut found.triples])?;
                for (edge, triple) in found.triples.nodes.as_chunks::<3>().0.iter().enumerate() {
                    let [from, to] = [0, 1].map(|end| {
                        self.end(
                            words.text(triple[2 * end]),
                            &found.ends.text(2 * edge + end),
                            &found.places[edge],
                        )
                    });
                    let (from, to) = (from?, to?);
                    let Relation { ends, weights, held_out } =
                        relations.entry((from.0, words.text(triple[1]).into(), to.0)).or_default();
                    if let split @ (Split::Valid | Split::Test) = found.splits[edge] {
                        held_out[split as usize - 1].push(Link::new(from.1, to.1, 0));
                        continue;
                    }
                    ends[0].push(from.1);
                    ends[1].push(to.1);
                    weights.extend(found.weights.get(edge));
                }
            }
            Ok(())
        })?;
        Ok(table.describe())
    }
}

pub(super) fn read(
    import: &Import,
    remarks: &mut Vec<String>,
    held_out: &mut HeldOut,
) -> Result<(Graph, Vec<Nodes>)> {
    let (mut types, mut relations) =
        (Types { import, all: IndexMap::new(), has_split: false }, Relations::new());
    // Types and relations keep the numbers that an earlier import gave them.
    for own in import.encoding.iter().flat_map(|earlier| &earlier.types) {
        types.index(&own.name)?;
    }
    for name in import.encoding.iter().flat_map(|earlier| &earlier.relations) {
        // A type's own name may have a colon in it, so the longest that fits is meant.
        let names = || types.all.keys().enumerate();
        let sources = names().filter_map(|(index, own)| {
            Some((index, name.strip_prefix(own.as_str())?.strip_prefix(':')?))
        });
        let Some((source, rest)) = sources.min_by_key(|found| found.1.len()) else { continue };
        let destinations = names().filter_map(|(index, own)| {
            Some((index, rest.strip_suffix(own.as_str())?.strip_suffix(':')?))
        });
        if let Some((destination, name)) = destinations.min_by_key(|found| found.1.len()) {
            relations.entry((source, name.into(), destination)).or_default();
        }
    }
    by_name(&import.nodes).iter().try_for_each(|(name, paths)| types.read_nodes(*name, paths))?;
    for (name, paths) in by_name(&import.features) {
        types.named(name, "--features")?.add_features(import, &paths, false)?;
    }
    for (name, paths) in by_name(&import.labels) {
        types.named(name, "--labels")?.add_labels(import, &paths)?;
    }
    for (name, paths) in by_name(&import.edges) {
        remarks.push(types.read_edges(name, &paths, &mut relations)?);
    }
    if let Some(name) = import.edge_split_column.as_ref().filter(|_| !types.has_split) {
        return Err(FormatError::Options(format!(
            "no table of edges has the column `{name}` for --edge-split-column; check its name"
        )));
    }
    let counts =
        Vec::from_iter(types.all.iter().map(|(name, own)| (name.clone(), own.ids.count())));
    if counts.iter().all(|own| own.1 == 0) {
        return Err(FormatError::table(import.path(), "has no edges", "check the file"));
    }
    let mut graph = TypedGraph::new(import, import.path(), counts.clone())?;
    for ((source, name, destination), Relation { ends, weights, held_out: own }) in relations {
        let weights = import.weight.as_ref().map(|_| &weights[..]);
        let triple = [&*counts[source].0, &name, &counts[destination].0];
        graph.add_edges(triple, [&ends[0], &ends[1]], weights, import.path())?;
        for (all, mut links) in held_out.links.iter_mut().zip(own) {
            graph.renumber(triple, &mut links)?;
            all.extend(links);
        }
    }
    Ok((graph.into_graph()?, types.all.into_values().collect()))
}
