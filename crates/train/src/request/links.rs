//! Scores and lists of links by request. A list ranks the stored candidates at once, and apart from them those that
//! the request changes.

use std::cell::{OnceCell, RefCell};
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::ops::Range;

use foldhash::HashMap;
use nhop_graph::{Amended, Graph, History, Link, NodeId, Split};
use nhop_models::{Candidates, End, Scorer};
use nhop_torch::tch::Tensor;

use crate::Result;
use crate::gnn::Gnn;
use crate::task::{Embeddings, as_popularity, descending, edge_counts};

/// What lists are asked for, and the candidates whose scores the request changes, ascending.
pub(super) struct Lists<'l> {
    pub sources: &'l [NodeId],
    pub relation: u32,
    pub node_type: usize,
    pub count: usize,
    pub changed: &'l [NodeId],
}

/// What is known of the stored graph's links. Each part is found when it is first needed.
pub(super) struct Links<'p, 'a> {
    gnn: &'p Gnn<'a>,
    scorer: &'p Scorer,
    /// The number of edges at each node.
    counts: OnceCell<Vec<u32>>,
    /// By either end.
    held_out: OnceCell<HashMap<NodeId, Vec<Link>>>,
    /// By type: the nodes as candidates, and their places from the most popular.
    candidates: RefCell<HashMap<usize, (Candidates<'p>, Vec<u32>)>>,
}

/// By how much the request changes the number of edges at some nodes.
pub(super) fn changed_counts(view: &Amended, stored: &Graph) -> Result<HashMap<NodeId, i64>> {
    let mut changes = HashMap::default();
    for node in view.with_new_edges() {
        let before = if view.is_stored(node) { stored.in_neighbors(node)? } else { &[] };
        for (sources, sign) in [(before, -1), (view.in_edges(node)?.sources, 1)] {
            let ends = sources.iter().flat_map(|&source| [source, node]);
            ends.for_each(|end| *changes.entry(end).or_default() += sign);
        }
    }
    changes.retain(|_, change| *change != 0);
    Ok(changes)
}

impl<'p, 'a> Links<'p, 'a> {
    pub fn new(gnn: &'p Gnn<'a>, scorer: &'p Scorer) -> Self {
        let (counts, held_out, candidates) = Default::default();
        Self { gnn, scorer, counts, held_out, candidates }
    }

    fn stored_counts(&self) -> Result<&[u32]> {
        let new = self.counts.get().is_none().then(|| edge_counts(self.gnn.worker.data()));
        let new = new.transpose()?;
        Ok(self.counts.get_or_init(|| new.unwrap_or_default()))
    }

    /// The number of edges at each node under the request's changes.
    fn counts(&self, view: &Amended) -> Result<impl Fn(NodeId) -> u32> {
        let (stored, changes) =
            (self.stored_counts()?, changed_counts(view, self.gnn.worker.data().graph())?);
        Ok(move |node: NodeId| {
            let before = stored.get(node.index()).map_or(0, |&count| i64::from(count));
            (before + changes.get(&node).unwrap_or(&0)) as u32
        })
    }

    /// `rows`, which are those of `nodes`.
    pub fn embeddings(
        &self,
        view: &Amended,
        nodes: &[NodeId],
        rows: Tensor,
    ) -> Result<Embeddings<'p>> {
        let popularity = || as_popularity(nodes.iter().copied().map(self.counts(view)?));
        Embeddings::new((self.scorer, &self.gnn.config), rows, popularity)
    }

    /// The scores of `links`, from `rows` for both ends of each.
    pub fn scores(&self, view: &Amended, links: &[Link], rows: Tensor) -> Result<Tensor> {
        let nodes = Vec::from_iter(links.iter().flat_map(|link| [link.source, link.destination]));
        let by_row =
            (0..).zip(links).map(|(at, link)| Link::new(2 * at, 2 * at + 1, link.relation));
        self.embeddings(view, &nodes, rows)?.score(&Vec::from_iter(by_row), End::Destination)
    }

    /// The nodes to which `source` has a link in `relation` already, held out or not.
    fn known(
        &self,
        (view, reversed): (&Amended, &Graph),
        source: NodeId,
        relation: u32,
    ) -> Result<BTreeSet<NodeId>> {
        let data = self.gnn.worker.data();
        let held_out = self.held_out.get_or_init(|| {
            let mut all = HashMap::<_, Vec<_>>::default();
            for &link in [Split::Valid, Split::Test].iter().flat_map(|&split| data.links(split)) {
                [link.source, link.destination]
                    .into_iter()
                    .for_each(|end| all.entry(end).or_default().push(link));
            }
            all
        });
        let mut links =
            Vec::from_iter(view.request().edges().iter().flat_map(|edge| view.images(edge.link)));
        links.extend(held_out.get(&source).into_iter().flatten());
        if view.is_stored(source) {
            let relations = reversed
                .in_relations(source)?
                .iter()
                .map(|&one| u32::from(one))
                .chain(std::iter::repeat(0));
            let ends = reversed.in_neighbors(source)?.iter().zip(relations);
            links.extend(ends.map(|(&destination, relation)| Link {
                source,
                destination,
                relation,
            }));
        }
        let mut known = BTreeSet::new();
        // Without relations, a link's direction does not count.
        if data.graph().relations().is_none() {
            links.extend(links.clone().iter().map(|link| link.reversed()));
            known.extend(view.in_edges(source)?.sources.iter().chain([&source]));
        }
        let own = links.iter().filter(|link| (link.source, link.relation) == (source, relation));
        known.extend(own.map(|link| link.destination));
        Ok(known)
    }

    /// The best new links of each source, from `rows` for those that are nodes and then for the changed candidates.
    /// `stored` has every node's embedding in the stored graph, and `reversed` its edges turned round.
    pub fn lists(
        &self,
        view: &Amended,
        lists: &Lists,
        rows: Tensor,
        (stored, reversed): (&Tensor, &Graph),
    ) -> Result<Vec<Vec<(NodeId, f32)>>> {
        let (&Lists { sources, relation, node_type, count, changed }, gnn) = (lists, self.gnn);
        let (types, counts, mut all) =
            (gnn.worker.data().node_types(), self.counts(view)?, self.candidates.borrow_mut());
        let among = types[node_type].range();
        let (candidates, by_popularity) = &*match all.entry(node_type) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let counts = self.stored_counts()?;
                let popularity = || as_popularity(counts.iter().copied());
                let all = Embeddings::new(
                    (self.scorer, &gnn.config),
                    stored.shallow_clone(),
                    popularity,
                )?;
                place.insert((
                    all.candidates(&gnn.pass, &among)?,
                    descending(&counts[among.clone()]),
                ))
            }
        };
        let askers =
            Vec::from_iter(sources.iter().copied().filter(|&node| node != History::UNKNOWN));
        let own = self.embeddings(view, &[&askers, changed].concat(), rows)?;
        let known = askers.iter().map(|&source| self.known((view, reversed), source, relation));
        let known = known.collect::<Result<Vec<_>>>()?;
        let by_row =
            Vec::from_iter((0..askers.len() as u32).map(|row| Link::new(row, row, relation)));
        let best = |candidates: &Candidates,
                    skipped: &dyn Fn(&BTreeSet<NodeId>) -> Vec<u32>|
         -> Result<_> {
            let skipped = Vec::from_iter(known.iter().map(skipped));
            let skipped = Vec::from_iter(skipped.iter().map(Vec::as_slice));
            Ok(candidates.best(&own.queries(&by_row, End::Destination)?, &skipped, count)?)
        };
        let (mut found, apart) =
            (vec![Vec::new(); askers.len()], BTreeSet::from_iter(changed.iter().copied()));
        let mut add = |lists: Vec<Vec<(u32, f32)>>, node: &dyn Fn(u32) -> NodeId| {
            found.iter_mut().zip(lists).for_each(|(all, list)| {
                all.extend(list.iter().map(|&(at, score)| (node(at), score)))
            })
        };
        let stored_node = |at: u32| NodeId::new(among.start as u32 + at);
        if !askers.is_empty() {
            add(best(candidates, &|known| places_in(&among, known.union(&apart)))?, &stored_node);
        }
        if !askers.is_empty() && !changed.is_empty() {
            let candidates =
                own.candidates(&gnn.pass, &(askers.len()..askers.len() + changed.len()))?;
            let places = |known: &BTreeSet<NodeId>| {
                known
                    .iter()
                    .filter_map(|node| Some(changed.binary_search(node).ok()? as u32))
                    .collect()
            };
            add(best(&candidates, &places)?, &|at| changed[at as usize]);
        }

        let popular = |known: &BTreeSet<NodeId>| {
            let stored = by_popularity
                .iter()
                .map(|&at| stored_node(at))
                .filter(|node| !apart.contains(node));
            let mut nodes =
                Vec::from_iter(stored.take(count + known.len()).chain(changed.iter().copied()));
            nodes.retain(|node| !known.contains(node));
            nodes.sort_by_key(|&node| (Reverse(counts(node)), node));
            nodes.into_iter().map(|node| (node, counts(node) as f32)).collect()
        };
        let mut found = found.into_iter().zip(&known);
        let list = |&source: &NodeId| {
            let is_cold = || {
                gnn.config.recommend
                    && counts(source) == 0
                    && gnn.config.features_of(&types[view.type_of(source)]).is_none()
            };
            let mut list: Vec<_> =
                match (source != History::UNKNOWN).then(|| found.next()).flatten() {
                    None => popular(&BTreeSet::new()),
                    Some((_, known)) if is_cold() => popular(known),
                    Some((list, _)) => list,
                };
            list.sort_by(|a, b| b.1.total_cmp(&a.1));
            list.truncate(count);
            list
        };
        Ok(sources.iter().map(list).collect())
    }
}

/// Where those of `nodes` that are `among` some are, from the first of those.
fn places_in<'n>(among: &Range<usize>, nodes: impl Iterator<Item = &'n NodeId>) -> Vec<u32> {
    nodes
        .filter(|node| among.contains(&node.index()))
        .map(|node| node.get() - among.start as u32)
        .collect()
}
