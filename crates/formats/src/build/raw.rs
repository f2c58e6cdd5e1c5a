//! What a reader finds, before it is a data set.

use std::ops::Range;
use std::path::PathBuf;

use nhop_graph::{
    Features, Graph, GraphBuilder, GraphError, History, Labels, NodeType, Splits, Texts,
};

use super::held_out::HeldOut;
use crate::container::array::{Edges, Ids, Rule, Table};
use crate::{FormatError, Import, Notes, Result};

/// What a layout's reader finds.
pub(crate) struct RawDataset {
    pub graph: Graph,
    pub node_types: Vec<NodeType>,
    pub labels: Option<Labels>,
    /// The splits, and the place to name if they are inconsistent.
    pub splits: Option<(Splits, PathBuf)>,
    /// If the reader has made the final splits, its notes.
    pub notes: Option<Notes>,
    /// For a set of graphs, whose labels and splits are then of graphs.
    pub membership: Option<Membership>,
    /// If there is one, the labels and splits are of its examples.
    pub history: Option<History>,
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

impl RawDataset {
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
            history: None,
            held_out: Default::default(),
            standardised: 0..0,
        })
    }
}

impl Import {
    /// `feature(name)` reads the edge feature of that name, if there is one.
    pub(crate) fn build_graph(
        &self,
        nodes: usize,
        edges: Edges,
        mut feature: impl FnMut(&str) -> Option<Result<Table<f32>>>,
    ) -> Result<Graph> {
        let rows = self.named_edge_rows(edges[0].len(), &mut feature)?;
        let mut column = |name: &String, flag| {
            let (path, name) = (self.path().into(), name.clone());
            let table = feature(&name).ok_or(FormatError::NoEdgeFeature { path, name, flag })??;
            table.with_rows(edges[0].len())?.with_columns(1)
        };
        let (mut builder, relations) = (
            GraphBuilder::new(nodes, &edges[0], &edges[1])
                .features(&rows.values, rows.width)
                .undirected(self.undirected),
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
}
