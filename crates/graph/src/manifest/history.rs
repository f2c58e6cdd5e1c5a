//! The part of a manifest that describes a [`History`].

use serde::{Deserialize, Serialize};

use super::{FeatureTable, LabelTable, List, Ragged, Result, Store};
use crate::history::Pairs;
use crate::{Clock, Events, History, Subject, Timeline};

#[derive(Clone, Debug, Serialize, Deserialize)]
struct EventTable<R> {
    count: u32,
    links: R,
    times: Option<R>,
    features: Option<FeatureTable<R>>,
    labels: Option<LabelTable<R>>,
}

impl<R> EventTable<R> {
    fn put(stem: &str, events: &mut Events, store: &impl Store<Reference = R>) -> Result<Self> {
        let (count, name) = (events.count(), |part: &str| format!("{stem}_{part}"));
        let Events { links, times, features, labels } = events;
        let table = |table| FeatureTable::put(table, [&name("features"), &name("columns")], store);
        Ok(Self {
            count: count as u32,
            links: store.put(&name("links"), links, &[count, 3])?,
            times: times
                .as_mut()
                .map(|all| store.put(&name("times"), all, &[count]))
                .transpose()?,
            features: features.as_mut().map(table).transpose()?,
            labels: (labels.as_mut().map(|all| LabelTable::put(&name("labels"), all, store)))
                .transpose()?,
        })
    }

    fn get(&self, store: &impl Store<Reference = R>) -> Result<Events> {
        let count = self.count as usize;
        Ok(Events {
            links: store.get(&self.links, &[count, 3])?,
            times: self.times.as_ref().map(|all| store.get(all, &[count])).transpose()?,
            features: self.features.as_ref().map(|table| table.get(count, store)).transpose()?,
            labels: self.labels.as_ref().map(|table| table.get(count, store)).transpose()?,
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct TimelineTable<R> {
    relations: u16,
    runs: Ragged<R>,
    starts: R,
    times: R,
    sources: R,
    events: R,
}

impl<R> TimelineTable<R> {
    fn put(timeline: &mut Timeline, store: &impl Store<Reference = R>) -> Result<Self> {
        let Timeline { run_offsets, run_starts, run_relations, times, sources, events, .. } =
            timeline;
        Ok(Self {
            runs: Ragged::put("timeline_runs", (run_offsets, run_relations), store)?,
            starts: List::put("timeline_starts", run_starts, store)?.values,
            times: List::put("timeline_times", times, store)?.values,
            sources: List::put("timeline_sources", sources, store)?.values,
            events: List::put("timeline_events", events, store)?.values,
            relations: timeline.relation_count as u16,
        })
    }

    fn get(
        &self,
        [nodes, events]: [usize; 2],
        store: &impl Store<Reference = R>,
    ) -> Result<Timeline> {
        let ((run_offsets, run_relations), edges) = (self.runs.get(nodes, store)?, [2 * events]);
        Ok(Timeline {
            run_starts: store.get(&self.starts, &[run_relations.len() + 1])?,
            run_offsets,
            run_relations,
            times: store.get(&self.times, &edges)?,
            sources: store.get(&self.sources, &edges)?,
            events: store.get(&self.events, &edges)?,
            relation_count: self.relations.into(),
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct HistoryTable<R> {
    clock: Clock,
    span: Option<[i64; 2]>,
    until: Option<i64>,
    events: EventTable<R>,
    node_times: Option<R>,
    timeline: TimelineTable<R>,
    pairs: Option<Ragged<R>>,
    subject: Subject,
    examples: Option<EventTable<R>>,
}

impl<R> HistoryTable<R> {
    pub fn put(history: &mut History, store: &impl Store<Reference = R>) -> Result<Self> {
        let History { clock, events, node_times, timeline, pairs, span, until, subject, listed } =
            history;
        let by_pair =
            |all: &mut Pairs| Ragged::put("pairs", (&mut all.offsets, &mut all.events), store);
        let node_times = node_times.as_mut().map(|all| List::put("node_times", all, store));
        Ok(Self {
            clock: *clock,
            span: *span,
            until: *until,
            events: EventTable::put("event", events, store)?,
            node_times: node_times.transpose()?.map(|list| list.values),
            timeline: TimelineTable::put(timeline, store)?,
            pairs: pairs.as_mut().map(by_pair).transpose()?,
            subject: *subject,
            examples: listed
                .as_mut()
                .map(|all| EventTable::put("example", all, store))
                .transpose()?,
        })
    }

    /// Reads all of it but the times and the features.
    pub fn get(&self, nodes: usize, store: &impl Store<Reference = R>) -> Result<History> {
        let pairs = self.pairs.as_ref().map(|all| all.get(nodes, store)).transpose()?;
        let history = History {
            clock: self.clock,
            events: self.events.get(store)?,
            node_times: self.node_times.as_ref().map(|all| store.get(all, &[nodes])).transpose()?,
            timeline: self.timeline.get([nodes, self.events.count as usize], store)?,
            pairs: pairs.map(|(offsets, events)| Pairs { offsets, events }),
            span: self.span,
            until: self.until,
            subject: self.subject,
            listed: self.examples.as_ref().map(|all| all.get(store)).transpose()?,
        };
        history.check().map_err(|problem| store.damaged(problem)).map(|()| history)
    }
}
