//! Explanations under the user's own ids and column names.

use std::collections::BTreeMap;

use anyhow::Result;
use nhop_formats::{Asked, json_number};
use nhop_graph::{History, LabelKind, Link, NodeId, Question};
use nhop_train::{Answer, Explanation, Feature, Responder, TaskKind};
use serde_json::{Map, Value, json};

use super::Opened;
use crate::Usage;

/// What is to be told of each prediction.
pub struct Wishes {
    /// The number of edges, and of columns.
    pub top: usize,
    /// The class or the output to explain, unless it is the one predicted.
    pub class: Option<String>,
}

impl Wishes {
    pub const TOP: usize = 10;
}

pub struct Explained {
    /// The nodes that it is about.
    pub nodes: Vec<NodeId>,
    pub found: Explanation,
    /// As `explanations` lists it.
    pub json: Value,
}

/// A column's name, and in typed data that of its table.
pub type Column = (String, Option<String>);

/// An object for each of the first `top` of `all`, with its effect, and the share that this has of all in size.
fn ranked<T>(
    all: &[(T, f32)],
    top: usize,
    name: impl Fn(&T) -> Result<Map<String, Value>>,
) -> Result<Vec<Value>> {
    let total = all.iter().map(|one| one.1.abs()).sum::<f32>().max(f32::MIN_POSITIVE);
    let row = |(item, effect): &(T, f32)| {
        let mut row = name(item)?;
        row.extend([
            ("importance".into(), json_number(effect.abs() / total)),
            ("effect".into(), json_number(*effect)),
        ]);
        Ok(row.into())
    };
    all.iter().take(top).map(row).collect()
}

impl Opened {
    /// The effect of each column, from the largest.
    pub fn columns_of(&self, found: &Explanation) -> Vec<(Column, f32)> {
        let (types, mut sums) = (self.data.node_types(), BTreeMap::<_, f32>::new());
        for &(feature, effect) in &found.features {
            let column = match feature {
                Feature::OfNodes(node_type, at) => (
                    self.reader.column(Some(node_type), at as usize),
                    (types.len() > 1).then(|| types[node_type].name().into()),
                ),
                Feature::OfEdges(at) => {
                    (self.reader.column(None, at as usize), Some("edges".into()))
                }
                _ => continue,
            };
            *sums.entry(column).or_default() += effect;
        }
        let mut columns = Vec::from_iter(sums);
        columns.sort_by(|a, b| b.1.abs().total_cmp(&a.1.abs()));
        columns
    }

    fn output_called(&self, name: &str) -> Result<usize, Usage> {
        let names = self.run.output_names();
        let found = names
            .iter()
            .position(|known| known == name)
            .or(name.parse().ok().filter(|_| names.is_empty()));
        found.ok_or_else(|| {
            let some = names.iter().take(20).map(|name| format!("`{name}`"));
            Usage(format!(
                "the run has no such class to explain, only {}",
                Vec::from_iter(some).join(", ")
            ))
        })
    }

    /// What the score is, in words.
    fn quantity(&self, found: &Explanation) -> String {
        let name = self.run.output_names().get(found.output).cloned();
        match &found.answer {
            _ if self.run.config().task == TaskKind::Link => "the link's score".into(),
            Answer::Predictions(predictions) if predictions.kind() != LabelKind::Regression => {
                format!("the log-odds of {}", name.unwrap_or(found.output.to_string()))
            }
            _ => name.unwrap_or("the prediction".into()),
        }
    }

    /// Explains thing number `index` of `asked`. For a list of links, that is its best.
    pub fn explain(
        &self,
        responder: &Responder,
        (asked, index): (&Asked, usize),
        wishes: &Wishes,
    ) -> Result<Explained> {
        let (mut question, mut subject) =
            (asked.request().question().about(index), asked.subjects()[index].clone());
        if let &Question::BestLinks { ref sources, relation, .. } = &question {
            let answer = responder
                .answer(&[asked.request().clone().asking(question.clone())])
                .swap_remove(0)?;
            let best = if let Answer::Lists(lists) = &answer { lists[0].first() } else { None };
            let Some(&(destination, _)) = best.filter(|_| sources[0] != History::UNKNOWN) else {
                return Err(Usage(format!(
                    "{} has no link of the model's to explain; ask about a pair",
                    subject["id"]
                ))
                .into());
            };
            subject.insert("target".into(), self.reader.node_name(asked, destination)?.0.into());
            question = Question::Links(vec![Link { source: sources[0], destination, relation }]);
        }
        let (nodes, output) = (
            question.nodes(),
            wishes.class.as_deref().map(|name| self.output_called(name)).transpose()?,
        );
        let found =
            responder.explain(&asked.request().clone().asking(question), output, wishes.top)?;
        let mut json = Value::from(self.rows(asked, &[subject], &found.answer)?.swap_remove(0));
        json["explained"] =
            json!({ "quantity": self.quantity(&found), "value": json_number(found.score) });
        json["edges"] =
            ranked(&found.edges, wishes.top, |&edge| Ok(self.reader.edge_name(asked, edge)?))?
                .into();
        let column = |(name, table): &Column| {
            let table = table.iter().map(|table| ("table".into(), table.clone().into()));
            Ok([("column".into(), name.clone().into())].into_iter().chain(table).collect())
        };
        json["features"] = ranked(&self.columns_of(&found), wishes.top, column)?.into();
        json["fidelity"] = (found.fidelity)
            .map(|one| json!({ "edges": one.edges, "top": json_number(one.top), "random": json_number(one.random) }))
            .into();
        json["neighborhood"] = json!({ "edges": found.edges.len(), "hops": found.hops, "layers": self.run.config().fanouts.len() });
        Ok(Explained { nodes, found, json })
    }
}
