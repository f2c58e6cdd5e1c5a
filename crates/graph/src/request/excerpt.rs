//! The part of a history that some examples read, with a request's events in their places.

use std::collections::BTreeSet;

use super::{Amended, EdgeRow, UserEdge};
use crate::{Clock, Events, GraphError, History, Labels, Link, NodeId};

type Result<T> = std::result::Result<T, GraphError>;

/// A history with examples, whose nodes and events may be numbered anew.
#[derive(Debug)]
pub struct Excerpt {
    history: History,
    /// What its nodes and its events are called outside, ascending; unless that is the same.
    names: Option<(Vec<NodeId>, Vec<u32>)>,
}

impl Excerpt {
    /// The history.
    pub fn history(&self) -> &History {
        &self.history
    }

    /// The request's number for its `node`. What is no node stays so.
    pub fn node(&self, node: NodeId) -> NodeId {
        let outside = |nodes: &Vec<_>| nodes.get(node.index()).copied().unwrap_or(History::UNKNOWN);
        self.names.as_ref().map_or(node, |(nodes, _)| outside(nodes))
    }

    /// The edge that its `event` is.
    ///
    /// # Panics
    /// If it has no such event.
    pub fn user_edge(&self, event: u32) -> UserEdge {
        let (events, at) = (self.history.events(), event as usize);
        let Link { source, destination, relation } = events.links()[at];
        UserEdge {
            link: Link { source: self.node(source), destination: self.node(destination), relation },
            event: Some((self.names.as_ref().map_or(event, |(_, all)| all[at]), events.time(at))),
        }
    }
}

impl Amended<'_> {
    fn history(&self) -> Result<&History> {
        let none = GraphError::Length { what: "histories in the data", found: 0, expected: 1 };
        self.data.history().ok_or(none)
    }

    /// The links, features and perhaps times of `rows`, with their ends where `place` puts them.
    fn events(
        &self,
        rows: &[EdgeRow],
        are_timed: bool,
        place: impl Fn(NodeId) -> NodeId,
    ) -> Result<Events> {
        let (width, mut features) = (self.edge_width(), Vec::new());
        for (count, row) in (1..).zip(rows) {
            features.extend(&row.features);
            features.resize(count * width, 0.0);
        }
        let moved = |&EdgeRow { link, .. }: &EdgeRow| Link {
            source: place(link.source),
            destination: place(link.destination),
            ..link
        };
        let events =
            Events::new(rows.iter().map(moved).collect())?.with_features(features, width)?;
        match are_timed {
            true => events.with_times(rows.iter().map(|row| row.time).collect()),
            false => Ok(events),
        }
    }

    /// The stored history with `examples`, and without the request's changes.
    pub fn stored_history(&self, examples: &[EdgeRow]) -> Result<Excerpt> {
        let place = |node| if self.is_stored(node) { node } else { History::UNKNOWN };
        let (history, examples) = (self.history()?, self.events(examples, true, place)?);
        Ok(Excerpt {
            history: history.clone().with_examples(history.subject(), examples)?,
            names: None,
        })
    }

    /// The history in which the request's changes hold, cut down to what `examples` can see at the nodes `around`. So
    /// they have there the past that they would have in the whole. It is `None` if that has more than `most` events.
    pub fn excerpt(
        &self,
        examples: &[EdgeRow],
        around: &BTreeSet<NodeId>,
        most: usize,
    ) -> Result<Option<Excerpt>> {
        let (stored, request) = (self.history()?, self.request);
        let (timeline, events) = (stored.timeline(), stored.events());
        let sees = |row: &EdgeRow| if row.time == Clock::ALWAYS { Clock::NEVER } else { row.time };
        // A node that is given another time takes its edges along.
        let is_moved = request.times.keys().any(|&node| self.is_stored(node));
        let now = examples.iter().map(sees).max().filter(|_| !is_moved).unwrap_or(Clock::NEVER);
        let pasts = || around.iter().flat_map(|&node| timeline.past(node, now).map(|past| past.1));
        if pasts().map(|past| past.len()).sum::<usize>() > most {
            return Ok(None);
        }
        let mut numbers =
            Vec::from_iter(pasts().flat_map(|past| &timeline.events()[past]).copied());
        numbers.sort_unstable();
        numbers.dedup();
        numbers.extend((events.count() as u32..).take(request.edges.len()));
        let removed =
            BTreeSet::from_iter(request.removed.iter().filter_map(|edge| Some(edge.event?.0)));
        numbers.retain(|number| !removed.contains(number));

        let row = |&number: &u32| {
            let at = number as usize;
            if let Some(new) = at.checked_sub(events.count()) {
                return Ok(request.edges[new].clone());
            }
            let mut features = vec![0.0; self.edge_width()];
            events.features().iter().try_for_each(|table| table.read(at, &mut features))?;
            let label = events.labels().map(|all| all.row(NodeId::new(number)).to_vec());
            let (time, label) = (events.time(at), label.unwrap_or_default());
            Ok(EdgeRow { features, time, label, ..EdgeRow::new(events.links()[at]) })
        };
        let rows = numbers.iter().map(row).collect::<Result<Vec<_>>>()?;
        let ends =
            rows.iter().chain(examples).flat_map(|row| [row.link.source, row.link.destination]);
        let mut nodes = Vec::from_iter(ends.filter(|&node| node != History::UNKNOWN));
        nodes.sort_unstable();
        nodes.dedup();
        let place = |node| nodes.binary_search(&node).map_or(node, |at| NodeId::new(at as u32));

        let labels = |like: &Labels| {
            let mut values = Vec::new();
            for (count, row) in (1..).zip(&rows) {
                values.extend(&row.label);
                values.resize(count * like.columns(), f32::NAN);
            }
            Labels::new(like.kind(), values, like.columns())?.with_class_count(like.outputs())
        };
        let part = self.events(&rows, events.are_timed(), place)?;
        let part = part.with_labels(events.labels().map(labels).transpose()?)?;
        let time = |&node: &NodeId| match request.times.get(&node) {
            Some(&time) => time,
            None if self.is_stored(node) => stored.node_time(node),
            None => Clock::ALWAYS,
        };
        let relations = self.data.graph().forward_relations();
        let mut history = History::builder(nodes.len(), part, stored.clock())
            .node_times(Vec::from_iter(nodes.iter().map(time)))
            .relations(relations)
            .undirected(timeline.relation_count() == relations)
            .build()?
            .frozen(stored.until())
            .with_examples(stored.subject(), self.events(examples, true, place)?)?;
        // An example without a time comes after the whole history, and not only after this part.
        let times = request.edges.iter().map(|row| row.time).chain(request.times.values().copied());
        let times = times.filter(|time| ![Clock::ALWAYS, Clock::NEVER].contains(time));
        let times = times.chain(stored.span().into_iter().flatten());
        history.span = times.clone().min().zip(times.max()).map(Into::into);
        Ok(Some(Excerpt { history, names: Some((nodes, numbers)) }))
    }
}
