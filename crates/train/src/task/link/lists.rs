//! Each query's best answers, and the scores of such lists as recommendations.

use std::cmp::Reverse;
use std::collections::HashMap;

use nhop_graph::{Dataset, Link, NodeId, Split};
use nhop_models::End;

use super::ranker::Ranker;
use crate::progress::Observer;
use crate::task::known::{Known, edge_counts};
use crate::{Metric, Result};

/// Means over the sources that have links in a split, and counts of those that need a treatment of their own.
#[derive(Debug)]
pub(super) struct ListScores {
    pub recall: f64,
    pub ndcg: f64,
    /// The share that have a hit, and the mean of one over the rank of the first.
    pub hits: f64,
    pub mrr: f64,
    /// The share of the candidates that are in any list.
    pub coverage: f64,
    pub counts: [(&'static str, usize); 3],
}

impl ListScores {
    pub fn of(&self, metric: Metric) -> f64 {
        match metric {
            Metric::Recall => self.recall,
            Metric::Ndcg => self.ndcg,
            Metric::Hits => self.hits,
            _ => self.mrr,
        }
    }
}

fn gain(place: usize) -> f64 {
    (2.0 + place as f64).log2().recip()
}

/// The places of `counts`, from that of the largest.
pub(crate) fn descending(counts: &[u32]) -> Vec<u32> {
    let mut order = Vec::from_iter(0..counts.len() as u32);
    order.sort_by_key(|&at| Reverse(counts[at as usize]));
    order
}

pub(crate) fn most_popular(data: &Dataset, like: Link, count: usize) -> Result<Vec<(NodeId, f32)>> {
    let (among, edges) = (End::Destination.candidates(data, like), edge_counts(data)?);
    let best = descending(&edges[among.clone()])
        .into_iter()
        .take(count)
        .map(|at| NodeId::new(among.start as u32 + at));
    Ok(best.map(|node| (node, edges[node.index()] as f32)).collect())
}

impl Ranker<'_> {
    /// Whether a run that recommends knows nothing of `node`, which has so many `edges`.
    fn is_unknown(&self, node: NodeId, edges: &[u32]) -> bool {
        let node_type = &self.worker.data().node_types()[self.worker.data().type_of(node)];
        self.config.recommend
            && edges[node.index()] == 0
            && self.config.features_of(node_type).is_none()
    }

    /// Calls `visit(place, list)` for this rank's share of `queries`, with the `count` best nodes for their ends `asked`
    /// that make no `known` link, best first. An unknown node gets the most popular, scored by their numbers of edges.
    fn lists(
        &self,
        (queries, asked): (&[Link], End),
        (known, count): (&Known, usize),
        watch: Observer,
        mut visit: impl FnMut(usize, Vec<(u32, f32)>),
    ) -> Result<()> {
        let (data, mut by_popularity) = (self.worker.data(), HashMap::new());
        let edges = edge_counts(data)?;
        self.ask((queries, asked), known, watch, |part| {
            let lists = match self.is_by_popularity() {
                true => vec![Vec::new(); part.places.len()],
                false => part.candidates.best(&part.queries, &part.known, count)?,
            };
            for ((place, mut list), known) in part.places.zip(lists).zip(part.known) {
                if self.is_by_popularity() || self.is_unknown(asked.of(queries[place])[1], &edges) {
                    let edges = &edges[asked.candidates(data, queries[place])];
                    let order =
                        by_popularity.entry(part.first).or_insert_with(|| descending(edges));
                    let new = order.iter().filter(|at| known.binary_search(at).is_err());
                    list = new.take(count).map(|&at| (at, edges[at as usize] as f32)).collect();
                }
                list.iter_mut().for_each(|entry| entry.0 += part.first as u32);
                visit(place, list);
            }
            Ok(())
        })
    }

    /// For each of `queries`, its `count` best links that are not known, best first. The node at its end `asked` says
    /// only of which type that is. The ranks share the work, and each gets all lists.
    pub fn best_links(
        &self,
        queries: &[(Link, End)],
        count: usize,
        watch: Observer,
    ) -> Result<Vec<Vec<(Link, f32)>>> {
        let (data, group) = (self.worker.data(), self.worker.group());
        let mut found = vec![Vec::new(); queries.len()];
        for asked in End::BOTH {
            let mut places =
                Vec::from_iter((0..queries.len()).filter(|&at| queries[at].1 == asked));
            places.sort_by_key(|&at| asked.candidates(data, queries[at].0).start);
            let (links, mut own) =
                (Vec::from_iter(places.iter().map(|&at| queries[at].0)), Vec::new());
            if links.is_empty() {
                continue;
            }
            self.lists((&links, asked), (&self.known, count), watch, |at, list| {
                own.extend(
                    list.into_iter().flat_map(|(node, score)| [at as u32, node, score.to_bits()]),
                );
            })?;
            if group.size() > 1 {
                own = group.trade(&own.repeat(group.size()), &vec![own.len(); group.size()])?.0;
            }
            for &[at, node, score] in own.as_chunks().0 {
                let link = asked.with(links[at as usize], node as usize);
                found[places[at as usize]].push((link, f32::from_bits(score)));
            }
        }
        Ok(found)
    }

    /// The scores of each source's best `hits_k` destinations against its links in `split`; `None` if there are none.
    /// A list leaves out what the source has seen: its links in the graph, and for a test those that validate.
    pub(super) fn list_scores(&self, split: Split, watch: Observer) -> Result<Option<ListScores>> {
        let (data, count, asked) = (self.worker.data(), self.config.hits_k, End::Destination);
        let query = |link: &Link| (asked.candidates(data, *link).start, link.source, link.relation);
        let mut links = data.links(split).to_vec();
        if data.graph().relations().is_none() {
            links.extend(data.links(split).iter().map(|link| link.reversed()));
        }
        links.sort_unstable_by_key(|link| (query(link), link.destination));
        links.dedup();
        let wanted = Vec::from_iter(links.chunk_by(|a, b| query(a) == query(b)));
        let queries = Vec::from_iter(wanted.iter().map(|links| links[0]));
        let (known, edges) = (Known::but_for(data, &[split, Split::Test]), edge_counts(data)?);
        let (mut sums, mut listed) = ([0.0; 7], vec![0.0; data.graph().node_count()]);
        self.lists((&queries, asked), (&known, count), watch, |place, list| {
            let wanted = wanted[place];
            let is_wanted =
                |node| wanted.binary_search_by_key(&node, |link| link.destination.get()).is_ok();
            let hits = Vec::from_iter((0..list.len()).filter(|&at| is_wanted(list[at].0)));
            let more = [
                hits.len() as f64 / wanted.len() as f64,
                hits.iter().copied().map(gain).sum::<f64>()
                    / (0..wanted.len().min(count)).map(gain).sum::<f64>(),
                f64::from(!hits.is_empty()),
                hits.first().map_or(0.0, |&at| (1.0 + at as f64).recip()),
                f64::from(self.is_unknown(wanted[0].source, &edges)),
                f64::from(list.is_empty()),
                f64::from((1..count).contains(&list.len())),
            ];
            sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
            list.iter().for_each(|entry| listed[entry.0 as usize] = 1.0);
        })?;
        self.worker.group().sum_values(&mut sums)?;
        self.worker.group().sum_values(&mut listed)?;
        let types = queries.chunk_by(|a, b| query(a).0 == query(b).0);
        let candidates: usize = types.map(|alike| asked.candidates(data, alike[0]).len()).sum();
        let mean = |index: usize| sums[index] / queries.len() as f64;
        Ok((!queries.is_empty()).then(|| ListScores {
            recall: mean(0),
            ndcg: mean(1),
            hits: mean(2),
            mrr: mean(3),
            coverage: listed.iter().filter(|&&times| times > 0.0).count() as f64
                / candidates as f64,
            counts: [("unknown_users", 4), ("empty_lists", 5), ("short_lists", 6)]
                .map(|(name, index)| (name, sums[index] as usize)),
        }))
    }
}
