//! A typed graph from a layout that numbers the nodes of each type from 0.

use std::path::{Path, PathBuf};

use nhop_graph::{
    EdgeList, Edges, Features, Graph, GraphError, Labels, Link, NodeId, NodeType, Splits,
};

use crate::build::edge_features::EdgeRows;
use crate::build::raw::RawDataset;
use crate::error::listed;
use crate::{FormatError, Import, Result};

/// Edges that are renumbered at a time.
const PART: usize = 1 << 20;

pub struct TypedGraph {
    path: PathBuf,
    /// Each type's name and its number of nodes.
    types: Vec<(String, usize)>,
    features: Vec<Option<Features>>,
    relations: Vec<String>,
    list: EdgeList,
}

/// What a relation is called: `source:name:destination`.
pub fn relation_name(triple: [&str; 3]) -> String {
    triple.join(":")
}

impl TypedGraph {
    /// `path` is the file that lists the `types`.
    pub fn new(import: &Import, path: &Path, types: Vec<(String, usize)>) -> Result<Self> {
        let nodes = types.iter().fold(0usize, |sum, node_type| sum.saturating_add(node_type.1));
        if nodes > Graph::MAX_NODES {
            return Err(FormatError::content(path)(GraphError::TooManyNodes { nodes }));
        }
        let (features, list) = (vec![None; types.len()], EdgeList::new(import.undirected));
        Ok(Self { path: path.into(), types, features, relations: Vec::new(), list })
    }

    pub fn types(&self) -> Vec<(String, usize)> {
        self.types.clone()
    }

    /// The position of the type called `name`, and its number of nodes.
    pub fn find(&self, name: &str) -> Result<(usize, usize)> {
        let found = self
            .types
            .iter()
            .position(|node_type| node_type.0 == name)
            .map(|index| (index, self.types[index].1));
        found.ok_or_else(|| {
            let names = listed(&Vec::from_iter(self.types.iter().map(|node_type| &node_type.0)));
            FormatError::table(
                &self.path,
                format!("has no node type `{name}`, only {names}"),
                "check the relations",
            )
        })
    }

    /// The first node of type number `index`.
    pub fn first(&self, index: usize) -> usize {
        self.types[..index].iter().map(|node_type| node_type.1).sum()
    }

    /// Adds `ends`, which count within their types, to the relation `triple`.
    pub fn add_edges(
        &mut self,
        triple: [&str; 3],
        ends: [&[u32]; 2],
        weights: Option<&[f32]>,
        path: &Path,
    ) -> Result<()> {
        self.add_edges_with(triple, ends, (weights, &EdgeRows::default()), path)
    }

    /// As [`add_edges`](Self::add_edges), with features.
    pub fn add_edges_with(
        &mut self,
        triple: [&str; 3],
        ends: [&[u32]; 2],
        (weights, EdgeRows { values, width }): (Option<&[f32]>, &EdgeRows),
        path: &Path,
    ) -> Result<()> {
        let name = relation_name(triple);
        let relation =
            self.relations.iter().position(|known| *known == name).unwrap_or(self.relations.len());
        if relation == Graph::MAX_RELATIONS {
            return Err(FormatError::content(path)(GraphError::TooManyRelations {
                relations: relation + 1,
            }));
        }
        self.relations.extend((relation == self.relations.len()).then_some(name));
        let types = [self.find(triple[0])?, self.find(triple[2])?];
        for start in (0..ends[0].len()).step_by(PART) {
            let part = start..ends[0].len().min(start + PART);
            let [sources, destinations] = [0, 1].map(|end| {
                let ((index, nodes), ids) = (types[end], &ends[end][part.clone()]);
                if let Some(at) = ids.iter().position(|&id| id as usize >= nodes) {
                    let what = format!("edge {}, as a {},", start + at, triple[2 * end]);
                    return Err(FormatError::content(path)(GraphError::UnknownNode {
                        what,
                        id: ids[at],
                        nodes,
                    }));
                }
                let first = self.first(index) as u32;
                Ok(Vec::from_iter(ids.iter().map(|id| first + id)))
            });
            let (sources, destinations, relations) =
                (sources?, destinations?, vec![relation as u16; part.len()]);
            let edges = Edges::new(&sources, &destinations)
                .relations(&relations[..])
                .features(&values[part.start * width..part.end * width], *width)
                .weights(weights.map(|all| &all[part]));
            self.list.add(&[edges]).map_err(FormatError::content(path))?;
        }
        Ok(())
    }

    /// Renumbers `links` of the relation `triple`, whose ends count within their types.
    pub fn renumber(&self, triple: [&str; 3], links: &mut [Link]) -> Result<()> {
        let name = relation_name(triple);
        let relation = self.relations.iter().position(|known| *known == name).ok_or_else(|| {
            FormatError::table(&self.path, format!("has no relation `{name}`"), "check the split")
        })?;
        let types = [self.find(triple[0])?, self.find(triple[2])?];
        for link in links {
            for (end, (index, nodes)) in
                [&mut link.source, &mut link.destination].into_iter().zip(types)
            {
                if end.index() >= nodes {
                    let (what, id) = (format!("a held-out link of {name}"), end.get());
                    return Err(FormatError::content(&self.path)(GraphError::UnknownNode {
                        what,
                        id,
                        nodes,
                    }));
                }
                *end = NodeId::new(self.first(index) as u32 + end.get());
            }
            link.relation = relation as u32;
        }
        Ok(())
    }

    pub fn set_features(&mut self, index: usize, features: Features) {
        self.features[index] = Some(features);
    }

    pub fn into_graph(self) -> Result<Graph> {
        let nodes = self.first(self.types.len());
        Ok(self.list.build(nodes, self.relations)?)
    }

    /// The whole, with the `labels` and `splits` of the type `labelled`, which count within it.
    pub fn finish(
        mut self,
        labelled: usize,
        labels: Option<Labels>,
        splits: Option<([Vec<NodeId>; 3], PathBuf)>,
    ) -> Result<RawDataset> {
        let first = self.first(labelled);
        let types = self.types.iter().zip(std::mem::take(&mut self.features));
        let node_types = types
            .map(|((name, count), features)| NodeType::new(name, *count).with_features(features));
        let (node_types, graph) = (node_types.collect::<Result<_, _>>()?, self.into_graph()?);
        let labels = labels.map(|labels| labels.among(first, graph.node_count())).transpose()?;
        let splits = splits.map(|(parts, path)| {
            let [train, valid, test] = parts.map(|part| {
                part.iter().map(|node| NodeId::new(first as u32 + node.get())).collect()
            });
            (Splits::new(train, valid, test), path)
        });
        Ok(RawDataset {
            graph,
            node_types,
            labels,
            splits,
            notes: None,
            membership: None,
            history: None,
            held_out: Default::default(),
            standardised: 0..0,
        })
    }
}
