//! Recognises a source's layout, and makes the data set of what its reader finds.

use std::ops::Range;
use std::path::{Path, PathBuf};

use nhop_graph::output::Staging;
use nhop_graph::{
    Dataset, Features, Graph, GraphBuilder, GraphError, Labels, NodeId, NodeType, Split, Splits,
    Texts,
};

use crate::download::{self, Progress};
use crate::error::listed;
use crate::held_out::HeldOut;
use crate::table::{Edges, Ids, Rule, Table};
use crate::{
    FormatError, Import, Notes, Result, SplitChoice, bundle, files, folder, graphbolt, ogb, tables,
    tu,
};

/// The split of labelled nodes when the source has none.
const DEFAULT_FRACTIONS: [f64; 3] = [0.6, 0.2, 0.2];
/// The split of its training nodes when it has none for validation.
const HELD_OUT: [f64; 3] = [0.8, 0.2, 0.0];

/// What a layout's reader finds.
pub(crate) struct Parts {
    pub graph: Graph,
    pub node_types: Vec<NodeType>,
    pub labels: Option<Labels>,
    /// The splits, and the place to name if they are inconsistent.
    pub splits: Option<(Splits, PathBuf)>,
    /// If the reader has made the final splits, its notes.
    pub notes: Option<Notes>,
    /// For a set of graphs, whose labels and splits are then of graphs.
    pub membership: Option<Membership>,
    pub held_out: HeldOut,
    /// The features that a layout's reader has standardised over all nodes.
    pub standardised: Range<usize>,
}

/// The graph that each node is in, the number of graphs, and their ids.
pub(crate) struct Membership {
    pub homes: Vec<u32>,
    pub count: usize,
    pub ids: Option<Texts>,
}

impl Parts {
    /// A graph with one type of node.
    pub fn new(graph: Graph, features: Option<Features>, labels: Option<Labels>) -> Result<Self> {
        let node_types = vec![NodeType::new("node", graph.node_count()).with_features(features)?];
        Ok(Self {
            graph,
            node_types,
            labels,
            splits: None,
            notes: None,
            membership: None,
            held_out: Default::default(),
            standardised: 0..0,
        })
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
            return download::resolve(source, self, &mut progress)?.read_local();
        }
        if download::is_archive(source) {
            // Files that the data set maps stay readable once they are removed.
            let temporary = std::env::temp_dir();
            let staging = Staging::new_in(&temporary).map_err(FormatError::io(&temporary))?;
            std::fs::create_dir(staging.path()).map_err(FormatError::io(&temporary))?;
            download::unpack(source, &staging.path(), &mut progress)?;
            return at(staging.path()).read_local();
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
        } else if ogb::mag240m::is_at(source) {
            self.refuse_table_settings()?;
            // As in OGB's own baselines.
            let (reverse_relations, mean_features) = (
                self.reverse_relations.or(Some(!self.undirected)),
                self.mean_features.or(Some(true)),
            );
            let import = Self { reverse_relations, mean_features, ..self.clone() };
            import.assemble(ogb::mag240m::read(&import)?)
        } else if tu::is_at(source) {
            takes_no_tables(tu::read)
        } else if tables::gatne::is_at(source) {
            takes_no_tables(tables::gatne::read)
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
        let Parts {
            graph,
            node_types,
            labels,
            splits,
            notes,
            membership,
            held_out: HeldOut { links: [valid, test], non_links, is_published, unread },
            standardised,
        } = parts;
        let mut data = Dataset::new(graph)
            .with_node_types(node_types)?
            .with_held_out_links(&valid, &test)?
            .with_non_links(&non_links[0], &non_links[1])?;
        if let Some(Membership { homes, count, ids }) = membership {
            data = data
                .with_graph_set(&homes, count, ids)
                .map_err(FormatError::content(self.path()))?;
            data = if data.features().is_none() { data.with_degree_features()? } else { data };
        }
        if let Some(labels) = labels {
            data = data.with_labels(labels)?;
        }
        let (splits, path) = splits.unwrap_or_else(|| (Splits::default(), self.path().into()));
        let mut data = data.with_splits(splits).map_err(FormatError::content(&path))?;
        let notes = match notes {
            Some(notes) => notes,
            None => {
                let mut notes = Notes::new(self);
                let splits = self.final_splits(data.labels(), data.splits().clone(), &mut notes)?;
                data = data.with_splits(splits)?;
                notes
            }
        };
        let is_published = is_published && valid.len() + test.len() > 0;
        self.complete(data, Notes { is_published, unread_split: unread, standardised, ..notes })
    }

    /// Adds to `data` what the settings ask for and it lacks.
    fn complete(&self, mut data: Dataset, mut notes: Notes) -> Result<Dataset> {
        let (graph, done) = (data.graph(), &mut notes.import);
        if self.reverse_relations == Some(false) && graph.has_reverse_relations() {
            let problem = "--reverse-relations=false cannot take them out of a data set; import its source again";
            return Err(FormatError::Options(problem.into()));
        }
        let is_usual = self.prefers_reverse && graph.relations().is_some() && !done.undirected;
        if self.reverse_relations.or(done.reverse_relations).unwrap_or(is_usual)
            && !graph.has_reverse_relations()
        {
            let graph = graph.with_reverse_relations()?;
            notes.remarks.push(format!(
                "added the reverse of each relation, as {}; where messages must only flow forward, as from the \
                 past, pass --reverse-relations=false",
                listed(&graph.relation_names()[graph.forward_relations()..]),
            ));
            (data, done.reverse_relations) = (data.with_graph(graph)?, Some(true));
        }
        let folder = self.scratch.clone().unwrap_or_else(std::env::temp_dir);
        if let Some(storage) = self.feature_type {
            data =
                data.with_storage(storage, &folder).map_err(FormatError::content(self.path()))?;
            done.feature_type = Some(storage);
        }
        if self.mean_features == Some(true) {
            (data, done.mean_features) = (data.with_mean_features(&folder)?, Some(true));
        }
        notes.attach_to(data)
    }

    /// The source's `own` splits, unless it has none or others were asked for.
    pub(crate) fn final_splits(
        &self,
        labels: Option<&Labels>,
        own: Splits,
        notes: &mut Notes,
    ) -> Result<Splits> {
        let [train, valid, test] = Split::ALL.map(|split| own.nodes(split).to_vec());
        let unsplit = train.is_empty() && valid.is_empty() && test.is_empty();
        let fractions = match (&self.split, labels) {
            (Some(SplitChoice::Fractions(fractions)), _) => *fractions,
            (None, Some(_)) if unsplit && self.no_validation => [0.8, 0.0, 0.2],
            (None, Some(_)) if unsplit => DEFAULT_FRACTIONS,
            (_, Some(labels)) if valid.is_empty() && !self.no_validation => {
                let parts = self.random_split(train, labels, HELD_OUT);
                notes.is_held_out = true;
                notes.remarks.push(
                    "there is no validation split, so a fifth of the training nodes are held out"
                        .into(),
                );
                return Ok(Splits::new(
                    parts.nodes(Split::Train).to_vec(),
                    parts.nodes(Split::Valid).to_vec(),
                    test,
                ));
            }
            _ => return Ok(own),
        };
        let labels = labels.ok_or(FormatError::NothingToSplit { path: self.path().into() })?;
        Ok(self.random_split(labels.labelled().collect(), labels, fractions))
    }

    fn random_split(&self, nodes: Vec<NodeId>, labels: &Labels, fractions: [f64; 3]) -> Splits {
        match self.splits_as_first_release {
            true => Splits::random_rounding_each_class(nodes, labels, fractions, self.split_seed),
            false => Splits::random_among(nodes, labels, fractions, self.split_seed),
        }
    }

    fn reopen(&self) -> Result<Dataset> {
        self.choose_split(self.path(), Vec::new())?;
        let mut data = Dataset::open(self.path())?;
        let mut notes = Notes::of(&data)?;
        notes.reported = Some(notes.remarks.len());
        if self.undirected && !std::mem::replace(&mut notes.import.undirected, true) {
            data = data.clone().with_graph(data.graph().undirected()?)?;
        }
        let is_unsplit = Split::ALL.iter().all(|&split| data.splits().nodes(split).is_empty());
        if self.split.is_some() || (is_unsplit && data.labels().is_some()) {
            notes.is_held_out = false;
            let splits = self.final_splits(data.labels(), Splits::default(), &mut notes)?;
            data = data.with_splits(splits)?;
        } else if self.no_validation && std::mem::take(&mut notes.is_held_out) {
            let [mut train, valid, test] =
                Split::ALL.map(|split| data.splits().nodes(split).to_vec());
            train.extend(valid);
            train.sort_unstable();
            data = data.with_splits(Splits::new(train, Vec::new(), test))?;
        }
        self.complete(data, notes)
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
        let (mut builder, relations) = (
            GraphBuilder::new(nodes, &edges[0], &edges[1]).undirected(self.undirected),
            self.relation.as_ref(),
        );
        let numbers;
        if let Some(table) = relations.map(|name| column(name, "--relation")).transpose()? {
            let number = |(edge, &value): (usize, &f32)| {
                let (what, allowed) =
                    (|| format!("the relation of edge {edge}"), "a whole number below 65535");
                let number =
                    Ids(Graph::MAX_RELATIONS).admit(value.into()).map(|number| number as u16);
                number.ok_or_else(|| GraphError::Value {
                    what: what(),
                    value: value.into(),
                    allowed,
                })
            };
            numbers = table
                .values
                .iter()
                .enumerate()
                .map(number)
                .collect::<Result<Vec<_>, _>>()
                .map_err(FormatError::content(&table.path))?;
            let names =
                (0..=numbers.iter().copied().max().unwrap_or(0)).map(|number| number.to_string());
            builder = builder.relations(&numbers, names.collect());
        }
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
