//! The two output streams. Neither panics when its reader has gone.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::sync::LazyLock;

use nhop_launch::Rank;

/// A rank's lines carry its number, unless it is the voice of a job that has the log to itself.
static PREFIX: LazyLock<String> = LazyLock::new(|| {
    let rank = Rank::current().ok().flatten().filter(|rank| rank.index() > 0 || !rank.is_watched());
    rank.map(|rank| format!("[rank {}] ", rank.index())).unwrap_or_default()
});

/// Progress and messages, on standard error.
pub fn tell(line: impl Display) {
    let _ = io::stderr().write_all(format!("{}{line}\n", *PREFIX).as_bytes());
}

/// The result, on standard output.
pub fn print(text: impl Display) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(anyhow::Error::new(error).context("cannot write to standard output"))
        }
        _ => Ok(()),
    }
}

/// Ends a command whose whole result is the file `out`.
pub fn wrote(out: &Path, json: bool) -> anyhow::Result<()> {
    wrote_with(out, serde_json::json!({}), json)
}

/// As [`wrote`], with the object `result` beside the file's name in the JSON.
pub fn wrote_with(out: &Path, mut result: serde_json::Value, json: bool) -> anyhow::Result<()> {
    tell(format!("wrote {}", out.display()));
    result["out"] = out.to_string_lossy().into();
    if json { print(result) } else { Ok(()) }
}
