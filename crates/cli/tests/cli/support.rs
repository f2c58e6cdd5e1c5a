//! Running the binary, and data to run it on.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use nhop_graph::{Communities, Dataset, Split, Splits};
use serde_json::Value;
use tempfile::TempDir;

/// The functions named, as tests.
macro_rules! trials {
    ($($test:ident),* $(,)?) => {
        vec![$(libtest_mimic::Trial::test(stringify!($test), || {
            $test();
            Ok(())
        })),*]
    };
}
pub(crate) use trials;

/// A folder to run in.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A sandbox with `data` saved as `data`.
    pub fn with(data: &Dataset) -> Self {
        let sandbox = Self::new();
        data.save(sandbox.path("data")).unwrap();
        sandbox
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_nhop"));
        command.args(arguments.split_whitespace()).env_clear().current_dir(self.0.path());
        command
    }

    /// The standard output and error of a run that ends with `status`.
    #[track_caller]
    pub fn run(&self, arguments: &str, status: i32) -> (String, String) {
        let Output { status: found, stdout, stderr } = self.command(arguments).output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(found.code(), Some(status), "nhop {arguments}\n{stderr}");
        (stdout, stderr)
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("--json {arguments}"), 0).0).unwrap()
    }

    #[track_caller]
    pub fn refuses(&self, arguments: &str, status: i32, message: &str) {
        let (stdout, stderr) = self.run(arguments, status);
        assert!(stdout.is_empty() && stderr.contains(message), "nhop {arguments}\n{stderr}");
    }
}

/// A small graph with `seeds` training nodes.
pub fn graph_with_seeds(seeds: usize) -> Dataset {
    let data = Communities::new(600).features(20).generate(1).unwrap();
    let [train, valid, test] = Split::ALL.map(|split| data.splits().nodes(split).to_vec());
    data.with_splits(Splits::new(train[..seeds].to_vec(), valid, test)).unwrap()
}

pub fn losses(report: &Value) -> Vec<f64> {
    serde_json::from_value(report["train_loss"].clone()).unwrap()
}

#[track_caller]
pub fn assert_same_losses(found: &Value, expected: &Value) {
    let (found, expected) = (losses(found), losses(expected));
    let close = found.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= 1e-4 * b.abs());
    assert!(
        close && found.len() == expected.len() && !found.is_empty(),
        "{found:?} is not {expected:?}"
    );
}
