//! Scoring held-out links against negatives, and finding the best new ones, a part at a time.
//!
//! A link that ties with `n` negatives ranks behind half of them.

use std::cmp::Ordering;
use std::ops::Range;

use nhop_graph::{Link, NodeId, Split};
use nhop_models::Scorer;
use nhop_torch::tch::{self, Tensor};

use crate::gnn::Gnn;
use crate::progress::Observer;
use crate::runtime::share;
use crate::task::negatives::{End, Known, popularity};
use crate::{Config, Metric, Result, Worker, metrics};

/// About how many values are in memory at a time.
const PART: usize = 1 << 22;
/// About how many scores a rank computes between two reports of its progress.
const ROUND: usize = 1 << 21;
const RANKING: &str = "ranking links";

/// `links` as a scorer takes them.
pub(crate) fn link_tensor(links: &[Link]) -> Result<Tensor> {
    let numbers = Vec::from_iter(
        bytemuck::cast_slice::<_, u32>(links).iter().map(|&number| i64::from(number)),
    );
    Ok(Tensor::f_from_slice(&numbers)?.f_view([links.len() as i64, 3])?)
}

fn rank(score: f32, others: impl Iterator<Item = f32>) -> f64 {
    // A score that is not a number loses to everything.
    1.0 + others
        .map(|other| {
            if other == score {
                0.5
            } else if other < score {
                0.0
            } else {
                1.0
            }
        })
        .sum::<f64>()
}

/// What a link is ranked against.
enum Rivals<'a> {
    /// Every node at each end.
    All,
    Drawn(usize),
    /// The data's negatives, of which each link has as many, in turn.
    Own(&'a [Link]),
    /// The ascending scores of the data's negatives, which serve all links.
    Shared(Vec<f32>),
}

pub(crate) struct Ranker<'a> {
    worker: &'a Worker,
    /// `None` for the plain dot product.
    scorer: Option<&'a Scorer>,
    /// A row for every node, on the host.
    embeddings: Tensor,
    known: Known<'a>,
}

impl<'a> Ranker<'a> {
    /// Computes every node's embedding.
    pub fn new(gnn: &'a Gnn, scorer: &'a Scorer, watch: Observer) -> Result<Self> {
        let (worker, embeddings) = (gnn.worker, gnn.outputs_of_all(watch)?);
        Ok(Self { worker, scorer: Some(scorer), embeddings, known: Known::new(worker.data()) })
    }

    /// The same links, scored by the number of edges at their ends.
    pub fn by_popularity(self) -> Result<Self> {
        Ok(Self { scorer: None, embeddings: popularity(self.worker.data())?, ..self })
    }

    /// Takes the links that are held out in `splits` for unknown.
    pub fn letting_pass(self, splits: &[Split]) -> Self {
        Self { known: Known::but_for(self.worker.data(), splits), ..self }
    }

    fn with_scorer<T>(&self, score: impl FnOnce(&Scorer) -> T) -> T {
        score(self.scorer.unwrap_or(&Scorer::dot()))
    }

    pub fn embeddings(&self) -> &Tensor {
        &self.embeddings
    }

    pub fn scores(&self, links: &[Link]) -> Result<Vec<f32>> {
        let (mut scores, _no_grad) = (Vec::new(), tch::no_grad_guard());
        for part in links.chunks(PART.div_ceil(self.embeddings.size()[1] as usize)) {
            let part = link_tensor(part)?;
            let part = self.with_scorer(|scorer| scorer.links(&self.embeddings, &part))?;
            nhop_torch::read_matrix(&part, |part| scores.extend_from_slice(part))?;
        }
        Ok(scores)
    }

    pub fn watched_scores(&self, links: &[Link], watch: Observer) -> Result<Vec<f32>> {
        let mut scores = Vec::new();
        for part in links.chunks(ROUND) {
            scores.extend(self.scores(part)?);
            watch(RANKING, scores.len(), links.len())?;
        }
        Ok(scores)
    }

    /// Calls `visit(link, first, scores)` for each of `links`, with the score of every node from `first`
    /// on that could stand at its `end`.
    fn against_all(
        &self,
        links: &[Link],
        end: End,
        mut visit: impl FnMut(Link, usize, &[f32]) -> Result<()>,
    ) -> Result<()> {
        let (data, _no_grad) = (self.worker.data(), tch::no_grad_guard());
        for alike in links.chunk_by(|&a, &b| end.candidates(data, a) == end.candidates(data, b)) {
            let among = end.candidates(data, alike[0]);
            let candidates = self.embeddings.f_narrow(0, among.start as i64, among.len() as i64)?;
            let at_once = (PART / self.with_scorer(Scorer::values_per_score)).max(1);
            for part in alike.chunks(at_once.div_ceil(among.len())) {
                let numbers = link_tensor(part)?;
                let rows = self
                    .embeddings
                    .f_index_select(0, &numbers.f_select(1, matches!(end, End::Source).into())?)?;
                let against = |some: &Tensor| {
                    let relations = numbers.f_select(1, 2)?;
                    Ok(self.with_scorer(|scorer| scorer.against(&rows, &relations, some))?)
                };
                let scores = Tensor::f_cat(
                    &candidates
                        .f_split(at_once as i64, 0)?
                        .iter()
                        .map(against)
                        .collect::<Result<Vec<_>>>()?,
                    1,
                )?;
                nhop_torch::read_matrix(&scores, |scores| {
                    part.iter()
                        .zip(scores.chunks(among.len()))
                        .try_for_each(|(&link, scores)| visit(link, among.start, scores))
                })??;
            }
        }
        Ok(())
    }

    fn roc_auc(&self, split: Split, watch: Observer) -> Result<Option<f64>> {
        let mut marked = Vec::new();
        for (links, truth) in self.known.links_and_non_links(split)?.iter().zip([1.0, 0.0]) {
            marked.extend(
                self.watched_scores(links, watch)?
                    .into_iter()
                    .map(|score| (f64::from(score), truth)),
            );
        }
        Ok(metrics::roc_auc(marked))
    }

    pub fn links_without_negatives(&self, split: Split) -> Result<usize> {
        Ok(self.worker.data().links(split).len() - self.known.links_and_non_links(split)?[0].len())
    }

    /// Gives `add` the ranks of the links `part` among all of a split's `links`.
    fn rank_some(
        &self,
        links: &[Link],
        part: Range<usize>,
        rivals: &Rivals,
        mut add: impl FnMut(f64),
    ) -> Result<()> {
        let among = |link: Link, others: &[Link]| -> Result<f64> {
            let scores = self.scores(&[&[link], others].concat())?;
            Ok(rank(scores[0], scores[1..].iter().copied()))
        };
        match rivals {
            Rivals::All => End::BOTH.into_iter().try_for_each(|end| {
                self.against_all(&links[part.clone()], end, |link, first, scores| {
                    let (real_score, mut rivals) =
                        (scores[end.of(link)[0].index() - first], Vec::new());
                    for (node, &score) in (first..).zip(scores) {
                        if score.partial_cmp(&real_score) != Some(Ordering::Less)
                            && !self.known.contains(end.with(link, node))?
                        {
                            rivals.push(score);
                        }
                    }
                    // An end that nothing could replace is no test of the model.
                    let is_free = |node| !self.known.contains(end.with(link, node)).unwrap_or(true);
                    if !rivals.is_empty() || (first..first + scores.len()).any(is_free) {
                        add(rank(real_score, rivals.into_iter()));
                    }
                    Ok(())
                })
            }),
            Rivals::Drawn(count) => part.into_iter().try_for_each(|at| {
                let made = (0..*count)
                    .map_while(|index| self.known.negative((at, links[at]), index).transpose());
                let made = made.collect::<Result<Vec<_>>>()?;
                if made.is_empty() { Ok(()) } else { among(links[at], &made).map(&mut add) }
            }),
            Rivals::Own(given) => part.into_iter().try_for_each(|at| {
                let each = given.len() / links.len();
                let (tails, heads): (Vec<Link>, Vec<Link>) = given[at * each..][..each]
                    .iter()
                    .partition(|made| made.source == links[at].source);
                // A replacement may by chance be the node that it replaces.
                let sides = if heads.len() < each / 4 {
                    vec![[tails, heads].concat()]
                } else {
                    vec![tails, heads]
                };
                sides
                    .iter()
                    .filter(|side| !side.is_empty())
                    .try_for_each(|side| among(links[at], side).map(&mut add))
            }),
            Rivals::Shared(sorted) => self.scores(&links[part]).map(|scores| {
                for score in scores {
                    let [below, through] = [
                        sorted.partition_point(|&other| other < score),
                        sorted.partition_point(|&other| other <= score),
                    ];
                    add(1.0 + sorted.len() as f64 - (below + through) as f64 / 2.0);
                }
            }),
        }
    }

    fn rivals(&self, split: Split, config: &Config, watch: Observer) -> Result<Rivals<'a>> {
        let (links, given) = (self.worker.data().links(split), self.worker.data().non_links(split));
        if !config.given_negatives || given.is_empty() {
            return Ok(if config.eval_negatives == 0 {
                Rivals::All
            } else {
                Rivals::Drawn(config.eval_negatives)
            });
        }
        let is_of = |(link, negatives): (&Link, &[Link])| {
            negatives
                .iter()
                .all(|made| made.source == link.source || made.destination == link.destination)
        };
        if given.len().is_multiple_of(links.len())
            && links.iter().zip(given.chunks(given.len() / links.len())).all(is_of)
        {
            return Ok(Rivals::Own(given));
        }
        let mut scores = self.watched_scores(given, watch)?;
        scores.sort_unstable_by(f32::total_cmp);
        Ok(Rivals::Shared(scores))
    }

    /// The mean reciprocal rank of `split`'s links, and the share that rank within `hits_k`. The ranks divide them.
    fn ranks(&self, split: Split, config: &Config, watch: Observer) -> Result<Option<[f64; 2]>> {
        let (group, links, mut sums) =
            (self.worker.group(), self.worker.data().links(split), [0.0; 3]);
        let rivals = self.rivals(split, config, watch)?;
        let each = match &rivals {
            Rivals::All => self.worker.data().graph().node_count() / 8,
            Rivals::Drawn(count) => *count,
            Rivals::Own(given) => given.len() / links.len(),
            Rivals::Shared(_) => 1,
        };
        let round = (ROUND / each.max(1)).max(32) * group.size();
        for first in (0..links.len()).step_by(round) {
            let end = links.len().min(first + round);
            let part = share(end - first, group.rank(), group.size());
            self.rank_some(links, first + part.start..first + part.end, &rivals, |rank| {
                let more = [rank.recip(), f64::from(rank <= config.hits_k as f64), 1.0];
                sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
            })?;
            watch(RANKING, end, links.len())?;
        }
        group.sum_values(&mut sums)?;
        Ok((sums[2] > 0.0).then(|| [sums[0] / sums[2], sums[1] / sums[2]]))
    }

    /// Each of `metrics` on the links of `split`; `None` where there are none.
    pub fn metrics(
        &self,
        split: Split,
        metrics: &[Metric],
        config: &Config,
        watch: Observer,
    ) -> Result<Vec<Option<f64>>> {
        let has_links = !self.worker.data().links(split).is_empty();
        let needs_ranks = has_links && metrics.iter().any(|&metric| metric != Metric::RocAuc);
        let ranks = needs_ranks.then(|| self.ranks(split, config, watch)).transpose()?.flatten();
        let area = metrics
            .contains(&Metric::RocAuc)
            .then(|| self.roc_auc(split, watch))
            .transpose()?
            .flatten();
        let value = |metric: &Metric| match metric {
            Metric::RocAuc => area,
            _ => ranks.map(|ranks| ranks[usize::from(*metric == Metric::Hits)]),
        };
        Ok(metrics.iter().map(value).collect())
    }

    /// For each of `nodes`, its `count` best links that are not known, best first. They have the relation of `like`,
    /// and end at nodes of the same type.
    pub fn best_links(
        &self,
        nodes: &[NodeId],
        like: Link,
        count: usize,
        watch: Observer,
    ) -> Result<Vec<(Link, f32)>> {
        let (mut found, mut done) = (Vec::new(), 0);
        for part in
            nodes.chunks((8 * ROUND / self.worker.data().graph().node_count().max(1)).max(32))
        {
            let queries = Vec::from_iter(part.iter().map(|&source| Link { source, ..like }));
            self.against_all(&queries, End::Destination, |query, first, scores| {
                let mut best = Vec::<(Link, f32)>::new();
                for (node, &score) in (first..).zip(scores) {
                    let link = End::Destination.with(query, node);
                    if (best.len() < count || best.last().is_some_and(|last| score > last.1))
                        && link.source != link.destination
                        && !self.known.contains(link)?
                    {
                        best.insert(best.partition_point(|other| other.1 >= score), (link, score));
                        best.truncate(count);
                    }
                }
                found.extend(best);
                Ok(())
            })?;
            done += part.len();
            watch(RANKING, done, nodes.len())?;
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_constant_score_ranks_in_the_middle() {
        assert!((super::rank(0.0, [0.0; 99].into_iter()).recip() - 0.02).abs() < 3e-4);
        assert_eq!(super::rank(1.0, [2.0, 1.0, 0.0].into_iter()), 2.5);
        assert_eq!(super::rank(f32::NAN, [0.0; 3].into_iter()), 4.0);
    }
}
