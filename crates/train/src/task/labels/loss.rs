//! The loss for each kind of label. A target of NaN, whether missing or padding, adds nothing.

use nhop_graph::{LabelKind, Labels, NodeId};
use nhop_torch::tch::{Device, Kind, Reduction, Tensor};

use crate::{ClassWeights, Result};

#[derive(Debug)]
pub(crate) struct LabelLoss {
    labels: Labels,
    /// For a class, its weight; for several per node, the weight of each one's positives.
    weights: Option<(Vec<f64>, Tensor)>,
    /// Whether numbers go by their absolute error, and not by its square.
    is_absolute: bool,
}

/// Weights under which each class, or each one's positives and negatives, count the same.
fn balanced(labels: &Labels, nodes: &[NodeId]) -> Vec<f64> {
    let (mut positives, mut known) = (vec![0.0; labels.outputs()], vec![0.0; labels.outputs()]);
    for row in nodes.iter().map(|&node| labels.row(node)) {
        if labels.kind() == LabelKind::Class {
            positives[row[0] as usize] += 1.0;
            continue;
        }
        for (class, &value) in row.iter().enumerate().filter(|(_, value)| !value.is_nan()) {
            positives[class] += f64::from(value);
            known[class] += 1.0;
        }
    }
    let weight = |(&count, known): (&f64, f64)| match labels.kind() {
        _ if count == 0.0 || count == known => 1.0,
        LabelKind::Class => nodes.len() as f64 / (labels.outputs() as f64 * count),
        _ => (known - count) / count,
    };
    positives.iter().zip(known).map(weight).collect()
}

impl LabelLoss {
    pub fn new(
        labels: &Labels,
        training_nodes: &[NodeId],
        weights: &ClassWeights,
        device: Device,
    ) -> Result<Self> {
        let weights = match weights {
            ClassWeights::None => None,
            ClassWeights::Balanced => Some(balanced(labels, training_nodes)),
            ClassWeights::Given(weights) => Some(weights.clone()),
        };
        let on_device = |weights: Vec<f64>| -> Result<_> {
            let tensor =
                Tensor::f_from_slice(&weights)?.f_to_kind(Kind::Float)?.f_to_device(device)?;
            Ok((weights, tensor))
        };
        Ok(Self {
            labels: labels.clone(),
            weights: weights.map(on_device).transpose()?,
            is_absolute: false,
        })
    }

    pub fn absolute(self, is_absolute: bool) -> Self {
        Self { is_absolute, ..self }
    }

    /// Whether predictions are right or wrong, so that there is an accuracy.
    pub fn has_hits(&self) -> bool {
        self.labels.kind() != LabelKind::Regression
    }

    /// What the summed loss of `seeds` is divided by, and how many targets they have.
    pub fn weight_and_count(&self, seeds: &[NodeId]) -> (f64, f64) {
        let targets =
            seeds.iter().flat_map(|&seed| self.labels.row(seed)).filter(|value| !value.is_nan());
        let count = targets.clone().count() as f64;
        match &self.weights {
            Some((weights, _)) if self.labels.kind() == LabelKind::Class => {
                (targets.map(|&class| weights[class as usize]).sum(), count)
            }
            _ => (count, count),
        }
    }

    /// The summed loss of `outputs`, and how many of their predictions are right.
    pub fn loss_and_hits(&self, outputs: &Tensor, targets: &Tensor) -> Result<(Tensor, Tensor)> {
        let weights = self.weights.as_ref().map(|(_, tensor)| tensor);
        if self.labels.kind() == LabelKind::Class {
            let classes =
                targets.f_view([-1])?.f_nan_to_num(-1.0, None, None)?.f_to_kind(Kind::Int64)?;
            let loss = outputs.f_cross_entropy_loss(&classes, weights, Reduction::Sum, -1, 0.0)?;
            return Ok((
                loss,
                outputs.f_argmax(1, false)?.f_eq_tensor(&classes)?.f_sum(Kind::Float)?,
            ));
        }
        let (known, filled) =
            (targets.f_isnan()?.f_logical_not()?, targets.f_nan_to_num(0.0, None, None)?);
        let losses = match self.labels.kind() {
            LabelKind::MultiLabel => outputs.f_binary_cross_entropy_with_logits(
                &filled,
                None,
                weights,
                Reduction::None,
            )?,
            _ if self.is_absolute => outputs.f_sub(&filled)?.f_abs()?,
            _ => outputs.f_sub(&filled)?.f_square()?,
        };
        let hits =
            outputs.f_gt(0.0)?.f_to_kind(Kind::Float)?.f_eq_tensor(targets)?.f_sum(Kind::Float)?;
        Ok((losses.f_mul(&known)?.f_sum(Kind::Float)?, hits))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The mean loss and the hits of all-zero outputs, with a row of padding after the nodes.
    fn at_zero(
        kind: LabelKind,
        values: &[f32],
        columns: usize,
        weights: ClassWeights,
    ) -> (f64, f64) {
        let labels = Labels::new(kind, values.into(), columns).unwrap();
        let nodes: Vec<_> = labels.labelled().collect();
        let label_loss = LabelLoss::new(&labels, &nodes, &weights, Device::Cpu).unwrap();
        let targets = Tensor::from_slice(&[values, &vec![f32::NAN; columns]].concat())
            .view([-1, columns as i64]);
        let outputs =
            Tensor::zeros([targets.size()[0], labels.outputs() as i64], (Kind::Float, Device::Cpu));
        let (loss, hits) = label_loss.loss_and_hits(&outputs, &targets).unwrap();
        (
            (loss.double_value(&[]) / label_loss.weight_and_count(&nodes).0 * 1e4).round() / 1e4,
            hits.double_value(&[]),
        )
    }

    #[test]
    fn losses_are_means_over_the_known_targets() {
        let ln_2 = (2f64.ln() * 1e4).round() / 1e4;
        assert_eq!(
            at_zero(LabelKind::Class, &[0.0, 0.0, 1.0], 1, ClassWeights::Given(vec![1.0, 7.0])),
            (ln_2, 2.0)
        );
        assert_eq!(
            at_zero(LabelKind::MultiLabel, &[0.0, 1.0, f32::NAN, 0.0], 2, ClassWeights::None),
            (ln_2, 2.0)
        );
        assert_eq!(
            at_zero(LabelKind::MultiLabel, &[0.0, 0.0, 0.0, 1.0], 1, ClassWeights::Balanced),
            (1.0397, 3.0)
        );
        assert_eq!(
            at_zero(LabelKind::Regression, &[1.0, f32::NAN, -3.0], 1, ClassWeights::None).0,
            5.0
        );
    }

    #[test]
    fn balanced_classes_weigh_the_same_in_total() {
        let labels = Labels::classes([0, 0, 0, 1]).unwrap();
        assert_eq!(balanced(&labels, &labels.labelled().collect::<Vec<_>>()), [4.0 / 6.0, 2.0]);
    }
}
