//! The embeddings of all nodes, and the queries that they answer a part at a time.

use std::ops::Range;

use nhop_graph::{Link, Split};
use nhop_models::{Candidates, End, Scorer};
use nhop_torch::tch::{self, Device, Kind, Tensor};

use crate::gnn::Gnn;
use crate::progress::Observer;
use crate::runtime::share;
use crate::task::known::{Known, popularity};
use crate::{Config, Result, Worker};

/// About how many values are in memory at a time.
const PART: usize = 1 << 22;
/// About how many pairs a rank scores between two reports of its progress, one by one and as products.
pub(super) const ROUND: usize = 1 << 21;
const ROUND_OF_PRODUCTS: usize = 1 << 28;
pub(super) const RANKING: &str = "ranking links";

/// A rank's share of some queries that have the same candidates.
pub(super) struct Part<'a> {
    /// Where they are among all.
    pub places: Range<usize>,
    /// The node of the first candidate.
    pub first: usize,
    pub candidates: &'a Candidates<'a>,
    pub queries: Tensor,
    /// For each, the candidates that make a known link.
    pub known: Vec<&'a [u32]>,
}

pub(crate) struct Ranker<'a> {
    pub(super) worker: &'a Worker,
    pub(super) config: &'a Config,
    /// `None` for popularity.
    scorer: Option<&'a Scorer>,
    /// A row for every node, where inference has left them.
    embeddings: Tensor,
    /// What each node adds to its scores as an answer, as a column.
    prior: Option<Tensor>,
    pub(super) known: Known<'a>,
}

impl<'a> Ranker<'a> {
    /// Computes every node's embedding.
    pub fn new(gnn: &'a Gnn, scorer: &'a Scorer, watch: Observer) -> Result<Self> {
        let (worker, config) = (gnn.worker, &gnn.config);
        let nodes = Vec::from_iter(worker.data().graph().nodes()).into();
        let embeddings = gnn.infer(&nodes, (true, false), watch)?.outputs.f_to_kind(Kind::Float)?;
        worker.group().finish_gpu_sums()?;
        let prior = || -> Result<_> {
            let prior =
                popularity(worker.data())?.f_log()?.f_mul_scalar(config.popularity_prior)?;
            Ok(prior.f_to_device(embeddings.device())?)
        };
        let has_prior = config.popularity_prior > 0.0 && config.can_weigh_popularity();
        Ok(Self {
            prior: has_prior.then(prior).transpose()?,
            worker,
            config,
            scorer: Some(scorer),
            embeddings,
            known: Known::new(worker.data()),
        })
    }

    /// The same links, scored by the number of edges at their ends.
    pub fn by_popularity(self) -> Result<Self> {
        Ok(Self { scorer: None, prior: None, embeddings: popularity(self.worker.data())?, ..self })
    }

    pub(super) fn is_by_popularity(&self) -> bool {
        self.scorer.is_none()
    }

    /// Takes the links that are held out in `splits` for unknown.
    pub fn letting_pass(self, splits: &[Split]) -> Self {
        Self { known: Known::but_for(self.worker.data(), splits), ..self }
    }

    /// On the host.
    pub fn embeddings(&self) -> Result<Tensor> {
        Ok(self.embeddings.f_to_device(Device::Cpu)?)
    }

    /// `links` as a scorer takes them.
    fn tensor(&self, links: &[Link]) -> Result<Tensor> {
        let numbers = Vec::from_iter(
            bytemuck::cast_slice::<_, u32>(links).iter().map(|&number| i64::from(number)),
        );
        let numbers = Tensor::f_from_slice(&numbers)?.f_view([links.len() as i64, 3])?;
        Ok(numbers.f_to_device(self.embeddings.device())?)
    }

    /// The scores of `links`, as answers for their ends `asked`.
    pub(super) fn scores(&self, links: &[Link], asked: End) -> Result<Vec<f32>> {
        let (mut scores, dot, _no_grad) = (Vec::new(), Scorer::dot(), tch::no_grad_guard());
        for part in links.chunks(PART.div_ceil(self.embeddings.size()[1] as usize)) {
            let numbers = self.tensor(part)?;
            let mut part =
                self.scorer.unwrap_or(&dot).links_asking(&self.embeddings, &numbers, asked)?;
            if let Some(prior) = &self.prior {
                let answers = numbers.f_select(1, (asked == End::Destination).into())?;
                part = part.f_add(&prior.f_index_select(0, &answers)?.f_view_as(&part)?)?;
            }
            nhop_torch::read_matrix(&part.f_to_device(Device::Cpu)?, |part| {
                scores.extend_from_slice(part)
            })?;
        }
        Ok(scores)
    }

    pub fn watched_scores(&self, links: &[Link], watch: Observer) -> Result<Vec<f32>> {
        let mut scores = Vec::new();
        for part in links.chunks(ROUND) {
            scores.extend(self.scores(part, End::Destination)?);
            watch(RANKING, scores.len(), links.len())?;
        }
        Ok(scores)
    }

    fn rows(&self, nodes: &Range<usize>) -> Result<Tensor> {
        Ok(self.embeddings.f_narrow(0, nodes.start as i64, nodes.len() as i64)?)
    }

    /// `queries` with a column of ones, if that meets a prior in the keys.
    fn meeting_prior(&self, queries: Tensor) -> Result<Tensor> {
        let ones = || queries.f_narrow(1, 0, 1)?.f_ones_like();
        Ok(if self.prior.is_some() { Tensor::f_cat(&[&queries, &ones()?], 1)? } else { queries })
    }

    /// The keys of `nodes` and their prior, if there is one.
    fn keys_with_prior(&self, nodes: &Range<usize>) -> Result<Option<Tensor>> {
        let (Some(scorer), Some(prior)) = (self.scorer, &self.prior) else { return Ok(None) };
        let prior = prior.f_narrow(0, nodes.start as i64, nodes.len() as i64)?;
        Ok(Some(Tensor::f_cat(&[scorer.keys(&self.rows(nodes)?)?, prior], 1)?))
    }

    /// On the host, a row for each node that could stand at `end` of `like`. The dot product of a source's and a
    /// destination's is the score of their link, unless a perceptron scores.
    pub fn vectors(&self, like: Link, end: End) -> Result<Tensor> {
        let nodes = end.candidates(self.worker.data(), like);
        let (rows, dot) = (self.rows(&nodes)?, Scorer::dot());
        let (scorer, _no_grad) = (self.scorer.unwrap_or(&dot), tch::no_grad_guard());
        let relations = Tensor::f_full(
            [rows.size()[0]],
            i64::from(like.relation),
            (Kind::Int64, rows.device()),
        )?;
        let vectors = match end {
            End::Source => {
                self.meeting_prior(scorer.queries(&rows, &relations, End::Destination)?)?
            }
            End::Destination => {
                self.keys_with_prior(&nodes)?.map_or_else(|| scorer.keys(&rows), Ok)?
            }
        };
        Ok(vectors.f_to_device(Device::Cpu)?)
    }

    /// Asks for the ends `asked` of `links`, with `visit` for this rank's share of each round. All ranks have the
    /// same rounds. Links with the same candidates should be next to each other.
    pub(super) fn ask(
        &self,
        (links, asked): (&[Link], End),
        known: &Known,
        watch: Observer,
        mut visit: impl FnMut(Part) -> Result<()>,
    ) -> Result<()> {
        let (data, group, dot) = (self.worker.data(), self.worker.group(), Scorer::dot());
        let (scorer, answers, _no_grad) =
            (self.scorer.unwrap_or(&dot), known.answers(links, asked)?, tch::no_grad_guard());
        let (pass, mut done) = (self.worker.pass()?, 0);
        for alike in links.chunk_by(|&a, &b| asked.candidates(data, a) == asked.candidates(data, b))
        {
            let among = asked.candidates(data, alike[0]);
            let candidates = &match self.keys_with_prior(&among)? {
                Some(keys) => Candidates::new(&pass, &dot, &keys)?,
                None => Candidates::new(&pass, scorer, &self.rows(&among)?)?,
            };
            let each = ROUND_OF_PRODUCTS / (among.len() * scorer.values_per_score());
            for round in alike.chunks(each.clamp(256, 1 << 14) * group.size()) {
                let own = share(round.len(), group.rank(), group.size());
                let (places, numbers) =
                    (done + own.start..done + own.end, self.tensor(&round[own.clone()])?);
                let given = self
                    .embeddings
                    .f_index_select(0, &numbers.f_select(1, (asked == End::Source).into())?)?;
                let queries =
                    self.meeting_prior(scorer.queries(&given, &numbers.f_select(1, 2)?, asked)?)?;
                let known = round[own].iter().map(|&link| answers.of(data, link)).collect();
                visit(Part { places, first: among.start, candidates, queries, known })?;
                done += round.len();
                watch(RANKING, done, links.len())?;
            }
        }
        Ok(())
    }
}
