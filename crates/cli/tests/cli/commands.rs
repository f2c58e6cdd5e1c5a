//! What each command prints and refuses.

use std::fs;

use libtest_mimic::Trial;
use nhop_graph::{Dataset, Features, GraphBuilder, Labels, NodeId, Splits};
use serde_json::json;

use crate::support::{Sandbox, graph_with_seeds, losses, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        the_built_in_graph_trains,
        import_warns_of_one_direction_and_keeps_what_exists,
        odd_graphs_give_finite_results,
        wrong_settings_are_refused_before_the_data_is_read,
        a_damaged_data_set_names_its_file,
        bench_reports_the_peers_keys,
        launch_runs_nhop_itself_as_ranks,
    ]
}

fn the_built_in_graph_trains() {
    let report = Sandbox::new().json("train --epochs 3");
    assert!(report["test"].as_f64().unwrap() > 0.9 && report["metric"] == "accuracy", "{report}");
    assert!(losses(&report).is_sorted_by(|earlier, later| earlier > later));
}

/// `nodes` nodes, of which 0 trains twice and 1 once, 2 validates and 3 tests.
fn tiny(nodes: usize, sources: &[u32], destinations: &[u32]) -> Dataset {
    let ids = |ids: &[u32]| ids.iter().copied().map(NodeId::new).collect();
    let features: Vec<_> = (0..nodes).map(|node| (node % 2) as f32 - 0.5).collect();
    Dataset::new(GraphBuilder::new(nodes, sources, destinations).build().unwrap())
        .with_features(Features::new(features, 1).unwrap())
        .and_then(|data| data.with_labels(Labels::classes((0..nodes as i32).map(|node| node % 2))?))
        .and_then(|data| data.with_splits(Splits::new(ids(&[0, 1, 0]), ids(&[2]), ids(&[3]))))
        .unwrap()
}

fn import_warns_of_one_direction_and_keeps_what_exists() {
    let sandbox = Sandbox::with(&tiny(4, &[0, 1], &[2, 3]));
    assert!(sandbox.run("import data --out copy", 0).1.contains("50 % of its labelled nodes"));
    sandbox.refuses("import data --undirected --out copy", 1, "copy: already exists");
    assert!(!sandbox.run("import data --undirected --out copy --force", 0).1.contains("warning"));
    let counts = json!({"nodes": 4, "edges": 4, "features": 1, "classes": 2, "labels": "class", "train": 3, "valid": 1, "test": 1});
    let report = sandbox.json("info copy");
    assert!(
        counts.as_object().unwrap().iter().all(|(key, count)| report[key] == *count),
        "{report}"
    );
}

fn odd_graphs_give_finite_results() {
    let leaves: Vec<_> = (4..1_000_004).collect();
    for data in [tiny(4, &[], &[]), tiny(1_000_004, &leaves, &vec![0; leaves.len()])] {
        let sandbox = Sandbox::with(&data);
        for fanouts in ["5,5", "-1"] {
            let report = sandbox.json(&format!(
                "train data --fanouts {fanouts} --hidden 8 --dropout 0 --epochs 12 --lr 0.1"
            ));
            assert!(
                losses(&report)[11] < losses(&report)[0] && report["test"].is_f64(),
                "{report}"
            );
        }
    }
}

fn wrong_settings_are_refused_before_the_data_is_read() {
    let sandbox = Sandbox::new();
    for (flags, message) in [
        ("--dropout 1", "--dropout is 1, but must be"),
        ("--batch-size 0", "--batch-size is 0"),
        ("--ranks 0", "--ranks is 0"),
        ("--threads 0", "--threads is 0"),
        ("--fanouts 5,-2", "`-2` is no fanout"),
        ("--lr nan", "not a finite number"),
        ("--split 0.9,0.2,0.2", "is no split"),
    ] {
        sandbox.refuses(&format!("train absent {flags}"), 2, message);
    }
    sandbox.refuses("train absent", 1, "absent: no such file");
    sandbox.refuses("train .", 1, "not a layout that nhop knows");
}

fn a_damaged_data_set_names_its_file() {
    let sandbox = Sandbox::with(&graph_with_seeds(300));
    let path = sandbox.path("data/sources.npy");
    let mut bytes = fs::read(&path).unwrap();
    bytes[128..].fill(0x7f);
    fs::write(&path, &bytes).unwrap();
    for ranks in [1, 2] {
        sandbox.refuses(
            &format!("train data --ranks {ranks}"),
            1,
            "sources.npy: its values do not have the checksum",
        );
    }
    // Without checksums, as release 0.1.0 wrote it, the edge itself is refused.
    let manifest = sandbox.path("data/dataset.json");
    let mut entries: serde_json::Map<_, _> =
        serde_json::from_slice(&fs::read(&manifest).unwrap()).unwrap();
    entries.retain(|key, _| !key.starts_with("checksum"));
    fs::write(&manifest, serde_json::to_vec(&entries).unwrap()).unwrap();
    for ranks in [1, 2] {
        let train = format!("train data --ranks {ranks}");
        sandbox.refuses(&train, 1, "sources.npy: an edge names node");
    }
    fs::write(&path, &bytes[..200]).unwrap();
    sandbox.refuses("info data", 1, "sources.npy: it is cut short");
}

fn bench_reports_the_peers_keys() {
    let sandbox = Sandbox::with(&graph_with_seeds(300));
    let bench = |flags| {
        sandbox.json(&format!("bench --data data --batch-size 50 --fanouts 2 --steps 9 {flags}"))
    };
    let (sample, train) = (bench("--what sample"), bench("--what train --eval-steps 1 --ranks 2"));
    for key in [
        "batches_per_s",
        "sampled_edges",
        "layer_edges",
        "input_nodes",
        "first_batch_s",
        "peak_rss_mib",
    ] {
        assert!(sample[key].as_f64().unwrap() > 0.0 && train[key].as_f64().unwrap() > 0.0, "{key}");
    }
    assert_eq!((&sample["sampled_edges"], &train["sampled_edges"]), (&json!(100.0), &json!(100.0)));
    let inferred = bench("--what infer --batch-size 0 --model gat");
    assert!(
        ["seconds", "nodes_per_s", "output_mean_abs"]
            .iter()
            .all(|key| inferred[key].as_f64().unwrap() > 0.0)
    );
    assert!(
        sample["final_loss"].is_null()
            && train["final_loss"].is_f64()
            && train["valid_accuracy"].is_f64()
    );
}

fn launch_runs_nhop_itself_as_ranks() {
    let sandbox = Sandbox::with(&graph_with_seeds(50));
    let launched = sandbox.run(
        &format!("launch --ranks 2 -- {} train data --epochs 2 --json", env!("CARGO_BIN_EXE_nhop")),
        0,
    );
    assert_eq!(launched.0, sandbox.run("train data --epochs 2 --json --ranks 2", 0).0);
}
