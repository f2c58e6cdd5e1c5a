//! Batches of links with their negatives, drawn by a loading thread or by `draw.cu` with the same result.
//!
//! A batch is a list of *slots*, each of which holds a node: first any *pools* of negatives for a softmax, and
//! then for each link its source, its destination and its own negatives. Its targets have a column for each slot.
//!
//! The links of the whole batch take the pools in turn. A rank lists the pools from that of its own first link.

mod device;
pub(crate) mod negatives;

use std::ops::Range;
use std::sync::OnceLock;

use nhop_graph::{Dataset, Key, Link, NodeId, Purpose, Split};
use nhop_models::End;
use nhop_torch::tch::Tensor;

pub(crate) use self::device::GpuLinkDraws;
use self::negatives::{Negatives, draw, is_in_graph};
use super::share::{Seeds, Share};
use crate::runtime::distinct;
use crate::{Config, LinkLoss, Result, TrainError};

/// Each pool is a few more calls in a step.
const MOST_POOLS: usize = 64;

/// The rows of a batch's targets, which are `u32` in a tensor of `i32`. A slot that only pads has the node -1, and
/// otherwise zeros.
#[derive(Clone, Copy)]
pub(crate) enum Field {
    /// The node's place among the seeds.
    Row,
    Node,
    /// The first node of its type, and their number.
    First,
    Count,
    /// For a link's source, the relation. For one of its negatives, 1 if that replaces the source.
    Tag,
}

pub(crate) const FIELDS: usize = Field::Tag as usize + 1;

/// How the slots of a batch are filled.
#[derive(Debug)]
pub(crate) struct LinkDraws {
    config: Config,
    negatives: Negatives,
    pooled: OnceLock<Range<usize>>,
}

impl LinkDraws {
    pub fn new(config: &Config) -> Self {
        Self { config: config.clone(), negatives: Negatives::default(), pooled: OnceLock::new() }
    }

    /// The ends that negatives replace.
    pub fn ends(&self) -> &'static [End] {
        &End::BOTH[..if self.config.recommend { 1 } else { 2 }]
    }

    /// The negatives that each link has for itself.
    pub fn own_negatives(&self) -> usize {
        if self.config.loss == LinkLoss::Softmax { 0 } else { self.config.negatives }
    }

    /// The nodes that a pool is drawn from: those of all types that stand at such an end of a training link.
    pub fn pooled(&self, data: &Dataset) -> Range<usize> {
        let find = || {
            let links = data.links(Split::Train).iter();
            let all = links
                .flat_map(|&link| self.ends().iter().map(move |end| end.candidates(data, link)));
            all.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
        };
        self.pooled.get_or_init(find).clone()
    }

    /// The slots of a pool.
    pub fn pool(&self, data: &Dataset) -> usize {
        match self.config.negatives {
            _ if self.config.loss != LinkLoss::Softmax => 0,
            0 => self.pooled(data).len(),
            count => count.min(self.pooled(data).len()),
        }
    }

    /// Whether a pool holds each of those nodes once, and so is not drawn.
    pub fn pools_all(&self, data: &Dataset) -> bool {
        self.pool(data) > 0 && self.pool(data) == self.pooled(data).len()
    }

    /// The number of pools. With one for a large batch, few nodes would be pushed away in a step, and those very hard.
    pub fn pools(&self, data: &Dataset) -> usize {
        let links = self.config.batch_size.min(data.links(Split::Train).len());
        if self.pools_all(data) {
            1
        } else {
            links.div_ceil(self.config.links_per_pool).clamp(1, MOST_POOLS)
        }
    }

    /// The slots of a batch of so many `links`.
    pub fn slots(&self, data: &Dataset, links: usize) -> usize {
        self.pools(data) * self.pool(data) + links * (2 + self.own_negatives())
    }

    fn negative(&self, data: &Dataset, (link, end): (Link, End), key: Key) -> Result<Link> {
        let is_real = |made| Ok(self.config.filter_negatives && is_in_graph(data, made)?);
        let how = (self.config.negatives_by_degree, key);
        if let Some(made) = self.negatives.make(data, (link, end), how, is_real)? {
            return Ok(made);
        }
        let id = |node| data.node_types()[data.type_of(node)].id(node).map(String::from);
        Err(TrainError::NoNegative { from: id(link.source)?, to: id(link.destination)? })
    }

    /// The ascending pairs of a destination and a source whose edges the batch does not see.
    pub fn hidden(&self, share: &Share) -> Vec<[NodeId; 2]> {
        let all = share.data().links(Split::Train);
        let links =
            share.batch().iter().filter(|_| self.config.hide_links).map(|at| all[at.index()]);
        let mut pairs = Vec::from_iter(links.flat_map(|link| End::BOTH.map(|end| end.of(link))));
        pairs.sort_unstable();
        pairs
    }

    pub fn seeds(&self, share: &Share) -> Result<Seeds> {
        let (data, key, config) = (share.data(), share.key().of(Purpose::Negatives), &self.config);
        let mut slots = Vec::with_capacity(self.slots(data, share.examples().len()));
        for pool in (0..self.pools(data)).filter(|_| self.pool(data) > 0) {
            let number = (share.positions().start + pool) % self.pools(data);
            let (among, key) = (self.pooled(data), key.at(0).at(number as u64));
            let node = |index: usize| match self.pool(data) == among.len() {
                true => among.start + index,
                false => draw(data, &among, config.negatives_by_degree, key.at(index as u64)),
            };
            slots.extend((0..self.pool(data)).map(|index| (node(index) as u32, 0)));
        }
        for (position, example) in share.positions().zip(share.examples()) {
            let (link, own_key) =
                (data.links(Split::Train)[example.index()], key.at(1 + position as u64));
            slots.extend([(link.source.get(), link.relation), (link.destination.get(), 0)]);
            for index in 0..self.own_negatives() as u64 {
                let end =
                    self.ends()[own_key.at(2 * index).below(self.ends().len() as u64) as usize];
                let key =
                    if config.shared_negatives { key.at(0) } else { own_key }.at(2 * index + 1);
                let made = self.negative(data, (link, end), key)?;
                // The other end is replaced where this one cannot be.
                let end = End::BOTH
                    .into_iter()
                    .find(|end| end.of(made)[0] != end.of(link)[0])
                    .unwrap_or(end);
                slots.push((end.of(made)[0].get(), (end == End::Source).into()));
            }
        }
        let (nodes, tags): (Vec<u32>, Vec<u32>) = slots.into_iter().unzip();
        let of_type = |&node: &u32| data.node_types()[data.type_of(NodeId::new(node))].range();
        let (firsts, counts) =
            nodes.iter().map(of_type).map(|all| (all.start as u32, all.len() as u32)).unzip();
        let (seeds, rows) = distinct(&nodes);
        let fields: [Vec<u32>; FIELDS] = [rows, nodes, firsts, counts, tags];
        let targets = Tensor::f_from_slice::<i32>(bytemuck::cast_slice(&fields.concat()))?;
        let targets = targets.f_view([FIELDS as i64, fields[0].len() as i64])?;
        Ok(Seeds::new(bytemuck::cast_vec(seeds), targets).hiding(self.hidden(share)))
    }
}
