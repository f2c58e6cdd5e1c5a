//! The links that scoring knows to be real, and so takes for no negatives and lists for nobody.

use std::collections::{HashMap, HashSet};

use nhop_graph::{Dataset, Key, Link, NodeId, Purpose, Split};
use nhop_models::End;
use nhop_torch::tch::Tensor;

use crate::Result;
use crate::data::links::negatives::{Negatives, is_in_graph};

/// What [`Known::answers`] has found.
pub(super) struct Answers {
    lists: HashMap<(NodeId, u32, u32), Vec<u32>>,
    asked: End,
}

impl Answers {
    /// The node that is given, the relation, and the first candidate.
    fn query(&self, data: &Dataset, link: Link) -> (NodeId, u32, u32) {
        (self.asked.of(link)[1], link.relation, self.asked.candidates(data, link).start as u32)
    }

    pub fn of(&self, data: &Dataset, link: Link) -> &[u32] {
        self.lists.get(&self.query(data, link)).map_or(&[], |list| list)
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

    /// For each of `links`, all nodes that make a known link at its end `asked`. They ascend, and count from the first
    /// node that could stand there.
    pub fn answers(&self, links: &[Link], asked: End) -> Result<Answers> {
        let (graph, mut answers) = (self.data.graph(), Answers { lists: HashMap::new(), asked });
        let mut is_given = vec![false; graph.node_count()];
        for &link in links {
            is_given[asked.of(link)[1].index()] = true;
            answers.lists.entry(answers.query(self.data, link)).or_default();
        }
        let is_symmetric = graph.relations().is_none();
        let mut add = |link: Link| {
            for link in [link, link.reversed()].into_iter().take(1 + usize::from(is_symmetric)) {
                let [node, given] = asked.of(link);
                let query = is_given[given.index()].then(|| answers.query(self.data, link));
                if let Some(query) = query
                    && let Some(list) = answers.lists.get_mut(&query)
                {
                    list.push(node.get() - query.2);
                }
            }
        };
        let forward = graph.forward_relations() as u32;
        for destination in graph.nodes() {
            let relations = graph.in_relations(destination)?;
            for (edge, &source) in graph.in_neighbors(destination)?.iter().enumerate() {
                let relation = relations.get(edge).map_or(0, |&relation| relation.into());
                if relation < forward {
                    add(Link { source, destination, relation });
                }
            }
        }
        let loops = links
            .iter()
            .filter(|_| is_symmetric)
            .map(|&link| asked.with(link, asked.of(link)[1].index()));
        self.held_out.iter().copied().chain(loops).for_each(add);
        for list in answers.lists.values_mut() {
            list.sort_unstable();
            list.dedup();
        }
        Ok(answers)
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

/// The number of edges at each node.
pub(crate) fn edge_counts(data: &Dataset) -> Result<Vec<u32>> {
    let (graph, mut counts) = (data.graph(), vec![0u32; data.graph().node_count()]);
    for node in graph.nodes() {
        for source in graph.in_neighbors(node)? {
            [source, &node]
                .iter()
                .for_each(|end| counts[end.index()] = counts[end.index()].saturating_add(1));
        }
    }
    Ok(counts)
}

/// One more than those, as a column. Their products rank links by popularity alone.
pub(super) fn popularity(data: &Dataset) -> Result<Tensor> {
    as_popularity(edge_counts(data)?)
}

/// The same for the nodes with these `counts`.
pub(crate) fn as_popularity(counts: impl IntoIterator<Item = u32>) -> Result<Tensor> {
    let counts = Vec::from_iter(counts.into_iter().map(|count| count as f32 + 1.0));
    Ok(Tensor::f_from_slice(&counts)?.f_view([-1, 1])?)
}
