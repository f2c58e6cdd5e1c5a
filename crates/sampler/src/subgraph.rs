//! Sampling as PyG does it, where a node draws its neighbours once, in the hop after it is met: what to draw, and the result.

use nhop_graph::{GraphError, Key, NodeId};

use crate::hetero::check_nodes;
use crate::{Fanout, HeteroGraph, SampleError, Sampling};

/// The settings of a sampler of [`Subgraph`]s.
#[derive(Clone, Debug)]
#[must_use]
pub struct SubgraphSampling {
    pub(crate) hops: usize,
    fanouts: Vec<Vec<Fanout>>,
    replace: bool,
    pub(crate) latest: bool,
    pub(crate) disjoint: bool,
    pub(crate) induced: bool,
}

impl SubgraphSampling {
    /// Sampling without replacement over so many `hops`. `fanouts` has a list for each type of edge, from the seeds outward.
    pub fn new(hops: usize, fanouts: Vec<Vec<Fanout>>) -> Self {
        Self { hops, fanouts, replace: false, latest: false, disjoint: false, induced: false }
    }

    /// Draws with replacement: a node with any neighbour gets exactly its fanout.
    pub fn replace(self, replace: bool) -> Self {
        Self { replace, ..self }
    }

    /// Draws only among the latest of the edges that have times.
    pub fn latest(self, latest: bool) -> Self {
        Self { latest, ..self }
    }

    /// Gives each seed a subgraph of its own, as a graph with times needs.
    pub fn disjoint(self, disjoint: bool) -> Self {
        Self { disjoint, ..self }
    }

    /// Keeps all edges among the nodes that are met, rather than those that were drawn.
    pub fn induced(self, induced: bool) -> Self {
        Self { induced, ..self }
    }

    /// How each type of `graph`'s edges is drawn.
    pub(crate) fn by_edge_type(&self, graph: &HeteroGraph) -> Result<Vec<Sampling>, SampleError> {
        let lists = ("lists of fanouts", self.fanouts.len(), graph.edge_types.len());
        let lengths = self.fanouts.iter().map(|list| ("fanouts", list.len(), self.hops));
        if let Some((what, found, expected)) = lengths.chain([lists]).find(|each| each.1 != each.2)
        {
            return Err(GraphError::Length { what, found, expected }.into());
        }
        let has_times = graph.edge_types.iter().any(|edges| edges.times.is_some());
        if (self.disjoint && self.induced) || (has_times && !self.disjoint) {
            return Err(SampleError::Disjointness);
        }
        let of_type = self.fanouts.iter().zip(&graph.edge_types).map(|(fanouts, edges)| {
            let sampling = Sampling::new(fanouts.clone()).replace(self.replace);
            sampling.weighted(edges.weights.is_some()).edge_ids(true)
        });
        Ok(of_type.collect())
    }
}

/// What one batch asks of a sampler of [`Subgraph`]s.
#[derive(Clone, Debug)]
pub struct Seeds {
    /// By type.
    pub(crate) nodes: Vec<Vec<NodeId>>,
    /// Of all seeds, type after type.
    pub(crate) times: Vec<i64>,
    key: Key,
}

impl Seeds {
    /// `nodes` has a list for each type of a graph with those `node_counts`. Use a new key for each batch.
    pub fn new(node_counts: &[usize], nodes: &[&[i64]], key: Key) -> Result<Self, SampleError> {
        let of_type = |(node_type, &count): (usize, &usize)| {
            let ids = nodes.get(node_type).copied().unwrap_or_default();
            check_nodes("seed", ids, count)?;
            Ok(ids.iter().map(|&id| NodeId::new(id as u32)).collect())
        };
        let nodes =
            node_counts.iter().enumerate().map(of_type).collect::<Result<_, SampleError>>()?;
        Ok(Self { nodes, times: Vec::new(), key })
    }

    /// Lets the seeds see only the edges up to their `times`, which are listed type after type.
    pub fn at(self, times: Vec<i64>) -> Result<Self, SampleError> {
        let (found, expected) = (times.len(), self.nodes.iter().map(Vec::len).sum());
        if found != expected {
            return Err(GraphError::Length { what: "times of seeds", found, expected }.into());
        }
        Ok(Self { times, ..self })
    }

    pub(crate) fn key_of(&self, edge_type: usize) -> Key {
        self.key.at(edge_type as u64)
    }

    /// Checks that they were made for a graph with these `node_counts`.
    pub(crate) fn check(&self, node_counts: &[usize]) -> Result<(), SampleError> {
        let (found, expected) = (self.nodes.len(), node_counts.len());
        if found != expected {
            return Err(GraphError::Length { what: "lists of seeds", found, expected }.into());
        }
        let mut each = self.nodes.iter().zip(node_counts);
        let stray = each
            .find_map(|(ids, &nodes)| Some((ids.iter().find(|id| id.index() >= nodes)?, nodes)));
        stray.map_or(Ok(()), |(id, nodes)| {
            Err(GraphError::UnknownNode { what: "the request".into(), id: id.get(), nodes }.into())
        })
    }
}

/// A subgraph's nodes of one type: the seeds as given, and then those that each hop meets first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SampledNodes {
    /// The node of each row.
    pub ids: Vec<NodeId>,
    /// If subgraphs are disjoint, the seed that each row belongs to. Seeds count type after type.
    pub seeds: Vec<u32>,
    /// How many are seeds, and how many each hop adds.
    pub per_hop: Vec<usize>,
}

/// A subgraph's edges of one type, by hop and then by destination.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SampledEdges {
    /// Rows of their type of node.
    pub sources: Vec<u32>,
    /// Rows of their type of node.
    pub destinations: Vec<u32>,
    /// Places in the lists that the graph was made from.
    pub ids: Vec<u64>,
    /// How many each hop adds; nothing if the subgraph is induced.
    pub per_hop: Vec<usize>,
}

/// The neighbourhood of some seeds as one graph.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Subgraph {
    /// By type.
    pub nodes: Vec<SampledNodes>,
    /// By type.
    pub edges: Vec<SampledEdges>,
}
