//! PyG, TensorBoard and FAISS read what nhop writes. Skipped unless `NHOP_TEST_PYTHON` names a Python that has them.

use std::env;
use std::process::Command;

use libtest_mimic::Trial;
use nhop_graph::{LabelKind, Labels, Link, Split};
use serde::de::DeserializeOwned;

use crate::link_data::{RATED, predicted, tastes};
use crate::support::{
    BLOCK_MODELS, GRAPH_MODELS, Sandbox, assert_close, draw, graph_with_seeds, losses,
    rings_and_paths, table, trials, with_edge_values,
};

const PYTHON: &str = "NHOP_TEST_PYTHON";

pub fn trials() -> Vec<Trial> {
    let trials = trials![
        pyg_gets_the_same_logits_from_exported_weights,
        pyg_gets_the_same_answers_from_the_raw_tables,
        pyg_gets_the_same_answers_for_a_set_of_graphs,
        splits_that_torch_saved_are_read,
        faiss_returns_the_lists_that_predict_writes,
        tensorboard_reads_a_runs_events
    ];
    trials.into_iter().map(|trial| trial.with_ignored_flag(env::var_os(PYTHON).is_none())).collect()
}

fn read<T: DeserializeOwned>(sandbox: &Sandbox, arguments: &str) -> T {
    let mut python = sandbox.confine(Command::new(env::var_os(PYTHON).unwrap()));
    let output = python
        .env("PYTHONPATH", concat!(env!("CARGO_MANIFEST_DIR"), "/../../python"))
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .args(["-c", include_str!("outside_tools.py")])
        .args(arguments.split(' '))
        .output()
        .unwrap();
    serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

fn pyg_gets_the_same_logits_from_exported_weights() {
    // With numbers as targets, predictions are the last layer's outputs as they are.
    let data = graph_with_seeds(100);
    let targets = data
        .features()
        .unwrap()
        .values()
        .unwrap()
        .chunks(20)
        .flat_map(|row| row[..3].to_vec())
        .collect();
    let sandbox = Sandbox::with(
        &data.with_labels(Labels::new(LabelKind::Regression, targets, 3).unwrap()).unwrap(),
    );
    let models = [
        "",
        "--aggregator max",
        "--aggregator pool",
        "--aggregator gcn",
        "--model gat --heads 2",
        "--model gat --skip=false --self-loops=false",
    ];
    let export_of = |(index, flags): (usize, &&str)| {
        sandbox.run(&format!("train data --hidden 8 --epochs 2 {flags} --out run --force"), 0);
        sandbox.run(&format!("export run --out {index}"), 0);
        Vec::from_iter(sandbox.predict("run").1.into_iter().map(|row| row[1..].to_vec()))
    };
    let expected = Vec::from_iter(models.iter().enumerate().map(export_of));
    let found: [Vec<Vec<f64>>; 6] = read(&sandbox, "pyg data 0 1 2 3 4 5");
    found.iter().zip(&expected).for_each(|(found, expected)| assert_close(found, expected));
}

fn pyg_gets_the_same_answers_from_the_raw_tables() {
    let node = |at| {
        let income = if at % 7 == 0 { String::new() } else { (900 * draw(1, at, 99)).to_string() };
        format!(
            r#"{at},{income},c{},a{}|b{},"[{at}.5, -{}]",{}/03/2024 0{}:30,"1.{at:03},5 €",Größe {} of no. {at},{}"#,
            at % 5,
            at % 2,
            at % 3,
            at % 4,
            1 + at % 28,
            at % 9,
            at % 3,
            at % 2
        )
    };
    let sandbox = Sandbox::new()
        .file("nodes.csv", table("id,income,city,tags,vector,joined,price,note,y", 50, node))
        .file(
            "edges.csv",
            table("src,dst,kind,km", 90, |at| {
                format!("{},{},k{},{}", draw(2, at, 45), draw(3, at, 45), at % 3, at % 7)
            }),
        );
    let train = "train --edges edges.csv --nodes nodes.csv --label y --hidden 8 --epochs 2 --out run --force";
    let mut expected = Vec::new();
    for (index, flags) in [
        "--undirected",
        "--reverse-relations --sparse-input --fanouts 0,3",
        "--undirected --task link --score mlp",
        "--task link --score distmult --model gat --edge-split 1,0,0",
        "--model gcn --undirected --walk-encoding 4",
        "--model gin --node-feats false",
        "--edge-features kind,km --undirected --model gin",
        "--edge-features kind,km --both-directions --walk-encoding 2",
        "--edge-features kind --model gat --heads 2",
        "--edge-features km --model gatv2 --heads 2 --both-directions --self-loops=false",
    ]
    .iter()
    .chain(&BLOCK_MODELS)
    .enumerate()
    {
        let words =
            if flags.contains("projection") { "--text-tokens=false" } else { "--robust-scaling" };
        sandbox.run(&format!("{train} {flags} {words}"), 0);
        assert!(
            sandbox.run(&format!("export run --out {index}"), 0).1.contains("scaled and encoded")
        );
        let rows =
            sandbox.predict(if flags.contains("link") { "run --pairs edges.csv" } else { "run" }).1;
        expected.push(Vec::from_iter(rows.into_iter().map(|row| row[2..].to_vec())));
    }
    let found: [Vec<Vec<f64>>; 14] = read(&sandbox, "tables 0 1 2 3 4 5 6 7 8 9 10 11 12 13");
    found.iter().zip(&expected).for_each(|(found, expected)| assert_close(found, expected));
}

fn pyg_gets_the_same_answers_for_a_set_of_graphs() {
    let sandbox = Sandbox::with(&with_edge_values(rings_and_paths(), false));
    let export_of = |(index, flags): (usize, &&str)| {
        sandbox.run(&format!("train data --hidden 8 --epochs 2 {flags} --out run --force"), 0);
        sandbox.run(&format!("export run --out {index}"), 0);
        Vec::from_iter(sandbox.predict("run").1.into_iter().map(|row| row[2..].to_vec()))
    };
    let expected = Vec::from_iter(GRAPH_MODELS.iter().enumerate().map(export_of));
    let found: [Vec<Vec<f64>>; 5] = read(&sandbox, "graphs data 0 1 2 3 4");
    found.iter().zip(&expected).for_each(|(found, expected)| assert_close(found, expected));
}

fn splits_that_torch_saved_are_read() {
    let sandbox = Sandbox::new();
    for name in read::<Vec<String>>(&sandbox, "save_splits") {
        let data = nhop_formats::Import::new(sandbox.path(&name)).read().unwrap();
        let ends = |links: &[Link]| {
            Vec::from_iter(links.iter().map(|link| [link.source.get(), link.destination.get()]))
        };
        assert_eq!(ends(data.links(Split::Test)), [[1, 5], [2, 299]], "{name}");
        assert_eq!(ends(data.non_links(Split::Test)), [[1, 7], [1, 8], [2, 9], [2, 200]], "{name}");
    }
    // Each link is ranked against its own two negatives, whatever --eval-negatives would be.
    let scores = &sandbox.json("train graphbolt --task link --hits-k 3 --epochs 1")["scores"];
    assert!(scores["hits@3"] == 1.0 && scores["mrr"].as_f64().unwrap() > 0.33);
}

fn faiss_returns_the_lists_that_predict_writes() {
    let sandbox = tastes();
    for score in ["", "--model rows --score rotate"] {
        sandbox.run(&format!("train {RATED} {score} --hidden 8 --epochs 2 --out run --force"), 0);
        for end in ["sources", "destinations"] {
            sandbox.run(&format!("predict run --vectors {end} --out {end}.npy"), 0);
        }
        let (found, expected): (Vec<(String, String, f32)>, _) =
            (read(&sandbox, "faiss"), predicted(&sandbox, ""));
        assert_eq!(found.len(), expected.len());
        for ((user, item, score), row) in found.into_iter().zip(expected) {
            assert!((score - row[2].parse::<f32>().unwrap()).abs() < 1e-4);
            assert_eq!([user, item], row[..2]);
        }
    }
}

fn tensorboard_reads_a_runs_events() {
    let sandbox = Sandbox::with(&graph_with_seeds(100));
    sandbox.run("train data --epochs 2 --out run", 0);
    let report = sandbox.json("train --epochs 3 --out run --resume");
    let scalars: std::collections::HashMap<String, Vec<Vec<f64>>> =
        read(&sandbox, "tensorboard run");
    assert_close(
        &scalars["train/loss"],
        &Vec::from_iter(
            (1..).zip(losses(&report)).map(|(epoch, loss)| vec![f64::from(epoch), loss]),
        ),
    );
    assert_eq!(scalars["valid/accuracy"].len(), 3);
}
