//! Recognises a source's layout, and makes the data set of what its reader finds.

use std::path::{Path, PathBuf};

use nhop_graph::{Dataset, Features, Graph, GraphBuilder, Labels, NodeType, Split, Splits};

use crate::download::{self, Progress};
use crate::table::{Edges, Table};
use crate::{FormatError, Import, Notes, Result, SplitChoice};
use crate::{bundle, files, folder, graphbolt, ogb, tables};

/// The split of labelled nodes when the source has none.
const DEFAULT_FRACTIONS: [f64; 3] = [0.6, 0.2, 0.2];

/// What a layout's reader finds.
pub(crate) struct Parts {
    pub graph: Graph,
    pub node_types: Vec<NodeType>,
    pub labels: Option<Labels>,
    /// The splits, and the place to name if they are inconsistent.
    pub splits: Option<(Splits, PathBuf)>,
    /// Unless the reader has nothing to add to the settings.
    pub notes: Option<Notes>,
}

impl Parts {
    /// A graph with one type of node.
    pub fn new(graph: Graph, features: Option<Features>, labels: Option<Labels>) -> Result<Self> {
        let node_types = vec![NodeType::new("node", graph.node_count()).with_features(features)?];
        Ok(Self { graph, node_types, labels, splits: None, notes: None })
    }
}

impl Import {
    /// Reads and checks everything. A data set in nhop's own layout is only opened.
    pub fn read(&self) -> Result<Dataset> {
        self.read_with(|_| {})
    }

    /// As [`read`](Self::read), telling `progress` how a download goes.
    pub fn read_with(&self, mut progress: impl FnMut(Progress)) -> Result<Dataset> {
        let at = |source: PathBuf| Self { source: Some(source), ..self.clone() };
        let source = match (&self.source, self.edges.is_empty()) {
            (Some(source), true) => source,
            (None, false) => return self.assemble(tables::read(self)?),
            _ => return Err(FormatError::Options("give either a source or --edges".into())),
        };
        if !source.exists() {
            let public = download::find(source)?;
            return public.adjust(at(public.fetch(&mut progress)?)).read_local();
        }
        if download::is_archive(source) {
            // Files that the data set maps stay readable once they are removed.
            let folder = tempfile::tempdir().map_err(FormatError::io(source))?;
            download::unpack(source, folder.path(), &mut progress)?;
            return at(folder.path().into()).read_local();
        }
        self.read_local()
    }

    fn read_local(&self) -> Result<Dataset> {
        let source = self.path();
        let takes_no_tables = |read: fn(&Self) -> Result<Parts>| {
            self.refuse_table_settings().and_then(|()| self.assemble(read(self)?))
        };
        if Dataset::is_at(source) {
            self.refuse_table_settings().and_then(|()| self.reopen())
        } else if graphbolt::is_at(source) {
            takes_no_tables(graphbolt::read)
        } else if ogb::is_at(source) {
            takes_no_tables(ogb::read)
        } else if bundle::is_at(source) {
            takes_no_tables(bundle::read)
        } else if !source.is_dir() {
            self.assemble(tables::read(&self.clone().edges([source]))?)
        } else if let [only] = &files::data_entries(source)?[..] {
            Self { source: Some(only.clone()), ..self.clone() }.read_local()
        } else {
            self.assemble(tables::read(&folder::tables_in(self)?)?)
        }
    }

    fn refuse_table_settings(&self) -> Result<()> {
        let given = [
            ("--nodes", !self.nodes.is_empty()),
            ("--labels", !self.labels.is_empty()),
            ("--features", !self.features.is_empty()),
            ("--label", !self.label.is_empty()),
            ("--label-kind", self.label_kind.is_some()),
            ("--split-column", self.split_column.is_some()),
            ("--columns", !self.columns.is_empty()),
            ("--ignore", !self.ignore.is_empty()),
            ("--categorical", !self.categorical.is_empty()),
            ("--list", !self.list.is_empty()),
        ];
        given.iter().find(|(_, given)| *given).map_or(Ok(()), |(flag, _)| {
            let source = self.path().display();
            Err(FormatError::Options(format!("{flag} is for tables, which {source} does not hold")))
        })
    }

    fn assemble(&self, parts: Parts) -> Result<Dataset> {
        let Parts { graph, node_types, labels, splits, notes } = parts;
        let mut data = Dataset::new(graph).with_node_types(node_types)?;
        if let Some(labels) = labels {
            data = data.with_labels(labels)?;
        }
        let (splits, path) = splits.unwrap_or_else(|| (Splits::default(), self.path().into()));
        let splits = self.final_splits(data.labels(), splits)?;
        let data = data.with_splits(splits).map_err(FormatError::content(&path))?;
        notes.unwrap_or_else(|| Notes::new(self)).attach_to(data)
    }

    /// The source's `own` splits, unless it has none or others were asked for.
    pub(crate) fn final_splits(&self, labels: Option<&Labels>, own: Splits) -> Result<Splits> {
        let unsplit = Split::ALL.iter().all(|&split| own.nodes(split).is_empty());
        let fractions = match (&self.split, labels) {
            (Some(SplitChoice::Fractions(fractions)), _) => *fractions,
            (None, Some(_)) if unsplit => DEFAULT_FRACTIONS,
            _ => return Ok(own),
        };
        let labels = labels.ok_or(FormatError::NothingToSplit { path: self.path().into() })?;
        Ok(Splits::random(labels, fractions, self.split_seed))
    }

    fn reopen(&self) -> Result<Dataset> {
        self.choose_split(self.path(), Vec::new())?;
        let mut data = Dataset::open(self.path())?;
        if self.undirected && !Notes::of(&data)?.import.undirected {
            let (graph, mut notes) = (data.graph().undirected()?, Notes::of(&data)?);
            notes.import.undirected = true;
            data = notes.attach_to(data.with_graph(graph)?)?;
        }
        let splits = self.final_splits(data.labels(), data.splits().clone())?;
        let is_same = |split| **splits.nodes(split) == **data.splits().nodes(split);
        Ok(if Split::ALL.into_iter().all(is_same) { data } else { data.with_splits(splits)? })
    }

    /// `feature(name)` reads the edge feature of that name, if there is one.
    pub(crate) fn build_graph(
        &self,
        nodes: usize,
        edges: Edges,
        mut feature: impl FnMut(&str) -> Option<Result<Table<f32>>>,
    ) -> Result<Graph> {
        let mut column = |name: &String, flag| {
            let (path, name) = (self.path().into(), name.clone());
            let table = feature(&name).ok_or(FormatError::NoEdgeFeature { path, name, flag })??;
            table.with_rows(edges[0].len())?.with_columns(1)
        };
        let builder = GraphBuilder::new(nodes, &edges[0], &edges[1]).undirected(self.undirected);
        match self.weight.as_ref().map(|name| column(name, "--weight")).transpose()? {
            Some(table) => {
                builder.weights(&table.values).build().map_err(FormatError::content(&table.path))
            }
            None => Ok(builder.build()?),
        }
    }

    /// Which of the splits called `names` to read, if any.
    pub(crate) fn choose_split(&self, path: &Path, names: Vec<String>) -> Result<Option<usize>> {
        let found = match &self.split {
            Some(SplitChoice::Fractions(_)) => return Ok(None),
            None if names.len() <= 1 => return Ok(names.first().map(|_| 0)),
            None => None,
            Some(SplitChoice::Named(wanted)) => names.iter().position(|name| name == wanted),
        };
        found.map(Some).ok_or(FormatError::WhichSplit { path: path.into(), names })
    }
}
