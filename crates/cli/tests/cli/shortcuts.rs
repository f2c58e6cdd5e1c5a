//! What saves time changes no result: means that are computed once, one pass for the test and the predictions, and
//! inference cluster by cluster. Layers in bf16 change it little.

use libtest_mimic::Trial;
use nhop_graph::{Communities, Dataset, Splits};
use nhop_train::{Config, ModelKind, Overrides};

use crate::support::{
    Sandbox, assert_close, assert_same_losses, graph_with_seeds, rings_and_paths, trials,
    typed_graph,
};

pub fn trials() -> Vec<Trial> {
    trials![
        fixed_means_give_what_reading_every_neighbour_does,
        fixed_means_are_the_default_where_they_are_fixed_and_pay,
        training_writes_what_predict_would,
        a_large_graph_is_predicted_alike_on_ranks_by_ids_and_nearly_in_bf16,
    ]
}

const TOLD: &str = "which is computed once";

fn fixed_means_give_what_reading_every_neighbour_does() {
    let sandbox = Sandbox::with(&graph_with_seeds(37));
    for (above, flags) in [
        ("3,2,", ""),
        ("", ""),
        ("3,", "--norm batch --residual --jumping-knowledge"),
        ("3,", "--feature-type f16"),
    ] {
        let train = |last: &str| {
            format!("train data --fanouts={above}{last} --hidden 12 --batch-size 12 {flags}")
        };
        let (every, told) = sandbox.run(&format!("{} --epochs 2 --json", train("999")), 0);
        assert!(!told.contains(TOLD), "{told}");
        let (train, every) = (train("-1"), serde_json::from_str(&every).unwrap());
        let once = sandbox.json(&format!("{train} --epochs 2"));
        assert_same_losses(&once, &every);
        assert_eq!(once["test"], every["test"]);
        assert_same_losses(&sandbox.json(&format!("{train} --epochs 2 --ranks 3")), &once);
        assert!(sandbox.run(&format!("{train} --epochs 1 --out run --force"), 0).1.contains(TOLD));
        assert_eq!(sandbox.json("train --out run --resume --epochs 2"), once, "{flags}");
    }
    for flags in [
        "--input-dropout 0.1",
        "--input-projection",
        "--label-inputs",
        "--inductive",
        "--task link",
        "--aggregator max",
    ] {
        let told = sandbox
            .run(
                &format!("train data --fanouts 2,-1 --hidden 8 --batch-size 12 --epochs 1 {flags}"),
                0,
            )
            .1;
        assert!(!told.contains(TOLD), "{flags}");
    }
}

/// Large enough for inference to look for clusters.
fn large_graph(train: usize) -> Dataset {
    let data = Communities::new(34_000).degree(20).features(70).generate(1).unwrap();
    let nodes = Vec::from_iter(data.graph().nodes());
    let splits = Splits::new(
        nodes[..train].to_vec(),
        nodes[train..][..99].to_vec(),
        nodes[train + 99..].to_vec(),
    );
    data.with_splits(splits).unwrap()
}

fn fixed_means_are_the_default_where_they_are_fixed_and_pay() {
    let (many, few) = (large_graph(20_000), large_graph(19_000));
    let fanouts = |data: &Dataset, layers, change: fn(&mut Overrides)| {
        let mut given = Overrides::default();
        given.whole_graph = Some(false);
        change(&mut given);
        Vec::from_iter(
            Config::recommended(data, &given, layers).fanouts.iter().map(ToString::to_string),
        )
        .join(",")
    };
    assert_eq!(fanouts(&many, None, |_| {}), "10,5,-1");
    assert_eq!(fanouts(&many, Some(2), |_| {}), "10,-1");
    assert_eq!(fanouts(&few, None, |_| {}), "10,10");
    assert_eq!(fanouts(&many, None, |given| given.input_dropout = Some(0.1)), "10,10,10");
    assert_eq!(fanouts(&many, None, |given| given.model = Some(ModelKind::Gat)), "10,10,10");
}

fn training_writes_what_predict_would() {
    for (data, flags) in [
        (graph_with_seeds(37), "--fanouts 2,-1 --ranks 2"),
        (graph_with_seeds(37), "--fanouts -1,-1 --whole-graph"),
        (graph_with_seeds(37), "--fanouts 2,2 --eval-fanouts 2,2"),
        (typed_graph(), "--model rgcn --fanouts 2,2"),
    ] {
        let sandbox = Sandbox::with(&data);
        let train = format!("train data --hidden 8 --epochs 2 --lr 0.05 {flags}");
        assert_eq!(
            sandbox.json(&format!("{train} --out run --predictions first.csv")),
            sandbox.json(&train)
        );
        let (found, expected) = (sandbox.rows("first.csv"), sandbox.predict("run"));
        assert_eq!(found.0, expected.0);
        assert_close(&found.1, &expected.1);
    }
    let sandbox = Sandbox::with(&rings_and_paths());
    sandbox.refuses("train data --out run --predictions first.csv", 2, "use `nhop predict`");
    sandbox.refuses("train data --out run --predictions first.txt", 2, "first.txt");
    assert!(!sandbox.path("run").exists());
}

fn a_large_graph_is_predicted_alike_on_ranks_by_ids_and_nearly_in_bf16() {
    let sandbox = Sandbox::with(&large_graph(300));
    for model in ["--aggregator mean", "--model gcn --norm layer --residual", "--model gin"] {
        sandbox.run(
            &format!("train data --fanouts 2,2 --hidden 24 --epochs 1 {model} --out run --force"),
            0,
        );
        let all = sandbox.predict("run").1;
        assert_close(
            &sandbox.predict("run --ids 33999,7,7").1,
            &[33_999, 7, 7].map(|id| all[id].clone()),
        );
        assert_close(&sandbox.predict("run --ranks 2").1, &all);
        let narrow = sandbox.predict("run --ranks 2 --bf16-layers").1;
        let gaps = narrow
            .iter()
            .zip(&all)
            .flat_map(|(a, b)| a[2..].iter().zip(&b[2..]).map(|(a, b)| (a - b).abs()));
        let mean = gaps.sum::<f64>() / (all.len() * (all[0].len() - 2)) as f64;
        assert!((1e-7..2e-3).contains(&mean), "{model}: {mean}");
    }
}
