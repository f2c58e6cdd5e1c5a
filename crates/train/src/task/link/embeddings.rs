//! The embeddings of some nodes, as what asks for links and what answers.

use std::ops::Range;

use nhop_graph::Link;
use nhop_models::{Candidates, End, Pass, Scorer};
use nhop_torch::tch::{self, Device, Kind, Tensor};

use crate::{Config, Result};

/// About how many values are in memory at a time.
const PART: usize = 1 << 22;

/// Its links name their ends by row.
pub(crate) struct Embeddings<'a> {
    scorer: &'a Scorer,
    rows: Tensor,
    /// What each node adds to its scores as an answer, as a column.
    prior: Option<Tensor>,
}

impl<'a> Embeddings<'a> {
    /// `rows` of a run with `config`. `popularity` gives one more than each node's number of edges, as a column.
    pub fn new(
        (scorer, config): (&'a Scorer, &Config),
        rows: Tensor,
        popularity: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Self> {
        let prior = || -> Result<_> {
            let prior = popularity()?.f_log()?.f_mul_scalar(config.popularity_prior)?;
            Ok(prior.f_to_device(rows.device())?)
        };
        let has_prior = config.popularity_prior > 0.0 && config.can_weigh_popularity();
        Ok(Self { prior: has_prior.then(prior).transpose()?, scorer, rows })
    }

    /// `rows` whose dot products are the scores.
    pub fn plain(rows: Tensor) -> Self {
        Self { scorer: Scorer::DOT, rows, prior: None }
    }

    pub fn on_host(&self) -> Result<Tensor> {
        Ok(self.rows.f_to_device(Device::Cpu)?)
    }

    pub fn values_per_score(&self) -> usize {
        self.scorer.values_per_score()
    }

    /// `links` as a scorer takes them.
    fn tensor(&self, links: &[Link]) -> Result<Tensor> {
        let numbers = Vec::from_iter(
            bytemuck::cast_slice::<_, u32>(links).iter().map(|&number| i64::from(number)),
        );
        let numbers = Tensor::f_from_slice(&numbers)?.f_view([links.len() as i64, 3])?;
        Ok(numbers.f_to_device(self.rows.device())?)
    }

    /// The scores of `links`, as answers for their ends `asked`. They can be differentiated.
    pub fn score(&self, links: &[Link], asked: End) -> Result<Tensor> {
        let numbers = self.tensor(links)?;
        let scores = self.scorer.links_asking(&self.rows, &numbers, asked)?;
        let Some(prior) = &self.prior else { return Ok(scores) };
        let answers = numbers.f_select(1, (asked == End::Destination).into())?;
        Ok(scores.f_add(&prior.f_index_select(0, &answers)?.f_view_as(&scores)?)?)
    }

    /// The same on the host, for any number of them.
    pub fn scores(&self, links: &[Link], asked: End) -> Result<Vec<f32>> {
        let (mut scores, _no_grad) = (Vec::new(), tch::no_grad_guard());
        for part in links.chunks(PART.div_ceil(self.rows.size()[1] as usize)) {
            let part = self.score(part, asked)?.f_to_device(Device::Cpu)?;
            nhop_torch::read_matrix(&part, |part| scores.extend_from_slice(part))?;
        }
        Ok(scores)
    }

    fn rows(&self, nodes: &Range<usize>) -> Result<Tensor> {
        Ok(self.rows.f_narrow(0, nodes.start as i64, nodes.len() as i64)?)
    }

    /// What `rows` ask in `relations`, with a column of ones if that meets a prior in the keys.
    fn asking(&self, rows: &Tensor, relations: &Tensor, asked: End) -> Result<Tensor> {
        let queries = tch::no_grad(|| self.scorer.queries(rows, relations, asked))?;
        let ones = || queries.f_narrow(1, 0, 1)?.f_ones_like();
        Ok(if self.prior.is_some() { Tensor::f_cat(&[&queries, &ones()?], 1)? } else { queries })
    }

    /// The queries for the ends `asked` of `links`.
    pub fn queries(&self, links: &[Link], asked: End) -> Result<Tensor> {
        let numbers = self.tensor(links)?;
        let given = numbers.f_select(1, (asked == End::Source).into())?;
        self.asking(&self.rows.f_index_select(0, &given)?, &numbers.f_select(1, 2)?, asked)
    }

    /// The keys of `nodes`, and then their prior if there is one.
    fn keys(&self, nodes: &Range<usize>) -> Result<Tensor> {
        let (rows, _no_grad) = (self.rows(nodes)?, tch::no_grad_guard());
        let keys = self.scorer.keys(&rows)?;
        let Some(prior) = &self.prior else { return Ok(keys) };
        Ok(Tensor::f_cat(&[keys, prior.f_narrow(0, nodes.start as i64, nodes.len() as i64)?], 1)?)
    }

    /// `nodes` as the answers to [`queries`](Self::queries).
    pub fn candidates(&self, pass: &Pass, nodes: &Range<usize>) -> Result<Candidates<'a>> {
        Ok(match self.prior {
            Some(_) => Candidates::new(pass, Scorer::DOT, &self.keys(nodes)?)?,
            None => Candidates::new(pass, self.scorer, &self.rows(nodes)?)?,
        })
    }

    /// On the host, a row for each of `nodes` at `end` of a link in `relation`. The dot product of a source's and a
    /// destination's is the score of their link, unless a perceptron scores.
    pub fn vectors(&self, nodes: &Range<usize>, relation: u32, end: End) -> Result<Tensor> {
        let vectors = match end {
            End::Source => {
                let (count, device) = ([nodes.len() as i64], self.rows.device());
                let relations = Tensor::f_full(count, i64::from(relation), (Kind::Int64, device))?;
                self.asking(&self.rows(nodes)?, &relations, End::Destination)?
            }
            End::Destination => self.keys(nodes)?,
        };
        Ok(vectors.f_to_device(Device::Cpu)?)
    }
}
