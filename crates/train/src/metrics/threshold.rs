//! Where a run of two classes divides them.

use serde::{Deserialize, Serialize};

use super::{Metric, f1};

/// The curve of the score by threshold has a point for each of these parts of the probability.
const CURVE_PARTS: usize = 50;

/// Chosen on the validation examples.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Threshold {
    /// The class that is predicted above it.
    pub class: String,
    /// It, as the calibrated probability of that class.
    pub probability: f64,
    /// The same, as the second logit less the first, before calibration.
    pub margin: f64,
    /// The score that chose it: `accuracy`, `macro_f1`, or `f1` of that class.
    pub objective: String,
}

/// The cases in the order of their margins.
pub(crate) struct Cuts {
    margins: Vec<f64>,
    /// How many of the first so many are of the second class.
    seconds: Vec<f64>,
    metric: Metric,
    positive: usize,
}

impl Cuts {
    /// Of `cases`, each two logits and a class, for a run that is judged by `metric`, about the class `positive`.
    pub fn new<'a>(
        cases: impl Iterator<Item = (&'a [f32], usize)>,
        metric: Metric,
        positive: usize,
    ) -> Self {
        let mut all =
            Vec::from_iter(cases.map(|(logits, class)| (f64::from(logits[1] - logits[0]), class)));
        all.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let mut seconds = vec![0.0];
        all.iter().for_each(|case| seconds.push(seconds[seconds.len() - 1] + case.1 as f64));
        Self { margins: all.into_iter().map(|case| case.0).collect(), seconds, metric, positive }
    }

    fn objective(&self) -> &'static str {
        match self.metric {
            Metric::Accuracy | Metric::MicroF1 => "accuracy",
            Metric::MacroF1 => "macro_f1",
            _ => "f1",
        }
    }

    fn below(&self, margin: f64) -> usize {
        self.margins.partition_point(|&other| other <= margin)
    }

    /// The objective, if the first `below` cases are given the first class.
    fn score(&self, below: usize) -> f64 {
        let count = self.margins.len();
        let right = [below as f64 - self.seconds[below], self.seconds[count] - self.seconds[below]];
        let of_class =
            right.map(|own| f1((own, count as f64 - right[0] - right[1])).unwrap_or(0.0));
        match self.metric {
            Metric::Accuracy | Metric::MicroF1 => (right[0] + right[1]) / count as f64,
            Metric::MacroF1 => (of_class[0] + of_class[1]) / 2.0,
            _ => of_class[self.positive],
        }
    }

    /// The margin with the best score, and of those the nearest to the model's own, which is zero. For accuracy that
    /// one stays if the classes `are_weighted`, or if the best gains no more than chance would (McNemar's test).
    fn best(&self, are_weighted: bool) -> f64 {
        let between = self
            .margins
            .windows(2)
            .filter(|pair| pair[0] < pair[1])
            .map(|pair| (pair[0] + pair[1]) / 2.0);
        let scored = between
            .chain([0.0])
            .map(|margin| (self.score(self.below(margin)), -margin.abs(), margin));
        let (score, _, best) =
            scored.reduce(|a, b| if (b.0, b.1) > (a.0, a.1) { b } else { a }).unwrap_or_default();
        let gained = (score - self.score(self.below(0.0))) * self.margins.len() as f64;
        let is_by_chance =
            gained <= 2.0 * (self.below(best).abs_diff(self.below(0.0)) as f64).sqrt();
        if self.objective() == "accuracy" && (are_weighted || is_by_chance) { 0.0 } else { best }
    }

    /// The logit of the positive class, over that of the second.
    fn sign(&self) -> f64 {
        if self.positive == 1 { 1.0 } else { -1.0 }
    }

    /// The threshold under a calibration's `scale` and `shift`. `class` is the positive one's name.
    pub fn choose(&self, [scale, shift]: [f64; 2], class: String, are_weighted: bool) -> Threshold {
        let margin = self.best(are_weighted);
        let logit = self.sign() * (scale * margin + shift);
        Threshold {
            class,
            probability: 1.0 / (1.0 + (-logit).exp()),
            margin,
            objective: self.objective().into(),
        }
    }

    /// The objective at evenly spaced thresholds, each after its probability.
    pub fn curve(&self, [scale, shift]: [f64; 2]) -> Vec<[f64; 2]> {
        let point = |part: usize| {
            let chance = part as f64 / CURVE_PARTS as f64;
            let margin = (self.sign() * (chance / (1.0 - chance)).ln() - shift) / scale;
            [chance, self.score(self.below(margin))]
        };
        (1..CURVE_PARTS).map(point).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The margin that is chosen for cases at -1, -2 and so on, of which the first `missed` are of the second class.
    fn chosen(metric: Metric, missed: usize, are_weighted: bool) -> f64 {
        let logits = Vec::from_iter((0..40).map(|case| [0.0, -1.0 - case as f32]));
        let cases = logits.iter().enumerate().map(|(case, row)| (&row[..], (case < missed).into()));
        Cuts::new(cases, metric, 1).best(are_weighted)
    }

    #[test]
    fn it_moves_to_the_best_score_but_for_accuracy_only_on_evidence() {
        assert_eq!(
            [Metric::PrAuc, Metric::MacroF1].map(|metric| chosen(metric, 3, true)),
            [-3.5; 2]
        );
        assert_eq!([3, 9].map(|missed| chosen(Metric::Accuracy, missed, false)), [0.0, -9.5]);
        assert_eq!(chosen(Metric::Accuracy, 9, true), 0.0);
    }
}
