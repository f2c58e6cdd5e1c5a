//! Neo4j's files: those for its bulk import, whose headers have `:ID` and `:START_ID`, and APOC's single export.

use std::path::{Path, PathBuf};

use crate::container::bytes::Input;
use crate::container::files::{self, with_name};
use crate::container::sheet::names::neo4j;
use crate::{FormatError, Import, Result};

/// The cells of the first line of `start`.
fn header(start: &str) -> Vec<String> {
    let line = start.lines().next().unwrap_or_default();
    line.split([',', ';', '\t', '|']).map(|name| name.trim().trim_matches('"').into()).collect()
}

/// The header of `path`, if that is a file of text.
fn header_of(path: &Path) -> Result<Vec<String>> {
    let is_text = path.is_file() && ["csv", "tsv", "txt"].contains(&&*files::ending(path));
    Ok(if is_text { header(&Input::glance(path)?) } else { Vec::new() })
}

/// If `header` has a column with `keyword`, its id space, or nothing.
fn space<'a>(header: &'a [String], keyword: &str) -> Option<&'a str> {
    header.iter().find_map(|name| neo4j(name, keyword))
}

pub fn is_single_export(start: &str) -> bool {
    let header = header(start);
    ["_id", "_start", "_end"].iter().all(|name| header.iter().any(|other| other == name))
}

/// `import` with those of `entries` that are Neo4j's, if any holds edges.
pub fn tables(import: &Import, entries: &[PathBuf]) -> Result<Option<Import>> {
    let (mut edges, mut nodes) = (Vec::new(), Vec::new());
    for path in entries.iter().take(1000) {
        let header = header_of(path).unwrap_or_default();
        let is_neo4j = space(&header, "START_ID").or(space(&header, "ID")).is_some();
        if is_neo4j
            && Input::glance(path)?.trim().lines().count() == 1
            && files::stem(path).contains("head")
        {
            let remedy = "put each header above its rows, as `cat roles_header.csv roles.csv` does";
            return Err(FormatError::table(path, "is one of Neo4j's separate headers", remedy));
        }
        edges.extend(space(&header, "START_ID").map(|_| path.clone()));
        nodes.extend(space(&header, "ID").map(|_| path.clone()));
    }
    let nodes = if import.nodes.is_empty() { nodes } else { import.nodes.clone() };
    Ok((!edges.is_empty()).then(|| Import { edges, nodes, ..import.clone() }))
}

/// `import` with types in the names of its files, if they are Neo4j's and have several id spaces or kinds of node.
pub fn with_types(mut import: Import) -> Result<Import> {
    let headers = |paths: &[PathBuf]| {
        paths.iter().take(1000).map(|path| header_of(path)).collect::<Result<Vec<_>>>()
    };
    let (edges, nodes) = (headers(&import.edges)?, headers(&import.nodes)?);
    if edges.iter().any(|header| space(header, "START_ID").is_none())
        || nodes.iter().any(|header| space(header, "ID").is_none())
    {
        return Ok(import);
    }
    let ends =
        |header| ["START_ID", "END_ID"].map(|keyword| space(header, keyword).unwrap_or_default());
    let differ = |headers: &[Vec<String>]| headers.windows(2).any(|pair| pair[0] != pair[1]);
    let has_types = differ(&nodes)
        || edges
            .iter()
            .map(|header| ends(header))
            .any(|[source, destination]| source != destination);
    for (path, header) in import.nodes.iter_mut().zip(&nodes).filter(|_| has_types) {
        let name = space(header, "ID")
            .filter(|space| !space.is_empty())
            .map_or(files::stem(path), String::from);
        *path = with_name(Some(&name), path);
    }
    for (path, header) in
        import.edges.iter_mut().zip(&edges).filter(|_| has_types || differ(&edges))
    {
        let name = match ends(header) {
            [source, destination] if has_types && !source.is_empty() => {
                format!("{source}:{}:{destination}", files::stem(path))
            }
            _ => files::stem(path),
        };
        *path = with_name(Some(&name), path);
    }
    Ok(import)
}
