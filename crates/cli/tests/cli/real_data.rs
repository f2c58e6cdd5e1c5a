//! Accuracy on public data, which `NHOP_TEST_DATA` or `../shared/data` holds. Skipped without it.

use std::env;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use libtest_mimic::Trial;

use crate::support::Sandbox;

/// The folder, the flags, and the least mean test accuracy over five seeds.
const CASES: &[(&str, &str, f64)] =
    &[("cora-planetoid", "--ranks 2", 0.80), ("citeseer-planetoid", "--ranks 2", 0.69)];

pub fn trials() -> Vec<Trial> {
    let beside_checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data");
    let root = env::var_os("NHOP_TEST_DATA").map_or(beside_checkout, PathBuf::from);
    let trial = |&(name, flags, least): &(&'static str, &'static str, f64)| {
        let source = root.join(name);
        let missing = !source.exists();
        let test = move || {
            let sandbox = Sandbox::new();
            symlink(source, sandbox.path("data"))?;
            let test = |seed| {
                sandbox.json(&format!("train data --undirected {flags} --seed {seed}"))["test"]
                    .as_f64()
            };
            let mean = (0..5).filter_map(test).sum::<f64>() / 5.0;
            if mean >= least { Ok(()) } else { Err(format!("the mean accuracy is {mean}").into()) }
        };
        Trial::test(format!("accuracy on {name} with {flags}"), test).with_ignored_flag(missing)
    };
    CASES.iter().map(trial).collect()
}
