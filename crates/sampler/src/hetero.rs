//! A graph as PyG holds it: nodes numbered within their type, and edges known by their place in the caller's lists.

use nhop_graph::{Graph, GraphError, NodeId};
use nhop_shm::zeroed;

use crate::SampleError;

/// What a weight of zero counts as, so that such an edge is drawn only when no other is left.
const LEAST_WEIGHT: f32 = 1e-30;

/// The edges of one type, in any order.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct TypedEdges<'a> {
    types: [usize; 2],
    ends: [&'a [i64]; 2],
    weights: Option<&'a [f32]>,
    times: Option<&'a [i64]>,
}

impl<'a> TypedEdges<'a> {
    /// Edges from nodes of the first of `types` to nodes of the second. `ends` lists their sources and destinations.
    pub fn new(types: [usize; 2], ends: [&'a [i64]; 2]) -> Self {
        Self { types, ends, weights: None, times: None }
    }

    /// Has edges drawn in proportion to `weights`, which are finite and not negative.
    pub fn weights(self, weights: Option<&'a [f32]>) -> Self {
        Self { weights, ..self }
    }

    /// Hides each edge from the seeds whose time is before its entry in `times`.
    pub fn times(self, times: Option<&'a [i64]>) -> Self {
        Self { times, ..self }
    }

    fn check(&self, node_counts: &[usize]) -> Result<(), SampleError> {
        for (what, found) in [
            ("edge destinations", Some(self.ends[1].len())),
            ("edge weights", self.weights.map(<[_]>::len)),
            ("edge times", self.times.map(<[_]>::len)),
        ] {
            let expected = self.ends[0].len();
            if let Some(found) = found.filter(|&found| found != expected) {
                return Err(GraphError::Length { what, found, expected }.into());
            }
        }
        for (ids, node_type) in self.ends.into_iter().zip(self.types) {
            check_nodes("edge", ids, node_counts.get(node_type).copied().unwrap_or(0))?;
        }
        let weights = self.weights.unwrap_or_default();
        match weights.iter().position(|weight| !(weight.is_finite() && *weight >= 0.0)) {
            None => Ok(()),
            Some(edge) => Err(SampleError::Graph(GraphError::Value {
                what: format!("the weight of edge {edge}"),
                value: weights[edge].into(),
                allowed: "finite and not negative",
            })),
        }
    }

    /// The edges by destination and then by time, unless they are in that order. Ties keep theirs.
    fn order(&self, offsets: &[u64]) -> Result<Option<Vec<u32>>, SampleError> {
        let (destinations, time) = (self.ends[1], |edge: usize| self.times.map(|all| all[edge]));
        if (0..destinations.len()).is_sorted_by_key(|edge| (destinations[edge], time(edge))) {
            return Ok(None);
        }
        let count = u32::try_from(destinations.len()).map_err(|_| SampleError::TooManyToSort)?;
        let mut order = zeroed::<u32>(destinations.len()).map_err(GraphError::from)?;
        let mut next = Vec::from_iter(offsets.iter().map(|&start| start as u32));
        for (edge, &destination) in (0..count).zip(destinations) {
            order[next[destination as usize] as usize] = edge;
            next[destination as usize] += 1;
        }
        for ends in offsets.windows(2).filter(|_| self.times.is_some()) {
            order[ends[0] as usize..ends[1] as usize].sort_by_key(|&edge| time(edge as usize));
        }
        Ok(Some(order))
    }
}

/// Checks that each of `ids`, which are those of some `what`, is one of so many `nodes`.
pub(crate) fn check_nodes(
    what: &'static str,
    ids: &[i64],
    nodes: usize,
) -> Result<(), SampleError> {
    let stray = ids.iter().position(|&id| id as u64 >= nodes as u64);
    stray
        .map_or(Ok(()), |place| Err(SampleError::NoSuchNode { what, place, id: ids[place], nodes }))
}

/// `values` in `order`, each converted.
fn arranged<T: Copy, U: bytemuck::Pod>(
    values: &[T],
    order: Option<&[u32]>,
    convert: impl Fn(T) -> U,
) -> Result<Vec<U>, GraphError> {
    let mut arranged = zeroed(values.len())?;
    for (place, value) in arranged.iter_mut().enumerate() {
        *value = convert(values[order.map_or(place, |order| order[place] as usize)]);
    }
    Ok(arranged)
}

/// The edges of one type by destination.
#[derive(Debug)]
pub(crate) struct Adjacency {
    /// Of the sources, and of the destinations.
    pub types: [usize; 2],
    pub offsets: Vec<u64>,
    pub sources: Vec<NodeId>,
    /// Each edge's place in the caller's lists, unless that is its place here.
    pub ids: Option<Vec<u32>>,
    pub weights: Option<Vec<f32>>,
    /// Ascending within a destination.
    pub times: Option<Vec<i64>>,
}

/// A graph with any number of types of node and of edge, to sample [`Subgraph`](crate::Subgraph)s from.
#[derive(Debug)]
pub struct HeteroGraph {
    pub(crate) node_counts: Vec<usize>,
    pub(crate) edge_types: Vec<Adjacency>,
}

impl HeteroGraph {
    /// A graph without edges, whose types have so many nodes.
    pub fn new(node_counts: Vec<usize>) -> Result<Self, SampleError> {
        match node_counts.iter().find(|&&nodes| nodes > Graph::MAX_NODES) {
            Some(&nodes) => Err(GraphError::TooManyNodes { nodes }.into()),
            None => Ok(Self { node_counts, edge_types: Vec::new() }),
        }
    }

    /// Adds the next type of edge.
    ///
    /// # Panics
    /// If it names a type of node that the graph lacks.
    pub fn add(&mut self, edges: TypedEdges) -> Result<(), SampleError> {
        edges.check(&self.node_counts)?;
        let [_, destinations] = edges.types.map(|node_type| self.node_counts[node_type]);
        let mut offsets = zeroed::<u64>(destinations + 1).map_err(GraphError::from)?;
        edges.ends[1].iter().for_each(|&destination| offsets[destination as usize + 1] += 1);
        (0..destinations).for_each(|node| offsets[node + 1] += offsets[node]);
        let ids = edges.order(&offsets)?;
        let order = ids.as_deref();
        let weights = edges.weights.map(|all| arranged(all, order, |each| each.max(LEAST_WEIGHT)));
        self.edge_types.push(Adjacency {
            types: edges.types,
            offsets,
            sources: arranged(edges.ends[0], order, |id| NodeId::new(id as u32))?,
            weights: weights.transpose()?,
            times: edges.times.map(|all| arranged(all, order, |time| time)).transpose()?,
            ids,
        });
        Ok(())
    }

    /// The number of nodes of each type.
    pub fn node_counts(&self) -> &[usize] {
        &self.node_counts
    }

    /// The number of edges of each type.
    pub fn edge_counts(&self) -> impl Iterator<Item = usize> {
        self.edge_types.iter().map(|edges| edges.sources.len())
    }
}
