//! Scores of a model's outputs, defined as scikit-learn defines them.

mod baseline;
mod calibration;
mod device;
mod threshold;

use std::collections::BTreeMap;
use std::fmt;
use std::hint::select_unpredictable;

use nhop_graph::{LabelKind, Labels, NodeId};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

pub(crate) use self::baseline::baseline;
pub use self::calibration::Calibration;
pub(crate) use self::calibration::Cases;
pub(crate) use self::device::Answers as DeviceAnswers;
pub(crate) use self::threshold::Cuts;
pub use self::threshold::Threshold;
use crate::{Result, TrainError};

/// A score. Missing labels are left out of all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Metric {
    /// The share of right predictions; with several classes per node, of right yes-or-no answers.
    Accuracy,
    /// F1 over all classes' predictions together.
    MicroF1,
    /// The mean F1 of the classes that occur or are predicted.
    MacroF1,
    /// The area under the ROC curve, with ties counting half. See [`Metric::PrAuc`] for classes.
    RocAuc,
    /// Average precision: of the [`positive`](crate::Config::positive) class if there are two, else the mean over the classes that have
    /// both positives and negatives.
    PrAuc,
    /// The root of the mean squared error.
    Rmse,
    /// The mean absolute error.
    Mae,
    /// For links: the mean of one over each one's rank among its negatives.
    Mrr,
    /// For links: the share that rank within [`hits_k`](crate::Config::hits_k).
    Hits,
    /// For links: the mean share of a source's held-out links that are among its best `hits_k`.
    Recall,
    /// For links: likewise, with each counting one over the logarithm of its rank, as a share of the best possible.
    Ndcg,
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            [
                "accuracy", "micro_f1", "macro_f1", "roc_auc", "pr_auc", "rmse", "mae", "mrr",
                "hits", "recall", "ndcg",
            ][*self as usize],
        )
    }
}

/// The test examples' results in detail. All but the worst errors are empty unless the labels are classes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Breakdown {
    /// For each class, its true positives, false positives and false negatives.
    pub classes: Vec<[usize; 3]>,
    /// With one class for each example: a true class, a predicted one, and how often that is, if ever.
    pub confusion: Vec<[usize; 3]>,
    /// For each tenth of the probabilities, their mean and how often they came true: as predicted, and before calibration.
    #[serde(default)]
    pub reliability: [Vec<[f64; 2]>; 2],
    /// For two classes, the validation score at each [`Threshold`], after its probability.
    #[serde(default)]
    pub thresholds: Vec<[f64; 2]>,
    /// The worst errors, from the worst.
    #[serde(default)]
    pub worst: Vec<Mistake>,
}

/// A test example that a model got wrong.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Mistake {
    /// Its id, or those of its two ends.
    pub example: String,
    /// The truth.
    pub label: String,
    /// The model's answer.
    pub prediction: String,
    /// The probability that was not given to the truth, or the distance from it. Of several outputs, the largest.
    pub error: f64,
}

/// A model's outputs for `nodes`, beside the truth.
struct Answers<'a> {
    labels: &'a Labels,
    nodes: &'a [NodeId],
    outputs: &'a [f32],
}

/// The first of the largest.
pub(crate) fn argmax(row: &[f32]) -> usize {
    let larger = |best: (usize, f32), (index, &value): (usize, &f32)| {
        select_unpredictable(value > best.1, (index, value), best)
    };
    row.iter().enumerate().fold((0, row.first().copied().unwrap_or(0.0)), larger).0
}

impl Answers<'_> {
    fn rows(&self) -> impl Iterator<Item = (&[f32], &[f32])> {
        self.outputs
            .chunks_exact(self.labels.outputs())
            .zip(self.nodes.iter().map(|&node| self.labels.row(node)))
    }

    /// Each output with its column and its known target. Not for one class per node.
    fn entries(&self) -> impl Iterator<Item = (usize, f32, f32)> {
        let all = self.rows().flat_map(|(outputs, targets)| (0..).zip(outputs.iter().zip(targets)));
        all.map(|(column, (&output, &target))| (column, output, target))
            .filter(|entry| !entry.2.is_nan())
    }

    fn breakdown(&self) -> Breakdown {
        let (mut classes, mut cells) = (vec![[0; 3]; self.labels.outputs()], BTreeMap::new());
        let mut count = |class: usize, predicted: bool, actual: bool| match (predicted, actual) {
            (false, false) => {}
            _ => classes[class][usize::from(!actual) + 2 * usize::from(!predicted)] += 1,
        };
        if self.labels.kind() == LabelKind::Class {
            for (predicted, actual) in
                self.rows().map(|(outputs, targets)| (argmax(outputs), targets[0] as usize))
            {
                count(actual, predicted == actual, true);
                count(predicted, predicted != actual, false);
                *cells.entry([actual, predicted]).or_default() += 1;
            }
        } else {
            self.entries()
                .for_each(|(class, output, target)| count(class, output > 0.0, target == 1.0));
        }
        Breakdown {
            classes,
            confusion: cells
                .into_iter()
                .map(|([actual, predicted], count)| [actual, predicted, count])
                .collect(),
            ..Breakdown::default()
        }
    }

    /// For each class: its true positives, and its false positives and negatives together.
    fn confusion(&self) -> Vec<(f64, f64)> {
        self.breakdown()
            .classes
            .into_iter()
            .map(|[right, wrong, missed]| (right as f64, (wrong + missed) as f64))
            .collect()
    }

    /// The mean over classes of `area(positives and negatives at each score, best first)`.
    fn mean_area(&self, positive: Option<usize>, area: fn(&[(f64, f64)]) -> f64) -> Option<f64> {
        let single = self.labels.kind() == LabelKind::Class;
        let log_sum = |outputs: &[f32]| {
            let largest = f64::from(outputs[argmax(outputs)]);
            largest
                + outputs
                    .iter()
                    .map(|&output| (f64::from(output) - largest).exp())
                    .sum::<f64>()
                    .ln()
        };
        let shifts: Vec<_> =
            self.rows().map(|(outputs, _)| if single { log_sum(outputs) } else { 0.0 }).collect();
        let of_class = |class: usize| {
            let scored = self.rows().zip(&shifts).filter_map(|((outputs, targets), shift)| {
                let target =
                    if single { f32::from(targets[0] == class as f32) } else { targets[class] };
                (!target.is_nan()).then_some((f64::from(outputs[class]) - shift, f64::from(target)))
            });
            area_under(scored.collect(), area)
        };
        let classes = positive.map_or(0..self.labels.outputs(), |class| class..class + 1);
        mean(classes.into_par_iter().filter_map(of_class).collect::<Vec<_>>())
    }
}

pub(crate) fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) =
        values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

fn f1((right, wrong): (f64, f64)) -> Option<f64> {
    (right + wrong > 0.0).then(|| 2.0 * right / (2.0 * right + wrong))
}

/// `area(positives and negatives at each score, best first)`, of scores that are each marked 1 or 0;
/// `None` unless there are both.
fn area_under(mut scored: Vec<(f64, f64)>, area: fn(&[(f64, f64)]) -> f64) -> Option<f64> {
    scored.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
    let tally = |tied: &[(f64, f64)]| {
        tied.iter().fold((0.0, 0.0), |sums, &(_, yes)| (sums.0 + yes, sums.1 + 1.0 - yes))
    };
    let levels: Vec<_> = scored.chunk_by(|a, b| a.0 == b.0).map(tally).collect();
    (levels.iter().any(|level| level.0 > 0.0) && levels.iter().any(|level| level.1 > 0.0))
        .then(|| area(&levels))
}

pub(crate) fn breakdown(labels: &Labels, nodes: &[NodeId], outputs: &[f32]) -> Breakdown {
    if labels.kind() == LabelKind::Regression {
        Breakdown::default()
    } else {
        Answers { labels, nodes, outputs }.breakdown()
    }
}

pub(crate) fn roc_auc(scored: Vec<(f64, f64)>) -> Option<f64> {
    area_under(scored, roc_area)
}

/// The ROC-AUC and PR-AUC of marked scores, and their F1 if the best are taken, as many as are marked 1.
pub(crate) fn ranking_scores(scored: Vec<(f64, f64)>) -> Option<[f64; 3]> {
    let break_even = |levels: &[(f64, f64)]| {
        let positives = levels.iter().map(|level| level.0).sum::<f64>();
        let take = |(found, left): (f64, f64), &(yes, no): &(f64, f64)| {
            (found + yes * (left / (yes + no)).clamp(0.0, 1.0), left - yes - no)
        };
        levels.iter().fold((0.0, positives), take).0 / positives
    };
    Some([
        roc_auc(scored.clone())?,
        area_under(scored.clone(), average_precision)?,
        area_under(scored, break_even)?,
    ])
}

fn roc_area(levels: &[(f64, f64)]) -> f64 {
    let step = |(area, above, negatives): (f64, f64, f64), &(yes, no): &(f64, f64)| {
        (area + no * (above + yes / 2.0), above + yes, negatives + no)
    };
    let (area, positives, negatives) = levels.iter().fold((0.0, 0.0, 0.0), step);
    area / (positives * negatives)
}

fn average_precision(levels: &[(f64, f64)]) -> f64 {
    let step = |(area, found, seen): (f64, f64, f64), &(yes, no): &(f64, f64)| {
        (area + yes * (found + yes) / (seen + yes + no), found + yes, seen + yes + no)
    };
    let (area, positives, _) = levels.iter().fold((0.0, 0.0, 0.0), step);
    area / positives
}

impl Metric {
    pub(crate) fn is_error(self) -> bool {
        matches!(self, Self::Rmse | Self::Mae)
    }

    /// Whether it is of each source's list of its best links.
    pub fn is_of_lists(self) -> bool {
        matches!(self, Self::Recall | Self::Ndcg)
    }

    pub(crate) fn is_better(self, score: f64, than: f64) -> bool {
        if self.is_error() { score < than } else { score > than }
    }

    pub(crate) fn check_for_links(self) -> Result<()> {
        match self {
            Self::RocAuc | Self::Mrr | Self::Hits | Self::Recall | Self::Ndcg => Ok(()),
            _ => Err(TrainError::setting(
                "--metric",
                self,
                "roc_auc, mrr, hits, recall or ndcg for links",
            )),
        }
    }

    pub(crate) fn check(self, kind: LabelKind) -> Result<()> {
        if matches!(self, Self::Mrr | Self::Hits) || self.is_of_lists() {
            return Err(TrainError::setting("--metric", self, "another, unless --task is link"));
        }
        match (kind == LabelKind::Regression, self.is_error()) {
            (true, false) => {
                Err(TrainError::setting("--metric", self, "rmse or mae for numeric targets"))
            }
            (false, true) => {
                Err(TrainError::setting("--metric", self, "a score of classes, such as accuracy"))
            }
            _ => Ok(()),
        }
    }

    /// The score of `outputs`, a row for each of `nodes`, which are labelled; `None` if undefined.
    /// An area is of the `positive` class alone, if there is one.
    pub(crate) fn score(
        self,
        (labels, positive): (&Labels, Option<usize>),
        nodes: &[NodeId],
        outputs: &[f32],
    ) -> Option<f64> {
        let answers = Answers { labels, nodes, outputs };
        let errors =
            || answers.entries().map(|(_, output, target)| f64::from(output) - f64::from(target));
        match self {
            Self::Accuracy if labels.kind() == LabelKind::Class => mean(
                answers
                    .rows()
                    .map(|(outputs, targets)| f64::from(argmax(outputs) == targets[0] as usize)),
            ),
            Self::Accuracy => mean(
                answers
                    .entries()
                    .map(|(_, output, target)| f64::from((output > 0.0) == (target == 1.0))),
            ),
            Self::MicroF1 => {
                f1(answers.confusion().into_iter().fold((0.0, 0.0), |a, b| (a.0 + b.0, a.1 + b.1)))
            }
            Self::MacroF1 => mean(answers.confusion().into_iter().filter_map(f1)),
            Self::RocAuc => answers.mean_area(positive, roc_area),
            Self::PrAuc => answers.mean_area(positive, average_precision),
            Self::Rmse => mean(errors().map(|error| error * error)).map(f64::sqrt),
            Self::Mae => mean(errors().map(f64::abs)),
            Self::Mrr | Self::Hits | Self::Recall | Self::Ndcg => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Metric::*;
    use super::*;

    #[track_caller]
    fn check(labels: Labels, outputs: &[f32], expected: &[(Metric, f64)]) {
        for &(metric, value) in expected {
            let judged = (
                &labels,
                (labels.kind() == LabelKind::Class && labels.outputs() == 2).then_some(1),
            );
            let found =
                metric.score(judged, &labels.labelled().collect::<Vec<_>>(), outputs).unwrap();
            assert!((found - value).abs() < 1e-9, "{metric} is {found}");
            assert_eq!(metric.score(judged, &[], &[]), None);
        }
    }

    #[test]
    fn classes() {
        // Predicted 0, 1, 1, 0 for 0, 0, 1, 2.
        let outputs = [2.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 3.0, 0.0, 1.0, 0.0, 0.5];
        let expected = [
            (Accuracy, 0.5),
            (MicroF1, 0.5),
            (MacroF1, (0.5 + 2.0 / 3.0) / 3.0),
            (RocAuc, 2.75 / 3.0),
        ];
        check(Labels::classes([0, 0, 1, 2]).unwrap(), &outputs, &expected);
    }

    #[test]
    fn ties_count_half_and_two_classes_score_the_second() {
        let outputs = [0.0, 3.0, 0.0, 1.0, 0.0, 1.0, 0.0, -1.0];
        check(
            Labels::classes([1, 1, 0, 0]).unwrap(),
            &outputs,
            &[(RocAuc, 0.875), (PrAuc, (1.0 + 2.0 / 3.0) / 2.0)],
        );
    }

    #[test]
    fn several_classes_per_node() {
        let labels =
            Labels::new(LabelKind::MultiLabel, vec![1.0, 0.0, 0.0, f32::NAN, 1.0, 1.0], 2).unwrap();
        let expected = [(Accuracy, 0.6), (MicroF1, 2.0 / 3.0), (MacroF1, 0.75), (RocAuc, 0.75)];
        check(labels, &[2.0, -1.0, 1.0, 9.0, -1.0, 1.0], &expected);
    }

    #[test]
    fn numbers() {
        let labels = Labels::new(LabelKind::Regression, vec![1.0, 2.0], 1).unwrap();
        check(labels, &[2.0, -5.0], &[(Rmse, 5.0), (Mae, 4.0)]);
    }
}
