//! How well a logistic regression on embeddings predicts the nodes' classes.

use nhop_graph::{Dataset, LabelKind, Labels, NodeId, Split};
use nhop_models::ops::{self, AdamStep};
use nhop_models::{Finish, Pass};
use nhop_torch::tch::{Device, Kind, Tensor};

use crate::objective::Objective;
use crate::{ClassWeights, Metric, Result};

const STEPS: u64 = 200;
/// The validation nodes choose among these.
const PENALTIES: [f64; 3] = [1e-2, 1e-1, 1e-3];
/// The most nodes that it is fitted to.
const MAX_NODES: usize = 20_000;

/// The micro- and macro-F1 of `outputs`, if each of `nodes` is given its best classes, as many as it has.
fn f1(labels: &Labels, nodes: &[NodeId], outputs: &[f32]) -> Option<[f64; 2]> {
    let mut told = outputs.to_vec();
    for (&node, row) in nodes
        .iter()
        .zip(told.chunks_mut(labels.outputs()))
        .filter(|_| labels.kind() == LabelKind::MultiLabel)
    {
        let mut order = Vec::from_iter(0..row.len());
        order.sort_by(|&a, &b| row[b].total_cmp(&row[a]));
        let count = labels.row(node).iter().filter(|&&label| label == 1.0).count();
        order
            .into_iter()
            .enumerate()
            .for_each(|(rank, class)| row[class] = if rank < count { 1.0 } else { -1.0 });
    }
    Some([
        Metric::MicroF1.score(labels, nodes, &told)?,
        Metric::MacroF1.score(labels, nodes, &told)?,
    ])
}

/// Those scores on the validation nodes and on the test nodes; `None` without classes.
pub(crate) fn probe(data: &Dataset, embeddings: &Tensor) -> Result<[Option<[f64; 2]>; 2]> {
    let [train, valid, test] = Split::ALL.map(|split| data.splits().nodes(split));
    let Some(labels) =
        data.labels().filter(|labels| labels.kind() != LabelKind::Regression && train.len() > 1)
    else {
        return Ok([None; 2]);
    };
    let train = Vec::from_iter(train.iter().copied().step_by(train.len().div_ceil(MAX_NODES)));
    let rows = |nodes: &[NodeId]| {
        embeddings.f_index_select(
            0,
            &Tensor::f_from_slice(&Vec::from_iter(nodes.iter().map(|node| i64::from(node.get()))))?,
        )
    };
    let (spread, mean) = rows(&train)?.f_std_mean_dim(0, false, false)?;
    // Standardised, and with a column of ones for the bias.
    let inputs = |nodes| {
        rows(nodes)?.f_sub(&mean)?.f_div(&spread.f_clamp_min(1e-6)?)?.f_pad([0, 1], "constant", 1.0)
    };
    let (x, pass, objective) = (
        inputs(&train)?,
        Pass::inference(),
        Objective::new(labels, &train, &ClassWeights::None, Device::Cpu)?,
    );
    let targets = Tensor::f_from_slice(&Vec::from_iter(
        train.iter().flat_map(|&node| labels.row(node)).copied(),
    ))?
    .f_view([train.len() as i64, -1])?;
    let shape = [x.size()[1], labels.outputs() as i64];

    let mut best = None::<[Option<[f64; 2]>; 2]>;
    for &penalty in &PENALTIES[..if valid.is_empty() { 1 } else { PENALTIES.len() }] {
        let mut state = Tensor::f_zeros([3, shape[0] * shape[1]], (Kind::Float, Device::Cpu))?;
        for step in 1..=STEPS {
            let weight = state.f_get(0)?.f_view(shape)?.copy().f_set_requires_grad(true)?;
            let (loss, _) = objective
                .loss_and_hits(&ops::dense(&pass, &x, &weight, None, &Finish::none())?, &targets)?;
            let step = AdamStep::new(step, 0.02, penalty)
                .scale_gradient(objective.weight_and_count(&train).0.recip());
            for gradient in nhop_torch::gradients(&loss, &[&weight])?.into_iter().flatten() {
                ops::adam(&pass, &mut state, &gradient.f_reshape([-1])?, step)?;
            }
        }
        let score = |nodes| -> Result<_> {
            let outputs = inputs(nodes)?.f_mm(&state.f_get(0)?.f_view(shape)?)?;
            Ok(nhop_torch::read_matrix(&outputs, |outputs| f1(labels, nodes, outputs))?)
        };
        let scores = [score(valid)?, score(test)?];
        best = best.filter(|best| best[0] >= scores[0]).or(Some(scores));
    }
    Ok(best.unwrap_or_default())
}
