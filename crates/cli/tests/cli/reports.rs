//! `nhop report`, the help, and what earlier releases stored.

use std::fs;
use std::path::Path;
use std::process::Command;

use libtest_mimic::Trial;
use serde_json::Value;

use crate::support::{Sandbox, assert_close, graph_with_seeds, losses, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        a_report_shows_every_run_and_keeps_names_as_text,
        help_has_examples_and_shells_have_completions,
        what_each_release_stored_still_opens
    ]
}

fn a_report_shows_every_run_and_keeps_names_as_text() {
    let data = graph_with_seeds(100);
    let names = Vec::from_iter(
        (0..data.labels().unwrap().outputs()).map(|class| format!("<script>&{class}")),
    );
    let sandbox = Sandbox::with(
        &data
            .clone()
            .with_labels(data.labels().unwrap().clone().with_names(names).unwrap())
            .unwrap(),
    );
    let report = sandbox.json("train data --epochs 3 --out <i>");
    sandbox.run("train data --epochs 1 --task link --out links", 0);
    sandbox.run("train data --epochs 2 --model rgcn --out stopped", 0);
    fs::remove_file(sandbox.path("stopped/results.json")).unwrap();
    sandbox.run("report <i> links stopped --out page.html", 0);

    let page = fs::read_to_string(sandbox.path("page.html")).unwrap();
    assert!(!["<script", "<i>", "http", "NaN"].iter().any(|text| page.contains(text)));
    let test = format!("{:.4}", report["test"].as_f64().unwrap());
    for text in [
        "&lt;script&gt;&amp;1",
        "&lt;i&gt;",
        &test,
        "confusion matrix",
        "Validation roc_auc",
        "not finished",
        "--hidden",
    ] {
        assert!(page.contains(text), "{text}");
    }
    let results: Value =
        serde_json::from_slice(&fs::read(sandbox.path("<i>/results.json")).unwrap()).unwrap();
    let cells: Vec<[f64; 3]> =
        serde_json::from_value(results["breakdown"]["confusion"].clone()).unwrap();
    let count = |all: bool| {
        cells.iter().filter(|cell| all || cell[0] == cell[1]).map(|cell| cell[2]).sum::<f64>()
    };
    assert_eq!(Some(count(false) / count(true)), report["test"].as_f64());
    sandbox.refuses("report data", 1, "give a folder that `nhop train --out` wrote");
    sandbox.refuses("export stopped --out w", 1, "cannot be exported");
}

fn help_has_examples_and_shells_have_completions() {
    let sandbox = Sandbox::new();
    for command in ["import", "train", "predict", "embed", "report"] {
        assert!(
            sandbox
                .run(&format!("{command} --help"), 0)
                .0
                .contains(&format!("Examples:\n  nhop {command} "))
        );
    }
    let script = sandbox.run("completions bash", 0).0
        + "COMP_WORDS=(nhop train --fano); COMP_CWORD=2; _nhop nhop --fano train; echo ${COMPREPLY[@]}";
    let sandbox = sandbox.file("complete.sh", script);
    assert_eq!(
        Command::new("bash").arg(sandbox.path("complete.sh")).output().unwrap().stdout,
        b"--fanouts\n"
    );
}

fn what_each_release_stored_still_opens() {
    let releases = Vec::from_iter(
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/releases"))
            .unwrap()
            .map(|entry| entry.unwrap().path()),
    );
    assert!(releases.iter().any(|release| release.is_dir()));
    for release in releases.iter().filter(|release| release.is_dir()) {
        let sandbox = Sandbox::new();
        assert!(
            Command::new("cp")
                .arg("-r")
                .arg(release.join("."))
                .arg(sandbox.path(""))
                .status()
                .unwrap()
                .success()
        );
        let nodes = if release.ends_with("calibrated") { 120 } else { 24 };
        assert_eq!(sandbox.json("info data")["nodes"], nodes);
        assert_close(&sandbox.predict("run --data data").1, &sandbox.rows("predictions.csv").1);
        let reports = [
            sandbox.json("report run")["reports"][0].take(),
            sandbox.json("evaluate run --data data"),
        ];
        let [stored, found] = reports.map(|report| vec![vec![report["test"].as_f64().unwrap()]]);
        assert_close(&found, &stored);
        assert_eq!(losses(&sandbox.json("train data --out run --resume --epochs 4")).len(), 4);
    }
}
