//! Edges as examples to learn from and to be scored on.

use std::collections::HashSet;

use nhop_shm::Array;
use rayon::prelude::*;

use crate::mirrors::Mirrors;
use crate::{Clock, Dataset, Graph, GraphError, Key, Link, NodeId, Purpose, Split, Splits};

impl Graph {
    /// Whether the graph has `link`.
    pub fn contains(&self, link: Link) -> Result<bool, GraphError> {
        let mut edges = self.in_edges(link.destination)?;
        if let Some(all) = self.relations() {
            let in_relations = &all[edges.clone()];
            let start = in_relations.partition_point(|&other| u32::from(other) < link.relation);
            edges = edges.start + start
                ..edges.start
                    + start
                    + in_relations[start..]
                        .partition_point(|&other| u32::from(other) == link.relation);
        }
        Ok(self.sources()[edges].binary_search(&link.source).is_ok())
    }

    /// Each link that `counts`, once, other than those of added reverses.
    pub(crate) fn distinct_links(
        &self,
        counts: impl Fn(Link) -> Result<bool, GraphError> + Sync,
    ) -> Result<Vec<Link>, GraphError> {
        let forward = self.forward_relations() as u32;
        let add = |mut links: Vec<Link>, node: u32| {
            let visit = |link| counts(link).map(|counts| links.extend(counts.then_some(link)));
            self.for_links_into(NodeId::new(node), forward, visit).map(|()| links)
        };
        let parts = (0..self.node_count() as u32).into_par_iter().try_fold(Vec::new, add);
        let parts = parts.collect::<Result<Vec<_>, _>>()?;
        let mut links = Vec::with_capacity(parts.iter().map(Vec::len).sum());
        parts.into_iter().for_each(|part| links.extend(part));
        Ok(links)
    }

    /// The relations that are not the added reverse of another.
    pub fn forward_relations(&self) -> usize {
        self.relation_count() >> u8::from(self.has_reverse_relations())
    }
}

impl Dataset {
    pub(crate) const LINK_FRACTIONS: [f64; 3] = [0.85, 0.05, 0.1];

    /// The links of one part. All are empty unless they were set, or made by [`for_links`](Self::for_links).
    pub fn links(&self, split: Split) -> &[Link] {
        bytemuck::cast_slice(&self.links[split as usize])
    }

    /// Sets the links that validate and test.
    pub fn with_held_out_links(
        mut self,
        valid: &[Link],
        test: &[Link],
    ) -> Result<Self, GraphError> {
        self.links =
            [&[], valid, test].map(|links| Array::from(bytemuck::cast_slice(links).to_vec()));
        self.check_links().map(|()| self)
    }

    /// The pairs that the links of one part are scored against, if the data came with any.
    pub fn non_links(&self, split: Split) -> &[Link] {
        bytemuck::cast_slice(&self.non_links[split as usize])
    }

    /// Sets those pairs.
    pub fn with_non_links(mut self, valid: &[Link], test: &[Link]) -> Result<Self, GraphError> {
        self.non_links =
            [&[], valid, test].map(|links| Array::from(bytemuck::cast_slice(links).to_vec()));
        self.check_links().map(|()| self)
    }

    pub(crate) fn check_links(&self) -> Result<(), GraphError> {
        for (split, numbers) in
            Split::ALL.into_iter().cycle().zip(self.links.iter().chain(&self.non_links))
        {
            GraphError::check_length(
                "numbers in the links",
                numbers.len(),
                numbers.len().next_multiple_of(3),
            )?;
            let (nodes, relations) = (self.graph.node_count(), self.graph.relation_count());
            let is_stray = |link: &&Link| {
                link.source.max(link.destination).index() >= nodes
                    || link.relation as usize >= relations
            };
            if let Some(link) = bytemuck::cast_slice::<_, Link>(numbers).iter().find(is_stray) {
                let (what, id) = (
                    format!("a {split} link of relation {}", link.relation),
                    link.source.max(link.destination).get(),
                );
                return Err(GraphError::UnknownNode { what, id, nodes });
            }
        }
        Ok(())
    }

    /// The data set for link prediction. Its graph lacks the links that validate and test, with their duplicates
    /// and mirror images, and each other link trains once. With `symmetric`, or without relations, a link and its
    /// reverse are one. Any relation that holds many of another's edges turned round is a reverse of it.
    ///
    /// Links that are held out already stay so, unless there are `fractions` for a random split. The
    /// default is 85/5/10.
    pub fn for_links(
        mut self,
        fractions: Option<[f64; 3]>,
        seed: u64,
        symmetric: bool,
    ) -> Result<Self, GraphError> {
        let graph = self.graph.clone();
        let [mut valid, mut test] =
            [Split::Valid, Split::Test].map(|split| self.links(split).to_vec());
        let mirrors = Mirrors::of(&graph, symmetric)?;
        let mut train = graph.distinct_links(|link| mirrors.is_first(link))?;
        if fractions.is_some() || valid.len() + test.len() == 0 {
            let [keep, to_valid, to_test] = fractions
                .unwrap_or(Self::LINK_FRACTIONS)
                .map(|share| (share * train.len() as f64).round() as usize);
            if keep < train.len() {
                Key::new(seed).of(Purpose::Split).shuffle(&mut train);
            }
            test = train.split_off(train.len().saturating_sub(to_test));
            valid = train.split_off(train.len().saturating_sub(to_valid));
            train.truncate(keep);
            self.non_links = Default::default();
        }
        let twins =
            |link: Link| [link, if mirrors.is_symmetric() { link.reversed() } else { link }];
        if self.non_links.iter().all(|given| given.is_empty()) {
            // A link counts once, and one that tests does not also validate.
            let mut seen = HashSet::new();
            for links in [&mut test, &mut valid] {
                links.retain(|&link| seen.insert(twins(link).into_iter().min()));
            }
        }
        let images = |links: &[Link]| {
            let all = links.par_iter().map(|&link| mirrors.images(link));
            all.collect::<Result<Vec<_>, _>>().map(|all| all.concat())
        };
        let mut hidden = [&valid[..], &test].concat();
        if mirrors.has_pairs() {
            // Each relation has a score of its own to learn.
            (hidden, train) = (images(&hidden)?, images(&train)?);
            let is_twin = |link: Link| {
                link.source > link.destination && graph.contains(link.reversed()).unwrap_or(false)
            };
            train.retain(|&link| !(mirrors.is_symmetric() && is_twin(link)));
        }
        let mut hidden = Vec::from_iter(hidden.into_iter().flat_map(twins));
        hidden.par_sort_unstable();
        let forward = graph.forward_relations() as u32;
        let is_kept = |link: Link| {
            let link = if link.relation < forward {
                link
            } else {
                Link { relation: link.relation - forward, ..link.reversed() }
            };
            hidden.binary_search(&link).is_err()
        };
        if !hidden.is_empty() {
            train.retain(|&link| is_kept(link));
            (self.graph, self.training_graph) = (graph.filtered(is_kept)?, None);
        }
        self.links = [train, valid, test].map(|links| Array::from(bytemuck::cast_vec(links)));
        Ok(self)
    }

    /// As [`for_links`](Self::for_links), with the data's own split exactly as it was published: every edge
    /// trains, even one that [gives a held-out link away](Self::leaking_links). Only a graph that has all the
    /// held-out links, and so lists them as well, loses them.
    pub fn for_published_links(mut self, symmetric: bool) -> Result<Self, GraphError> {
        let held_out = [Split::Valid, Split::Test].into_iter().flat_map(|split| self.links(split));
        let mut lists_all = true;
        for &link in held_out {
            lists_all &= self.graph.contains(link)?;
        }
        if lists_all {
            return self.for_links(None, 0, symmetric);
        }
        let (graph, symmetric) = (&self.graph, symmetric || self.graph.relations().is_none());
        let train = graph.distinct_links(|link| {
            let is_later = link.source >= link.destination;
            Ok(!(symmetric && is_later && graph.contains(link.reversed())?))
        })?;
        self.links[Split::Train as usize] = Array::from(bytemuck::cast_vec(train));
        Ok(self)
    }

    /// The data set for predicting its timed links: each timed event is an example, and they are split by time. If they
    /// are the examples already and have no labels, their split stays, unless there are `fractions` for another.
    pub fn for_timed_links(self, fractions: Option<[f64; 3]>) -> Result<Self, GraphError> {
        let Some(history) = self.history.clone() else { return Ok(self) };
        if history.examples_are_events() && self.labels.is_none() && fractions.is_none() {
            return Ok(self);
        }
        let times = (0..history.events().count()).map(|event| history.events().time(event));
        let timed = times.zip((0..).map(NodeId::new)).filter(|event| event.0 != Clock::ALWAYS);
        let splits = Splits::by_time(timed.collect(), fractions.unwrap_or(Splits::BY_TIME));
        self.with_history(history.of_events())?.with_splits(splits)
    }

    /// How many links of `split` the graph gives away, by having them, or any edge the other way that is not of an
    /// added reverse.
    pub fn leaking_links(&self, split: Split) -> Result<usize, GraphError> {
        let (graph, forward) = (&self.graph, self.graph.forward_relations() as u32);
        let leaks = |&link: &Link| {
            let mut back = graph.relations_between(link.destination, link.source)?;
            Ok(usize::from(graph.contains(link)? || back.any(|relation| relation < forward)))
        };
        self.links(split).par_iter().map(leaks).sum()
    }

    /// How many links of `split` have an edge of another relation beside them, from the same source to the same
    /// destination. Whether that states the same fact, only the data's owner knows.
    pub fn links_beside_edges(&self, split: Split) -> Result<usize, GraphError> {
        let (graph, forward) = (&self.graph, self.graph.forward_relations() as u32);
        let has_one = |link: &Link| {
            let mut beside = graph.relations_between(link.source, link.destination)?;
            Ok(usize::from(beside.any(|other| other != link.relation && other < forward)))
        };
        self.links(split).par_iter().map(has_one).sum()
    }
}
