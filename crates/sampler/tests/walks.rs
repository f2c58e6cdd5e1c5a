//! Walks and alias tables draw what they should.

use nhop_graph::{Graph, GraphBuilder, NodeId};
use nhop_sampler::{Alias, Key, Walker};

const DRAWS: usize = 40_000;

/// Pearson's test, at the level 0.001 for up to four degrees of freedom.
#[track_caller]
fn assert_follows(drawn: impl Iterator<Item = usize>, weights: &[f64]) {
    let mut counts = vec![0.0; weights.len()];
    drawn.for_each(|at| counts[at] += 1.0);
    let scale = counts.iter().sum::<f64>() / weights.iter().sum::<f64>();
    let term = |(count, weight): (&f64, &f64)| {
        (count - scale * weight).powi(2) / (scale * weight).max(1e-9)
    };
    let chi_square: f64 = counts.iter().zip(weights).map(term).sum();
    assert!(scale > 0.0 && chi_square < 18.47, "{counts:?} for {weights:?}");
}

/// Node 1 is joined to 0, 2, 3 and 4, and of those only 2 is joined to 0.
fn kite() -> Graph {
    GraphBuilder::new(5, &[0, 0, 1, 1, 1], &[1, 2, 2, 3, 4])
        .weights(&[1.0, 1.0, 2.0, 3.0, 0.0])
        .undirected(true)
        .build()
        .unwrap()
}

#[test]
fn node2vec_takes_its_second_hop_with_the_papers_chances() {
    let plain = Walker::new(&kite());
    // The last two make nearly every proposal fail.
    for (p, q) in [(1.0, 1.0), (0.25, 4.0), (2.0, 0.5), (4.0, 1.0), (0.002, 1.0), (1000.0, 1000.0)]
    {
        for (walker, weights) in
            [(plain.clone(), [1.0; 4]), (plain.clone().weighted().unwrap(), [1.0, 2.0, 3.0, 0.0])]
        {
            let walks = walker
                .node2vec(p, q)
                .unwrap()
                .walk(&[NodeId::new(0); DRAWS], 2, Key::new(1))
                .unwrap();
            let ends =
                walks.chunks(3).filter(|walk| walk[1].get() == 1).map(|walk| walk[2].index());
            assert_follows(
                ends,
                &[weights[0] / p, 0.0, weights[1], weights[2] / q, weights[3] / q],
            );
        }
    }
    assert!(plain.node2vec(0.0, 1.0).is_err());
}

#[test]
fn a_metapath_is_followed_to_a_dead_end() {
    let names = vec!["a".into(), "b".into()];
    let graph = GraphBuilder::new(5, &[0, 0, 1, 1, 2], &[1, 4, 2, 4, 3])
        .relations(&[0, 1, 1, 0, 0], names)
        .build()
        .unwrap();
    let walks = Walker::new(&graph.reversed().unwrap())
        .metapath(vec![0, 1])
        .walk(&[NodeId::new(0); 100], 5, Key::new(0))
        .unwrap();
    assert!(walks.chunks(6).all(|walk| walk[..4] == [0, 1, 2, 3].map(NodeId::new) && walk[4..] == [Walker::END; 2]));
}

#[test]
fn an_alias_table_draws_by_weight() {
    let weights = [0.5, 0.0, 7.0, 1.0, 2.5];
    let alias = Alias::new(weights.into()).unwrap();
    assert_follows(
        (0..DRAWS as u64).map(|draw| alias.draw(Key::new(2).at(draw)) as usize),
        &weights,
    );
    assert!(Alias::new(vec![0.0; 3]).is_none());
}

#[test]
fn node2vec_finds_a_neighbor_under_any_relation() {
    // From 0 to 1, and then back, to 2, which 0 reaches by the other relation, or to 3, which it does not.
    let graph = GraphBuilder::new(4, &[1, 2, 0, 2, 3], &[0, 0, 1, 1, 1])
        .relations(&[1, 0, 1, 1, 0], vec!["a".into(), "b".into()]);
    let walker = Walker::new(&graph.build().unwrap()).node2vec(0.5, 4.0).unwrap();
    let walks = walker.walk(&[NodeId::new(0); DRAWS], 2, Key::new(1)).unwrap();
    let ends = walks.chunks(3).filter(|walk| walk[1].get() == 1).map(|walk| walk[2].index());
    assert_follows(ends, &[2.0, 0.0, 1.0, 0.25]);
}
