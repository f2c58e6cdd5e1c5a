//! The tests that need a real GPU, run here or packed for a machine that has one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::dist;
use crate::libtorch::has_gpu;
use crate::python::{PEER, copy_modules};
use crate::workspace::{self, Workspace, output};

const MAX_BUNDLE_BYTES: u64 = 50_000_000;

#[derive(clap::Args)]
pub struct Args {
    /// Write the tests and the benchmark here, for a machine with only torch 2.11 and a GPU
    #[arg(long, value_name = "DIR")]
    bundle: Option<PathBuf>,
    /// Run a bundle's script here, tiny and under the emulator, with NHOP_TEST_PYTHON's PyG
    #[arg(long, conflicts_with = "bundle")]
    rehearse: bool,
}

pub fn run(args: &Args) -> Result<()> {
    if let Some(folder) = &args.bundle {
        return bundle(&Workspace::prepare()?, folder);
    }
    if args.rehearse {
        return rehearse(&Workspace::prepare()?);
    }
    ensure!(
        has_gpu(),
        "there is no NVIDIA GPU here, so no GPU test has run; use --bundle DIR to take them to one"
    );
    let workspace = Workspace::prepare()?;
    let [tests, _] = build_tests(&workspace)?;
    let nhop = workspace.build()?;
    // Fails where the GPU is there but unusable, in which case the tests would only be skipped.
    workspace::run(Command::new(&nhop).args(["train", "--gpu", "0", "--epochs", "1"]))?;
    workspace::run(
        Command::new(tests).args(["gpu::", "--test-threads", "4"]).env("NHOP_TEST_BINARY", nhop),
    )
}

/// The GPU tests, and the `nhop` that is built with them, which has the emulator.
fn build_tests(workspace: &Workspace) -> Result<[PathBuf; 2]> {
    let mut cargo = workspace.cargo_on_all("test");
    let messages = output(
        cargo
            .args(["--test", "gpu", "--no-run", "--message-format", "json"])
            .stderr(Stdio::inherit()),
    )?;
    let built = |name: &str| {
        let messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let mut named = messages.filter(|message| message["target"]["name"] == name);
        let path = named.find_map(|message| message["executable"].as_str().map(PathBuf::from));
        path.with_context(|| format!("cargo built no {name}"))
    };
    Ok([built("gpu")?, built("nhop")?])
}

/// The scripts in `folder` that `shell` runs, and those that they import in turn.
fn scripts(shell: &str, folder: &Path) -> Result<BTreeSet<String>> {
    let words = shell.split(|letter: char| !(letter.is_alphanumeric() || "_.".contains(letter)));
    let mut wanted = Vec::from_iter(words.filter(|word| word.ends_with(".py")).map(String::from));
    let mut found = BTreeSet::new();
    while let Some(name) = wanted.pop() {
        let path = folder.join(&name);
        let text = fs::read_to_string(&path).with_context(|| path.display().to_string())?;
        if found.insert(name) {
            let modules = text.lines().map(str::trim).filter_map(|line| {
                line.strip_prefix("import ").or(line.strip_prefix("from "))?.split(' ').next()
            });
            let files = modules.map(|module| format!("{module}.py"));
            wanted.extend(files.filter(|file| folder.join(file).exists()));
        }
    }
    Ok(found)
}

/// Fills `folder`, and returns its size in bytes.
fn pack(workspace: &Workspace, [tests, nhop]: [PathBuf; 2], folder: &Path) -> Result<u64> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let (shell, peers) = (workspace.root.join("bench/gpu.sh"), workspace.root.join("bench/peers"));
    let mut bytes = fs::copy(&shell, folder.join("run.sh"))?;
    for script in scripts(&fs::read_to_string(shell)?, &peers)? {
        bytes += fs::copy(peers.join(&script), folder.join(script))?;
    }
    dist::install_loaders(workspace, &folder.join("site"))?;
    copy_modules(&workspace.root.join("python/tests/loaders"), &folder.join("site/tests"))?;
    bytes += fs::metadata(folder.join("site/nhop/pyg/_native.abi3.so"))?.len();
    for (binary, name) in [(tests, "gpu-tests"), (nhop, "nhop")] {
        workspace::run(Command::new("strip").arg("-o").arg(folder.join(name)).arg(binary))?;
        workspace::run(Command::new("gzip").arg("--force").arg(folder.join(name)))?;
        bytes += fs::metadata(folder.join(name).with_extension("gz"))?.len();
    }
    ensure!(
        bytes <= MAX_BUNDLE_BYTES,
        "the bundle has grown to {bytes} bytes, over its limit of {MAX_BUNDLE_BYTES}"
    );
    Ok(bytes)
}

fn bundle(workspace: &Workspace, folder: &Path) -> Result<()> {
    // The tests first: building them puts a binary with the emulator where `nhop` goes.
    let [tests, _] = build_tests(workspace)?;
    let bytes = pack(workspace, [tests, workspace.build()?], folder)?;
    println!(
        "{} MB; on the GPU machine, run {}",
        bytes / 1_000_000,
        folder.join("run.sh").display()
    );
    Ok(())
}

/// Runs a bundle's script as a GPU's machine would, with nothing of the checkout in reach.
fn rehearse(workspace: &Workspace) -> Result<()> {
    let Some(python) = env::var_os(PEER) else {
        eprintln!("skipped: the rehearsal needs {PEER}, a Python that has PyG");
        return Ok(());
    };
    let (folder, empty) = (tempfile::tempdir()?, tempfile::tempdir()?);
    pack(workspace, build_tests(workspace)?, folder.path())?;
    let mut script = Command::new(folder.path().join("run.sh"));
    let kept = ["PATH", "HOME", "XDG_CACHE_HOME", "TMPDIR"];
    script.current_dir(&empty).env_clear();
    script.envs(kept.iter().filter_map(|name| Some((name, env::var_os(name)?))));
    script.env("PYTHON", python).env("LIBTORCH", &workspace.libtorch);
    workspace::run(script.env("NHOP_EMULATOR", "gpus=1"))?;
    ensure!(
        folder.path().join("logs/pyg-sage-step-f32-csr.log").exists(),
        "PyG's stages did not run; {PEER} must have torch_geometric"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scripts_bring_what_they_import() {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("main.py", "import numpy as np\nfrom shared import Args\n"),
            ("shared.py", "def late():\n    import deep\n"),
            ("deep.py", "import shared\n"),
            ("unused.py", ""),
        ] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let found = scripts(r#"python "$here/main.py" --fast"#, folder.path()).unwrap();
        assert_eq!(Vec::from_iter(found), ["deep.py", "main.py", "shared.py"]);
        assert!(scripts("python absent.py", folder.path()).is_err());
    }
}
