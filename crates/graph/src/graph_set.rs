//! Many small graphs, kept as one whose parts are not joined.

use nhop_shm::Array;

use crate::{GraphError, NodeId, Texts};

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
