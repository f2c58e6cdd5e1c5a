//! Which columns of a database are keys and times, and what became of its keys. `docs/databases.md` specifies the file.

use std::path::Path;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::container::files::open_input;
use crate::{FormatError, Result};

/// One column, or several.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Columns {
    One(String),
    Several(Vec<String>),
}

impl Columns {
    /// `None` for no names.
    pub fn of(mut names: Vec<String>) -> Option<Self> {
        if names.len() > 1 { Some(Self::Several(names)) } else { names.pop().map(Self::One) }
    }

    pub fn names(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Several(names) => names,
        }
    }
}

/// What a foreign key points at.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Target {
    /// The primary key of this table.
    Table(String),
    Columns {
        table: String,
        columns: Columns,
    },
}

impl Target {
    pub fn table(&self) -> &str {
        let (Self::Table(table) | Self::Columns { table, .. }) = self;
        table
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TableSchema {
    pub primary_key: Option<Columns>,
    pub time: Option<String>,
    /// By the column's name; several columns have commas between theirs.
    pub foreign_keys: IndexMap<String, Target>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    pub tables: IndexMap<String, TableSchema>,
}

impl Schema {
    pub fn read(path: &Path) -> Result<Self> {
        let text =
            open_input(path).and_then(std::io::read_to_string).map_err(FormatError::io(path))?;
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|cause| {
            let remedy = "give each of its `tables` a `primary_key`, a `time` and `foreign_keys`, as `nhop info` prints them";
            FormatError::table(path, format!("is no schema: {cause}"), remedy)
        })
    }

    /// Whether `path` is meant to be one, whether or not it is right.
    pub fn is_at(path: &Path) -> bool {
        let text = std::fs::read_to_string(path).unwrap_or_default();
        serde_json::from_str::<serde_json::Value>(text.trim_start_matches('\u{feff}'))
            .is_ok_and(|all| all["tables"].is_object())
    }

    /// The columns of the primary key of `table`, if it has one.
    pub fn key_of(&self, table: &str) -> Option<&[String]> {
        Some(self.tables.get(table)?.primary_key.as_ref()?.names())
    }

    /// The file, with a line for each table.
    pub fn to_text(&self) -> String {
        let line = |(name, table): (&String, &TableSchema)| {
            format!("  {}: {}", serde_json::json!(name), serde_json::json!(table))
        };
        format!(
            "{{\"tables\": {{\n{}\n}}}}",
            Vec::from_iter(self.tables.iter().map(line)).join(",\n")
        )
    }
}

/// What became of one foreign key's values.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KeyCounts {
    pub table: String,
    pub column: String,
    pub target: String,
    pub edges: usize,
    pub nulls: usize,
    pub dangling: usize,
}

/// How a database was read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DatabaseNotes {
    pub schema: Schema,
    /// Whether no file gave the schema.
    pub is_inferred: bool,
    pub foreign_keys: Vec<KeyCounts>,
}
