//! Batches of links with their negatives.

use nhop_graph::{Link, NodeId, Purpose, Split};

use super::ranking::link_tensor;
use crate::runtime::distinct;
use crate::task::negatives::{End, Negatives, is_in_graph};
use crate::{Config, Result, Seeds, Share, TrainError};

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

/// Its targets are each link and then its negatives, between the seeds' rows.
pub(super) fn seeds(share: &Share, config: &Config, negatives: &Negatives) -> Result<Seeds> {
    let (data, key) = (share.data(), share.key().of(Purpose::Negatives));
    let all = data.links(Split::Train);
    let mut links = Vec::with_capacity(share.examples().len() * (1 + config.negatives));
    for (position, example) in share.positions().zip(share.examples()) {
        let (link, link_key) = (all[example.index()], key.at(1 + position as u64));
        links.push(link);
        for index in 0..config.negatives as u64 {
            let end = End::BOTH[link_key.at(2 * index).below(2) as usize];
            let key = if config.shared_negatives { key.at(0) } else { link_key }.at(2 * index + 1);
            let is_real = |negative| Ok(config.filter_negatives && is_in_graph(data, negative)?);
            let Some(negative) =
                negatives.make(data, (link, end), (config.negatives_by_degree, key), is_real)?
            else {
                let id = |node| data.node_types()[data.type_of(node)].id(node).map(String::from);
                return Err(TrainError::NoNegative {
                    from: id(link.source)?,
                    to: id(link.destination)?,
                });
            };
            links.push(negative);
        }
    }
    let scored =
        share.batch().iter().map(|example| all[example.index()]).filter(|_| config.hide_links);
    let hidden = scored.flat_map(|link| End::BOTH.map(|end| end.of(link)));
    let (seeds, links) = relabelled(&links);
    Ok(Seeds::new(seeds, link_tensor(&links)?).hiding(hidden.collect()))
}
