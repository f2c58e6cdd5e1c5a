//! The same scores by libtorch's operators, so that outputs on a GPU stay there and only sums come back.

use nhop_graph::{LabelKind, Labels};
use nhop_torch::tch::{Device, Kind, Tensor};

use super::{Metric, f1, mean};
use crate::{Breakdown, Result};

/// Up to this many classes, every pair of them is counted.
const MAX_DENSE_CLASSES: i64 = 1024;
/// The most scores that are sorted at once.
const SORTED_AT_ONCE: i64 = 1 << 24;

/// A model's outputs beside the truth, on one device. Both are f32, with a row for each example.
pub(crate) struct Answers<'a> {
    pub labels: &'a Labels,
    /// The only class that an area is about, if there is one.
    pub positive: Option<usize>,
    pub outputs: Tensor,
    pub targets: Tensor,
}

fn fetch(values: &Tensor) -> Result<Vec<f64>> {
    Ok(Vec::try_from(values.f_to_kind(Kind::Double)?.f_to_device(Device::Cpu)?.f_reshape([-1])?)?)
}

impl Answers<'_> {
    fn is_single(&self) -> bool {
        self.labels.kind() == LabelKind::Class
    }

    fn known(&self) -> Result<Tensor> {
        Ok(self.targets.f_isnan()?.f_logical_not()?)
    }

    /// Each true class, predicted class and how often that is, if ever.
    fn confusion(&self) -> Result<Vec<[usize; 3]>> {
        let classes = self.labels.outputs() as i64;
        let actual = self.targets.f_select(1, 0)?.f_to_kind(Kind::Int64)?;
        let cells = actual.f_mul_scalar(classes)?.f_add(&self.outputs.f_argmax(1, false)?)?;
        let counted = if classes <= MAX_DENSE_CLASSES {
            let mut counts = Tensor::f_zeros([classes * classes], (Kind::Int64, cells.device()))?;
            Vec::from_iter((0..).zip(fetch(&counts.f_index_add_(
                0,
                &cells,
                &cells.f_ones_like()?,
            )?)?))
        } else {
            let sorted = fetch(&cells.f_sort(0, false)?.0)?;
            sorted.chunk_by(f64::eq).map(|same| (same[0] as usize, same.len() as f64)).collect()
        };
        let cell = |(cell, count): (usize, f64)| {
            [cell / classes as usize, cell % classes as usize, count as usize]
        };
        Ok(counted.into_iter().filter(|&(_, count)| count > 0.0).map(cell).collect())
    }

    /// Waits for the GPU.
    pub fn breakdown(&self) -> Result<Breakdown> {
        let mut classes = vec![[0; 3]; self.labels.outputs()];
        if self.labels.kind() == LabelKind::Regression {
            return Ok(Breakdown::default());
        }
        if self.is_single() {
            let confusion = self.confusion()?;
            for &[actual, predicted, count] in &confusion {
                classes[predicted][usize::from(actual != predicted)] += count;
                classes[actual][2] += if actual == predicted { 0 } else { count };
            }
            return Ok(Breakdown { classes, confusion, ..Breakdown::default() });
        }
        let (yes, positive) = (self.outputs.f_gt(0.0)?, self.targets.f_eq(1.0)?);
        let negative = self.known()?.f_logical_xor(&positive)?;
        let cases = [
            yes.f_logical_and(&positive)?,
            yes.f_logical_and(&negative)?,
            yes.f_logical_not()?.f_logical_and(&positive)?,
        ];
        let counts = cases.iter().map(|case| case.f_sum_dim_intlist(0, false, Kind::Int64));
        let counts = fetch(&Tensor::f_stack(&counts.collect::<Result<Vec<_>, _>>()?, 1)?)?;
        classes
            .as_flattened_mut()
            .iter_mut()
            .zip(counts)
            .for_each(|(to, count)| *to = count as usize);
        Ok(Breakdown { classes, ..Breakdown::default() })
    }

    /// The mean of `values` where the target is known.
    fn mean_where_known(&self, values: &Tensor) -> Result<Option<f64>> {
        let known = self.known()?;
        let sum = values
            .f_to_kind(Kind::Double)?
            .f_masked_fill(&known.f_logical_not()?, 0.0)?
            .f_sum(None)?;
        let sums = fetch(&Tensor::f_stack(&[sum, known.f_sum(Kind::Double)?], 0)?)?;
        Ok((sums[1] > 0.0).then(|| sums[0] / sums[1]))
    }

    /// The mean over the classes of the area under the ROC curve, or else of the average precision.
    fn mean_area(&self, is_roc: bool) -> Result<Option<f64>> {
        let (rows, classes) = self.outputs.size2()?;
        let mut scores = self.outputs.f_to_kind(Kind::Double)?;
        if self.is_single() {
            scores = scores.f_log_softmax(1, None)?;
        }
        let (first, classes) =
            self.positive.map_or((0, classes), |class| (class as i64, class as i64 + 1));
        let step = (SORTED_AT_ONCE / rows.max(1)).max(1);
        let mut sums = Vec::new();
        for start in (first..classes).step_by(step as usize) {
            let count = step.min(classes - start);
            let targets = match self.is_single() {
                true => {
                    Tensor::f_arange_start(start, start + count, (Kind::Float, scores.device()))?
                        .f_eq_tensor(&self.targets)?
                        .f_to_kind(Kind::Float)?
                }
                false => self.targets.f_narrow(1, start, count)?,
            };
            // A row for each class, best first.
            let (sorted, order) = scores
                .f_narrow(1, start, count)?
                .f_neg()?
                .f_tr()?
                .f_contiguous()?
                .f_sort(1, false)?;
            let targets = targets.f_tr()?.f_gather(1, &order, false)?;
            let (yes, no) = (targets.f_eq(1.0)?, targets.f_eq(0.0)?);
            let bound =
                |right, side| sorted.f_searchsorted::<Tensor>(&sorted, false, right, side, None);
            let (above, through) = (bound(false, "left")?, bound(true, "right")?);
            // How many of `marks` come before each of `ends`.
            let before = |marks: &Tensor, ends: &Tensor| {
                marks
                    .f_cumsum(1, Kind::Int64)?
                    .f_constant_pad_nd([1, 0])?
                    .f_gather(1, ends, false)?
                    .f_to_kind(Kind::Double)
            };
            let found = before(&yes, &through)?;
            let parts = match is_roc {
                true => found.f_add(&before(&yes, &above)?)?.f_div_scalar(2.0)?.f_mul(&no)?,
                false => found
                    .f_div(&found.f_add(&before(&no, &through)?)?.f_clamp_min(1.0)?)?
                    .f_mul(&yes)?,
            };
            let totals =
                [parts, yes, no].map(|values| values.f_sum_dim_intlist(1, false, Kind::Double));
            sums.push(Tensor::f_stack(&totals.into_iter().collect::<Result<Vec<_>, _>>()?, 1)?);
        }
        let area = |&[sum, positives, negatives]: &[f64; 3]| {
            (positives > 0.0 && negatives > 0.0)
                .then(|| sum / positives / if is_roc { negatives } else { 1.0 })
        };
        Ok(mean(fetch(&Tensor::f_cat(&sums, 0)?)?.as_chunks().0.iter().filter_map(area)))
    }

    /// As [`Metric::score`]. Waits for the GPU.
    pub fn score(&self, metric: Metric) -> Result<Option<f64>> {
        let errors = || self.outputs.f_to_kind(Kind::Double)?.f_sub(&self.targets);
        let counts = || -> Result<_> {
            let pair = |[right, wrong, missed]: [usize; 3]| (right as f64, (wrong + missed) as f64);
            Ok(self.breakdown()?.classes.into_iter().map(pair))
        };
        Ok(match metric {
            Metric::Accuracy if self.is_single() => {
                self.mean_where_known(&self.outputs.f_argmax(1, true)?.f_eq_tensor(&self.targets)?)?
            }
            Metric::Accuracy => self.mean_where_known(
                &self.outputs.f_gt(0.0)?.f_eq_tensor(&self.targets.f_eq(1.0)?)?,
            )?,
            Metric::MicroF1 => f1(counts()?.fold((0.0, 0.0), |a, b| (a.0 + b.0, a.1 + b.1))),
            Metric::MacroF1 => mean(counts()?.filter_map(f1)),
            Metric::RocAuc | Metric::PrAuc => self.mean_area(metric == Metric::RocAuc)?,
            Metric::Rmse => self.mean_where_known(&errors()?.f_square()?)?.map(f64::sqrt),
            Metric::Mae => self.mean_where_known(&errors()?.f_abs()?)?,
            Metric::Mrr | Metric::Hits | Metric::Recall | Metric::Ndcg => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use nhop_graph::Key;

    use super::Metric::*;
    use super::*;

    #[test]
    fn every_score_is_the_hosts_with_ties_and_missing_labels() {
        let draw = |seed, at: usize, bound| Key::new(seed).at(at as u64).below(bound) as f32;
        let marks =
            |bound| {
                Vec::from_iter((0..600).map(|at| {
                    if at % 3 > 0 && at % 7 == 0 { f32::NAN } else { draw(1, at, bound) }
                }))
            };
        let classes = |count: u64| {
            Labels::classes((0..200).map(|at| draw(2, at, count) as i32))
                .unwrap()
                .with_class_count(count as usize)
        };
        let of_classes = &[Accuracy, MicroF1, MacroF1, RocAuc, PrAuc][..];
        for (labels, metrics) in [
            (classes(2), of_classes),
            (classes(5), of_classes),
            (classes(1500), &of_classes[..3]),
            (Labels::new(LabelKind::MultiLabel, marks(2), 3), of_classes),
            (Labels::new(LabelKind::Regression, marks(9), 3), &[Rmse, Mae][..]),
        ] {
            let (labels, flat) =
                (labels.unwrap(), |values: &[f32]| Tensor::from_slice(values).view([200, -1]));
            let nodes = Vec::from_iter(labels.labelled());
            // Rows repeat, so that scores tie exactly.
            let output = |at: usize| draw(3, at % (40 * labels.outputs()), 1 << 16) / 16384.0 - 2.0;
            let outputs = Vec::from_iter((0..200 * labels.outputs()).map(output));
            let targets = Vec::from_iter(nodes.iter().flat_map(|&node| labels.row(node)).copied());
            let positive = (labels.outputs() == 2).then_some(0);
            let answers = Answers {
                labels: &labels,
                positive,
                outputs: flat(&outputs),
                targets: flat(&targets),
            };
            assert_eq!(
                answers.breakdown().unwrap(),
                super::super::breakdown(&labels, &nodes, &outputs)
            );
            for &metric in metrics {
                let (found, expected) = (
                    answers.score(metric).unwrap(),
                    metric.score((&labels, positive), &nodes, &outputs),
                );
                assert!(
                    (found.unwrap() - expected.unwrap()).abs() < 1e-9,
                    "{metric}: {found:?} is not {expected:?}"
                );
            }
        }
    }
}
