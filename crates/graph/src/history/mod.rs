//! What happened when: the events of a graph, and the examples that may each see only what came before.

mod clock;
mod events;
mod timeline;

use nhop_shm::Array;
use serde::{Deserialize, Serialize};

pub use self::clock::Clock;
pub use self::events::Events;
pub(crate) use self::timeline::Pairs;
pub use self::timeline::Timeline;
use crate::ids::MAX_RELATIONS;
use crate::{Features, GraphError, Link, NodeId};

/// What an example is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Subject {
    /// A node, which is the source of its link.
    Node,
    /// Both ends of its link.
    Pair,
}

/// One thing to predict, and from when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Example {
    /// Its node or its pair. An end that the data lacks is [`History::UNKNOWN`].
    pub link: Link,
    /// Whether it has a time of its own.
    pub is_timed: bool,
    /// That time, or else one that is just after everything.
    pub time: i64,
    /// It sees what is strictly before this: its time, or that at which the history is frozen if that is earlier.
    pub now: i64,
}

/// The events of a graph in time, and its examples. Cloning copies no arrays.
///
/// ```
/// use nhop_graph::{Clock, Events, History, Link, NodeId};
///
/// let events = Events::new(vec![Link::new(0, 1, 0); 3])?.with_times(vec![30, 10, 20])?;
/// let history = History::builder(2, events, Clock::Whole).build()?;
/// assert_eq!(history.between([NodeId::new(0), NodeId::new(1)], 30), [1, 2]);
/// # Ok::<(), nhop_graph::GraphError>(())
/// ```
#[derive(Clone, Debug)]
pub struct History {
    pub(crate) clock: Clock,
    pub(crate) events: Events,
    pub(crate) node_times: Option<Array<i64>>,
    pub(crate) timeline: Timeline,
    /// If the events have times.
    pub(crate) pairs: Option<Pairs>,
    /// The first and the last time that anything has.
    pub(crate) span: Option<[i64; 2]>,
    /// Nothing after this is seen.
    pub(crate) until: Option<i64>,
    pub(crate) subject: Subject,
    /// Without these, the examples are the nodes, or for pairs the events.
    pub(crate) listed: Option<Events>,
}

/// The settings of a [`History`].
#[derive(Debug)]
#[must_use]
pub struct HistoryBuilder {
    nodes: usize,
    events: Events,
    clock: Clock,
    node_times: Option<Vec<i64>>,
    relations: usize,
    undirected: bool,
}

impl HistoryBuilder {
    /// Gives each node the time from which it exists, or [`Clock::ALWAYS`].
    pub fn node_times(self, times: impl Into<Option<Vec<i64>>>) -> Self {
        Self { node_times: times.into(), ..self }
    }

    /// Sets the number of the events' relations. The default is 1.
    pub fn relations(self, relations: usize) -> Self {
        Self { relations: relations.max(1), ..self }
    }

    /// Puts the edges along and against an event into the same relation.
    pub fn undirected(self, undirected: bool) -> Self {
        Self { undirected, ..self }
    }

    /// The history, whose examples are the nodes.
    pub fn build(self) -> Result<History, GraphError> {
        let Self { nodes, events, clock, node_times, relations, undirected } = self;
        if 2 * relations > MAX_RELATIONS {
            return Err(GraphError::TooManyRelations { relations: 2 * relations });
        }
        GraphError::check_length(
            "times of nodes",
            node_times.as_ref().map_or(nodes, Vec::len),
            nodes,
        )?;
        check_links(&events, [nodes, relations], false)?;
        let times =
            node_times.iter().flatten().chain(events.times.iter().flat_map(|all| all.iter()));
        let times = times.copied().filter(|time| ![Clock::ALWAYS, Clock::NEVER].contains(time));
        Ok(History {
            clock,
            timeline: Timeline::new(
                (nodes, node_times.as_deref()),
                &events,
                (relations, undirected),
            )?,
            pairs: events.are_timed().then(|| Pairs::new(nodes, &events)),
            span: times.clone().min().zip(times.max()).map(Into::into),
            events,
            node_times: node_times.map(Array::from),
            until: None,
            subject: Subject::Node,
            listed: None,
        })
    }
}

fn check_links(
    events: &Events,
    [nodes, relations]: [usize; 2],
    may_be_unknown: bool,
) -> Result<(), GraphError> {
    let is_stray =
        |node: NodeId| node.index() >= nodes && !(may_be_unknown && node == History::UNKNOWN);
    let strays = |link: &&Link| {
        is_stray(link.source) || is_stray(link.destination) || link.relation as usize >= relations
    };
    events.links().iter().find(strays).map_or(Ok(()), |link| {
        let what = format!("an event of relation {}", link.relation);
        Err(GraphError::UnknownNode { what, id: link.source.max(link.destination).get(), nodes })
    })
}

impl History {
    /// Stands in an example for a node that the data lacks, which has no features and no past.
    pub const UNKNOWN: NodeId = NodeId::new(u32::MAX);

    /// A history of `events` among `nodes` nodes, with times on `clock`.
    pub fn builder(nodes: usize, events: Events, clock: Clock) -> HistoryBuilder {
        HistoryBuilder { nodes, events, clock, node_times: None, relations: 1, undirected: false }
    }

    /// Checks arrays that were mapped, so that no method need do so.
    pub(crate) fn check(&self) -> Result<(), Box<dyn std::error::Error>> {
        let (counts, events) =
            ([self.timeline.node_count(), self.timeline.relation_count()], self.events.count());
        check_links(&self.events, counts, false)?;
        self.listed.iter().try_for_each(|listed| check_links(listed, counts, true))?;
        let labels = self.events.labels.iter();
        labels
            .flat_map(|all| all.labelled().map(|event| all.check(event)))
            .collect::<Result<(), _>>()?;
        match self.timeline.is_sound(events) && self.pairs.iter().all(|all| all.is_sound(events)) {
            true => Ok(()),
            false => Err("its edges in order of time are impossible".into()),
        }
    }

    /// Makes each event an example.
    #[must_use]
    pub fn of_events(self) -> Self {
        Self { subject: Subject::Pair, listed: None, ..self }
    }

    /// Makes each node an example.
    #[must_use]
    pub fn of_nodes(self) -> Self {
        Self { subject: Subject::Node, listed: None, ..self }
    }

    /// Makes `examples` the examples. Those without a time come after everything.
    pub fn with_examples(self, subject: Subject, examples: Events) -> Result<Self, GraphError> {
        let counts = [self.timeline.node_count(), self.timeline.relation_count()];
        check_links(&examples, counts, true)?;
        Ok(Self { subject, listed: Some(examples), ..self })
    }

    /// Hides all that is after `until` from every example, and counts ages from there at the latest.
    #[must_use]
    pub fn frozen(self, until: Option<i64>) -> Self {
        Self { until, ..self }
    }

    /// What was given to [`frozen`](Self::frozen).
    pub fn until(&self) -> Option<i64> {
        self.until
    }

    /// What its times mean.
    pub fn clock(&self) -> Clock {
        self.clock
    }

    /// The first and the last time that a node or an event has.
    pub fn span(&self) -> Option<[i64; 2]> {
        self.span
    }

    /// Its events.
    #[inline]
    pub fn events(&self) -> &Events {
        &self.events
    }

    /// Its edges, for sampling.
    #[inline]
    pub fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    /// From when `node` exists. What is no node never does.
    #[inline]
    pub fn node_time(&self, node: NodeId) -> i64 {
        match &self.node_times {
            _ if node.index() >= self.timeline.node_count() => Clock::NEVER,
            Some(all) => all[node.index()],
            None => Clock::ALWAYS,
        }
    }

    /// The timed events from one node to another strictly before `now`, in any relation, earliest first.
    pub fn between(&self, pair: [NodeId; 2], now: i64) -> &[u32] {
        self.pairs.as_ref().map_or(&[], |pairs| pairs.past(&self.events, pair, now))
    }

    /// What its examples are about.
    pub fn subject(&self) -> Subject {
        self.subject
    }

    /// Whether the examples are the nodes, each once and in order.
    pub fn examples_are_nodes(&self) -> bool {
        self.example_rows().is_none()
    }

    /// Whether the examples are the events, each once and in order.
    pub fn examples_are_events(&self) -> bool {
        self.listed.is_none() && self.subject == Subject::Pair
    }

    fn example_rows(&self) -> Option<&Events> {
        self.listed.as_ref().or((self.subject == Subject::Pair).then_some(&self.events))
    }

    /// The number of examples.
    pub fn example_count(&self) -> usize {
        self.example_rows().map_or(self.timeline.node_count(), Events::count)
    }

    /// The examples' own features, if they have any.
    pub fn example_features(&self) -> Option<&Features> {
        self.example_rows()?.features()
    }

    /// The example of this `number`, which stands where a node's otherwise does in labels and splits.
    pub fn example(&self, number: NodeId) -> Result<Example, GraphError> {
        let (id, nodes) = (number.get(), self.example_count());
        let (link, time) = match self.example_rows() {
            _ if number.index() >= nodes => {
                return Err(GraphError::UnknownNode { what: "the request".into(), id, nodes });
            }
            Some(rows) => (rows.links()[number.index()], rows.time(number.index())),
            None => (Link::new(id, id, 0), self.node_time(number)),
        };
        let after = |time: i64| time.saturating_add(1);
        // An edge without a label has its place in an order only so that others see it.
        let is_unlabelled = || {
            self.example_rows().and_then(Events::labels).is_some_and(|all| !all.is_labelled(number))
        };
        let is_timed = !([Clock::ALWAYS, Clock::NEVER].contains(&time)
            || (self.clock == Clock::Order && is_unlabelled()));
        let time = if is_timed { time } else { self.span.map_or(0, |[_, last]| after(last)) };
        Ok(Example {
            link,
            is_timed,
            time,
            now: self.until.map_or(time, |until| time.min(after(until))),
        })
    }
}
