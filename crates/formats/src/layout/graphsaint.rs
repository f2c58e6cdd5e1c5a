//! GraphSAINT's folders, in which Flickr, Yelp and Amazon are published.

use std::collections::HashMap;
use std::io::BufReader;
use std::path::Path;

use nhop_graph::{GraphError, NodeId, Splits};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::npz::graph;
use crate::build::raw::RawDataset;
use crate::container::array::{Table, numpy};
use crate::container::bytes::open_text;
use crate::{FormatError, Import, Result};

#[derive(Deserialize)]
struct Roles {
    tr: Vec<u32>,
    va: Vec<u32>,
    te: Vec<u32>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Label {
    Class(f32),
    Flags(Vec<f32>),
}

impl Label {
    fn values(&self) -> &[f32] {
        match self {
            Self::Class(class) => std::slice::from_ref(class),
            Self::Flags(flags) => flags,
        }
    }
}

pub fn is_at(folder: &Path) -> bool {
    ["adj_full.npz", "class_map.json"].iter().all(|name| folder.join(name).is_file())
}

fn json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_reader(BufReader::new(open_text(path)?))
        .map_err(|cause| FormatError::malformed(path, "as GraphSAINT writes it", cause))
}

fn labels(path: &Path, nodes: usize) -> Result<Table<f32>> {
    let by_node: HashMap<u32, Label> = json(path)?;
    let columns = by_node.values().map(|label| label.values().len()).max().unwrap_or(1);
    if by_node.len() != nodes || by_node.values().any(|label| label.values().len() != columns) {
        return Err(FormatError::table(
            path,
            format!("lacks as many labels for each of the {nodes} nodes"),
            "check the file",
        ));
    }
    let row = |id: u32| {
        by_node.get(&id).map(Label::values).ok_or_else(|| {
            FormatError::table(path, format!("lacks the node {id}"), "check the file")
        })
    };
    let values = (0..nodes as u32).map(row).collect::<Result<Vec<_>>>()?.concat();
    Ok(Table { path: path.into(), values: values.into(), rows: nodes, columns })
}

pub fn read(import: &Import) -> Result<RawDataset> {
    let path = |name| import.path().join(name);
    let graph = graph(import, &path("adj_full.npz"))?;
    let nodes = graph.node_count();
    let features =
        path("feats.npy").exists().then(|| numpy::read_features(&path("feats.npy"))).transpose()?;
    let labels = labels(&path("class_map.json"), nodes)?.labels(nodes)?;
    let mut raw = RawDataset::new(graph, features, Some(labels))?;
    let roles = path("role.json");
    if import
        .choose_split(&roles, roles.exists().then(|| "role".into()).into_iter().collect())?
        .is_some()
    {
        let Roles { tr, va, te } = json(&roles)?;
        if let Some(&id) = tr.iter().chain(&va).chain(&te).find(|&&id| id as usize >= nodes) {
            return Err(FormatError::content(&roles)(GraphError::UnknownNode {
                what: "the split".into(),
                id,
                nodes,
            }));
        }
        let [train, valid, test] =
            [tr, va, te].map(|part| part.into_iter().map(NodeId::new).collect());
        raw.splits = Some((Splits::new(train, valid, test), roles));
    }
    Ok(raw)
}
