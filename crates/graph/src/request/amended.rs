//! A data set as one request sees it. Only the lists of edges that the request changes are copied.

use std::collections::BTreeMap;

use super::{EdgeRow, Question, Request, UserEdge};
use crate::csr::check_weights;
use crate::{Dataset, Features, GraphError, History, Link, NodeId};

type Result<T> = std::result::Result<T, GraphError>;

/// A node's in-edges, by relation and then by source. What the graph lacks is empty.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct InEdges<'a> {
    pub sources: &'a [NodeId],
    pub relations: &'a [u16],
    pub weights: &'a [f32],
    /// A row for each.
    pub features: &'a [f32],
}

#[derive(Debug, Default)]
struct List {
    sources: Vec<NodeId>,
    relations: Vec<u16>,
    weights: Vec<f32>,
    features: Vec<f32>,
}

#[derive(Clone, Copy)]
struct Entry<'a> {
    relation: u32,
    source: NodeId,
    weight: f32,
    features: &'a [f32],
}

/// What [`Request::on`] gives.
#[derive(Debug)]
pub struct Amended<'a> {
    pub(super) data: &'a Dataset,
    pub(super) request: &'a Request,
    lists: BTreeMap<NodeId, List>,
}

impl Request {
    /// `data` with its changes. Refuses nodes, relations and values that do not fit it.
    pub fn on<'a>(&'a self, data: &'a Dataset) -> Result<Amended<'a>> {
        let mut amended = Amended { data, request: self, lists: BTreeMap::new() };
        amended.check()?;
        if data.history().is_some() {
            return Ok(amended);
        }
        let zeros = vec![0.0; if self.edges.is_empty() { 0 } else { amended.edge_width() }];
        let mut added = BTreeMap::<_, Vec<_>>::new();
        for EdgeRow { link, weight, features, .. } in &self.edges {
            let features = if features.is_empty() { &zeros } else { features };
            for Link { source, destination, relation } in amended.images(*link) {
                let entry = Entry { relation, source, weight: *weight, features };
                added.entry(destination).or_default().push(entry);
            }
        }
        for link in self.removed.iter().flat_map(|edge| amended.images(edge.link)) {
            added.entry(link.destination).or_default();
        }
        let merged = added.into_iter().map(|(node, new)| Ok((node, amended.merged(node, new)?)));
        amended.lists = merged.collect::<Result<_>>()?;
        Ok(amended)
    }
}

impl<'a> Amended<'a> {
    pub(super) fn edge_width(&self) -> usize {
        let of_graph = self.data.graph().edge_features();
        let table = self.data.history().map_or(of_graph, |history| history.events().features());
        table.map_or(0, Features::width)
    }

    fn check(&self) -> Result<()> {
        let (request, types) = (self.request, self.data.node_types());
        GraphError::check_length("stored nodes", self.data.graph().node_count(), request.stored)?;
        let below = |what: &str, value: usize, bound: usize| match value < bound {
            true => Ok(()),
            false => Err(GraphError::Value {
                what: format!("the request's {what}"),
                value: value as f64,
                allowed: "one of the data's",
            }),
        };
        let (mut asked, mut rows, mut links) = (
            request.question.nodes(),
            &[][..],
            Vec::from_iter(request.edges.iter().map(|row| row.link)),
        );
        links.extend(request.removed.iter().map(|edge| edge.link));
        let mut relations = Vec::from_iter(links.iter().map(|link| link.relation));
        match &request.question {
            Question::Examples(examples) => {
                rows = examples;
                relations.extend(examples.iter().map(|example| example.link.relation));
            }
            Question::Links(links) => relations.extend(links.iter().map(|link| link.relation)),
            &Question::BestLinks { relation, node_type, .. } => {
                relations.push(relation);
                below("type of node", node_type, types.len())?;
            }
            _ => {}
        }
        if matches!(request.question, Question::Examples(_) | Question::BestLinks { .. }) {
            asked.retain(|&node| node != History::UNKNOWN);
        }
        let ends = links.iter().flat_map(|link| [&link.source, &link.destination]);
        let named = ends.chain(&asked).chain(request.rows.keys()).chain(request.times.keys());
        named.into_iter().try_for_each(|node| below("node", node.index(), self.node_count()))?;
        let forward = self.data.graph().forward_relations();
        relations.iter().try_for_each(|&one| below("relation", one as usize, forward))?;
        request.types.iter().try_for_each(|&index| below("type of node", index, types.len()))?;
        for (&node, row) in &request.rows {
            let width = types[self.type_of(node)].features().map_or(0, Features::width);
            row.iter().try_for_each(|&(at, _)| below("feature", at as usize, width))?;
        }
        let labels = self.data.history().and_then(|history| history.events().labels());
        for EdgeRow { weight, features, label, .. } in request.edges.iter().chain(rows) {
            check_weights(&[*weight])?;
            for (what, found, expected) in [
                ("features of a new edge", features.len(), self.edge_width()),
                ("labels of a new edge", label.len(), labels.map_or(0, |all| all.columns())),
            ] {
                GraphError::check_length(what, found, if found == 0 { 0 } else { expected })?;
            }
        }
        Ok(())
    }

    /// The edges of the graph that stand for the user's `link`.
    pub fn images(&self, link: Link) -> Vec<Link> {
        let (graph, mut all) = (self.data.graph(), vec![link]);
        all.extend(self.request.is_undirected.then(|| link.reversed()));
        if graph.has_reverse_relations() {
            let relation = link.relation + graph.forward_relations() as u32;
            all.extend(all.clone().iter().map(|link| Link { relation, ..link.reversed() }));
        }
        all
    }

    /// The user's edge that the graph's `link` stands for. An undirected one starts at its lower node.
    pub fn user_edge(&self, mut link: Link) -> UserEdge {
        if let Some(relation) =
            link.relation.checked_sub(self.data.graph().forward_relations() as u32)
        {
            link = Link { relation, ..link.reversed() };
        }
        let is_turned = self.request.is_undirected && link.source > link.destination;
        UserEdge { link: if is_turned { link.reversed() } else { link }, event: None }
    }

    /// The stored in-edges of `node` and `new` ones, as an import would list them.
    fn merged(&self, node: NodeId, mut entries: Vec<Entry>) -> Result<List> {
        let (stored, width, graph) = (self.in_edges(node)?, self.edge_width(), self.data.graph());
        let entry = |(at, &source): (usize, &NodeId)| Entry {
            relation: stored.relations.get(at).map_or(0, |&relation| relation.into()),
            source,
            weight: stored.weights.get(at).copied().unwrap_or(1.0),
            features: &stored.features[at * width..][..width],
        };
        let mut entries =
            Vec::from_iter(stored.sources.iter().enumerate().map(entry).chain(entries.drain(..)));
        if !self.request.removed.is_empty() {
            entries.retain(|&Entry { relation, source, .. }| {
                let edge = self.user_edge(Link { source, destination: node, relation });
                !self.request.removed.contains(&edge)
            });
        }
        fn edge<'e>(entry: &Entry<'e>) -> (u32, NodeId, &'e [u32]) {
            (entry.relation, entry.source, bytemuck::cast_slice(entry.features))
        }
        entries.sort_by(|a, b| edge(a).cmp(&edge(b)).then(b.weight.total_cmp(&a.weight)));
        if self.request.is_undirected {
            entries.dedup_by(|later, first| edge(later) == edge(first));
        }
        let each = |is_kept: bool| entries.iter().take(if is_kept { usize::MAX } else { 0 });
        Ok(List {
            sources: entries.iter().map(|entry| entry.source).collect(),
            relations: each(graph.relations().is_some()).map(|one| one.relation as u16).collect(),
            weights: each(graph.weights().is_some()).map(|entry| entry.weight).collect(),
            features: entries.iter().flat_map(|entry| entry.features).copied().collect(),
        })
    }

    /// The request.
    pub fn request(&self) -> &'a Request {
        self.request
    }

    /// The number of nodes, stored and new.
    pub fn node_count(&self) -> usize {
        self.request.stored + self.request.types.len()
    }

    /// Whether the data set has `node`.
    #[inline]
    pub fn is_stored(&self, node: NodeId) -> bool {
        node.index() < self.request.stored
    }

    /// The position of `node`'s type.
    ///
    /// # Panics
    /// If there is no such node.
    pub fn type_of(&self, node: NodeId) -> usize {
        let new = node.index().checked_sub(self.request.stored);
        new.map_or_else(|| self.data.type_of(node), |new| self.request.types[new])
    }

    /// The nodes whose features the request gives, ascending. All new ones are among them.
    pub fn with_new_features(&self) -> impl Iterator<Item = NodeId> {
        self.request.rows.keys().copied()
    }

    /// Those features, if `node` has such.
    pub fn new_features(&self, node: NodeId) -> Option<&'a [(u32, f32)]> {
        self.request.rows.get(&node).map(Vec::as_slice)
    }

    /// The nodes whose in-edges the request changes, ascending. With a history, see [`excerpt`](Self::excerpt).
    pub fn with_new_edges(&self) -> impl Iterator<Item = NodeId> {
        self.lists.keys().copied()
    }

    /// The in-edges of `node`.
    pub fn in_edges(&self, node: NodeId) -> Result<InEdges<'_>> {
        let graph = self.data.graph();
        Ok(match self.lists.get(&node) {
            Some(List { sources, relations, weights, features }) => {
                InEdges { sources, relations, weights, features }
            }
            None if !self.is_stored(node) => InEdges::default(),
            None => InEdges {
                sources: graph.in_neighbors(node)?,
                relations: graph.in_relations(node)?,
                weights: graph.in_weights(node)?,
                features: graph.features_of_edges(graph.in_edges(node)?),
            },
        })
    }

    /// Their number, in a time that does not depend on it.
    pub fn in_degree(&self, node: NodeId) -> Result<usize> {
        match self.lists.get(&node) {
            Some(list) => Ok(list.sources.len()),
            None if !self.is_stored(node) => Ok(0),
            None => Ok(self.data.graph().in_edges(node)?.len()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::GraphBuilder;

    #[test]
    fn new_edges_are_listed_as_an_import_would_list_them() {
        let (sources, destinations, weights) =
            ([0, 1, 2, 1, 3, 3, 0], [1, 2, 2, 0, 1, 3, 3], [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 0.5]);
        for (undirected, reversed) in [(false, false), (true, false), (false, true), (true, true)] {
            let graph = |nodes, edges| {
                let graph = GraphBuilder::new(nodes, &sources[..edges], &destinations[..edges]);
                let graph =
                    graph.weights(&weights[..edges]).undirected(undirected).build().unwrap();
                if reversed { graph.with_reverse_relations().unwrap() } else { graph }
            };
            let (data, whole) = (Dataset::new(graph(3, 3)), graph(4, 7));
            let mut request = Request::new(&data).undirected(undirected);
            assert_eq!(request.add_node(0), NodeId::new(3));
            for at in 3..7 {
                let edge = EdgeRow::new(Link::new(sources[at], destinations[at], 0));
                request.add_edge(EdgeRow { weight: weights[at], ..edge });
            }
            let amended = request.on(&data).unwrap();
            for node in whole.nodes() {
                let found = amended.in_edges(node).unwrap();
                assert_eq!(found.sources, whole.in_neighbors(node).unwrap());
                assert_eq!(found.relations, whole.in_relations(node).unwrap());
                assert_eq!(found.weights, whole.in_weights(node).unwrap());
            }
            let edge = amended.user_edge(Link::new(1, 2, 0));
            let fewer = request.clone().without([edge]);
            let degree = |node| fewer.on(&data).unwrap().in_degree(NodeId::new(node)).unwrap();
            let all = (0..4).map(degree).sum::<usize>();
            assert_eq!(whole.edge_count() - all, amended.images(edge.link).len());
        }
    }

    #[test]
    fn what_does_not_fit_the_data_is_refused() {
        let data = Dataset::new(GraphBuilder::new(2, &[0], &[1]).build().unwrap());
        let edge = EdgeRow::new(Link::new(0, 1, 0));
        let changes: [&dyn Fn(&mut Request); 6] = [
            &|request| request.add_edge(EdgeRow::new(Link::new(0, 2, 0))),
            &|request| request.add_edge(EdgeRow::new(Link::new(0, 1, 1))),
            &|request| request.add_edge(EdgeRow { weight: -1.0, ..edge.clone() }),
            &|request| request.add_edge(EdgeRow { features: vec![1.0], ..edge.clone() }),
            &|request| request.set_features(NodeId::new(0), vec![(0, 1.0)]),
            &|request| _ = request.add_node(1),
        ];
        for change in changes {
            let mut request = Request::new(&data);
            change(&mut request);
            assert!(request.on(&data).is_err(), "{request:?}");
        }
    }
}
