//! The score of giving every example the same answer.

use nhop_graph::{LabelKind, Labels, NodeId};

use super::{Metric, mean};

/// What is best to answer without looking at an example, going by those of `train`; and its score on `test`.
pub(crate) fn baseline(
    metric: Metric,
    (labels, positive): (&Labels, Option<usize>),
    [train, test]: [&[NodeId]; 2],
) -> Option<(&'static str, f64)> {
    let known = |column: usize| {
        train
            .iter()
            .map(move |&example| labels.row(example)[column])
            .filter(|value| !value.is_nan())
    };
    let means = || {
        (0..labels.columns()).map(|column| mean(known(column).map(f64::from)).unwrap_or(0.0) as f32)
    };
    let median = |column| {
        let mut values = Vec::from_iter(known(column));
        values.sort_unstable_by(f32::total_cmp);
        values.get(values.len() / 2).copied().unwrap_or(0.0)
    };
    let (name, row) = match labels.kind() {
        LabelKind::Class => {
            let mut counts = vec![0.0; labels.outputs()];
            known(0).for_each(|class| counts[class as usize] += 1.0 / train.len() as f64);
            ("the commonest class", counts.into_iter().map(|share| share as f32).collect())
        }
        LabelKind::MultiLabel => {
            ("each class's commoner answer", means().map(|share| share - 0.5).collect())
        }
        _ if metric == Metric::Mae => ("the median", (0..labels.columns()).map(median).collect()),
        _ => ("the mean", Vec::from_iter(means())),
    };
    Some((name, metric.score((labels, positive), test, &row.repeat(test.len()))?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_answer_comes_from_training_and_the_score_from_testing() {
        let nodes = Vec::from_iter((0..7).map(NodeId::new));
        let score = |metric, labels: &Labels| {
            baseline(metric, (labels, None), [&nodes[..3], &nodes[3..]]).unwrap().1
        };
        assert_eq!(score(Metric::Accuracy, &Labels::classes([1, 1, 0, 0, 0, 0, 1]).unwrap()), 0.25);
        let numbers =
            Labels::new(LabelKind::Regression, vec![0.0, 1.0, 8.0, 5.0, 5.0, 5.0, 5.0], 1).unwrap();
        assert_eq!([Metric::Rmse, Metric::Mae].map(|metric| score(metric, &numbers)), [2.0, 4.0]);
    }
}
