//! The sampler that sees only the past.

use nhop_graph::{Clock, Events, History, Link, NodeId};
use nhop_sampler::Fanout::{All, AtMost};
use nhop_sampler::{Key, Pasts, Sampling, TimedSampler, Trees};

/// Of events from a source to a destination at a time.
fn history(nodes: usize, events: impl Iterator<Item = (u32, u32, i64)>) -> History {
    let (links, times) = events.map(|(from, to, time)| (Link::new(from, to, 0), time)).unzip();
    let events = Events::new(links).unwrap().with_times(times).unwrap();
    History::builder(nodes, events, Clock::Whole).build().unwrap()
}

fn sample(history: &History, sampling: Sampling, seeds: &[(u32, i64)], key: u64) -> Trees {
    let (seeds, nows): (Vec<_>, Vec<_>) =
        seeds.iter().map(|&(node, now)| (NodeId::new(node), now)).unzip();
    let mut sampler = TimedSampler::new(history.timeline(), sampling).unwrap();
    sampler.sample(&seeds, &nows, Key::new(key)).unwrap().clone()
}

fn nodes_at(trees: &Trees, depth: usize) -> Vec<u32> {
    trees.nodes()[trees.rows_at(depth)].iter().map(|node| node.get()).collect()
}

/// Node `n` reaches node 0 at time `n`.
fn star() -> History {
    history(101, (1..=100).map(|leaf| (leaf, 0, leaf.into())))
}

#[test]
fn the_latest_are_strictly_before_each_seeds_own_time() {
    let latest = Sampling::new([AtMost(3)]).latest(true);
    let trees = sample(&star(), latest, &[(0, 50), (0, 3), (0, 1), (7, 8), (500, 99)], 0);
    assert_eq!(nodes_at(&trees, 1), [49, 48, 47, 2, 1, 0]);
    assert_eq!(trees.offsets(), [0, 3, 5, 5, 6, 6]);
    assert_eq!(trees.bands(), [0, 1, 1, 0, 1, 4]);
    assert_eq!(
        (trees.ranks(), trees.relations()),
        (&[0, 1, 2, 0, 1, 0][..], &[0, 0, 0, 0, 0, 1][..])
    );
}

#[test]
fn a_uniform_draw_takes_each_of_the_past_as_often_and_none_twice() {
    let (star, mut counts) = (star(), [0.0f64; 101]);
    for key in 0..2000 {
        let mut drawn = nodes_at(&sample(&star, Sampling::new([AtMost(5)]), &[(0, 21)], key), 1);
        drawn.iter().for_each(|&leaf| counts[leaf as usize] += 1.0);
        drawn.sort_unstable();
        assert!(drawn.len() == 5 && drawn.is_sorted_by(|a, b| a < b));
    }
    // Four standard deviations.
    assert!(counts[1..21].iter().all(|count| (count - 500.0).abs() < 78.0), "{counts:?}");
    assert!(counts[21..].iter().all(|&count| count == 0.0));
}

#[test]
fn later_hops_go_by_the_seeds_time_and_not_straight_back() {
    let chain = history(5, [(1, 0, 10), (2, 1, 15), (3, 1, 20), (4, 2, 1)].into_iter());
    let trees = sample(&chain, Sampling::new([All; 3]), &[(0, 20)], 0);
    assert_eq!([1, 2, 3].map(|depth| nodes_at(&trees, depth)), [[1], [2], [4]]);
}

#[test]
fn later_events_and_other_seeds_change_no_draw() {
    let event = |at: u64| {
        let draw = |stream, bound| Key::new(stream).at(at).below(bound);
        (draw(0, 30) as u32, draw(1, 30) as u32, draw(2, 100) as i64)
    };
    let all = history(30, (0..2000).map(event));
    // Without the later events, and with other numbers for all nodes.
    let past = (0..2000).map(event).filter(|event| event.2 < 60);
    let past = history(35, past.map(|(from, to, time)| (from + 5, to + 5, time)));
    let sampling = || Sampling::new([AtMost(3), AtMost(2)]);
    for seed in 0..30 {
        let alone = nodes_at(&sample(&past, sampling(), &[(seed + 5, 60)], 1), 2);
        let among = nodes_at(&sample(&all, sampling(), &[(seed, 60), (3, 90)], 1), 2);
        assert_eq!(alone.len(), 24);
        assert!(alone.iter().zip(among).all(|(alone, among)| *alone == among + 5));
    }
}

#[test]
fn searches_abreast_find_what_one_at_a_time_does() {
    let draw = |stream, at, bound| Key::new(stream).at(at).below(bound);
    let end = |stream, at| draw(stream, at, 1 + draw(9, at, 200)) as u32;
    let history =
        history(210, (0..1500).map(|at| (end(0, at), end(1, at), draw(2, at, 40) as i64)));
    let nodes = Vec::from_iter((0..700).map(|at| NodeId::new(at % 220)));
    let nows = Vec::from_iter((0..700).map(|at| draw(3, at, 42) as i64));
    let expected = nodes.iter().zip(&nows).enumerate().flat_map(|(row, (&node, &now))| {
        history.timeline().past(node, now).map(move |(relation, edges)| (row, relation, edges))
    });
    let mut pasts = Pasts::default();
    let found = pasts.find(history.timeline(), &nodes, &nows);
    assert!(found.len() > 500);
    assert!(found.iter().map(|past| (past.row, past.relation, past.edges.clone())).eq(expected));
}

#[test]
fn what_trees_cannot_do_is_refused() {
    let star = star();
    assert!(TimedSampler::new(star.timeline(), Sampling::new([All]).replace(true)).is_err());
    let mut sampler = TimedSampler::new(star.timeline(), Sampling::new([All])).unwrap();
    assert!(sampler.sample(&[NodeId::new(0)], &[], Key::new(0)).is_err());
}
