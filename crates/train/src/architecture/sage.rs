//! GraphSAGE (Hamilton, Ying and Leskovec, 2017).

use nhop_models::{Aggregator, Model, Sage};
use serde_json::json;

use super::{Architecture, EdgeSupport, ModelSpec, PygLayer, Variables};
use crate::{Config, Result};

pub(super) struct GraphSage;

impl Architecture for GraphSage {
    fn model(&self, spec: &ModelSpec) -> Result<Box<dyn Model>> {
        spec.stack(|layer| {
            let sage = Sage::new(&layer.init, layer.inputs, layer.outputs, spec.config.aggregator)?;
            Ok(sage.with_edge_features(&layer.init, layer.edge_features)?)
        })
    }

    fn edge_support(&self, config: &Config) -> EdgeSupport {
        match config.aggregator {
            Aggregator::Mean | Aggregator::Sum => EdgeSupport::ALL,
            other => EdgeSupport { weights: other == Aggregator::Gcn, ..EdgeSupport::default() },
        }
    }

    fn regularised(&self, config: Config) -> Config {
        Config { aggregator: Aggregator::Gcn, weight_decay: 0.05, ..config }
    }

    fn to_pyg(
        &self,
        config: &Config,
        _is_final: bool,
        variable: Variables,
    ) -> Result<Option<PygLayer>> {
        let (has_root, pools) =
            (config.aggregator != Aggregator::Gcn, config.aggregator == Aggregator::Pool);
        // The node's own half of the weight comes first.
        let halves = variable("weight")?.f_tr()?.f_chunk(1 + i64::from(has_root), 1)?;
        let (outputs, inputs) = halves[0].size2()?;
        let mut parameters = Vec::from_iter(
            ["lin_l.weight", "lin_r.weight"].into_iter().zip(halves.into_iter().rev()),
        );
        parameters.push(("lin_l.bias", variable("bias")?));
        if pools {
            parameters.extend([
                ("lin.weight", variable("pool_weight")?.f_tr()?),
                ("lin.bias", variable("pool_bias")?),
            ]);
        }
        let aggr = match config.aggregator {
            Aggregator::Pool | Aggregator::Max => "max",
            Aggregator::Sum => "sum",
            _ => "mean",
        };
        if let Ok(weight) = variable("edge_weight") {
            parameters.extend([
                ("lin_edge.weight", weight.f_tr()?),
                ("lin_edge.bias", variable("edge_bias")?),
            ]);
            let arguments = json!({ "in_channels": inputs, "out_channels": outputs, "aggr": aggr, "edge_dim": weight.size()[0] });
            return Ok(Some(PygLayer {
                class: "EdgeSAGEConv",
                arguments,
                parameters,
                needs_self_loops: false,
            }));
        }
        let arguments = json!({ "in_channels": inputs, "out_channels": outputs, "aggr": aggr, "root_weight": has_root, "project": pools });
        Ok(Some(PygLayer { class: "SAGEConv", arguments, parameters, needs_self_loops: !has_root }))
    }
}
