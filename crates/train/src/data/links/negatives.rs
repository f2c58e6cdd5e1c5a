//! Links that are made up, by replacing one end of a real one with another node of its type.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use nhop_graph::{Dataset, Key, Link};
use nhop_models::End;

use crate::Result;

/// Random draws before the candidates are tried in order.
pub(super) const ATTEMPTS: u64 = 32;

/// Whether `link` is in the graph, or where direction does not count its reverse is, or it is a loop.
pub(crate) fn is_in_graph(data: &Dataset, link: Link) -> Result<bool> {
    let graph = data.graph();
    let is_twin = graph.relations().is_none()
        && (link.source == link.destination || graph.contains(link.reversed())?);
    Ok(is_twin || graph.contains(link)?)
}

pub(crate) fn draw(data: &Dataset, among: &Range<usize>, by_degree: bool, key: Key) -> usize {
    let starts = &data.graph().offsets()[among.start..=among.end];
    match starts[among.len()].saturating_sub(starts[0]) {
        edges @ 1.. if by_degree => {
            let edge = starts[0] + key.below(edges);
            among.start + starts[1..among.len()].partition_point(|&start| start <= edge)
        }
        _ => among.start + key.below(among.len() as u64) as usize,
    }
}

/// Ascending.
type Nodes = Arc<[u32]>;

/// Makes negatives, in time that does not grow with the graph even for a node that is joined to nearly all others.
/// One serves only one notion of what is real.
#[derive(Debug, Default)]
pub(crate) struct Negatives {
    /// For a link whose end has been hard to replace, with that end set to the first candidate: those that can stand there.
    free: Mutex<HashMap<(Link, End), Nodes>>,
}

impl Negatives {
    fn free(
        &self,
        (link, end): (Link, End),
        among: Range<usize>,
        is_real: impl Fn(Link) -> Result<bool>,
    ) -> Result<Nodes> {
        let mut known = self.free.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(Arc::clone(match known.entry((end.with(link, among.start), end)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let free = |node| {
                    is_real(end.with(link, node)).map(|is_real| (!is_real).then_some(node as u32))
                };
                entry
                    .insert(among.filter_map(|node| free(node).transpose()).collect::<Result<_>>()?)
            }
        }))
    }

    /// A negative for `link` that is not `is_real`, with `end` replaced if that can be done, and else the
    /// other; `None` if neither can. Draws with the same `key` give the same node of a type, unless it is refused.
    pub fn make(
        &self,
        data: &Dataset,
        (link, end): (Link, End),
        (by_degree, key): (bool, Key),
        is_real: impl Fn(Link) -> Result<bool>,
    ) -> Result<Option<Link>> {
        for end in [end, end.other()] {
            let among = end.candidates(data, link);
            for attempt in 0..ATTEMPTS {
                let made = end.with(link, draw(data, &among, by_degree, key.at(attempt)));
                if !is_real(made)? {
                    return Ok(Some(made));
                }
            }
            let start = draw(data, &among, false, key.at(ATTEMPTS));
            let free = self.free((link, end), among, &is_real)?;
            if let Some(&node) =
                free.get(free.partition_point(|&node| (node as usize) < start)).or(free.first())
            {
                return Ok(Some(end.with(link, node as usize)));
            }
        }
        Ok(None)
    }
}
