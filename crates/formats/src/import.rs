//! What to import, and how.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nhop_graph::{LabelKind, NodeType, Storage};
use serde::{Deserialize, Deserializer, Serialize};

use crate::base::Base;
use crate::container::files::{split_name, with_name};
use crate::container::sheet::{DOUBLE_COLON, Reading, Role};
use crate::encoder::{Codes, Encoder, Encoding};
use crate::headings::Headings;
use crate::schema::Schema;
use crate::{FormatError, Result};

/// Which nodes train, validate and test. Parsed from `0.6,0.2,0.2`, a name or a number.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
#[non_exhaustive]
pub enum SplitChoice {
    /// One of the source's own splits, or a table's column.
    Named(String),
    /// These shares of the labelled nodes, drawn at random, each class in proportion.
    Fractions([f64; 3]),
}

impl FromStr for SplitChoice {
    type Err = FormatError;

    fn from_str(text: &str) -> Result<Self> {
        if !text.contains(',') && (text.parse::<f64>().is_err() || text.parse::<u32>().is_ok()) {
            return Ok(Self::Named(text.into()));
        }
        let shares: Option<Vec<f64>> =
            text.split(',').map(|part| part.trim().parse().ok()).collect();
        (shares.and_then(|shares| <[f64; 3]>::try_from(shares).ok()))
            .filter(|shares| shares.iter().all(|&share| share >= 0.0))
            .filter(|shares| shares.iter().sum::<f64>() <= 1.0 + 1e-9)
            .map(Self::Fractions)
            .ok_or_else(|| FormatError::BadFractions(text.into()))
    }
}

impl fmt::Display for SplitChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => f.write_str(name),
            Self::Fractions([train, valid, test]) => write!(f, "{train},{valid},{test}"),
        }
    }
}

impl TryFrom<String> for SplitChoice {
    type Error = FormatError;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<SplitChoice> for String {
    fn from(choice: SplitChoice) -> Self {
        choice.to_string()
    }
}

/// The tables that a statement about headers is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Which {
    /// Every table in whose first row no flag names a column.
    All,
    /// One table.
    #[serde(untagged)]
    Only(Role),
}

/// What one reading has to tell the user. The copies of an import that its stages make share it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Remarks(Arc<Mutex<Vec<String>>>, Arc<Mutex<Headings>>);

impl Remarks {
    /// What it has found the columns to be called.
    pub fn headings(&self) -> MutexGuard<'_, Headings> {
        self.1.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn all(&self) -> MutexGuard<'_, Vec<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Remarks are no setting, so they make no difference between imports.
impl PartialEq for Remarks {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// A list of columns, which release 0.1.0 stored as one or none.
fn one_or_many<'de, D: Deserializer<'de>>(stored: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Columns {
        One(Option<String>),
        Many(Vec<String>),
    }
    Ok(match Columns::deserialize(stored)? {
        Columns::One(column) => column.into_iter().collect(),
        Columns::Many(columns) => columns,
    })
}

/// Defines [`Import`] with a private field and a method for each setting.
macro_rules! settings {
    ($($(#[doc = $doc:literal])* $(#[serde $stored_as:tt])? $name:ident: $type:ty = |$value:ident: $given:ty| $stored:expr;)*) => {
        /// Reads a data set from tables, or from any layout that nhop knows, its own included.
        ///
        /// It serialises to an object whose keys are the flags of `nhop import`.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case", default)]
        #[must_use]
        pub struct Import {
            pub(crate) source: Option<PathBuf>,
            $($(#[serde $stored_as])? pub(crate) $name: $type,)*
            /// The encoders of an earlier import, to use in place of fitting new ones.
            #[serde(skip)]
            pub(crate) fitted: Option<Encoding>,
            #[serde(skip)]
            pub(crate) fitted_codes: Codes,
            #[serde(skip)]
            pub(crate) fitted_schema: Option<Schema>,
            #[serde(skip)]
            pub(crate) base: Option<Base>,
            /// For a table of edges, each column of features with its encoder.
            #[serde(skip)]
            pub(crate) edge_encoders: Vec<(String, Encoder)>,
            /// It repeats an earlier import, from which some of its settings come.
            #[serde(skip)]
            pub(crate) is_repeat: bool,
            /// The files of held-out links are those of a published layout.
            #[serde(skip)]
            pub(crate) is_published: bool,
            /// A layout has said that the table of nodes may hold the labels.
            #[serde(skip)]
            pub(crate) finds_label: bool,
            /// The arrays that a layout has for training, validation and test nodes.
            #[serde(skip)]
            pub(crate) split_files: [Option<PathBuf>; 3],
            #[serde(skip)]
            pub(crate) remarks: Remarks,
            #[serde(skip)]
            pub(crate) scratch: Option<PathBuf>,
            #[serde(skip)]
            pub(crate) as_first_release: bool,
            #[serde(skip)]
            pub(crate) fits_on_all_rows: bool,
            /// What `reverse_relations` is, for a graph that has relations, unless it is set.
            pub(crate) prefers_reverse: bool,
        }

        impl Import {
            $($(#[doc = $doc])*
            pub fn $name(self, $value: $given) -> Self {
                Self { $name: $stored, ..self }
            })*
        }
    };
}

fn all<T: Into<U>, U>(items: impl IntoIterator<Item = T>) -> Vec<U> {
    items.into_iter().map(Into::into).collect()
}

settings! {
    /// Takes the edges from a table in these parts, or from a matrix.
    edges: Vec<PathBuf> = |parts: impl IntoIterator<Item: Into<PathBuf>>| all(parts);
    /// Takes the links that validate from files like those of the edges.
    valid_edges: Vec<PathBuf> = |parts: impl IntoIterator<Item: Into<PathBuf>>| all(parts);
    /// Takes the links that test from files like those of the edges.
    test_edges: Vec<PathBuf> = |parts: impl IntoIterator<Item: Into<PathBuf>>| all(parts);
    /// Takes ids, features and perhaps labels from a table in these parts.
    nodes: Vec<PathBuf> = |parts: impl IntoIterator<Item: Into<PathBuf>>| all(parts);
    /// Takes labels from a table that is joined by id, or from an array.
    labels: Vec<PathBuf> = |parts: impl IntoIterator<Item: Into<PathBuf>>| all(parts);
    /// Takes features from a table or JSON file that is joined by id, or from a matrix.
    features: Vec<PathBuf> = |parts: impl IntoIterator<Item: Into<PathBuf>>| all(parts);
    /// Names the column of sources. Columns go by name, or by number from 1.
    #[serde(deserialize_with = "one_or_many")]
    src: Vec<String> = |column: &str| vec![column.into()];
    /// Names the column of destinations.
    #[serde(deserialize_with = "one_or_many")]
    dst: Vec<String> = |column: &str| vec![column.into()];
    /// Names the column, or the edge feature, that holds the weights.
    weight: Option<String> = |column: &str| Some(column.into());
    /// Names the edges' columns, or arrays, that are their features. With `none`, not even a layout's own are read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    edge_features: Vec<String> = |columns: impl IntoIterator<Item: Into<String>>| all(columns);
    /// Names the columns that say when an edge, a node or an example came to be.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    time: Vec<String> = |columns: impl IntoIterator<Item: Into<String>>| all(columns);
    /// Names the edges' column of labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    edge_label: Option<String> = |column: &str| Some(column.into());
    /// Takes a database's keys and times from this file.
    #[serde(skip_serializing_if = "Option::is_none")]
    schema: Option<PathBuf> = |file: &Path| Some(file.into());
    /// Takes examples from the tables that train, validate and test; or train and test; or from one, by time.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    examples: Vec<PathBuf> = |tables: impl IntoIterator<Item: Into<PathBuf>>| all(tables);
    /// Names the table, or the type of node, that the examples or labels are of.
    #[serde(skip_serializing_if = "Option::is_none")]
    entity: Option<String> = |table: &str| Some(table.into());
    /// Hides all that is after this date or number from every example.
    #[serde(skip_serializing_if = "Option::is_none")]
    until: Option<String> = |time: &str| Some(time.into());
    /// Names the column of ids. With `none`, the rows are the nodes 0, 1, 2 and so on.
    id: Option<String> = |column: &str| Some(column.into());
    /// Names the column of labels, or several that hold numbers.
    label: Vec<String> = |columns: impl IntoIterator<Item: Into<String>>| all(columns);
    /// Names the labels that mean that there is none, such as `unknown` or `-1`.
    missing_label: Vec<String> = |labels: impl IntoIterator<Item: Into<String>>| all(labels);
    /// Says what the labels are, in place of a guess.
    label_kind: Option<LabelKind> = |kind: LabelKind| Some(kind);
    /// Names the column that puts each node in `train`, `valid` or `test`.
    split_column: Option<String> = |column: &str| Some(column.into());
    /// Makes features of these columns alone.
    columns: Vec<String> = |columns: impl IntoIterator<Item: Into<String>>| all(columns);
    /// Makes no features of these columns.
    ignore: Vec<String> = |columns: impl IntoIterator<Item: Into<String>>| all(columns);
    /// Takes the values in these columns for categories, whatever they look like. An array's go by number, or `all`.
    categorical: Vec<String> = |columns: impl IntoIterator<Item: Into<String>>| all(columns);
    /// Takes the values in these columns for lists.
    list: Vec<String> = |columns: impl IntoIterator<Item: Into<String>>| all(columns);
    /// Names the column, or the edge feature, that holds the edges' relations.
    relation: Option<String> = |column: &str| Some(column.into());
    /// Names the column of the nodes' types. A part of a table can also be given as `TYPE=FILE`.
    node_type: Option<String> = |column: &str| Some(column.into());
    /// Names the column of the sources' types. Edges can also be given as `TYPE:RELATION:TYPE=FILE`.
    src_type: Option<String> = |column: &str| Some(column.into());
    /// Names the column of the destinations' types.
    dst_type: Option<String> = |column: &str| Some(column.into());
    /// Names the column that says which graph of a set an edge, a node or a label is of.
    graph: Option<String> = |column: &str| Some(column.into());
    /// Names the column that puts each edge in `train`, `valid` or `test`, for predicting links.
    edge_split_column: Option<String> = |column: &str| Some(column.into());
    /// Adds each relation's reverse as a new one.
    reverse_relations: Option<bool> = |reverse: bool| Some(reverse);
    /// Gives each type without features the mean of its neighbours'. MAG240M does by default.
    mean_features: Option<bool> = |mean: bool| Some(mean);
    /// Sets the precision in which dense features are kept.
    feature_type: Option<Storage> = |storage: Storage| Some(storage);
    /// Holds out no fifth of the training nodes where the source has no validation split.
    no_validation: bool = |no_validation: bool| no_validation;
    /// Reads each row of edges as a source followed by all its destinations.
    adjacency: bool = |adjacency: bool| adjacency;
    /// Makes the two ends of the edges two types of node, whose ids may be the same.
    bipartite: bool = |bipartite: bool| bipartite;
    /// Chooses the sheets of workbooks, each as `NAME` or, for one table, as `nodes=NAME`.
    sheet: Vec<String> = |sheets: impl IntoIterator<Item: Into<String>>| all(sheets);
    /// Names the encoding of text that is neither UTF-8 nor marked, such as `windows-1252`.
    encoding: Option<String> = |name: &str| Some(name.into());
    /// Gives the format of dates that could be read in several ways, such as `%d/%m/%Y`.
    date_format: Option<String> = |format: &str| Some(format.into());
    /// Says whether a point or a comma marks decimals, in numbers that could be read either way.
    decimal: Option<char> = |mark: char| Some(mark);
    /// Sets the separator of text tables, an ASCII character. A space is any run of blanks.
    separator: Option<String> = |separator: char| Some(separator.into());
    /// Says which tables have a header.
    header: Vec<Which> = |tables: impl IntoIterator<Item = Which>| all(tables);
    /// Says which tables have none.
    no_header: Vec<Which> = |tables: impl IntoIterator<Item = Which>| all(tables);
    /// Adds every edge's reverse and merges repeated edges.
    undirected: bool = |undirected: bool| undirected;
    /// Chooses the split. By default it is the source's first, or else 60/20/20.
    split: Option<SplitChoice> = |split: SplitChoice| Some(split);
    /// Sets the seed of a random split.
    split_seed: u64 = |seed: u64| seed;
}

impl Import {
    /// Reads `source`: a folder, a file, an archive, or the name of a public data set.
    pub fn new(source: impl Into<PathBuf>) -> Self {
        Self { source: Some(source.into()), ..Self::default() }
    }

    /// Reads tables, starting with the `edges`.
    pub fn tables(edges: impl IntoIterator<Item: Into<PathBuf>>) -> Self {
        Self::default().edges(edges)
    }

    /// Names the columns of sources and destinations in one table of edges, which goes by its file or its relation.
    pub fn ends_of(mut self, table: &str, source: &str, destination: &str) -> Self {
        self.src.push(format!("{table}={source}"));
        self.dst.push(format!("{table}={destination}"));
        self
    }

    /// Sets the separator of text tables to `::`.
    pub fn separated_by_double_colons(self) -> Self {
        Self { separator: Some("::".into()), ..self }
    }

    /// Adds reverse relations if the graph has relations, is directed, and nothing else is said.
    pub fn prefer_reverse_relations(self) -> Self {
        Self { prefers_reverse: true, ..self }
    }

    /// Sets the folder for large tables while they are made. The default is the temporary one.
    pub fn scratch(self, folder: &Path) -> Self {
        Self { scratch: Some(folder.into()), ..self }
    }

    /// Splits as release 0.1.0 did, for a run that it stored: rounding each class alone, and passing over the
    /// splits that it could not read. One-hot labels and the codes of atoms stay as they were then, too.
    pub fn splitting_as_first_release(self) -> Self {
        Self { as_first_release: true, ..self }
    }

    /// Fits the encoders on all rows, for data whose split is yet to be chosen. See [`Notes::rescale`](crate::Notes::rescale).
    pub fn fitting_on_all_rows(self) -> Self {
        Self { fits_on_all_rows: true, ..self }
    }

    /// The files and folders that it names.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let tables = [
            &self.edges,
            &self.valid_edges,
            &self.test_edges,
            &self.nodes,
            &self.labels,
            &self.features,
        ];
        let others = self.examples.iter().chain(&self.schema).chain(&self.source);
        tables.into_iter().flatten().chain(others).map(|path| split_name(path).1)
    }

    /// The seed of random splits.
    pub fn seed(&self) -> u64 {
        self.split_seed
    }

    /// The same import, whatever the working directory.
    pub fn with_absolute_paths(self) -> Self {
        self.with_paths(|path| path.canonicalize().unwrap_or(path.into()))
    }

    /// The same import, with each of its [`paths`](Self::paths) where `place` puts it.
    pub fn with_paths(mut self, place: impl Fn(&Path) -> PathBuf) -> Self {
        for path in self.examples.iter_mut().chain(&mut self.schema).chain(&mut self.source) {
            *path = place(path);
        }
        for path in self.tables_mut().into_iter().flatten() {
            let (name, file) = split_name(path);
            *path = with_name(name, &place(file));
        }
        self
    }

    /// The nodes of the type `name` that this import adds to, if it adds to any.
    pub(crate) fn stored_nodes(&self, name: &str) -> Option<&NodeType> {
        self.base.as_ref()?.data.node_types().iter().find(|nodes| nodes.name() == name)
    }

    /// Whether a table may lack the column `name`, which a flag names.
    pub(crate) fn may_lack(&self, name: &String) -> bool {
        self.base.as_ref().is_some_and(|base| base.optional_columns.contains(name))
    }

    /// The files that it names for each role.
    pub(crate) fn tables_mut(&mut self) -> [&mut Vec<PathBuf>; 6] {
        [
            &mut self.edges,
            &mut self.valid_edges,
            &mut self.test_edges,
            &mut self.nodes,
            &mut self.labels,
            &mut self.features,
        ]
    }

    /// The edges' columns or arrays that are to be their features.
    pub(crate) fn named_edge_features(&self) -> &[String] {
        if self.edge_features == ["none"] { &[] } else { &self.edge_features }
    }

    /// Tells the user `remark`, once.
    pub(crate) fn remark(&self, remark: impl Into<String>) {
        let (mut all, remark) = (self.remarks.all(), remark.into());
        if !all.contains(&remark) {
            all.push(remark);
        }
    }

    /// The path that messages about the whole import name.
    pub(crate) fn path(&self) -> &Path {
        self.source
            .as_deref()
            .or(self.edges.first().map(|path| split_name(path).1))
            .or(self.paths().next())
            .unwrap_or(Path::new(""))
    }

    /// How to read the table for `role`, in which `named` columns are expected.
    pub(crate) fn reading<'a>(
        &self,
        role: Role,
        named: impl IntoIterator<Item = &'a String>,
    ) -> Result<Reading<'a>> {
        let said = |which| match (self.header.contains(&which), self.no_header.contains(&which)) {
            (true, true) => Err(FormatError::Options("--header contradicts --no-header".into())),
            (has, lacks) => Ok((has || lacks).then_some(has)),
        };
        let usable = |separator: &str| match separator.as_bytes() {
            b"::" => Ok(DOUBLE_COLON),
            &[byte @ (b'\t' | b' ' | b'!' | b'#'..=b'~' | 0x01 | 0x1f)] => Ok(byte),
            _ => Err(FormatError::Options(format!("--separator cannot be {separator:?}"))),
        };
        let encoding = |name: &String| {
            // Python's spellings have marks where the web's have none.
            let spellings = [
                name.clone(),
                name.replace('_', "-"),
                name.replace(['-', '_'], ""),
                name.to_lowercase().replace("-sig", "").replace("cp932", "shift_jis"),
            ];
            let found = spellings
                .iter()
                .find_map(|name| encoding_rs::Encoding::for_label_no_replacement(name.as_bytes()));
            found.ok_or_else(|| FormatError::Options(format!("--encoding does not know {name:?}; give a name such as windows-1252, shift_jis or gbk")))
        };
        Ok(Reading {
            separator: self.separator.as_deref().map(usable).transpose()?,
            encoding: self.encoding.as_ref().map(encoding).transpose()?,
            sheets: self.sheet.clone(),
            date_format: self.date_format.clone(),
            header: (said(Which::Only(role))?, said(Which::All)?),
            named: named.into_iter().map(String::as_str).collect(),
            ..Reading::new(role)
        })
    }
}
