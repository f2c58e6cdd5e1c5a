//! The flags that say how DATA is read, shared by every command that takes it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nhop_formats::{FormatError, Import, SplitChoice};
use nhop_graph::{Communities, Dataset};
use serde::{Deserialize, Serialize};

use crate::output::tell;

/// From this share of labelled nodes without an in-edge, the graph looks one-directional.
const CUT_OFF_WARNING: f64 = 0.1;
const BUILT_IN_NODES: usize = 20_000;

#[derive(Clone, clap::Args, Default, Serialize, Deserialize)]
#[serde(default)]
#[command(next_help_heading = "Data")]
pub struct DataFlags {
    /// Add every edge's reverse, and merge repeated edges
    #[arg(long)]
    undirected: bool,
    /// One of the source's splits, or the shares of labelled nodes that train, validate and test
    #[arg(long, value_name = "NAME|0.6,0.2,0.2", value_parser = split)]
    split: Option<String>,
    /// The edge feature that holds the weights
    #[arg(long, value_name = "NAME")]
    weight: Option<String>,
}

fn split(text: &str) -> Result<String, FormatError> {
    text.parse::<SplitChoice>().map(|_| text.into())
}

impl DataFlags {
    pub fn load(&self, source: &Path) -> Result<Dataset> {
        let mut import = Import::new(source).undirected(self.undirected);
        if let Some(split) = &self.split {
            import = import.split(split.parse()?);
        }
        if let Some(name) = &self.weight {
            import = import.weight(name);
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

/// Where a run's data comes from. It is kept with the run, which can then find the data again.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Source {
    /// `None` for the built-in graph.
    path: Option<PathBuf>,
    #[serde(flatten)]
    flags: DataFlags,
}

impl Source {
    /// This source, with whatever the user has given in its place. Another graph is made undirected
    /// if this one was, since the model expects that, but takes none of its other flags.
    pub fn overridden(mut self, path: Option<&Path>, flags: &DataFlags) -> Result<Self> {
        let path = path
            .map(|path| path.canonicalize().with_context(|| path.display().to_string()))
            .transpose()?;
        if path.is_some() && path != self.path {
            self = Self {
                path,
                flags: DataFlags { undirected: self.flags.undirected, ..DataFlags::default() },
            };
        }
        let DataFlags { undirected, split, weight } = flags.clone();
        self.flags.undirected |= undirected;
        self.flags.split = split.or(self.flags.split);
        self.flags.weight = weight.or(self.flags.weight);
        Ok(self)
    }

    pub fn load(&self) -> Result<Dataset> {
        match &self.path {
            Some(path) => self.flags.load(path),
            None => Ok(Communities::new(BUILT_IN_NODES).generate(0)?),
        }
    }
}
