//! Tables of several types of node: with columns of types, or as one file for each type.

use std::path::PathBuf;

use foldhash::HashMap;
use indexmap::{IndexMap, IndexSet};
use nhop_graph::{Graph, Link, Split};

use super::edge_features::EdgeRows;
use super::edges::{EdgeBlock, EdgeSource, only};
use super::given::Positions;
use super::held_out::HeldOut;
use super::ids::Ids;
use super::nodes::Nodes;
use super::typed_graph::TypedGraph;
use crate::base::Base;
use crate::build::history::EventLog;
use crate::container::array::matrix::Matrix;
use crate::container::files::split_name;
use crate::container::sheet::{Role, Row};
use crate::error::{excerpt, listed};
use crate::roles::edge_files::EdgeFiles;
use crate::roles::edges::Side;
use crate::roles::keyed::Filter;
use crate::{FormatError, Import, Result};

/// A table is read again for each of its types.
const MAX_TYPES: usize = 256;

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

pub fn is_wanted(import: &Import) -> bool {
    let is_stored = |base: &Base| {
        base.data.node_types()[0].name() != "node"
            || base.data.graph().relation_names().iter().any(|name| name.starts_with("node:"))
    };
    import.base.as_ref().is_some_and(is_stored)
        || names_types(import)
        || import.edges.iter().any(|path| split_name(path).0.is_some())
}

struct Types<'a> {
    import: &'a Import,
    all: IndexMap<String, Nodes>,
    relations: Relations,
    /// Its links count within their types until all nodes are known.
    log: &'a mut EventLog,
    /// How many nodes of each type its tables listed.
    listed: Vec<usize>,
    /// Whether a table of edges has had the column of splits.
    has_split: bool,
    unused_split: Option<String>,
}

/// The edges of one relation, whose ends count within their types.
#[derive(Default)]
struct Relation {
    ends: [Vec<u32>; 2],
    weights: Vec<f32>,
    features: Vec<f32>,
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
        if self.import.base.is_some() && self.import.stored_nodes(name).is_none() {
            let known = listed(&Vec::from_iter(self.all.keys()));
            return Err(FormatError::Options(format!(
                "the data has no type of node `{}`, only {known}; name each file's as TYPE=FILE, and edges' as TYPE:RELATION:TYPE=FILE",
                excerpt(name)
            )));
        }
        Ok(self.all.insert_full(name.into(), Nodes::new(self.import, name)?).0)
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
            let nodes = self.named(name, "--nodes")?;
            let table = nodes.open(import, Role::Nodes, paths)?;
            let has_labels = no_label_file && !table.labels.is_empty();
            return nodes.add_nodes(import, table, has_labels);
        };
        let table = Nodes::new(import, "")?.open(import, Role::Nodes, paths)?;
        let (column, mut names) = (
            table.sheet.column(column, "--node-type")?,
            IndexSet::<String>::from_iter(self.all.keys().cloned()),
        );
        let note = |names: &mut IndexSet<String>, row: &Row| {
            row.id(column).map(|name| names.extend([name.into_owned()]))
        };
        table.scan(IndexSet::new, note, |blocks| {
            names.extend(blocks.into_iter().flatten());
            names.iter().try_for_each(|name| self.index(name).map(drop))
        })?;
        for name in names {
            let (mut table, has_labels) =
                (table.clone(), no_label_file && !table.labels.is_empty());
            if let Some(id) = table.id.as_mut().filter(|id| id.at == column && import.id.is_none())
            {
                id.at += usize::from(table.sheet.names.len() > column + 1);
            }
            table.filter = Filter::Equal(column, name.clone());
            self.all[&name].add_nodes(import, table, has_labels)?;
        }
        Ok(())
    }

    /// The types at the ends of `files`, and its relation. A type is empty where each edge's ids must tell it.
    fn triple<'f>(&self, files: &EdgeFiles<'f>) -> Result<[&'f str; 3]> {
        // Where nothing names a type, there is one.
        let only = if names_types(self.import) { "" } else { "node" };
        match files.name.map(|name| Vec::from_iter(name.split(':'))).as_deref() {
            None => Ok([only, "edge", only]),
            Some(&[relation]) => Ok([only, relation, only]),
            Some(&[source, relation, destination]) => Ok([source, relation, destination]),
            Some(_) => Err(FormatError::Options(
                "name a file of edges as RELATION=FILE or TYPE:RELATION:TYPE=FILE".into(),
            )),
        }
    }

    /// The type and the node of the id at `index` of `block`, whose type is `stated` if anything says so.
    fn end(
        &mut self,
        stated: Option<usize>,
        block: &EdgeBlock,
        index: usize,
    ) -> Result<(usize, u32)> {
        if let Some(stated) = stated {
            return Ok((stated, self.all[stated].ids.intern_key(&block.keys, index)?));
        }
        let id = block.keys.text(index);
        let mut homes = self
            .all
            .values()
            .enumerate()
            .filter_map(|(home, nodes)| Some((home, nodes.ids.find(&id)?)));
        let (found, None) = (homes.next(), homes.next()) else {
            return Err(self.unplaced(block, index, "more than one type"));
        };
        found.ok_or_else(|| self.unplaced(block, index, "no type"))
    }

    fn unplaced(&self, block: &EdgeBlock, index: usize, homes: &str) -> FormatError {
        let problem = format!("{homes} has a node `{}`", excerpt(&block.keys.text(index)));
        let remedy = "give the ends' types with --src-type and --dst-type";
        match &block.places {
            Some((path, lines)) => FormatError::line(path, lines[index / 2], problem, remedy),
            None => FormatError::table(self.import.path(), problem, remedy),
        }
    }

    /// Adds the edges of `block` to their relations. Returns whether a listed node was at each end.
    fn add(
        &mut self,
        mut block: EdgeBlock,
        (stated, name): ([Option<usize>; 2], &str),
        words: &mut Ids,
    ) -> Result<[bool; 2]> {
        words.resolve(&mut [&mut block.types, &mut block.relations])?;
        self.log.survey.merge(std::mem::take(&mut block.survey));
        let (mut exceptions, mut meets_listed) = (block.exceptions.iter().peekable(), [false; 2]);
        let (mut relations, width) = (HashMap::default(), self.import.edge_width());
        for edge in 0..block.count() {
            let split = exceptions
                .next_if(|(at, _)| *at == edge)
                .map_or(Some(Split::Train), |(_, split)| *split);
            let mut ends = [(0, 0); 2];
            for end in 0..1 + usize::from(split.is_some()) {
                let named = block
                    .types
                    .nodes
                    .get(2 * edge + end)
                    .map(|&word| words.text(word))
                    .filter(|name| !name.is_empty());
                let node_type = named.map(|name| self.index(name)).transpose()?.or(stated[end]);
                ends[end] = self.end(node_type, &block, 2 * edge + end)?;
                meets_listed[end] |= self
                    .listed
                    .get(ends[end].0)
                    .is_none_or(|&listed| listed == 0 || (ends[end].1 as usize) < listed);
            }
            let (Some(split), [from, to], word) = (split, ends, block.relations.nodes.get(edge))
            else {
                continue;
            };
            let index = *relations.entry((from.0, word, to.0)).or_insert_with(|| {
                let entry = self.relations.entry((
                    from.0,
                    word.map_or(name, |&word| words.text(word)).into(),
                    to.0,
                ));
                let index = entry.index();
                entry.or_default();
                index
            });
            if self.import.has_events() {
                self.log.add(
                    self.import,
                    (&block, edge),
                    Link::new(from.1, to.1, index as u32),
                    split,
                );
            }
            let relation = &mut self.relations[index];
            if let Some(row) = block
                .features
                .get(edge * width..(edge + 1) * width)
                .filter(|_| split == Split::Train)
            {
                relation.features.resize(relation.ends[0].len() * width, 0.0);
                relation.features.extend(row);
            }
            relation.add([from.1, to.1], block.weights.get(edge).copied(), split);
        }
        Ok(meets_listed)
    }

    /// Reads a matrix whose rows are nodes of one type, and whose columns are those of another.
    fn read_matrix(&mut self, files: &EdgeFiles, types: [usize; 2], name: &str) -> Result<()> {
        let (path, has_weights) = (only(&files.paths)?, self.import.weight.is_some());
        let matrix = Matrix::read(path, "adj")?;
        matrix.check_size(1)?;
        let [rows, columns] =
            [0, 1].map(|end| match (&mut self.all[types[end]].ids, self.listed.get(types[end])) {
                (ids, Some(1..)) => {
                    Positions::find(path, ids, matrix.first_number, matrix.shape[end])
                        .map(|found| found.nodes)
                }
                (ids, _) => ids.resolve_numbers(matrix.first_number, matrix.shape[end]),
            });
        let (rows, columns, relation) =
            (rows?, columns?, self.relations.entry((types[0], name.into(), types[1])).or_default());
        for ((&row, &column), &value) in
            matrix.positions[0].iter().zip(matrix.positions[1].iter()).zip(matrix.values.iter())
        {
            relation.add(
                [rows[row as usize], columns[column as usize]],
                has_weights.then_some(value),
                files.split,
            );
        }
        Ok(())
    }

    fn open_edges(&self, files: &EdgeFiles, stated: [Option<usize>; 2]) -> Result<EdgeSource> {
        let homes = stated.map(|stated| {
            let is_home = |&(index, _): &(usize, &Nodes)| {
                stated.is_none_or(|stated| stated == index) && self.listed.get(index) > Some(&0)
            };
            Vec::from_iter(self.all.values().enumerate().filter(is_home).map(|(_, nodes)| nodes))
        });
        let is_known = homes
            .each_ref()
            .map(|homes| |id: &str| homes.iter().any(|nodes| nodes.ids.find(id).is_some()));
        let side = |end: usize| {
            let nodes = stated[end].map(|index| &self.all[index]);
            let table =
                nodes.and_then(|nodes| nodes.tables[0].as_ref()).map(|joined| &joined.table);
            let id_name = table.and_then(|table| {
                Some(table.sheet.names[table.id.filter(|_| table.sheet.has_header())?.at].clone())
            });
            let names = nodes.map(|nodes| nodes.name.clone()).into_iter().chain(id_name).collect();
            Side { is_known: (!homes[end].is_empty()).then_some(&is_known[end]), names }
        };
        EdgeSource::open(self.import, files, &[side(0), side(1)])
    }

    fn read_edges(&mut self, files: &EdgeFiles) -> Result<()> {
        let (import, [source, name, destination]) = (self.import, self.triple(files)?);
        let mut stated = [None; 2];
        for (stated, name) in
            stated.iter_mut().zip([source, destination]).filter(|(_, name)| !name.is_empty())
        {
            *stated = Some(self.index(name)?);
        }
        if Matrix::is_at(&files.paths[0])
            && let [Some(source), Some(destination)] = stated
        {
            return self.read_matrix(files, [source, destination], name);
        }
        let (edges, mut words, mut meets_listed, mut count) =
            (self.open_edges(files, stated)?, Ids::default(), [false; 2], 0);
        self.has_split |= matches!(&edges, EdgeSource::Table(table) if !table.split.is_empty());
        self.log.name_labels(edges.label_column());
        self.unused_split = self.unused_split.take().or(edges.unused_split(files));
        edges.scan(import, files, stated.contains(&None), &mut |blocks| {
            blocks.into_iter().try_for_each(|block| {
                count += block.count();
                let meets = self.add(block, (stated, name), &mut words)?;
                (0..2).for_each(|end| meets_listed[end] |= meets[end]);
                Ok(())
            })
        })?;
        if let ([Some(source), Some(destination)], Some(_), 0) = (stated, files.name, count) {
            self.relations.entry((source, name.into(), destination)).or_default();
        }
        for (end, flag) in [("source", "--src"), ("destination", "--dst")]
            .into_iter()
            .zip(meets_listed)
            .filter(|(_, meets)| !meets && count > 0 && import.base.is_none())
            .map(|(end, _)| end)
        {
            let file = crate::container::files::name(&files.paths[0]);
            import.remark(format!("warning: no {end} in {} is a listed node of its type; name the column with {flag} {0}=COLUMN", excerpt(&file)));
        }
        Ok(())
    }

    /// Reads features whose ids say which type they are of, as `nhop embed` writes them.
    fn share_features(&mut self, paths: &[PathBuf]) -> Result<()> {
        for files in EdgeFiles::all(self.import) {
            let [source, _, destination] = self.triple(&files)?;
            [source, destination]
                .into_iter()
                .filter(|name| !name.is_empty())
                .try_for_each(|name| self.index(name).map(drop))?;
        }
        let import = self.import;
        self.all
            .values_mut()
            .try_for_each(|nodes| nodes.add_features(import, paths, false, true))?;
        match self.all.values().any(Nodes::has_joined_features) {
            true => Ok(()),
            false => self.named(None, "--features").map(drop),
        }
    }
}

impl Relation {
    fn add(&mut self, [source, destination]: [u32; 2], weight: Option<f32>, split: Split) {
        if split != Split::Train {
            return self.held_out[split as usize - 1].push(Link::new(source, destination, 0));
        }
        self.ends[0].push(source);
        self.ends[1].push(destination);
        self.weights.extend(weight);
    }
}

pub fn read(
    import: &Import,
    held_out: &mut HeldOut,
    log: &mut EventLog,
) -> Result<(Graph, Vec<Nodes>)> {
    let mut types = Types {
        import,
        all: IndexMap::new(),
        relations: Relations::new(),
        log,
        listed: Vec::new(),
        has_split: false,
        unused_split: None,
    };
    // Types and relations keep the numbers that an earlier import gave them.
    for nodes in import.fitted.iter().flat_map(|earlier| &earlier.types) {
        types.index(&nodes.name)?;
    }
    for name in import.fitted.iter().flat_map(|earlier| &earlier.relations) {
        // A type's own name may have a colon in it, so the longest that fits is meant.
        let names = || types.all.keys().enumerate();
        let sources = names().filter_map(|(index, node_type)| {
            Some((index, name.strip_prefix(node_type.as_str())?.strip_prefix(':')?))
        });
        let Some((source, rest)) = sources.min_by_key(|found| found.1.len()) else { continue };
        let destinations = names().filter_map(|(index, node_type)| {
            Some((index, rest.strip_suffix(node_type.as_str())?.strip_suffix(':')?))
        });
        if let Some((destination, name)) = destinations.min_by_key(|found| found.1.len()) {
            types.relations.entry((source, name.into(), destination)).or_default();
        }
    }
    by_name(&import.nodes).iter().try_for_each(|(name, paths)| types.read_nodes(*name, paths))?;
    for (name, paths) in by_name(&import.features) {
        match name {
            None if names_types(import) => types.share_features(&paths)?,
            _ => types.named(name, "--features")?.add_features(import, &paths, false, false)?,
        }
    }
    for (name, paths) in by_name(&import.labels) {
        types.named(name, "--labels")?.add_labels(import, &paths)?;
    }
    types.listed = types.all.values().map(|nodes| nodes.ids.count()).collect();
    EdgeFiles::all(import).iter().try_for_each(|files| types.read_edges(files))?;
    for (nodes, &listed) in types.all.values().zip(&types.listed) {
        if nodes.ids.count() > listed && listed > 0 {
            nodes.tell_of_unlisted(import, listed);
        }
    }
    if let Some(name) = import.edge_split_column.as_ref().filter(|_| !types.has_split) {
        return Err(FormatError::Options(format!(
            "no table of edges has the column `{name}` for --edge-split-column; check its name"
        )));
    }
    held_out.unread = types.unused_split;
    let counts =
        Vec::from_iter(types.all.iter().map(|(name, nodes)| (name.clone(), nodes.ids.count())));
    if counts.iter().all(|(_, count)| *count == 0) {
        return Err(FormatError::table(import.path(), "has no edges", "check the file"));
    }
    let mut graph = TypedGraph::new(import, import.path(), counts.clone())?;
    let ends = Vec::from_iter(
        types.relations.keys().map(|key| [key.0, key.2].map(|index| graph.first(index) as u32)),
    );
    for link in &mut types.log.links {
        let [source, destination] = ends[link.relation as usize];
        *link = Link::new(
            source + link.source.get(),
            destination + link.destination.get(),
            link.relation,
        );
    }
    for ((source, name, destination), Relation { ends, weights, mut features, held_out: parts }) in
        types.relations
    {
        let weights = import.weight.as_ref().map(|_| &weights[..]);
        let triple = [&*counts[source].0, &name, &counts[destination].0];
        features.resize(ends[0].len() * import.edge_width(), 0.0);
        let features = EdgeRows { values: features, width: import.edge_width() };
        graph.add_edges_with(triple, [&ends[0], &ends[1]], (weights, &features), import.path())?;
        for (all, mut links) in held_out.links.iter_mut().zip(parts) {
            graph.renumber(triple, &mut links)?;
            all.extend(links);
        }
    }
    Ok((graph.into_graph()?, types.all.into_values().collect()))
}
