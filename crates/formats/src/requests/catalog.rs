//! What a reader of requests knows of the stored data.

use nhop_graph::{Dataset, Features, Graph, Link, NodeId, NodeType};

use crate::build::ids::Ids;
use crate::container::sheet::spelling::{whole_float, whole_number};
use crate::encoder::TypeEncoding;
use crate::error::{excerpt, listed};
use crate::lookup::has_end;
use crate::schema::TableSchema;
use crate::{Encoders, FormatError, Notes, Result};

/// The nodes of a set that show how its graphs were made.
const PROBED: usize = 4096;

/// Finds nodes by id in constant time.
pub struct Index {
    nodes: NodeType,
    /// Unless the ids are the nodes' numbers.
    ids: Option<Ids>,
}

impl Index {
    fn new(nodes: NodeType) -> Result<Self> {
        let ids = nodes.ids().map(|_| Ids::of_stored(&nodes)).transpose()?;
        if ids.as_ref().is_some_and(|ids| ids.count() != nodes.range().len()) {
            let problem = format!(
                "some {} nodes have the same id; import the data again",
                excerpt(nodes.name())
            );
            return Err(FormatError::Options(problem));
        }
        Ok(Self { nodes, ids })
    }

    /// As in tables, `3` and `3.0` are the same id, unless both are there.
    pub fn find(&self, id: &str) -> Option<NodeId> {
        let other = || {
            whole_float(id)
                .map(|whole| whole.to_string())
                .or(whole_number(id).map(|_| format!("{id}.0")))
        };
        self.find_exactly(id).or_else(|| self.find_exactly(&other()?))
    }

    fn find_exactly(&self, id: &str) -> Option<NodeId> {
        match &self.ids {
            Some(ids) => ids.find(id).map(|row| NodeId::new(self.nodes.range().start as u32 + row)),
            None => self.nodes.find(&[id]).ok()?[0],
        }
    }
}

pub struct Catalog {
    pub data: Dataset,
    pub notes: Notes,
    pub encoders: Encoders,
    /// For each type of node, or in a set for the graphs.
    pub indexes: Vec<Index>,
    /// For each relation that is no added reverse, the types at its ends.
    pub ends: Vec<[usize; 2]>,
    pub is_undirected: bool,
    /// The nodes of this set had no features, and were given their degrees.
    pub has_degree_features: bool,
    pub as_written: Option<Graph>,
    pub subject: usize,
    pub has_links: bool,
    pub relation: Option<u32>,
    pub recommends: bool,
    pub needs_weights: bool,
    pub needs_edge_features: bool,
    pub max_ids: usize,
}

/// Whether the first nodes of a set have every edge both ways, and whether their features only give their degrees.
fn probe(data: &Dataset) -> Result<[bool; 2]> {
    let (graph, mut found) = (data.graph(), [true; 2]);
    for node in graph.nodes().take(PROBED) {
        let (sources, relations) = (graph.in_neighbors(node)?, graph.in_relations(node)?);
        for (at, &destination) in sources.iter().enumerate() {
            let relation = relations.get(at).map_or(0, |&relation| relation.into());
            found[0] &= graph.contains(Link { source: node, destination, relation })?;
        }
        let Some(table) = data.features() else { return Ok([found[0], false]) };
        found[1] &=
            table.nonzeros(node.index())? == [(sources.len().min(table.width() - 1) as u32, 1.0)];
    }
    Ok(found)
}

impl Catalog {
    pub fn new(data: &Dataset) -> Result<Self> {
        let (notes, types, graph) = (Notes::of(data)?, data.node_types(), data.graph());
        let end = |relation: usize, end: usize| {
            let name = graph.relation_names().get(relation);
            let fitting = (0..types.len())
                .filter(|&at| name.is_some_and(|name| has_end(name, end, types[at].name())));
            fitting.max_by_key(|&at| types[at].name().len()).unwrap_or(0)
        };
        let [is_symmetric, has_degrees] =
            data.graph_set().map_or(Ok([false; 2]), |_| probe(data))?;
        let indexed = data.graph_set().map_or_else(|| types.to_vec(), |set| vec![set.as_type()]);
        Ok(Self {
            indexes: indexed.into_iter().map(Index::new).collect::<Result<_>>()?,
            ends: (0..graph.forward_relations())
                .map(|relation| [0, 1].map(|at| end(relation, at)))
                .collect(),
            // The layouts of sets give each edge both ways without being asked.
            is_undirected: notes.is_undirected() || (is_symmetric && notes.encoding.is_none()),
            has_degree_features: has_degrees
                && notes.encoding.iter().all(|all| all.types[0].width() == 0),
            subject: types
                .iter()
                .position(|nodes| nodes.name() == data.labelled_type().name())
                .unwrap_or(0),
            data: data.clone(),
            notes,
            encoders: Encoders::default(),
            as_written: None,
            has_links: false,
            relation: None,
            recommends: false,
            needs_weights: true,
            needs_edge_features: true,
            max_ids: usize::MAX,
        })
    }

    pub fn type_name(&self, node_type: usize) -> &str {
        self.data.node_types()[node_type].name()
    }

    /// How the columns of that type became features. For data that came as arrays, none did.
    pub fn encoding(&self, node_type: usize) -> Option<&TypeEncoding> {
        let types = self.notes.encoding.iter().flat_map(|all| &all.types);
        types.into_iter().find(|nodes| nodes.name == self.type_name(node_type))
    }

    /// Its table, in a database.
    pub fn table(&self, node_type: usize) -> Option<&TableSchema> {
        self.notes.database.as_ref()?.schema.tables.get(self.type_name(node_type))
    }

    pub fn edge_width(&self) -> usize {
        let of_graph = self.data.graph().edge_features();
        self.data
            .history()
            .map_or(of_graph, |history| history.events().features())
            .map_or(0, Features::width)
    }

    /// The names of the relations that are no added reverses.
    pub fn relation_names(&self) -> &[String] {
        let names = self.data.graph().relation_names();
        &names[..names.len().min(self.ends.len())]
    }

    /// Whether `relation` is called `name`, with or without its types.
    pub fn is_called(&self, relation: usize, name: &str) -> bool {
        let [from, to] = self.ends[relation].map(|end| self.type_name(end));
        self.relation_names()
            .get(relation)
            .is_some_and(|known| known == name || *known == format!("{from}:{name}:{to}"))
    }

    /// For a message, what the relations are.
    pub fn list_relations(&self) -> String {
        listed(self.relation_names())
    }
}
