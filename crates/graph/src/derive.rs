//! Graphs made from other graphs.

use crate::{EdgeList, Edges, Features, Graph, GraphError, Link, NodeId};

/// Edges that are copied at a time.
const PART: usize = 1 << 20;

/// Edges on their way from one graph to another.
#[derive(Default)]
struct Part {
    sources: Vec<u32>,
    destinations: Vec<u32>,
    weights: Vec<f32>,
    relations: Vec<u16>,
    features: Vec<f32>,
}

impl Graph {
    /// Calls `visit` with successive parts of the edges that `keep` accepts.
    fn for_parts(
        &self,
        keep: impl Fn(usize, Link) -> bool,
        mut visit: impl FnMut(&mut Part) -> Result<(), GraphError>,
    ) -> Result<(), GraphError> {
        let mut part = Part::default();
        for node in self.nodes() {
            let (weights, relations) = (self.in_weights(node)?, self.in_relations(node)?);
            let sources = self.in_neighbors(node)?.iter().enumerate();
            let relation = |index: usize| relations.get(index).copied().unwrap_or(0);
            let link = |index, source| Link {
                source,
                destination: node,
                relation: relation(index).into(),
            };
            let first = self.in_edges(node)?.start;
            let is_kept =
                |&(index, &source): &(usize, &NodeId)| keep(first + index, link(index, source));
            for (index, source) in sources.filter(is_kept) {
                part.sources.push(source.get());
                part.destinations.push(node.get());
                part.weights.extend(weights.get(index));
                part.relations.push(relation(index));
                part.features.extend(self.features_of_edges(first + index..first + index + 1));
            }
            if part.sources.len().max(part.features.len()) >= PART {
                visit(&mut std::mem::take(&mut part))?;
            }
        }
        visit(&mut part)
    }

    /// The edges of `part`, with all but their relations.
    fn edges_of<'a>(&self, part: &'a Part) -> Edges<'a> {
        Edges::new(&part.sources, &part.destinations)
            .weights(self.weights.as_ref().map(|_| &part.weights[..]))
            .features(&part.features, self.edge_features().map_or(0, Features::width))
    }

    fn add_to(&self, list: &mut EdgeList, part: &Part) -> Result<(), GraphError> {
        let edges = self.edges_of(part);
        list.add(&[edges.relations(self.relations.as_ref().map(|_| &part.relations[..]))])
    }

    fn copy(
        &self,
        mut list: EdgeList,
        keep: impl Fn(usize, Link) -> bool,
    ) -> Result<Self, GraphError> {
        self.for_parts(keep, |part| self.add_to(&mut list, part))?;
        list.build(self.node_count(), self.relation_names.to_vec())
    }

    /// The graph with the same nodes, but only the edges between those in `kept`.
    pub(crate) fn restricted_to(&self, kept: &[NodeId]) -> Result<Self, GraphError> {
        self.check_sources(kept)?;
        let mut is_kept = vec![false; self.node_count()];
        kept.iter().for_each(|node| is_kept[node.index()] = true);
        self.filtered(|link| is_kept[link.source.index()] && is_kept[link.destination.index()])
    }

    pub(crate) fn filtered(&self, keep: impl Fn(Link) -> bool) -> Result<Self, GraphError> {
        self.copy(EdgeList::new(false), |_, link| keep(link))
    }

    /// The graph with only the edges whose positions in [`sources`](Self::sources) `keep` accepts.
    pub fn with_edges(&self, keep: impl Fn(usize) -> bool) -> Result<Self, GraphError> {
        self.copy(EdgeList::new(false), |edge, _| keep(edge))
    }

    /// The graph without its edges of weight zero.
    pub fn without_weightless_edges(&self) -> Result<Self, GraphError> {
        match self.weights().filter(|weights| weights.contains(&0.0)) {
            Some(weights) => self.with_edges(|edge| weights[edge] != 0.0),
            None => Ok(self.clone()),
        }
    }

    /// The graph with every edge's reverse, in the same relation, and repeated edges merged.
    pub fn undirected(&self) -> Result<Self, GraphError> {
        self.copy(EdgeList::new(true), |_, _| true)
    }

    /// The graph with every edge turned round.
    pub fn reversed(&self) -> Result<Self, GraphError> {
        let mut list = EdgeList::new(false);
        self.for_parts(
            |_, _| true,
            |part| {
                std::mem::swap(&mut part.sources, &mut part.destinations);
                self.add_to(&mut list, part)
            },
        )?;
        list.build(self.node_count(), self.relation_names.to_vec())
    }

    /// The graph with a relation `rev_NAME` for each `NAME`, which holds its edges reversed. Edges
    /// without relations count as one called `edge`.
    pub fn with_reverse_relations(&self) -> Result<Self, GraphError> {
        let mut names = self.relation_names.to_vec();
        names.resize(self.relation_count(), "edge".into());
        let count = names.len();
        if 2 * count > Self::MAX_RELATIONS {
            return Err(GraphError::TooManyRelations { relations: 2 * count });
        }
        names.extend(names.clone().iter().map(|name| format!("rev_{name}")));
        let mut list = EdgeList::new(false);
        let add = |part: &mut Part| {
            list.add(&[self.edges_of(part).relations(&part.relations[..])])?;
            std::mem::swap(&mut part.sources, &mut part.destinations);
            part.relations.iter_mut().for_each(|relation| *relation += count as u16);
            list.add(&[self.edges_of(part).relations(&part.relations[..])])
        };
        self.for_parts(|_, _| true, add)?;
        list.build(self.node_count(), names)
    }

    /// Whether the second half of the relations is named as the reverse of the first.
    pub fn has_reverse_relations(&self) -> bool {
        let (forth, back) = self.relation_names.split_at(self.relation_names.len() / 2);
        let reverses = back.iter().map(|name| name.strip_prefix("rev_"));
        !forth.is_empty() && reverses.eq(forth.iter().map(|name| Some(name.as_str())))
    }
}
