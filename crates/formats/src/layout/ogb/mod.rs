//! The Open Graph Benchmark's CSV and binary layouts.

mod graphs;
pub(crate) mod mag240m;
mod splits;
mod typed;

use std::fs;
use std::path::{Path, PathBuf};

use nhop_graph::{Graph, GraphError};

use crate::build::raw::RawDataset;
use crate::container::array::numpy::Archive;
use crate::container::array::text;
use crate::container::array::{Counts, Ids, Reals, Table};
use crate::container::sheet::spelling::whole_number;
use crate::container::sheet::{Reading, Role, Sheet};
use crate::{FormatError, Import};

const FEATURES: Reals = Reals { blanks: false };
const LABELS: Reals = Reals { blanks: true };

/// The table `name`: gzipped as published, unless only an unpacked one is there.
fn csv(folder: &Path, name: &str) -> PathBuf {
    let [packed, plain] = ["csv.gz", "csv"].map(|ending| folder.join(format!("{name}.{ending}")));
    if !packed.exists() && plain.exists() { plain } else { packed }
}

pub(crate) fn is_at(root: &Path) -> bool {
    let raw = root.join("raw");
    [csv(&raw, "edge"), csv(&raw, "num-node-dict"), raw.join("data.npz")]
        .iter()
        .any(|path| path.exists())
}

/// Whether the folder `raw` holds a set in which an atom is nine codes, and a bond three.
fn are_molecules(raw: &Path) -> bool {
    let has_codes = |name, count| {
        Sheet::open(&[csv(raw, name)], &Reading::new(Role::Numbers)).is_ok_and(|sheet| {
            sheet.names.len() == count
                && sheet.sample.iter().flatten().all(|cell| whole_number(cell).is_some())
        })
    };
    csv(raw, "graph-label").exists()
        && has_codes("node-feat", 9)
        && (!csv(raw, "edge-feat").exists() || has_codes("edge-feat", 3))
}

/// `import` with what OGB's own loader knows of its source, and keeps in code.
pub(crate) fn implied(mut import: Import) -> Import {
    if mag240m::is_at(import.path()) {
        // As in OGB's own baselines.
        import.reverse_relations.get_or_insert(!import.undirected);
        import.mean_features.get_or_insert(true);
    }
    if !import.as_first_release && are_molecules(&import.path().join("raw")) {
        import.remark("these are OGB's molecules, so each bond runs both ways and the codes of atoms and bonds are categories");
        import.categorical.extend(import.categorical.is_empty().then(|| "all".into()));
        import.undirected = true;
    }
    import
}

pub(crate) fn read(import: &Import) -> Result<RawDataset, FormatError> {
    let raw = import.path().join("raw");
    if csv(&raw, "num-node-dict").exists() {
        return typed::read(import, &raw);
    }
    // Before the large files, so that a missing choice is reported at once.
    let split = split_folder(import)?;
    let is_set = csv(&raw, "graph-label").exists();
    let mut parts = match (raw.join("data.npz").exists(), is_set) {
        (true, _) => binary(import, &raw)?,
        (_, true) => graphs::read(import, &raw)?,
        _ => textual(import, &raw)?,
    };
    if let Some(folder) = split {
        splits::read(import, folder, &mut parts)?;
    }
    Ok(parts)
}

fn textual(import: &Import, raw: &Path) -> Result<RawDataset, FormatError> {
    let sizes = text::read(&csv(raw, "num-node-list"), Counts)?;
    if sizes.rows > 1 {
        let problem = format!("is missing, and a set of {} graphs needs it", sizes.rows);
        return Err(FormatError::table(
            &csv(raw, "graph-label"),
            problem,
            "add it, with a row for each graph",
        ));
    }
    let nodes = node_count(sizes)?;
    let edges = only_count(text::read(&csv(raw, "num-edge-list"), Counts)?)?;
    let edges = text::read(&csv(raw, "edge"), Ids(nodes))?.with_rows(edges)?.edge_rows()?;
    let optional = |name| Some(csv(raw, name)).filter(|path| path.exists());
    let features = optional("node-feat").map(|path| text::read(&path, FEATURES)?.features(nodes));
    let labels = optional("node-label").map(|path| text::read(&path, LABELS)?.labels(nodes));
    let (features, labels) = (features.transpose()?, labels.transpose()?);
    let weights = |name: &str| {
        Some(csv(raw, name)).filter(|path| path.exists()).map(|path| text::read(&path, FEATURES))
    };
    RawDataset::new(import.build_graph(nodes, edges, weights)?, features, labels)
}

fn binary(import: &Import, raw: &Path) -> Result<RawDataset, FormatError> {
    let mut data = Archive::open(&raw.join("data.npz"))?;
    let nodes = node_count(data.read("num_nodes_list", Counts)?)?;
    let edges = only_count(data.read("num_edges_list", Counts)?)?;
    let edges = data.read("edge_index", Ids(nodes))?.with_columns(edges)?.edge_columns()?;
    let graph = import.build_graph(nodes, edges, |name| data.optional(name, FEATURES))?;
    let features = data.has("node_feat").then(|| data.read("node_feat", FEATURES)?.features(nodes));
    let labels = Some(raw.join("node-label.npz"))
        .filter(|path| path.exists())
        .map(|path| Archive::open(&path)?.read("node_label", LABELS)?.labels(nodes));
    RawDataset::new(graph, features.transpose()?, labels.transpose()?)
}

fn only_count(list: Table<u64>) -> Result<usize, FormatError> {
    if list.rows > 1 {
        let what = format!("the sizes of {} graphs", list.rows);
        return Err(FormatError::unsupported(&list.path, what, "give a single graph"));
    }
    Ok(list.with_rows(1)?.with_columns(1)?.values[0] as usize)
}

fn node_count(list: Table<u64>) -> Result<usize, FormatError> {
    let path = list.path.clone();
    match only_count(list)? {
        nodes @ ..=Graph::MAX_NODES => Ok(nodes),
        nodes => Err(FormatError::Content { path, cause: GraphError::TooManyNodes { nodes } }),
    }
}

fn split_folder(import: &Import) -> Result<Option<PathBuf>, FormatError> {
    let root = import.path().join("split");
    let entries = fs::read_dir(&root).into_iter().flatten().flatten();
    let mut names: Vec<_> = (entries.filter(|entry| entry.path().is_dir()))
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .filter(|name| !name.starts_with('.'))
        .collect();
    names.sort();
    Ok(import.choose_split(&root, names.clone())?.map(|chosen| root.join(&names[chosen])))
}
