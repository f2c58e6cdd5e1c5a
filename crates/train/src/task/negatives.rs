//! Links that are made up, by replacing one end of a real one with another node of its type.

use std::ops::Range;

use nhop_graph::{Dataset, Key, Link, NodeId};

use crate::{Result, TrainError};

/// Random draws before the candidates are tried in order.
const ATTEMPTS: u64 = 32;

/// Which end of a link is replaced.
#[derive(Clone, Copy)]
pub(super) enum End {
    Source,
    Destination,
}

impl End {
    pub const BOTH: [Self; 2] = [Self::Destination, Self::Source];

    /// The node at this end, and at the other.
    pub fn of(self, link: Link) -> [NodeId; 2] {
        match self {
            Self::Source => [link.source, link.destination],
            Self::Destination => [link.destination, link.source],
        }
    }

    pub fn with(self, link: Link, node: usize) -> Link {
        let node = NodeId::new(node as u32);
        match self {
            Self::Source => Link { source: node, ..link },
            Self::Destination => Link { destination: node, ..link },
        }
    }

    /// The nodes that could stand at this end.
    pub fn candidates(self, data: &Dataset, link: Link) -> Range<usize> {
        data.node_types()[data.type_of(self.of(link)[0])].range()
    }
}

/// Whether `link` is in the graph, or where direction does not count its reverse is, or it is a loop.
pub(super) fn is_in_graph(data: &Dataset, link: Link) -> Result<bool> {
    let graph = data.graph();
    let is_twin = graph.relations().is_none()
        && (link.source == link.destination || graph.contains(link.reversed())?);
    Ok(is_twin || graph.contains(link)?)
}

fn draw(data: &Dataset, among: &Range<usize>, by_degree: bool, key: Key) -> usize {
    let starts = &data.graph().offsets()[among.start..=among.end];
    match starts[among.len()].saturating_sub(starts[0]) {
        edges @ 1.. if by_degree => {
            let edge = starts[0] + key.below(edges);
            among.start + starts[1..among.len()].partition_point(|&start| start <= edge)
        }
        _ => among.start + key.below(among.len() as u64) as usize,
    }
}

/// A negative for `link` that is not `is_real`, with `end` replaced if that can be done, and else the
/// other. Draws with the same `key` give the same node of a type, unless it is refused.
pub(super) fn negative(
    data: &Dataset,
    (link, end): (Link, End),
    (by_degree, key): (bool, Key),
    is_real: impl Fn(Link) -> Result<bool>,
) -> Result<Link> {
    for end in [end].into_iter().chain(End::BOTH) {
        let among = end.candidates(data, link);
        let drawn = (0..ATTEMPTS).map(|attempt| draw(data, &among, by_degree, key.at(attempt)));
        let start = draw(data, &among, false, key.at(ATTEMPTS));
        for node in drawn.chain(start..among.end).chain(among.start..start) {
            if !is_real(end.with(link, node))? {
                return Ok(end.with(link, node));
            }
        }
    }
    Err(TrainError::NoNegative { from: link.source.get(), to: link.destination.get() })
}
