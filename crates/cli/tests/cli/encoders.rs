//! The encoders that act at training time, and labels as inputs.

use libtest_mimic::Trial;

use crate::support::{Sandbox, assert_close, draw, table, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        each_encoder_shows_what_its_column_hides,
        a_run_applies_its_own_encoders_to_other_tables,
        labels_as_inputs_help_and_do_not_leak,
    ]
}

const TRAIN: &str = "train --edges edges.csv --nodes nodes.csv --undirected --hidden 16 --lr 0.02 --dropout 0 --epochs 20";

/// The label `y` shows in a weekday, in a word, in a number with wild tails, and in whether a node is in a triangle.
fn sandbox(nodes: u64) -> Sandbox {
    let node = |at: u64| {
        let y = at / 6 % 2;
        let day = 1 + 7 * draw(1, at, 3) + 3 * y;
        let size = if at.is_multiple_of(10) {
            1e6 * (2.0 * y as f64 - 1.0)
        } else {
            y as f64 + draw(2, at, 9) as f64 / 10.0
        };
        let words =
            format!("note{at} on {} and w{}", ["apples", "Pears"][y as usize], draw(3, at, 9));
        format!("{at},{y},{}-01-{day:02},{words},{size},1", [2018, 2024][at as usize % 2])
    };
    let edge = |at: u64| {
        let ring = [6, 3][at as usize / 6 % 2];
        format!("{at},{}", at / ring * ring + (at + 1) % ring)
    };
    Sandbox::new()
        .file("nodes.csv", table("id,y,day,words,size,one", nodes, node))
        .file("edges.csv", table("src,dst", nodes, edge))
}

fn each_encoder_shows_what_its_column_hides() {
    let sandbox = sandbox(600);
    let valid = |flags: String| {
        sandbox.json(&format!("{TRAIN} --label y {flags}"))["valid"].as_f64().unwrap()
    };
    for (column, with, without) in [
        ("day --model mlp", "", "--date-cycles=false"),
        ("words,day --model mlp --date-cycles=false", "", "--text-tokens=false"),
        ("size --model mlp --epochs 40", "--robust-scaling", ""),
        ("one", "--walk-encoding 3", ""),
    ] {
        let [with, without] =
            [with, without].map(|flags| valid(format!("--columns {column} {flags}")));
        assert!(with > 0.95 && without < 0.75, "{column}: {with} against {without}");
    }
}

fn a_run_applies_its_own_encoders_to_other_tables() {
    let (sandbox, fewer) = (sandbox(240), sandbox(24));
    sandbox.run("import --edges edges.csv --nodes nodes.csv --undirected --label y --out data", 0);
    let stored = sandbox.contents();
    let train = "train data --hidden 8 --walk-encoding 3 --robust-scaling";
    sandbox.run(&format!("{train} --epochs 1 --out run"), 0);
    assert_eq!(
        sandbox.json("train --out run --resume --epochs 2"),
        sandbox.json(&format!("{train} --epochs 2"))
    );
    let now = sandbox.contents();
    assert!(stored.iter().all(|(name, bytes)| now[name] == *bytes), "a stored file has changed");
    let [edges, nodes] =
        ["edges.csv", "nodes.csv"].map(|name| fewer.path(name).display().to_string());
    assert_close(
        &sandbox.predict(&format!("run --edges {edges} --nodes {nodes}")).1,
        &sandbox.predict("run").1[..24],
    );
}

fn labels_as_inputs_help_and_do_not_leak() {
    // `alike` is the same within a ring, and `noise` is drawn for each node.
    let node = |at: u64| format!("{at},1,{},{}", draw(1, at / 6, 2), draw(2, at, 2));
    let edge = |at: u64| format!("{},{}", at / 5, at / 30 * 6 + (at / 5 + 1 + at % 5) % 6);
    let sandbox = Sandbox::new()
        .file("nodes.csv", table("id,one,alike,noise", 900, node))
        .file("edges.csv", table("src,dst", 4500, edge));
    let train = |flags: &str| {
        sandbox.json(&format!("{TRAIN} --columns one --label-inputs --epochs 10 {flags}"))
    };
    assert!(train("--label alike --out run")["test"].as_f64() > Some(0.9));
    for flags in ["", "--whole-graph --fanouts -1,-1", "--ranks 2"] {
        let report = train(&format!("--label noise {flags}"));
        let last = report["train_loss"][9].as_f64().unwrap();
        assert!(last > 0.6 && report["test"].as_f64() < Some(0.65), "{report}");
    }
    let unlabelled = sandbox.file("bare.csv", table("id,one", 900, |at| format!("{at},1")));
    assert_close(&unlabelled.predict("run --nodes bare.csv").1, &unlabelled.predict("run").1);
    unlabelled.refuses(
        &format!("{TRAIN} --label alike --label-inputs --batch-size 999"),
        2,
        "own labels",
    );
}
