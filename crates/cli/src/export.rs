//! `nhop export`.

use std::path::PathBuf;

use anyhow::Result;
use nhop_formats::Notes;
use nhop_graph::output::{FileKind, check_file};
use nhop_train::Run;
use serde_json::json;

use crate::output::{self, tell};
use crate::settings::entries;
use crate::source::Source;

#[derive(clap::Args)]
pub struct Args {
    /// A folder that `nhop train --out` wrote, with any model but rgcn and rgat
    run: PathBuf,
    /// The file to write
    #[arg(long, value_name = "FILE.safetensors")]
    out: PathBuf,
}

pub fn run(args: &Args, json: bool) -> Result<()> {
    let run = Run::open(&args.run)?;
    let source = Source::of(&run)?;
    check_file(&args.out, FileKind::Safetensors)?;
    let (recipe, is_undirected) =
        source.notes().map(|notes| (notes.recipe(), notes.is_undirected())).unwrap_or_default();
    if !recipe.is_empty() || source.encoders().is_some() {
        tell(
            "the weights take columns scaled and encoded as the metadata's `columns` say; nhop.exported.load in Python does that",
        );
    }
    if run.config().weighted {
        tell(
            "warning: PyG's layers take all edges alike, where this run follows their weights, so its predictions may differ",
        );
    }
    let is_reversed = source.notes().is_some_and(Notes::has_added_reverses);
    let more = json!({ "columns": recipe, "undirected": is_undirected, "reversed": is_reversed,
        "edge_columns": source.notes().map(Notes::edge_recipe), "encoders": source.encoders(),
        "calibration": run.calibration()? });
    run.export_for_pyg_with(&args.out, entries(more)?)?;
    output::wrote(&args.out, json)
}
