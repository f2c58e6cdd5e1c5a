//! Predicting the labels of whole graphs.

use std::fs;

use libtest_mimic::Trial;

use crate::support::{
    GRAPH_MODELS, Sandbox, assert_close, assert_same_losses, rings_and_paths, trials,
};

pub fn trials() -> Vec<Trial> {
    trials![
        three_ranks_give_the_graph_losses_of_one,
        folds_test_each_graph_once,
        graphs_come_from_tables_and_keep_their_ids
    ]
}

fn three_ranks_give_the_graph_losses_of_one() {
    let sandbox = Sandbox::with(&rings_and_paths());
    // Of 13 graphs, the last batch has one.
    for flags in GRAPH_MODELS {
        let train = |ranks| {
            sandbox.json(&format!(
                "train data --hidden 8 --batch-size 4 --epochs 3 --lr 0.001 {flags} --ranks {ranks}"
            ))
        };
        let (one, three) = (train(1), train(3));
        assert_same_losses(&three, &one);
        assert_eq!(three["test"], one["test"], "{flags}");
    }
}

fn folds_test_each_graph_once() {
    let sandbox = Sandbox::with(&rings_and_paths());
    let report =
        sandbox.json("train data --folds 4 --hidden 16 --epochs 30 --batch-size 4 --dropout 0");
    let folds: Vec<f64> = serde_json::from_value(report["folds"].clone()).unwrap();
    assert_eq!((folds.len(), Some(folds.iter().sum::<f64>() / 4.0)), (4, report["test"].as_f64()));
    assert!(report["test"].as_f64() > Some(0.85), "{report}");
    sandbox.refuses("train data --folds 2", 2, "between 3 and");
    sandbox.refuses("train data --folds 4 --out run", 2, "leave out --out");
    sandbox.refuses("train data --task link", 2, "graph for a set of graphs");
}

fn graphs_come_from_tables_and_keep_their_ids() {
    // Every molecule calls its atoms 0, 1 and so on.
    let edges = (0..20).flat_map(|graph| {
        (0..3 + graph % 2)
            .map(move |atom| format!("m0{graph},{},{}\n", atom * (graph % 2), atom + 1))
    });
    let labels = (0..20).map(|graph| format!("m0{graph},{}\n", ["star", "path"][graph % 2]));
    let sandbox = Sandbox::new()
        .file("e.csv", format!("mol,src,dst\n{}", String::from_iter(edges)))
        .file("y.csv", format!("mol,shape\n{}", String::from_iter(labels)));
    let report = sandbox.json(
        "import --edges e.csv --graph mol --labels y.csv --label shape --undirected --out data",
    );
    assert_eq!((&report["graphs"], &report["nodes"]), (&20.into(), &90.into()));
    sandbox.run("train data --epochs 40 --batch-size 4 --out run", 0);
    let predict = |flags: &str| {
        sandbox.run(&format!("predict run {flags} --out o.csv"), 0);
        let text = fs::read_to_string(sandbox.path("o.csv")).unwrap();
        let row = |line: &str| {
            (
                line.split(',').take(2).collect::<Vec<_>>().join(","),
                Vec::from_iter(line.split(',').skip(2).map(|cell| cell.parse::<f64>().unwrap())),
            )
        };
        text.lines().skip(1).map(row).unzip::<_, _, Vec<_>, Vec<_>>()
    };
    let (answers, chances) = predict("");
    assert_eq!(
        (answers.len(), &answers[..2]),
        (20, &["m00,star", "m01,path"].map(String::from)[..])
    );
    assert_close(&predict("--ids m03 --ranks 2").1, &chances[3..4]);
}
