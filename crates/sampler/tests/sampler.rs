//! The CPU sampler: what it draws, how often, and that nothing else affects it.

use std::collections::HashMap;

use nhop_graph::{Communities, Graph, GraphBuilder, NodeId};
use nhop_sampler::Fanout::{All, AtMost};
use nhop_sampler::{Key, Prefetcher, Sample, Sampler, Sampling};

const HUB: NodeId = NodeId::new(0);

/// Node 0 with an in-edge from each of `1..=leaves`.
fn star(leaves: u32) -> Graph {
    let sources: Vec<_> = (1..=leaves).collect();
    GraphBuilder::new(leaves as usize + 1, &sources, &vec![0; sources.len()]).build().unwrap()
}

fn drawn(sample: &Sample, hop: usize, row: usize) -> Vec<u32> {
    sample.blocks()[hop].neighbors(row).iter().map(|&row| sample.node(row).get()).collect()
}

fn sorted(mut ids: Vec<u32>) -> Vec<u32> {
    ids.sort_unstable();
    ids
}

/// Fails if `outcomes` are not spread evenly over `cells` values, at a level of about 1 in 30,000.
fn assert_uniform(outcomes: impl Iterator<Item = Vec<u32>>, cells: usize) {
    let mut counts = HashMap::<_, f64>::new();
    outcomes.for_each(|outcome| *counts.entry(outcome).or_default() += 1.0);
    assert_eq!(counts.len(), cells);
    let expected = counts.values().sum::<f64>() / cells as f64;
    let statistic: f64 = counts.values().map(|count| (count - expected).powi(2) / expected).sum();
    // The Wilson-Hilferty transform makes a chi-square statistic normal.
    let freedom = (cells - 1) as f64;
    let variance = 2.0 / (9.0 * freedom);
    let z = ((statistic / freedom).cbrt() - (1.0 - variance)) / variance.sqrt();
    assert!(z.abs() < 4.0, "chi-square {statistic} with {freedom} degrees of freedom");
}

#[test]
fn every_subset_is_equally_likely() {
    let mut sampler = Sampler::new(&star(9), Sampling::new([AtMost(4)])).unwrap();
    let subset = |step| sorted(drawn(sampler.sample(&[HUB], Key::new(step)).unwrap(), 0, 0));
    assert_uniform((0..60_000).map(subset), 126);
}

#[test]
fn every_subset_of_a_large_fanout_is_equally_likely() {
    let mut sampler = Sampler::new(&star(131), Sampling::new([AtMost(130)])).unwrap();
    let subset = |step| sorted(drawn(sampler.sample(&[HUB], Key::new(step)).unwrap(), 0, 0));
    assert_uniform((0..20_000).map(subset), 131);
}

#[test]
fn with_replacement_every_sequence_is_equally_likely() {
    let mut sampler = Sampler::new(&star(3), Sampling::new([AtMost(4)]).replace(true)).unwrap();
    let sequence = |step| drawn(sampler.sample(&[HUB], Key::new(step)).unwrap(), 0, 0);
    assert_uniform((0..40_000).map(sequence), 81);
}

#[test]
fn nodes_and_hops_draw_independently() {
    let graph = GraphBuilder::new(6, &[2, 3, 4, 5, 2, 3, 4, 5], &[0, 0, 0, 0, 1, 1, 1, 1]);
    let mut sampler = Sampler::new(&graph.build().unwrap(), Sampling::new([AtMost(1); 2])).unwrap();
    let joint = |step| {
        let sample = sampler.sample(&[HUB, NodeId::new(1)], Key::new(step)).unwrap();
        [drawn(sample, 0, 0), drawn(sample, 0, 1), drawn(sample, 1, 0)].concat()
    };
    assert_uniform((0..30_000).map(joint), 64);
}

#[test]
fn a_node_draws_the_same_in_any_batch_relabelled_or_not() {
    let data = Communities::new(500).generate(0).unwrap();
    let sampling = Sampling::new([AtMost(3), AtMost(4)]);
    let mut batched = Sampler::new(data.graph(), sampling.clone()).unwrap();
    let mut alone = Sampler::new(data.graph(), sampling.relabel_last_hop(false)).unwrap();
    let seeds = [5, 9, 5, 400].map(NodeId::new);
    let batch = batched.sample(&seeds, Key::new(1)).unwrap();
    for (row, seed) in seeds.into_iter().enumerate() {
        let single = alone.sample(&[seed], Key::new(1)).unwrap();
        assert_eq!(drawn(batch, 0, row), drawn(single, 0, 0));
        let outer = single.last_hop().unwrap().neighbors(0).iter().map(|node| node.get());
        assert_eq!(drawn(batch, 1, row), outer.collect::<Vec<_>>());
    }
}

#[test]
fn blocks_are_identical_at_1_2_and_8_threads() {
    let data = Communities::new(3000).generate(0).unwrap();
    let epoch = |threads| -> Vec<Sample> {
        let worker = |_| {
            let mut sampler = Sampler::new(data.graph(), Sampling::new([AtMost(5); 3])).unwrap();
            move |step: usize| {
                let seeds: Vec<_> = (0..50).map(|i| NodeId::new(step as u32 * 50 + i)).collect();
                sampler.sample(&seeds, Key::new(step as u64)).unwrap().clone()
            }
        };
        let workers = (0..threads).map(worker).collect();
        Prefetcher::new(0..21, workers).unwrap().map(Result::unwrap).collect()
    };
    let reference = epoch(1);
    assert_eq!(reference.len(), 21);
    assert!(epoch(2) == reference && epoch(8) == reference);
}

#[test]
fn nodes_without_in_edges_draw_nothing() {
    for replace in [false, true] {
        for (graph, seed) in [(star(0), HUB), (star(3), NodeId::new(2))] {
            let sampling = Sampling::new([AtMost(3), All]).replace(replace);
            let mut sampler = Sampler::new(&graph, sampling).unwrap();
            let sample = sampler.sample(&[seed], Key::new(0)).unwrap();
            assert_eq!(sample.nodes(), [seed]);
            assert!(sample.blocks().iter().all(|block| block.offsets() == [0, 0]));
            assert!(sampler.sample(&[], Key::new(0)).unwrap().nodes().is_empty());
        }
    }
}

#[test]
fn a_million_neighbors_are_sampled_or_all_taken() {
    let graph = star(1_000_000);
    for (fanout, count) in [(AtMost(10), 10), (AtMost(200_000), 200_000), (All, 1_000_000)] {
        let mut sampler = Sampler::new(&graph, Sampling::new([fanout])).unwrap();
        let sample = sampler.sample(&[HUB], Key::new(0)).unwrap();
        assert_eq!((sample.blocks()[0].sources().len(), sample.nodes().len()), (count, count + 1));
    }
}

#[test]
fn a_seed_out_of_range_is_an_error_and_the_sampler_still_works() {
    let mut sampler = Sampler::new(&star(3), Sampling::new([AtMost(10)])).unwrap();
    let error = sampler.sample(&[NodeId::new(4)], Key::new(0)).unwrap_err();
    assert!(error.to_string().contains("node 4, outside 0..4"), "{error}");
    assert_eq!(drawn(sampler.sample(&[HUB], Key::new(0)).unwrap(), 0, 0), [1, 2, 3]);
}

#[test]
fn a_panic_in_a_thread_is_an_error_in_its_place() {
    let work = |index| if index == 3 { panic!("no batch {index}") } else { index };
    let items: Vec<_> = Prefetcher::new(0..9, vec![work; 2]).unwrap().collect();
    assert_eq!(items.len(), 4);
    assert!(items[3].as_ref().unwrap_err().to_string().ends_with("panicked: no batch 3"));
}

#[test]
fn labor_gives_each_node_uniform_subsets_and_makes_nodes_agree() {
    // Nodes 0 and 1 both have in-edges from 2 to 10.
    let sources: Vec<_> = (0..18).map(|edge| 2 + edge % 9).collect();
    let graph = GraphBuilder::new(11, &sources, &Vec::from_iter((0..18).map(|edge| edge / 9)))
        .build()
        .unwrap();
    for share in [false, true] {
        let sampling = Sampling::new([AtMost(4); 2]).labor(true).share_across_hops(share);
        let (mut sampler, mut hops_agree) = (Sampler::new(&graph, sampling).unwrap(), 0);
        let subset = |step| {
            let sample = sampler.sample(&[HUB, NodeId::new(1)], Key::new(step)).unwrap();
            assert_eq!(drawn(sample, 0, 0), drawn(sample, 0, 1));
            hops_agree += usize::from(drawn(sample, 0, 0) == drawn(sample, 1, 0));
            sorted(drawn(sample, 0, 0))
        };
        assert_uniform((0..40_000).map(subset), 126);
        assert!(if share { hops_agree == 40_000 } else { hops_agree < 100 });
    }
}

#[test]
fn labor_includes_each_of_a_hubs_neighbors_equally_often() {
    let mut sampler = Sampler::new(&star(203), Sampling::new([AtMost(5)]).labor(true)).unwrap();
    let draws =
        (0..20_000).flat_map(|step| drawn(sampler.sample(&[HUB], Key::new(step)).unwrap(), 0, 0));
    assert_uniform(draws.map(|node| vec![node]), 203);
}

#[test]
fn weighted_draws_follow_the_weights_and_never_take_a_zero() {
    const WEIGHTS: [f32; 5] = [1.0, 0.0, 2.0, 5.0, 0.0];
    let graph = GraphBuilder::new(6, &[1, 2, 3, 4, 5], &[0; 5]).weights(&WEIGHTS).build().unwrap();
    for (labor, replace) in [(false, false), (true, false), (false, true)] {
        let sampling =
            |fanout| Sampling::new([fanout]).weighted(true).labor(labor).replace(replace);
        let mut sampler = Sampler::new(&graph, sampling(AtMost(2))).unwrap();
        let mut counts = [[0.0; 5]; 5];
        for step in 0..40_000 {
            let pair = drawn(sampler.sample(&[HUB], Key::new(step)).unwrap(), 0, 0);
            counts[pair[0] as usize - 1][pair[1] as usize - 1] += 1.0;
        }
        for (first, second) in (0..25).map(|cell| (cell / 5, cell % 5)) {
            let left = if replace { 8.0 } else { 8.0 - WEIGHTS[first] };
            let expected = 40_000.0 * WEIGHTS[first] / 8.0 * WEIGHTS[second] / left
                * f32::from(replace || first != second);
            assert!(
                (counts[first][second] - expected).abs() <= 4.0 * expected.sqrt(),
                "{counts:?}"
            );
        }
        for fanout in [AtMost(4), All].into_iter().skip(replace.into()) {
            let mut sampler = Sampler::new(&graph, sampling(fanout)).unwrap();
            assert_eq!(drawn(sampler.sample(&[HUB], Key::new(0)).unwrap(), 0, 0), [1, 3, 4]);
        }
    }
    assert!(Sampler::new(&star(2), Sampling::new([All]).weighted(true)).is_err());
}

#[test]
fn a_fanout_is_for_each_relation_or_for_all_together() {
    // Node 0 has 20 edges of relation 0, none of 1, and one of 2. Each source says its relation.
    let (sources, relations): (Vec<u32>, Vec<u16>) =
        (1..=21).map(|node| (node, if node == 21 { 2 } else { 0 })).unzip();
    let graph = GraphBuilder::new(22, &sources, &[0; 21])
        .relations(&relations, vec![String::new(); 3])
        .build()
        .unwrap();
    for (labor, per_relation) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut sampler = Sampler::new(
            &graph,
            Sampling::new([AtMost(3)]).labor(labor).per_relation(per_relation),
        )
        .unwrap();
        let mut seen = std::collections::HashSet::new();
        for step in 0..200 {
            let sample = sampler.sample(&[NodeId::new(0)], Key::new(step)).unwrap();
            let block = &sample.blocks()[0];
            let drawn = Vec::from_iter(block.sources().iter().map(|&row| sample.node(row).index()));
            assert!(drawn.iter().map(|node| &relations[node - 1]).eq(block.relations().unwrap()));
            assert!(if per_relation {
                block.relations() == Some(&[0, 0, 0, 2])
            } else {
                drawn.len() == 3
            });
            seen.extend(drawn);
        }
        assert_eq!(seen.len(), 21);
    }
}

#[test]
fn an_edge_id_leads_to_the_edges_two_ends_and_asking_for_it_changes_nothing() {
    let data = nhop_graph::Communities::new(500).degree(20).generate(0).unwrap();
    let (graph, seeds) = (data.graph(), [7, 400, 31].map(NodeId::new));
    let plain = Sampling::new([AtMost(3), All, AtMost(2)]);
    for sampling in [plain.clone(), plain.clone().replace(true), plain.labor(true)] {
        let mut samplers =
            [false, true].map(|ids| Sampler::new(graph, sampling.clone().edge_ids(ids)).unwrap());
        let [without, with] =
            samplers.each_mut().map(|sampler| sampler.sample(&seeds, Key::new(1)).unwrap());
        assert!(without.nodes() == with.nodes() && without.blocks()[0].edge_ids().is_none());
        for block in with.blocks() {
            let (ids, sources) =
                (block.edge_ids().unwrap(), bytemuck::cast_slice::<_, u32>(block.sources()));
            for (row, ends) in block.offsets().windows(2).enumerate() {
                for at in ends[0] as usize..ends[1] as usize {
                    assert!(
                        graph.in_edges(with.nodes()[row]).unwrap().contains(&(ids[at] as usize))
                    );
                    assert_eq!(
                        graph.sources()[ids[at] as usize],
                        with.nodes()[sources[at] as usize]
                    );
                }
            }
        }
    }
}
