//! Making a model's probabilities come true as often as they say, and choosing where a yes begins.

use nhop_graph::{LabelKind, Labels, NodeId};
use nhop_torch::tch::Tensor;
use serde::{Deserialize, Serialize};

use super::argmax;
use super::threshold::Threshold;
use crate::Result;

/// With fewer validation examples, the fit is likelier to harm than to help.
const LEAST_EXAMPLES: usize = 30;
const SCALES: [f64; 2] = [0.05, 20.0];
const NEWTON_STEPS: usize = 30;
const BINS: usize = 10;

/// What was fitted to the validation examples: temperature scaling, and for two classes Platt's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Calibration {
    /// Multiplies the logits.
    pub scale: f64,
    /// Is then added to the second of two classes' logits.
    pub shift: f64,
    /// For two classes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threshold: Option<Threshold>,
}

/// Logits beside the truth. A class of several for an example counts as a case of two, no and yes.
pub(crate) struct Cases {
    width: usize,
    logits: Vec<f32>,
    classes: Vec<usize>,
    is_binary: bool,
}

impl Cases {
    /// From `outputs`, which has a row for each of `examples`; `None` if the labels are numbers.
    pub fn new(labels: &Labels, examples: &[NodeId], outputs: Vec<f32>) -> Option<Self> {
        let targets = examples.iter().flat_map(|&example| labels.row(example));
        let (width, logits, classes) = match labels.kind() {
            LabelKind::Class => {
                (labels.outputs(), outputs, targets.map(|&class| class as usize).collect())
            }
            LabelKind::MultiLabel => {
                let known = outputs.into_iter().zip(targets).filter(|(_, target)| !target.is_nan());
                let (pairs, classes): (Vec<_>, _) =
                    known.map(|(yes, &target)| ([0.0, yes], target as usize)).unzip();
                (2, pairs.into_flattened(), classes)
            }
            _ => return None,
        };
        Some(Self {
            width,
            logits,
            classes,
            is_binary: labels.kind() == LabelKind::Class && width == 2,
        })
    }

    pub fn rows(&self) -> impl Iterator<Item = (&[f32], usize)> {
        self.logits.chunks_exact(self.width).zip(self.classes.iter().copied())
    }

    /// Sets `chances` to the probabilities of `logits`, and returns the logarithm of their denominator.
    fn softmax(logits: &[f32], [scale, shift]: [f64; 2], chances: &mut Vec<f64>) -> f64 {
        chances.clear();
        chances.extend(logits.iter().map(|&logit| scale * f64::from(logit)));
        chances[logits.len() - 1] += shift;
        let largest = chances.iter().copied().fold(f64::MIN, f64::max);
        chances.iter_mut().for_each(|chance| *chance = (*chance - largest).exp());
        let total = chances.iter().sum::<f64>();
        chances.iter_mut().for_each(|chance| *chance /= total);
        largest + total.ln()
    }

    /// The cross-entropy at a scale and a shift, and Newton's step from there. The targets are smoothed as if by two
    /// further cases, so that a validation without a mistake does not end in certainty.
    fn loss_and_step(&self, at: [f64; 2]) -> (f64, [f64; 2]) {
        let (smoothing, last) = (2.0 / (self.classes.len() + 2) as f64, self.width - 1);
        let (mut loss, mut slope, mut curvature, mut chances) =
            (0.0, [0.0; 2], [1e-9, 0.0, 1e-9], Vec::new());
        for (logits, class) in self.rows() {
            let log_total = Self::softmax(logits, at, &mut chances);
            let target = |index| {
                smoothing / self.width as f64 + (1.0 - smoothing) * f64::from(index == class)
            };
            let each = || logits.iter().map(|&logit| f64::from(logit)).enumerate();
            let wanted = each().map(|(index, logit)| target(index) * logit).sum::<f64>();
            let mean = each().map(|(index, logit)| chances[index] * logit).sum::<f64>();
            loss += log_total - at[0] * wanted - at[1] * target(last);
            slope[0] += mean - wanted;
            curvature[0] +=
                each().map(|(index, logit)| chances[index] * (logit - mean).powi(2)).sum::<f64>();
            if self.is_binary {
                slope[1] += chances[last] - target(last);
                curvature[1] += chances[last] * (f64::from(logits[last]) - mean);
                curvature[2] += chances[last] * (1.0 - chances[last]);
            }
        }
        let [of_scale, mixed, of_shift] = curvature;
        let step = (mixed * slope[1] - of_shift * slope[0]) / (of_scale * of_shift - mixed * mixed);
        let step = (at[0] + step).clamp(SCALES[0], SCALES[1]) - at[0];
        (loss, [step, -(slope[1] + mixed * step) / of_shift])
    }

    /// The calibration that suits them best, as yet without a threshold, unless they are too few or all of one class.
    pub fn fit(&self) -> Option<Calibration> {
        let varies = self.classes.iter().any(|&class| class != self.classes[0]);
        if self.classes.len() < LEAST_EXAMPLES
            || !varies
            || !self.logits.iter().all(|logit| logit.is_finite())
        {
            return None;
        }
        let (mut at, (mut loss, mut step)) = ([1.0, 0.0], self.loss_and_step([1.0, 0.0]));
        for _ in 0..NEWTON_STEPS {
            let next = [at[0] + step[0], at[1] + step[1]];
            match self.loss_and_step(next) {
                (lower, further) if lower < loss => (at, loss, step) = (next, lower, further),
                _ => step = step.map(|part| part / 4.0),
            }
            if step.iter().all(|part| part.abs() < 1e-7) {
                break;
            }
        }
        Some(Calibration { scale: at[0], shift: at[1], threshold: None })
    }

    /// Whether each example is of one of two classes.
    pub fn is_binary(&self) -> bool {
        self.is_binary
    }

    /// For each tenth of the probabilities that has any, their mean and how often they came true. They are those of the
    /// class `about` if there are two, and otherwise those of the likeliest.
    pub fn reliability(&self, calibration: Option<&Calibration>, about: usize) -> Vec<[f64; 2]> {
        let at = calibration.map_or([1.0, 0.0], |fitted| [fitted.scale, fitted.shift]);
        let (mut bins, mut chances) = ([[0.0; 3]; BINS], Vec::new());
        for (logits, class) in self.rows() {
            Self::softmax(logits, at, &mut chances);
            let said = if self.width == 2 { about } else { argmax(logits) };
            let [count, chance, came_true] =
                &mut bins[((chances[said] * BINS as f64) as usize).min(BINS - 1)];
            (*count, *chance, *came_true) =
                (*count + 1.0, *chance + chances[said], *came_true + f64::from(said == class));
        }
        let used = bins.into_iter().filter(|bin| bin[0] > 0.0 && bin[1].is_finite());
        used.map(|[count, chance, came_true]| [chance / count, came_true / count]).collect()
    }
}

/// `outputs` with `amount` added to the second of their two columns.
fn raised(outputs: Tensor, amount: f64) -> Result<Tensor> {
    if amount == 0.0 {
        return Ok(outputs);
    }
    Ok(outputs
        .f_add(&Tensor::f_from_slice(&[0.0, amount as f32])?.f_to_device(outputs.device())?)?)
}

impl Calibration {
    /// The logits of the calibrated probabilities, from a model's `outputs`.
    pub(crate) fn logits(&self, outputs: &Tensor) -> Result<Tensor> {
        raised(outputs.f_mul_scalar(self.scale)?, self.shift)
    }

    /// Logits that rank as those do, and whose largest, or whose sign, is the prediction.
    pub(crate) fn deciding(&self, outputs: &Tensor) -> Result<Tensor> {
        match &self.threshold {
            Some(threshold) => raised(outputs.shallow_clone(), -threshold.margin),
            None => self.logits(outputs),
        }
    }
}

#[cfg(test)]
mod tests {
    use nhop_graph::Key;

    use super::*;

    /// Cases whose classes are drawn by their logits after the calibration `truth`.
    fn drawn(width: usize, truth: [f64; 2]) -> Cases {
        let (key, mut chances) = (Key::new(0), Vec::new());
        let logits = Vec::from_iter((0..20_000 * width as u64).map(|at| 12.0 * key.at(at).unit()));
        let class = |(row, logits): (u64, &[f32])| {
            Cases::softmax(logits, truth, &mut chances);
            let mut left = f64::from(Key::new(1).at(row).unit());
            chances.iter().position(|chance| (left -= chance, left < 0.0).1).unwrap_or(0)
        };
        let classes = (0..).zip(logits.chunks(width)).map(class).collect();
        Cases { width, logits, classes, is_binary: width == 2 }
    }

    #[test]
    fn the_true_scale_and_shift_are_found_and_make_probabilities_come_true() {
        for (width, truth) in [(2, [0.3, -1.5]), (2, [2.0, 1.0]), (5, [0.25, 0.0])] {
            let cases = drawn(width, truth);
            let found = cases.fit().unwrap();
            assert!(
                (found.scale / truth[0] - 1.0).abs() < 0.06
                    && (found.shift - truth[1]).abs() < 0.12,
                "{found:?}"
            );
            let gap = |points: Vec<[f64; 2]>| {
                points.iter().map(|point| (point[0] - point[1]).abs()).fold(0.0, f64::max)
            };
            assert!(
                gap(cases.reliability(Some(&found), 1)) < 0.08
                    && gap(cases.reliability(None, 1)) > 0.2
            );
        }
    }

    #[test]
    fn no_mistake_gives_no_certainty_and_few_cases_give_nothing() {
        let cases = |count: usize| Cases {
            width: 2,
            logits: [0.0, -1.0, 0.0, 1.0].repeat(count),
            classes: [0, 1].repeat(count),
            is_binary: true,
        };
        let said = cases(24).reliability(cases(24).fit().as_ref(), 1)[1][0];
        assert!((said - 49.0 / 50.0).abs() < 1e-6, "{said}");
        assert_eq!(cases(14).fit(), None);
    }
}
