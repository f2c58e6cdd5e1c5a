//! Typed graphs, learned tables and sharding.

use std::fs;

use libtest_mimic::Trial;
use nhop_graph::{Communities, Dataset, Features, GraphBuilder, Key, Labels, NodeId, Splits};
use safetensors::SafeTensors;

use crate::support::{
    Running, Sandbox, TYPED_MODELS, about, assert_close, assert_same_losses, trials, typed_graph,
};

pub fn trials() -> Vec<Trial> {
    trials![
        three_ranks_sharded_or_not_give_the_losses_of_one,
        a_sharded_checkpoint_loads_on_any_number_of_ranks,
        only_rows_that_a_batch_touches_move,
        each_of_four_ranks_holds_a_quarter_of_a_table,
        full_graph_rgcn_keeps_nothing_for_an_edge
    ]
}

/// 13 seeds, so the last batch has one.
const TRAIN: &str = "train data --fanouts 3,2 --hidden 8 --dropout 0.2 --batch-size 6 --epochs 3";

fn three_ranks_sharded_or_not_give_the_losses_of_one() {
    let sandbox = Sandbox::with(&typed_graph());
    for flags in TYPED_MODELS {
        let one = sandbox.json(&format!("{TRAIN} {flags}"));
        for placement in ["--ranks 3", "--ranks 3 --shard embeddings,features --cache-size 400"] {
            let three = sandbox.json(&format!("{TRAIN} {flags} {placement}"));
            assert_same_losses(&three, &one);
            assert_eq!(three["test"], one["test"], "{flags} {placement}");
        }
    }
}

fn a_sharded_checkpoint_loads_on_any_number_of_ranks() {
    for flags in
        ["--model rgat --heads 2", "--model rgcn --one-hot --bases 2 --embedding-optimizer adagrad"]
    {
        let sandbox = Sandbox::with(&typed_graph());
        let train = |more: &str| sandbox.json(&format!("{TRAIN} {flags} {more}"));
        train("--out run --epochs 1 --ranks 3 --shard embeddings,features");
        train("--out run --resume --epochs 2");
        assert_same_losses(&train("--out run --resume --ranks 2 --shard embeddings"), &train(""));
        let (_, all) = sandbox.predict("run");
        assert_eq!(all.len(), 200);
        assert_close(
            &sandbox.predict("run --ranks 4 --shard embeddings,features --memory-budget 1MiB").1,
            &all,
        );
        assert_close(&sandbox.predict("run --ids 17").1, &all[17..18]);
    }
}

fn only_rows_that_a_batch_touches_move() {
    // 2 sends to the only training node, and 3 to a node that no batch has.
    let graph = GraphBuilder::new(4, &[2, 3], &[0, 1]).build().unwrap();
    let data = Dataset::new(graph).with_labels(Labels::classes([0, 1, 0, 1]).unwrap()).unwrap();
    let sandbox = Sandbox::with(
        &data.with_splits(Splits::new(vec![NodeId::new(0); 2], vec![], vec![])).unwrap(),
    );
    let rows = |flags: &str| {
        sandbox.run(
            &format!("train data --fanouts 2 --hidden 4 --epochs 1 --out run --force {flags}"),
            0,
        );
        let bytes = fs::read(sandbox.path("run/checkpoint.safetensors")).unwrap();
        bytemuck::pod_collect_to_vec::<_, f32>(
            SafeTensors::deserialize(&bytes)
                .unwrap()
                .tensor("weights.input.0.rows")
                .unwrap()
                .data(),
        )
    };
    // Both ranks touch both rows. One step of Adam moves each value by the rate, and two would double that.
    let (before, after) = (rows("--embedding-lr 0"), rows("--embedding-lr 0.5 --ranks 2"));
    let moves =
        before.iter().zip(after).map(|(before, after)| ((before - after).abs() * 100.0).round());
    assert_eq!(Vec::from_iter(moves), [[50.0; 4], [0.0; 4]].repeat(2).concat());
    let other = Dataset::new(GraphBuilder::new(5, &[], &[]).build().unwrap());
    other.save(sandbox.path("other")).unwrap();
    sandbox.refuses("predict run --data other --out p.csv", 1, "has learned a row for each node");
}

fn each_of_four_ranks_holds_a_quarter_of_a_table() {
    let data = Communities::new(100_000).degree(2).features(1).generate(0).unwrap();
    let sandbox = Sandbox::with(
        &data.with_splits(Splits::new(vec![NodeId::new(0)], vec![], vec![])).unwrap(),
    );
    let private_mib = |flags: &str| {
        let job =
            Running::start(&sandbox, &format!("--ranks 4 --fanouts 1 --shard embeddings {flags}"));
        let kib = |&rank| {
            about(rank, "status")
                .split("RssAnon:")
                .nth(1)?
                .split_whitespace()
                .next()?
                .parse::<f64>()
                .ok()
        };
        Vec::from_iter(job.ranks.iter().map(|rank| kib(rank).unwrap() / 1024.0))
    };
    // The weights, two moments, and the best epoch's weights.
    let (idle, table) = (private_mib("")[0], 4.0 * 100_000.0 * 256.0 * 4.0 / f64::from(1 << 20));
    let shares = Vec::from_iter(
        private_mib("--node-feats false --embedding-width 256")
            .iter()
            .map(|used| (used - idle) / table),
    );
    assert!(
        shares.len() == 4 && shares.iter().all(|share| (0.22..0.33).contains(share)),
        "{shares:?}"
    );
}

fn full_graph_rgcn_keeps_nothing_for_an_edge() {
    let peak_mib = |nodes: usize, edges: u64| {
        let draw = |part, bound| {
            Vec::from_iter(
                (0..edges).map(|edge| Key::new(edge).at(part).below(bound as u64) as u32),
            )
        };
        let (sources, destinations, relations) = (
            draw(0, nodes),
            draw(1, nodes),
            Vec::from_iter((0..edges).map(|edge| edge as u16 % 2)),
        );
        let graph = GraphBuilder::new(nodes, &sources, &destinations)
            .relations(&relations, vec!["a".into(), "b".into()])
            .build()
            .unwrap();
        let all = Splits::new(graph.nodes().collect(), vec![], vec![]);
        let data = Dataset::new(graph)
            .with_features(Features::new(vec![0.5; nodes * 200], 200).unwrap())
            .unwrap();
        let data = data
            .with_labels(Labels::classes((0..nodes as i32).map(|node| node % 200)).unwrap())
            .unwrap();
        let flags = "--model rgcn --fanouts -1,-1 --hidden 200 --batch-size 28000 --steps 3 --warmup 1 --threads 2";
        Sandbox::with(&data.with_splits(all).unwrap()).json(&format!("bench --data data {flags}"))["peak_rss_mib"].as_f64().unwrap()
    };
    let above_idle = peak_mib(28_000, 39_000) - peak_mib(200, 2);
    assert!(above_idle < 400e6 / f64::from(1 << 20), "{above_idle} MiB");
}
