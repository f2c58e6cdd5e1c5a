//! How well a logistic regression on embeddings predicts the nodes' classes.

use nhop_graph::{Dataset, LabelKind, Split};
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

/// The validation and test accuracy, or with several classes per node the micro-F1; `None` without such labels.
pub(crate) fn probe(data: &Dataset, embeddings: &Tensor) -> Result<[Option<f64>; 2]> {
    let [train, valid, test] = Split::ALL.map(|split| data.splits().nodes(split));
    let Some(labels) =
        data.labels().filter(|labels| labels.kind() != LabelKind::Regression && train.len() > 1)
    else {
        return Ok([None; 2]);
    };
    let train = Vec::from_iter(train.iter().copied().step_by(train.len().div_ceil(MAX_NODES)));
    let rows = |nodes: &[nhop_graph::NodeId]| {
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
    let (shape, metric) = (
        [x.size()[1], labels.outputs() as i64],
        if labels.kind() == LabelKind::Class { Metric::Accuracy } else { Metric::MicroF1 },
    );

    let mut best = None::<[Option<f64>; 2]>;
    for penalty in PENALTIES {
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
            Ok(nhop_torch::read_matrix(&outputs, |outputs| metric.score(labels, nodes, outputs))?)
        };
        let scores = [score(valid)?, score(test)?];
        best = best.filter(|best| best[0] >= scores[0]).or(Some(scores));
    }
    Ok(best.unwrap_or_default())
}
