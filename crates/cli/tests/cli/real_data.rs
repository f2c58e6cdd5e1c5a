//! Accuracy on public data, which `NHOP_TEST_DATA` or `../shared/data` holds. Skipped without it.

use std::env;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use libtest_mimic::Trial;

use crate::support::Sandbox;

/// The folder, the model, and the least mean test accuracy over five seeds.
const CASES: &[(&str, &str, f64)] = &[
    ("cora-planetoid", "--ranks 2", 0.80),
    ("citeseer-planetoid", "--ranks 2", 0.69),
    ("cora-planetoid", "--model gat", 0.81),
    ("citeseer-planetoid", "--model gat", 0.70),
];

fn mean_accuracy(source: &Path, flags: &str) -> f64 {
    let sandbox = Sandbox::new();
    symlink(source, sandbox.path("data")).unwrap();
    let test = |seed| {
        sandbox.json(&format!("train data --undirected {flags} --seed {seed}"))["test"].as_f64()
    };
    (0..5).filter_map(test).sum::<f64>() / 5.0
}

pub fn trials() -> Vec<Trial> {
    let beside_checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data");
    let root = env::var_os("NHOP_TEST_DATA").map_or(beside_checkout, PathBuf::from);
    let trial = |name: &str, what: String, check: Box<dyn FnOnce(&Path) + Send>| {
        let (source, missing) = (root.join(name), !root.join(name).exists());
        let test = move || {
            check(&source);
            Ok(())
        };
        Trial::test(format!("accuracy on {name} {what}"), test).with_ignored_flag(missing)
    };
    let floors = CASES.iter().map(|&(name, flags, least)| {
        let check = move |source: &Path| {
            let mean = mean_accuracy(source, flags);
            assert!(mean >= least, "the mean accuracy is {mean}");
        };
        trial(name, format!("with {flags}"), Box::new(check))
    });
    let labor = |source: &Path| {
        let [neighbor, labor] = ["", "--sampler labor"].map(|flags| mean_accuracy(source, flags));
        assert!((labor - neighbor).abs() <= 0.01, "{labor} against {neighbor}");
    };
    floors
        .chain([trial("cora-planetoid", "is the same with LABOR".into(), Box::new(labor))])
        .collect()
}
