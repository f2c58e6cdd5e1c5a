//! `nhop import`.

use std::path::PathBuf;

use anyhow::Result;
use nhop_graph::Dataset;

use crate::data::DataFlags;
use crate::info::Report;
use crate::output::tell;
use crate::progress::during;
use crate::source::Source;

#[derive(clap::Args)]
pub struct Args {
    /// A folder, file or archive in a layout that nhop knows, or a name such as ogbn-products
    source: Option<PathBuf>,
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
    let nearest = args.out.ancestors().find(|folder| folder.is_dir()).unwrap_or(".".as_ref());
    let mut source = Source::required(args.source.as_deref(), &args.flags)?.working_in(nearest);
    Dataset::check_destination(&args.out, args.force)?;
    let data = source.load()?;
    if data.graph().sources().origin().is_some() {
        data.graph().validate()?;
    }
    during("writing the data set", || {
        if args.force { data.save_over(&args.out) } else { data.save(&args.out) }
    })?;
    tell(format!("wrote {}", args.out.display()));
    Report::of(&data)?.print(json)
}
