//! What an import leaves with its data set: how it read the columns, and what it noticed.

use std::ops::Range;

use nhop_graph::Dataset;
use serde::{Deserialize, Serialize};

use crate::tables::Encoding;
use crate::{FormatError, Import, Result};

/// How a data set was made. [`Import::like`] repeats that on other tables.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    /// The settings, without the paths.
    pub(crate) import: Import,
    pub(crate) encoding: Option<Encoding>,
    pub(crate) remarks: Vec<String>,
    /// The validation nodes were taken from the source's training nodes.
    pub(crate) is_held_out: bool,
    /// The held-out links came with a published layout.
    pub(crate) is_published: bool,
    pub(crate) unread_split: Option<String>,
    /// The features that were standardised without an encoder.
    pub(crate) standardised: Range<usize>,
    /// For a stored data set, the remarks that its import has reported.
    pub(crate) reported: Option<usize>,
}

impl Notes {
    /// The notes of `data`; empty ones if no import made it.
    pub fn of(data: &Dataset) -> Result<Self> {
        if data.notes().is_empty() {
            return Ok(Self::default());
        }
        serde_json::from_slice(data.notes()).map_err(|cause| {
            FormatError::malformed("notes.npy".as_ref(), "as nhop wrote it", cause)
        })
    }

    pub(crate) fn new(import: &Import) -> Self {
        let (edges, nodes, labels, features) = Default::default();
        let import = Import {
            source: None,
            encoding: None,
            edges,
            nodes,
            labels,
            features,
            ..import.clone()
        };
        Self { import, ..Self::default() }
    }

    pub(crate) fn attach_to(&self, data: Dataset) -> Result<Dataset> {
        let notes = serde_json::to_vec(self).map_err(FormatError::io("notes.npy".as_ref()))?;
        Ok(data.with_notes(notes))
    }

    /// Whether each edge was given its reverse.
    pub fn is_undirected(&self) -> bool {
        self.import.undirected
    }

    /// Whether each relation was given a reverse one.
    pub fn has_added_reverses(&self) -> bool {
        self.import.reverse_relations == Some(true)
    }

    /// What the import chose or noticed, a sentence each.
    pub fn remarks(&self) -> &[String] {
        &self.remarks
    }

    /// What no import has reported yet: the remarks, and the columns that were left out.
    pub fn news(&self) -> Vec<String> {
        let left_out =
            self.encoding.iter().filter(|_| self.reported.is_none()).flat_map(Encoding::left_out);
        self.remarks.iter().skip(self.reported.unwrap_or(0)).cloned().chain(left_out).collect()
    }

    /// Whether the held-out links are a published split, which is to be kept as it is.
    pub fn has_published_links(&self) -> bool {
        self.is_published
    }

    /// If the source has a split of its links that could not be read, why.
    pub fn unread_split(&self) -> Option<&str> {
        self.unread_split.as_deref()
    }

    /// How columns became the features of each type of node, in their order, for other programs to do the
    /// same. `docs/runs.md` gives the keys. It is empty if the features were given as they are.
    pub fn recipe(&self) -> Vec<serde_json::Value> {
        self.encoding.as_ref().map(Encoding::recipe).unwrap_or_default()
    }

    /// Each column that could have been a feature, and what became of it.
    pub fn columns(&self) -> Vec<(String, String)> {
        self.encoding.as_ref().map(Encoding::describe).unwrap_or_default()
    }

    /// Whether the same values became the same features here and in `other`, as far as is known.
    pub fn encodes_as(&self, other: &Self) -> bool {
        self.encoding.as_ref().zip(other.encoding.as_ref()).is_none_or(|(own, other)| own == other)
    }
}
