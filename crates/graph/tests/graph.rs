//! Building graphs, against petgraph and sorted lists as oracles.

use nhop_graph::{Dataset, Graph, GraphBuilder, Labels, NodeId, Split, Splits};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn edges_of(graph: &Graph) -> Vec<(u32, u32)> {
    let into =
        |to: NodeId| graph.in_neighbors(to).unwrap().iter().map(move |u| (to.get(), u.get()));
    graph.nodes().flat_map(into).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(64) })]

    #[test]
    fn rows_hold_the_sorted_edges_at_any_thread_count(
        edges in prop::collection::vec((0..23u32, 0..23u32), 0..120),
        undirected: bool,
        threads in 1..6usize,
    ) {
        let (destinations, sources): (Vec<_>, Vec<_>) = edges.iter().copied().unzip();
        let builder = GraphBuilder::new(25, &sources, &destinations).undirected(undirected);
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let graph = pool.install(|| builder.build()).unwrap();

        let mut expected = edges.clone();
        expected.extend(edges.iter().filter(|_| undirected).map(|&(to, from)| (from, to)));
        expected.sort_unstable();
        if undirected {
            expected.dedup();
        }
        prop_assert_eq!(&edges_of(&graph), &expected);

        let oracle = graph.to_petgraph().unwrap();
        prop_assert_eq!(oracle.node_count(), 25);
        prop_assert!(expected.iter().all(|&(to, from)| oracle.contains_edge((from as usize).into(), (to as usize).into())));
        prop_assert_eq!(edges_of(&Graph::from_petgraph(&oracle).unwrap()), expected);
    }
}

#[test]
fn weights_follow_their_edges_and_merge_to_the_largest() {
    let builder = GraphBuilder::new(3, &[2, 1, 0], &[0, 0, 1]).weights(&[0.5, 2.0, 3.0]);
    assert_eq!(**builder.clone().build().unwrap().weights().unwrap(), [2.0, 0.5, 3.0]);
    assert_eq!(
        **builder.undirected(true).build().unwrap().weights().unwrap(),
        [3.0, 0.5, 3.0, 0.5]
    );
}

#[test]
fn bad_ids_and_weights_name_their_edge() {
    let message = |builder: GraphBuilder| builder.build().unwrap_err().to_string();
    assert!(message(GraphBuilder::new(2, &[0, 7], &[1, 1])).starts_with("edge 1 names node 7"));
    for weight in [-1.0, f32::NAN, f32::INFINITY] {
        let refusal = message(GraphBuilder::new(2, &[0, 1], &[1, 1]).weights(&[1.0, weight]));
        assert!(refusal.starts_with("the weight of edge 1"), "{refusal}");
    }
}

#[test]
fn a_random_split_keeps_class_shares_and_skips_unlabelled_nodes() {
    let class = |node| [0, 0, 0, 1, Labels::NONE][node % 5];
    let splits =
        Splits::random(&Labels::classes((0..100).map(class)).unwrap(), [0.5, 0.25, 0.25], 3);
    let count =
        |split, wanted| splits.nodes(split).iter().filter(|v| class(v.index()) == wanted).count();
    assert_eq!(Split::ALL.map(|split| count(split, 0)), [30, 15, 15]);
    assert_eq!(Split::ALL.map(|split| count(split, 1)), [10, 5, 5]);
    assert_eq!(Split::ALL.map(|split| count(split, Labels::NONE)), [0, 0, 0]);
}

#[test]
fn only_nodes_with_an_out_edge_count_as_cut_off() {
    let share = |undirected| {
        let graph = GraphBuilder::new(4, &[0, 1], &[2, 2]).undirected(undirected).build().unwrap();
        let data = Dataset::new(graph).with_labels(Labels::classes([0; 4]).unwrap()).unwrap();
        data.share_cut_off_by_direction().unwrap()
    };
    assert_eq!((share(false), share(true)), (0.5, 0.0));
}

#[test]
fn a_random_edge_split_leaks_no_link_reverse_or_duplicate() {
    use nhop_graph::{Dataset, Key, Split};
    let node = |draw| Key::new(1).at(draw).below(30) as u32;
    let (sources, destinations): (Vec<_>, Vec<_>) =
        (0..600).map(|edge| (node(2 * edge), node(2 * edge + 1))).unzip();
    let data = Dataset::new(GraphBuilder::new(30, &sources, &destinations).build().unwrap());
    let data = data.for_links(Some([0.6, 0.2, 0.2]), 7, false).unwrap();
    let mut pairs = std::collections::HashSet::new();
    for split in Split::ALL {
        assert!(data.links(split).len() > 50);
        for &link in data.links(split) {
            let found = [link, link.reversed()].map(|link| data.graph().contains(link).unwrap());
            assert_eq!(found.contains(&true), split == Split::Train);
            assert!(
                pairs
                    .insert((link.source.min(link.destination), link.source.max(link.destination)))
            );
        }
    }
}
