//! Scoring held-out links against negatives, and finding the best new ones, a part at a time.
//!
//! A link that ties with `n` negatives ranks behind half of them.

use nhop_graph::{Link, NodeId, Split};
use nhop_models::Scorer;
use nhop_torch::tch::{self, Tensor};

use super::negatives::{End, Known};
use crate::schedule::share;
use crate::{Config, Metric, Result, Worker, metrics};

/// About how many values are in memory at a time.
const PART: usize = 1 << 22;

/// `links` as a scorer takes them.
pub(crate) fn link_tensor(links: &[Link]) -> Result<Tensor> {
    let numbers = Vec::from_iter(
        bytemuck::cast_slice::<_, u32>(links).iter().map(|&number| i64::from(number)),
    );
    Ok(Tensor::f_from_slice(&numbers)?.f_view([links.len() as i64, 3])?)
}

fn rank(own: f32, others: impl Iterator<Item = f32>) -> f64 {
    // A score that is not a number loses to everything.
    1.0 + others
        .map(|other| {
            if other == own {
                0.5
            } else if other < own {
                0.0
            } else {
                1.0
            }
        })
        .sum::<f64>()
}

pub(crate) struct Ranker<'a> {
    worker: &'a Worker,
    scorer: &'a Scorer,
    /// A row for every node, on the host.
    embeddings: Tensor,
    known: Known<'a>,
}

impl<'a> Ranker<'a> {
    pub fn new(worker: &'a Worker, scorer: &'a Scorer, embeddings: Tensor) -> Self {
        Self { worker, scorer, embeddings, known: Known::new(worker.data()) }
    }

    pub fn embeddings(&self) -> &Tensor {
        &self.embeddings
    }

    pub fn scores(&self, links: &[Link]) -> Result<Vec<f32>> {
        let (mut scores, _no_grad) = (Vec::new(), tch::no_grad_guard());
        for part in links.chunks(PART.div_ceil(self.embeddings.size()[1] as usize)) {
            nhop_torch::read_matrix(
                &self.scorer.links(&self.embeddings, &link_tensor(part)?)?,
                |part| scores.extend_from_slice(part),
            )?;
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
            let at_once = (PART / self.scorer.values_per_score()).max(1);
            for part in alike.chunks(at_once.div_ceil(among.len())) {
                let numbers = link_tensor(part)?;
                let rows = self
                    .embeddings
                    .f_index_select(0, &numbers.f_select(1, matches!(end, End::Source).into())?)?;
                let against = |some: &Tensor| {
                    Ok(self.scorer.against(&rows, &numbers.f_select(1, 2)?, some)?)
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

    fn roc_auc(&self, split: Split) -> Result<Option<f64>> {
        let (links, made) = (self.worker.data().links(split), self.known.non_links(split)?);
        let marked = |links, truth| {
            Ok::<_, crate::TrainError>(
                self.scores(links)?.into_iter().map(move |score| (f64::from(score), truth)),
            )
        };
        Ok(metrics::roc_auc(marked(links, 1.0)?.chain(marked(&made, 0.0)?).collect()))
    }

    /// The mean reciprocal rank of `links`, and the share that rank within `hits_k`. The ranks divide them.
    fn ranks(&self, links: &[Link], config: &Config) -> Result<[f64; 2]> {
        let (group, mut sums) = (self.worker.group(), [0.0; 3]);
        let mut add = |rank: f64| {
            sums = [
                sums[0] + rank.recip(),
                sums[1] + f64::from(rank <= config.hits_k as f64),
                sums[2] + 1.0,
            ]
        };
        let own = share(links.len(), group.rank(), group.size());
        if config.eval_negatives == 0 {
            for end in End::BOTH {
                self.against_all(&links[own.clone()], end, |link, first, scores| {
                    let own = scores[end.of(link)[0].index() - first];
                    let mut rivals = Vec::new();
                    for (node, &score) in (first..).zip(scores).filter(|(_, score)| {
                        score.partial_cmp(&&own) != Some(std::cmp::Ordering::Less)
                    }) {
                        rivals
                            .extend((!self.known.contains(end.with(link, node))?).then_some(score));
                    }
                    add(rank(own, rivals.into_iter()));
                    Ok(())
                })?;
            }
        }
        for position in own.filter(|_| config.eval_negatives > 0) {
            let made = (0..config.eval_negatives)
                .map(|index| self.known.negative((position, links[position]), index));
            let scores = self.scores(
                &[Ok(links[position])].into_iter().chain(made).collect::<Result<Vec<_>>>()?,
            )?;
            add(rank(scores[0], scores[1..].iter().copied()));
        }
        group.sum_values(&mut sums)?;
        Ok([sums[0] / sums[2], sums[1] / sums[2]])
    }

    /// Each of `metrics` on the links of `split`; `None` where there are none.
    pub fn metrics(
        &self,
        split: Split,
        metrics: &[Metric],
        config: &Config,
    ) -> Result<Vec<Option<f64>>> {
        let links = self.worker.data().links(split);
        let needs_ranks =
            !links.is_empty() && metrics.iter().any(|&metric| metric != Metric::RocAuc);
        let ranks = needs_ranks.then(|| self.ranks(links, config)).transpose()?;
        let value = |metric: &Metric| match metric {
            Metric::RocAuc => self.roc_auc(split),
            _ => Ok(ranks.map(|ranks| ranks[usize::from(*metric == Metric::Hits)])),
        };
        metrics.iter().map(value).collect()
    }

    /// For each of `nodes`, its `count` best links in `relation` to nodes of the type that `like` is of,
    /// without those that are known, best first.
    pub fn best_links(
        &self,
        nodes: &[NodeId],
        relation: u32,
        like: NodeId,
        count: usize,
    ) -> Result<Vec<(Link, f32)>> {
        let (queries, mut found) = (
            Vec::from_iter(nodes.iter().map(|&source| Link {
                source,
                destination: like,
                relation,
            })),
            Vec::new(),
        );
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
