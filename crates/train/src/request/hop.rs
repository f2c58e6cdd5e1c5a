//! The edges that one layer reads for some nodes of one request.

use foldhash::{HashMap, HashMapExt};
use nhop_graph::{Amended, Graph, Link, NodeId, UserEdge};
use nhop_models::Block;
use nhop_torch::tch::Tensor;

use crate::infer::edges_seen;
use crate::{Config, Result, TrainError};

/// The edges that a request has had read, and the most that it may.
#[derive(Clone, Copy, Debug)]
pub(super) struct Allowance {
    pub spent: usize,
    pub limit: usize,
}

impl Allowance {
    pub fn new(limit: usize) -> Self {
        Self { spent: 0, limit }
    }

    pub fn exceeded(self) -> TrainError {
        TrainError::Neighborhood { limit: self.limit }
    }

    pub fn spend(&mut self, edges: usize) -> Result<()> {
        self.spent = self.spent.saturating_add(edges);
        if self.spent > self.limit { Err(self.exceeded()) } else { Ok(()) }
    }
}

/// A node counts as an edge, since it costs as much.
pub(super) fn cost(view: &Amended, nodes: &[NodeId]) -> Result<usize> {
    nodes.iter().map(|&node| Ok(view.in_degree(node)? + 1)).sum()
}

#[derive(Debug, Default)]
pub(super) struct Hop {
    /// Distinct, with the destinations first.
    pub sources: Vec<NodeId>,
    /// Where each destination's edges end.
    ends: Vec<u32>,
    /// Each edge's place among the sources.
    rows: Vec<u32>,
    relations: Vec<u16>,
    weights: Vec<f32>,
    features: Vec<f32>,
}

impl Hop {
    /// What layer `index` reads for the distinct `destinations`.
    pub fn new(
        (view, config): (&Amended, &Config),
        index: usize,
        destinations: &[NodeId],
        allowance: &mut Allowance,
    ) -> Result<Self> {
        let most = cost(view, destinations)?;
        allowance.spend(most)?;
        let fanout = config.fanouts[config.fanouts.len() - 1 - index];
        let mut places = HashMap::with_capacity(most.min(view.node_count()));
        places.extend(destinations.iter().copied().zip(0..));
        let mut hop = Self { sources: destinations.into(), ..Self::default() };
        for &node in destinations {
            let edges = view.in_edges(node)?;
            let width = edges.features.len() / edges.sources.len().max(1);
            let seen =
                edges_seen(edges.sources.len(), (edges.weights, edges.relations), fanout, config);
            for (at, &source) in edges.sources.iter().enumerate() {
                if seen.as_ref().is_some_and(|seen| !seen[at]) {
                    continue;
                }
                hop.rows.push(*places.entry(source).or_insert_with(|| {
                    hop.sources.push(source);
                    hop.sources.len() as u32 - 1
                }));
                hop.relations.extend(edges.relations.get(at));
                hop.weights.extend(edges.weights.get(at).filter(|_| config.weighted_messages));
                hop.features.extend(
                    &edges.features[at * width..][..width * usize::from(config.edge_feats)],
                );
            }
            hop.ends.push(hop.rows.len() as u32);
        }
        Ok(hop)
    }

    pub fn destinations(&self) -> &[NodeId] {
        &self.sources[..self.ends.len()]
    }

    /// What each edge is to the user.
    pub fn user_edges(&self, view: &Amended) -> Vec<UserEdge> {
        let mut all = Vec::with_capacity(self.rows.len());
        for (&destination, &end) in self.sources.iter().zip(&self.ends) {
            all.extend((all.len()..end as usize).map(|edge| {
                let relation = self.relations.get(edge).map_or(0, |&relation| relation.into());
                view.user_edge(Link {
                    source: self.sources[self.rows[edge] as usize],
                    destination,
                    relation,
                })
            }));
        }
        all
    }

    /// `hops` side by side, on the host, over their sources one after another. A node goes by its row there.
    pub fn block<'h>(
        hops: impl Iterator<Item = &'h Self>,
        (graph, config): (&Graph, &Config),
    ) -> Result<Block> {
        let (mut all, mut own_rows, mut first) =
            (Self { ends: vec![0], ..Self::default() }, Vec::new(), 0);
        for hop in hops {
            own_rows.extend((first..).take(hop.ends.len()));
            all.ends.extend(hop.ends.iter().map(|end| all.rows.len() as u32 + end));
            all.rows.extend(hop.rows.iter().map(|row| first + row));
            all.relations.extend(&hop.relations);
            all.weights.extend(&hop.weights);
            all.features.extend(&hop.features);
            first += hop.sources.len() as u32;
        }
        let nodes = bytemuck::cast_slice(&own_rows);
        let mut block = Block::over_table(&all.ends, &all.rows, first as usize, &own_rows, nodes)?;
        if graph.relations().is_some() {
            block = block.with_relations(&all.relations)?;
        }
        if let width @ 1.. = config.edge_feature_count(graph) {
            let shape = [all.rows.len() as i64, width as i64];
            block =
                block.with_edge_features(&Tensor::f_from_slice(&all.features)?.f_view(shape)?)?;
        }
        if config.weighted_messages {
            block = block.with_edge_weights(&Tensor::f_from_slice(&all.weights)?)?;
        }
        Ok(block)
    }
}
