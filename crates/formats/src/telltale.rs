//! Finding a column that gives the label away by itself.
//!
//! The examples are put in the order of the column's values. Where it tells nothing, the label then changes from one
//! to the next as often as in a random order. Where it tells all, the label changes only a few times.

use std::collections::BTreeMap;

use nhop_graph::{Dataset, GraphError, Key, LabelKind, Labels, NodeId};
use rayon::prelude::*;

use crate::Notes;
use crate::encoder::{Encoder, TypeEncoding};

/// The most examples and, of several labels for each, the most labels that are looked at.
const EXAMPLES: usize = 2000;
const LABELS: usize = 16;
/// A column is a telltale if it leaves this share of the changes that chance would give.
const FEW: f64 = 0.03;
/// With fewer changes than this in a random order, chance alone could do that.
const ENOUGH: f64 = 12.0;

/// One label of the examples, which are in a random order.
struct Target {
    values: Vec<f32>,
    is_number: bool,
}

impl Target {
    /// How much the label changes along the examples `order`.
    fn changes(&self, order: impl Iterator<Item = usize>) -> f64 {
        let values =
            Vec::from_iter(order.map(|at| self.values[at]).filter(|value| !value.is_nan()));
        let change = |pair: &[f32]| match self.is_number {
            true => f64::from(pair[0] - pair[1]).abs(),
            false => f64::from(pair[0] != pair[1]),
        };
        values.windows(2).map(change).sum()
    }

    /// The fewest changes of any order, and how many more a telltale leaves; `None` if the examples are too few.
    fn limit(&self) -> Option<[f64; 2]> {
        let mut sorted = Vec::from_iter(0..self.values.len());
        sorted.sort_by(|&a, &b| self.values[a].total_cmp(&self.values[b]));
        let (least, usual) = (self.changes(sorted.into_iter()), self.changes(0..self.values.len()));
        let unit = if self.is_number { least / 2.0 } else { 1.0 };
        (usual - least > ENOUGH * unit && usual > 2.0 * least)
            .then_some([least, FEW * (usual - least)])
    }
}

fn targets(labels: &Labels, examples: &[NodeId]) -> Vec<(Target, [f64; 2])> {
    let target = |column: usize| {
        let values = examples.iter().map(|&example| labels.row(example)[column]).collect();
        let target = Target { values, is_number: labels.kind() == LabelKind::Regression };
        target.limit().map(|limit| (target, limit))
    };
    (0..labels.columns().min(LABELS)).filter_map(target).collect()
}

impl Notes {
    /// The columns of `data`, whose notes these are, each of which nearly fixes a label. Features that came as an
    /// array go by their number. In a set of graphs, each graph's first node stands for it.
    pub fn telltale_columns(&self, data: &Dataset) -> Result<Vec<String>, GraphError> {
        let labelled = data.labelled_type();
        let of_edges = data.history().filter(|history| history.examples_are_events());
        let table = of_edges.map_or(labelled.features(), |history| history.events().features());
        let Some((labels, table)) = data.labels().zip(table) else {
            return Ok(Vec::new());
        };
        let step = labels.labelled().count().div_ceil(EXAMPLES).max(1);
        let mut examples = Vec::from_iter(labels.labelled().step_by(step));
        Key::new(0).shuffle(&mut examples);
        let encoded = self.encoding.as_ref().and_then(|all| match of_edges {
            Some(_) => {
                Some(TypeEncoding { tables: [all.edges.clone(), Vec::new()], ..Default::default() })
            }
            None => all.types.iter().find(|other| other.name == labelled.name()).cloned(),
        });
        let spans = Vec::from_iter(encoded.iter().flat_map(|encoding| encoding.spans()));
        let rows = of_edges.map_or(labelled.range(), |history| 0..history.example_count());
        let span_of = |at: usize| spans.get(spans.partition_point(|span| span.2.end <= at));
        // By the column's first feature: the examples in which it is not zero, and its value there.
        let mut columns = BTreeMap::<usize, Vec<(usize, f32)>>::new();
        for (position, &example) in examples.iter().enumerate() {
            let node = match (data.graph_set(), data.history().filter(|_| of_edges.is_none())) {
                (Some(set), _) => set.nodes(example)?.first().copied(),
                (_, Some(history)) => Some(history.example(example)?.link.source),
                _ => Some(example),
            };
            let Some(node) = node.filter(|node| rows.contains(&node.index())) else {
                continue;
            };
            table.for_nonzeros(node.index() - rows.start, |at, value| {
                let (first, value) = match span_of(at as usize) {
                    Some((_, Encoder::Categories { is_list: false, .. }, span)) => {
                        (span.start, at as f32 + 1.0)
                    }
                    _ => (at as usize, value),
                };
                columns.entry(first).or_default().push((position, value));
            })?;
        }
        let targets = targets(labels, &examples);
        let tells = |(_, entries): &(usize, Vec<(usize, f32)>)| {
            let mut keys = vec![0.0; examples.len()];
            entries.iter().for_each(|&(position, value)| keys[position] = value);
            let mut order = Vec::from_iter(0..keys.len());
            order.sort_by(|&a, &b| keys[a].total_cmp(&keys[b]));
            let runs = Vec::from_iter(order.chunk_by(|&a, &b| keys[a] == keys[b]));
            // Codes have no order, so only changes among equal values count, if there are enough of those.
            let are_codes = 4 * runs.len() <= order.len();
            targets.iter().any(|(target, [least, spare])| match are_codes {
                true => {
                    runs.iter().map(|run| target.changes(run.iter().copied())).sum::<f64>()
                        <= *spare
                }
                false => target.changes(order.iter().copied()) <= least + spare,
            })
        };
        columns.retain(|_, entries| 2 * entries.len() >= ENOUGH as usize);
        let name = |(at, _)| span_of(at).map_or(format!("feature {at}"), |span| span.0.into());
        let mut names: Vec<_> = columns.into_par_iter().filter(tells).map(name).collect();
        names.dedup();
        Ok(names)
    }
}
