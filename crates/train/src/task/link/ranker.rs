//! The embeddings of all nodes, and the queries that they answer a part at a time.

use std::ops::Range;

use nhop_graph::{Link, Split};
use nhop_models::{Candidates, End, Scorer};
use nhop_torch::tch::{self, Kind, Tensor};

use super::embeddings::Embeddings;
use crate::gnn::Gnn;
use crate::progress::Observer;
use crate::runtime::share;
use crate::task::known::{Known, popularity};
use crate::{Config, Result, Worker};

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
    /// A row for every node, where inference has left them.
    embeddings: Embeddings<'a>,
    is_by_popularity: bool,
    pub(super) known: Known<'a>,
}

impl<'a> Ranker<'a> {
    /// Computes every node's embedding.
    pub fn new(gnn: &'a Gnn, scorer: &'a Scorer, watch: Observer) -> Result<Self> {
        let (worker, config) = (gnn.worker, &gnn.config);
        let nodes = Vec::from_iter(worker.data().graph().nodes()).into();
        let embeddings = gnn.infer(&nodes, (true, false), watch)?.outputs.f_to_kind(Kind::Float)?;
        worker.group().finish_gpu_sums()?;
        let embeddings =
            Embeddings::new((scorer, config), embeddings, || popularity(worker.data()))?;
        Ok(Self {
            worker,
            config,
            embeddings,
            is_by_popularity: false,
            known: Known::new(worker.data()),
        })
    }

    /// The same links, scored by the number of edges at their ends.
    pub fn by_popularity(self) -> Result<Self> {
        let embeddings = Embeddings::plain(popularity(self.worker.data())?);
        Ok(Self { embeddings, is_by_popularity: true, ..self })
    }

    pub(super) fn is_by_popularity(&self) -> bool {
        self.is_by_popularity
    }

    /// Takes the links that are held out in `splits` for unknown.
    pub fn letting_pass(self, splits: &[Split]) -> Self {
        Self { known: Known::but_for(self.worker.data(), splits), ..self }
    }

    /// On the host.
    pub fn embeddings(&self) -> Result<Tensor> {
        self.embeddings.on_host()
    }

    /// The scores of `links`, as answers for their ends `asked`.
    pub(super) fn scores(&self, links: &[Link], asked: End) -> Result<Vec<f32>> {
        self.embeddings.scores(links, asked)
    }

    pub fn watched_scores(&self, links: &[Link], watch: Observer) -> Result<Vec<f32>> {
        let mut scores = Vec::new();
        for part in links.chunks(ROUND) {
            scores.extend(self.scores(part, End::Destination)?);
            watch(RANKING, scores.len(), links.len())?;
        }
        Ok(scores)
    }

    /// As [`Embeddings::vectors`], for each node that could stand at `end` of `like`.
    pub fn vectors(&self, like: Link, end: End) -> Result<Tensor> {
        self.embeddings.vectors(&end.candidates(self.worker.data(), like), like.relation, end)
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
        let (data, group) = (self.worker.data(), self.worker.group());
        let (answers, _no_grad) = (known.answers(links, asked)?, tch::no_grad_guard());
        let (pass, mut done) = (self.worker.pass()?, 0);
        for alike in links.chunk_by(|&a, &b| asked.candidates(data, a) == asked.candidates(data, b))
        {
            let among = asked.candidates(data, alike[0]);
            let candidates = &self.embeddings.candidates(&pass, &among)?;
            let each = ROUND_OF_PRODUCTS / (among.len() * self.embeddings.values_per_score());
            for round in alike.chunks(each.clamp(256, 1 << 14) * group.size()) {
                let own = share(round.len(), group.rank(), group.size());
                let places = done + own.start..done + own.end;
                let queries = self.embeddings.queries(&round[own.clone()], asked)?;
                let known = round[own].iter().map(|&link| answers.of(data, link)).collect();
                visit(Part { places, first: among.start, candidates, queries, known })?;
                done += round.len();
                watch(RANKING, done, links.len())?;
            }
        }
        Ok(())
    }
}
