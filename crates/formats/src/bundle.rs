//! Whole data sets in `.npz` archives: the one of Shchur and others, and DGL's pair for Reddit.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use nhop_graph::{Graph, LabelKind, Labels, NodeId, Splits, Texts};

use crate::assemble::Parts;
use crate::matrix::Matrix;
use crate::numpy::Archive;
use crate::table::{Counts, Ids, Reals};
use crate::{FormatError, Import, Result, files};

const FEATURES: Reals = Reals { blanks: false };
const LABELS: Reals = Reals { blanks: true };

/// `NAME_graph.npz` and `NAME_data.npz` in `folder`.
fn pair(folder: &Path) -> Option<[PathBuf; 2]> {
    files::visible_entries(folder).ok()?.into_iter().find_map(|data| {
        let name = data.file_name()?.to_str()?.strip_suffix("_data.npz")?;
        let graph = folder.join(format!("{name}_graph.npz"));
        graph.exists().then_some([graph, data])
    })
}

pub(crate) fn is_at(source: &Path) -> bool {
    let has_graph = |archive: Archive| archive.has("adj_shape") || archive.has("adj_matrix.shape");
    pair(source).is_some()
        || (files::ending(source) == "npz" && Archive::open(source).is_ok_and(has_graph))
}

fn graph(import: &Import, path: &Path) -> Result<Graph> {
    let matrix = Matrix::read(path, "adj")?;
    import
        .build_graph(matrix.node_count()?, matrix.positions.clone(), |_| Some(Ok(matrix.weights())))
}

pub(crate) fn read(import: &Import) -> Result<Parts> {
    let source = import.path();
    match pair(source) {
        Some([edges, data]) => read_pair(import, graph(import, &edges)?, &data),
        None => {
            let parts = read_single(graph(import, source)?, source)?;
            let splits =
                read_splits(import, &mut Archive::open(source)?, parts.graph.node_count())?;
            Ok(Parts { splits: splits.map(|splits| (splits, source.into())), ..parts })
        }
    }
}

fn read_pair(import: &Import, graph: Graph, path: &Path) -> Result<Parts> {
    let (mut data, nodes) = (Archive::open(path)?, graph.node_count());
    let features = data.read("feature", FEATURES)?.features(nodes)?;
    let mut parts =
        Parts::new(graph, Some(features), Some(data.read("label", LABELS)?.labels(nodes)?))?;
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
        keys.find(|key| archive.has(key) && !import.splits_as_first_release)
    };
    let keys = [&["train"][..], &["val", "valid"], &["test"]].map(find);
    let (mut parts, mut is_split) = (<[Vec<NodeId>; 3]>::default(), false);
    if keys[0].is_none() {
        return import.choose_split(archive.path(), Vec::new()).map(|_| None);
    }
    for (part, key) in parts.iter_mut().zip(keys).filter_map(|(part, key)| Some((part, key?))) {
        let is_mask = key.contains("mask");
        let table = archive.read(&key, Ids(if is_mask { 2 } else { nodes }))?;
        let is_by_row = is_mask && table.rows != nodes;
        let count = if is_by_row { table.rows } else { table.columns };
        let names = (0..count).map(|index| format!("split{index}")).collect();
        let Some(chosen) = import.choose_split(archive.path(), names)? else { continue };
        let values = match is_by_row {
            true => table.with_columns(nodes)?.values[chosen * nodes..][..nodes].to_vec(),
            false => table.values.iter().skip(chosen).step_by(count).copied().collect(),
        };
        let marked = (0..).zip(&values).filter(|(_, mark)| **mark == 1).map(|(node, _)| node);
        let ids = if is_mask { marked.collect() } else { values };
        (*part, is_split) = (bytemuck::cast_vec(ids), true);
    }
    let [train, valid, test] = parts;
    Ok(is_split.then(|| Splits::new(train, valid, test)))
}

fn read_single(graph: Graph, path: &Path) -> Result<Parts> {
    let (mut archive, nodes) = (Archive::open(path)?, graph.node_count());
    let features = match Matrix::in_archive(&mut archive, "attr")? {
        Some(matrix) => Some(matrix.into_features()?),
        None => archive
            .optional("attr_matrix", FEATURES)
            .map(|table| table?.features(nodes))
            .transpose()?,
    };
    let mut labels = match Matrix::in_archive(&mut archive, "labels")? {
        Some(matrix) => Some(memberships(&matrix)?),
        None => archive.optional("labels", LABELS).map(|table| table?.labels(nodes)).transpose()?,
    };
    // Names that are pickled, or do not fit, are no reason to refuse the data.
    if let Some(names) = archive.texts("class_names") {
        labels = labels.map(|labels| labels.clone().with_names(names).unwrap_or(labels));
    }
    let mut parts = Parts::new(graph, features, labels)?;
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
