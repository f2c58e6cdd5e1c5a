//! A run's weights under the names that PyTorch Geometric's `SAGEConv` and `GATConv` give them.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;

use nhop_dist::Group;
use nhop_graph::atomic;
use nhop_models::Aggregator;
use nhop_torch::tch::Tensor;
use safetensors::tensor::{Dtype, TensorView};
use serde_json::{Value, json};

use crate::{Config, ModelKind, Result, Run, TaskKind, TrainError};

/// A layer's parameters, and the arguments of its constructor.
type Converted = (Vec<(&'static str, Tensor)>, Value);

fn sage(config: &Config, own: impl Fn(&str) -> Result<Tensor>) -> Result<Converted> {
    let (has_root, pools) =
        (config.aggregator != Aggregator::Gcn, config.aggregator == Aggregator::Pool);
    // The node's own half of the weight comes first.
    let halves = own("weight")?.f_tr()?.f_chunk(1 + i64::from(has_root), 1)?;
    let (outputs, inputs) = halves[0].size2()?;
    let mut parameters =
        Vec::from_iter(["lin_l.weight", "lin_r.weight"].into_iter().zip(halves.into_iter().rev()));
    parameters.push(("lin_l.bias", own("bias")?));
    if pools {
        parameters
            .extend([("lin.weight", own("pool_weight")?.f_tr()?), ("lin.bias", own("pool_bias")?)]);
    }
    let aggr = if pools || config.aggregator == Aggregator::Max { "max" } else { "mean" };
    Ok((
        parameters,
        json!({ "in_channels": inputs, "out_channels": outputs, "aggr": aggr, "root_weight": has_root, "project": pools }),
    ))
}

fn gat(config: &Config, is_last: bool, own: impl Fn(&str) -> Result<Tensor>) -> Result<Converted> {
    let (weight, source) = (own("weight")?, own("source_attention")?);
    let (inputs, (heads, width)) = (weight.size()[0], source.size2()?);
    let mut parameters = vec![
        ("lin.weight", weight.f_tr()?),
        ("att_src", source.f_unsqueeze(0)?),
        ("att_dst", own("destination_attention")?.f_unsqueeze(0)?),
        ("bias", own("bias")?),
    ];
    if config.skip {
        parameters.push(("res.weight", own("skip_weight")?.f_tr()?));
    }
    let arguments = json!({
        "in_channels": inputs, "out_channels": width, "heads": heads, "concat": !is_last,
        "add_self_loops": config.self_loops, "residual": config.skip,
    });
    Ok((parameters, arguments))
}

impl Run {
    /// Writes the best epoch's weights as the safetensors of a module with a list `convs`. The metadata's
    /// `model` says in JSON how to build and call those.
    pub fn export_for_pyg(&self, path: &Path) -> Result<()> {
        let (config, checkpoint) = (&self.config, self.trained(&Group::single())?);
        let is_plain = config.task != TaskKind::Graph
            && !checkpoint.names().any(|name| name.contains(".input."));
        if !(is_plain && matches!(config.model, ModelKind::Sage | ModelKind::Gat)) {
            return Err(TrainError::run(
                &self.path,
                "cannot be exported: PyG's names cover --model sage and gat for nodes and links, on features as they are",
            ));
        }
        let (mut tensors, mut layers, is_sage) =
            (Vec::new(), Vec::new(), config.model == ModelKind::Sage);
        for index in 0..config.fanouts.len() {
            let own = |name: &str| checkpoint.tensor(&format!("best.layers.{index}.{name}"));
            let (parameters, arguments) = if is_sage {
                sage(config, own)
            } else {
                gat(config, index + 1 == config.fanouts.len(), own)
            }?;
            for (name, values) in parameters {
                let shape = Vec::from_iter(values.size().into_iter().map(|len| len as usize));
                tensors.push((
                    format!("convs.{index}.{name}"),
                    shape,
                    nhop_torch::read_matrix(&values, <[f32]>::to_vec)?,
                ));
            }
            layers.push(arguments);
        }
        let model = json!({
            "conv": if is_sage { "SAGEConv" } else { "GATConv" },
            "layers": layers,
            "activation": config.activation,
            "add_self_loops_first": is_sage && config.aggregator == Aggregator::Gcn,
        });
        let views = tensors.iter().map(|(name, shape, values)| {
            Ok((name, TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values))?))
        });
        let metadata =
            HashMap::from([("format".into(), "pt".into()), ("model".into(), model.to_string())]);
        let bytes = views
            .collect::<Result<Vec<_>, _>>()
            .and_then(|views| safetensors::serialize(views, Some(metadata)));
        let bytes = bytes.map_err(|error| TrainError::run(path, error))?;
        Ok(atomic::write(path, |file| file.write_all(&bytes))?)
    }
}
