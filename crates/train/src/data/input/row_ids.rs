//! The ids that a table's rows were learned under, by which other data finds them.

use std::collections::HashMap;

use nhop_graph::NodeType;
use nhop_torch::tch::Tensor;

use crate::Result;
use crate::checkpoint::{Checkpoint, NamedTensor};
use crate::data::names::id_digest;

/// The row of a node that training never saw.
pub(super) const NEW: u32 = u32::MAX;

#[derive(Debug)]
pub(super) struct RowIds {
    name: String,
    /// The hash of each row's id.
    hashes: Vec<u64>,
    /// Each node's row, unless that is its own number within its type.
    pub rows: Option<Vec<u32>>,
}

impl RowIds {
    /// Those of the input `name` for `node_type`: its own, or the ones that it was `trained` with.
    pub fn new(name: &str, node_type: &NodeType, trained: Option<&Checkpoint>) -> Result<Self> {
        let hash = |node| id_digest(node_type, node);
        let (name, own) =
            (format!("{name}.ids"), node_type.nodes().map(hash).collect::<Result<Vec<_>>>()?);
        let stored = trained.map(|checkpoint| checkpoint.words(&name)).transpose()?;
        let hashes =
            stored.map_or_else(|| own.clone(), |words| bytemuck::pod_collect_to_vec(&words));
        let rows = (hashes != own).then(|| {
            let known: HashMap<_, _> = hashes.iter().zip(0..).collect();
            own.iter().map(|hash| known.get(hash).copied().unwrap_or(NEW)).collect()
        });
        Ok(Self { name, hashes, rows })
    }

    pub fn count(&self) -> usize {
        self.hashes.len()
    }

    pub fn stored(&self) -> Result<NamedTensor> {
        let words = Tensor::f_from_slice::<i32>(bytemuck::cast_slice(&self.hashes))?;
        Ok(NamedTensor::whole(self.name.clone(), words).fixed())
    }
}
