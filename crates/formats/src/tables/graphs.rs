//! Tables with a column that says which graph of a set each row is of.
//!
//! Graphs may use the same ids for their nodes, so a node goes by its graph's id and its own.

use std::borrow::Cow;

use nhop_graph::{Graph, NodeId, NodeType, Split, Splits};

use super::encoder::Encoding;
use super::marked_splits;
use super::nodes::Nodes;
use crate::assemble::{Membership, Parts};
use crate::sheet::Row;
use crate::{FormatError, Import, Notes, Result};

/// Between the two ids.
const JOINT: char = '\u{1f}';

/// What the node in `column` of `row` goes by, if the graph is in column `graph`.
#[inline(always)]
pub(super) fn node_key<'a>(
    row: &'a Row,
    graph: Option<usize>,
    column: usize,
) -> Result<Cow<'a, str>> {
    Ok(match graph {
        Some(graph) => format!("{}{JOINT}{}", row.id(graph)?, row.id(column)?).into(),
        None => row.id(column)?.into(),
    })
}

/// Reads the graphs' labels, and makes the split and then the features.
pub(super) fn conclude(
    import: &Import,
    of_nodes: &Import,
    graph: Graph,
    nodes: Nodes,
    mut remarks: Vec<String>,
) -> Result<Parts> {
    let mut graphs = Nodes::new(import, "graph");
    let home = |node: NodeId| {
        graphs.ids.intern(nodes.ids.text(node.get()).split(JOINT).next().unwrap_or_default())
    };
    let (homes, count) = (graph.nodes().map(home).collect::<Result<Vec<_>>>()?, graphs.ids.count());
    graphs.add_labels(
        &Import { id: import.graph.clone(), graph: None, ..import.clone() },
        &import.labels,
    )?;
    if graphs.ids.count() > count {
        let problem =
            format!("labels the graph `{}`, which has no nodes", graphs.ids.text(count as u32));
        return Err(FormatError::table(
            &import.labels[0],
            problem,
            "remove it, or list its nodes with --nodes",
        ));
    }
    let labels = graphs.labels(import, 0, count)?;
    let own = labels
        .as_ref()
        .map_or_else(Splits::default, |labels| marked_splits(&graphs, 0, labels, &mut remarks));
    let mut notes = Notes { remarks, ..Notes::new(import) };
    let splits = import.final_splits(labels.as_ref(), own, &mut notes)?;

    let mut trains = vec![false; count];
    splits.nodes(Split::Train).iter().for_each(|graph| trains[graph.index()] = true);
    let training =
        Vec::from_iter(graph.nodes().filter(|node| trains[homes[node.index()] as usize]));
    let (features, fitted) = nodes.features(of_nodes, &training)?;
    notes.encoding =
        Some(Encoding { types: vec![fitted], relations: graph.relation_names().into() });
    Ok(Parts {
        node_types: vec![NodeType::new("node", homes.len()).with_features(features)?],
        membership: Some(Membership { homes, count, ids: Some(graphs.ids.into_texts()) }),
        splits: Some((splits, import.path().into())),
        notes: Some(notes),
        ..Parts::new(graph, None, labels)?
    })
}
