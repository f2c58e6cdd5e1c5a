//! Running cargo on this workspace.

use std::env;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

pub use crate::commands::{cache, output, run};
use crate::libtorch;

pub struct Workspace {
    pub root: PathBuf,
    pub target: PathBuf,
    pub libtorch: PathBuf,
}

impl Workspace {
    /// The workspace, with libtorch fetched if need be.
    pub fn prepare() -> Result<Self> {
        let manifest =
            env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
        let root: PathBuf =
            Path::new(&manifest).parent().context("xtask is not in a workspace")?.into();
        let target = root.join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()));
        Ok(Self { root, target, libtorch: libtorch::provide()? })
    }

    pub fn cargo(&self) -> Command {
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
        cargo.current_dir(&self.root).env("LIBTORCH", &self.libtorch);
        // `cargo run` describes xtask in these. Build scripts that watch them would run again.
        for (name, _) in env::vars_os() {
            let about_xtask =
                |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
            if name.to_str().is_some_and(about_xtask) {
                cargo.env_remove(name);
            }
        }
        cargo
    }

    /// Always the whole workspace in one profile, so that libtorch's bindings are compiled once.
    pub fn cargo_on_all(&self, subcommand: &str) -> Command {
        let mut cargo = self.cargo();
        cargo.args([subcommand, "--release", "--workspace", "--locked"]);
        cargo
    }

    /// The absolute path of the `given` binary, or else of one that is built now.
    pub fn binary(&self, given: Option<&Path>) -> Result<PathBuf> {
        given.map_or_else(|| self.build(), |given| Ok(path::absolute(given)?))
    }

    /// Builds the `nhop` binary and returns its path.
    pub fn build(&self) -> Result<PathBuf> {
        let binary = self.target.join("release/nhop");
        if !binary.exists() {
            eprintln!("The first build compiles libtorch's bindings and takes several minutes.");
        }
        run(self.cargo_on_all("build").args(["--bin", "nhop"]))?;
        Ok(binary)
    }
}
