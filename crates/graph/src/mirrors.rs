//! Which relations hold each other's edges turned round, whatever they are called and whoever made them.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

use crate::{Graph, GraphError, Link, NodeId};

/// About how many edges of each relation are looked at.
const SAMPLE: usize = 1000;
/// A relation mirrors another if it has this share of its edges more than twice what chance gives, or `NEARLY_ALL`.
const SOME: f64 = 0.05;
const NEARLY_ALL: f64 = 0.9;

impl Graph {
    /// The relations of the edges from `source` to `destination`, ascending.
    pub fn relations_between(
        &self,
        source: NodeId,
        destination: NodeId,
    ) -> Result<impl Iterator<Item = u32>, GraphError> {
        let mut rest = self.in_edges(destination)?;
        let next_run = move || {
            let relations = self.relations().map_or(&[][..], |all| &all[rest.clone()]);
            let (relation, len) = relations.first().map_or((0, rest.len()), |&first| {
                (first, relations.partition_point(|&other| other <= first).max(1))
            });
            rest.start += len;
            (len > 0).then(|| (u32::from(relation), &self.sources()[rest.start - len..rest.start]))
        };
        let runs = std::iter::from_fn(next_run);
        Ok(runs.filter(move |(_, run)| run.binary_search(&source).is_ok()).map(|run| run.0))
    }

    /// Calls `visit` with each edge into `node` that is not of an added reverse, once however often it repeats.
    pub(crate) fn for_links_into(
        &self,
        node: NodeId,
        forward: u32,
        mut visit: impl FnMut(Link) -> Result<(), GraphError>,
    ) -> Result<(), GraphError> {
        let (relations, mut last) = (self.in_relations(node)?, None);
        for (index, &source) in self.in_neighbors(node)?.iter().enumerate() {
            let relation = relations.get(index).map_or(0, |&number| number.into());
            let link = Link { source, destination: node, relation };
            if relation < forward && last.replace(link) != Some(link) {
                visit(link)?;
            }
        }
        Ok(())
    }
}

/// The edges of a graph that state the same fact as a link.
pub(crate) struct Mirrors<'a> {
    graph: &'a Graph,
    /// Whether every relation is its own reverse.
    symmetric: bool,
    /// Further pairs of a relation and a reverse of it, in both orders.
    pairs: BTreeSet<[u32; 2]>,
    /// For each relation that is not an added reverse, whether any such relation is a reverse of it.
    spread: Vec<bool>,
    has_spread: bool,
}

/// What is counted of a relation.
#[derive(Clone, Default)]
struct Tally {
    edges: usize,
    destinations: usize,
    sample: Vec<Link>,
}

impl<'a> Mirrors<'a> {
    pub fn of(graph: &'a Graph, symmetric: bool) -> Result<Self, GraphError> {
        let symmetric = symmetric || graph.relations().is_none();
        let mut mirrors = Self {
            graph,
            symmetric,
            pairs: BTreeSet::new(),
            spread: Vec::new(),
            has_spread: false,
        };
        if symmetric && graph.forward_relations() == 1 {
            return Ok(mirrors);
        }
        let tallies = tally(graph)?;
        let reverses = |(relation, counts): (usize, &Tally)| {
            let is_open = |&other: &u32| {
                (other as usize) < tallies.len() && !(symmetric && other as usize == relation)
            };
            let (mut hits, mut backs) = (BTreeMap::<u32, usize>::new(), Vec::new());
            for link in &counts.sample {
                let back = graph.relations_between(link.destination, link.source)?;
                backs.push(Vec::from_iter(back.filter(is_open)));
            }
            backs.iter().flatten().for_each(|&other| *hits.entry(other).or_default() += 1);
            let chance = |other: u32| {
                let theirs = &tallies[other as usize];
                theirs.edges as f64 / (theirs.destinations * counts.destinations).max(1) as f64
            };
            let are_many = |hits: usize, chance: f64| {
                hits > 0
                    && hits as f64
                        >= (SOME + 2.0 * chance).min(NEARLY_ALL) * counts.sample.len() as f64
            };
            hits.retain(|&other, &mut hits| are_many(hits, chance(other)));
            // The reverses may be spread over so many relations that none has many, as with ratings both ways.
            let is_found = |other: &u32| hits.contains_key(other);
            let spread = backs.iter().filter(|back| !back.is_empty() && !back.iter().any(is_found));
            let others =
                (0..tallies.len() as u32).filter(|other| is_open(other) && !is_found(other));
            let is_spread = are_many(spread.count(), others.map(chance).sum());
            Ok((Vec::from_iter(hits.into_keys().map(|other| [relation as u32, other])), is_spread))
        };
        let found: Vec<_>;
        (found, mirrors.spread) =
            tallies.par_iter().enumerate().map(reverses).collect::<Result<_, GraphError>>()?;
        let pairs = found.into_iter().flatten().flat_map(|[a, b]| [[a, b], [b, a]]);
        mirrors.pairs.extend(pairs);
        mirrors.has_spread = mirrors.spread.contains(&true);
        Ok(mirrors)
    }

    /// Whether a link and its reverse in the same relation are one.
    pub fn is_symmetric(&self) -> bool {
        self.symmetric
    }

    /// Whether any reverse was found, rather than given.
    pub fn has_pairs(&self) -> bool {
        self.has_spread || !self.pairs.is_empty()
    }

    fn are_reverses(&self, a: u32, b: u32) -> bool {
        let spread = self.spread.get(a as usize).zip(self.spread.get(b as usize));
        (self.symmetric && a == b)
            || self.pairs.contains(&[a, b])
            || spread.is_some_and(|(a, b)| a | b)
    }

    /// `link`, the edges that mirror it, those that mirror them, and so on.
    pub fn images(&self, link: Link) -> Result<Vec<Link>, GraphError> {
        let (mut found, mut done) = (vec![link], 0);
        while let Some(&next) = found.get(done) {
            for relation in self.graph.relations_between(next.destination, next.source)? {
                let image = Link { relation, ..next.reversed() };
                if self.are_reverses(next.relation, relation) && !found.contains(&image) {
                    found.push(image);
                }
            }
            done += 1;
        }
        Ok(found)
    }

    /// Whether `link` is the one that stands for all its [`images`](Self::images).
    pub fn is_first(&self, link: Link) -> Result<bool, GraphError> {
        if self.symmetric && link.source == link.destination {
            return Ok(false);
        }
        if self.has_pairs() {
            return Ok(self.images(link)?.into_iter().all(|image| link <= image));
        }
        Ok(!self.symmetric
            || link.source < link.destination
            || !self.graph.contains(link.reversed())?)
    }
}

/// A tally of each relation that is not an added reverse, with an even sample of its edges other than loops.
fn tally(graph: &Graph) -> Result<Vec<Tally>, GraphError> {
    let forward = graph.forward_relations();
    let (mut tallies, mut last) = (vec![Tally::default(); forward], vec![None; forward]);
    // Each sample takes every `1 << shift`th edge, and is thinned whenever it has doubled.
    let mut shifts = vec![0; forward];
    for node in graph.nodes() {
        graph.for_links_into(node, forward as u32, |link| {
            let at = link.relation as usize;
            let counts = &mut tallies[at];
            counts.destinations += usize::from(last[at].replace(node) != Some(node));
            if counts.edges.trailing_zeros() >= shifts[at] && link.source != node {
                counts.sample.push(link);
            }
            counts.edges += 1;
            if counts.sample.len() == 2 * SAMPLE {
                counts.sample = counts.sample.iter().copied().step_by(2).collect();
                shifts[at] += 1;
            }
            Ok(())
        })?;
    }
    Ok(tallies)
}
