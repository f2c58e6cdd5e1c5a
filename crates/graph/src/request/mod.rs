//! A question to a model, with rows and edges that hold for that question alone.

mod amended;
mod excerpt;

use std::collections::{BTreeMap, BTreeSet};

pub use self::amended::{Amended, InEdges};
pub use self::excerpt::Excerpt;
use crate::{Clock, Dataset, Link, NodeId};

/// A link with all else that a row of a table says of it: a new edge, or an example in time.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct EdgeRow {
    /// Its ends, and a relation that is no added reverse. An example about one node has it at both ends.
    pub link: Link,
    /// Read if the data's edges have weights.
    pub weight: f32,
    /// As many as the data's edges have, or none for zeros.
    pub features: Vec<f32>,
    /// Without one, as [`Clock::ALWAYS`], an edge is seen by all examples, and an example sees all edges.
    pub time: i64,
    /// A row of the labels of the data's events, or none.
    pub label: Vec<f32>,
}

impl EdgeRow {
    /// `link` with a weight of 1, and nothing else.
    pub fn new(link: Link) -> Self {
        Self { link, weight: 1.0, features: Vec::new(), time: Clock::ALWAYS, label: Vec::new() }
    }
}

/// An edge as its user knows it: its reverse and, without times, its repeats are the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct UserEdge {
    /// In a relation that is no added reverse.
    pub link: Link,
    /// With a history, its number among the events, which a request's own continue; and its time.
    pub event: Option<(u32, i64)>,
}

/// What a model is asked.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Question {
    /// The labels of these nodes.
    Nodes(Vec<NodeId>),
    /// Those of the graphs that have these nodes.
    Graphs(Vec<Vec<NodeId>>),
    /// Those of examples in time, or the scores of their links. A node may be [`History::UNKNOWN`](crate::History::UNKNOWN).
    Examples(Vec<EdgeRow>),
    /// The scores of these links.
    Links(Vec<Link>),
    /// The best new links from each of some nodes.
    BestLinks {
        /// One that is [`History::UNKNOWN`](crate::History::UNKNOWN) gets the most popular destinations.
        sources: Vec<NodeId>,
        /// That of the links.
        relation: u32,
        /// The position of their destinations' type.
        node_type: usize,
        /// The most links in a list.
        count: usize,
    },
}

impl Question {
    /// The number of things that it asks about.
    pub fn count(&self) -> usize {
        match self {
            Self::Nodes(nodes) | Self::BestLinks { sources: nodes, .. } => nodes.len(),
            Self::Graphs(graphs) => graphs.len(),
            Self::Examples(examples) => examples.len(),
            Self::Links(links) => links.len(),
        }
    }

    /// The question about thing number `index` alone.
    ///
    /// # Panics
    /// If there is no such thing.
    #[must_use]
    pub fn about(&self, index: usize) -> Self {
        match self {
            Self::Nodes(nodes) => Self::Nodes(vec![nodes[index]]),
            Self::Graphs(graphs) => Self::Graphs(vec![graphs[index].clone()]),
            Self::Examples(examples) => Self::Examples(vec![examples[index].clone()]),
            Self::Links(links) => Self::Links(vec![links[index]]),
            &Self::BestLinks { ref sources, relation, node_type, count } => {
                Self::BestLinks { sources: vec![sources[index]], relation, node_type, count }
            }
        }
    }

    /// The nodes that it names, in order. A link has two.
    pub fn nodes(&self) -> Vec<NodeId> {
        let ends = |link: &Link| [link.source, link.destination];
        match self {
            Self::Nodes(nodes) | Self::BestLinks { sources: nodes, .. } => nodes.clone(),
            Self::Graphs(graphs) => graphs.concat(),
            Self::Examples(examples) => examples.iter().flat_map(|one| ends(&one.link)).collect(),
            Self::Links(links) => links.iter().flat_map(ends).collect(),
        }
    }
}

/// A [`Question`], and the changes to a data set under which it is asked. The data set itself stays as it is.
///
/// ```
/// use nhop_graph::{Communities, EdgeRow, Link, Question, Request};
///
/// let data = Communities::new(100).generate(0)?;
/// let mut request = Request::new(&data);
/// let new = request.add_node(0);
/// request.add_edge(EdgeRow::new(Link::new(7, new.get(), 0)));
/// let request = request.asking(Question::Nodes(vec![new]));
/// assert_eq!(request.on(&data)?.in_edges(new)?.sources.len(), 1);
/// # Ok::<(), nhop_graph::GraphError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Request {
    stored: usize,
    is_undirected: bool,
    /// The type of each new node.
    types: Vec<usize>,
    /// Every new node has one.
    rows: BTreeMap<NodeId, Vec<(u32, f32)>>,
    times: BTreeMap<NodeId, i64>,
    edges: Vec<EdgeRow>,
    removed: BTreeSet<UserEdge>,
    question: Question,
}

impl Request {
    /// One that changes nothing of `data`, and as yet asks nothing.
    pub fn new(data: &Dataset) -> Self {
        let (types, rows, times, edges, removed) = Default::default();
        let (stored, question) = (data.graph().node_count(), Question::Nodes(Vec::new()));
        Self { stored, is_undirected: false, types, rows, times, edges, removed, question }
    }

    /// Says that the data's edges were given their reverses and merged, as the request's then are.
    pub fn undirected(self, is_undirected: bool) -> Self {
        Self { is_undirected, ..self }
    }

    /// Sets the question.
    pub fn asking(self, question: Question) -> Self {
        Self { question, ..self }
    }

    /// Takes `edges` away.
    pub fn without(mut self, edges: impl IntoIterator<Item = UserEdge>) -> Self {
        self.removed.extend(edges);
        self
    }

    /// Adds a node of the type at position `node_type`, with zeros for features. New nodes follow all stored ones.
    pub fn add_node(&mut self, node_type: usize) -> NodeId {
        let node = NodeId::new((self.stored + self.types.len()) as u32);
        self.types.push(node_type);
        self.rows.insert(node, Vec::new());
        node
    }

    /// Gives `node` these features, as the model reads them: the position and the value of each that is not zero.
    pub fn set_features(&mut self, node: NodeId, nonzeros: Vec<(u32, f32)>) {
        self.rows.insert(node, nonzeros);
    }

    /// Has `node` exist from `time` on, in data whose nodes have times.
    pub fn set_time(&mut self, node: NodeId, time: i64) {
        self.times.insert(node, time);
    }

    /// What was given to [`set_time`](Self::set_time).
    pub fn time_of(&self, node: NodeId) -> Option<i64> {
        self.times.get(&node).copied()
    }

    /// Adds `edge`, and whatever reverses the data's own have.
    pub fn add_edge(&mut self, edge: EdgeRow) {
        self.edges.push(edge);
    }

    /// Its question.
    pub fn question(&self) -> &Question {
        &self.question
    }

    /// The edges that it adds.
    pub fn edges(&self) -> &[EdgeRow] {
        &self.edges
    }

    /// Whether it leaves the data as it is.
    pub fn changes_nothing(&self) -> bool {
        self.rows.len() + self.times.len() + self.edges.len() + self.removed.len() == 0
    }
}
