//! Which columns matter to a run overall: the mean size of their effects, as `nhop explain` finds those.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use maud::{Markup, html};
use nhop_graph::{Dataset, EdgeRow, Link, NodeId, Question, Request, Split, Subject};
use nhop_train::{Responder, TaskKind, TrainError};
use serde_json::{Value, json};

use crate::answers::{Column, DeviceFlags, Opened};
use crate::html;
use crate::progress::during;

/// The most examples that are explained, and about the most edges that they may read together.
const EXAMPLES: usize = 64;
const EDGES: usize = 1 << 19;
const LISTED: usize = 20;

pub struct Importance {
    examples: usize,
    /// Each one's share, from the largest.
    columns: Vec<(Column, f64)>,
}

/// Questions about evenly spaced validation examples, or failing those training ones; for a run on links, about edges.
fn questions(data: &Dataset, task: TaskKind) -> Result<Vec<Question>> {
    let (graph, spaced) =
        (data.graph(), |count: usize| (0..count).step_by(count.div_ceil(EXAMPLES).max(1)));
    if task == TaskKind::Link && data.history().is_none() {
        let link = |edge: usize| {
            let destination =
                NodeId::new(graph.offsets().partition_point(|&end| end <= edge as u64) as u32 - 1);
            Link {
                source: graph.sources()[edge],
                destination,
                relation: graph.relations().map_or(0, |all| all[edge].into()),
            }
        };
        let links = spaced(graph.edge_count())
            .map(link)
            .filter(|link| (link.relation as usize) < graph.forward_relations());
        return Ok(links.map(|link| Question::Links(vec![link])).collect());
    }
    let [valid, train] = [Split::Valid, Split::Train].map(|split| data.splits().nodes(split));
    let examples = if valid.is_empty() { train } else { valid };
    let about = |number: NodeId| {
        let Some(history) = data.history() else {
            let nodes = data.graph_set().map(|set| set.nodes(number)).transpose()?;
            return Ok(nodes.map_or(Question::Nodes(vec![number]), |nodes| {
                Question::Graphs(vec![nodes.into()])
            }));
        };
        let example = history.example(number)?;
        let mut row = EdgeRow::new(example.link);
        row.time = example.time;
        if let Some(table) =
            history.example_features().filter(|_| history.subject() == Subject::Pair)
        {
            row.features.resize(table.width(), 0.0);
            table.read(number.index(), &mut row.features)?;
        }
        Ok(Question::Examples(vec![row]))
    };
    spaced(examples.len()).map(|at| about(examples[at])).collect()
}

impl Importance {
    /// That of the run in `path`, for which it reads the data; `None` if the model reads no column.
    pub fn of(path: &Path) -> Result<Option<Self>> {
        let opened = Opened::own(path)?;
        let (data, config) = (&opened.data, opened.run.config());
        let of_nodes = config.node_feats
            && !config.one_hot
            && data.node_types().iter().any(|nodes| nodes.features().is_some());
        if !of_nodes && !config.edge_feats {
            return Ok(None);
        }
        let (questions, mut sums, mut examples, mut edges) =
            (questions(data, config.task)?, BTreeMap::<_, f64>::new(), 0, 0);
        let explain = |responder: &Responder| {
            for question in &questions {
                let found = match responder.explain(
                    &Request::new(data).asking(question.clone()),
                    None,
                    0,
                ) {
                    Err(TrainError::Neighborhood { .. }) => continue,
                    found => found?,
                };
                for (column, effect) in opened.columns_of(&found) {
                    *sums.entry(column).or_default() += f64::from(effect.abs());
                }
                (examples, edges) = (examples + 1, edges + found.size);
                if edges > EDGES {
                    break;
                }
            }
            Ok(())
        };
        during("weighing the columns", || {
            opened.respond(
                (&DeviceFlags::default(), Responder::MAX_EDGES),
                Some(&questions),
                explain,
            )
        })?;
        ensure!(
            examples > 0,
            "no example has a neighbourhood of at most {} edges",
            Responder::MAX_EDGES
        );
        let total = sums.values().sum::<f64>().max(f64::MIN_POSITIVE);
        let mut columns =
            Vec::from_iter(sums.into_iter().map(|(column, sum)| (column, sum / total)));
        columns.sort_by(|a, b| b.1.total_cmp(&a.1));
        Ok((!columns.is_empty()).then_some(Self { examples, columns }))
    }

    pub fn json(&self) -> Value {
        let row = |((column, table), share): &(Column, f64)| json!({ "column": column, "table": table, "importance": share });
        self.columns.iter().take(LISTED).map(row).collect()
    }

    pub fn table(&self, run: usize) -> Markup {
        html! {
            p { "Each column's share of all effects, over " (self.examples) " examples." }
            div.plots { table.ranking {
                tr { th { "Column" } th { "Importance" } }
                @for ((column, table), share) in self.columns.iter().take(LISTED) {
                    tr { td { @if let Some(table) = table { (table) ": " } (column) } (html::share(*share, run)) }
                }
                @if self.columns.len() > LISTED { tr { td colspan="2" { "and " (self.columns.len() - LISTED) " that matter less" } } }
            } }
        }
    }
}
