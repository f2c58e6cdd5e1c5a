//! The Python tests, on the wheels as a user installs them.

use std::env;
use std::ffi::OsString;
use std::process::Command;

use anyhow::Result;
use nhop_link::TORCH_VERSION;

use crate::dist;
use crate::python::{Environment, PEER, copy_modules};
use crate::workspace::{self, Workspace, output};

const PYTEST: &str = "pytest==8.4.2";
/// What the tests use beside the wheel's own requirements.
const FOR_TESTS: [&str; 7] =
    [PYTEST, "pytest-xdist", "ipykernel", "mypy==1.18.2", "nbclient", "polars", "scipy"];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    wheels: dist::Args,
    /// Arguments for pytest
    #[arg(last = true)]
    rest: Vec<OsString>,
}

pub fn run(workspace: &Workspace, args: &Args) -> Result<()> {
    let (wheel, outside) = (dist::wheels(workspace, &args.wheels)?, tempfile::tempdir()?);
    copy_modules(&workspace.root.join("python/tests"), &outside.path().join("tests"))?;
    let pytest = |python: &mut Command, tests: &str| {
        python.current_dir(&outside).env("NHOP_TEST_CHECKOUT", &workspace.root);
        workspace::run(python.args(["-m", "pytest", "-q", "-rs", tests]).args(&args.rest))
    };

    // torch and its CUDA libraries are 5 GB, so the fresh environment takes them from the cache.
    let (torch, fresh) =
        (format!("torch=={TORCH_VERSION}"), Environment::create(&outside.path().join("fresh"))?);
    fresh.see(&Environment::with("python-tests", &[&FOR_TESTS[..], &[&torch]].concat())?)?;
    output(fresh.command("pip")?.args(["install", "--no-compile"]).arg(wheel))?;
    pytest(fresh.command("python")?.env("PYTEST_ADDOPTS", "--numprocesses=2"), "tests")?;

    let Some(peer) = env::var_os(PEER) else {
        eprintln!(
            "skipped: the comparison with PyG's loaders needs {PEER}, a Python that has pyg-lib"
        );
        return Ok(());
    };
    let site = outside.path().join("site");
    dist::install_loaders(workspace, &site)?;
    output(
        Command::new(&peer)
            .args(["-m", "pip", "install", "--quiet", PYTEST, "--target"])
            .arg(&site),
    )?;
    pytest(Command::new(peer).env("PYTHONPATH", site), "tests/loaders")
}
