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

/// `id`, without the zeros that another program may have put around a whole number.
fn bare(id: &str) -> &str {
    let whole = id.strip_suffix(".0").unwrap_or(id);
    if whole.is_empty() || !whole.bytes().all(|byte| byte.is_ascii_digit()) {
        return id;
    }
    &whole[whole.find(|digit| digit != '0').unwrap_or(whole.len() - 1)..]
}

/// The digest of an example's ids, and of its time if it can have a label at several. In doubt two examples get the same,
/// since one that is taken for new may be tested on.
pub(crate) fn example_digest(data: &Dataset, example: NodeId) -> Result<u64> {
    let of = |id: &str| Key::new(0).of_bytes(bare(id).as_bytes());
    let Some(history) = data.history().filter(|history| !history.examples_are_nodes()) else {
        return Ok(of(&example_name(data, example)?).bits());
    };
    let found = history.example(example)?;
    let mut digest = of(&id(data, found.link.source)?);
    if history.subject() == Subject::Pair {
        let mut ends = [digest.bits(), of(&id(data, found.link.destination)?).bits()];
        let is_undirected = history.timeline().relation_count() == data.graph().forward_relations();
        if is_undirected {
            ends.sort_unstable();
        }
        digest = Key::new(ends[0]).at(ends[1]);
    }
    // One fraction among the times puts all of them on another clock.
    let time = match (history.clock(), Clock::to_real(found.time)) {
        (Clock::Real, number) if number.fract() == 0.0 => number as i64,
        _ => found.time,
    };
    Ok(if found.is_timed && has_times(data) { digest.at(time as u64) } else { digest }.bits())
}
