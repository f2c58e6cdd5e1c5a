//! The wheels: `nhop`, with the binary and all Python modules, and `nhop-pyg`, with the loaders alone.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::python::{Environment, copy_modules};
use crate::workspace::{Workspace, output, run};

/// zig links against an older C library than the machine's, and auditwheel finds the tag that a wheel really has.
const TOOLS: [&str; 5] = [
    "maturin==1.17.3",
    "ziglang==0.15.2",
    "auditwheel==6.4.2",
    "patchelf==0.17.2.4",
    "wheel==0.45.1",
];
/// The binary takes these from the `torch` that the wheel requires.
const OF_TORCH: [&str; 4] = ["libtorch.so", "libtorch_cpu.so", "libc10.so", "libgomp.so.1"];

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Pack this program, and build none
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

fn tools() -> Result<Environment> {
    Environment::with("wheel-tools", &TOOLS)
}

/// A project with the modules of `package`, and the `pyproject.toml` of the folder `settings` in `python`.
fn stage(workspace: &Workspace, settings: &str, package: &str) -> Result<tempfile::TempDir> {
    let (staging, python) = (tempfile::tempdir()?, workspace.root.join("python"));
    copy_modules(&python.join(package), &staging.path().join(package))?;
    for name in ["LICENSE-MIT", "LICENSE-APACHE", "README.md"] {
        fs::copy(workspace.root.join(name), staging.path().join(name))?;
    }
    let manifest = serde_json::to_string(&workspace.root.join("crates/python/Cargo.toml"))?;
    let project = fs::read_to_string(python.join(settings).join("pyproject.toml"))?;
    fs::write(
        staging.path().join("pyproject.toml"),
        format!("{project}manifest-path = {manifest}\n"),
    )?;
    Ok(staging)
}

/// The one wheel in `folder`.
fn wheel_in(folder: &Path) -> Result<PathBuf> {
    let mut files = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    files.find(|path| path.extension() == Some("whl".as_ref())).context("no wheel was built")
}

/// Builds the extension module into a wheel of `project`.
fn maturin(workspace: &Workspace, tools: &Environment, project: &Path) -> Result<PathBuf> {
    let mut maturin = tools.command("maturin")?;
    maturin.current_dir(project).env("CARGO_TARGET_DIR", workspace.target.join("python"));
    maturin.args([
        "build",
        "--release",
        "--locked",
        "--strip",
        "--zig",
        "--compatibility",
        "manylinux2014",
    ]);
    run(maturin.args(["--out", "built"]))?;
    wheel_in(&project.join("built"))
}

fn main_wheel(
    workspace: &Workspace,
    tools: &Environment,
    binary: &Path,
    project: &Path,
) -> Result<PathBuf> {
    let package = project.join("nhop");
    fs::write(
        package.join("flags.json"),
        output(Command::new(binary).args(["reference", "--json"]))?,
    )?;
    run(tools
        .command("python")?
        .arg("-B")
        .arg(workspace.root.join("python/stubs.py"))
        .arg(project))?;
    run(Command::new("strip").arg(binary).arg("-o").arg(package.join("nhop")))?;
    run(tools
        .command("patchelf")?
        .args(["--set-rpath", "$ORIGIN/../torch/lib"])
        .arg(package.join("nhop")))?;
    // The binary needs a newer C library than the extension module, whose tag auditwheel would keep beside its own.
    let mut retag = tools.command("wheel")?;
    output(
        retag
            .args(["tags", "--remove", "--platform-tag=linux_x86_64"])
            .arg(maturin(workspace, tools, project)?),
    )?;
    let mut auditwheel = tools.command("auditwheel")?;
    auditwheel.arg("repair").args(OF_TORCH.map(|library| format!("--exclude={library}")));
    auditwheel
        .arg(wheel_in(&project.join("built"))?)
        .arg("--wheel-dir")
        .arg(project.join("tagged"));
    output(&mut auditwheel)?;
    wheel_in(&project.join("tagged"))
}

/// Leaves the wheels, and no others, in `target/release/wheels`. Returns the main one.
pub fn wheels(workspace: &Workspace, args: &Args) -> Result<PathBuf> {
    let (binary, tools) = (workspace.binary(args.binary.as_deref())?, tools()?);
    let (main, loaders) = (stage(workspace, "", "nhop")?, stage(workspace, "loaders", "nhop/pyg")?);
    let built = [
        main_wheel(workspace, &tools, &binary, main.path())?,
        maturin(workspace, &tools, loaders.path())?,
    ];
    let out = workspace.target.join("release/wheels");
    fs::create_dir_all(&out)?;
    while let Ok(old) = wheel_in(&out) {
        fs::remove_file(old)?;
    }
    let [main, loaders] = built.map(|wheel| {
        let name = wheel.file_name().unwrap_or_default();
        ensure!(
            name.to_string_lossy().contains("-abi3-manylinux"),
            "{} is not portable",
            name.display()
        );
        fs::copy(&wheel, out.join(name))?;
        println!("{}", out.join(name).display());
        Ok(out.join(name))
    });
    loaders.and(main)
}

/// Installs the wheel of the loaders into the folder `site`, from which any Python can import them.
pub fn install_loaders(workspace: &Workspace, site: &Path) -> Result<()> {
    let (tools, project) = (tools()?, stage(workspace, "loaders", "nhop/pyg")?);
    let wheel = maturin(workspace, &tools, project.path())?;
    let mut pip = tools.command("pip")?;
    pip.args(["install", "--no-deps", "--no-compile", "--upgrade", "--target"])
        .arg(site)
        .arg(wheel);
    output(&mut pip).map(drop)
}
