//! `nhop info`, and the report that `nhop import` ends with.

use std::fmt::{self, Display};
use std::path::PathBuf;

use anyhow::Result;
use nhop_formats::Notes;
use nhop_graph::{Dataset, History, LabelKind, Split, Statistics, Storage};
use serde::Serialize;

use crate::data::DataFlags;
use crate::output::{self, tell};
use crate::progress::during;
use crate::source::Source;

/// The most entries of a list that the text shows.
const SHOWN: usize = 12;

#[derive(clap::Args)]
pub struct Args {
    /// A data set, or anything that `nhop import` takes
    data: Option<PathBuf>,
    /// Read all of a stored data set, and compare it with its checksums
    #[arg(long)]
    verify: bool,
    #[command(flatten)]
    flags: DataFlags,
}

/// The counts that fit on a line.
#[derive(Serialize)]
pub struct Summary {
    nodes: usize,
    edges: usize,
    /// Of the type of node that has the labels.
    features: usize,
    classes: usize,
    labels: Option<LabelKind>,
    train: usize,
    valid: usize,
    test: usize,
    /// In a set of graphs, their number. The labels and splits are then theirs.
    graphs: Option<usize>,
    /// The links that train, validate and test, if any are set.
    links: Option<[usize; 3]>,
}

impl Summary {
    pub fn of(data: &Dataset) -> Self {
        let [train, valid, test] = Split::ALL.map(|split| data.splits().nodes(split).len());
        // A history keeps the repeats that an undirected graph merges.
        let is_undirected = |history: &&History| {
            history.timeline().relation_count() == data.graph().forward_relations()
        };
        let unmerged =
            data.history().filter(is_undirected).map(|history| 2 * history.events().count());
        Self {
            nodes: data.graph().node_count(),
            edges: data.graph().edge_count().max(unmerged.unwrap_or(0)),
            features: data.labelled_type().features().map_or(0, |features| features.width()),
            classes: data.labels().map_or(0, |labels| labels.outputs()),
            labels: data.labels().map(|labels| labels.kind()),
            train,
            valid,
            test,
            graphs: data.graph_set().map(|set| set.count()),
            links: Some(Split::ALL.map(|split| data.links(split).len()))
                .filter(|counts| *counts != [0; 3] && data.history().is_none()),
        }
    }
}

impl Summary {
    /// Only what matters to a run that learns from `edges` alone, or else to one that learns from labels.
    pub fn for_run(&self, from_edges: bool) -> String {
        let Self { nodes, edges, features, .. } = self;
        if !from_edges {
            return Self { links: None, ..*self }.to_string();
        }
        let held_out = self.links.filter(|[_, valid, test]| valid + test > 0);
        let held_out = held_out.map(|[_, valid, test]| {
            format!("; {valid} links held out to validate, and {test} to test")
        });
        format!("{nodes} nodes, {edges} edges, {features} features{}", held_out.unwrap_or_default())
    }
}

impl Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { nodes, edges, features, classes, labels, train, valid, test, graphs, links } =
            self;
        graphs.iter().try_for_each(|graphs| write!(f, "{graphs} graphs, "))?;
        let labels = match labels {
            None => "no labels".into(),
            Some(LabelKind::Class) => format!("{classes} classes"),
            Some(LabelKind::MultiLabel) => format!("{classes} classes, several per node"),
            Some(_) => format!("{classes} numeric targets"),
        };
        write!(f, "{nodes} nodes, {edges} edges, {features} features, {labels}; ")?;
        write!(f, "{train} train, {valid} valid, {test} test")?;
        links.iter().try_for_each(|[_, valid, test]| {
            write!(f, "; {valid} links held out to validate, and {test} to test")
        })
    }
}

#[derive(Serialize)]
struct Class {
    name: String,
    nodes: usize,
}

#[derive(Serialize)]
struct NodeType {
    name: String,
    nodes: usize,
    features: usize,
    storage: Option<Storage>,
}

#[derive(Serialize)]
struct Column {
    name: String,
    guess: String,
}

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    summary: Summary,
    #[serde(flatten)]
    statistics: Statistics,
    class_sizes: Vec<Class>,
    node_types: Vec<NodeType>,
    relations: usize,
    relation_names: Vec<String>,
    columns: Vec<Column>,
    remarks: Vec<String>,
    #[serde(skip)]
    column_lines: Vec<String>,
    /// For a database, its `schema` and `foreign_keys`.
    #[serde(flatten)]
    database: Option<serde_json::Value>,
}

impl Report {
    pub fn of(data: &Dataset) -> Result<Self> {
        let notes = Notes::of(data)?;
        let (sizes, names) =
            data.labels().map(|labels| (labels.class_sizes(), labels.names())).unwrap_or_default();
        let class = |(class, nodes): (usize, _)| Class {
            name: names.get(class).cloned().unwrap_or(class.to_string()),
            nodes,
        };
        let node_type = |nodes: &nhop_graph::NodeType| NodeType {
            name: nodes.name().into(),
            nodes: nodes.range().len(),
            features: nodes.features().map_or(0, |table| table.width()),
            storage: nodes.features().map(|table| table.storage()),
        };
        Ok(Self {
            summary: Summary::of(data),
            statistics: data.graph().statistics()?.clone(),
            class_sizes: sizes.into_iter().enumerate().map(class).collect(),
            node_types: data.node_types().iter().map(node_type).collect(),
            relations: data.graph().relation_count(),
            relation_names: data.graph().relation_names().into(),
            columns: notes
                .columns()
                .into_iter()
                .map(|(name, guess)| Column { name, guess })
                .collect(),
            remarks: notes.remarks().into(),
            column_lines: notes.column_lines().into_iter().chain(notes.inferred_schema()).collect(),
            database: notes.database(),
        })
    }

    pub fn print(&self, json: bool) -> Result<()> {
        if json { output::print(serde_json::to_string(self)?) } else { output::print(self) }
    }
}

/// The first few of `items`. They are users' text, which must not steer a terminal.
fn some(items: impl IntoIterator<Item: Display>) -> String {
    let mut items = items.into_iter();
    let shown = Vec::from_iter(
        items.by_ref().take(SHOWN).map(|item| item.to_string().replace(char::is_control, " ")),
    );
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Statistics {
            degree_histogram,
            max_degree,
            isolated_nodes,
            duplicate_edges,
            self_loops,
            ..
        } = &self.statistics;
        let bin = |(bin, nodes): (usize, &usize)| match bin {
            0 | 1 => format!("{bin}: {nodes}"),
            _ => format!("{}-{}: {nodes}", 1u128 << (bin - 1).min(64), (1u128 << bin.min(64)) - 1),
        };
        let bins = Vec::from_iter(
            degree_histogram.iter().enumerate().filter(|(_, nodes)| **nodes > 0).map(bin),
        );
        let mean = self.summary.edges as f64 / self.summary.nodes.max(1) as f64;
        write!(
            f,
            "{}\nin-degree: mean {mean:.1}, largest {max_degree}; nodes of degree {}",
            self.summary,
            bins.join(", ")
        )?;
        write!(
            f,
            "\n{isolated_nodes} isolated nodes, {duplicate_edges} duplicate edges, {self_loops} self loops"
        )?;
        for NodeType { name, nodes, features, storage } in &self.node_types {
            let features = storage
                .map_or("no features".into(), |storage| format!("{features} features, {storage}"));
            if self.node_types.len() > 1 || storage.is_some_and(|storage| storage != Storage::F32) {
                write!(f, "\ntype {}: {nodes} nodes, {features}", some([name]))?;
            }
        }
        if !self.relation_names.is_empty() {
            write!(f, "\n{} relations: {}", self.relations, some(&self.relation_names))?;
        }
        if !self.class_sizes.is_empty() {
            let mut classes = Vec::from_iter(&self.class_sizes);
            classes.sort_by_key(|class| std::cmp::Reverse(class.nodes));
            write!(
                f,
                "\nclasses: {}",
                some(classes.iter().map(|class| format!("{} {}", class.name, class.nodes)))
            )?;
        }
        self.remarks.iter().chain(&self.column_lines).try_for_each(|line| write!(f, "\n{line}"))
    }
}

pub fn run(args: &Args, json: bool) -> Result<()> {
    let data = Source::required(args.data.as_deref(), &args.flags)?.load()?;
    if args.verify {
        during("verifying", || data.verify().and_then(|()| data.graph().validate()))?;
        tell(match data.has_checksums() {
            true => "verified: every file has its checksum",
            false => {
                "there are no checksums, so only the graph's structure was checked; `nhop import` adds them"
            }
        });
    }
    Report::of(&data)?.print(json)
}
