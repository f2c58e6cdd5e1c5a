//! Labelled edges without times, which get an order so that none sees its own label.

use nhop_graph::{Clock, Dataset, History, Key, Link, NodeId, Purpose, Split, Splits, Subject};

use crate::{Notes, Result};

fn is_undirected(history: &History, data: &Dataset) -> bool {
    history.timeline().relation_count() == data.graph().forward_relations()
}

/// For each event, the first labelled one that is the same edge; for one without a label, itself. Without times, a
/// repeat or an undirected edge's mirror has the same answer.
pub(super) fn twins(history: &History, data: &Dataset) -> Vec<usize> {
    let (mut firsts, undirected) = (foldhash::HashMap::default(), is_undirected(history, data));
    let first = |(event, link): (usize, &Link)| {
        let link =
            if undirected && link.source > link.destination { link.reversed() } else { *link };
        match data.labels().is_some_and(|all| all.is_labelled(NodeId::new(event as u32))) {
            true => *firsts.entry((link.source, link.destination, link.relation)).or_insert(event),
            false => event,
        }
    };
    history.events().links().iter().enumerate().map(first).collect()
}

/// `splits`, with each event where the first of its `twins` is.
pub(super) fn together(splits: &Splits, twins: &[usize]) -> Splits {
    let mut homes = vec![None; twins.len()];
    for split in Split::ALL {
        splits.nodes(split).iter().for_each(|event| homes[event.index()] = Some(split));
    }
    let [train, valid, test] = Split::ALL.map(|split| {
        let members =
            (0..).map(NodeId::new).zip(twins).filter(|(_, first)| homes[**first] == Some(split));
        members.map(|(event, _)| event).collect()
    });
    Splits::new(train, valid, test)
}

/// Where a new edge stands in the order of `history`: with its labelled twins, or else with those that are held out.
pub fn place_in_order(history: &History, data: &Dataset, link: Link) -> i64 {
    let events = history.events();
    let ways = [link].into_iter().chain(is_undirected(history, data).then(|| link.reversed()));
    let same = ways.flat_map(|way| history.between([way.source, way.destination], Clock::NEVER));
    let is_twin = |event: &&u32| {
        events.links()[**event as usize].relation == link.relation
            && events.labels().is_some_and(|all| all.is_labelled(NodeId::new(**event)))
    };
    let twin = same.filter(is_twin).map(|&event| events.time(event as usize)).min();
    twin.unwrap_or(events.count() as i64)
}

impl Notes {
    /// `data`, which has been given another split. Labelled edges without times need it, to see only the labels that
    /// now train; other data stays as it is.
    pub fn reorder(&self, data: Dataset) -> Result<Dataset> {
        let is_ordered = |history: &&History| {
            history.clock() == Clock::Order && history.subject() == Subject::Pair
        };
        let Some(history) = data.history().filter(is_ordered).cloned() else { return Ok(data) };
        let (splits, twins) = (data.splits().clone(), twins(&history, &data));
        let data = in_random_order(data, &history, (&splits, &twins), self.import.seed())?;
        Ok(data.with_splits(splits)?)
    }
}

/// `data`, whose labelled edges have no times, with an order in their place. Those that train come in a random one,
/// among the unlabelled, and all others after them together. `twins` come at once. So an edge sees only training
/// labels, and never its own.
pub(super) fn in_random_order(
    data: Dataset,
    history: &History,
    (splits, twins): (&Splits, &[usize]),
    seed: u64,
) -> Result<Dataset> {
    let (events, labels) = (history.events().clone(), data.labels().cloned());
    let unlabelled = (0..events.count() as u32)
        .map(NodeId::new)
        .filter(|&event| labels.iter().any(|all| !all.is_labelled(event)));
    let mut seen = Vec::from_iter(splits.nodes(Split::Train).iter().copied().chain(unlabelled));
    Key::new(seed).of(Purpose::Shuffle).shuffle(&mut seen);
    let mut times = vec![events.count() as i64; events.count()];
    (0..).zip(seen).for_each(|(time, event)| times[event.index()] = time);
    for (event, &first) in twins.iter().enumerate() {
        let is_held_out = times[event] == events.count() as i64;
        times[first] = if is_held_out { times[event] } else { times[first] };
    }
    let times = twins.iter().map(|&first| times[first]).collect();
    let relations = data.graph().forward_relations();
    let history =
        History::builder(data.graph().node_count(), events.with_times(times)?, Clock::Order)
            .relations(relations)
            .undirected(is_undirected(history, &data));
    let data = data.with_history(history.build()?.of_events())?;
    Ok(labels.into_iter().try_fold(data, Dataset::with_labels)?)
}
