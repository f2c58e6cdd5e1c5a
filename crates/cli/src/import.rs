//! `nhop import`.

use std::path::PathBuf;

use anyhow::Result;
use nhop_graph::Dataset;

use crate::additions::Additions;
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
    /// The tables hold only new rows and edges, which go on top of SOURCE, or without one into the data set in --out
    #[arg(long)]
    add: bool,
    #[command(flatten)]
    flags: DataFlags,
}

pub fn run(args: &Args, json: bool) -> Result<()> {
    let nearest = args.out.ancestors().find(|folder| folder.is_dir()).unwrap_or(".".as_ref());
    let grows_in_place = args.add && args.source.is_none();
    let replaces = args.force || grows_in_place;
    let mut flags = args.flags.clone();
    let additions = Additions::take(&mut flags, args.add)?;
    let source =
        (!grows_in_place).then(|| Source::required(args.source.as_deref(), &flags)).transpose()?;
    Dataset::check_destination(&args.out, replaces)?;
    let data = match source {
        Some(source) => source.working_in(nearest).load()?,
        None => Dataset::open(&args.out)?,
    };
    let data = additions.put_on(data)?;
    if data.graph().sources().origin().is_some() {
        data.graph().validate()?;
    }
    during("writing the data set", || {
        if replaces { data.save_over(&args.out) } else { data.save(&args.out) }
    })?;
    tell(format!("wrote {}", args.out.display()));
    Report::of(&data)?.print(json)
}
