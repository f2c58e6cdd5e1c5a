//! The layout of OGB-LSC's MAG240M.
//!
//! Its counts and splits are pickles, and are not read. The counts follow from the arrays, and the
//! split from the papers' years, as OGB defines it.

use std::path::Path;

use nhop_graph::{Graph, NodeId};

use super::{FEATURES, LABELS};
use crate::build::raw::RawDataset;
use crate::build::typed_graph::TypedGraph;
use crate::container::array::numpy;
use crate::container::array::{Edges, Ids};
use crate::{Import, Result};

const RELATIONS: [[&str; 3]; 3] = [
    ["paper", "cites", "paper"],
    ["author", "writes", "paper"],
    ["author", "affiliated_with", "institution"],
];
/// Earlier papers train, and later ones test.
const VALIDATION_YEAR: f32 = 2019.0;

pub(crate) fn is_at(root: &Path) -> bool {
    root.join("processed/paper/node_feat.npy").is_file()
}

pub(crate) fn read(import: &Import) -> Result<RawDataset> {
    let root = import.path().join("processed");
    let of_papers = |name: &str| root.join("paper").join(format!("node_{name}.npy"));
    let has_split = import.choose_split(&root, vec!["time".into()])?.is_some();
    let paths = RELATIONS.map(|triple| root.join(triple.join("___")).join("edge_index.npy"));
    let edges = paths.iter().map(|path| numpy::read(path, Ids(Graph::MAX_NODES))?.edge_columns());
    let (edges, features) =
        (edges.collect::<Result<Vec<Edges>>>()?, numpy::read_features(&of_papers("feat"))?);

    let count = |ids: &[u32]| ids.iter().max().map_or(0, |&last| last as usize + 1);
    let (papers, authors) = (features.rows(), count(&edges[1][0]).max(count(&edges[2][0])));
    let types = [("paper", papers), ("author", authors), ("institution", count(&edges[2][1]))];
    let mut graph =
        TypedGraph::new(import, &root, types.map(|(name, count)| (name.into(), count)).into())?;
    graph.set_features(0, features);
    for ((triple, path), ends) in RELATIONS.into_iter().zip(&paths).zip(edges) {
        graph.add_edges(triple, [&ends[0], &ends[1]], None, path)?;
    }
    let labels = numpy::read(&of_papers("label"), LABELS)?.labels(papers)?;
    let years =
        numpy::read(&of_papers("year"), FEATURES)?.with_rows(papers)?.with_columns(1)?.values;
    let mut splits = <[Vec<NodeId>; 3]>::default();
    for node in labels.labelled() {
        splits[usize::from(years[node.index()] >= VALIDATION_YEAR)
            + usize::from(years[node.index()] > VALIDATION_YEAR)]
        .push(node);
    }
    graph.finish(0, Some(labels), has_split.then_some((splits, root)))
}
