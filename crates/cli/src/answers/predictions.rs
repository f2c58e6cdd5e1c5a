//! Answers as rows, keyed by the columns of `nhop predict`.

use anyhow::{Result, bail};
use nhop_formats::{Asked, Columns, json_number};
use nhop_graph::LabelKind;
use nhop_train::{Answer, Predictions, Run, TaskKind};
use serde_json::{Map, Value};

use super::Opened;

/// The columns of what `run` has predicted, and of the probabilities.
pub fn columns(run: &Run, predictions: &Predictions) -> [Columns; 2] {
    let (outputs, names) = (predictions.outputs().size()[1] as usize, run.output_names());
    let named = |prefix| match names {
        [] => Columns::several(prefix, 0..outputs),
        _ => Columns::several(prefix, names),
    };
    let each = match (outputs, run.config().task) {
        (1, TaskKind::Link) => Columns::one("score"),
        (1, _) => Columns::one("prediction"),
        _ => named("prediction"),
    };
    match predictions.kind() {
        LabelKind::Class => [Columns::one("prediction").classes(names), named("probability")],
        LabelKind::MultiLabel => [each.whole(), named("probability")],
        _ => [each, Columns::several("probability", 0..0)],
    }
}

impl Opened {
    /// The rows of `answer`, which is about `subjects` of `asked`.
    pub fn rows(
        &self,
        asked: &Asked,
        subjects: &[Map<String, Value>],
        answer: &Answer,
    ) -> Result<Vec<Map<String, Value>>> {
        let mut rows = subjects.to_vec();
        match answer {
            Answer::Predictions(predictions) => {
                let (columns, (predicted, probabilities)) =
                    (columns(&self.run, predictions), predictions.rows(0, rows.len())?);
                for (at, row) in rows.iter_mut().enumerate() {
                    row.extend(
                        columns[0]
                            .cells(&predicted, at)
                            .chain(columns[1].cells(&probabilities, at)),
                    );
                }
            }
            Answer::Scores(scores) => {
                rows.iter_mut()
                    .zip(scores)
                    .for_each(|(row, &score)| row.extend([("score".into(), json_number(score))]));
            }
            Answer::Lists(lists) => {
                let links = subjects
                    .iter()
                    .zip(lists)
                    .flat_map(|(subject, list)| list.iter().map(move |link| (subject, link)));
                let row = |(subject, &(node, score)): (&Map<_, _>, _)| {
                    let (mut row, (target, _)) =
                        (subject.clone(), self.reader.node_name(asked, node)?);
                    row.extend([
                        ("target".into(), target.into()),
                        ("score".into(), json_number(score)),
                    ]);
                    Ok(row)
                };
                return links.map(row).collect();
            }
            _ => bail!("this kind of answer has no rows"),
        }
        Ok(rows)
    }
}
