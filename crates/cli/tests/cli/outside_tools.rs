//! PyG and TensorBoard read what nhop writes. Skipped unless `NHOP_TEST_PYTHON` names a Python that has both.

use std::env;
use std::process::Command;

use libtest_mimic::Trial;
use nhop_graph::{LabelKind, Labels};
use serde::de::DeserializeOwned;

use crate::support::{Sandbox, assert_close, graph_with_seeds, losses, trials};

const PYTHON: &str = "NHOP_TEST_PYTHON";

pub fn trials() -> Vec<Trial> {
    let trials =
        trials![pyg_gets_the_same_logits_from_exported_weights, tensorboard_reads_a_runs_events];
    trials.into_iter().map(|trial| trial.with_ignored_flag(env::var_os(PYTHON).is_none())).collect()
}

fn read<T: DeserializeOwned>(sandbox: &Sandbox, arguments: &str) -> T {
    let mut python = sandbox.confine(Command::new(env::var_os(PYTHON).unwrap()));
    let output = python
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
    let own = |(index, flags): (usize, &&str)| {
        sandbox.run(&format!("train data --hidden 8 --epochs 2 {flags} --out run --force"), 0);
        sandbox.run(&format!("export run --out {index}"), 0);
        Vec::from_iter(sandbox.predict("run").1.into_iter().map(|row| row[1..].to_vec()))
    };
    let expected = Vec::from_iter(models.iter().enumerate().map(own));
    let found: [Vec<Vec<f64>>; 6] = read(&sandbox, "pyg data 0 1 2 3 4 5");
    found.iter().zip(&expected).for_each(|(found, expected)| assert_close(found, expected));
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
