//! Where a command's data comes from, and reading it.

use std::path::Path;

use anyhow::Result;
use nhop_formats::{Import, Notes};
use nhop_graph::{Communities, Dataset, Split};
use nhop_train::Run;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Usage;
use crate::data::DataFlags;
use crate::output::tell;
use crate::progress::Download;
use crate::settings::entries;

/// From this share of labelled nodes without an in-edge, the graph looks one-directional.
const CUT_OFF_WARNING: f64 = 0.1;
const BUILT_IN_NODES: usize = 20_000;
const FOR_TRAINING: [&str; 8] =
    ["label", "labels", "split", "split-column", "columns", "ignore", "categorical", "list"];

/// Where data comes from. It is kept with a run, which can then find the data again, and read other
/// tables in the same way.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Source {
    /// `None` for the built-in graph.
    import: Option<Import>,
    /// How the run's data was made.
    notes: Option<Notes>,
    /// The shares of links that train, validate and test, if they were given.
    pub edge_split: Option<[f64; 3]>,
    #[serde(skip)]
    is_direction_meant: bool,
}

pub fn fractions(text: &str) -> Result<[f64; 3], &'static str> {
    match text.parse() {
        Ok(nhop_formats::SplitChoice::Fractions(shares)) => Ok(shares),
        _ => Err("not three fractions that sum to at most 1"),
    }
}

/// Refuses an `out` that is one of `inputs`.
pub fn protect<'a>(inputs: impl IntoIterator<Item = &'a Path>, out: &Path) -> Result<(), Usage> {
    let Ok(target) = out.canonicalize() else { return Ok(()) };
    if inputs.into_iter().any(|input| input.canonicalize().is_ok_and(|input| input == target)) {
        return Err(Usage(format!(
            "--out {} is also an input; choose another name",
            out.display()
        )));
    }
    Ok(())
}

impl Source {
    pub fn of(run: &Run) -> Result<Self> {
        Ok(serde_json::from_value::<Option<Self>>(run.source().clone())?.unwrap_or_default())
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
        let is_other = |own: &Map<_, _>| {
            ["source", "edges"]
                .iter()
                .any(|&key| given.contains_key(key) && own.get(key) != absolute.get(key))
        };
        let mut merged = match earlier.filter(|own| !is_other(own)) {
            Some(mut own) => {
                // Another table of nodes need not have the columns that only training used.
                if given.contains_key("nodes") && own.get("nodes") != absolute.get("nodes") {
                    own.retain(|key, _| !FOR_TRAINING.contains(&key.as_str()));
                }
                own
            }
            None if is_other(&Map::new()) => Map::new(),
            None => {
                let flag = given.keys().next();
                return flag.map_or(Ok(self), |flag| {
                    Err(Usage(format!("--{flag} needs DATA or --edges")).into())
                });
            }
        };
        merged.extend(given);
        Ok(Self { import: Some(parse(merged)?), ..self })
    }

    /// Leaves out the warning that the graph is one-directional.
    pub fn meaning_direction(self) -> Self {
        Self { is_direction_meant: true, ..self }
    }

    /// Has large tables that are being made kept in `folder`.
    pub fn working_in(self, folder: &Path) -> Self {
        Self { import: self.import.map(|import| import.scratch(folder)), ..self }
    }

    /// As [`load`](Self::load). Unless told otherwise, messages are to flow both ways along relations.
    pub fn load_to_train(&mut self) -> Result<Dataset> {
        self.import = self.import.take().map(Import::prefer_reverse_relations);
        self.load()
    }

    /// The import's settings by their flags; none for the built-in graph.
    fn flags(&self) -> Result<Map<String, Value>> {
        Ok(self.import.as_ref().map(entries).transpose()?.unwrap_or_default())
    }

    /// Refuses to have one of the source's files replaced by `out`.
    pub fn protect_from(&self, out: &Path) -> Result<()> {
        let flags = self.flags()?;
        let given = ["source", "edges", "nodes", "labels", "features"]
            .into_iter()
            .filter_map(|flag| flags.get(flag));
        let paths = given
            .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        Ok(protect(paths.filter_map(Value::as_str).map(Path::new), out)?)
    }

    /// Says how files were read into `data`, unless that is a stored data set, whose import has said so.
    pub fn tell_remarks(&self, data: &Dataset) -> Result<()> {
        let flags = self.flags()?;
        if !flags
            .get("source")
            .and_then(Value::as_str)
            .is_some_and(|path| Dataset::is_at(path.as_ref()))
        {
            Notes::of(data)?.remarks().iter().for_each(tell);
        }
        Ok(())
    }

    /// `data`, which this source gave, with its links split.
    pub fn for_links(&self, data: Dataset) -> Result<Dataset> {
        let given = data.links(Split::Valid).len() + data.links(Split::Test).len();
        if given > 0 && self.edge_split.is_some() {
            tell(format!(
                "warning: with --edge-split, the {given} links that the data holds out are not used at all"
            ));
        }
        let is_undirected = self.notes.as_ref().is_some_and(Notes::is_undirected);
        Ok(data.for_links(
            self.edge_split,
            self.import.as_ref().map_or(0, Import::seed),
            is_undirected,
        )?)
    }

    /// Reads the data; if it is for a run, with that run's encoders.
    pub fn load(&mut self) -> Result<Dataset> {
        let Some(mut import) = self.import.clone() else {
            return Ok(Communities::new(BUILT_IN_NODES).generate(0)?);
        };
        if let Some(notes) = &self.notes {
            import = import.like(notes);
        }
        let mut download = Download::default();
        let data = import.read_with(|progress| download.show(progress))?;
        drop(download);
        let notes = Notes::of(&data)?;
        anyhow::ensure!(
            self.notes.as_ref().is_none_or(|earlier| earlier.encodes_as(&notes)),
            "this data set's columns were scaled and encoded differently from the run's; give its tables \
             with --edges and --nodes instead, and the run's encoders are applied to them"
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
