//! The flags that say how DATA is read, shared by every command that takes it.

use std::path::PathBuf;

use anyhow::Result;
use nhop_formats::{FormatError, SplitChoice};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::settings::entries;

/// Serialises to the keys of [`nhop_formats::Import`].
#[derive(Clone, clap::Args, Default, Serialize)]
#[serde(rename_all = "kebab-case")]
#[command(next_help_heading = "Data (a column goes by its name, or its number from 1)")]
pub struct DataFlags {
    /// Your edges: a table, an adjacency list, a matrix or a graph file
    #[arg(long, value_name = "FILE", num_args = 1..)]
    edges: Vec<PathBuf>,
    /// Your nodes: a table of ids, features and perhaps labels
    #[arg(long, value_name = "FILE", num_args = 1..)]
    nodes: Vec<PathBuf>,
    /// The links that validate, in files like those of --edges
    #[arg(long, value_name = "FILE", num_args = 1..)]
    valid_edges: Vec<PathBuf>,
    /// The links that test, in files like those of --edges
    #[arg(long, value_name = "FILE", num_args = 1..)]
    test_edges: Vec<PathBuf>,
    /// Labels in a file of their own: a table that is joined by id, or a .npy file
    #[arg(long, visible_alias = "label-file", value_name = "FILE", num_args = 1..)]
    labels: Vec<PathBuf>,
    /// Features in a file of their own: a table or JSON joined by id, a matrix, or what `nhop embed` wrote
    #[arg(long, visible_alias = "feature-file", value_name = "FILE", num_args = 1..)]
    features: Vec<PathBuf>,
    /// The column to predict, or several of numbers
    #[arg(long, value_name = "COLUMN", value_delimiter = ',', allow_negative_numbers = true)]
    label: Vec<String>,
    /// What the labels are [default: a guess, which the report shows]
    #[arg(long, value_name = "KIND", value_parser = ["class", "multi-label", "regression"])]
    label_kind: Option<String>,
    /// Labels that mean that there is none, such as `unknown` or -1
    #[arg(long, value_name = "LABELS", value_delimiter = ',', allow_hyphen_values = true)]
    missing_label: Vec<String>,
    /// The edges' sources; for one of several files, FILE=COLUMN [default: found by names and values]
    #[arg(long, value_name = "COLUMN", allow_negative_numbers = true)]
    src: Vec<String>,
    /// The edges' destinations; for one of several files, FILE=COLUMN [default: found by names and values]
    #[arg(long, value_name = "COLUMN", allow_negative_numbers = true)]
    dst: Vec<String>,
    /// The edges' weights: a column, an edge feature, or `data` for a matrix's entries
    #[arg(long, value_name = "COLUMN", allow_negative_numbers = true)]
    weight: Option<String>,
    /// The edges' features: columns, or a layout's arrays; `none` reads not even TU's and OGB's own
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    edge_features: Vec<String>,
    /// The column that says when each edge, node or example came to be: dates or numbers
    #[arg(long, value_name = "COLUMN", value_delimiter = ',', allow_negative_numbers = true)]
    time: Vec<String>,
    /// The edges' column to predict, for --task edge
    #[arg(long, value_name = "COLUMN", allow_negative_numbers = true)]
    edge_label: Option<String>,
    /// A database's keys and times [default: its own, or found by names and values]
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,
    /// Tables of an id, a time and a label; one alone is split by time. To predict, one table of the rows to score
    #[arg(long, value_name = "TRAIN,VALID,TEST", value_delimiter = ',', num_args = 1..)]
    pub examples: Vec<PathBuf>,
    /// The table, or the type of node, that the examples or the labels are of
    #[arg(long, value_name = "TABLE")]
    entity: Option<String>,
    /// Hide all rows after this date or number from every example
    #[arg(long, value_name = "TIME", allow_negative_numbers = true)]
    until: Option<String>,
    /// The nodes' ids, or `none` for rows in the nodes' order [default: found by names and values]
    #[arg(long, value_name = "COLUMN", allow_negative_numbers = true)]
    id: Option<String>,
    /// The only columns that are features [default: all that have no other job]
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    columns: Vec<String>,
    /// Columns that are not features
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    ignore: Vec<String>,
    /// Columns of categories, whatever they look like; an array's go by number, or `all`
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    categorical: Vec<String>,
    /// Columns of lists, whatever they look like
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    list: Vec<String>,
    /// The edges' relations: a column or an edge feature
    #[arg(long, visible_alias = "edge-type", value_name = "COLUMN", allow_negative_numbers = true)]
    pub relation: Option<String>,
    /// The column of the nodes' types. Or name each file's type: --nodes TYPE=FILE
    #[arg(long, value_name = "COLUMN")]
    node_type: Option<String>,
    /// The column of the sources' types. Or name each file's: --edges TYPE:RELATION:TYPE=FILE
    #[arg(long, value_name = "COLUMN")]
    src_type: Option<String>,
    /// The column of the destinations' types
    #[arg(long, value_name = "COLUMN")]
    dst_type: Option<String>,
    /// The column that says which graph of a set an edge, a node or a label is of
    #[arg(long, visible_alias = "graph-column", value_name = "COLUMN")]
    graph: Option<String>,
    /// The edges' column that says `train`, `valid` or `test`, for --task link
    #[arg(long, value_name = "COLUMN")]
    edge_split_column: Option<String>,
    /// Add each relation's reverse as a new one [default: to train on a graph with relations]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    reverse_relations: Option<bool>,
    /// Give each type without features the mean of its neighbours' [default: for MAG240M]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    mean_features: Option<bool>,
    /// The precision in which to keep dense features [default: f16 if they come so, else f32]
    #[arg(long, value_name = "TYPE", value_parser = ["f32", "f16", "bf16"])]
    feature_type: Option<String>,
    /// Each row of edges is a source and then all its destinations
    #[arg(long)]
    adjacency: bool,
    /// The two ends are two types of node, such as users and items, whose ids may be the same
    #[arg(long)]
    bipartite: bool,
    /// A workbook's sheet; for one table, edges=NAME or nodes=NAME [default: by its name, or the only one]
    #[arg(long, value_name = "NAME")]
    sheet: Vec<String>,
    /// The encoding of text, such as windows-1252 [default: UTF-8, or what a byte-order mark says]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// The format of dates that can be read in several ways, such as %d/%m/%Y
    #[arg(long, value_name = "FORMAT")]
    date_format: Option<String>,
    /// The mark before the decimals, in numbers such as 1,200 that can be read either way
    #[arg(long, value_name = "MARK", value_parser = [".", ","])]
    decimal: Option<String>,
    /// The separator of text tables: one character, `::`, `tab` or `space` [default: a guess]
    #[arg(long, value_name = "CHAR", value_parser = separator)]
    separator: Option<String>,
    /// The tables that have a header [default: a guess]
    #[arg(long, value_name = "TABLES", value_parser = TABLES, value_delimiter = ',', num_args = 0..=1, require_equals = true, default_missing_value = "all")]
    header: Vec<String>,
    /// The tables that have none
    #[arg(long, value_name = "TABLES", value_parser = TABLES, value_delimiter = ',', num_args = 0..=1, require_equals = true, default_missing_value = "all")]
    no_header: Vec<String>,
    /// Add every edge's reverse, and merge repeated edges
    #[arg(long)]
    pub undirected: bool,
    /// One of the source's splits, by name or number from 0, or the shares of labelled examples that train, validate and test; with times, in order of time
    #[arg(long, value_name = "NAME|0.6,0.2,0.2", value_parser = split)]
    split: Option<SplitChoice>,
    /// The column that says `train`, `valid` or `test` [default: such a column, or masks]
    #[arg(long, value_name = "COLUMN", allow_negative_numbers = true)]
    split_column: Option<String>,
    /// Hold out no fifth of the training nodes where the source has no validation split
    #[arg(long)]
    pub no_validation: bool,
    /// The seed of a random split [default: 0]
    #[arg(long, value_name = "N")]
    pub split_seed: Option<u64>,
}

const TABLES: [&str; 5] = ["all", "edges", "nodes", "labels", "features"];

fn split(text: &str) -> Result<SplitChoice, FormatError> {
    text.parse()
}

fn separator(text: &str) -> Result<String, &'static str> {
    match text {
        "tab" | "\\t" => Ok("\t".into()),
        "space" => Ok(" ".into()),
        _ if text == "::" || text.chars().count() == 1 => Ok(text.into()),
        _ => Err("not one character, `::`, `tab` or `space`"),
    }
}

impl DataFlags {
    /// The flags that were given, by name.
    pub fn given(&self) -> Result<Map<String, Value>> {
        let mut given = entries(self)?;
        let is_switch =
            |key: &str| matches!(key, "adjacency" | "bipartite" | "undirected" | "no-validation");
        given.retain(|key, value| {
            !(is_switch(key) && *value == false)
                && value.as_array().is_none_or(|list| !list.is_empty())
        });
        Ok(given)
    }

    /// The same, as they are written in a command.
    pub fn as_arguments(&self) -> Result<Vec<String>> {
        let written = |key: &str, value: &Value| match value {
            Value::Bool(true) => format!("--{key}"),
            Value::String(text) => format!("--{key}={text}"),
            other => format!("--{key}={other}"),
        };
        let each = |(key, value): (String, Value)| match value {
            Value::Array(values) => values.iter().map(|value| written(&key, value)).collect(),
            value => vec![written(&key, &value)],
        };
        Ok(self.given()?.into_iter().flat_map(each).collect())
    }

    /// These, with the reverse of each relation unless they say otherwise.
    pub fn with_reverses(&self) -> Self {
        Self {
            reverse_relations: self.reverse_relations.or((!self.undirected).then_some(true)),
            ..self.clone()
        }
    }
}
