//! What the user calls an example, by which other data finds it.

use std::borrow::Cow;

use nhop_graph::{Clock, Dataset, History, Key, NodeId, NodeType, Subject};

use crate::Result;

/// The digest of the id of `node`, which is of `node_type`.
pub(crate) fn id_digest(node_type: &NodeType, node: NodeId) -> Result<u64> {
    Ok(Key::new(0).of_bytes(node_type.id(node)?.as_bytes()).bits())
}

fn id(data: &Dataset, node: NodeId) -> Result<Cow<'_, str>> {
    Ok(if node == History::UNKNOWN {
        "?".into()
    } else {
        data.node_types()[data.type_of(node)].id(node)?
    })
}

/// The id of a node or of a graph of a set, or those of a pair.
pub(crate) fn example_name(data: &Dataset, example: NodeId) -> Result<String> {
    Ok(match (data.graph_set(), data.history()) {
        (Some(set), _) => set.as_type().id(example)?.into(),
        (_, Some(history)) if history.subject() == Subject::Pair => {
            let link = history.example(example)?.link;
            pair_name(data, [link.source, link.destination])?
        }
        (_, Some(history)) => id(data, history.example(example)?.link.source)?.into(),
        _ => id(data, example)?.into(),
    })
}

pub(crate) fn pair_name(data: &Dataset, [source, destination]: [NodeId; 2]) -> Result<String> {
    Ok(format!("{} → {}", id(data, source)?, id(data, destination)?))
}

/// Whether the examples of `data` have times that mean the same in other data, as places in a file do not.
pub(crate) fn has_times(data: &Dataset) -> bool {
    data.history().is_some_and(|history| history.clock() != Clock::Order)
}

/// The digest of an example's name, and of its time if it has one.
pub(crate) fn example_digest(data: &Dataset, example: NodeId) -> Result<u64> {
    let digest = Key::new(0).of_bytes(example_name(data, example)?.as_bytes());
    let timed = data
        .history()
        .filter(|_| has_times(data))
        .map(|history| history.example(example))
        .transpose()?;
    Ok(timed
        .filter(|timed| timed.is_timed)
        .map_or(digest, |timed| digest.at(timed.time as u64))
        .bits())
}
