//! How well a logistic regression on embeddings predicts the nodes' classes.

use nhop_graph::{Dataset, Key, LabelKind, Labels, NodeId, Split};
use nhop_models::ops::{self, AdamStep};
use nhop_models::{Epilogue, Pass};
use nhop_torch::tch::{Device, Kind, Tensor};

use super::labels::LabelLoss;
use crate::progress::Observer;
use crate::runtime::share;
use crate::{ClassWeights, Metric, Result};

const STEPS: u64 = 200;
/// The validation nodes choose among these.
const PENALTIES: [f64; 3] = [1e-2, 1e-1, 1e-3];
/// The most nodes that it is fitted to.
const MAX_NODES: usize = 20_000;
/// Bounds on nodes times classes: in a step, and in a split that is scored. And one on its weights.
const MAX_OUTPUTS: usize = 1 << 18;
const MAX_SCORED: usize = 1 << 24;
const MAX_WEIGHTS: usize = 1 << 21;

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
        Metric::MicroF1.score((labels, None), nodes, &told)?,
        Metric::MacroF1.score((labels, None), nodes, &told)?,
    ])
}

/// The test nodes' micro-F1 if each is given the classes that are commonest in training.
pub(super) fn probe_baseline(data: &Dataset) -> Option<f64> {
    let (labels, test) = (data.labels()?, data.splits().nodes(Split::Test));
    let mut counts = vec![0.0; labels.outputs()];
    for row in data.splits().nodes(Split::Train).iter().map(|&node| labels.row(node)) {
        match labels.kind() {
            LabelKind::Class => counts[row[0] as usize] += 1.0,
            _ => counts
                .iter_mut()
                .zip(row)
                .for_each(|(count, &value)| *count += f32::from(value == 1.0)),
        }
    }
    let test = at_most(MAX_SCORED / labels.outputs(), test);
    Some(f1(labels, &test, &counts.repeat(test.len()))?[0])
}

/// `count` or fewer of `nodes`, evenly spaced.
fn at_most(count: usize, nodes: &[NodeId]) -> Vec<NodeId> {
    nodes.iter().copied().step_by(nodes.len().div_ceil(count.max(1)).max(1)).collect()
}

/// Those scores on the validation nodes and on the test nodes; `None` without classes, or with far too many.
pub(crate) fn probe(
    data: &Dataset,
    embeddings: &Tensor,
    watch: Observer,
) -> Result<[Option<[f64; 2]>; 2]> {
    let [train, valid, test] = Split::ALL.map(|split| data.splits().nodes(split));
    let suits = |labels: &&Labels| {
        labels.kind() != LabelKind::Regression
            && labels.outputs() * embeddings.size()[1] as usize <= MAX_WEIGHTS
    };
    let Some(labels) = data.labels().filter(suits).filter(|_| train.len() > 1) else {
        return Ok([None; 2]);
    };
    let [valid, test] = &[valid, test].map(|nodes| at_most(MAX_SCORED / labels.outputs(), nodes));
    let mut train = at_most(MAX_NODES, train);
    let batches = train.len().div_ceil((MAX_OUTPUTS / labels.outputs()).max(1));
    if batches > 1 {
        Key::new(0).shuffle(&mut train);
    }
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
    let (x, pass, label_loss) = (
        inputs(&train)?,
        Pass::inference(),
        LabelLoss::new(labels, &train, &ClassWeights::None, Device::Cpu)?,
    );
    let targets = Tensor::f_from_slice(&Vec::from_iter(
        train.iter().flat_map(|&node| labels.row(node)).copied(),
    ))?
    .f_view([train.len() as i64, -1])?;
    let shape = [x.size()[1], labels.outputs() as i64];

    let mut best = None::<[Option<[f64; 2]>; 2]>;
    let penalties = &PENALTIES[..if valid.is_empty() { 1 } else { PENALTIES.len() }];
    for (round, &penalty) in (0..).zip(penalties) {
        let mut state = Tensor::f_zeros([3, shape[0] * shape[1]], (Kind::Float, Device::Cpu))?;
        for step in 1..=STEPS {
            let weight = state.f_get(0)?.f_view(shape)?.copy().f_set_requires_grad(true)?;
            let part = share(train.len(), step as usize % batches, batches);
            let [x, targets] =
                [&x, &targets].map(|all| all.f_narrow(0, part.start as i64, part.len() as i64));
            let (loss, _) = label_loss.loss_and_hits(
                &ops::dense(&pass, &x?, &weight, None, &Epilogue::none())?,
                &targets?,
            )?;
            if step % 10 == 0 {
                watch(
                    "probing",
                    (round * STEPS + step) as usize,
                    penalties.len() * STEPS as usize,
                )?;
            }
            let step = AdamStep::new(step, 0.02, penalty)
                .scale_gradient(label_loss.weight_and_count(&train[part]).0.recip());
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
