//! Links that are made up, by replacing one end of a real one with another node of its type.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use nhop_graph::{Dataset, Key, Link, NodeId, Purpose, Split};
use nhop_torch::tch::Tensor;

use crate::Result;

/// Random draws before the candidates are tried in order.
const ATTEMPTS: u64 = 32;

/// Which end of a link is replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum End {
    Source,
    Destination,
}

impl End {
    pub const BOTH: [Self; 2] = [Self::Destination, Self::Source];

    fn other(self) -> Self {
        if self == Self::Source { Self::Destination } else { Self::Source }
    }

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

/// Ascending.
type Nodes = Arc<[u32]>;

/// Makes negatives, in time that does not grow with the graph even for a node that is joined to nearly all others.
/// One serves only one notion of what is real.
#[derive(Debug, Default)]
pub(super) struct Negatives {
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

/// The links that are in the graph or held out of it, and so are no negatives for scoring.
pub(super) struct Known<'a> {
    data: &'a Dataset,
    held_out: HashSet<Link>,
    negatives: Negatives,
}

impl<'a> Known<'a> {
    pub fn new(data: &'a Dataset) -> Self {
        Self::but_for(data, &[])
    }

    /// Without the links that are held out in `splits`.
    pub fn but_for(data: &'a Dataset, splits: &[Split]) -> Self {
        let kept = [Split::Valid, Split::Test].into_iter().filter(|split| !splits.contains(split));
        let held_out = kept.flat_map(|split| data.links(split)).copied().collect();
        Self { data, held_out, negatives: Negatives::default() }
    }

    pub fn contains(&self, link: Link) -> Result<bool> {
        let is_twin =
            self.data.graph().relations().is_none() && self.held_out.contains(&link.reversed());
        Ok(is_twin || self.held_out.contains(&link) || is_in_graph(self.data, link)?)
    }

    /// Negative `index` of link `position` in a split, if it has any. It does not depend on the run's seed.
    pub fn negative(&self, (position, link): (usize, Link), index: usize) -> Result<Option<Link>> {
        let key = Key::new(0).of(Purpose::Evaluation).at(position as u64).at(index as u64);
        let end = End::BOTH[(position + index) % 2];
        self.negatives.make(self.data, (link, end), (false, key), |made| self.contains(made))
    }

    /// The links of `split` and the data's own negatives; or else those links that have a negative, and one for each.
    pub fn links_and_non_links(&self, split: Split) -> Result<[Vec<Link>; 2]> {
        let (links, given) = (self.data.links(split), self.data.non_links(split));
        if !given.is_empty() {
            return Ok([links.into(), given.into()]);
        }
        let pair = |numbered: (usize, Link)| {
            self.negative(numbered, 0).map(|made| Some((numbered.1, made?))).transpose()
        };
        let pairs = links.iter().copied().enumerate().filter_map(pair);
        Ok(pairs.collect::<Result<(Vec<_>, Vec<_>)>>()?.into())
    }
}

/// One more than the number of edges at each node, as a column. Their products rank links by popularity alone.
pub(super) fn popularity(data: &Dataset) -> Result<Tensor> {
    let (graph, mut counts) = (data.graph(), vec![1u32; data.graph().node_count()]);
    for node in graph.nodes() {
        for source in graph.in_neighbors(node)? {
            [source, &node]
                .iter()
                .for_each(|end| counts[end.index()] = counts[end.index()].saturating_add(1));
        }
    }
    Ok(Tensor::f_from_slice(&Vec::from_iter(counts.into_iter().map(|count| count as f32)))?
        .f_view([-1, 1])?)
}
