//! One request while it is read, and when it has been.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use indexmap::{IndexMap, IndexSet};
use nhop_graph::{Dataset, Graph, GraphBuilder, Link, NodeId, Question, Request};
use serde_json::{Map, Value};

use super::catalog::Catalog;
use crate::container::sheet::Object;
use crate::derived::{Raw, some_rows};
use crate::error::excerpt;
use crate::{FormatError, Result};

const MAX_WARNINGS: usize = 10;

/// What a row of the answer starts with.
pub type Subject = Map<String, Value>;

/// A request as a model takes it, and what names its parts for the user.
#[derive(Debug)]
pub struct Asked {
    request: Request,
    /// Those of its edges.
    pub(super) links: foldhash::HashSet<Link>,
    subjects: Vec<Subject>,
    warnings: Vec<String>,
    /// The type, the graph and the id of each new node.
    pub(super) new: IndexSet<(usize, usize, String)>,
}

impl Asked {
    /// What goes to the model.
    pub fn request(&self) -> &Request {
        &self.request
    }

    /// For each thing that it asks about, its `id`, and whichever of `target`, `relation` and `time` it has.
    pub fn subjects(&self) -> &[Map<String, Value>] {
        &self.subjects
    }

    /// What its sender should know, a sentence each.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

pub struct Draft<'a> {
    pub catalog: &'a Catalog,
    pub body: &'a Map<String, Value>,
    pub request: Request,
    new: IndexSet<(usize, usize, String)>,
    /// The rows that it gives, each with its node's type.
    pub rows: BTreeMap<NodeId, (usize, Raw)>,
    /// In a set, the graphs that it gives, with their nodes.
    pub graphs: IndexMap<String, Vec<NodeId>>,
    warnings: Vec<String>,
}

impl<'a> Draft<'a> {
    pub fn new(catalog: &'a Catalog, body: &'a Map<String, Value>) -> Self {
        let (request, (new, rows, graphs, warnings)) =
            (Request::new(&catalog.data).undirected(catalog.is_undirected), Default::default());
        Self { catalog, body, request, new, rows, graphs, warnings }
    }

    pub fn warn(&mut self, warning: String) {
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// The list under `key`, if the request has that.
    pub fn list(&self, key: &str) -> Result<Option<&'a [Value]>> {
        match self.body.get(key) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::Array(items)) => Ok(Some(items)),
            Some(_) => Err(FormatError::Options(format!("`{key}` must be a list"))),
        }
    }

    /// Its items as rows.
    pub fn objects(&self, key: &'a str) -> Result<impl Iterator<Item = Result<Object>> + use<'a>> {
        let format = self.catalog.notes.import.date_format.as_deref();
        let items = (1..).zip(self.list(key)?.unwrap_or_default());
        Ok(items.map(move |(number, item)| Object::new((key, number), item, format)))
    }

    /// In a set, the number among the request's graphs of that which `row` is of. Otherwise 0.
    pub fn graph_of(&mut self, row: &Object) -> Result<usize> {
        let (notes, Some(_)) = (&self.catalog.notes, self.catalog.data.graph_set()) else {
            return Ok(0);
        };
        let known =
            notes.headings.edges.iter().flat_map(|table| &table.graph).chain(&notes.import.graph);
        let name =
            match (row.find_any(known.map(String::as_str).chain(["graph"])), self.list("ids")?) {
                (Some(column), _) => row.row().id(column)?.into(),
                (None, None) => "new".into(),
                (None, Some([only])) => id_text(only)?,
                (None, _) => {
                    return Err(
                        row.refuse("does not say which graph it is of", "give it a `graph`")
                    );
                }
            };
        let entry = self.graphs.entry(name);
        Ok((entry.index(), entry.or_default()).0)
    }

    /// The node of this type that has `id`. In a set, only those of the request's `graph` count.
    pub fn find(&self, (node_type, graph): (usize, usize), id: &str) -> Option<NodeId> {
        let (stored, is_set) =
            (self.catalog.data.graph().node_count(), self.catalog.data.graph_set().is_some());
        let new = || self.new.get_index_of(&(node_type, graph, id.to_string()));
        let known = (!is_set).then(|| self.catalog.indexes[node_type].find(id)).flatten();
        known.or_else(|| new().map(|at| NodeId::new((stored + at) as u32)))
    }

    /// The same, which is added if there is none; and whether it was.
    pub fn find_or_add(&mut self, (node_type, graph): (usize, usize), id: &str) -> (NodeId, bool) {
        if let Some(node) = self.find((node_type, graph), id) {
            return (node, false);
        }
        self.new.insert((node_type, graph, id.into()));
        let node = self.request.add_node(node_type);
        self.graphs.get_index_mut(graph).into_iter().for_each(|(_, nodes)| nodes.push(node));
        (node, true)
    }

    /// The nodes whose features follow anew from the graph, in order, and a graph of their edges. Its last node stands for
    /// all others. Walks of one step change only where an edge arrives; with longer ones no stored node may change.
    fn changed_graph(&self) -> Result<(Vec<NodeId>, Graph)> {
        let (stored, view) =
            (self.catalog.data.graph().node_count(), self.request.on(&self.catalog.data)?);
        let ends =
            self.request.edges().iter().flat_map(|edge| [edge.link.source, edge.link.destination]);
        if self.catalog.encoders.reach() > 1
            && ends.chain(self.rows.keys().copied()).any(|node| view.is_stored(node))
        {
            let problem = "this run has a --walk-encoding above 1, which new rows and edges would change all around them; \
                           use `nhop predict --add`";
            return Err(FormatError::Options(problem.into()));
        }
        let new = (stored..stored + self.new.len()).map(|node| NodeId::new(node as u32));
        let changed = new.chain(self.rows.keys().copied()).chain(view.with_new_edges());
        let changed = Vec::from_iter(BTreeSet::from_iter(changed));
        let place = |node: &NodeId| changed.binary_search(node).unwrap_or(changed.len()) as u32;
        let (mut sources, mut destinations) = (Vec::new(), Vec::new());
        for node in &changed {
            sources.extend(view.in_edges(*node)?.sources.iter().map(place));
            destinations.resize(sources.len(), place(node));
        }
        let graph = GraphBuilder::new(changed.len() + 1, &sources, &destinations).build()?;
        Ok((changed, graph))
    }

    /// Has the rows encoded as the model reads them.
    fn encode(&mut self) -> Result<()> {
        let (Catalog { data, encoders, has_degree_features, .. }, stored) =
            (self.catalog, self.catalog.data.graph().node_count());
        let reads_graph = (encoders.reads_graph() || *has_degree_features)
            && !(self.request.changes_nothing() && self.rows.is_empty());
        let (changed, graph) = reads_graph.then(|| self.changed_graph()).transpose()?.unzip();
        let changed = changed.unwrap_or_default();
        for (index, all) in data.node_types().iter().enumerate() {
            for &node in changed.iter().filter(|node| all.range().contains(&node.index())) {
                if let Entry::Vacant(row) = self.rows.entry(node) {
                    row.insert((index, Raw::of(all, node.index() - all.range().start)?));
                }
            }
        }
        let degrees = graph
            .clone()
            .filter(|_| *has_degree_features)
            .map(|graph| Dataset::new(graph).with_degree_features());
        let (degrees, mut unlisted) = (degrees.transpose()?, Vec::new());
        for (at, &(node_type, _, ref id)) in self.new.iter().enumerate() {
            let node = NodeId::new((stored + at) as u32);
            match degrees.as_ref().and_then(Dataset::features) {
                Some(table) => drop(self.rows.insert(
                    node,
                    (node_type, Raw { features: table.nonzeros(at)?, ..Raw::default() }),
                )),
                None if self.rows.contains_key(&node) => {}
                None => {
                    unlisted.push((id, data.node_types()[node_type].features().is_some()));
                    self.rows.insert(node, (node_type, Raw::default()));
                }
            }
        }
        self.warnings.extend(unlisted.first().map(|&(id, has_features)| {
            let outcome = if has_features {
                "their features are zeros; give their rows too"
            } else {
                "they are new, and known by those alone"
            };
            format!(
                "{} nodes, such as `{}`, appear only in edges, so {outcome}",
                unlisted.len(),
                excerpt(id)
            )
        }));
        for (index, like) in data.node_types().iter().enumerate() {
            let own = self.rows.iter().filter(|(_, row)| row.0 == index);
            let (nodes, rows): (Vec<_>, Vec<_>) = own.map(|(&node, row)| (node, &row.1)).unzip();
            if nodes.is_empty() {
                continue;
            }
            let place = |node| NodeId::new(changed.partition_point(|other| other < node) as u32);
            let places = Vec::from_iter(nodes.iter().map(place));
            let rows = some_rows(like, &rows)?;
            let encoded = encoders.encode(
                (index, like),
                &rows,
                graph.as_ref().map(|graph| (graph, &places[..])),
            )?;
            let Some(table) = encoded.as_ref().or(rows.features()) else { continue };
            for (row, &node) in nodes.iter().enumerate() {
                self.request.set_features(node, table.nonzeros(row)?);
            }
        }
        Ok(())
    }

    pub fn finish(mut self, question: Question, subjects: Vec<Subject>) -> Result<Asked> {
        self.encode()?;
        Ok(Asked {
            links: self.request.edges().iter().map(|edge| edge.link).collect(),
            request: self.request.asking(question),
            subjects,
            warnings: self.warnings,
            new: self.new,
        })
    }
}

/// An item of `ids`, as a table would have it.
pub fn id_text(item: &Value) -> Result<String> {
    match item {
        Value::String(text) if !text.is_empty() => Ok(text.clone()),
        Value::Number(number) => Ok(number
            .as_f64()
            .filter(|_| number.is_f64())
            .map_or(number.to_string(), |real| real.to_string())),
        _ => Err(FormatError::Options(format!(
            "`ids` has {}, but an id is text or a number",
            excerpt(&item.to_string())
        ))),
    }
}
