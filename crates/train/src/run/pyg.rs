//! A run's weights under the names that PyTorch Geometric's `SAGEConv` and `GATConv` give them.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;

use nhop_dist::Group;
use nhop_graph::atomic;
use nhop_models::Aggregator;
use nhop_sampler::Fanout;
use nhop_torch::tch::Tensor;
use safetensors::tensor::{Dtype, TensorView};
use serde_json::{Map, Value, json};

use super::Checkpoint;
use crate::{Config, ModelKind, Result, Run, TaskKind, TrainError};

/// The most sparse features for which a dense matrix is written.
const MAX_SPARSE: usize = 1 << 20;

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

/// The layer that sparse features of `width` go through first, as a `Linear` without a bias.
fn sparse_input(checkpoint: &Checkpoint, width: usize) -> Result<Tensor> {
    let (rows, columns) =
        (checkpoint.tensor("best.input.0.rows")?, checkpoint.ids("input.0.columns")?);
    let columns = Tensor::f_from_slice(&Vec::from_iter(columns.into_iter().map(i64::from)))?;
    let mut weight =
        Tensor::f_zeros([width as i64, rows.size2()?.1], (rows.kind(), rows.device()))?;
    Ok(weight.f_index_copy_(0, &columns, &rows)?.f_tr()?)
}

/// The scorer's parameters, by the names of a module with the `Linear`s `hidden` and `output`.
fn scorer(checkpoint: &Checkpoint) -> Result<Vec<(String, Tensor)>> {
    let names = [
        ("relations", "relations"),
        ("hidden_weight", "hidden.weight"),
        ("hidden_bias", "hidden.bias"),
        ("weight", "output.weight"),
        ("bias", "output.bias"),
    ];
    let mut parameters = Vec::new();
    for (own, name) in names.map(|(own, name)| (format!("best.scorer.{own}"), name)) {
        if checkpoint.names().any(|other| *other == own) {
            let values = checkpoint.tensor(&own)?;
            parameters.push((
                format!("scorer.{name}"),
                if name.ends_with("weight") { values.f_tr()? } else { values },
            ));
        }
    }
    Ok(parameters)
}

impl Run {
    /// Writes the best epoch's weights as the safetensors of a module with a list `convs`, and if the run has them an
    /// `input` and a `scorer`. The metadata's `model` says in JSON how to build and call those.
    pub fn export_for_pyg(&self, path: &Path) -> Result<()> {
        self.export_for_pyg_with(path, Map::new())
    }

    /// As [`export_for_pyg`](Self::export_for_pyg), with `more` keys in that JSON, such as how features were made.
    pub fn export_for_pyg_with(&self, path: &Path, more: Map<String, Value>) -> Result<()> {
        let (config, checkpoint) = (&self.config, self.trained(&Group::single())?);
        let has_input = checkpoint.names().any(|name| name.contains(".input."));
        let sparse = self
            .data()
            .features()
            .filter(|&width| has_input && config.sparse_input && (1..=MAX_SPARSE).contains(&width));
        let is_plain = config.task != TaskKind::Graph && (!has_input || sparse.is_some());
        if !(is_plain && matches!(config.model, ModelKind::Sage | ModelKind::Gat)) {
            return Err(TrainError::run(
                &self.path,
                "cannot be exported: PyG's names cover --model sage and gat for nodes and links, on features and not on learned rows",
            ));
        }
        let (mut named, mut layers, is_sage) =
            (scorer(&checkpoint)?, Vec::new(), config.model == ModelKind::Sage);
        if let Some(width) = sparse {
            named.push(("input.weight".into(), sparse_input(&checkpoint, width)?));
        }
        for index in 0..config.fanouts.len() {
            let own = |name: &str| checkpoint.tensor(&format!("best.layers.{index}.{name}"));
            let (parameters, arguments) = if is_sage {
                sage(config, own)
            } else {
                gat(config, index + 1 == config.fanouts.len(), own)
            }?;
            named.extend(
                parameters
                    .into_iter()
                    .map(|(name, values)| (format!("convs.{index}.{name}"), values)),
            );
            layers.push(arguments);
        }
        let flat = |(name, values): (String, Tensor)| {
            let shape = Vec::from_iter(values.size().into_iter().map(|len| len as usize));
            Ok((name, shape, nhop_torch::read_matrix(&values, <[f32]>::to_vec)?))
        };
        let tensors = named.into_iter().map(flat).collect::<Result<Vec<_>>>()?;
        let is_link = config.task == TaskKind::Link;
        let mut model = json!({
            "conv": if is_sage { "SAGEConv" } else { "GATConv" },
            "layers": layers,
            "uses_edges": Vec::from_iter(config.fanouts.iter().rev().map(|&fanout| fanout != Fanout::AtMost(0))),
            "activation": config.activation,
            "add_self_loops_first": is_sage && config.aggregator == Aggregator::Gcn,
            "scorer": is_link.then_some(config.score),
            "relations": self.data().relations,
            "labels": self.data().labels.filter(|_| !is_link),
            "outputs": if is_link { &[] } else { self.output_names() },
        });
        more.into_iter().for_each(|(key, value)| model[key] = value);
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
