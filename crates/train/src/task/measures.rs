//! What the defaults go by, as measured without the labels that validate or test.

use std::collections::HashMap;

use nhop_graph::{Dataset, LabelKind, NodeId, Split};

/// About so many edges are read to find the homophily.
const EDGES_READ: usize = 1 << 20;
/// It is unknown with fewer edges between training nodes than this.
const LEAST_EDGES: f64 = 30.0;

/// How much likelier than by chance an edge between training nodes joins two of one class: 0 if not at all, and 1 if
/// always. This adjusted homophily (Platonov and others, 2023) does not depend on the balance of the classes.
pub(super) fn homophily(data: &Dataset) -> Option<f64> {
    let labels = data.labels().filter(|labels| labels.kind() == LabelKind::Class)?;
    let (graph, train) = (data.graph(), data.splits().nodes(Split::Train));
    let mut trains = vec![false; graph.node_count()];
    train.iter().for_each(|node| trains[node.index()] = true);
    let step =
        (train.len() * (graph.edge_count() / graph.node_count()).max(1)).div_ceil(EDGES_READ);
    let (class, mut ends, mut edges, mut alike) =
        (|node: NodeId| labels.row(node)[0] as usize, HashMap::new(), 0.0, 0.0);
    for &node in train.iter().step_by(step.max(1)) {
        for &other in graph
            .in_neighbors(node)
            .ok()?
            .iter()
            .filter(|&&other| other != node && trains[other.index()])
        {
            (edges, alike) = (edges + 1.0, alike + f64::from(class(node) == class(other)));
            [node, other].into_iter().for_each(|end| *ends.entry(class(end)).or_insert(0u64) += 1);
        }
    }
    let by_chance =
        ends.values().map(|count| count * count).sum::<u64>() as f64 / (4.0 * edges * edges);
    (edges >= LEAST_EDGES && by_chance < 1.0)
        .then(|| (alike / edges - by_chance) / (1.0 - by_chance))
}
