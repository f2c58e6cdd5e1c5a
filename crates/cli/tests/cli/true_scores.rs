//! A score is of the model that was trained, on the split that was given, and comes with what it takes to judge it.

use std::fs;

use libtest_mimic::Trial;

use crate::support::{
    SMALL_TABLES, Sandbox, assert_close, draw, losses, rings_and_paths, small_tables, table, trials,
};

pub fn trials() -> Vec<Trial> {
    trials![
        scores_follow_the_weights_as_training_did,
        a_fanout_of_zero_ignores_the_edges_throughout,
        folds_owe_nothing_to_the_datas_own_split,
        a_graphs_prediction_is_its_own,
        the_rarer_class_is_the_positive_one,
        a_run_warns_of_scores_that_are_too_poor_or_too_good,
        a_published_split_is_kept_or_refused,
        held_out_links_are_listed_on_request,
        a_run_of_the_first_release_keeps_its_split,
        links_leave_with_mirrors_in_any_relation_and_twins_are_warned_of,
        a_checkpoint_is_used_only_with_its_own_settings_and_encoders,
    ]
}

/// 200 nodes of two classes, with edges of weight 1 within a class, and far more of weight `light` to the other.
fn with_misleading_edges(light: &str) -> Sandbox {
    let edge = |at: u64| {
        let (node, is_light) = (at % 200, at >= 1200);
        format!(
            "{},{node},{}",
            2 * draw(1, at, 100) + (node + u64::from(is_light)) % 2,
            if is_light { light } else { "1" }
        )
    };
    let node = |at| format!("{at},{},{}", 30 * (at % 2) + draw(2, at, 100), at % 2);
    let sandbox = Sandbox::new().file("nodes.csv", table("id,x,y", 200, node));
    sandbox
        .file("heavy.csv", table("src,dst,w", 1200, edge))
        .file("all.csv", table("src,dst,w", 3000, edge))
}

fn scores_follow_the_weights_as_training_did() {
    for (light, model) in [("0", "gcn"), ("0.0000001", "sage")] {
        let sandbox = with_misleading_edges(light);
        let train = format!(
            "--nodes nodes.csv --label y --weight w --weighted --model {model} --fanouts 4,4 --epochs 4"
        );
        sandbox.run(&format!("train --edges all.csv {train} --out run"), 0);
        let without = sandbox.predict("run --edges heavy.csv --nodes nodes.csv --weight w").1;
        assert_close(&sandbox.predict("run").1, &without);
        assert_close(&sandbox.predict("run --ranks 2 --memory-budget 1MiB").1, &without);
    }
}

fn a_fanout_of_zero_ignores_the_edges_throughout() {
    let sandbox = with_misleading_edges("1");
    for (flags, ignores) in [("0,0", true), ("0,0 --model gcn", true), ("0,3", false)] {
        sandbox.run(&format!("train --edges all.csv --nodes nodes.csv --label y --epochs 2 --fanouts {flags} --out run --force"), 0);
        assert_eq!(
            sandbox.predict("run") == sandbox.predict("run --edges heavy.csv --nodes nodes.csv"),
            ignores,
            "{flags}"
        );
    }
}

fn folds_owe_nothing_to_the_datas_own_split() {
    let sandbox = small_tables();
    let folds = "--folds 3 --inductive --epochs 3 --hidden 8";
    let train = |data: &str| sandbox.json(&format!("train {data} {folds}"));
    let first = train(&format!("{SMALL_TABLES} --split 0.9,0.05,0.05"));
    assert_eq!(train(&format!("{SMALL_TABLES} --split 0.05,0.05,0.9")), first);
    // Scaled by its three training rows at first.
    sandbox.run(&format!("import {SMALL_TABLES} --split 0.05,0.05,0.9 --out data"), 0);
    crate::support::assert_same_losses(&train("data --ranks 2"), &first);
    assert_ne!(losses(&first), losses(&sandbox.json("train data --folds 3 --epochs 3 --hidden 8")));
}

fn a_graphs_prediction_is_its_own() {
    let sandbox = Sandbox::with(&rings_and_paths());
    let train = |flags: &str| {
        sandbox.json(&format!(
            "train data --fanouts 1,1 --batch-size 4 --epochs 2 --out run --force {flags}"
        ))
    };
    let mut reports = Vec::new();
    for flags in ["", "--eval-fanouts 1,1 --input-dropout 0.5"] {
        reports.push(losses(&train(flags)));
        assert_close(&sandbox.predict("run --ids 21").1, &sandbox.predict("run").1[21..22]);
    }
    assert_ne!(reports[0], reports[1]);
    let exact = train("--metric roc_auc")["valid"].clone();
    assert_eq!(train("--metric roc_auc --eval-fanouts -1,-1")["valid"], exact);
}

fn the_rarer_class_is_the_positive_one() {
    let node =
        |at| format!("n{at},{},{}", draw(3, at, 100), if at % 10 == 0 { "fraud" } else { "ok" });
    let sandbox = small_tables().file("nodes.csv", table("id,x,kind", 300, node));
    let train = format!("train {SMALL_TABLES} --metric pr_auc --epochs 1");
    let (rare, common) = (sandbox.json(&train), sandbox.json(&format!("{train} --positive ok")));
    assert_eq!((&rare["positive"], &common["positive"]), (&"fraud".into(), &"ok".into()));
    let [rare, common] =
        [rare, common].map(|report| ["test", "baseline"].map(|key| report[key].as_f64().unwrap()));
    assert!(
        rare[0] < 0.5
            && common[0] > 0.8
            && (rare[1] - 0.1).abs() < 1e-9
            && (common[1] - 0.9).abs() < 1e-9
    );
    assert!(sandbox.run(&train, 0).0.contains("with `fraud` as the positive class"));
    sandbox.refuses(&format!("{train} --positive yes"), 2, "must be fraud or ok");
}

fn a_run_warns_of_scores_that_are_too_poor_or_too_good() {
    let node = |at| {
        let class = draw(4, at, 8).min(2);
        format!(
            "n{at},{},c{}{},[1. 2. ... {at}.],{class}",
            draw(5, at, 100),
            at % 3,
            (class + at % 3) % 3
        )
    };
    let sandbox = small_tables().file("nodes.csv", table("id,x,code,vector,kind", 400, node));
    let (score, told) = sandbox.run(
        "train --edges knows=edges.csv --nodes nodes.csv --label kind --epochs 30 --lr 0.02",
        0,
    );
    for said in [
        "`code` alone gives the label away",
        "nearly perfect",
        "as rev_node:knows:node",
        "vector: left out: arrays that were shortened",
        "valid accuracy",
    ] {
        assert!(told.contains(said), "{said}\n{told}");
    }
    assert!(!told.contains("`x` alone") && score.contains("(the commonest class)"));
    let told = sandbox.run(&format!("train {SMALL_TABLES} --ignore code --epochs 5"), 0).1;
    assert!(
        told.contains("does not beat the baseline")
            && !told.contains("alone gives")
            && !told.contains("perfect"),
        "{told}"
    );
}

fn a_published_split_is_kept_or_refused() {
    let fact = |at: u64| format!("e{at}\tlikes\te{}", at + 1);
    let turned = |at: u64| format!("e{}\tlikes\te{at}", at + if at < 5 { 1 } else { 3 });
    let sandbox = Sandbox::new();
    ["kg", "ogb/raw", "ogb/split/time"]
        .iter()
        .for_each(|name| fs::create_dir_all(sandbox.path(name)).unwrap());
    let sandbox = sandbox
        .file("kg/train.txt", table("", 40, fact))
        .file("kg/valid.txt", "e0\tlikes\te9\n")
        .file("kg/test.txt", table("", 20, turned))
        .file("ogb/raw/edge.csv", "0,1\n1,2\n2,3\n")
        .file("ogb/raw/num-node-list.csv", "9\n")
        .file("ogb/raw/num-edge-list.csv", "3\n")
        .file("ogb/split/time/train.pt", "")
        .file("ogb/split/time/valid.pt", "damaged");
    let (report, told) = sandbox.run("train kg --task link --epochs 1 --json", 0);
    assert!(
        told.contains("80 edges") && told.contains("5 of the 20 test links (25.0 %)"),
        "{told}"
    );
    assert!(
        report.contains(r#""leaking_share":0.25"#)
            && report.contains(r#""baseline_name":"popularity""#)
    );
    sandbox.refuses("train ogb --task link", 1, "valid.pt: not a file of arrays from torch.save");
    sandbox.run("train ogb --task link --edge-split 1,0,0 --epochs 1", 0);
}

fn held_out_links_are_listed_on_request() {
    let rating = |at: u64| {
        format!(
            "u{},m{},{}",
            at / 5,
            at % 5 + at / 20,
            ["test", "valid", "train", "train", "train"][at as usize % 5]
        )
    };
    let sandbox = Sandbox::new().file("ratings.csv", table("user,movie,part", 60, rating));
    let told = sandbox.run("train --edges user:rates:movie=ratings.csv --edge-split-column part --task link --epochs 1 --out run", 0).1;
    assert!(
        told.contains("12 links held out to validate, and 12 to test") && !told.contains("0 train"),
        "{told}"
    );
    for (flag, listed, said) in [
        ("", [false, false], "pass --include-held-out"),
        ("--include-held-out=test", [true, false], "held out to validate"),
        ("--include-held-out", [true, true], "has already\n"),
    ] {
        assert!(
            sandbox.run(&format!("predict run --ids u0 {flag} --out top.csv"), 0).1.contains(said)
        );
        let top = fs::read_to_string(sandbox.path("top.csv")).unwrap();
        assert_eq!(
            (["u0,m0,", "u0,m1,"].map(|link| top.contains(link)), top.contains("u0,m2,")),
            (listed, false)
        );
    }
}

fn a_run_of_the_first_release_keeps_its_split() {
    let sandbox = small_tables()
        .file("nodes.csv", table("id,x,kind", 60, |at| format!("n{at},{at},c{}", at / 5)));
    let told =
        sandbox.run(&format!("train {SMALL_TABLES} --split 0.8,0.1,0.1 --epochs 1 --out run"), 0).1;
    assert!(told.contains("48 train, 6 valid, 6 test"), "{told}");
    // Release 0.1.0 rounded each class's half of a node up, and wrote no such key.
    let manifest = fs::read_to_string(sandbox.path("run/run.json")).unwrap();
    let sandbox = sandbox.file("run/run.json", manifest.replace("is_of_first_release", "unknown"));
    assert_eq!(sandbox.json("predict run --only valid --out p.csv")["rows"], 12);
}

fn links_leave_with_mirrors_in_any_relation_and_twins_are_warned_of() {
    let pair = |at| [1, 2].map(|end| draw(end, at, 400));
    let both = |row: &dyn Fn(u64, [u64; 2]) -> String| {
        table("src,relation,dst", 2000, |at| row(at, pair(at)))
    };
    let sandbox = Sandbox::new()
        .file(
            "rated.csv",
            both(&|at, [a, b]| {
                format!("{a},r{},{b}\n{b},r{},{a}", draw(3, at, 40), draw(4, at, 40))
            }),
        )
        .file("twins.csv", both(&|_, [a, b]| format!("{a},bought,{b}\n{a},paid,{b}")))
        .file("all.csv", table("src,dst", 2000, |at| format!("{},{}", pair(at)[0], pair(at)[1])))
        .file("held.csv", table("src,dst", 300, |at| format!("{},{}", pair(at)[1], pair(at)[0])));
    for data in ["rated.csv --edge-split 0.8,0,0.2", "--edges all.csv --test-edges held.csv"] {
        let report =
            sandbox.json(&format!("embed {data} --walks 10 --dim 16 --threads 1 --out v.csv"));
        assert!(report["roc_auc"].as_f64().unwrap() < 0.58, "{data}: {report}");
    }
    let told = sandbox.run("train --edges twins.csv --task link --epochs 1 --hidden 4", 0).1;
    assert!(told.contains("that another relation joins too"), "{told}");
}

fn a_checkpoint_is_used_only_with_its_own_settings_and_encoders() {
    let sandbox = small_tables();
    sandbox.run(&format!("train {SMALL_TABLES} --epochs 1 --out run"), 0);
    for (file, old, new, is_harmless) in [
        ("run/config.toml", "relu", "elu", false),
        ("run/run.json", "\"spread\": ", "\"spread\": 1", false),
        ("run/config.toml", "epochs = 1\n", "epochs = 2 # more\n", true),
    ] {
        let text = fs::read_to_string(sandbox.path(file)).unwrap();
        assert!(text.contains(old));
        fs::write(sandbox.path(file), text.replacen(old, new, 1)).unwrap();
        for command in ["predict run --out rows.csv", "train --out run --resume"] {
            match is_harmless {
                true => drop(sandbox.run(command, 0)),
                false => {
                    sandbox.refuses(command, 1, "was saved with another run.json or config.toml")
                }
            }
        }
        fs::write(sandbox.path(file), text).unwrap();
    }
    assert!(
        sandbox
            .run("predict run --split-seed 4 --only test --out rows.csv", 0)
            .1
            .contains("may have trained")
    );
}
