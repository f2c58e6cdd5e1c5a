//! `nhop predict`.

use std::fs::{self, File};
use std::process::Command;

use libtest_mimic::Trial;
use nhop_graph::npy::Header;
use nhop_graph::{Communities, Dataset, Features, GraphBuilder, Labels, NodeId, Split, Splits};
use parquet::file::reader::SerializedFileReader;
use parquet::record::Field;

use crate::support::{Sandbox, assert_close, graph_with_seeds, losses, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        predictions_score_as_the_run_did_in_every_format,
        chosen_nodes_and_three_ranks_get_the_same_rows,
        another_graph_needs_the_same_features,
        a_star_with_a_million_leaves_fits_a_small_budget
    ]
}

fn predictions_score_as_the_run_did_in_every_format() {
    let data = graph_with_seeds(200);
    let sandbox = Sandbox::with(&data);
    let report = sandbox.json("train data --hidden 6 --epochs 99 --patience 2 --lr 0.2 --out run");
    assert!(
        report["best_epoch"].as_u64().unwrap() < losses(&report).len() as u64,
        "the best weights must differ from the last"
    );
    let (header, rows) = sandbox.predict("run --embeddings");
    assert!(header.starts_with("id,prediction,probability_0,") && header.ends_with("probability_7,embedding_0,embedding_1,embedding_2,embedding_3,embedding_4,embedding_5"));
    assert!(rows.iter().map(|row| row[0] as usize).eq(0..600));
    assert!(rows.iter().all(|row| (row[2..10].iter().sum::<f64>() - 1.0).abs() < 1e-5
        && row[2..10].iter().all(|&p| p <= row[2 + row[1] as usize])));
    let test = data.splits().nodes(Split::Test);
    let hits = test
        .iter()
        .filter(|&&node| rows[node.index()][1] == f64::from(data.labels().unwrap().row(node)[0]));
    assert_eq!(report["test"], hits.count() as f64 / test.len() as f64);

    sandbox.run("predict run --embeddings --out rows.npy", 0);
    let bytes = fs::read(sandbox.path("rows.npy")).unwrap();
    let header = Header::read(&bytes[..], bytes.len() as u64, "rows.npy".as_ref()).unwrap();
    assert_eq!(header.to_string(), "<f8 [600, 16]");
    let values: Vec<f64> = bytemuck::pod_collect_to_vec(&bytes[header.data_offset() as usize..]);
    assert_close(&Vec::from_iter(values.chunks(16).map(<[f64]>::to_vec)), &rows);
    sandbox.run("predict run --embeddings --out rows.PARQUET", 0);
    let number = |(_, field): (&String, &Field)| match *field {
        Field::Long(whole) => whole as f64,
        Field::Float(real) => real.into(),
        _ => panic!("{field}"),
    };
    let reader =
        SerializedFileReader::new(File::open(sandbox.path("rows.PARQUET")).unwrap()).unwrap();
    let stored: Vec<_> = reader
        .into_iter()
        .map(|row| row.unwrap().get_column_iter().map(number).collect())
        .collect();
    assert_close(&stored, &rows);
    sandbox.refuses("predict run --out rows.xlsx", 2, "must end in .csv, .parquet or .npy");
}

fn chosen_nodes_and_three_ranks_get_the_same_rows() {
    for model in ["sage", "gat", "gcn"] {
        let sandbox = Sandbox::with(&graph_with_seeds(50));
        sandbox.run(
            &format!(
                "train data --model {model} --hidden 8 --epochs 1 --eval-batch-size 70 --out run"
            ),
            0,
        );
        let (_, all) = sandbox.predict("run --embeddings");
        assert_close(&sandbox.predict("run --embeddings --ranks 3").1, &all);
        let chosen = [599, 4, 599].map(|id: usize| all[id].clone());
        assert_close(&sandbox.predict("run --embeddings --ids 599,4,599 --ranks 3").1, &chosen);
        fs::write(sandbox.path("ids.txt"), "id\n599\n4\n599\n").unwrap();
        assert_close(&sandbox.predict("run --embeddings --ids-file ids.txt").1, &chosen);
        assert_eq!(sandbox.predict("run --only train").1.len(), 50);
        sandbox.refuses(
            "predict run --ids 600 --out rows.csv",
            2,
            "--ids names `600`, which no node has",
        );
    }
}

fn another_graph_needs_the_same_features() {
    let sandbox = Sandbox::with(&graph_with_seeds(50));
    sandbox.run("train data --epochs 1 --out run", 0);
    for (name, width) in [("same", 20), ("other", 21)] {
        let source = Communities::new(77).features(width).generate(5).unwrap();
        let unlabelled =
            Dataset::new(source.graph().clone()).with_features(source.features().unwrap().clone());
        unlabelled.unwrap().save(sandbox.path(name)).unwrap();
    }
    assert_eq!(sandbox.predict("run --data same").1.len(), 77);
    sandbox.refuses(
        "predict run --data other --out rows.csv",
        1,
        "trained on 20 features per node, but this data has 21",
    );
    sandbox.refuses("predict data --out rows.csv", 1, "run.json: No such file");
}

/// A hub, node 0, joined both ways to `leaves` nodes of two kinds in equal numbers.
fn star(leaves: u32) -> Dataset {
    let ids: Vec<_> = (1..=leaves).collect();
    let graph = GraphBuilder::new(ids.len() + 1, &ids, &vec![0; ids.len()])
        .undirected(true)
        .build()
        .unwrap();
    let features: Vec<_> = (0..=leaves).map(|node| (node % 2) as f32).collect();
    Dataset::new(graph)
        .with_features(Features::new(features, 1).unwrap())
        .and_then(|data| {
            data.with_labels(Labels::classes((0..=leaves as i32).map(|node| node % 2))?)
        })
        .and_then(|data| {
            data.with_splits(Splits::new(vec![NodeId::new(1), NodeId::new(2)], vec![], vec![]))
        })
        .unwrap()
}

fn a_star_with_a_million_leaves_fits_a_small_budget() {
    let sandbox = Sandbox::with(&star(2));
    star(1_000_000).save(sandbox.path("star")).unwrap();
    // Means do not depend on how many leaves there are, so the small star gives the answer. A layer
    // of the large one is 512 MB, which this limit on private memory does not allow.
    let limited = |flags: &str| {
        let mut shell = sandbox.confine(Command::new("/bin/sh"));
        let script = format!(
            "ulimit -d 450000; exec \"$0\" predict run --data star --ids 0,1,2 --threads 1 --out large.csv {flags}"
        );
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_nhop")]).output().unwrap()
    };
    for model in ["--model sage --aggregator pool", "--model gat --self-loops=false"] {
        sandbox.run(&format!("train data {model} --hidden 128 --epochs 2 --out run --force"), 0);
        let (_, expected) = sandbox.predict("run");
        for ranks in [1, 3] {
            let output = limited(&format!("--memory-budget 48MiB --ranks {ranks}"));
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            assert_close(&sandbox.rows("large.csv").1, &expected);
        }
        assert!(
            String::from_utf8_lossy(&limited("--memory-budget 8GiB").stderr)
                .contains("out of memory")
        );
    }
}
