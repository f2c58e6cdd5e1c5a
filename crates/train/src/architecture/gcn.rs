//! GCN (Kipf and Welling, 2017).

use nhop_models::{Gcn, Model};
use serde_json::json;

use super::{Architecture, EdgeSupport, ModelSpec, PygLayer, Variables};
use crate::{Config, Result};

pub(super) struct Convolution;

impl Architecture for Convolution {
    fn model(&self, spec: &ModelSpec) -> Result<Box<dyn Model>> {
        spec.stack(|layer| Ok(Gcn::new(&layer.init, layer.inputs, layer.outputs)?))
    }

    fn edge_support(&self, _config: &Config) -> EdgeSupport {
        EdgeSupport { weights: true, ..EdgeSupport::default() }
    }

    fn to_pyg(&self, _: &Config, _is_final: bool, variable: Variables) -> Result<Option<PygLayer>> {
        let weight = variable("weight")?;
        let (inputs, outputs) = weight.size2()?;
        Ok(Some(PygLayer {
            class: "GCNConv",
            // PyG's own would replace a node's self loop, to which ours is added.
            arguments: json!({ "in_channels": inputs, "out_channels": outputs, "add_self_loops": false }),
            parameters: vec![("lin.weight", weight.f_tr()?), ("bias", variable("bias")?)],
            needs_self_loops: true,
        }))
    }
}
