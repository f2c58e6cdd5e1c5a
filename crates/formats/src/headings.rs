//! What the columns with a role were called in an import's tables, so that a request's rows can use those names.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Those of the tables of one type of node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeHeadings {
    /// One for each table that calls it otherwise.
    pub ids: Vec<String>,
    pub time: Option<String>,
}

/// Those of one table of edges.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EdgeHeadings {
    /// The relation that its flag named.
    pub name: Option<String>,
    pub ends: [String; 2],
    /// Of the source's type, the relation and the destination's type.
    pub triple: [Option<String>; 3],
    pub weight: Option<String>,
    pub time: Option<String>,
    pub label: Option<String>,
    pub graph: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Headings {
    pub nodes: BTreeMap<String, NodeHeadings>,
    pub edges: Vec<EdgeHeadings>,
}

impl Headings {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.edges.is_empty()
    }
}
