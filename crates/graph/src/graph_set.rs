//! Many small graphs, kept as one whose parts are not joined.

use nhop_shm::Array;

use crate::{Dataset, Features, GraphError, NodeId, SparseRows, Splits, Texts};

/// Degree features tell apart the degrees below this.
const DEGREES: usize = 64;

/// Which nodes make up each graph of a set. The labels and splits of its data set are of graphs, whose
/// numbers stand where those of nodes otherwise do.
#[derive(Clone, Debug)]
pub struct GraphSet {
    pub(crate) offsets: Array<u64>,
    pub(crate) nodes: Array<NodeId>,
    pub(crate) ids: Option<Texts>,
}

impl GraphSet {
    /// The number of graphs.
    pub fn count(&self) -> usize {
        self.offsets.len() - 1
    }

    /// The nodes of graph number `graph`.
    pub fn nodes(&self, graph: NodeId) -> Result<&[NodeId], GraphError> {
        let ends = self.offsets.get(graph.index()..graph.index() + 2);
        let nodes = ends.and_then(|ends| self.nodes.get(ends[0] as usize..ends[1] as usize));
        nodes.ok_or_else(|| {
            GraphError::damaged(self.offsets.origin(), format!("graph {graph} is impossible"))
        })
    }

    /// The graphs as if they were a type of node, which gives their ids.
    pub fn as_type(&self) -> crate::NodeType {
        crate::NodeType { ids: self.ids.clone(), ..crate::NodeType::new("graph", self.count()) }
    }
}

impl Dataset {
    /// Makes this a set of `count` graphs, without labels, in which node `v` is in graph `homes[v]`.
    pub fn with_graph_set(
        self,
        homes: &[u32],
        count: usize,
        ids: Option<Texts>,
    ) -> Result<Self, GraphError> {
        GraphError::check_length("nodes with a graph", homes.len(), self.graph.node_count())?;
        GraphError::check_length("ids of graphs", ids.as_ref().map_or(count, Texts::count), count)?;
        for node in self.graph.nodes() {
            let (home, neighbors) = (homes[node.index()], self.graph.in_neighbors(node)?);
            if home as usize >= count || neighbors.iter().any(|other| homes[other.index()] != home)
            {
                let (what, allowed) = (
                    format!("the graph of node {node}"),
                    "one of the set, and that of its neighbours",
                );
                return Err(GraphError::Value { what, value: home.into(), allowed });
            }
        }
        let mut nodes = Vec::from_iter(self.graph.nodes());
        nodes.sort_by_key(|node| homes[node.index()]);
        let start =
            |graph| nodes.partition_point(|node| (homes[node.index()] as usize) < graph) as u64;
        let offsets = Vec::from_iter((0..=count).map(start)).into();
        let graph_set = Some(GraphSet { offsets, nodes: nodes.into(), ids });
        Ok(Self { graph_set, labels: None, splits: Splits::default(), ..self })
    }

    /// The set's graphs, if it is one.
    pub fn graph_set(&self) -> Option<&GraphSet> {
        self.graph_set.as_ref()
    }

    /// What labels and splits are of: the graphs of a set, or else the nodes.
    pub(crate) fn item_count(&self) -> usize {
        self.graph_set.as_ref().map_or(self.graph.node_count(), GraphSet::count)
    }

    /// Gives each node a one-hot vector of its in-degree, with one column for 63 and more.
    pub fn with_degree_features(self) -> Result<Self, GraphError> {
        let column = |node| Ok(self.graph.in_edges(node)?.len().min(DEGREES - 1) as u32);
        let columns = self.graph.nodes().map(column).collect::<Result<Vec<_>, GraphError>>()?;
        let (offsets, ones) = (Vec::from_iter(0..=columns.len() as u64), vec![1.0; columns.len()]);
        self.with_features(Features::from_sparse(SparseRows::new(
            offsets, columns, ones, DEGREES,
        )?)?)
    }
}
