//! A folder of tables whose names say what they are, as LINQS, MUSAE, OpenNE and knowledge graphs are published.

use std::path::{Path, PathBuf};

use nhop_graph::Split;

use crate::build::rdf;
use crate::container::files::{self, plain_name};
use crate::container::sheet::names::{has_word, words};
use crate::error::listed;
use crate::roles::edge_files::EdgeFiles;
use crate::roles::edges::EdgeSheet;
use crate::roles::splits::split_named;
use crate::{FormatError, Import, Result};

/// For each role, the words that mark its file. An earlier word wins.
const EDGES: &[&str] = &["adjlist", ".cites", "edge", "links", ".mtx", ".graphml"];
const LABELS: &[&str] = &["label", "target", "category", "classes"];
const FEATURES: &[&str] = &["feat", ".json"];
const NODES: &[&str] = &[".content", "node", "vertices"];

/// Whether `folder` holds the parts of one table, as Spark, Dask and Hive write them.
pub fn is_one_table(folder: &Path) -> Result<bool> {
    let is_part = |path: &PathBuf| {
        ["part-", "part."].iter().any(|start| plain_name(path).starts_with(start))
            || (path.is_dir() && plain_name(path).contains('='))
    };
    let entries = files::visible_entries(folder)?;
    Ok(!entries.is_empty() && entries.iter().all(is_part))
}

/// The files that hold links of `split`: `train.txt`, or as OpenKE has it, `train2id.txt`.
fn links_of(entries: &[PathBuf], split: Split) -> Vec<PathBuf> {
    let named = |ending: &str| {
        let is_of_split = |path: &&PathBuf| {
            path.is_file()
                && files::stem(path).strip_suffix(ending).and_then(split_named) == Some(split)
        };
        Vec::from_iter(entries.iter().filter(is_of_split).cloned())
    };
    Some(named("")).filter(|files| !files.is_empty()).unwrap_or_else(|| named("2id"))
}

/// `import` of a folder with a file of links for each split.
fn published_links(import: Import, entries: &[PathBuf]) -> Result<Import> {
    let [edges, valid_edges, test_edges] = Split::ALL.map(|split| links_of(entries, split));
    let import = Import { edges, valid_edges, test_edges, is_published: true, ..import };
    let table = EdgeSheet::open(&import, &EdgeFiles::all(&import)[0], &Default::default())?;
    // Tables of examples are called so too.
    match table.triple[1].is_some()
        || table.has_named_ends()
        || (table.sheet.names.len() == 2 && !table.sheet.has_header())
    {
        true => Ok(import),
        false => Err(FormatError::UnknownLayout { path: import.path().into() }),
    }
}

/// The part of a split of nodes that the array `path` is named as, such as `train_mask.npy` or `idx_test.npy`.
fn part_of_split(path: &Path) -> Option<Split> {
    let name = plain_name(path);
    let is_marked = has_word(&name, &["mask", "masks", "idx", "ids", "index", "indices"]);
    words(&name).iter().find_map(|word| split_named(word)).filter(|_| is_marked)
}

/// Finds the arrays of a split among `entries`, or refuses one that is in another form.
fn find_split(import: &mut Import, entries: &[PathBuf]) -> Result<()> {
    if (import.labels.is_empty() && import.label.is_empty())
        || import.as_first_release
        || import.split_column.is_some()
    {
        return Ok(());
    }
    let array = |split| {
        entries
            .iter()
            .find(|path| part_of_split(path) == Some(split) && files::ending(path) == "npy")
            .cloned()
    };
    if array(Split::Train).is_some() {
        import.split_files = Split::ALL.map(array);
        return Ok(());
    }
    let is_split = |path: &&PathBuf| {
        has_word(&plain_name(path), &["split", "splits"])
            || part_of_split(path) == Some(Split::Train)
    };
    // A run that predicts has its encoders, and needs no split.
    entries.iter().find(is_split).filter(|_| import.split.is_none() && import.fitted.is_none()).map_or(Ok(()), |split| {
        let remedy = "give it as a column of the nodes with --split-column, or ask for a random one with --split 0.6,0.2,0.2";
        Err(FormatError::table(split, "looks like a split, which nhop cannot read in this form", remedy))
    })
}

/// `import`, with the files of its source in the roles for which it names none.
pub fn tables(import: &Import) -> Result<Import> {
    let (folder, mut import) = (import.path().to_path_buf(), import.clone());
    let mut left = files::data_entries(&folder)?;
    let has = |path: &PathBuf, word: &str| {
        plain_name(path).contains(word) && !(word == ".json" && plain_name(path).contains("node"))
    };
    let triples = Vec::from_iter(left.iter().filter(|path| rdf::is_triples(path)).cloned());
    if !triples.is_empty() {
        return Ok(import.edges(triples));
    }
    if !links_of(&left, Split::Train).is_empty()
        && !left.iter().any(|path| EDGES.iter().any(|word| has(path, word)))
    {
        return published_links(import, &left);
    }
    // Edges' features and labels are named after them, and are no edges.
    let is_of_edges = |path: &PathBuf| {
        has(path, "edge")
            && ["feat", "attr", "label", "weight", "type"].iter().any(|word| has(path, word))
    };
    if left.iter().any(|path| has(path, "edge") && !is_of_edges(path)) {
        left.retain(|path| !is_of_edges(path));
    }
    let has_both = |path: &mut PathBuf| {
        has(path, "feat")
            && has(path, "label")
            && !has(path, "edge")
            && import.nodes.is_empty()
            && !import.as_first_release
    };
    let both = Vec::from_iter(left.extract_if(.., has_both));
    if !both.is_empty() {
        (import.nodes, import.finds_label) = (both, true);
    }
    let Import { edges, labels, features, nodes, .. } = &mut import;
    for (words, flag, chosen) in [
        (EDGES, "--edges", edges),
        (LABELS, "--labels", labels),
        (FEATURES, "--features", features),
        (NODES, "--nodes", nodes),
    ] {
        let marked =
            Vec::from_iter(left.extract_if(.., |path| words.iter().any(|word| has(path, word))));
        let word = words.iter().find(|word| marked.iter().any(|path| has(path, word)));
        let Some(word) = word.filter(|_| chosen.is_empty()) else { continue };
        chosen.extend(marked.into_iter().filter(|path| has(path, word) && !has(path, ".ids.csv")));
        if !files::are_parts(chosen) {
            let problem = format!(
                "could have its {} in any of {}",
                &flag[2..],
                listed(&Vec::from_iter(chosen.iter().map(|path| plain_name(path))))
            );
            return Err(FormatError::table(&folder, problem, format!("name the file with {flag}")));
        }
    }
    if import.edges.is_empty() {
        return Err(FormatError::UnknownLayout { path: folder });
    }
    find_split(&mut import, &left)?;
    Ok(import)
}
