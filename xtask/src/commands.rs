//! Running other programs, and where what they make is kept.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// A folder in the user's cache.
pub fn cache(name: &str) -> Result<PathBuf> {
    Ok(dirs::cache_dir()
        .context("there is no cache folder; set HOME or XDG_CACHE_HOME")?
        .join(name))
}

pub fn run(command: &mut Command) -> Result<()> {
    output(command.stdout(Stdio::inherit()).stderr(Stdio::inherit())).map(drop)
}

/// The standard output of `command`. A failure quotes its standard error, if that was captured.
pub fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().to_string_lossy().into_owned();
    let output =
        command.output().with_context(|| format!("cannot run {name}; is it installed?"))?;
    ensure!(
        output.status.success(),
        "{name} failed ({})\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
