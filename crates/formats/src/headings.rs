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

impl NodeHeadings {
    /// Takes note of one table's.
    pub fn add(&mut self, id: Option<&String>, time: Option<&String>) {
        self.ids.extend(id.filter(|name| !self.ids.contains(name)).cloned());
        self.time = self.time.take().or(time.cloned());
    }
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
    /// Those of the tables of examples about nodes.
    pub examples: NodeHeadings,
}

impl Headings {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.edges.is_empty() && self.examples.ids.is_empty()
    }

    /// Adds what a `later` reading of the same data has found. Of a stored data set, that can only be its examples.
    pub fn complete(&mut self, later: &Self) {
        if self.is_empty() {
            self.clone_from(later);
        } else if !later.examples.ids.is_empty() {
            self.examples.clone_from(&later.examples);
        }
    }
}
