//! The ranks of held-out links among their negatives. A link that ties with `n` of those ranks behind half of them.

use std::collections::BTreeMap;
use std::ops::Range;

use nhop_graph::{Link, Split};
use nhop_models::End;

use super::ranker::{RANKING, ROUND, Ranker};
use crate::progress::Observer;
use crate::runtime::share;
use crate::task::TestScores;
use crate::{Metric, Result, metrics};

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

/// What a link is ranked against, unless that is every node.
enum Rivals<'a> {
    Drawn(usize),
    /// The data's negatives, of which each link has as many, in turn.
    Own(&'a [Link]),
    /// The ascending scores of the data's negatives, which serve all links.
    Shared(Vec<f32>),
}

/// The means over some ranks of one over each, and of being within each of four cuts, the last of which is the run's.
#[derive(Clone, Copy)]
pub(super) struct Means([f64; 5]);

impl Means {
    pub fn of(self, metric: Metric) -> f64 {
        self.0[if metric == Metric::Hits { 4 } else { 0 }]
    }
}

/// The sums for those, and last their count: over all ranks, those of each end, and those of each relation.
pub(super) struct Ranks {
    sums: Vec<[f64; 6]>,
    cuts: [usize; 4],
}

impl Ranks {
    const RELATIONS: usize = 3;

    fn add(&mut self, link: Link, asked: Option<End>, rank: f64) {
        let hits = self.cuts.map(|cut| f64::from(rank <= cut as f64));
        let groups = [
            Some(0),
            asked.map(|end| 1 + end as usize),
            Some(Self::RELATIONS + link.relation as usize),
        ];
        for group in groups.into_iter().flatten() {
            let more = [rank.recip()].into_iter().chain(hits).chain([1.0]);
            self.sums[group].iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
        }
    }

    fn means(&self, group: usize) -> Option<Means> {
        let [sums @ .., count] = self.sums[group];
        (count > 0.0).then(|| Means(sums.map(|sum| sum / count)))
    }

    pub fn all(&self) -> Option<Means> {
        self.means(0)
    }

    fn by_name(&self, group: usize) -> BTreeMap<String, f64> {
        let names = ["mrr".into()].into_iter().chain(self.cuts.map(|cut| format!("hits@{cut}")));
        names.zip(self.means(group).into_iter().flat_map(|means| means.0)).collect()
    }

    /// `scores` with these, for a graph whose relations have `names`.
    pub fn report(&self, mut scores: TestScores, names: &[String]) -> TestScores {
        scores.others.extend(self.by_name(0));
        for (name, group) in names.iter().zip(Self::RELATIONS..self.sums.len()) {
            let count = self.means(group).map(|_| ("queries".into(), self.sums[group][5]));
            if count.is_some() {
                scores
                    .relations
                    .insert(name.clone(), self.by_name(group).into_iter().chain(count).collect());
            }
        }
        let mrr = |end: End| Some(self.means(1 + end as usize).filter(|_| !names.is_empty())?.0[0]);
        scores.with("mrr_heads", mrr(End::Source)).with("mrr_tails", mrr(End::Destination))
    }
}

impl<'a> Ranker<'a> {
    pub(super) fn roc_auc(&self, split: Split, watch: Observer) -> Result<Option<f64>> {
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

    pub(super) fn links_without_negatives(&self, split: Split) -> Result<usize> {
        Ok(self.worker.data().links(split).len() - self.known.links_and_non_links(split)?[0].len())
    }

    /// Adds the ranks of the links `part` among all of a split's `links`.
    fn rank_some(
        &self,
        links: &[Link],
        part: Range<usize>,
        rivals: &Rivals,
        ranks: &mut Ranks,
    ) -> Result<()> {
        // Each negative meets the link as an answer for the end that it replaces.
        let among = |link: Link, others: &[Link]| -> Result<f64> {
            let mut found = 1.0;
            for asked in End::BOTH {
                let is_for =
                    |made: &&Link| (made.source == link.source) == (asked == End::Destination);
                let side = Vec::from_iter(
                    [&link].into_iter().chain(others.iter().filter(is_for)).copied(),
                );
                let scores = self.scores(&side, asked)?;
                found += rank(scores[0], scores[1..].iter().copied()) - 1.0;
            }
            Ok(found)
        };
        match rivals {
            Rivals::Drawn(count) => part.into_iter().try_for_each(|at| {
                let made = (0..*count)
                    .map_while(|index| self.known.negative((at, links[at]), index).transpose());
                let made = made.collect::<Result<Vec<_>>>()?;
                if made.is_empty() {
                    Ok(())
                } else {
                    among(links[at], &made).map(|rank| ranks.add(links[at], None, rank))
                }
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
                sides.iter().filter(|side| !side.is_empty()).try_for_each(|side| {
                    among(links[at], side).map(|rank| ranks.add(links[at], None, rank))
                })
            }),
            Rivals::Shared(sorted) => {
                self.scores(&links[part.clone()], End::Destination).map(|scores| {
                    for (score, &link) in scores.into_iter().zip(&links[part]) {
                        let [below, through] = [
                            sorted.partition_point(|&other| other < score),
                            sorted.partition_point(|&other| other <= score),
                        ];
                        ranks.add(
                            link,
                            None,
                            1.0 + sorted.len() as f64 - (below + through) as f64 / 2.0,
                        );
                    }
                })
            }
        }
    }

    fn rivals(&self, split: Split, watch: Observer) -> Result<Option<Rivals<'a>>> {
        let (links, given) = (self.worker.data().links(split), self.worker.data().non_links(split));
        if !self.config.given_negatives || given.is_empty() {
            return Ok(Some(self.config.eval_negatives)
                .filter(|&count| count > 0)
                .map(Rivals::Drawn));
        }
        let is_of = |(link, negatives): (&Link, &[Link])| {
            negatives
                .iter()
                .all(|made| made.source == link.source || made.destination == link.destination)
        };
        if given.len().is_multiple_of(links.len())
            && links.iter().zip(given.chunks(given.len() / links.len())).all(is_of)
        {
            return Ok(Some(Rivals::Own(given)));
        }
        let mut scores = self.watched_scores(given, watch)?;
        scores.sort_unstable_by(f32::total_cmp);
        Ok(Some(Rivals::Shared(scores)))
    }

    /// Adds the ranks of both ends of `links` among all nodes that make no known link there.
    fn rank_among_all(&self, links: &[Link], ranks: &mut Ranks, watch: Observer) -> Result<()> {
        let (data, mut links) = (self.worker.data(), links.to_vec());
        for asked in End::BOTH {
            links.sort_by_key(|&link| asked.candidates(data, link).start);
            self.ask((&links, asked), &self.known, watch, |part| {
                let links = &links[part.places];
                let targets = Vec::from_iter(
                    links.iter().map(|&link| asked.of(link)[0].get() - part.first as u32),
                );
                let found = part.candidates.ranks(&part.queries, &part.known, &targets)?;
                for ((&link, rank), known) in links.iter().zip(found).zip(&part.known) {
                    // An end that nothing could replace is no test of the model.
                    if known.len() < asked.candidates(data, link).len() {
                        ranks.add(link, Some(asked), rank);
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Those of the links of `split`. The job's ranks divide them.
    pub(super) fn ranks(&self, split: Split, watch: Observer) -> Result<Ranks> {
        let (data, group) = (self.worker.data(), self.worker.group());
        let sums = vec![[0.0; 6]; Ranks::RELATIONS + data.graph().relation_count()];
        let (links, mut ranks) =
            (data.links(split), Ranks { sums, cuts: [1, 3, 10, self.config.hits_k] });
        match self.rivals(split, watch)? {
            None => self.rank_among_all(links, &mut ranks, watch)?,
            Some(rivals) => {
                let each = match &rivals {
                    Rivals::Drawn(count) => *count,
                    Rivals::Own(given) => given.len() / links.len(),
                    Rivals::Shared(_) => 1,
                };
                let round = (ROUND / each.max(1)).max(32) * group.size();
                for first in (0..links.len()).step_by(round) {
                    let end = links.len().min(first + round);
                    let part = share(end - first, group.rank(), group.size());
                    self.rank_some(
                        links,
                        first + part.start..first + part.end,
                        &rivals,
                        &mut ranks,
                    )?;
                    watch(RANKING, end, links.len())?;
                }
            }
        }
        group.sum_values(ranks.sums.as_flattened_mut())?;
        Ok(ranks)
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
