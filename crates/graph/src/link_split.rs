//! Choosing which links are held out: at random or by time, among all or among each source's own.

use std::collections::HashMap;

use crate::mirrors::Mirrors;
use crate::{
    Array, Clock, Dataset, Graph, GraphError, History, Key, Link, NodeId, Purpose, Split, Splits,
};

/// The share of the training links that stands in for a missing validation set.
const CUT: f64 = 0.1;

/// How the links of a data set are split. Without any of its settings, that is [`Dataset::for_links`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LinkSplit {
    fractions: Option<[f64; 3]>,
    seed: u64,
    symmetric: bool,
    is_published: bool,
    relation: Option<u32>,
    per_source: bool,
    times: Option<History>,
}

impl LinkSplit {
    /// Each source's share unless others are given: its latest fifth tests.
    pub const PER_SOURCE: [f64; 3] = [0.8, 0.0, 0.2];

    /// Sets the shares that train, validate and test, in place of any split that the data has.
    pub fn fractions(self, fractions: Option<[f64; 3]>) -> Self {
        Self { fractions, ..self }
    }

    /// Sets what a random split is drawn from.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Takes a link and its reverse for one.
    pub fn symmetric(self, symmetric: bool) -> Self {
        Self { symmetric, ..self }
    }

    /// Keeps the data's own split [as it was published](Dataset::for_published_links).
    pub fn published(self, is_published: bool) -> Self {
        Self { is_published, ..self }
    }

    /// Makes examples of this relation's links alone. The others stay in the graph.
    pub fn relation(self, relation: Option<u32>) -> Self {
        Self { relation, ..self }
    }

    /// Splits each source's links apart from the others', so that each keeps at least one.
    pub fn per_source(self, per_source: bool) -> Self {
        Self { per_source, ..self }
    }

    /// Splits by the time of each link's first event in `history`, with ties in the earlier part.
    pub fn by_time(self, history: Option<History>) -> Self {
        Self { times: history, ..self }
    }

    /// The time at which each link of `graph` came.
    fn arrivals(&self, graph: &Graph) -> impl Fn(Link) -> i64 + use<> {
        let (symmetric, forward) =
            (self.symmetric || graph.relations().is_none(), graph.forward_relations() as u32);
        let name = move |link: Link| match link.relation.checked_sub(forward) {
            Some(relation) => Link { relation, ..link.reversed() },
            None => link,
        };
        let name =
            move |link| if symmetric { name(link).min(name(link).reversed()) } else { name(link) };
        let mut firsts = HashMap::new();
        for events in self.times.iter().map(History::events) {
            for (event, &link) in events.links().iter().enumerate() {
                let first = firsts.entry(name(link)).or_insert(Clock::NEVER);
                *first = events.time(event).min(*first);
            }
        }
        move |link| firsts.get(&name(link)).copied().unwrap_or(Clock::ALWAYS)
    }

    /// `links` in three parts by `order`: all together, or those of each source.
    fn divide(
        &self,
        mut links: Vec<Link>,
        order: impl Fn(Link) -> i64,
        fractions: [f64; 3],
    ) -> [Vec<Link>; 3] {
        let mut parts = <[Vec<Link>; 3]>::default();
        links.sort_unstable();
        for group in links.chunk_by(|a, b| !self.per_source || a.source == b.source) {
            let numbered = group.iter().zip(0..).map(|(&link, at)| (order(link), NodeId::new(at)));
            let splits = Splits::by_time(numbered.collect(), fractions);
            for (part, split) in parts.iter_mut().zip(Split::ALL) {
                part.extend(splits.nodes(split).iter().map(|at| group[at.index()]));
            }
        }
        parts
    }

    /// `data`, which has no history, with its links split and without those that are held out.
    pub fn apply(&self, mut data: Dataset) -> Result<Dataset, GraphError> {
        let (key, arrival) = (Key::new(self.seed).of(Purpose::Split), self.arrivals(&data.graph));
        let order = |link: Link| match self.times {
            Some(_) => arrival(link),
            None => [link.source.get(), link.destination.get(), link.relation]
                .into_iter()
                .fold(key, |key, number| key.at(number.into()))
                .bits() as i64,
        };
        let is_example = |link: &Link| self.relation.is_none_or(|only| link.relation == only);
        let is_in_order = self.times.is_some() || self.per_source;
        if let Some(until) = self.times.as_ref().and_then(History::until) {
            data.graph = data.graph.filtered(|link| arrival(link) <= until)?;
        }
        let keeps_own = self.fractions.is_none() && data.holds_out_links();
        data = if keeps_own && self.is_published {
            data.for_published_links(self.symmetric)?
        } else if keeps_own || !(is_in_order || self.relation.is_some()) {
            data.for_links(self.fractions, self.seed, self.symmetric)?
        } else {
            let fractions = self.fractions.unwrap_or(match self.times {
                _ if self.per_source => Self::PER_SOURCE,
                Some(_) => Splits::BY_TIME,
                None => Dataset::LINK_FRACTIONS,
            });
            let (graph, mirrors) = (&data.graph, Mirrors::of(&data.graph, self.symmetric)?);
            let all =
                graph.distinct_links(|link| Ok(is_example(&link) && mirrors.is_first(link)?))?;
            let [mut train, valid, test] = self.divide(all, order, fractions);
            let is_drawn = valid.len() + test.len() > 0;
            let end = train.iter().map(|&link| arrival(link)).max().unwrap_or(Clock::NEVER);
            let held_out = data.with_non_links(&[], &[])?.with_held_out_links(&valid, &test)?;
            let everything = (!is_drawn).then_some([1.0, 0.0, 0.0]);
            let mut data = held_out.for_links(everything, self.seed, self.symmetric)?;
            if self.times.is_some() && !self.per_source {
                // Other relations' later edges are of the future too.
                data.graph = data.graph.filtered(|link| arrival(link) <= end)?;
            }
            if fractions.iter().sum::<f64>() < 1.0 - 1e-9 {
                train.sort_unstable();
                data = data.training_on(|link| Ok(train.binary_search(&link).is_ok()))?;
            }
            data
        };
        if self.relation.is_some() {
            data = data.training_on(|link| Ok(is_example(&link)))?;
            for split in [Split::Valid, Split::Test] {
                if data.non_links(split).is_empty() {
                    let kept = Vec::from_iter(data.links(split).iter().copied().filter(is_example));
                    data.links[split as usize] = bytemuck::cast_vec(kept).into();
                }
            }
        }
        if is_in_order && data.links(Split::Valid).is_empty() {
            let train = data.links(Split::Train).to_vec();
            let [_, latest, _] = self.divide(train, order, [1.0 - CUT, CUT, 0.0]);
            data.stand_ins = bytemuck::cast_vec(latest).into();
        }
        Ok(data)
    }
}

impl Dataset {
    /// Whether any links validate or test.
    pub fn holds_out_links(&self) -> bool {
        [Split::Valid, Split::Test].iter().any(|&split| !self.links(split).is_empty())
    }

    fn training_on(
        mut self,
        keeps: impl Fn(Link) -> Result<bool, GraphError>,
    ) -> Result<Self, GraphError> {
        let kept = |&link: &Link| keeps(link).map(|keeps| keeps.then_some(link)).transpose();
        let kept =
            self.links(Split::Train).iter().filter_map(kept).collect::<Result<Vec<_>, _>>()?;
        self.links[Split::Train as usize] = bytemuck::cast_vec(kept).into();
        Ok(self)
    }

    /// This data, whose links are split, with a tenth of those that train held out to validate, and none to test. They
    /// are the latest if a [`LinkSplit`] went by time, and otherwise always the same random ones.
    pub fn with_validation_cut(&self) -> Result<Self, GraphError> {
        let mut valid = bytemuck::cast_slice::<_, Link>(&self.stand_ins).to_vec();
        if valid.is_empty() {
            valid = self.links(Split::Train).to_vec();
            Key::new(0).of(Purpose::Split).shuffle(&mut valid);
            valid.truncate((CUT * valid.len() as f64) as usize);
        }
        let mut cut = self.clone().with_non_links(&[], &[])?.with_held_out_links(&valid, &[])?;
        if !valid.is_empty() {
            cut = cut.for_links(None, 0, false)?;
        }
        cut.links[Split::Train as usize] = self.links[Split::Train as usize].clone();
        let graph = cut.graph.clone();
        Self { stand_ins: Array::default(), ..cut }.training_on(|link| graph.contains(link))
    }

    /// For each relation that is not an added reverse, one of its links, if it has any.
    pub fn link_of_each_relation(&self) -> Result<Vec<Option<Link>>, GraphError> {
        let mut found = vec![None; self.graph.forward_relations()];
        let (forward, mut missing) = (found.len() as u32, found.len());
        for node in self.graph.nodes() {
            self.graph.for_links_into(node, forward, |link| {
                missing -= usize::from(found[link.relation as usize].replace(link).is_none());
                Ok(())
            })?;
            if missing == 0 {
                break;
            }
        }
        Ok(found)
    }

    /// Whether `links` all lead from one type of node to one other, as from users to items.
    pub fn is_bipartite(&self, links: &[Link]) -> bool {
        let types = |link: &Link| [link.source, link.destination].map(|end| self.type_of(end));
        let first = links.first().map(types).filter(|[from, to]| from != to);
        first.is_some_and(|first| links.iter().all(|link| types(link) == first))
    }
}
