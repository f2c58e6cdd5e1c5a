//! `nhop import`.

use std::path::PathBuf;

use anyhow::Result;
use nhop_graph::Dataset;

use crate::data::DataFlags;
use crate::info::Summary;
use crate::output::tell;

#[derive(clap::Args)]
pub struct Args {
    /// A folder in OGB's CSV or binary layout, GraphBolt's, or nhop's own
    source: PathBuf,
    /// The folder to create
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Replace a data set that is already there
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    flags: DataFlags,
}

pub fn run(args: &Args, json: bool) -> Result<()> {
    Dataset::check_destination(&args.out, args.force)?;
    let data = args.flags.load(&args.source)?;
    data.graph().validate()?;
    if args.force { data.save_over(&args.out) } else { data.save(&args.out) }?;
    tell(format!("wrote {}", args.out.display()));
    Summary::of(&data).print(json)
}
