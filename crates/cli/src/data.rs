//! The flags that say how DATA is read, shared by every command that takes it.

use std::path::Path;

use anyhow::Result;
use nhop_formats::{Import, SplitChoice};
use nhop_graph::Dataset;

use crate::output::tell;

/// From this share of labelled nodes without an in-edge, the graph looks one-directional.
const CUT_OFF_WARNING: f64 = 0.1;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Data")]
pub struct DataFlags {
    /// Add every edge's reverse, and merge repeated edges
    #[arg(long)]
    undirected: bool,
    /// One of the source's splits, or the shares of labelled nodes that train, validate and test
    #[arg(long, value_name = "NAME|0.6,0.2,0.2")]
    split: Option<SplitChoice>,
}

impl DataFlags {
    pub fn load(&self, source: &Path) -> Result<Dataset> {
        let mut import = Import::new(source).undirected(self.undirected);
        if let Some(split) = &self.split {
            import = import.split(split.clone());
        }
        let data = import.read()?;
        let cut_off = data.share_cut_off_by_direction()?;
        if cut_off >= CUT_OFF_WARNING {
            tell(format!(
                "warning: the graph is one-directional, and {:.0} % of its labelled nodes have \
                 out-edges but no in-edge, so no message reaches them; pass --undirected to add \
                 the reverse edges",
                100.0 * cut_off
            ));
        }
        Ok(data)
    }
}
