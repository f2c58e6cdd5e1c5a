//! `nhop predict` for a run in time: the data's own examples, or those of a table.

use std::path::Path;

use anyhow::{Context, Result};
use nhop_formats::{Columns, NewExamples, example_times};
use nhop_graph::{Dataset, History, NodeId, NodeType, Subject, Texts};
use nhop_train::TaskKind;
use serde::{Deserialize, Serialize};

use crate::output::tell;
use crate::source::Source;

/// The examples to score, and what their rows of output start with.
#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub numbers: Vec<u32>,
    ids: Vec<String>,
    /// If they are pairs.
    targets: Option<Vec<String>>,
    times: Option<Vec<String>>,
}

/// `data` with the rows of `table` as its examples, for a run of `task`; and the ids in those rows.
pub fn read(
    table: &Path,
    task: TaskKind,
    data: Dataset,
    source: &Source,
) -> Result<(Dataset, Vec<String>)> {
    let subject = if task == TaskKind::Node { Subject::Node } else { Subject::Pair };
    let examples =
        NewExamples::read(table, subject, data, &source.notes().cloned().unwrap_or_default())?;
    examples.warnings().iter().for_each(tell);
    Ok(examples.into_parts())
}

impl Listing {
    /// The `chosen` examples of `data`, or all. They go by the `written` ids, if a table has just given them.
    pub fn new(
        data: &Dataset,
        chosen: Option<Vec<NodeId>>,
        written: Option<Vec<String>>,
    ) -> Result<Self> {
        let history = data.history().context("the data has no times")?;
        let chosen = chosen
            .unwrap_or_else(|| (0..history.example_count() as u32).map(NodeId::new).collect());
        let ends = if history.subject() == Subject::Pair { 2 } else { 1 };
        let id = |number: NodeId, end: usize| -> Result<String> {
            let link = history.example(number)?.link;
            Ok(match (&written, [link.source, link.destination][end]) {
                (Some(all), _) => all[ends * number.index() + end].clone(),
                (_, History::UNKNOWN) => String::new(),
                (_, node) => data.node_types()[data.type_of(node)].id(node)?.into(),
            })
        };
        let column = |end| chosen.iter().map(|&number| id(number, end)).collect::<Result<Vec<_>>>();
        Ok(Self {
            numbers: chosen.iter().map(|number| number.get()).collect(),
            ids: column(0)?,
            targets: (ends == 2).then(|| column(1)).transpose()?,
            times: example_times(history, &chosen),
        })
    }

    /// The rows as if they were a type of node, which gives their column `id`; and the columns that follow that.
    pub fn into_columns(self) -> Result<(NodeType, Vec<Columns>)> {
        let rows = NodeType::new("example", self.ids.len()).with_ids(Texts::from_iter(self.ids))?;
        let further = [("target", self.targets), ("time", self.times)].into_iter();
        Ok((
            rows,
            further.filter_map(|(name, texts)| Some(Columns::one(name).texts(texts?))).collect(),
        ))
    }
}
