//! What an import leaves with its data set: how it read the columns, and what it noticed.

use std::ops::Range;

use nhop_graph::Dataset;
use serde::{Deserialize, Serialize};

use crate::encoder::{Codes, Encoding};
use crate::error::listed;
use crate::headings::Headings;
use crate::schema::DatabaseNotes;
use crate::{FormatError, Import, Result};

/// How a data set was made. [`Import::like`] repeats that on other tables.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    /// The settings, without the paths.
    pub(crate) import: Import,
    pub(crate) encoding: Option<Encoding>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) codes: Codes,
    #[serde(skip_serializing_if = "Headings::is_empty")]
    pub(crate) headings: Headings,
    pub(crate) remarks: Vec<String>,
    pub(crate) has_drawn_split: bool,
    /// The validation nodes were taken from the source's training nodes.
    pub(crate) is_held_out: bool,
    /// The held-out links came with a published layout.
    pub(crate) is_published: bool,
    pub(crate) unread_split: Option<String>,
    /// The features that were standardised without an encoder.
    pub(crate) standardised: Range<usize>,
    /// For a stored data set, the remarks that its import has reported.
    pub(crate) reported: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) database: Option<DatabaseNotes>,
    /// With a history, the last time whose rows the encoders were fitted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) fitted_until: Option<i64>,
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
        let mut import = Import {
            source: None,
            fitted: None,
            base: None,
            schema: None,
            examples: Vec::new(),
            ..import.clone()
        };
        import.tables_mut().into_iter().for_each(Vec::clear);
        Self { import, ..Self::default() }
    }

    pub(crate) fn attach_to(&self, data: Dataset) -> Result<Dataset> {
        let notes = serde_json::to_vec(self).map_err(FormatError::io("notes.npy".as_ref()))?;
        Ok(data.with_notes(notes))
    }

    /// The columns that a flag named as the labels.
    pub fn label_columns(&self) -> &[String] {
        &self.import.label
    }

    /// The column that held the edges' weights.
    pub fn weight_column(&self) -> Option<&str> {
        self.import.weight.as_deref()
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

    /// What no import has reported yet: the remarks, and what became of the columns.
    pub fn news(&self) -> Vec<String> {
        let columns = self.column_lines().into_iter().filter(|_| self.reported.is_none());
        let schema = self.inferred_schema().filter(|_| self.reported.is_none());
        self.remarks
            .iter()
            .skip(self.reported.unwrap_or(0))
            .cloned()
            .chain(columns)
            .chain(schema)
            .collect()
    }

    /// If the data is a database whose schema no file gave: a sentence, and below it the file that would.
    pub fn inferred_schema(&self) -> Option<String> {
        let schema =
            self.database.as_ref().filter(|database| database.is_inferred)?.schema.to_text();
        Some(format!(
            "its schema, as inferred; to change it, save it and pass --schema FILE:\n{schema}"
        ))
    }

    /// If the data is a database, its `schema` and what became of its `foreign_keys`. `docs/databases.md` gives the keys.
    pub fn database(&self) -> Option<serde_json::Value> {
        let DatabaseNotes { schema, foreign_keys, .. } = self.database.as_ref()?;
        Some(serde_json::json!({ "schema": schema, "foreign_keys": foreign_keys }))
    }

    /// The [`columns`](Self::columns) as sentences, one for all that fared alike.
    pub fn column_lines(&self) -> Vec<String> {
        let mut alike = indexmap::IndexMap::<_, Vec<_>>::new();
        self.columns()
            .into_iter()
            .for_each(|(name, fate)| alike.entry(fate).or_default().push(name));
        let line = |(fate, names): (_, Vec<_>)| {
            format!("column{} {}: {fate}", if names.len() > 1 { "s" } else { "" }, listed(&names))
        };
        alike.into_iter().map(line).collect()
    }

    /// Whether the split of the nodes, or a part of it, was drawn at random by this import.
    pub fn has_drawn_split(&self) -> bool {
        self.has_drawn_split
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
        let codes = self.codes.iter().map(|(column, values)| serde_json::json!({ "type": "node", "array_column": column, "codes": values }));
        let columns = self
            .encoding
            .iter()
            .flat_map(|encoding| encoding.recipe(self.import.date_format.as_deref()));
        columns.chain(codes).collect()
    }

    /// As [`recipe`](Self::recipe), for the features of the edges.
    pub fn edge_recipe(&self) -> Vec<serde_json::Value> {
        let edges = self.encoding.iter().flat_map(|encoding| &encoding.edges);
        edges
            .filter_map(|(name, encoder)| encoder.step(name, self.import.date_format.as_deref()))
            .collect()
    }

    /// Each column that could have been a feature, and what became of it.
    pub fn columns(&self) -> Vec<(String, String)> {
        self.encoding.as_ref().map(Encoding::describe).unwrap_or_default()
    }

    /// Whether the same values became the same features here and in `other`, as far as is known.
    pub fn encodes_as(&self, other: &Self) -> bool {
        self.encoding
            .as_ref()
            .zip(other.encoding.as_ref())
            .is_none_or(|(this, other)| this == other)
            && self.codes == other.codes
    }
}

impl Import {
    /// Reads as the import that left `notes` did: with its encoders, and unless others are named,
    /// with its columns of ids and types, and its additions to the graph.
    pub fn like(self, notes: &Notes) -> Self {
        let (earlier, says_headers) =
            (notes.import.clone(), !self.header.is_empty() || !self.no_header.is_empty());
        let or = |given: Vec<String>, earlier| if given.is_empty() { earlier } else { given };
        Self {
            src: or(self.src, earlier.src),
            dst: or(self.dst, earlier.dst),
            edge_features: or(self.edge_features, earlier.edge_features),
            time: or(self.time, earlier.time),
            edge_label: self.edge_label.or(earlier.edge_label),
            entity: self.entity.or(earlier.entity),
            fitted_schema: notes.database.as_ref().map(|database| database.schema.clone()),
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
            bipartite: self.bipartite || earlier.bipartite,
            missing_label: or(self.missing_label, earlier.missing_label),
            sheet: or(self.sheet, earlier.sheet),
            encoding: self.encoding.or(earlier.encoding),
            date_format: self.date_format.or(earlier.date_format),
            fitted: notes.encoding.clone(),
            fitted_codes: notes.codes.clone(),
            is_repeat: true,
            ..self
        }
    }
}
