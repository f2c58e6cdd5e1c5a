//! Links that are made up, by replacing one end of a real one with another node of its type.

use std::collections::HashSet;
use std::ops::Range;

use nhop_graph::{Dataset, Key, Link, NodeId, Purpose, Split};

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

pub(super) fn draw(data: &Dataset, among: &Range<usize>, by_degree: bool, key: Key) -> usize {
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
    let id = |node| data.node_types()[data.type_of(node)].id(node).map(String::from);
    Err(TrainError::NoNegative { from: id(link.source)?, to: id(link.destination)? })
}

/// The links that are in the graph or held out of it, and so are no negatives for scoring.
pub(super) struct Known<'a> {
    data: &'a Dataset,
    held_out: HashSet<Link>,
}

impl<'a> Known<'a> {
    pub fn new(data: &'a Dataset) -> Self {
        Self {
            data,
            held_out: [Split::Valid, Split::Test]
                .into_iter()
                .flat_map(|split| data.links(split))
                .copied()
                .collect(),
        }
    }

    pub fn contains(&self, link: Link) -> Result<bool> {
        let is_twin =
            self.data.graph().relations().is_none() && self.held_out.contains(&link.reversed());
        Ok(is_twin || self.held_out.contains(&link) || is_in_graph(self.data, link)?)
    }

    /// Negative `index` of link `position` in a split. It does not depend on the run's seed.
    pub fn negative(&self, (position, link): (usize, Link), index: usize) -> Result<Link> {
        let key = Key::new(0).of(Purpose::Evaluation).at(position as u64).at(index as u64);
        negative(self.data, (link, End::BOTH[(position + index) % 2]), (false, key), |made| {
            self.contains(made)
        })
    }

    /// The data's own negatives for `split`, or else one for each of its links.
    pub fn non_links(&self, split: Split) -> Result<Vec<Link>> {
        match self.data.non_links(split) {
            [] => self
                .data
                .links(split)
                .iter()
                .copied()
                .enumerate()
                .map(|link| self.negative(link, 0))
                .collect(),
            given => Ok(given.into()),
        }
    }
}
