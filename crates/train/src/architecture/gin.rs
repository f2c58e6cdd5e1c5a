//! GIN (Xu and others, 2019).

use nhop_models::{Gin, Model};
use serde_json::json;

use super::{Architecture, EdgeSupport, ModelSpec, PygLayer, Variables};
use crate::{Config, Result};

pub(super) struct Isomorphism;

impl Architecture for Isomorphism {
    fn model(&self, spec: &ModelSpec) -> Result<Box<dyn Model>> {
        spec.stack(|layer| {
            let widths = [layer.inputs, spec.config.hidden, layer.outputs];
            let gin = Gin::new(&layer.init, widths, [true, !layer.is_final])?;
            Ok(gin.with_edge_features(&layer.init, layer.edge_features)?)
        })
    }

    fn edge_support(&self, _config: &Config) -> EdgeSupport {
        EdgeSupport::ALL
    }

    /// Its `nn` is a `Linear`, a norm, a ReLU, a `Linear` and perhaps a norm, whose sizes the weights give.
    fn to_pyg(&self, _: &Config, _is_final: bool, variable: Variables) -> Result<Option<PygLayer>> {
        let names = [
            ("eps", "epsilon"),
            ("lin.weight", "edge_weight"),
            ("lin.bias", "edge_bias"),
            ("nn.0.weight", "hidden_weight"),
            ("nn.1.weight", "hidden_norm.weight"),
            ("nn.1.bias", "hidden_norm.bias"),
            ("nn.1.running_mean", "hidden_norm.mean"),
            ("nn.1.running_var", "hidden_norm.variance"),
            ("nn.3.weight", "weight"),
            ("nn.3.bias", "bias"),
            ("nn.4.weight", "norm.weight"),
            ("nn.4.bias", "norm.bias"),
            ("nn.4.running_mean", "norm.mean"),
            ("nn.4.running_var", "norm.variance"),
        ];
        let found =
            names.into_iter().filter_map(|(theirs, ours)| Some((theirs, variable(ours).ok()?)));
        let parameters =
            found.map(|(name, values)| Ok((name, values.f_tr()?))).collect::<Result<_>>()?;
        let (class, arguments) = match variable("edge_weight") {
            Ok(weight) => ("GINEConv", json!({ "train_eps": true, "edge_dim": weight.size()[0] })),
            Err(_) => ("GINConv", json!({ "train_eps": true })),
        };
        Ok(Some(PygLayer { class, arguments, parameters, needs_self_loops: false }))
    }
}
