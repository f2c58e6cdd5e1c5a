//! A folder of tables whose names say what they are, as LINQS, MUSAE and OpenNE publish them.

use std::path::{Path, PathBuf};

use crate::error::listed;
use crate::{FormatError, Import, Result, files, tables};

/// For each role, the words that mark its file. An earlier word wins.
const EDGES: &[&str] = &["adjlist", ".cites", "edge", "links", ".mtx"];
const LABELS: &[&str] = &["label", "target", "category", "classes"];
const FEATURES: &[&str] = &["feat", ".json"];
const NODES: &[&str] = &[".content", "node", "vertices"];

/// Whether `path` is named as a knowledge graph's training triples are.
pub(crate) fn is_training_set(path: &Path) -> bool {
    files::plain_name(path).starts_with("train.")
}

/// The files of validation and test triples in `folder`.
pub(crate) fn held_out_sets(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_held_out = |path: &PathBuf| {
        ["valid.", "dev.", "test."].iter().any(|start| files::plain_name(path).starts_with(start))
    };
    Ok(files::visible_entries(folder)?.into_iter().filter(is_held_out).collect())
}

/// Whether `path` is named as a split of nodes is.
fn is_split(path: &Path) -> bool {
    let name = files::plain_name(path);
    let has =
        |words: &[&str]| name.split(|c: char| !c.is_alphabetic()).any(|word| words.contains(&word));
    has(&["split", "splits"])
        || (has(&["train"]) && has(&["mask", "masks", "idx", "ids", "index", "indices"]))
}

/// `import`, with the files of its source in the roles for which it names none.
pub(crate) fn tables_in(import: &Import) -> Result<Import> {
    let (folder, mut import) = (import.path().to_path_buf(), import.clone());
    let mut left = files::data_entries(&folder)?;
    let triples = Vec::from_iter(left.iter().filter(|path| tables::is_triples(path)).cloned());
    let training = left.iter().find(|path| is_training_set(path)).filter(|_| {
        !left.iter().any(|path| EDGES.iter().any(|word| files::plain_name(path).contains(word)))
    });
    if !triples.is_empty() || training.is_some() {
        let edges =
            if triples.is_empty() { training.cloned().into_iter().collect() } else { triples };
        return Ok(import.edges(edges));
    }
    let Import { edges, labels, features, nodes, .. } = &mut import;
    let roles = [
        (EDGES, "--edges", edges),
        (LABELS, "--labels", labels),
        (FEATURES, "--features", features),
        (NODES, "--nodes", nodes),
    ];
    for (words, flag, chosen) in roles {
        let has = |path: &PathBuf, word: &str| files::plain_name(path).contains(word);
        let marked: Vec<_> =
            left.extract_if(.., |path| words.iter().any(|word| has(path, word))).collect();
        let word = words.iter().find(|word| marked.iter().any(|path| has(path, word)));
        let Some(word) = word.filter(|_| chosen.is_empty()) else { continue };
        chosen.extend(marked.into_iter().filter(|path| has(path, word)));
        // Parts of one table differ only in their numbers.
        let names = Vec::from_iter(chosen.iter().map(|path| files::plain_name(path)));
        let stem = |name: &String| name.replace(|c: char| c.is_ascii_digit(), "");
        if names.iter().any(|name| stem(name) != stem(&names[0])) {
            let problem = format!("could have its {} in any of {}", &flag[2..], listed(&names));
            return Err(FormatError::table(&folder, problem, format!("name the file with {flag}")));
        }
    }
    if import.edges.is_empty() {
        return Err(FormatError::UnknownLayout { path: folder });
    }
    let is_chosen = import.split.is_some() || import.split_column.is_some();
    let has_labels = !import.labels.is_empty() || !import.label.is_empty();
    // A run that predicts has its encoders, and needs no split.
    if let Some(split) = left.iter().find(|path| is_split(path))
        && has_labels
        && !(is_chosen || import.splits_as_first_release || import.encoding.is_some())
    {
        let remedy = "give it as a column of the nodes with --split-column, or ask for a random one with --split 0.6,0.2,0.2";
        return Err(FormatError::table(
            split,
            "looks like a split, which nhop cannot read in this form",
            remedy,
        ));
    }
    Ok(import)
}
