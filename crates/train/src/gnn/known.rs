//! Outputs that several scores and the predictions share.

use nhop_graph::NodeId;
use nhop_torch::tch::Tensor;

use super::Gnn;
use crate::Result;
use crate::infer::Keep;
use crate::progress::Observer;

impl Gnn<'_> {
    /// Computes the exact outputs of `nodes` in one go, and answers from those until it is told to [`forget`](Self::forget).
    pub fn remember(&self, mut nodes: Vec<NodeId>, watch: Observer) -> Result<()> {
        let is_layer_wise =
            self.whole.is_none() && self.config.eval_fanouts.is_empty() && !nodes.is_empty();
        let Some(network) = self.model.as_network().filter(|_| is_layer_wise) else {
            return Ok(());
        };
        nodes.sort();
        nodes.dedup();
        let outputs = self.exactly(network, &nodes, Keep::None, watch)?.outputs;
        self.known.replace(Some((nodes, outputs)));
        Ok(())
    }

    pub fn forget(&self) {
        self.known.take();
    }

    /// The outputs of `wanted`, if all are known.
    pub(super) fn recall(&self, wanted: &[NodeId]) -> Result<Option<Tensor>> {
        let Some((nodes, outputs)) = &*self.known.borrow() else { return Ok(None) };
        if nodes == wanted {
            return Ok(Some(outputs.shallow_clone()));
        }
        let row = |node: &NodeId| match nodes.get(node.index()) {
            Some(same) if same == node => Some(node.get()),
            _ => nodes.binary_search(node).ok().map(|row| row as u32),
        };
        let Some(rows) = wanted.iter().map(row).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let rows = match outputs.device() == self.worker.device() {
            true => self.worker.indices(&rows)?,
            false => Tensor::f_from_slice(&Vec::from_iter(rows.into_iter().map(i64::from)))?,
        };
        Ok(Some(outputs.f_index_select(0, &rows)?))
    }
}
