//! Random walks, each a pure function of its key.

use std::ops::Range;
use std::sync::Arc;

use nhop_graph::{Graph, GraphError, NodeId};
use nhop_shm::prefetch;

use crate::cuda::PADDING;
use crate::{Key, SampleError};

/// Walks that advance together, so that each one's wait for memory hides behind the others.
const LANES: usize = 64;
/// Rejections after which node2vec weighs every neighbour instead.
const ATTEMPTS: u64 = 64;

/// Takes random walks. A hop goes to the source of one of the node's in-edges, so to follow the edges of
/// a directed graph, give its [reverse](Graph::reversed).
///
/// ```
/// use nhop_graph::{GraphBuilder, NodeId};
/// use nhop_sampler::{Key, Walker};
///
/// let chain = GraphBuilder::new(3, &[0, 1], &[1, 2]).build()?.reversed()?;
/// let walk = Walker::new(&chain).walk(&[NodeId::new(1)], 2, Key::new(0))?;
/// assert_eq!(walk, [NodeId::new(1), NodeId::new(2), Walker::END]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Walker {
    graph: Graph,
    /// For each edge, its weight and those of its destination's earlier ones.
    totals: Option<Arc<[f64]>>,
    /// How likely a hop back is, one to a neighbour of the last node, and any other; at most 1.
    biases: Option<[f64; 3]>,
    metapath: Vec<u16>,
}

impl Walker {
    /// What fills a walk after a dead end.
    pub const END: NodeId = NodeId::new(PADDING);

    /// Uniform walks on `graph`.
    pub fn new(graph: &Graph) -> Self {
        Self { graph: graph.clone(), totals: None, biases: None, metapath: Vec::new() }
    }

    /// Takes edges in proportion to their weights, at 8 bytes an edge.
    pub fn weighted(self) -> Result<Self, SampleError> {
        let mut totals =
            Vec::with_capacity(self.graph.weights().ok_or(SampleError::NoWeights)?.len());
        for node in self.graph.nodes() {
            let mut total = 0.0;
            totals.extend(self.graph.in_weights(node)?.iter().map(|&weight| {
                total += f64::from(weight);
                total
            }));
        }
        totals.resize(self.graph.edge_count(), 0.0);
        Ok(Self { totals: Some(totals.into()), ..self })
    }

    /// Makes a hop back `1 / p` times as likely, and one that leaves the last node's neighbours `1 / q`
    /// times (Grover and Leskovec, 2016).
    pub fn node2vec(self, p: f64, q: f64) -> Result<Self, SampleError> {
        if ![p, q].iter().all(|bias| (1e-6..=1e6).contains(bias)) {
            return Err(SampleError::BadBias);
        }
        let least = p.min(q).min(1.0);
        Ok(Self { biases: ([p, q] != [1.0; 2]).then_some([least / p, least, least / q]), ..self })
    }

    /// Has the hops take these relations in turn, over and over.
    pub fn metapath(self, metapath: Vec<u16>) -> Self {
        Self { metapath, ..self }
    }

    #[inline(always)]
    fn edges(&self, node: NodeId, hop: usize) -> Result<Range<usize>, GraphError> {
        let edges = self.graph.in_edges(node)?;
        let Some(all) = self.graph.relations().filter(|_| !self.metapath.is_empty()) else {
            return Ok(edges);
        };
        let (in_relations, wanted) =
            (&all[edges.clone()], self.metapath[hop % self.metapath.len()]);
        Ok(edges.start + in_relations.partition_point(|&other| other < wanted)
            ..edges.start + in_relations.partition_point(|&other| other <= wanted))
    }

    /// The sum of the weights of `node`'s edges before `edge`.
    fn before(&self, totals: &[f64], node: NodeId, edge: usize) -> f64 {
        if edge as u64 > self.graph.offsets()[node.index()] { totals[edge - 1] } else { 0.0 }
    }

    /// One of `edges`, which are `node`'s, unless none can be taken.
    #[inline(always)]
    fn pick(&self, node: NodeId, edges: Range<usize>, key: Key) -> Option<usize> {
        let Some(totals) = self.totals.as_ref().filter(|_| !edges.is_empty()) else {
            return (!edges.is_empty())
                .then(|| edges.start + key.below(edges.len() as u64) as usize);
        };
        let (low, high) = (self.before(totals, node, edges.start), totals[edges.end - 1]);
        let drawn = (low + (high - low) * unit(key)).min(high.next_down());
        (high > low).then(|| {
            edges.start
                + totals[edges.start..edges.end - 1].partition_point(|&total| total <= drawn)
        })
    }

    /// The edge that node2vec takes from `node`, having come from `last`. The first proposal is `edge`.
    fn bias(
        &self,
        biases: [f64; 3],
        [last, node]: [NodeId; 2],
        hop: usize,
        mut edge: usize,
        key: Key,
    ) -> Result<usize, GraphError> {
        let (sources, edges) = (self.graph.sources(), self.edges(node, hop)?);
        let chance = |edge: usize| {
            let next = sources[edge];
            let is_near = || {
                self.graph.relations_between(next, last).is_ok_and(|mut all| all.next().is_some())
            };
            biases[if next == last {
                0
            } else {
                2 - usize::from(biases[1] != biases[2] && is_near())
            }]
        };
        for attempt in 0..ATTEMPTS {
            let drawn = unit(key.at(2 * attempt));
            if biases.iter().all(|&bias| drawn < bias) || drawn < chance(edge) {
                return Ok(edge);
            }
            edge = self.pick(node, edges.clone(), key.at(2 * attempt + 1)).unwrap_or(edge);
        }
        let weight = |edge| {
            chance(edge)
                * self
                    .totals
                    .as_ref()
                    .map_or(1.0, |totals| totals[edge] - self.before(totals, node, edge))
        };
        let mut left = edges.clone().map(weight).sum::<f64>() * unit(key.at(2 * ATTEMPTS));
        Ok(edges
            .into_iter()
            .find(|&edge| {
                left -= weight(edge);
                left < 0.0
            })
            .unwrap_or(edge))
    }

    /// For each of `starts`, it and then the nodes that `hops` hops reach. Walk `i` follows from `key.at(i)`.
    pub fn walk(
        &self,
        starts: &[NodeId],
        hops: usize,
        key: Key,
    ) -> Result<Vec<NodeId>, SampleError> {
        let (sources, mut walks) =
            (self.graph.sources(), vec![Self::END; starts.len() * (hops + 1)]);
        self.graph.check_sources(starts)?;
        for (group, walks) in walks.chunks_mut(LANES * (hops + 1)).enumerate() {
            // For each walk that goes on: where its last node is, its key, and the edge that it takes.
            let lane = |lane: usize| (lane * (hops + 1), key.at((group * LANES + lane) as u64), 0);
            let mut going = Vec::from_iter((0..walks.len() / (hops + 1)).map(lane));
            going
                .iter()
                .zip(&starts[group * LANES..])
                .for_each(|(lane, &start)| walks[lane.0] = start);
            for hop in 0..hops {
                let mut kept = 0;
                for index in 0..going.len() {
                    let (at, key, _) = going[index];
                    if let Some(edge) =
                        self.pick(walks[at], self.edges(walks[at], hop)?, key.at(hop as u64))
                    {
                        prefetch(sources, edge, 1);
                        (going[kept], kept) = ((at, key, edge), kept + 1);
                    }
                }
                going.truncate(kept);
                for (at, key, edge) in &mut going {
                    if let Some(biases) = self.biases.filter(|_| hop > 0) {
                        *edge = self.bias(
                            biases,
                            [walks[*at - 1], walks[*at]],
                            hop,
                            *edge,
                            key.at(hop as u64),
                        )?;
                    }
                    let next = sources[*edge];
                    if next.index() >= self.graph.node_count() {
                        self.graph.check_sources(&[next])?;
                    }
                    prefetch(self.graph.offsets(), next.index(), 2);
                    *at += 1;
                    walks[*at] = next;
                }
            }
        }
        Ok(walks)
    }
}

#[inline(always)]
fn unit(key: Key) -> f64 {
    (key.bits() >> 11) as f64 / 2f64.powi(53)
}
