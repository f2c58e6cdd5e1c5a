//! What to import, and how.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use nhop_graph::{LabelKind, Storage};
use serde::{Deserialize, Serialize};

use crate::sheet::{Reading, Role};
use crate::tables::{Encoding, split_name};
use crate::{FormatError, Notes, Result};

/// Which nodes train, validate and test. Parsed from `0.6,0.2,0.2` or a name.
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
        if !text.contains(',') && text.parse::<f64>().is_err() {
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

/// Defines [`Import`] with a private field and a method for each setting.
macro_rules! settings {
    ($($(#[$doc:meta])* $name:ident: $type:ty = |$value:ident: $given:ty| $stored:expr;)*) => {
        /// Reads a data set from tables, or from any layout that nhop knows, its own included.
        ///
        /// It serialises to an object whose keys are the flags of `nhop import`.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case", default)]
        #[must_use]
        pub struct Import {
            pub(crate) source: Option<PathBuf>,
            $(pub(crate) $name: $type,)*
            /// The encoders of an earlier import, to use in place of fitting new ones.
            #[serde(skip)]
            pub(crate) encoding: Option<Encoding>,
            #[serde(skip)]
            pub(crate) scratch: Option<PathBuf>,
            #[serde(skip)]
            pub(crate) splits_as_first_release: bool,
            #[serde(skip)]
            pub(crate) fits_on_all_rows: bool,
            /// What `reverse_relations` is, for a graph that has relations, unless it is set.
            pub(crate) prefers_reverse: bool,
        }

        impl Import {
            $($(#[$doc])*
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
    /// Takes ids, features and perhaps labels from a table in these parts.
    nodes: Vec<PathBuf> = |parts: impl IntoIterator<Item: Into<PathBuf>>| all(parts);
    /// Takes labels from a table that is joined by id, or from an array.
    labels: Vec<PathBuf> = |parts: impl IntoIterator<Item: Into<PathBuf>>| all(parts);
    /// Takes features from a table or JSON file that is joined by id, or from a matrix.
    features: Vec<PathBuf> = |parts: impl IntoIterator<Item: Into<PathBuf>>| all(parts);
    /// Names the column of sources. Columns go by name, or by number from 1.
    src: Option<String> = |column: &str| Some(column.into());
    /// Names the column of destinations.
    dst: Option<String> = |column: &str| Some(column.into());
    /// Names the column, or the edge feature, that holds the weights.
    weight: Option<String> = |column: &str| Some(column.into());
    /// Names the column of ids.
    id: Option<String> = |column: &str| Some(column.into());
    /// Names the column of labels, or several that hold numbers.
    label: Vec<String> = |columns: impl IntoIterator<Item: Into<String>>| all(columns);
    /// Says what the labels are, in place of a guess.
    label_kind: Option<LabelKind> = |kind: LabelKind| Some(kind);
    /// Names the column that puts each node in `train`, `valid` or `test`.
    split_column: Option<String> = |column: &str| Some(column.into());
    /// Makes features of these columns alone.
    columns: Vec<String> = |columns: impl IntoIterator<Item: Into<String>>| all(columns);
    /// Makes no features of these columns.
    ignore: Vec<String> = |columns: impl IntoIterator<Item: Into<String>>| all(columns);
    /// Takes the values in these columns for categories, whatever they look like.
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
    /// Sets the separator of text tables, an ASCII character. A space is any run of blanks.
    separator: Option<char> = |separator: char| Some(separator);
    /// Says which tables have a header.
    header: Vec<Which> = |tables: impl IntoIterator<Item = Which>| all(tables);
    /// Says which tables have none.
    no_header: Vec<Which> = |tables: impl IntoIterator<Item = Which>| all(tables);
    /// Adds every edge's reverse and merges repeated edges.
    undirected: bool = |undirected: bool| undirected;
    /// Chooses the split. By default it is the source's only one, or else 60/20/20.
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

    /// Reads as the import that left `notes` did: with its encoders, and unless others are named,
    /// with its columns of ids and types, and its additions to the graph.
    pub fn like(self, notes: &Notes) -> Self {
        let (earlier, says_headers) =
            (notes.import.clone(), !self.header.is_empty() || !self.no_header.is_empty());
        Self {
            src: self.src.or(earlier.src),
            dst: self.dst.or(earlier.dst),
            id: self.id.or(earlier.id),
            graph: self.graph.or(earlier.graph),
            relation: self.relation.or(earlier.relation),
            node_type: self.node_type.or(earlier.node_type),
            src_type: self.src_type.or(earlier.src_type),
            dst_type: self.dst_type.or(earlier.dst_type),
            reverse_relations: self.reverse_relations.or(earlier.reverse_relations),
            mean_features: self.mean_features.or(earlier.mean_features),
            feature_type: self.feature_type.or(earlier.feature_type),
            undirected: self.undirected || earlier.undirected,
            adjacency: self.adjacency || earlier.adjacency,
            separator: self.separator.or(earlier.separator),
            header: if says_headers { self.header } else { earlier.header },
            no_header: if says_headers { self.no_header } else { earlier.no_header },
            encoding: notes.encoding.clone(),
            ..self
        }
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
    /// published splits that it could not read.
    pub fn splitting_as_first_release(self) -> Self {
        Self { splits_as_first_release: true, ..self }
    }

    /// Fits the encoders on all rows, for data whose split is yet to be chosen. See [`Notes::rescale`].
    pub fn fitting_on_all_rows(self) -> Self {
        Self { fits_on_all_rows: true, ..self }
    }

    /// The files and folders that it names.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let tables = [&self.edges, &self.nodes, &self.labels, &self.features];
        tables.into_iter().flatten().chain(&self.source).map(|path| split_name(path).1)
    }

    /// The seed of random splits.
    pub fn seed(&self) -> u64 {
        self.split_seed
    }

    /// The same import, whatever the working directory.
    pub fn with_absolute_paths(mut self) -> Self {
        let tables = [&mut self.edges, &mut self.nodes, &mut self.labels, &mut self.features];
        for path in tables.into_iter().flatten().chain(&mut self.source) {
            let (name, file) = split_name(path);
            let mut absolute =
                std::ffi::OsString::from(name.map(|name| format!("{name}=")).unwrap_or_default());
            absolute.push(file.canonicalize().unwrap_or(file.into()));
            *path = absolute.into();
        }
        self
    }

    /// The path that messages about the whole import name.
    pub(crate) fn path(&self) -> &Path {
        self.source.as_ref().or(self.edges.first()).map_or(Path::new(""), |path| path)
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
        let usable = |separator: char| match separator {
            '\t' | ' ' | '!' | '#'..='~' | '\x01' | '\x1f' => Ok(separator as u8),
            _ => Err(FormatError::Options(format!("--separator cannot be {separator:?}"))),
        };
        Ok(Reading {
            separator: self.separator.map(usable).transpose()?,
            header: (said(Which::Only(role))?, said(Which::All)?),
            named: named.into_iter().map(String::as_str).collect(),
            ..Reading::new(role)
        })
    }
}
