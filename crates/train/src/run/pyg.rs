//! A run's weights under the names that PyTorch Geometric's layers give them.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;

use nhop_dist::Group;
use nhop_graph::atomic;
use nhop_models::ScoreKind;
use nhop_sampler::Fanout;
use nhop_torch::tch::Tensor;
use safetensors::tensor::{Dtype, TensorView};
use serde_json::{Map, Value, json};

use crate::architecture::{Output, REVERSE};
use crate::checkpoint::Checkpoint;
use crate::{Result, Run, TrainError, architecture};

/// The most sparse features for which a dense matrix is written.
const MAX_SPARSE: usize = 1 << 20;

/// For the node type `index`, which has `width` features: the weight of the `Linear` without a bias that they go
/// through first, or without features that of its `Embedding`; `None` if they are used as they are.
fn input(checkpoint: &Checkpoint, index: usize, width: usize) -> Result<Option<Tensor>> {
    let find = |name| {
        let name = format!("best.input.{index}.{name}");
        checkpoint.names().any(|other| *other == name).then(|| checkpoint.tensor(&name)).transpose()
    };
    let rows = match (find("weight")?, find("rows")?) {
        (None, Some(rows)) if width > 0 => rows,
        (weight, rows) => return Ok(weight.map(|weight| weight.f_tr()).transpose()?.or(rows)),
    };
    let columns = checkpoint.ids(&format!("input.{index}.columns"))?;
    let columns = Tensor::f_from_slice(&Vec::from_iter(columns.into_iter().map(i64::from)))?;
    let mut weight =
        Tensor::f_zeros([width as i64, rows.size2()?.1], (rows.kind(), rows.device()))?;
    Ok(Some(weight.f_index_copy_(0, &columns, &rows)?.f_tr()?))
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
    for (stored, name) in names.map(|(stored, name)| (format!("best.scorer.{stored}"), name)) {
        if checkpoint.names().any(|other| *other == stored) {
            let values = checkpoint.tensor(&stored)?;
            parameters.push((
                format!("scorer.{name}"),
                if name.ends_with("weight") { values.f_tr()? } else { values },
            ));
        }
    }
    Ok(parameters)
}

/// The variables of the blocks around the layers, and of what a set of graphs adds, as torch's `Linear` and its norms have them.
fn blocks(checkpoint: &Checkpoint) -> Result<Vec<(String, Tensor)>> {
    let named = |name: &str| {
        let values = checkpoint.tensor(&format!("best.{name}"))?;
        let name = name.replace(".mean", ".running_mean").replace(".variance", ".running_var");
        Ok((name, if values.dim() == 2 { values.f_tr()? } else { values }))
    };
    let names = checkpoint.names().filter_map(|name| name.strip_prefix("best."));
    let parts = ["blocks.", "readouts.", "head.", "virtual_nodes."];
    names.filter(|name| parts.iter().any(|part| name.starts_with(part))).map(named).collect()
}

impl Run {
    /// Writes the best epoch's weights as the safetensors of a module with a list `convs`, and if the run has them an
    /// `input`, `blocks`, a `scorer` and so on. The metadata's `model` says in JSON how to build and call those.
    pub fn export_for_pyg(&self, path: &Path) -> Result<()> {
        self.export_for_pyg_with(path, Map::new())
    }

    /// As [`export_for_pyg`](Self::export_for_pyg), with `more` keys in that JSON, such as how features were made.
    pub fn export_for_pyg_with(&self, path: &Path, more: Map<String, Value>) -> Result<()> {
        let (config, checkpoint) = (&self.config, self.trained(&Group::single())?);
        let (task, types) = (config.built_in_task(), self.data().node_types());
        let refusal =
            |cause: &str| TrainError::run(&self.path, format!("cannot be exported: {cause}"));
        if config.is_timed() {
            return Err(refusal(
                "PyG has no counterpart of the inputs that a run in time makes of the past",
            ));
        }
        if config.label_inputs || config.weighted_messages {
            return Err(refusal(
                "PyG's layers have no counterpart of --label-inputs or --weighted-messages",
            ));
        }
        if config.rows_by_id
            || config.reciprocals
            || config.temperature != 1.0
            || config.score.is_directed()
            || config.score == ScoreKind::Cosine
        {
            return Err(refusal(
                "PyG's layers have no counterpart of this way to score links; `nhop predict RUN --vectors` writes vectors whose dot products are the scores",
            ));
        }
        if types.iter().any(|(_, width)| *width > MAX_SPARSE) {
            return Err(refusal("its sparse features are too wide for a dense matrix"));
        }
        let (mut named, mut layers) = (scorer(&checkpoint)?, Vec::new());
        for (index, (_, width)) in types.iter().enumerate() {
            let name = if types.len() == 1 {
                "input.weight".into()
            } else {
                format!("input.{index}.weight")
            };
            named.extend(input(&checkpoint, index, *width)?.map(|weight| (name, weight)));
        }
        named.extend(blocks(&checkpoint)?);
        let output =
            Output { width: 0, is_per_graph: task.examples(config).are_graphs(), in_time: None };
        let directions = [("convs", String::new()), ("reverse_convs", format!("{REVERSE}."))];
        for (list, place) in &directions[..1 + usize::from(config.both_directions)] {
            for index in 0..config.fanouts.len() {
                let variable =
                    |name: &str| checkpoint.tensor(&format!("best.layers.{index}.{place}{name}"));
                let layer = architecture::of(config.model).to_pyg(
                    config,
                    output.is_of_layer(config, index),
                    &variable,
                )?;
                let mut layer = layer.ok_or_else(|| {
                    refusal("PyG's names cover --model sage, gcn, gat, gatv2, gin and mlp")
                })?;
                named.extend(
                    layer
                        .parameters
                        .drain(..)
                        .map(|(name, values)| (format!("{list}.{index}.{name}"), values)),
                );
                layers.push(layer);
            }
        }
        layers.truncate(config.fanouts.len());
        let flat = |(name, values): (String, Tensor)| {
            let shape = Vec::from_iter(values.size().into_iter().map(|len| len as usize));
            Ok((name, shape, nhop_torch::read_matrix(&values, <[f32]>::to_vec)?))
        };
        let tensors = named.into_iter().map(flat).collect::<Result<Vec<_>>>()?;
        let is_link = task.holds_out_links();
        let mut model = json!({
            "conv": layers[0].class,
            "layers": Vec::from_iter(layers.iter().map(|layer| &layer.arguments)),
            "uses_edges": Vec::from_iter(config.fanouts.iter().rev().map(|&fanout| fanout != Fanout::AtMost(0))),
            "activation": config.activation,
            "norm": config.norm,
            "residual": config.residual,
            "jumping_knowledge": config.jumping_knowledge,
            "add_self_loops_first": layers[0].needs_self_loops,
            "node_types": Vec::from_iter(types.iter().map(|(name, features)| json!({ "name": name, "features": features }))),
            "readout": output.is_per_graph.then_some(config.readout),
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
