//! Which rows each layer must compute for a request.
//!
//! With the layers of the stored graph at hand, those are the rows that the answer reads and the request changes. The
//! first spread from the asked-for nodes against the edges, and the second from the changes along them. Either set may
//! explode at a hub, so the search takes whichever step is cheaper until the two meet.

use foldhash::{HashMap, HashSet};
use nhop_graph::{Amended, Graph, NodeId};

use super::hop::{Allowance, Hop, cost};
use crate::{Config, Result};

/// The rows that a request changes.
pub(super) struct Changes<'a> {
    view: &'a Amended<'a>,
    /// The stored graph, turned round.
    reversed: &'a Graph,
    /// After how many layers each node first differs from what is stored.
    since: HashMap<NodeId, usize>,
    /// All are known up to so many layers; and those that first differ there.
    depth: usize,
    rim: Vec<NodeId>,
}

pub(super) fn distinct(nodes: impl IntoIterator<Item = NodeId>) -> Vec<NodeId> {
    let mut seen = HashSet::default();
    nodes.into_iter().filter(|&node| seen.insert(node)).collect()
}

impl<'a> Changes<'a> {
    /// If the model `reads_degrees`, a node with other edges sends other messages from the start.
    pub fn new(view: &'a Amended<'a>, reversed: &'a Graph, reads_degrees: bool) -> Self {
        let rim = distinct(
            view.with_new_features().chain(view.with_new_edges().filter(|_| reads_degrees)),
        );
        Self { view, reversed, since: rim.iter().map(|&node| (node, 0)).collect(), depth: 0, rim }
    }

    fn has(&self, node: NodeId, layers: usize) -> bool {
        self.since.get(&node).is_some_and(|&since| since <= layers)
    }

    /// The ends of the rim's stored out-edges. The request's own edges lead to nodes that have changed anyway.
    fn onward(&self) -> impl Iterator<Item = NodeId> {
        self.rim.iter().copied().filter(|&node| self.view.is_stored(node))
    }

    fn cost_of_spreading(&self) -> Result<usize> {
        self.onward().map(|node| Ok(self.reversed.in_edges(node)?.len())).sum()
    }

    fn spread(&mut self, allowance: &mut Allowance) -> Result<()> {
        allowance.spend(self.cost_of_spreading()?)?;
        let mut reached = Vec::from_iter(self.view.with_new_edges());
        for node in self.onward() {
            reached.extend(self.reversed.in_neighbors(node)?);
        }
        self.depth += 1;
        reached.retain(|node| {
            !self.since.contains_key(node) && self.since.insert(*node, self.depth).is_none()
        });
        self.rim = reached;
        Ok(())
    }

    /// All nodes that differ after so many `layers`, in any order.
    pub fn everywhere(&mut self, layers: usize, allowance: &mut Allowance) -> Result<Vec<NodeId>> {
        while self.depth < layers {
            self.spread(allowance)?;
        }
        Ok(self.since.keys().copied().collect())
    }

    /// Learns of each row that the outputs of `targets` after so many `layers` read whether it differs.
    fn settle(
        &mut self,
        targets: &[NodeId],
        layers: usize,
        allowance: &mut Allowance,
    ) -> Result<()> {
        // From the last layer down, what is read of it.
        let (mut read, view) = (vec![targets.to_vec()], self.view);
        while self.depth + read.len() <= layers {
            let (nodes, is_last) = (&read[read.len() - 1], self.depth + read.len() == layers);
            let back = cost(view, nodes)?;
            if self.cost_of_spreading()? <= back {
                self.spread(allowance)?;
                continue;
            }
            allowance.spend(back)?;
            let mut sources = nodes.clone();
            // All that differ there are known, so nothing looks at that list.
            for &node in nodes.iter().filter(|_| !is_last) {
                sources.extend(view.in_edges(node)?.sources);
            }
            read.push(distinct(sources));
        }
        let with_new_edges = HashSet::from_iter(view.with_new_edges());
        for (below, nodes) in (self.depth..).zip(read.iter().rev().skip(1)) {
            for &node in nodes {
                let hears = || -> Result<_> {
                    Ok(view.in_edges(node)?.sources.iter().any(|&source| self.has(source, below)))
                };
                if !self.has(node, below) && (with_new_edges.contains(&node) || hears()?) {
                    self.since.insert(node, below + 1);
                }
            }
        }
        Ok(())
    }
}

/// A hop for each layer, input layer first, that gives the outputs of `targets`. With `changes`, it leaves out the rows
/// that are as stored; without, each hop's destinations are the next one's sources.
pub(super) fn hops(
    (view, config): (&Amended, &Config),
    targets: &[NodeId],
    mut changes: Option<Changes>,
    allowance: &mut Allowance,
) -> Result<Vec<Hop>> {
    let (layers, mut wanted, mut hops) =
        (config.fanouts.len(), distinct(targets.iter().copied()), Vec::new());
    changes.iter_mut().try_for_each(|changes| changes.settle(&wanted, layers, allowance))?;
    for index in (0..layers).rev() {
        wanted.retain(|&node| changes.as_ref().is_none_or(|changes| changes.has(node, index + 1)));
        let hop = Hop::new((view, config), index, &wanted, allowance)?;
        wanted.clone_from(&hop.sources);
        hops.insert(0, hop);
    }
    Ok(hops)
}

#[cfg(test)]
mod tests {
    use nhop_graph::{Communities, Dataset, EdgeRow, GraphBuilder, Link, Request};
    use nhop_sampler::Fanout;

    use super::*;
    use crate::ModelKind;

    /// The rows that three layers compute for `target`, and the edges read, when a new node is joined to node 1. A
    /// hub, 0, is joined to 1 to `leaves`, each of which has a further node behind it.
    fn computed(leaves: u32, target: u32) -> (Vec<usize>, usize) {
        let sources = Vec::from_iter((1..=leaves).flat_map(|leaf| [0, leaves + leaf]));
        let destinations = Vec::from_iter((1..=leaves).flat_map(|leaf| [leaf; 2]));
        let graph = GraphBuilder::new(2 * leaves as usize + 1, &sources, &destinations);
        let data = Dataset::new(graph.undirected(true).build().unwrap());
        let mut config =
            Config::for_data(&Communities::new(100).generate(0).unwrap(), ModelKind::Sage);
        config.fanouts = vec![Fanout::All; 3];
        let mut request = Request::new(&data).undirected(true);
        let new = request.add_node(0);
        request.add_edge(EdgeRow::new(Link::new(new.get(), leaves + 1, 0)));
        let (view, mut allowance) = (request.on(&data).unwrap(), Allowance::new(usize::MAX));
        let (changes, target) =
            (Changes::new(&view, data.graph(), false), NodeId::new(target.min(new.get())));
        let hops = hops((&view, &config), &[target], Some(changes), &mut allowance).unwrap();
        (hops.iter().map(|hop| hop.destinations().len()).collect(), allowance.spent)
    }

    #[test]
    fn only_rows_that_change_and_are_read_are_computed() {
        let [small, large] = [10, 1000].map(|leaves| computed(leaves, u32::MAX));
        assert_eq!((&small.0[..], small.1), (&[2, 2, 1][..], large.1));
        assert_eq!(computed(1000, 0).0, [1, 1, 1]);
        // The change reaches the hub in the last layer, and so none of its other leaves.
        assert_eq!(computed(1000, 2).0, [0, 0, 0]);
    }
}
