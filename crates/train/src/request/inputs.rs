//! What the model is given of the nodes of some requests.

use std::collections::BTreeMap;

use nhop_graph::{Amended, Features, NodeId};
use nhop_models::Pass;
use nhop_torch::tch::{Kind, Tensor};

use crate::Result;
use crate::gnn::Gnn;
use crate::infer::features;
use crate::runtime::degree;

/// Some nodes of one request.
pub(super) type Part<'p> = (&'p Amended<'p>, &'p [NodeId]);

fn each<'p>(parts: &'p [Part<'p>]) -> impl Iterator<Item = (&'p Amended<'p>, NodeId)> {
    parts.iter().flat_map(|&(view, nodes)| nodes.iter().map(move |&node| (view, node)))
}

/// `x` with `rows` in those `places`.
pub(super) fn overwrite(gnn: &Gnn, mut x: Tensor, places: &[u32], rows: &Tensor) -> Result<Tensor> {
    if !places.is_empty() {
        let _ = x.f_index_copy_(0, &gnn.worker.indices(places)?, &rows.f_type_as(&x)?)?;
    }
    Ok(x)
}

/// The input that the nodes of `parts` would have if their features were zeros. That of a new node is zeros.
pub(super) fn without_features(gnn: &Gnn, parts: &[Part]) -> Result<Tensor> {
    let stored = (0..).zip(each(parts)).filter(|(_, (view, node))| view.is_stored(*node));
    let (places, nodes): (Vec<u32>, Vec<_>) =
        stored.map(|(place, (_, node))| (place, node)).unzip();
    let zeros = gnn.input.zeros(each(parts).count())?;
    match gnn.input.is_loaded() || nodes.is_empty() {
        true => Ok(zeros),
        false => overwrite(gnn, zeros, &places, &gnn.input.without_features(&gnn.pass, &nodes)?),
    }
}

/// A row for each node of `parts`, in f32 on the computing device.
pub(super) fn of(gnn: &Gnn, parts: &[Part]) -> Result<Tensor> {
    // The nodes whose features a request gives, by type. Any stored node stands in for them at first.
    let (mut given, mut nodes) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (place, (view, node)) in (0u32..).zip(each(parts)) {
        let row = view.new_features(node);
        nodes.push(row.map_or(node, |_| NodeId::default()));
        row.into_iter().for_each(|row| {
            given.entry(view.type_of(node)).or_default().push((place, view, node, row))
        });
    }
    let mut x = features(gnn.worker, (&gnn.input, &gnn.pass), &nodes)?.f_to_kind(Kind::Float)?;
    for (node_type, rows) in given {
        let alone = Vec::from_iter(
            rows.iter().map(|(_, view, node, _)| (*view, std::slice::from_ref(node))),
        );
        let mut new = without_features(gnn, &alone)?;
        if let Some(stored) = gnn.config.features_of(&gnn.worker.data().node_types()[node_type]) {
            let table = Features::from_nonzeros(rows.iter().map(|row| row.3), stored.width())?;
            new = new.f_add(&gnn.input.of_features(&gnn.pass, node_type, &table)?)?;
        }
        x = overwrite(gnn, x, &Vec::from_iter(rows.iter().map(|row| row.0)), &new)?;
    }
    Ok(x)
}

/// The pass for blocks in which the nodes of `parts` go by their places there.
pub(super) fn pass(gnn: &Gnn, parts: &[Part]) -> Result<Pass> {
    if !gnn.model.needs_degrees() {
        return Ok(gnn.pass.clone());
    }
    let degrees = each(parts).map(|(view, node)| {
        degree(&gnn.config, view.in_degree(node)?, || Ok(view.in_edges(node)?.weights))
    });
    let degrees = Tensor::f_from_slice(&degrees.collect::<Result<Vec<_>>>()?)?;
    Ok(gnn.pass.clone().with_degrees(&gnn.worker.upload(degrees)?)?)
}
