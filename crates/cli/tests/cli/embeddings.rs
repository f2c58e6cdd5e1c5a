//! `nhop embed`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use libtest_mimic::Trial;
use nhop_graph::{Dataset, NodeType};
use rustix::process::Signal;
use safetensors::SafeTensors;

use crate::support::{
    EMBED, SMALL_TABLES, Sandbox, graph_with_seeds, hubs, multiplex, signal, small_tables, trials,
};

pub fn trials() -> Vec<Trial> {
    trials![
        every_method_and_placement_finds_the_communities,
        a_high_rate_or_a_wide_window_trains_on_hubs,
        a_chain_and_a_lone_node_get_finite_vectors,
        every_format_holds_the_same_vectors_and_ids,
        every_format_serves_as_features,
        an_interrupted_embedding_resumes_to_the_same_bits,
        gatne_learns_on_any_number_of_ranks,
        embed_refuses_what_it_cannot_do,
    ]
}

fn every_method_and_placement_finds_the_communities() {
    let sandbox = Sandbox::with(&graph_with_seeds(300));
    let f1 = |flags: &str| sandbox.json(&format!("{EMBED} {flags}"))["micro_f1"].as_f64().unwrap();
    let alone = f1("--walks 10 --threads 1");
    assert!(alone > 0.6, "{alone}");
    for flags in [
        "--walks 10 --ranks 2",
        "--walks 10 --ranks 3 --shard embeddings",
        "--walks 10 --method node2vec -p 0.5 -q 2 --negatives 8",
        "--method line",
        "--method line --order first",
        "--method line --order second --ranks 2 --shard embeddings",
    ] {
        assert!(f1(flags) > alone - 0.1, "{flags}");
    }
    assert!(
        sandbox.json(&format!("{EMBED} --walks 10 --edge-split 0.8,0.1,0.1"))["roc_auc"].as_f64()
            > Some(0.65)
    );
}

fn a_high_rate_or_a_wide_window_trains_on_hubs() {
    let sandbox = Sandbox::with(&hubs(1000));
    for flags in [
        "--walks 10 --lr 1000000",
        "--walks 5 --walk-length 60 --window 60",
        "--walks 10 --lr 10 --threads 16",
        "--walks 10 --lr 10 --ranks 2 --shard embeddings",
        "--method line --lr 10",
    ] {
        let report = sandbox.json(&format!("{EMBED} {flags}"));
        assert!(report["micro_f1"].as_f64() > Some(0.9), "{flags}: {report}");
    }
}

fn every_format_serves_as_features() {
    let sandbox = small_tables();
    sandbox.run(&format!("import {SMALL_TABLES} --out data"), 0);
    // The columns of a table are scaled and those of an array are not, so only each row's place is compared.
    let order = |source: &str, file: &str| {
        sandbox.run(&format!("import {source} --features {file} --out more --force"), 0);
        let data = Dataset::open(sandbox.path("more")).unwrap();
        let ranked = |node_type: &NodeType| {
            let (table, mut nodes) =
                (node_type.features().unwrap(), Vec::from_iter(0..node_type.range().len()));
            let last = |node: usize| table.values().unwrap()[(node + 1) * table.width() - 1];
            nodes.sort_by(|&a, &b| last(a).total_cmp(&last(b)));
            let id = |node: usize| {
                node_type.id(node_type.nodes().nth(node).unwrap()).unwrap().to_string()
            };
            Vec::from_iter(nodes.into_iter().map(id))
        };
        Vec::from_iter(data.node_types().iter().map(ranked))
    };
    let bipartite = "--edges edges.csv --bipartite";
    for (stem, embedded, sources) in
        [("v", "edges.csv", &[SMALL_TABLES, "data"][..]), ("w", bipartite, &[bipartite])]
    {
        let mut orders = Vec::new();
        for ending in ["txt", "csv", "parquet", "npy", "safetensors"] {
            let file = &format!("{stem}.{ending}");
            sandbox.run(&format!("embed {embedded} --dim 4 --walks 2 --threads 1 --out {file}"), 0);
            orders.extend(sources.iter().map(|source| order(source, file)));
        }
        assert!(
            orders.iter().all(|order| *order == orders[0] && order[0].len() == 60),
            "{embedded}"
        );
    }
}

/// The ids and vectors in a file of word2vec's text.
fn read_text(sandbox: &Sandbox, name: &str) -> (Vec<String>, Vec<f32>) {
    let (text, mut ids, mut values) =
        (fs::read_to_string(sandbox.path(name)).unwrap(), Vec::new(), Vec::new());
    for mut cells in text.lines().skip(1).map(|line| line.split(' ')) {
        ids.extend(cells.next().map(String::from));
        values.extend(cells.map(|cell| cell.parse::<f32>().unwrap()));
    }
    assert!(text.starts_with(&format!("{} {}\n", ids.len(), values.len() / ids.len())));
    (ids, values)
}

fn chain() -> Sandbox {
    Sandbox::new().file("e.csv", "src,dst\n007,7\n7,é\né,=1\n").file("n.csv", "id\nalone\n007\n")
}

fn a_chain_and_a_lone_node_get_finite_vectors() {
    let sandbox = chain();
    for flags in [
        "",
        "--method node2vec -q 3",
        "--method line",
        "--method gatne --epochs 2 --ranks 2",
        "--ranks 7 --shard embeddings",
    ] {
        sandbox.run(
            &format!("embed --edges e.csv --nodes n.csv --directed --dim 6 --out v.txt {flags}"),
            0,
        );
        let (ids, values) = read_text(&sandbox, "v.txt");
        assert_eq!(ids, ["alone", "007", "7", "é", "=1"]);
        assert!(
            values.len() == 30 && values.iter().all(|value| value.is_finite() && *value != 0.0),
            "{flags}"
        );
        assert!(!sandbox.path("v.txt.checkpoint").exists());
    }
}

fn every_format_holds_the_same_vectors_and_ids() {
    let sandbox = chain();
    for ending in ["txt", "npy", "safetensors", "parquet"] {
        sandbox.run(&format!("embed e.csv --dim 3 --threads 1 --out v.{ending}"), 0);
    }
    let (values, read) =
        (read_text(&sandbox, "v.txt").1, |name| fs::read(sandbox.path(name)).unwrap());
    assert!(read("v.npy").ends_with(bytemuck::cast_slice(&values)));
    let file = read("v.safetensors");
    let tensor = SafeTensors::deserialize(&file).unwrap().tensor("embeddings").unwrap();
    assert_eq!((tensor.shape(), tensor.data()), (&[4, 3][..], bytemuck::cast_slice(&values)));
    assert_eq!(read("v.ids.csv"), "id\n007\n7\né\n'=1\n".as_bytes());
    let again = sandbox.json("import --edges e.csv --nodes v.parquet --out again");
    assert_eq!((&again["nodes"], &again["features"]), (&4.into(), &3.into()));
}

fn an_interrupted_embedding_resumes_to_the_same_bits() {
    let (sandbox, embed) = (
        Sandbox::with(&graph_with_seeds(20)),
        "embed data --dim 8 --walks 200 --threads 1 --no-score",
    );
    sandbox.run(&format!("{embed} --out whole.txt"), 0);
    let mut child =
        sandbox.command(&format!("{embed} --out v.txt")).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("a second") && line.ends_with("s left")));
    signal(child.id(), Signal::TERM);
    assert!(lines.last().unwrap().contains("--resume") && !child.wait().unwrap().success());

    sandbox.refuses(&format!("{embed} --out v.txt"), 1, "pass --resume");
    sandbox.refuses(
        &format!("{embed} --out v.txt --resume --window 3"),
        1,
        "of another graph or other settings",
    );
    fs::copy(sandbox.path("v.txt.checkpoint"), sandbox.path("w.txt.checkpoint")).unwrap();
    let mut spoilt = fs::read(sandbox.path("v.txt.checkpoint")).unwrap();
    spoilt.iter_mut().rev().take(4).for_each(|byte| *byte = 0xff);
    fs::write(sandbox.path("x.txt.checkpoint"), &spoilt).unwrap();
    sandbox.refuses(&format!("{embed} --out x.txt --resume"), 1, "do not have the checksum");
    // One of release 0.1.0 has no checksum.
    let entry = spoilt.windows(8).position(|word| word == b"checksum").unwrap();
    spoilt[entry] = b'_';
    fs::write(sandbox.path("x.txt.checkpoint"), spoilt).unwrap();
    sandbox.refuses(&format!("{embed} --out x.txt --resume"), 1, "grown without bound");
    assert!(sandbox.run(&format!("{embed} --out v.txt --resume"), 0).1.contains("resuming after"));
    assert_eq!(read_text(&sandbox, "v.txt"), read_text(&sandbox, "whole.txt"));
    assert!(
        sandbox
            .run(&format!("{embed} --out w.txt --resume --ranks 2 --shard embeddings"), 0)
            .1
            .contains("resuming after")
    );
}

fn gatne_learns_on_any_number_of_ranks() {
    let sandbox = multiplex();
    for flags in ["", "--node-feats false"] {
        let embed = |ranks: &str| {
            let report = sandbox.json(&format!("embed . --method gatne --dim 8 --epochs 30 --patience 0 --batch-size 13 --out v.txt {flags} {ranks}"));
            assert!(
                report["roc_auc"].as_f64() > Some(0.9) && report["dimensions"] == 16,
                "{report}"
            );
            read_text(&sandbox, "v.txt").1
        };
        assert!(
            embed("")
                .iter()
                .zip(embed("--ranks 3 --shard embeddings"))
                .all(|(one, three)| (one - three).abs() < 1e-3)
        );
    }
}

fn embed_refuses_what_it_cannot_do() {
    let sandbox = chain().file("b.csv", "src,dst\na b,c\n");
    for (arguments, status, message) in [
        ("e.csv --out v.bin", 2, "must end in .txt"),
        ("b.csv --out v.txt", 1, "has a blank"),
        ("e.csv --out v.txt -p 2", 2, "takes no --p"),
        ("e.csv --out v.txt --method line --dim 7", 2, "even"),
        ("e.csv --out v.txt --metapath likes", 2, "among the graph's relations"),
        ("e.csv --out v.txt --walks 0", 2, "--walks is 0"),
    ] {
        sandbox.refuses(&format!("embed {arguments}"), status, message);
    }
    multiplex().file("test.txt", "1 0 1 1\n1 0 2 yes\n").refuses(
        "embed . --out v.txt",
        1,
        "test.txt:2",
    );
}
