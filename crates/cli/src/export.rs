//! `nhop export`.

use std::path::PathBuf;

use anyhow::Result;
use nhop_train::Run;

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// A folder that `nhop train --out` wrote, with --model sage or gat
    run: PathBuf,
    /// The file to write
    #[arg(long, value_name = "FILE.safetensors")]
    out: PathBuf,
}

pub fn run(args: &Args, json: bool) -> Result<()> {
    Run::open(&args.run)?.export_for_pyg(&args.out)?;
    output::wrote(&args.out, json)
}
