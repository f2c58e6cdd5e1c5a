//! A graph that has grown since its run: `--add`, `--init` and `nhop evaluate`.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;

use libtest_mimic::Trial;
use nhop_graph::LabelKind;

use crate::support::{
    Sandbox, assert_close, assert_same_losses, draw, graph_with_seeds, losses, relabelled,
    rings_and_paths, table, trials, typed_graph,
};
use crate::timed_data::{SHOP, TIMED_EDGES, TIMED_LINKS, timed_tables};

pub fn trials() -> Vec<Trial> {
    trials![
        added_rows_predict_what_the_whole_tables_do,
        ends_without_a_row_get_a_warning,
        a_later_run_is_tested_on_nothing_that_an_earlier_one_learned,
        learned_rows_go_by_id,
        a_later_run_resumes_exactly_and_is_the_same_on_two_ranks,
        evaluating_scores_the_test_set_and_all_newer_labels,
        what_could_give_no_true_score_is_refused,
        a_report_names_the_data_and_warns_of_other_test_sets,
        examples_are_known_however_they_are_written,
        labelled_edges_see_no_label_that_the_run_held_out,
        whole_tables_give_their_weights_as_the_first_did,
        a_run_and_its_data_move_together,
        every_kind_of_run_is_scored_again_and_started_from,
    ]
}

const OLD: u64 = 300;
const ALL: u64 = 360;
const FIRST_RUN: &str = "train --edges edges.csv --nodes nodes.csv --label kind --undirected \
    --hidden 16 --epochs 8 --out run";
const GROWN: &str = "--edges all_edges.csv --nodes all_nodes.csv";
const NEW: &str = "--add --edges new_edges.csv --nodes new_nodes.csv";

/// A node's kind is its id modulo two, and shows in its age and in its neighbours, which have lower ids.
fn nodes(ids: Range<u64>) -> String {
    // They descend, so that no node keeps its number as the graph grows.
    table("id,age,town,kind", ids.end - ids.start, |at| {
        let id = ids.end - 1 - at;
        format!("{id},{}.5,t{},{}", 9 * (id % 2) + draw(1, id, 25), draw(2, id, 3), id % 2)
    })
}

fn edges(ids: Range<u64>) -> String {
    table("src,dst", 3 * (ids.end - ids.start), |at| {
        let (id, at) = (ids.start + at / 3, 3 * ids.start + at);
        format!("{id},{}", 2 * draw(3, at, id / 2 + 1) + (id + u64::from(draw(4, at, 4) == 0)) % 2)
    })
}

fn two_days() -> Sandbox {
    let days = [("", 0..OLD), ("new_", OLD..ALL), ("all_", 0..ALL)];
    days.into_iter().fold(Sandbox::new(), |sandbox, (prefix, ids)| {
        sandbox
            .file(&format!("{prefix}nodes.csv"), nodes(ids.clone()))
            .file(&format!("{prefix}edges.csv"), edges(ids))
    })
}

fn by_id(sandbox: &Sandbox, arguments: &str) -> Vec<Vec<f64>> {
    let mut rows = sandbox.predict(arguments).1;
    rows.sort_by(|a, b| a[0].total_cmp(&b[0]));
    rows
}

fn part(sandbox: &Sandbox, run: &str, split: &str) -> BTreeSet<u64> {
    by_id(sandbox, &format!("{run} --only {split}")).iter().map(|row| row[0] as u64).collect()
}

fn added_rows_predict_what_the_whole_tables_do() {
    let rows = nodes(OLD..ALL);
    let unlabelled = rows.lines().map(|line| format!("{}\n", line.rsplit_once(',').unwrap().0));
    let sandbox = two_days().file("new_nodes.csv", String::from_iter(unlabelled));
    sandbox.run(FIRST_RUN, 0);
    let whole = by_id(&sandbox, &format!("run {GROWN}"));
    assert_eq!(whole.len() as u64, ALL);
    assert_ne!(whole[..OLD as usize], by_id(&sandbox, "run"));
    assert_close(&by_id(&sandbox, &format!("run {NEW}")), &whole);

    sandbox
        .run("import --edges edges.csv --nodes nodes.csv --label kind --undirected --out data", 0);
    sandbox.run("train data --hidden 16 --epochs 8 --out stored", 0);
    assert_eq!(sandbox.json(&format!("import {NEW} --out data"))["nodes"], ALL);
    assert_close(&by_id(&sandbox, "stored --data data"), &whole);
}

fn ends_without_a_row_get_a_warning() {
    let sandbox = two_days();
    sandbox.run(FIRST_RUN, 0);
    let warns = |flags: &str| {
        let stderr = sandbox.run(&format!("predict run {flags} --out rows.csv"), 0).1;
        stderr
            .lines()
            .any(|line| line.starts_with("warning") && line.contains("features are zeros"))
    };
    assert!(warns("--edges new_edges.csv --nodes new_nodes.csv"));
    assert!(warns("--add --edges new_edges.csv"));
    assert!(!warns(NEW));
}

fn a_later_run_is_tested_on_nothing_that_an_earlier_one_learned() {
    let sandbox = two_days();
    let first = sandbox.json(FIRST_RUN);
    // The second run lacks some of the first one's nodes, which the third has again.
    let sandbox = sandbox.file("some_nodes.csv", nodes(100..ALL));
    let second =
        sandbox.json("train --init run --edges all_edges.csv --nodes some_nodes.csv --out second");
    assert!(losses(&second)[0] < losses(&first)[0] - 0.05, "{second}");
    sandbox.run(&format!("train --init second {GROWN} --epochs 1 --out third"), 0);
    for split in ["train", "valid", "test"] {
        let [first, second, third] =
            ["run", "second", "third"].map(|run| part(&sandbox, run, split));
        assert!(third.iter().filter(|&&id| id < OLD).eq(&first), "{split}");
        assert!(third.iter().filter(|&&id| id >= 100).eq(&second), "{split}");
        assert!(third.last() >= Some(&OLD), "{split}");
    }
}

fn learned_rows_go_by_id() {
    let reversed = |text: String| {
        let mut lines = Vec::from_iter(text.lines());
        lines[1..].reverse();
        lines.join("\n")
    };
    let labels = table("id,kind", OLD, |id| format!("u{id},{}", id % 2));
    let links = table("src,dst", OLD, |id| format!("u{id},u{}", draw(5, id, OLD)));
    let sandbox = Sandbox::new()
        .file("nodes2.csv", reversed(labels.clone()))
        .file("edges2.csv", reversed(links.clone()))
        .file("nodes.csv", labels)
        .file("edges.csv", links);
    sandbox.run(&format!("{FIRST_RUN} --norm none"), 0);
    let still = "--epochs 1 --lr 1e-12 --embedding-lr 1e-12";
    sandbox.run(
        &format!("train --init run --edges edges2.csv --nodes nodes2.csv {still} --out next"),
        0,
    );
    let [before, after] = ["run", "next"].map(|run| {
        sandbox.run(&format!("predict {run} --ids u0,u7,u299 --embeddings --out rows.csv"), 0);
        let text = fs::read_to_string(sandbox.path("rows.csv")).unwrap();
        Sandbox::new().file("rows.csv", text.replace("\nu", "\n")).rows("rows.csv").1
    });
    assert_close(&after, &before);
}

fn a_later_run_resumes_exactly_and_is_the_same_on_two_ranks() {
    let sandbox = two_days();
    sandbox.run(&format!("{FIRST_RUN} --lr-schedule constant"), 0);
    let later = |flags: &str| sandbox.json(&format!("train --init run {GROWN} {flags}"));
    let whole = later("--epochs 4");
    later("--epochs 2 --out next");
    let resumed = sandbox.json("train --out next --resume --epochs 4");
    assert_eq!((losses(&resumed), &resumed["test"]), (losses(&whole), &whole["test"]));
    assert_same_losses(&later("--epochs 4 --ranks 2"), &whole);
}

fn evaluating_scores_the_test_set_and_all_newer_labels() {
    let sandbox = two_days();
    let report = sandbox.json(FIRST_RUN);
    let (own, tested) = (sandbox.json("evaluate run"), part(&sandbox, "run", "test"));
    assert_eq!([&own["test"], &own["baseline"]], [&report["test"], &report["baseline"]]);

    let mut rows = by_id(&sandbox, &format!("run {GROWN}"));
    rows.retain(|row| row[0] as u64 >= OLD || tested.contains(&(row[0] as u64)));
    let wrong = BTreeSet::from_iter(
        rows.iter().filter(|row| row[1] != row[0] % 2.0).map(|row| row[0].to_string()),
    );
    for flags in [GROWN, NEW, &format!("{NEW} --ranks 2")] {
        let found = sandbox.json(&format!("evaluate run {flags}"));
        assert_eq!(found["examples"], rows.len());
        let accuracy = 1.0 - wrong.len() as f64 / rows.len() as f64;
        assert!((found["test"].as_f64().unwrap() - accuracy).abs() < 1e-9, "{found}");
        let worst = found["worst"].as_array().unwrap();
        assert_eq!(worst.len(), wrong.len().min(20));
        assert!(worst.iter().all(|mistake| wrong.contains(mistake["example"].as_str().unwrap())));
    }
}

fn what_could_give_no_true_score_is_refused() {
    let sandbox = two_days().file("odd.csv", "id,age,town,kind\n900,3.5,t1,7\n");
    sandbox.run(FIRST_RUN, 0);
    sandbox.refuses("train --init run --folds 3", 2, "--folds");
    sandbox.refuses("train --init run --hidden 8", 1, "run");
    sandbox.refuses("evaluate run --add --nodes odd.csv", 1, "has no class `7`");
    sandbox.run(&FIRST_RUN.replace("--out run", "--split 0.8,0.2,0 --out untested"), 0);
    sandbox.refuses("evaluate untested", 1, "every label");
    sandbox.run("train --edges edges.csv --task link --epochs 1 --out links", 0);
    sandbox.refuses("evaluate links", 1, "no record of the links");

    let record = sandbox.path("run/examples.safetensors");
    let mut bytes = fs::read(&record).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&record, bytes).unwrap();
    sandbox.refuses(&format!("evaluate run {GROWN}"), 1, "checksum");
    fs::remove_file(&record).unwrap();
    sandbox.refuses(&format!("train --init run {GROWN}"), 1, "--resume");
    sandbox.run("train --out run --resume", 0);
    sandbox.run(&format!("evaluate run {GROWN}"), 0);

    let timed = timed_tables();
    timed.run("train --edges payments.csv --time time --edge-label fraud --epochs 1 --out run", 0);
    timed.refuses("evaluate run --add --edges payments.csv", 2, "give all tables again");
}

fn examples_are_known_however_they_are_written() {
    let named = |name: fn(u64) -> String| {
        Sandbox::new()
            .file(
                "nodes.csv",
                table("id,age,kind", 100, |id| format!("{},{}.5,{}", name(id), id % 7, id % 2)),
            )
            .file("edges.csv", table("src,dst", 99, |id| format!("{},{}", name(id), name(id + 1))))
    };
    let first = named(|id| id.to_string());
    first.run(FIRST_RUN, 0);
    let evaluate =
        format!("evaluate {} --edges edges.csv --nodes nodes.csv", first.path("run").display());
    for other in [named(|id| format!("{id}.0")), named(|id| format!("{id:03}"))] {
        assert_eq!(other.json(&evaluate)["examples"], 20);
    }
    let warning = "warning: only 0 examples";
    assert!(named(|id| format!("u{id}")).run(&evaluate, 0).1.contains(warning));
    assert!(!first.run(&evaluate, 0).1.contains("warning"));

    let events =
        table("src,dst,at", 200, |at| format!("{},{},{at}", draw(1, at, 20), draw(2, at, 20)));
    let timed = first.file("more.csv", format!("{events}1,2,200.5\n")).file("events.csv", events);
    timed.run("train --edges events.csv --time at --epochs 1 --out timed", 0);
    let [before, after] = ["", "--edges more.csv"]
        .map(|flags| timed.json(&format!("evaluate timed {flags}"))["examples"].as_u64().unwrap());
    assert_eq!((before, after), (30, 31));
}

fn labelled_edges_see_no_label_that_the_run_held_out() {
    // A label is mostly that of the other edges at its first end, which nothing else tells.
    let edge = |at: u64| (at % 40, 40 + at / 5, (at + u64::from(draw(1, at, 5) == 0)) % 2);
    let rows = |row: &dyn Fn((u64, u64, u64)) -> String, place: fn(u64) -> u64| {
        table("src,dst,kind", 400, |at| row(edge(place(at))))
    };
    let plain = |(a, b, kind)| format!("{a},{b},{kind}");
    let sandbox = Sandbox::new().file("edges.csv", rows(&plain, |at| at));
    let report =
        sandbox.json("train --edges edges.csv --edge-label kind --undirected --epochs 5 --out run");
    let tested = sandbox.predict("run --only test").1;
    let is_tested = |a, b| tested.iter().any(|row| row[..2] == [a as f64, b as f64]);
    let flipped = |(a, b, kind)| plain((a, b, kind ^ u64::from(is_tested(a, b))));
    let sandbox = sandbox
        .file("turned.csv", rows(&|(a, b, kind)| plain((b, a, kind)), |at| at))
        .file("reversed.csv", rows(&plain, |at| 399 - at))
        .file("flipped.csv", rows(&flipped, |at| 399 - at));
    let [own, _, reversed, flipped] = ["edges", "turned", "reversed", "flipped"].map(|name| {
        let found = sandbox.json(&format!("evaluate run --edges {name}.csv"));
        assert_eq!(found["examples"], tested.len(), "{name}");
        found["test"].as_f64().unwrap()
    });
    // With the same predictions, the ROC-AUC of the opposite labels is the rest.
    assert_close(&[vec![own, reversed]], &[vec![report["test"].as_f64().unwrap(), 1.0 - flipped]]);
}

fn whole_tables_give_their_weights_as_the_first_did() {
    let weighted = |ids| {
        let text = edges(ids);
        let row = |line: &str| {
            format!(
                "{line},{}\n",
                if line == "src,dst" { "w".into() } else { (line.len() % 2).to_string() }
            )
        };
        String::from_iter(text.lines().map(row))
    };
    let sandbox =
        two_days().file("edges.csv", weighted(0..OLD)).file("new_edges.csv", weighted(OLD..ALL));
    sandbox.run(&format!("{FIRST_RUN} --weight w --weighted"), 0);
    sandbox.refuses(&format!("predict run {GROWN} --out rows.csv"), 1, "--weight");
    let sandbox = sandbox.file("all_edges.csv", weighted(0..ALL));
    let expected = by_id(&sandbox, &format!("run {GROWN} --weight w"));
    assert_eq!(by_id(&sandbox, &format!("run {GROWN}")), expected);
}

fn a_run_and_its_data_move_together() {
    let old = two_days();
    old.run("import --edges edges.csv --nodes nodes.csv --label kind --out data", 0);
    old.run("train data --epochs 2 --out runs/stored", 0);
    old.run(FIRST_RUN, 0);
    let expected = ["run", "runs/stored"].map(|run| by_id(&old, run));

    let new = Sandbox::new();
    fs::create_dir(new.path("deeper")).unwrap();
    for name in ["run", "runs", "data", "edges.csv", "nodes.csv"] {
        fs::rename(old.path(name), new.path("deeper").join(name)).unwrap();
    }
    assert_eq!(["deeper/run", "deeper/runs/stored"].map(|run| by_id(&new, run)), expected);
    // Alone, it finds the data where it last trained on it.
    new.run("train --out deeper/run --resume", 0);
    fs::rename(new.path("deeper/run"), new.path("alone")).unwrap();
    assert_eq!(by_id(&new, "alone"), expected[0]);
}

fn every_kind_of_run_is_scored_again_and_started_from() {
    let sandbox = timed_tables();
    for (name, data) in [
        ("typed", typed_graph()),
        ("graphs", rings_and_paths()),
        ("tags", relabelled(graph_with_seeds(100), LabelKind::MultiLabel)),
        ("numbers", relabelled(graph_with_seeds(100), LabelKind::Regression)),
    ] {
        data.save(sandbox.path(name)).unwrap();
    }
    let tables = ["typed --model rgcn", "typed --model rgcn --one-hot", "tags --sparse-input"];
    for data in tables.into_iter().chain(["graphs", "numbers", SHOP, TIMED_EDGES, TIMED_LINKS]) {
        let first = sandbox.json(&format!("train {data} --hidden 8 --epochs 2 --out run --force"));
        let still = "train --init run --epochs 1 --lr 1e-12 --embedding-lr 1e-12";
        for command in ["evaluate run", still] {
            let scores =
                [&first, &sandbox.json(command)].map(|found| found["test"].as_f64().unwrap());
            assert!((scores[0] - scores[1]).abs() < 1e-5, "{command} on {data}: {scores:?}");
        }
    }
}

fn a_report_names_the_data_and_warns_of_other_test_sets() {
    let sandbox = two_days();
    sandbox.run(FIRST_RUN, 0);
    sandbox.run(&FIRST_RUN.replace("--out run", "--model mlp --out alike"), 0);
    sandbox.run(&format!("train --init run {GROWN} --epochs 1 --out next"), 0);
    for (other, differs) in [("alike", false), ("next", true)] {
        let stderr = sandbox.run(&format!("report run {other} --out page.html"), 0).1;
        let page = fs::read_to_string(sandbox.path("page.html")).unwrap();
        assert_eq!([&stderr, &page].map(|text| text.contains("different test sets")), [differs; 2]);
        assert_eq!(page.contains("all_nodes.csv"), differs);
        assert!(page.contains("Worst test errors") && page.contains("Probabilities"));
    }
}
