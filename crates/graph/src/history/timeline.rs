//! Each node's in-edges by relation and then by time, so that its past is found by binary search.

use std::mem;
use std::ops::Range;

use nhop_shm::{Array, zeroed};
use rayon::prelude::*;

use super::{Clock, Events};
use crate::{GraphError, NodeId};

/// Edges that a thread sorts at a time.
const PIECE: usize = 1 << 16;

/// An edge each way for each of some [`Events`]. The edges of one relation into one node make a run.
///
/// An edge exists from its event's time, or if events have none, from when its source does. Edges of the same time keep their events' order.
#[derive(Clone, Debug)]
pub struct Timeline {
    /// The runs of node `v` are `run_offsets[v]..run_offsets[v + 1]`.
    pub(crate) run_offsets: Array<u64>,
    /// The edges of run `r` are `run_starts[r]..run_starts[r + 1]`.
    pub(crate) run_starts: Array<u64>,
    pub(crate) run_relations: Array<u16>,
    pub(crate) times: Array<i64>,
    pub(crate) sources: Array<NodeId>,
    pub(crate) events: Array<u32>,
    pub(crate) relation_count: usize,
}

/// The fields are in the order by which a node's edges are sorted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Edge {
    relation: u16,
    time: i64,
    event: u32,
    source: NodeId,
}

/// Where each of `count` lists starts, and last their end, if `homes` gives the list of each item.
pub(super) fn starts(count: usize, homes: impl Iterator<Item = NodeId>) -> Vec<u64> {
    let mut starts = vec![0; count + 1];
    homes.for_each(|home| starts[home.index() + 1] += 1);
    (1..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
    starts
}

/// The lists with these `starts`, in groups of about [`PIECE`] items.
fn pieces(starts: &[u64]) -> Vec<Range<usize>> {
    let (mut all, mut first) = (Vec::new(), 0);
    while first + 1 < starts.len() {
        let lists = starts[first + 1..].partition_point(|&end| end - starts[first] <= PIECE as u64);
        all.push(first..first + lists.max(1));
        first += lists.max(1);
    }
    all
}

impl Timeline {
    /// The edges of `events`, whose ends are below `nodes` and whose relations are below `relations`. The edges
    /// against relation `r` are of `relations + r`, unless the events are `undirected`.
    pub(super) fn new(
        (nodes, node_times): (usize, Option<&[i64]>),
        events: &Events,
        (relations, undirected): (usize, bool),
    ) -> Result<Self, GraphError> {
        let links = events.links();
        let offsets = starts(nodes, links.iter().flat_map(|link| [link.destination, link.source]));
        // An edge is its event's number, times two, and one more if it runs against it.
        let (mut filed, mut cursors) = (zeroed::<u64>(2 * links.len())?, offsets.clone());
        for (edge, home) in (0..).zip(links.iter().flat_map(|link| [link.destination, link.source]))
        {
            filed[cursors[home.index()] as usize] = edge;
            cursors[home.index()] += 1;
        }
        drop(cursors);
        let edge = |&filed: &u64| {
            let (event, is_against) = ((filed / 2) as usize, filed % 2 == 1);
            let link = if is_against { links[event].reversed() } else { links[event] };
            let since = node_times.map_or(Clock::ALWAYS, |all| all[link.source.index()]);
            let shift = if is_against && !undirected { relations } else { 0 };
            Edge {
                relation: (link.relation as usize + shift) as u16,
                time: if events.are_timed() { events.time(event) } else { since },
                event: event as u32,
                source: link.source,
            }
        };
        let sorted = |piece: &Range<usize>| {
            let first = offsets[piece.start] as usize;
            let mut edges =
                Vec::from_iter(filed[first..offsets[piece.end] as usize].iter().map(edge));
            for ends in offsets[piece.start..=piece.end].windows(2) {
                edges[ends[0] as usize - first..ends[1] as usize - first].sort_unstable();
            }
            edges
        };

        let (mut run_offsets, mut run_starts, mut run_relations) = (vec![0], vec![0], Vec::new());
        let (mut times, mut sources, mut numbers) =
            (zeroed(filed.len())?, zeroed(filed.len())?, zeroed(filed.len())?);
        for round in pieces(&offsets).chunks(4 * rayon::current_num_threads()) {
            for (piece, edges) in round.iter().zip(round.par_iter().map(sorted).collect::<Vec<_>>())
            {
                let first = offsets[piece.start] as usize;
                for (at, edge) in (first..).zip(&edges) {
                    (times[at], sources[at], numbers[at]) = (edge.time, edge.source, edge.event);
                }
                for ends in offsets[piece.start..=piece.end].windows(2) {
                    let mut end = ends[0];
                    let own = &edges[ends[0] as usize - first..ends[1] as usize - first];
                    for run in own.chunk_by(|a, b| a.relation == b.relation) {
                        end += run.len() as u64;
                        run_starts.push(end);
                        run_relations.push(run[0].relation);
                    }
                    run_offsets.push(run_relations.len() as u64);
                }
            }
        }
        Ok(Self {
            run_offsets: run_offsets.into(),
            run_starts: run_starts.into(),
            run_relations: run_relations.into(),
            times: times.into(),
            sources: sources.into(),
            events: numbers.into(),
            relation_count: if undirected { relations } else { 2 * relations },
        })
    }

    /// Whether every offset and id is in range, for a timeline of so many `events`.
    pub(super) fn is_sound(&self, events: usize) -> bool {
        let spans = |offsets: &[u64], len: usize| {
            (offsets.first(), offsets.last()) == (Some(&0), Some(&(len as u64)))
                && offsets.is_sorted()
        };
        spans(&self.run_offsets, self.run_relations.len())
            && spans(&self.run_starts, self.times.len())
            && self.run_relations.iter().all(|&one| usize::from(one) < self.relation_count)
            && self.sources.par_iter().all(|source| source.index() < self.node_count())
            && self.events.par_iter().all(|&event| (event as usize) < events)
    }

    /// The number of nodes.
    pub fn node_count(&self) -> usize {
        self.run_offsets.len() - 1
    }

    /// The number of relations, those against the events included.
    pub fn relation_count(&self) -> usize {
        self.relation_count
    }

    /// Each relation in which `node` has an in-edge strictly before `now`, and the positions of those, earliest
    /// first. What is no node has none.
    #[inline]
    pub fn past(&self, node: NodeId, now: i64) -> impl Iterator<Item = (u16, Range<usize>)> {
        let ends = self.run_offsets.get(node.index()..node.index() + 2).unwrap_or(&[0, 0]);
        let (starts, relations, times) = (&*self.run_starts, &*self.run_relations, &*self.times);
        (ends[0] as usize..ends[1] as usize).filter_map(move |run| {
            let first = starts[run] as usize;
            let count = times[first..starts[run + 1] as usize].partition_point(|&time| time < now);
            (count > 0).then(|| (relations[run], first..first + count))
        })
    }

    /// From when each edge exists.
    #[inline]
    pub fn times(&self) -> &Array<i64> {
        &self.times
    }

    /// The source of each edge.
    #[inline]
    pub fn sources(&self) -> &Array<NodeId> {
        &self.sources
    }

    /// The event of each edge.
    #[inline]
    pub fn events(&self) -> &Array<u32> {
        &self.events
    }

    /// Where each node's runs start, where each run's edges start, and each run's relation. Both lists of starts have
    /// a last end.
    pub fn runs(&self) -> (&Array<u64>, &Array<u64>, &Array<u16>) {
        (&self.run_offsets, &self.run_starts, &self.run_relations)
    }
}

/// The events of each source by destination, and then by time.
#[derive(Clone, Debug)]
pub(crate) struct Pairs {
    pub offsets: Array<u64>,
    pub events: Array<u32>,
}

impl Pairs {
    pub(super) fn new(nodes: usize, events: &Events) -> Self {
        let links = events.links();
        let offsets = starts(nodes, links.iter().map(|link| link.source));
        let (mut order, mut cursors) = (vec![0; links.len()], offsets.clone());
        for (event, link) in (0..).zip(links) {
            let cursor = &mut cursors[link.source.index()];
            order[mem::replace(cursor, *cursor + 1) as usize] = event;
        }
        let source = |event: &u32| links[*event as usize].source;
        order.par_chunk_by_mut(|a, b| source(a) == source(b)).for_each(|own| {
            own.sort_by_cached_key(|&event| {
                (links[event as usize].destination, events.time(event as usize))
            })
        });
        Self { offsets: offsets.into(), events: order.into() }
    }

    pub(super) fn is_sound(&self, events: usize) -> bool {
        self.offsets.is_sorted()
            && self.offsets.last() == Some(&(self.events.len() as u64))
            && self.events.iter().all(|&event| (event as usize) < events)
    }

    pub(super) fn past(&self, events: &Events, [from, to]: [NodeId; 2], now: i64) -> &[u32] {
        let ends = self.offsets.get(from.index()..from.index() + 2).unwrap_or(&[0, 0]);
        let (own, links) = (&self.events[ends[0] as usize..ends[1] as usize], events.links());
        let own = &own[own.partition_point(|&event| links[event as usize].destination < to)..];
        &own[..own.partition_point(|&event| {
            links[event as usize].destination == to && events.time(event as usize) < now
        })]
    }
}
