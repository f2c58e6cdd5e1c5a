//! The tests that need a real GPU, run here or packed for a machine that has one.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::libtorch::has_gpu;
use crate::workspace::{self, Workspace, output};

const MAX_BUNDLE_BYTES: u64 = 50_000_000;
const PEER_SCRIPTS: [&str; 4] = ["bench_pyg.py", "common.py", "make_graph.py", "torch_sampler.py"];

#[derive(clap::Args)]
pub struct Args {
    /// Write the tests and the benchmark here, for a machine with only torch 2.11 and a GPU
    #[arg(long, value_name = "DIR")]
    bundle: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    if let Some(folder) = &args.bundle {
        return bundle(&Workspace::prepare()?, folder);
    }
    ensure!(
        has_gpu(),
        "there is no NVIDIA GPU here, so no GPU test has run; use --bundle DIR to take them to one"
    );
    let workspace = Workspace::prepare()?;
    let tests = test_binary(&workspace)?;
    let nhop = workspace.build()?;
    // Fails where the GPU is there but unusable, in which case the tests would only be skipped.
    workspace::run(Command::new(&nhop).args(["train", "--gpu", "0", "--epochs", "1"]))?;
    workspace::run(
        Command::new(tests).args(["gpu::", "--test-threads", "4"]).env("NHOP_TEST_BINARY", nhop),
    )
}

fn test_binary(workspace: &Workspace) -> Result<PathBuf> {
    let mut cargo = workspace.cargo_on_all("test");
    let messages = output(
        cargo
            .args(["--test", "gpu", "--no-run", "--message-format", "json"])
            .stderr(Stdio::inherit()),
    )?;
    let mut messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let built = messages.find(|message| message["target"]["name"] == "gpu");
    built
        .and_then(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo built no GPU tests")
}

fn bundle(workspace: &Workspace, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    // The tests first: building them puts a binary with the emulator where `nhop` goes.
    for (binary, name) in [(test_binary(workspace)?, "gpu-tests"), (workspace.build()?, "nhop")] {
        workspace::run(Command::new("strip").arg("-o").arg(folder.join(name)).arg(binary))?;
    }
    for script in PEER_SCRIPTS {
        fs::copy(workspace.root.join("bench/peers").join(script), folder.join(script))?;
    }
    fs::copy(workspace.root.join("bench/gpu.sh"), folder.join("run.sh"))?;

    let files = PEER_SCRIPTS.into_iter().chain(["gpu-tests", "nhop", "run.sh"]);
    let bytes =
        files.map(|name| Ok(fs::metadata(folder.join(name))?.len())).sum::<Result<u64>>()?;
    ensure!(
        bytes <= MAX_BUNDLE_BYTES,
        "the bundle has grown to {bytes} bytes, over its limit of {MAX_BUNDLE_BYTES}"
    );
    println!(
        "{} MB; on the GPU machine, run {}",
        bytes / 1_000_000,
        folder.join("run.sh").display()
    );
    Ok(())
}
