//! `nhop info`.

use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use nhop_graph::{Dataset, LabelKind, Split};
use serde::Serialize;

use crate::data::DataFlags;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// A data set, or anything that `nhop import` takes
    data: PathBuf,
    #[command(flatten)]
    flags: DataFlags,
}

#[derive(Serialize)]
pub struct Summary {
    nodes: usize,
    edges: usize,
    features: usize,
    classes: usize,
    labels: Option<LabelKind>,
    train: usize,
    valid: usize,
    test: usize,
}

impl Summary {
    pub fn of(data: &Dataset) -> Self {
        let [train, valid, test] = Split::ALL.map(|split| data.splits().nodes(split).len());
        Self {
            nodes: data.graph().node_count(),
            edges: data.graph().edge_count(),
            features: data.features().map_or(0, |features| features.width()),
            classes: data.labels().map_or(0, |labels| labels.outputs()),
            labels: data.labels().map(|labels| labels.kind()),
            train,
            valid,
            test,
        }
    }

    pub fn print(&self, json: bool) -> Result<()> {
        if json { output::print(serde_json::to_string(self)?) } else { output::print(self) }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { nodes, edges, features, classes, labels, train, valid, test } = self;
        let labels = match labels {
            None => "no labels".into(),
            Some(LabelKind::Class) => format!("{classes} classes"),
            Some(LabelKind::MultiLabel) => format!("{classes} classes, several per node"),
            Some(_) => format!("{classes} numeric targets"),
        };
        write!(f, "{nodes} nodes, {edges} edges, {features} features, {labels}; ")?;
        write!(f, "{train} train, {valid} valid, {test} test")
    }
}

pub fn run(args: &Args, json: bool) -> Result<()> {
    Summary::of(&args.flags.load(&args.data)?).print(json)
}
