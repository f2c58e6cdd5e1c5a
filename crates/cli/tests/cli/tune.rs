//! `nhop tune`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use libtest_mimic::Trial;
use nhop_graph::{Labels, Split};
use serde_json::Value;

use crate::support::{SMALL_TABLES, Sandbox, graph_with_seeds, small_tables, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        trials_are_the_same_on_any_ranks_and_blind_to_the_test_set,
        the_winner_is_an_ordinary_run_and_its_command_repeats_it,
        a_killed_search_resumes_to_the_same_end,
        a_search_ends_with_its_budget_or_its_choices,
        what_cannot_be_searched_is_refused,
    ]
}

const TUNE: &str = "tune data --epochs 6 --hidden 16";

/// The trials of `report`, without their times.
fn trials_of(report: &Value) -> Vec<Value> {
    let mut trials = report["trials"].as_array().unwrap().clone();
    trials.iter_mut().for_each(|trial| trial["seconds"] = Value::Null);
    trials
}

fn trials_are_the_same_on_any_ranks_and_blind_to_the_test_set() {
    let data = graph_with_seeds(100);
    let (labels, test) = (data.labels().unwrap(), data.splits().nodes(Split::Test));
    let shifted = data
        .graph()
        .nodes()
        .map(|node| (labels.row(node)[0] as i32 + i32::from(test.contains(&node))) % 8);
    let other =
        Sandbox::with(&data.clone().with_labels(Labels::classes(shifted).unwrap()).unwrap());
    let sandbox = Sandbox::with(&data);
    let report = sandbox.json(&format!("{TUNE} --trials 14 --ranks 1 --out run"));
    let (trials, shifted) =
        (trials_of(&report), other.json(&format!("{TUNE} --trials 14 --ranks 3 --out run")));
    assert_eq!(trials, trials_of(&shifted));
    assert_ne!(report["test"], shifted["test"]);
    assert_eq!(trials[0]["valid"], sandbox.json(&TUNE.replace("tune", "train"))["valid"]);
    assert!(
        trials.len() == 14 && trials.iter().any(|trial| trial["ending"] == "pruned"),
        "{report}"
    );
    assert!(
        trials.iter().all(|trial| trial["settings"]["hidden"] == 16 && trial.get("test").is_none())
    );
    let complete = trials.iter().filter(|trial| trial["ending"] == "complete");
    assert_eq!(
        report["valid"].as_f64(),
        complete.filter_map(|trial| trial["valid"].as_f64()).reduce(f64::max)
    );
}

fn the_winner_is_an_ordinary_run_and_its_command_repeats_it() {
    let sandbox = small_tables();
    let (report, told) =
        sandbox.run(&format!("--json tune {SMALL_TABLES} --epochs 3 --trials 5 --out run"), 0);
    let command = told.lines().find_map(|line| line.split_once("the winner: nhop ")).unwrap().1;
    let words = shlex::split(command).unwrap().join(" ");
    assert_eq!(
        sandbox.json(&words)["train_loss"],
        serde_json::from_str::<Value>(&report).unwrap()["train_loss"]
    );
    sandbox.run("predict run --out p.csv", 0);
    assert_eq!(trials_of(&sandbox.json("train --out run --resume --epochs 4")).len(), 5);
    sandbox.refuses(
        &format!("tune {SMALL_TABLES} --epochs 3 --trials 5 --out run --resume"),
        2,
        "not as this search left it",
    );
    sandbox.run("report run", 0);
    assert_eq!(
        std::fs::read_to_string(sandbox.path("report.html"))
            .unwrap()
            .matches("--num-layers")
            .count(),
        5
    );
}

fn a_killed_search_resumes_to_the_same_end() {
    let (sandbox, tune) =
        (Sandbox::with(&graph_with_seeds(100)), format!("{TUNE} --trials 12 --ranks 1"));
    let mut first = sandbox
        .command(&format!("{tune} --out run"))
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(first.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().starts_with("trial   3")));
    first.kill().and_then(|()| first.wait()).unwrap();
    sandbox.refuses(&format!("{tune} --out run --resume --lr 0.1"), 1, "holds a search with other");
    let (resumed, told) = sandbox.run(&format!("--json {tune} --out run --resume"), 0);
    let (resumed, whole) = (
        serde_json::from_str::<Value>(&resumed).unwrap(),
        sandbox.json(&format!("{tune} --out whole")),
    );
    assert!(!told.contains("trial   3 "), "{told}");
    assert_eq!(
        (trials_of(&resumed), &resumed["train_loss"]),
        (trials_of(&whole), &whole["train_loss"])
    );
}

fn a_search_ends_with_its_budget_or_its_choices() {
    let sandbox = Sandbox::with(&graph_with_seeds(100));
    let only = sandbox.json(&format!("{TUNE} --budget 0s --out first"));
    assert_eq!(trials_of(&only).len(), 1);
    let held = "--model sage --num-layers 2 --dropout 0.1 --lr 0.01";
    assert_eq!(
        trials_of(&sandbox.json(&format!("{TUNE} {held} --budget 1h --ranks 1 --out norms"))).len(),
        3
    );
}

fn what_cannot_be_searched_is_refused() {
    let sandbox = Sandbox::with(&graph_with_seeds(100));
    sandbox.refuses(&format!("{TUNE} --out run"), 2, "--trials");
    sandbox.refuses(&format!("{TUNE} --budget soon --out run"), 2, "--budget");
    sandbox.refuses(&format!("{TUNE} --trials 2 --folds 3 --out run"), 2, "--folds");
    sandbox.refuses(
        &format!("{TUNE} --trials 2 --split 0.5,0,0.5 --no-validation --out run"),
        1,
        "validation examples",
    );
    sandbox.refuses(&format!("{TUNE} --trials 2 --out data --force"), 1, "data");
    sandbox.run("train data --epochs 1 --out run", 0);
    sandbox.refuses(&format!("{TUNE} --trials 2 --out run --resume"), 1, "--force");
}
