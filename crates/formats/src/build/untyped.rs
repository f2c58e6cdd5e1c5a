//! A graph with one type of node, from its files.

use std::path::Path;

use nhop_graph::{EdgeList, Edges, Graph, GraphError, Link, Split};
use rayon::prelude::*;

use super::edges::{EdgeBlock, EdgeSource, PART, only};
use super::given::Positions;
use super::held_out::HeldOut;
use super::ids::Ids;
use super::nodes::Nodes;
use super::rdf;
use crate::build::history::EventLog;
use crate::container::array::matrix::Matrix;
use crate::container::sheet::{Role, names};
use crate::error::excerpt;
use crate::roles::edge_files::EdgeFiles;
use crate::roles::edges::Side;
use crate::{FormatError, Import, Result};

/// Collects the edges.
struct Collector<'a> {
    import: &'a Import,
    list: EdgeList,
    relations: Ids,
    has_relations: bool,
    /// The links that validate and test, which are no part of the graph.
    held_out: &'a mut [Vec<Link>; 2],
    log: &'a mut EventLog,
    /// The nodes that were known before the edges were read, and whether one of them has been at each end.
    known: usize,
    meets_known: [bool; 2],
    /// If the ends seem to be different things: for each node, a bit for each end that it has been at.
    sides: Option<Vec<u8>>,
}

impl Collector<'_> {
    /// Moves the edges of `block` that do not train out of it.
    fn hold_out(&mut self, block: &mut EdgeBlock) {
        let mut trains = vec![true; block.count()];
        for &(edge, split) in &block.exceptions {
            trains[edge] = false;
            let (ends, relation) = (
                &block.keys.nodes[2 * edge..],
                block.relations.nodes.get(edge).copied().unwrap_or(0),
            );
            split.into_iter().for_each(|split| {
                self.held_out[split as usize - 1].push(Link::new(ends[0], ends[1], relation))
            });
        }
        fn keep<T>(values: &mut Vec<T>, each: usize, trains: &[bool]) {
            let mut edges = (0..).map(|value| trains[value / each]);
            values.retain(|_| edges.next() == Some(true));
        }
        keep(&mut block.keys.nodes, 2, &trains);
        keep(&mut block.relations.nodes, 1, &trains);
        keep(&mut block.weights, 1, &trains);
        keep(&mut block.features, self.import.edge_width(), &trains);
    }

    /// Adds the edges of `block`, whose ids are resolved, to the log of events.
    fn add_events(&mut self, block: &mut EdgeBlock) {
        self.log.survey.merge(std::mem::take(&mut block.survey));
        let mut exceptions = block.exceptions.iter().peekable();
        for (edge, &[source, destination]) in block.keys.nodes.as_chunks().0.iter().enumerate() {
            if let Some(split) = exceptions
                .next_if(|(at, _)| *at == edge)
                .map_or(Some(Split::Train), |entry| entry.1)
            {
                let relation = block.relations.nodes.get(edge).copied().unwrap_or(0);
                self.log.add(
                    self.import,
                    (block, edge),
                    Link::new(source, destination, relation),
                    split,
                );
            }
        }
    }

    fn add(&mut self, ids: &mut Ids, mut blocks: Vec<EdgeBlock>) -> Result<()> {
        ids.resolve(&mut Vec::from_iter(blocks.iter_mut().map(|block| &mut block.keys)))?;
        let pairs = || blocks.iter().flat_map(|block| block.keys.nodes.as_chunks::<2>().0);
        for (end, meets) in self.meets_known.iter_mut().enumerate() {
            *meets =
                *meets || (self.known > 0 && pairs().any(|pair| (pair[end] as usize) < self.known));
        }
        if let Some(sides) = &mut self.sides {
            sides.resize(ids.count(), 0);
            pairs().for_each(|pair| (0..2).for_each(|end| sides[pair[end] as usize] |= 1 << end));
        }
        self.relations
            .resolve(&mut Vec::from_iter(blocks.iter_mut().map(|block| &mut block.relations)))?;
        if let relations = self.relations.count()
            && relations > Graph::MAX_RELATIONS
        {
            return Err(FormatError::content(self.import.path())(GraphError::TooManyRelations {
                relations,
            }));
        }
        let width = self.import.edge_width();
        blocks.iter_mut().for_each(|block| block.features.resize(block.count() * width, 0.0));
        if self.import.has_events() {
            blocks.iter_mut().for_each(|block| self.add_events(block));
        }
        blocks
            .iter_mut()
            .filter(|block| !block.exceptions.is_empty())
            .for_each(|block| self.hold_out(block));
        let columns = |block: &EdgeBlock| {
            let end = |end: usize| {
                Vec::from_iter(block.keys.nodes.as_chunks::<2>().0.iter().map(|pair| pair[end]))
            };
            (
                end(0),
                end(1),
                Vec::from_iter(block.relations.nodes.iter().map(|&relation| relation as u16)),
            )
        };
        let columns: Vec<_> = blocks.par_iter().map(columns).collect();
        let parts =
            columns.iter().zip(&blocks).map(|((sources, destinations, relations), block)| {
                Edges::new(sources, destinations)
                    .relations(self.has_relations.then_some(&relations[..]))
                    .weights(self.import.weight.as_ref().map(|_| &block.weights[..]))
                    .features(&block.features, width)
            });
        Ok(self.list.add(&Vec::from_iter(parts))?)
    }

    /// Reads a square matrix, in which entry `(i, j)` is an edge from `i` to `j`.
    fn read_matrix(&mut self, path: &Path, ids: &mut Ids) -> Result<()> {
        let matrix = Matrix::read(path, "adj")?;
        let rows = Positions::find(path, ids, matrix.first_number, matrix.node_count()?)?;
        self.meets_known = [true; 2];
        for first in (0..matrix.values.len()).step_by(PART) {
            let part = first..matrix.values.len().min(first + PART);
            let [sources, destinations] = matrix.positions.each_ref().map(|all| {
                Vec::from_iter(all[part.clone()].iter().map(|&row| rows.nodes[row as usize]))
            });
            let weights = self.import.weight.as_ref().map(|_| &matrix.values[part.clone()]);
            self.list
                .add(&[Edges::new(&sources, &destinations).weights(weights)])
                .map_err(FormatError::content(path))?;
        }
        Ok(())
    }

    /// Reads `files`, in the columns of the `first` table if they have no names of their own.
    fn read(
        &mut self,
        files: &EdgeFiles,
        ids: &mut Ids,
        first: Option<&EdgeSource>,
    ) -> Result<EdgeSource> {
        let is_known = |id: &str| ids.find(id).is_some();
        let side = Side {
            is_known: (self.known > 0 || files.split != Split::Train).then_some(&is_known),
            names: Vec::new(),
        };
        let source = match (EdgeSource::open(self.import, files, &[side.clone(), side])?, first) {
            (EdgeSource::Table(table), Some(EdgeSource::Table(first))) => {
                EdgeSource::Table(table.following(first).into())
            }
            (source, _) => source,
        };
        let is_empty = matches!(&source, EdgeSource::Table(table) if table.sheet.sample.is_empty());
        if first.is_some() && source.has_relations() != self.has_relations && !is_empty {
            let problem = "has relations where the first table of edges has none, or the reverse";
            return Err(FormatError::table(
                &files.paths[0],
                problem,
                "name their column with --relation",
            ));
        }
        self.log.name_labels(source.label_column());
        self.has_relations |= source.has_relations();
        if let (EdgeSource::Table(table), None) = (&source, first)
            && let [from, to] = table.end_names()
        {
            self.sides = names::are_different_things(from, to).then(Vec::new);
        }
        source.scan(self.import, files, false, &mut |blocks| self.add(ids, blocks))?;
        Ok(source)
    }

    /// Checks and reports how the edges, of which `first` is the first table, fit the nodes that were listed.
    fn compare(&self, nodes: &Nodes, first: Option<&EdgeSource>) -> Result<()> {
        let (import, ids) = (self.import, &nodes.ids);
        let (known, count) = (self.known, ids.count());
        let names = if let Some(EdgeSource::Table(table)) = first {
            table.end_names().map(excerpt)
        } else {
            ["1", "2"].map(String::from)
        };
        if let shared @ 1.. = self.sides.iter().flatten().filter(|&&sides| sides == 3).count() {
            let [from, to] = names.each_ref().map(|name| names::thing(name));
            import.remark(format!(
                "warning: the columns {} and {} seem to name different things, but {shared} ids are in both, and each is \
                 one node; to keep them apart, pass --bipartite, or --edges {from}:RELATION:{to}=FILE",
                names[0], names[1]
            ));
        }
        if count == known || known == 0 {
            return Ok(());
        }
        let [listed, unlisted] = [0, known].map(|node| excerpt(ids.text(node as u32)));
        match self.meets_known {
            // A few new edges need not touch any.
            _ if import.base.is_some() => {}
            [false, false] => {
                let problem = format!("no edge touches a listed node: its ids are like `{unlisted}`, but theirs like `{listed}`");
                return Err(FormatError::table(&import.edges[0], problem, "check --src, --dst and --id"));
            }
            [true, true] => {}
            [is_source_met, _] => import.remark(format!(
                "warning: no id in the edges' column {} is that of a listed node; check --src and --dst, or if the ends \
                 are different things, pass --bipartite",
                names[usize::from(is_source_met)]
            )),
        }
        nodes.tell_of_unlisted(import, known);
        let is_row_number =
            |node| ids.text(node as u32).parse().is_ok_and(|row: usize| row < known);
        if 10 * (count - known) > known && import.id.is_none() && (known..count).all(is_row_number)
        {
            import.remark("warning: each of those is the number of a row of the nodes; if the rows have no ids and go by their position, pass --id none");
        }
        Ok(())
    }
}

/// Reads the labels and the features, and checks their ids against those `listed` by a table or a `matrix`.
fn join_files(import: &Import, nodes: &mut Nodes, matrix: Option<&Path>) -> Result<()> {
    let listed = nodes.ids.count();
    nodes.add_features(
        import,
        &import.features,
        import.labels.is_empty() && import.nodes.is_empty(),
        false,
    )?;
    nodes.add_labels(import, &import.labels)?;
    if listed == nodes.ids.stored() || nodes.ids.count() == listed {
        return Ok(());
    }
    let id = excerpt(nodes.ids.text(listed as u32));
    if let Some(matrix) = matrix {
        let (first, last) = (nodes.ids.text(0), nodes.ids.text(listed as u32 - 1));
        let problem =
            format!("has the nodes {first} to {last}, but the labels or features name `{id}`");
        return Err(FormatError::table(
            matrix,
            problem,
            "use those ids, or list yours in row order with --nodes",
        ));
    }
    import.remark(format!(
        "{} nodes, such as `{id}`, have labels or features but no row in --nodes",
        nodes.ids.count() - listed
    ));
    Ok(())
}

pub fn read(
    import: &Import,
    held_out: &mut HeldOut,
    log: &mut EventLog,
) -> Result<(Graph, Vec<Nodes>)> {
    // Relations keep the numbers that an earlier import gave them.
    let mut relations = Ids::default();
    import
        .fitted
        .iter()
        .flat_map(|earlier| &earlier.relations)
        .try_for_each(|name| relations.intern(name).map(drop))?;
    let (list, unread, held_out) =
        (EdgeList::new(import.undirected), &mut held_out.unread, &mut held_out.links);
    let mut edges = Collector {
        import,
        list,
        relations,
        has_relations: false,
        held_out,
        log,
        known: 0,
        meets_known: [false; 2],
        sides: None,
    };
    let mut nodes = Nodes::new(import, "node")?;
    if !import.nodes.is_empty() {
        let table = nodes.open(import, Role::Nodes, &import.nodes)?;
        nodes.add_nodes(import, table, import.labels.is_empty())?;
    }
    // A matrix lists all nodes, in the order that other arrays follow.
    let is_matrix = import.edges.first().is_some_and(|path| Matrix::is_at(path));
    let matrix = is_matrix.then(|| only(&import.edges)).transpose()?;
    matrix.iter().try_for_each(|path| edges.read_matrix(path, &mut nodes.ids))?;
    join_files(import, &mut nodes, matrix)?;

    edges.known = nodes.ids.count();
    let mut first = None;
    for files in EdgeFiles::all(import).iter().skip(matrix.iter().len()) {
        let source = edges.read(files, &mut nodes.ids, first.as_ref())?;
        *unread = unread.take().or(source.unused_split(files));
        first.get_or_insert(source);
    }
    let count = nodes.ids.count();
    if count == 0 {
        return Err(FormatError::table(&import.edges[0], "has no edges", "check the file"));
    }
    edges.compare(&nodes, first.as_ref())?;
    let has_no_tables =
        import.labels.is_empty() && import.nodes.is_empty() && import.base.is_none();
    if has_no_tables && rdf::is_triples(&import.edges[0]) {
        rdf::add_label_tables(import, &mut nodes)?;
    }
    let relations = 0..if edges.has_relations { edges.relations.count() as u32 } else { 0 };
    let names = relations.map(|relation| edges.relations.text(relation).into()).collect();
    Ok((edges.list.build(count, names)?, vec![nodes]))
}
