//! Public data, which `NHOP_TEST_DATA` or `../shared/data` holds. Skipped without it.
//!
//! Most accuracies take minutes between them, and are also skipped unless `NHOP_TEST_SLOW` is set.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use flate2::read::GzDecoder;
use libtest_mimic::Trial;

use crate::explaining::edge_auc;
use crate::support::Sandbox;

/// The folder, the flags, the number of seeds, and the least mean test score over them.
const ACCURACIES: &[(&str, &str, u32, f64)] = &[
    ("cora-planetoid", "--undirected --ranks 2", 5, 0.80),
    ("citeseer-planetoid", "--undirected --ranks 2", 5, 0.69),
    ("cora-planetoid", "--undirected --model gat", 5, 0.81),
    ("citeseer-planetoid", "--undirected --model gat", 5, 0.70),
    ("cora-linqs", "--undirected", 1, 0.85),
    ("cora-ml-npz", "--undirected", 1, 0.85),
    ("amazon-photo-npz", "--undirected", 1, 0.935),
    ("facebook-musae", "--undirected", 1, 0.935),
    ("minesweeper", "--metric roc_auc", 1, 0.965),
    ("tolokers", "--metric roc_auc", 1, 0.825),
    ("ogbg-molbace", "--metric roc_auc", 3, 0.75),
    ("ogbg-molbbbp", "--metric roc_auc", 3, 0.66),
    ("aifb-rdf", "--model rgcn", 1, 0.88),
    ("aifb-rdf", "--model rgcn --no-validation", 10, 0.94),
    ("mutag-rdf", "--model rgcn --no-validation", 10, 0.70),
    ("acm-hetero", "--model rgcn --split per_class_60", 1, 0.85),
    ("pubmed-nofeat", "--undirected", 1, 0.6),
    ("tu/MUTAG", "--folds 10", 1, 0.82),
    ("tu/PROTEINS", "--folds 10", 1, 0.71),
    ("tu/IMDB-BINARY", "--folds 10", 1, 0.70),
    ("facebook-musae", "--undirected --task link", 1, 0.97),
    ("umls", "--task link --model rgcn", 1, 0.7),
    ("gowalla", "--task link", 1, 0.182),
    ("lastfm", "--task link", 1, 0.27),
    // The score of `bench/peers/baseline_als.py`.
    ("ml-latest-small", "--time timestamp --per-user", 1, 0.1169),
    ("fb15k-237", "--task link", 1, 0.34),
    ("wn18rr", "--task link", 1, 0.45),
];

/// The folder, the flags of `nhop embed`, a score, and the least that it may be. F1 is of nhop's own probe on one split.
const EMBEDDINGS: &[(&str, &str, &str, f64)] = &[
    ("wiki", "--split 0.5,0,0.5", "micro_f1", 0.64),
    ("blogcatalog", "--split 0.5,0,0.5 --ranks 2", "micro_f1", 0.40),
    ("blogcatalog", "--split 0.5,0,0.5 --method line", "micro_f1", 0.38),
    ("gatne-example", "--method gatne", "roc_auc", 0.90),
    ("gatne-amazon", "--method gatne", "roc_auc", 0.96),
];

/// The folder, the arguments of `nhop train`, and the worst test score. Errors must be below it, and others above.
const IN_TIME: &[(&str, &str, f64)] = &[
    (
        "rel-f1",
        "data --examples data/tasks/driver-dnf/PARTS --entity drivers --label did_not_finish",
        0.82,
    ),
    (
        "rel-f1",
        "data --examples data/tasks/driver-top3/PARTS --entity drivers --label qualifying",
        0.90,
    ),
    (
        "rel-f1",
        "data --examples data/tasks/driver-position/PARTS --entity drivers --label position --until 2010-01-01",
        4.15,
    ),
    ("uci-collegemsg", "--edges data/ml_uci.csv.gz --src u --dst i --time ts", 0.97),
    ("enron", "--edges data/ml_enron.csv.gz --src u --dst i --time ts", 0.935),
    ("ml-latest-small", "data --time timestamp --edge-label rating", 0.84),
];

/// The folders on which one seed takes seconds.
const QUICK: [&str; 6] =
    ["wiki", "gatne-example", "cora-linqs", "aifb-rdf", "pubmed-nofeat", "tu/MUTAG"];

/// The folder, and its published nodes, edges, features and classes.
const COUNTS: &[(&str, [u64; 4])] = &[
    ("cora-linqs", [2708, 5429, 1433, 7]),
    ("cora-ml-npz", [2995, 8416, 2879, 7]),
    ("amazon-photo-npz", [7650, 143_663, 745, 8]),
    ("facebook-musae", [22_470, 171_002, 4714, 4]),
    ("blogcatalog", [10_312, 2 * 333_983, 0, 39]),
    ("wiki", [2405, 17_981, 0, 17]),
    ("aifb-rdf", [8285, 29_043, 0, 4]),
    ("mutag-rdf", [23_644, 74_227, 0, 2]),
    ("wn18rr", [40_943, 86_835, 0, 0]),
    ("fb15k-237", [14_541, 272_115, 0, 0]),
    ("gowalla", [29_858 + 40_981, 810_128, 0, 0]),
    ("bitcoin-otc", [5881, 35_592, 0, 0]),
    ("uci-collegemsg", [1899, 59_835, 0, 0]),
    ("enron", [184, 125_235, 0, 0]),
    ("tolokers", [11_758, 2 * 519_000, 10, 2]),
    ("minesweeper", [10_000, 2 * 39_402, 7, 2]),
    ("tu/Mutagenicity", [131_488, 2 * 133_447, 14, 2]),
];

fn mean_accuracy(sandbox: &Sandbox, flags: &str, seeds: u32) -> f64 {
    let test = |seed| sandbox.json(&format!("train data {flags} --seed {seed}"))["test"].as_f64();
    (0..seeds).filter_map(test).sum::<f64>() / f64::from(seeds)
}

/// A test that is given a sandbox in which `data` is the public `folder`.
fn trial(name: String, folder: &str, check: impl FnOnce(&Sandbox) + Send + 'static) -> Trial {
    let beside_checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data");
    let source = env::var_os("NHOP_TEST_DATA").map_or(beside_checkout, PathBuf::from).join(folder);
    let is_missing = !source.exists();
    let test = move || {
        let sandbox = Sandbox::new();
        symlink(source, sandbox.path("data")).unwrap();
        check(&sandbox);
        Ok(())
    };
    Trial::test(name, test).with_ignored_flag(is_missing)
}

fn slow(trial: Trial) -> Trial {
    let is_skipped = trial.has_ignored_flag() || env::var_os("NHOP_TEST_SLOW").is_none();
    trial.with_ignored_flag(is_skipped)
}

/// The bonds of NO2 and NH2 groups are marked, and label 0 is the mutagen.
fn explanations_find_the_marked_groups(sandbox: &Sandbox) {
    let lines = |name: &str| {
        let path = sandbox.path(format!("data/Mutagenicity_{name}"));
        let unpacked = || io::read_to_string(GzDecoder::new(fs::File::open(&path)?));
        let text = if name.ends_with(".gz") { unpacked() } else { fs::read_to_string(&path) };
        Vec::from_iter(text.unwrap().lines().map(|line| line.replace(' ', "")))
    };
    let [edges, marks, homes, labels] =
        ["A.txt.gz", "edge_gt.txt.gz", "graph_indicator.txt.gz", "graph_labels.txt"].map(lines);
    let marked = BTreeSet::from_iter(
        edges.iter().zip(&marks).filter(|pair| pair.1 == "1").map(|pair| pair.0),
    );
    let line = |all: &[String], number: &str| all[number.parse::<usize>().unwrap() - 1].clone();
    let graphs = marked.iter().map(|edge| line(&homes, edge.split(',').next().unwrap()));
    let mutagens =
        Vec::from_iter(BTreeSet::from_iter(graphs.filter(|graph| line(&labels, graph) == "0")));
    sandbox.run("train data --out run", 0);
    let found = sandbox.json(&format!("explain run --top 1000 --ids {}", mutagens.join(",")));
    let auc = edge_auc(found["explanations"].as_array().unwrap(), |ends| {
        marked.contains(&ends.join(","))
    });
    assert!(mutagens.len() == 1015 && auc >= 0.85, "{auc} on {} graphs", mutagens.len());
}

pub fn trials() -> Vec<Trial> {
    let explanations = slow(trial(
        "explanations find the marked groups of Mutagenicity".into(),
        "tu/Mutagenicity",
        explanations_find_the_marked_groups,
    ));
    let accuracies = ACCURACIES.iter().map(|&(folder, flags, seeds, least)| {
        let trial = trial(format!("accuracy on {folder} with {flags}"), folder, move |sandbox| {
            let mean = mean_accuracy(sandbox, flags, seeds);
            assert!(mean >= least, "the mean score is {mean}");
        });
        if seeds == 1 && QUICK.contains(&folder) { trial } else { slow(trial) }
    });
    let counts = COUNTS.iter().map(|&(folder, expected)| {
        trial(format!("{folder} has its published counts"), folder, move |sandbox| {
            let report = sandbox.json("import data --out imported");
            assert_eq!(
                ["nodes", "edges", "features", "classes"].map(|key| report[key].as_u64()),
                expected.map(Some)
            );
        })
    });
    let labor = trial(
        "accuracy on cora-planetoid is the same with LABOR".into(),
        "cora-planetoid",
        |sandbox| {
            let [neighbor, labor] = ["neighbor", "labor"].map(|sampler| {
                mean_accuracy(sandbox, &format!("--undirected --sampler {sampler}"), 5)
            });
            assert!((labor - neighbor).abs() <= 0.01, "{labor} against {neighbor}");
        },
    );
    let links = trial(
        "links and unsupervised embeddings on cora-planetoid".into(),
        "cora-planetoid",
        |sandbox| {
            let report = sandbox.json("train data --undirected --task link");
            assert!(
                report["test"].as_f64() >= Some(0.88)
                    && report["scores"]["probe"].as_f64() >= Some(0.72),
                "{report}"
            );
        },
    );
    let embeddings = EMBEDDINGS.iter().map(|&(folder, flags, score, least)| {
        let trial = trial(format!("embeddings of {folder} with {flags}"), folder, move |sandbox| {
            let report = sandbox.json(&format!("embed data --out v.npy {flags}"));
            assert!(report[score].as_f64() >= Some(least), "{report}");
        });
        if QUICK.contains(&folder) { trial } else { slow(trial) }
    });
    let in_time = IN_TIME.iter().map(|&(folder, arguments, worst)| {
        slow(trial(format!("score in time on {folder} with {arguments}"), folder, move |sandbox| {
            let whole = |word: &str| match word.strip_suffix("PARTS") {
                Some(task) => format!("{task}train.csv,{task}val.csv,{task}test.csv"),
                None => word.into(),
            };
            let report = sandbox.json(&format!(
                "train {}",
                Vec::from_iter(arguments.split(' ').map(whole)).join(" ")
            ));
            let is_error = ["mae", "rmse"].iter().any(|metric| report["metric"] == *metric);
            assert_eq!(report["test"].as_f64().unwrap() < worst, is_error, "{report}");
        }))
    });
    let chinook = trial("chinook has its tables and keys".into(), "chinook", |sandbox| {
        let report = sandbox.json("import data/Chinook_Sqlite.sqlite --out imported");
        let tables = report["schema"]["tables"].as_object().unwrap().len();
        assert_eq!([tables, report["foreign_keys"].as_array().unwrap().len()], [11, 11]);
        assert_eq!(report["nodes"], 15_607);
    });
    accuracies
        .chain(embeddings)
        .chain(in_time)
        .chain(counts)
        .chain([slow(labor), links, chinook, explanations])
        .collect()
}
