//! Tables with a column that says which graph of a set each row is of.
//!
//! Graphs may use the same ids for their nodes, so a node goes by its graph's id and its own.

use nhop_graph::{Graph, NodeId, NodeType, Split, Splits, Texts};

use super::nodes::Nodes;
use super::raw::{Membership, RawDataset};
use crate::encoder::Encoding;
use crate::roles::JOINT;
use crate::{FormatError, Import, Notes, Result};

/// Reads the graphs' labels, and makes the split and then the features.
pub fn conclude(
    import: &Import,
    of_nodes: &Import,
    graph: Graph,
    nodes: Nodes,
) -> Result<RawDataset> {
    let mut graphs = Nodes::new(import, "graph")?;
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
    let given =
        labels.as_ref().map_or(Ok(Splits::default()), |labels| graphs.splits(import, 0, labels))?;
    let mut notes = Notes::new(import);
    let splits = import.final_splits(labels.as_ref(), given, &mut notes)?;

    let mut trains = vec![false; count];
    splits.nodes(Split::Train).iter().for_each(|graph| trains[graph.index()] = true);
    let training =
        Vec::from_iter(graph.nodes().filter(|node| trains[homes[node.index()] as usize]));
    let (features, fitted) = nodes.features(of_nodes, &training)?;
    let (tokens, edges) = (nodes.tokens(import, &fitted)?, import.edge_encoders.clone());
    notes.encoding = Some(Encoding {
        types: vec![fitted],
        relations: graph.relation_names().into(),
        edges,
        edge_labels: None,
    });
    let own_id =
        |node: NodeId| nodes.ids.text(node.get()).split_once(JOINT).map_or("", |halves| halves.1);
    let all =
        NodeType::new("node", homes.len()).with_ids(Texts::from_iter(graph.nodes().map(own_id)))?;
    Ok(RawDataset {
        node_types: vec![all.with_features(features)?.with_tokens(tokens)?],
        membership: Some(Membership { homes, count, ids: Some(graphs.ids.into_texts()) }),
        splits: Some((splits, import.path().into())),
        notes: Some(notes),
        ..RawDataset::new(graph, None, labels)?
    })
}
