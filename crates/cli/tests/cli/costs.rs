//! Inputs whose cost once grew faster than they did. Work is counted, or would exhaust any machine; nothing is timed.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use libtest_mimic::Trial;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, waitid};

use crate::support::{SMALL_TABLES, about, draw, signal, small_tables, table, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        what_a_run_writes_grows_with_its_epochs,
        links_without_negatives_are_left_out,
        a_batch_that_cannot_fit_is_refused,
        one_hot_columns_of_a_large_table_stay_sparse,
        a_signal_ends_the_probe,
    ]
}

fn what_a_run_writes_grows_with_its_epochs() {
    let sandbox = small_tables();
    let mut command = sandbox.command(&format!(
        "train {SMALL_TABLES} --hidden 2 --fanouts 1 --epochs 1500 --threads 1 --out run"
    ));
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    waitid(WaitId::Pid(Pid::from_child(&child)), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)
        .unwrap();
    let counts = about(child.id(), "io");
    assert!(child.wait().unwrap().success());
    let written: u64 =
        counts.lines().find_map(|line| line.strip_prefix("wchar: ")).unwrap().parse().unwrap();
    // Saving the history after each epoch would be 300 MB.
    assert!(written < 30_000_000, "{written}");
    assert_eq!(
        fs::read_to_string(sandbox.path("run/metrics.jsonl")).unwrap().lines().count(),
        1500
    );
}

fn links_without_negatives_are_left_out() {
    let sandbox =
        small_tables().file("works.csv", table("src,dst", 60, |at| format!("n{at},acme")));
    for how in ["--metric roc_auc --eval-negatives 9", "--ranks 2"] {
        let (report, told) =
            sandbox.run(&format!("train --edges user:knows:user=edges.csv user:works:org=works.csv --task link --epochs 1 {how} --json"), 0);
        assert!(
            told.contains("test links have no negative")
                && report.contains("links_without_negatives"),
            "{told}"
        );
    }
}

fn a_batch_that_cannot_fit_is_refused() {
    let sandbox =
        small_tables().file("many.csv", table("src,dst", 50_000, |at| format!("{at},{}", at + 1)));
    for flags in [
        &*format!("{SMALL_TABLES} --replace --fanouts 2,4000000000"),
        "--edges many.csv --task link --negatives 65536 --batch-size 50000 --hidden 1024",
    ] {
        sandbox.refuses(&format!("train {flags}"), 1, "a step would take at least");
    }
}

fn one_hot_columns_of_a_large_table_stay_sparse() {
    let sandbox = small_tables().file(
        "nodes.csv",
        table("id,city,kind", 20_000, |at| format!("n{at},c{},{}", at % 1000, draw(0, at, 2))),
    );
    assert!(
        sandbox
            .run(&format!("train {SMALL_TABLES} --epochs 1 --hidden 4"), 0)
            .1
            .contains("--sparse-input")
    );
}

fn a_signal_ends_the_probe() {
    let sandbox = small_tables()
        .file("nodes.csv", table("id,x,kind", 6000, |at| format!("n{at},{at},c{}", at % 600)));
    let train = format!("train {SMALL_TABLES} --task link --epochs 1 --out run");
    let mut child = sandbox.command(&train).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.starts_with("epoch")));
    std::thread::sleep(std::time::Duration::from_millis(200));
    signal(child.id(), Signal::TERM);
    assert!(lines.last().unwrap().contains("the run is saved") && !child.wait().unwrap().success());
    let scores = &sandbox.json(&format!("{train} --resume --no-score"))["scores"];
    assert!(scores["mrr"].is_f64() && scores["probe"].is_null());
}
