//! Recognises a layout and assembles the data set from what its reader finds.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use nhop_graph::{Dataset, Features, Graph, GraphBuilder, Labels, Split, Splits};

use crate::table::{Edges, Table};
use crate::{FormatError, graphbolt, ogb};

/// The split of labelled nodes when the source has none.
const DEFAULT_FRACTIONS: [f64; 3] = [0.6, 0.2, 0.2];

/// Which nodes train, validate and test. Parsed from `0.6,0.2,0.2` or a name.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum SplitChoice {
    /// One of the source's own splits.
    Named(String),
    /// These shares of the labelled nodes, drawn with a fixed seed, each class in proportion.
    Fractions([f64; 3]),
}

impl FromStr for SplitChoice {
    type Err = FormatError;

    fn from_str(text: &str) -> Result<Self, FormatError> {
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

/// Reads a data set in any layout that nhop knows, its own included.
#[derive(Clone, Debug)]
#[must_use]
pub struct Import {
    pub(crate) source: PathBuf,
    undirected: bool,
    split: Option<SplitChoice>,
    pub(crate) weight: Option<String>,
}

/// What a layout's reader finds.
pub(crate) struct Parts {
    pub graph: Graph,
    pub features: Option<Features>,
    pub labels: Option<Labels>,
    /// The splits, and the place to name if they are inconsistent.
    pub splits: Option<(Splits, PathBuf)>,
}

impl Import {
    /// Reads the folder `source`.
    pub fn new(source: impl Into<PathBuf>) -> Self {
        Self { source: source.into(), undirected: false, split: None, weight: None }
    }

    /// Adds every edge's reverse and merges repeated edges.
    pub fn undirected(self, undirected: bool) -> Self {
        Self { undirected, ..self }
    }

    /// Chooses the split. By default it is the source's only one, or else 60/20/20.
    pub fn split(self, split: SplitChoice) -> Self {
        Self { split: Some(split), ..self }
    }

    /// Takes edge weights from the edge feature `name`, which has one column.
    pub fn weight(self, name: &str) -> Self {
        Self { weight: Some(name.into()), ..self }
    }

    /// Reads and checks everything. A data set in nhop's own layout is only opened.
    pub fn read(&self) -> Result<Dataset, FormatError> {
        let source = &self.source;
        fs::metadata(source).map_err(FormatError::io(source))?;
        let data = if Dataset::is_at(source) {
            self.reopen()?
        } else if graphbolt::is_at(source) {
            self.assemble(graphbolt::read(self)?)?
        } else if ogb::is_at(source) {
            self.assemble(ogb::read(self)?)?
        } else {
            return Err(FormatError::UnknownLayout { path: source.clone() });
        };

        let unsplit = Split::ALL.iter().all(|&split| data.splits().nodes(split).is_empty());
        let fractions = match (&self.split, data.labels()) {
            (Some(SplitChoice::Fractions(fractions)), _) => *fractions,
            (None, Some(_)) if unsplit => DEFAULT_FRACTIONS,
            _ => return Ok(data),
        };
        let labels = data.labels().ok_or(FormatError::NothingToSplit { path: source.clone() })?;
        let splits = Splits::random(labels, fractions, 0);
        Ok(data.with_splits(splits)?)
    }

    fn assemble(&self, parts: Parts) -> Result<Dataset, FormatError> {
        let mut data = Dataset::new(parts.graph);
        if let Some(features) = parts.features {
            data = data.with_features(features)?;
        }
        if let Some(labels) = parts.labels {
            data = data.with_labels(labels)?;
        }
        match parts.splits {
            Some((splits, path)) => data.with_splits(splits).map_err(FormatError::content(&path)),
            None => Ok(data),
        }
    }

    fn reopen(&self) -> Result<Dataset, FormatError> {
        self.choose_split(&self.source, Vec::new())?;
        let data = Dataset::open(&self.source)?;
        if !self.undirected {
            return Ok(data);
        }
        let graph = data.graph();
        graph.validate()?;
        let mut destinations = Vec::with_capacity(graph.edge_count());
        for node in graph.nodes() {
            destinations.resize(graph.in_edges(node)?.end, node.get());
        }
        let sources = bytemuck::cast_slice(graph.sources());
        let mut builder = GraphBuilder::new(graph.node_count(), sources, &destinations);
        if let Some(weights) = graph.weights() {
            builder = builder.weights(weights);
        }
        let graph = builder.undirected(true).build()?;
        Ok(data.with_graph(graph)?)
    }

    /// `weights(name)` reads the edge feature of that name, if there is one.
    pub(crate) fn build_graph(
        &self,
        nodes: usize,
        edges: Edges,
        weights: impl FnOnce(&str) -> Option<Result<Table<f32>, FormatError>>,
    ) -> Result<Graph, FormatError> {
        let builder = GraphBuilder::new(nodes, &edges[0], &edges[1]).undirected(self.undirected);
        let Some(name) = &self.weight else { return Ok(builder.build()?) };
        let table = weights(name).ok_or_else(|| FormatError::NoWeights {
            path: self.source.clone(),
            name: name.clone(),
        })??;
        let table = table.with_rows(edges[0].len())?.with_columns(1)?;
        builder.weights(&table.values).build().map_err(FormatError::content(&table.path))
    }

    /// Which of the splits called `names` to read, if any.
    pub(crate) fn choose_split(
        &self,
        path: &Path,
        names: Vec<String>,
    ) -> Result<Option<usize>, FormatError> {
        let found = match &self.split {
            Some(SplitChoice::Fractions(_)) => return Ok(None),
            None if names.len() <= 1 => return Ok(names.first().map(|_| 0)),
            None => None,
            Some(SplitChoice::Named(wanted)) => names.iter().position(|name| name == wanted),
        };
        found.map(Some).ok_or(FormatError::WhichSplit { path: path.into(), names })
    }
}
