//! Where a command's data comes from, and reading it.

use std::path::Path;

use anyhow::{Result, bail};
use nhop_formats::{Encoders, Import, Notes, SplitChoice};
use nhop_graph::output::protect;
use nhop_graph::{Clock, Communities, Dataset, Graph, History, LinkSplit, NodeId, Split};
use nhop_train::{Config, Run, TaskKind};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Usage;
use crate::data::DataFlags;
use crate::link_choice::LinkChoice;
use crate::output::tell;
use crate::progress::{Download, during};
use crate::settings::entries;

/// From this share of labelled nodes without an in-edge, the graph looks one-directional.
const CUT_OFF_WARNING: f64 = 0.1;
/// Beyond one in so many nodes, it is as quick to encode them all.
const SMALL_PART: usize = 8;
const BUILT_IN_NODES: usize = 20_000;
const FOR_TRAINING: [&str; 9] = [
    "missing-label",
    "label",
    "labels",
    "split",
    "split-column",
    "columns",
    "ignore",
    "categorical",
    "list",
];

/// Where data comes from. It is kept with a run, which can then find the data again, and read other
/// tables in the same way.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Source {
    /// `None` for the built-in graph.
    import: Option<Import>,
    /// How the run's data was made.
    notes: Option<Notes>,
    /// What the run's settings made of its features, unless that changed no value.
    #[serde(skip_serializing_if = "Option::is_none")]
    encoders: Option<Encoders>,
    /// The shares of links that train, validate and test, if they were given.
    pub edge_split: Option<[f64; 3]>,
    pub links: LinkChoice,
    /// The times that split links which are then ranked in one graph.
    #[serde(skip)]
    times: Option<History>,
    /// Whether release 0.1.0 made the run, whose data must be split as it was then.
    is_of_first_release: bool,
    #[serde(skip)]
    is_direction_meant: bool,
    /// Whether its run needs the edges' weights, which other tables must then have too.
    #[serde(skip)]
    reads_weights: bool,
}

pub fn fractions(text: &str) -> Result<[f64; 3], &'static str> {
    match text.parse() {
        Ok(SplitChoice::Fractions(shares)) => Ok(shares),
        _ => Err("not three fractions that sum to at most 1"),
    }
}

/// Gives the warnings about how files were read into `data`, apart from those that a stored data set's import gave.
pub fn tell_warnings(data: &Dataset) -> Result<()> {
    Notes::of(data)?.news().iter().filter(|line| line.starts_with("warning")).for_each(tell);
    Ok(())
}

/// The share of the test links that the graph of `data` gives away, if any, of which it warns.
pub fn warn_of_leaks(data: &Dataset) -> Result<Option<f64>> {
    let (leaking, all) = (data.leaking_links(Split::Test)?, data.links(Split::Test).len());
    let share = (leaking > 0).then(|| leaking as f64 / all as f64);
    share.iter().for_each(|share| {
        tell(format!(
            "warning: the data's own split leaks, and is kept as it is: {leaking} of the {all} test links ({:.1} %) \
             are edges to learn from too, or have one the other way, which flatters the scores",
            100.0 * share
        ))
    });
    Ok(share)
}

/// Warns if most test links of `data` are in its graph under the name of another relation.
pub fn warn_of_twins(data: &Dataset) -> Result<()> {
    let (twins, all) = (data.links_beside_edges(Split::Test)?, data.links(Split::Test).len());
    if 2 * twins > all {
        tell(format!(
            "warning: {twins} of the {all} test links join nodes that another relation joins too; if that states the \
             same fact, it flatters the scores, so leave that relation out"
        ));
    }
    Ok(())
}

/// The nodes whose features a model of `config` reads for the outputs of `nodes`, if they are a small part of `data`.
pub fn neighborhood(
    data: &Dataset,
    config: &Config,
    nodes: &[NodeId],
) -> Result<Option<Vec<NodeId>>> {
    let (graph, hops) = (data.graph(), config.fanouts.len());
    let found = (!config.is_timed())
        .then(|| graph.neighborhood(nodes, hops, graph.node_count() / SMALL_PART));
    Ok(found.transpose()?.flatten())
}

impl Source {
    pub fn of(run: &Run) -> Result<Self> {
        let mut source =
            serde_json::from_value::<Option<Self>>(run.source().clone())?.unwrap_or_default();
        source.is_of_first_release |= run.source().get("is_of_first_release").is_none();
        source.reads_weights = run.config().weighted || run.config().weighted_messages;
        source.import = source.import.map(|import| import.with_paths(|file| run.find(file)));
        source.protect_files();
        Ok(source)
    }

    /// `path` or the tables that `flags` name, one of which there must be.
    pub fn required(path: Option<&Path>, flags: &DataFlags) -> Result<Self> {
        let source = Self::default().overridden(path, flags)?;
        match source.import {
            Some(_) => Ok(source),
            None => {
                Err(Usage("give a data set, a folder or a name, or tables with --edges".into())
                    .into())
            }
        }
    }

    /// This source, with whatever the user has given in its place. Other data takes none of its flags.
    pub fn overridden(self, path: Option<&Path>, flags: &DataFlags) -> Result<Self> {
        let mut given = flags.given()?;
        if path.is_some() && given.contains_key("edges") {
            return Err(Usage("give either DATA or --edges".into()).into());
        }
        given.extend(
            path.map(serde_json::to_value).transpose()?.map(|path| ("source".into(), path)),
        );
        let parse = |flags: Map<String, Value>| {
            serde_json::from_value::<Import>(flags.into()).map(Import::with_absolute_paths)
        };
        let (absolute, earlier) =
            (entries(parse(given.clone())?)?, self.import.as_ref().map(entries).transpose()?);
        let is_other = |stored: &Map<_, _>| {
            ["source", "edges"]
                .iter()
                .any(|&key| given.contains_key(key) && stored.get(key) != absolute.get(key))
        };
        let mut merged = match earlier.filter(|stored| !is_other(stored)) {
            Some(mut stored) => {
                // Another table of nodes need not have the columns that only training used.
                if given.contains_key("nodes") && stored.get("nodes") != absolute.get("nodes") {
                    stored.retain(|key, _| !FOR_TRAINING.contains(&key.as_str()));
                }
                stored
            }
            None if is_other(&Map::new()) => Map::new(),
            None => {
                let flag = given.keys().next();
                return flag.map_or(Ok(self), |flag| {
                    Err(Usage(format!("--{flag} needs DATA or --edges")).into())
                });
            }
        };
        let weights = self.notes.as_ref().and_then(Notes::weight_column);
        if self.reads_weights && given.contains_key("edges") {
            merged.extend(weights.map(|column| ("weight".into(), column.into())));
        }
        merged.extend(given);
        let source = Self { import: Some(parse(merged)?), ..self };
        source.protect_files();
        Ok(source)
    }

    /// Has other tables of nodes than the run's give their labels in the column that the run's did, unless a flag says where.
    pub fn with_labels_as_before(self) -> Result<Self> {
        let given = self.import.as_ref().map(entries).transpose()?.unwrap_or_default();
        let has = |key: &str| {
            given.get(key).and_then(Value::as_array).is_some_and(|list| !list.is_empty())
        };
        let earlier = self.notes.as_ref().map(|notes| notes.label_columns().to_vec());
        Ok(match earlier.filter(|_| has("nodes") && !has("label") && !has("labels")) {
            Some(columns) => {
                Self { import: self.import.map(|import| import.label(columns)), ..self }
            }
            None => self,
        })
    }

    /// The files or the name that the data came from.
    pub fn name(&self) -> String {
        let paths = self.import.iter().flat_map(Import::paths).map(|path| path.to_string_lossy());
        Some(Vec::from_iter(paths).join(", "))
            .filter(|name| !name.is_empty())
            .unwrap_or("a generated graph".into())
    }

    /// Leaves out the warning that the graph is one-directional.
    pub fn meaning_direction(self) -> Self {
        Self { is_direction_meant: true, ..self }
    }

    /// Has large tables that are being made kept in `folder`.
    pub fn working_in(self, folder: &Path) -> Self {
        Self { import: self.import.map(|import| import.scratch(folder)), ..self }
    }

    /// Has the encoders leave the choice of training rows open.
    pub fn for_folds(self) -> Self {
        Self { import: self.import.map(Import::fitting_on_all_rows), ..self }
    }

    /// How the data was made, once it has been.
    pub fn notes(&self) -> Option<&Notes> {
        self.notes.as_ref()
    }

    /// What the run's settings made of its features, if anything.
    pub fn encoders(&self) -> Option<&Encoders> {
        self.encoders.as_ref()
    }

    /// `data` with the features that a model of `config` reads. The encoders are fitted if the run `is_new`.
    pub fn encode(&mut self, data: Dataset, config: &Config, is_new: bool) -> Result<Dataset> {
        self.encode_with(data, (config, is_new), None)
    }

    /// The same for a run that has been trained. If it will read only some `nodes`, others may be left without features.
    pub fn encode_only(
        &mut self,
        data: Dataset,
        config: &Config,
        nodes: Option<&[NodeId]>,
    ) -> Result<Dataset> {
        self.encode_with(data, (config, false), nodes)
    }

    fn encode_with(
        &mut self,
        data: Dataset,
        (config, is_new): (&Config, bool),
        nodes: Option<&[NodeId]>,
    ) -> Result<Dataset> {
        if !config.node_feats || config.one_hot {
            return Ok(data);
        }
        let chosen = Encoders::default()
            .robust_scaling(config.robust_scaling && is_new)
            .date_cycles(config.date_cycles && is_new)
            .text_tokens(config.text_tokens && is_new)
            .walk_steps(config.walk_encoding)
            .sparse(config.sparse_input);
        // With folds, no rows train in all of them.
        let unsplit =
            (config.folds > 0).then(|| data.clone().with_splits(Default::default())).transpose()?;
        Ok(during("encoding the features", || {
            let encoders = self
                .encoders
                .take()
                .map_or_else(|| chosen.fit(unsplit.as_ref().unwrap_or(&data)), Ok)?;
            let data = match nodes {
                Some(nodes) => encoders.apply_to(data, nodes),
                None => encoders.apply(data),
            };
            self.encoders = Some(encoders).filter(|encoders| !encoders.is_idle());
            data
        })?)
    }

    /// As [`load`](Self::load). Unless told otherwise, messages are to flow both ways along relations.
    pub fn load_to_train(&mut self) -> Result<Dataset> {
        self.import = self.import.take().map(Import::prefer_reverse_relations);
        let Some(fractions) = self.edge_split else { return self.load() };
        // With a history, the import makes the split, so that it can fit the encoders on the past.
        let split =
            self.import.clone().map(|import| import.split(SplitChoice::Fractions(fractions)));
        if !self.import.as_ref().is_some_and(Import::has_events) {
            let data = self.load()?;
            if data.history().is_none() {
                return Ok(data);
            }
        }
        self.import = split;
        self.load()
    }

    /// `data`, which this source gave, with the examples of `task`. Links without times are predicted from the graph.
    pub fn for_task(&mut self, data: Dataset, task: TaskKind) -> Result<Dataset> {
        // Tables without any labels have their events as examples.
        let unlabelled =
            data.history().filter(|_| task == TaskKind::Node && data.labels().is_none());
        if let Some(history) = unlabelled.filter(|history| history.examples_are_events()) {
            let history = history.clone().of_nodes();
            return Ok(data.with_history(history)?);
        }
        Ok(match data.history().filter(|_| task == TaskKind::Link) {
            Some(history) if history.clock() == Clock::Order => self.without_history(data)?,
            Some(history) if self.links.is_static => {
                self.times = Some(history.clone());
                self.without_history(data)?
            }
            Some(_) => data.for_timed_links(self.edge_split)?,
            None => data,
        })
    }

    /// `data` as one graph. Its relations get the reverses that they would have had without a history.
    fn without_history(&self, data: Dataset) -> Result<Dataset> {
        let (notes, data) = (Notes::of(&data)?, data.with_history(None)?);
        let given = self.import.as_ref().map(entries).transpose()?.unwrap_or_default();
        let is_settled = given.contains_key("reverse-relations") || notes.is_undirected();
        let graph = data.graph();
        if is_settled || graph.relations().is_none() || graph.has_reverse_relations() {
            return Ok(data);
        }
        let graph = graph.with_reverse_relations()?;
        Ok(data.with_graph(graph)?)
    }

    /// Says what reading `data` found, but for a split of its events that the links' own replaces.
    pub fn tell_news(&self, data: &Dataset) -> Result<()> {
        let is_replaced =
            |line: &&String| self.links.is_static && line.starts_with("split by time");
        Notes::of(data)?.news().iter().filter(|line| !is_replaced(line)).for_each(tell);
        Ok(())
    }

    /// Leaves out the tables of examples that a run was trained on.
    pub fn without_examples(self) -> Self {
        let none: [&str; 0] = [];
        let has_some = self
            .import
            .as_ref()
            .is_some_and(|import| entries(import).is_ok_and(|all| all.contains_key("examples")));
        Self {
            import: self
                .import
                .map(|import| if has_some { import.examples(none).label(none) } else { import }),
            ..self
        }
    }

    fn protect_files(&self) {
        self.import.iter().flat_map(Import::paths).for_each(protect);
    }

    /// Whether the links of `data`, which this source gave, are split as they came.
    pub fn keeps_split_of(&self, data: &Dataset) -> bool {
        self.edge_split.is_none() && data.holds_out_links()
    }

    /// Whether times split the links.
    pub fn splits_by_time(&self) -> bool {
        self.times.is_some()
    }

    /// `data`, which this source gave, with its links split. If draws are `weighted`, one of weight zero is none.
    pub fn for_links(&self, mut data: Dataset, weighted: bool) -> Result<Dataset> {
        let (notes, given) =
            (Notes::of(&data)?, data.links(Split::Valid).len() + data.links(Split::Test).len());
        if let Some(cause) =
            notes.unread_split().filter(|_| self.edge_split.is_none() && !self.is_of_first_release)
        {
            bail!(
                "the data's own split of links cannot be read ({cause}); for a random one, pass --edge-split 0.85,0.05,0.1"
            );
        }
        if given > 0 && self.edge_split.is_some() {
            tell(format!(
                "warning: with --edge-split, the {given} links that the data holds out are not used at all"
            ));
        }
        if weighted && !self.is_of_first_release {
            data = data.clone().with_graph(data.graph().without_weightless_edges()?)?;
        }
        let is_undirected = self.notes.as_ref().is_some_and(Notes::is_undirected);
        let seed = self.import.as_ref().map_or(0, Import::seed);
        let split = LinkSplit::default()
            .fractions(self.edge_split)
            .seed(seed)
            .symmetric(is_undirected)
            .published(notes.has_published_links() && !self.is_of_first_release)
            .relation(self.links.relation(&data)?)
            .per_source(self.links.per_user)
            .by_time(self.times.clone());
        Ok(during("splitting the links", || split.apply(data))?)
    }

    /// If this source has given `data` from tables, and made its edges undirected: those as the tables have them.
    pub fn edges_as_written(&self, data: &Dataset) -> Option<Graph> {
        let (import, notes) =
            self.import.clone().zip(self.notes.as_ref().filter(|notes| notes.is_undirected()))?;
        let has_tables =
            entries(&import).ok()?.get("edges")?.as_array().is_some_and(|paths| !paths.is_empty());
        // A pipe cannot be read again. Without this graph, an edge is only named either way round.
        let import = (has_tables && import.paths().all(|path| path.is_file() || path.is_dir()))
            .then_some(import)?;
        let directed =
            during("reading the edges' directions", || import.like(notes).undirected(false).read())
                .ok()?;
        Some(directed.graph().clone())
            .filter(|graph| graph.node_count() == data.graph().node_count())
    }

    /// Reads the data; if it is for a run, with that run's encoders.
    pub fn load(&mut self) -> Result<Dataset> {
        let Some(mut import) = self.import.clone() else {
            return Ok(Communities::new(BUILT_IN_NODES).generate(0)?);
        };
        if let Some(notes) = &self.notes {
            import = import.like(notes);
        }
        if self.is_of_first_release {
            import = import.splitting_as_first_release();
        }
        let mut download = Download::default();
        let data =
            during("reading the data", || import.read_with(|progress| download.show(progress)))?;
        drop(download);
        let notes = Notes::of(&data)?;
        anyhow::ensure!(
            self.notes.as_ref().is_none_or(|earlier| earlier.encodes_as(&notes)),
            "this data set's columns were scaled and encoded differently from the run's; give its tables \
             with --edges and --nodes instead, and the run's encoders are applied to them. They may have no relation \
             or type of node that the run's data lacked"
        );
        self.notes.get_or_insert(notes);
        let cut_off = data.share_cut_off_by_direction()?;
        if cut_off >= CUT_OFF_WARNING
            && !self.is_direction_meant
            && data.graph().relations().is_none()
        {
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
