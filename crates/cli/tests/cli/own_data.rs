//! From a user's tables to predictions under their own ids.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use libtest_mimic::Trial;
use nhop_graph::Key;

use crate::support::{Sandbox, assert_same_losses, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        tomorrows_tables_are_scored_under_their_own_ids,
        a_data_set_without_labels_imports_but_does_not_train,
        wide_sparse_features_cost_what_they_hold,
        a_killed_import_harms_nothing
    ]
}

/// People in rings of their own team, which their city gives away.
fn people(count: usize) -> [String; 2] {
    let node = |row: usize| {
        format!(
            "p{row},{},{},{}\n",
            20 + row % 37,
            ["Rome", "Oslo"][row % 2],
            ["red", "blue"][row % 2]
        )
    };
    let edges = (0..count).map(|row| format!("p{row},p{}\n", (row + 2) % count));
    [
        format!("from,to\n{}", String::from_iter(edges)),
        format!("name,age,city,team\n{}", String::from_iter((0..count).map(node))),
    ]
}

fn tomorrows_tables_are_scored_under_their_own_ids() {
    let ([edges, nodes], [more_edges, more_nodes]) = (people(100), people(110));
    let sandbox = Sandbox::new().file("e.csv", edges).file("n.csv", nodes);
    let report =
        sandbox.json("import --edges e.csv --nodes n.csv --label team --undirected --out data");
    assert_eq!(report, sandbox.json("info data"));
    assert_eq!(
        (&report["features"], &report["class_sizes"][1]["name"]),
        (&3.into(), &"red".into())
    );
    assert!(sandbox.run("info data", 0).0.contains("column city: categorical, 2 values"));
    let stored = sandbox.json("train data --epochs 9 --out run --ranks 2");
    assert_same_losses(
        &sandbox.json(
            "train --edges e.csv --nodes n.csv --label team --undirected --epochs 9 --out raw",
        ),
        &stored,
    );

    let sandbox = sandbox
        .file("e2.csv", more_edges + "=new,p1\n")
        .file("n2.csv", more_nodes + "=new,,Lima,\n");
    for run in ["run", "raw"] {
        let predict = |flags: &str| {
            sandbox.run(&format!("predict {run} {flags} --out p.csv"), 0);
            Vec::from_iter(
                fs::read_to_string(sandbox.path("p.csv")).unwrap().lines().map(String::from),
            )
        };
        let (today, tomorrow) = (predict(""), predict("--edges e2.csv --nodes n2.csv"));
        assert_eq!(today[0], "id,prediction,probability_blue,probability_red");
        assert!(
            today[51].starts_with("p50,red,") && today[51] == tomorrow[51],
            "{} {}",
            today[51],
            tomorrow[51]
        );
        assert!(
            tomorrow[110].starts_with("p109,blue,")
                && tomorrow[111].starts_with("'=new,")
                && tomorrow.len() == 112
        );
        assert_eq!(predict("--ids p7")[1], today[8]);
    }
    sandbox.refuses("predict run --out p.npy", 1, "cannot hold the id `p0`");
    sandbox.refuses(
        "predict run --edges e2.csv --out p.csv",
        2,
        "needs the column `age`; give its table with --nodes",
    );
    sandbox.run("import --edges e2.csv --nodes n2.csv --label team --out other", 0);
    sandbox.refuses(
        "predict run --data other --out p.csv",
        1,
        "encoded differently from the run's",
    );
}

fn a_data_set_without_labels_imports_but_does_not_train() {
    let sandbox =
        Sandbox::new().file("e.txt", "# SNAP\n1 2\n1 2\n3 3\n").file("n.txt", "id\n1\n9\n");
    let report = sandbox.json("import --edges e.txt --nodes n.txt --out data");
    assert_eq!(
        ["nodes", "isolated_nodes", "duplicate_edges", "self_loops"]
            .map(|key| report[key].as_u64()),
        [4, 1, 1, 1].map(Some)
    );
    sandbox.refuses("train data", 1, "no labels to train on; import it with --label");
    sandbox.refuses("import --nodes n.txt --out other", 2, "--nodes needs DATA or --edges");
}

/// Dense, these features would take 8 TB.
fn wide_sparse_features_cost_what_they_hold() {
    let words = |node: u64| [node % 2, 7 + Key::new(node).below(1_000_000_000)];
    let lists = Vec::from_iter((0..2000).map(|node| format!("\"{node}\": {:?}", words(node))));
    let sandbox = (Sandbox::new().file("x.json", format!("{{{}}}", lists.join(","))))
        .file(
            "e.csv",
            String::from_iter((0..2000).map(|node| format!("{node},{}\n", (node + 2) % 2000))),
        )
        .file("y.csv", String::from_iter((0..2000).map(|node| format!("{node},{}\n", node % 2))));
    sandbox.run("import --edges e.csv --features x.json --labels y.csv --out data", 0);
    let report = sandbox.json("train data --epochs 3 --hidden 16 --out run");
    assert_eq!(report["test"], 1.0);
    assert_same_losses(&sandbox.json("train data --epochs 3 --hidden 16 --ranks 3"), &report);
    let sandbox = sandbox
        .file("x2.json", r#"{"4": [1, 5], "6": [1, 2000000000], "8": [0]}"#)
        .file("e2.csv", "4,6\n6,4\n8,8\n");
    let (_, rows) = sandbox.predict("run --edges e2.csv --features x2.json");
    assert!(rows.iter().map(|row| row[1]).eq([1.0, 1.0, 0.0]), "{rows:?}");
}

fn a_killed_import_harms_nothing() {
    let sandbox = Sandbox::new().file("e.csv", "1,2\n").file("bad.csv", "1,2\n3\n");
    let before = sandbox.json("import --edges e.csv --out data");
    sandbox.refuses("import --edges bad.csv --out data --force", 1, "bad.csv:2");
    let mut command = sandbox.command("import --edges /dev/stdin --out data --force");
    let mut import = command.stdin(Stdio::piped()).spawn().unwrap();
    import.stdin.as_mut().unwrap().write_all("3,4\n".repeat(1 << 20).as_bytes()).unwrap();
    import.kill().and_then(|()| import.wait()).unwrap();
    assert_eq!(sandbox.json("info data"), before);

    // What a kill in the midst of writing leaves is hidden, and the next import removes it.
    fs::create_dir(sandbox.path("data/.nhop-partial-x")).unwrap();
    sandbox.run("import --edges e.csv --out data --force", 0);
    assert_eq!(fs::read_dir(sandbox.path("")).unwrap().count(), 3);
    assert!(!sandbox.path("data/.nhop-partial-x").exists());
}
