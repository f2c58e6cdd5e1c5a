//! The edges that exact inference reads: those that training draws, in the proportions that it draws them.
//!
//! A layer with a fanout of 0 has none. With weighted sampling, each edge has a chance of being drawn for its
//! destination. Layers treat all edges alike, so the likeliest edge is kept, and the others in proportion to it.

use nhop_graph::{Graph, NodeId};
use nhop_sampler::Fanout;
use rayon::prelude::*;

use crate::{Config, Result};

/// The chance of each of `weights` to be among `count` draws without replacement (Rosén, 1997). More than that many
/// must be above zero.
fn chances(weights: &[f64], count: f64) -> Vec<f64> {
    // The time at which `count` clocks that ring at these rates are expected to have rung, by Newton's method.
    let mut time = count / weights.iter().sum::<f64>();
    for _ in 0..200 {
        let silent = || weights.iter().map(|weight| (weight, (-weight * time).exp()));
        let lacking = count - silent().map(|(_, silent)| 1.0 - silent).sum::<f64>();
        if lacking < 0.01 {
            break;
        }
        time += lacking / silent().map(|(weight, silent)| weight * silent).sum::<f64>();
    }
    weights.iter().map(|weight| -(-weight * time).exp_m1()).collect()
}

/// Which of the edges with `weights`, among which a fanout is drawn, are kept.
fn kept(weights: &[f32], fanout: Fanout, replace: bool) -> Vec<bool> {
    let mut kept = Vec::from_iter(weights.iter().map(|&weight| weight > 0.0));
    let Fanout::AtMost(count) = fanout else { return kept };
    let mut order = Vec::from_iter((0..weights.len()).filter(|&edge| kept[edge]));
    if order.len() <= if replace { 1 } else { count as usize } {
        return kept;
    }
    order.sort_by(|&a, &b| weights[b].total_cmp(&weights[a]));
    let weights = Vec::from_iter(order.iter().map(|&edge| f64::from(weights[edge])));
    let (chances, mut owed) =
        (if replace { weights } else { chances(&weights, count.into()) }, 0.5);
    for (edge, chance) in order.into_iter().zip(&chances) {
        owed += chance / chances[0];
        kept[edge] = owed >= 1.0;
        owed = owed.fract();
    }
    kept
}

/// Which of the `count` in-edges of a node, with their weights and relations, a layer with `fanout` reads; `None` if
/// all without asking.
pub(crate) fn edges_seen(
    count: usize,
    (mut weights, relations): (&[f32], &[u16]),
    fanout: Fanout,
    config: &Config,
) -> Option<Vec<bool>> {
    if fanout == Fanout::AtMost(0) {
        return Some(vec![false; count]);
    }
    if !config.weighted || weights.is_empty() {
        return None;
    }
    let mut all = Vec::new();
    for run in relations.chunk_by(u16::eq).filter(|_| config.per_relation) {
        all.extend(kept(
            weights.split_off(..run.len()).unwrap_or_default(),
            fanout,
            config.replace,
        ));
    }
    all.extend(kept(weights, fanout, config.replace));
    Some(all)
}

fn thinned(graph: &Graph, fanout: Fanout, config: &Config) -> Result<Graph> {
    if fanout == Fanout::AtMost(0) {
        return Ok(graph.with_edges(|_| false)?);
    }
    if !config.weighted || graph.weights().is_none() {
        return Ok(graph.clone());
    }
    let of_node = |mut all: Vec<bool>, node: u32| {
        let (weights, relations) =
            (graph.in_weights(NodeId::new(node))?, graph.in_relations(NodeId::new(node))?);
        all.extend(
            edges_seen(weights.len(), (weights, relations), fanout, config).unwrap_or_default(),
        );
        Ok(all)
    };
    let nodes = (0..graph.node_count() as u32).into_par_iter();
    let kept = nodes.try_fold(Vec::new, of_node).collect::<Result<Vec<_>>>()?.concat();
    Ok(if kept.contains(&false) { graph.with_edges(|edge| kept[edge])? } else { graph.clone() })
}

/// The graph of each layer, input layer first.
pub(crate) fn graphs_seen(graph: &Graph, config: &Config) -> Result<Vec<Graph>> {
    let (fanouts, mut graphs) = (Vec::from_iter(config.fanouts.iter().rev()), Vec::<Graph>::new());
    for &fanout in &fanouts {
        let known = graphs.iter().zip(&fanouts).find(|(_, other)| **other == fanout);
        graphs.push(
            known
                .map_or_else(|| thinned(graph, *fanout, config), |(known, _)| Ok(known.clone()))?,
        );
    }
    Ok(graphs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edges_are_kept_as_often_as_they_are_drawn() {
        let count = |weights: &[f32], fanout, replace| {
            let kept = kept(weights, Fanout::AtMost(fanout), replace);
            [&kept[..20], &kept[20..]].map(|part| part.iter().filter(|&&kept| kept).count())
        };
        let mixed = |light: f32| [[1.0; 20], [light; 20]].concat();
        assert_eq!(count(&mixed(1.0), 3, false), [20, 20]);
        assert_eq!(count(&mixed(0.0), 30, false), [20, 0]);
        assert_eq!(count(&mixed(1e-3), 10, false), [20, 0]);
        // Once the heavy ones are used up, half of the light ones are drawn.
        assert_eq!(count(&mixed(1e-3), 30, false), [20, 10]);
        assert_eq!(count(&mixed(1e-3), 40, false), [20, 20]);
        assert_eq!(count(&mixed(0.25), 40, true), [20, 5]);
    }
}
