//! Whole data sets in `.npz` archives: that of Shchur and others, DGL's pair for Reddit, and dense arrays under the
//! names that PyG or the heterophilous benchmark gives them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use nhop_graph::{Graph, LabelKind, Labels, NodeId, Splits, Texts};

use crate::build::raw::RawDataset;
use crate::build::splits::split_rule;
use crate::container::array::matrix::Matrix;
use crate::container::array::numpy::Archive;
use crate::container::array::{Counts, Ids, Reals};
use crate::container::files;
use crate::{FormatError, Import, Result};

const FEATURES: Reals = Reals { blanks: false };
const LABELS: Reals = Reals { blanks: true };

const EDGES: &[&str] = &["edge_index", "edges"];

/// The first of `keys` that `archive` has.
fn key(archive: &Archive, keys: &[&'static str]) -> Option<&'static str> {
    keys.iter().copied().find(|key| archive.has(key))
}

/// `import` with what its source implies. The heterophilous benchmark lists each undirected edge once.
pub fn implied(mut import: Import) -> Import {
    let is_of_benchmark = |archive: Archive| {
        ["edges", "node_features", "train_masks"].iter().all(|key| archive.has(key))
    };
    if !import.undirected
        && files::ending(import.path()) == "npz"
        && Archive::open(import.path()).is_ok_and(is_of_benchmark)
    {
        import.remark(
            "the heterophilous benchmark lists each edge once, so each is given its reverse",
        );
        import.undirected = true;
    }
    import
}

/// `NAME_graph.npz` and `NAME_data.npz` in `folder`.
fn pair(folder: &Path) -> Option<[PathBuf; 2]> {
    files::visible_entries(folder).ok()?.into_iter().find_map(|data| {
        let name = data.file_name()?.to_str()?.strip_suffix("_data.npz")?;
        let graph = folder.join(format!("{name}_graph.npz"));
        graph.exists().then_some([graph, data])
    })
}

pub(crate) fn is_at(source: &Path) -> bool {
    let has_graph = |archive: Archive| {
        archive.has("adj_shape")
            || archive.has("adj_matrix.shape")
            || key(&archive, EDGES).is_some()
    };
    pair(source).is_some()
        || (files::ending(source) == "npz" && Archive::open(source).is_ok_and(has_graph))
}

pub fn graph(import: &Import, path: &Path) -> Result<Graph> {
    graph_of(import, Matrix::read(path, "adj")?)
}

fn graph_of(import: &Import, matrix: Matrix) -> Result<Graph> {
    import
        .build_graph(matrix.node_count()?, matrix.positions.clone(), |_| Some(Ok(matrix.weights())))
}

pub(crate) fn read(import: &Import) -> Result<RawDataset> {
    let source = import.path();
    match pair(source) {
        Some([edges, data]) => read_pair(import, graph(import, &edges)?, &data),
        None => {
            let mut archive = Archive::open(source)?;
            let parts = match key(&archive, EDGES) {
                Some(edges) => read_dense(import, &mut archive, edges)?,
                None => {
                    let graph = graph_of(
                        import,
                        Matrix::in_archive(&mut archive, "adj")?
                            .map_or_else(|| Matrix::read(source, "adj"), Ok)?,
                    )?;
                    read_single(graph, &mut archive)?
                }
            };
            let splits = read_splits(import, &mut archive, parts.graph.node_count())?;
            if let unread = archive.unread()
                && !unread.is_empty()
            {
                import.remark(format!("arrays not used: {unread}"));
            }
            Ok(RawDataset { splits: splits.map(|splits| (splits, source.into())), ..parts })
        }
    }
}

fn read_pair(import: &Import, graph: Graph, path: &Path) -> Result<RawDataset> {
    let (mut data, nodes) = (Archive::open(path)?, graph.node_count());
    let features = data.read("feature", FEATURES)?.features(nodes)?;
    let mut parts =
        RawDataset::new(graph, Some(features), Some(data.read("label", LABELS)?.labels(nodes)?))?;
    if import.choose_split(path, vec!["node_types".into()])?.is_some() {
        let marks = data.read("node_types", Counts)?.with_rows(nodes)?.with_columns(1)?.values;
        let marked = |mark| {
            parts.graph.nodes().filter(|node| marks[node.index()] == mark).collect::<Vec<NodeId>>()
        };
        parts.splits = Some((Splits::new(marked(1), marked(2), marked(3)), path.into()));
    }
    Ok(parts)
}

/// The split whose parts are lists of nodes, or masks. Masks may have a row or a column for each of several splits.
fn read_splits(import: &Import, archive: &mut Archive, nodes: usize) -> Result<Option<Splits>> {
    let find = |parts: &[&str]| {
        let forms = ["idx_?", "?_idx", "?_mask", "?_masks"].into_iter();
        let mut keys = forms.flat_map(|form| parts.iter().map(|part| form.replace('?', part)));
        keys.find(|key| archive.has(key) && !import.as_first_release)
    };
    let keys = [&["train"][..], &["val", "valid"], &["test"]].map(find);
    let (mut parts, mut is_split) = (<[Vec<NodeId>; 3]>::default(), false);
    if keys[0].is_none() {
        return import.choose_split(archive.path(), Vec::new()).map(|_| None);
    }
    for (part, key) in parts.iter_mut().zip(keys).filter_map(|(part, key)| Some((part, key?))) {
        let (rule, is_mask) = split_rule(&key, nodes);
        if let Some(rows) = import.rows_in(archive.read(&key, rule)?, is_mask, nodes)? {
            (*part, is_split) = (bytemuck::cast_vec(rows), true);
        }
    }
    let [train, valid, test] = parts;
    Ok(is_split.then(|| Splits::new(train, valid, test)))
}

fn read_dense(import: &Import, archive: &mut Archive, edges: &str) -> Result<RawDataset> {
    let features = key(archive, &["x", "node_features", "features"])
        .map(|key| archive.read(key, FEATURES))
        .transpose()?;
    let labels = key(archive, &["y", "node_labels", "labels"])
        .map(|key| archive.read(key, LABELS))
        .transpose()?;
    let rows = features.as_ref().or(labels.as_ref()).map(|table| table.rows);
    let Some(nodes) = rows else {
        return Err(FormatError::unsupported(
            archive.path(),
            "edges alone",
            "save them as .npy, or add the arrays x or y",
        ));
    };
    let ends = archive.read(edges, Ids(nodes))?;
    let is_by_column = ends.rows == 2 && (ends.columns != 2 || edges == "edge_index");
    let ends = if is_by_column { ends.edge_columns() } else { ends.edge_rows() }?;
    let graph = import.build_graph(nodes, ends, |name| archive.optional(name, FEATURES))?;
    RawDataset::new(
        graph,
        features.map(|table| table.features(nodes)).transpose()?,
        labels.map(|table| table.labels(nodes)).transpose()?,
    )
}

fn read_single(graph: Graph, archive: &mut Archive) -> Result<RawDataset> {
    let nodes = graph.node_count();
    let features = match Matrix::in_archive(archive, "attr")? {
        Some(matrix) => Some(matrix.into_features()?),
        None => archive
            .optional("attr_matrix", FEATURES)
            .map(|table| table?.features(nodes))
            .transpose()?,
    };
    let mut labels = match Matrix::in_archive(archive, "labels")? {
        Some(matrix) => Some(memberships(&matrix)?),
        None => archive.optional("labels", LABELS).map(|table| table?.labels(nodes)).transpose()?,
    };
    // Names that are pickled, or do not fit, are no reason to refuse the data.
    if let Some(names) = archive.texts("class_names") {
        labels = labels.map(|labels| labels.clone().with_names(names).unwrap_or(labels));
    }
    let mut parts = RawDataset::new(graph, features, labels)?;
    let is_usable =
        |ids: &Vec<String>| ids.len() == nodes && HashSet::<&String>::from_iter(ids).len() == nodes;
    let ids = archive.texts("node_names").filter(is_usable).map(Texts::from_iter);
    parts.node_types[0] = parts.node_types[0].clone().with_ids(ids)?;
    Ok(parts)
}

/// A row per node, with an entry for each of its classes.
fn memberships(matrix: &Matrix) -> Result<Labels> {
    let ([rows, classes], failed) =
        (matrix.shape, FormatError::content::<nhop_graph::GraphError>(&matrix.path));
    if classes > Labels::MAX_CLASSES {
        return Err(failed(nhop_graph::GraphError::TooManyClasses { classes }));
    }
    let mut values = nhop_shm::zeroed(rows * classes).map_err(|error| failed(error.into()))?;
    for (&row, &class) in matrix.positions[0].iter().zip(matrix.positions[1].iter()) {
        values[row as usize * classes + class as usize] = 1.0;
    }
    Labels::new(LabelKind::MultiLabel, values, classes).map_err(failed)
}
