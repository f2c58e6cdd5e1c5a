//! Batches of links with their negatives, and their loss.

use std::ops::Range;
use std::sync::Arc;

use nhop_graph::{Dataset, Key, Link, NodeId, Purpose, Split};
use nhop_torch::tch::{Kind, Tensor};

use super::Share;
use super::negatives::{End, Negatives, is_in_graph};
use super::ranking::link_tensor;
use crate::input::distinct;
use crate::{Config, Result, TrainError};

#[derive(Clone, Debug)]
pub(crate) struct LinkExamples {
    negatives: usize,
    by_degree: bool,
    shared: bool,
    filtered: bool,
    hides: bool,
    maker: Arc<Negatives>,
}

/// The distinct ends of `links`, and the links between positions among those.
fn relabelled(links: &[Link]) -> (Vec<NodeId>, Vec<Link>) {
    let (nodes, positions) = distinct(&Vec::from_iter(
        links.iter().flat_map(|link| [link.source.get(), link.destination.get()]),
    ));
    let pairs = positions.as_chunks::<2>().0.iter().zip(links);
    (
        bytemuck::cast_vec(nodes),
        pairs
            .map(|(&[source, destination], link)| Link::new(source, destination, link.relation))
            .collect(),
    )
}

impl LinkExamples {
    pub fn new(config: &Config) -> Self {
        Self {
            negatives: config.negatives,
            by_degree: config.negatives_by_degree,
            shared: config.shared_negatives,
            filtered: config.filter_negatives,
            hides: config.hide_links,
            maker: Arc::default(),
        }
    }

    pub fn share(
        &self,
        data: &Dataset,
        global: &[NodeId],
        own: Range<usize>,
        key: Key,
    ) -> Result<Share> {
        let (all, key) = (data.links(Split::Train), key.of(Purpose::Negatives));
        let mut links = Vec::with_capacity(own.len() * (1 + self.negatives));
        for position in own {
            let (link, own_key) = (all[global[position].index()], key.at(1 + position as u64));
            links.push(link);
            for index in 0..self.negatives as u64 {
                let end = End::BOTH[own_key.at(2 * index).below(2) as usize];
                let key = if self.shared { key.at(0) } else { own_key }.at(2 * index + 1);
                let is_real = |made| Ok(self.filtered && is_in_graph(data, made)?);
                let Some(made) =
                    self.maker.make(data, (link, end), (self.by_degree, key), is_real)?
                else {
                    let id =
                        |node| data.node_types()[data.type_of(node)].id(node).map(String::from);
                    return Err(TrainError::NoNegative {
                        from: id(link.source)?,
                        to: id(link.destination)?,
                    });
                };
                links.push(made);
            }
        }
        // All ranks hide the whole batch's links, so that they sample as one rank would.
        let scored = global.iter().map(|example| all[example.index()]).filter(|_| self.hides);
        let mut hidden = Vec::from_iter(scored.flat_map(|link| End::BOTH.map(|end| end.of(link))));
        hidden.sort_unstable();
        let (seeds, links) = relabelled(&links);
        Ok(Share { seeds, positions: Some(link_tensor(&links)?), hidden, ..Share::default() })
    }
}

/// The summed logistic loss of `scores`, in which a link's `negatives` together count as much as it
/// does; and by the same weights, how many are on the right side of zero.
pub(crate) fn link_loss(scores: &Tensor, negatives: usize) -> Result<(Tensor, Tensor)> {
    let scores =
        scores.f_view([scores.size()[0] / (1 + negatives as i64), 1 + negatives as i64])?;
    let (real, made) = (scores.f_narrow(1, 0, 1)?, scores.f_narrow(1, 1, negatives as i64)?);
    let total = |real: Tensor, made: Tensor| {
        real.f_sum(Kind::Float)?.f_add(&made.f_sum(Kind::Float)?.f_div_scalar(negatives as f64)?)
    };
    Ok((
        total(real.f_neg()?.f_softplus()?, made.f_softplus()?)?,
        total(real.f_gt(0.0)?, made.f_le(0.0)?)?,
    ))
}
