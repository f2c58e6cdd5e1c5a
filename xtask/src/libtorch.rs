//! Fetching libtorch, as the `torch` wheel, into the user's cache.

use std::path::{self, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result};
use nhop_link::TORCH_VERSION;

use crate::commands::{cache, output};

/// What `libtorch_cpu.so` links to, and the compiler with which the tests check the GPU kernels.
const CPU_COMPANIONS: [&str; 3] =
    ["nvidia-cuda-cupti==13.0.85", "nvidia-cuda-runtime==13.0.96", "nvidia-cuda-nvrtc==13.0.88"];

/// The folder of a libtorch of the right version: `LIBTORCH`, or else the cached one.
pub fn provide() -> Result<PathBuf> {
    let root = match env::var_os("LIBTORCH").filter(|root| !root.is_empty()) {
        Some(root) => path::absolute(root)?,
        None => fetch()?.join("torch"),
    };
    nhop_link::check(&root)?;
    Ok(root)
}

/// Whether this machine has an NVIDIA GPU with a working driver.
pub fn has_gpu() -> bool {
    output(Command::new("nvidia-smi").arg("--list-gpus")).is_ok_and(|list| list.contains("GPU "))
}

fn fetch() -> Result<PathBuf> {
    let parent = cache("nhop")?;
    let flavour = if has_gpu() { "cuda" } else { "cpu" };
    let folder = parent.join(format!("torch-{TORCH_VERSION}-{flavour}"));
    if folder.exists() {
        return Ok(folder);
    }
    eprintln!("Fetching libtorch {TORCH_VERSION} into {}.", folder.display());
    fs::create_dir_all(&parent).with_context(|| format!("cannot create {}", parent.display()))?;
    let staging = tempfile::tempdir_in(&parent)?;
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "install", "--no-compile", "--only-binary", ":all:", "--target"]);
    pip.arg(staging.path()).arg(format!("torch=={TORCH_VERSION}"));
    // The wheel's dependencies are the CUDA libraries, some 3 GB that only a GPU needs.
    if flavour == "cpu" {
        pip.arg("--no-deps").args(CPU_COMPANIONS);
    }
    output(pip.stdout(io::stderr()))
        .context("cannot fetch libtorch; it needs Python 3.10 or later with pip")?;
    // Another checkout may have fetched it meanwhile.
    if !folder.exists() {
        fs::rename(staging.path(), &folder)?;
    }
    Ok(folder)
}
