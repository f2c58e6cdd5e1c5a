//! `--bipartite`: the two ends of the edges are two types of node, named after their columns.

use std::path::PathBuf;

use crate::container::files::{self, split_name, with_name};
use crate::container::sheet::names::{is_destination_name, is_source_name, thing};
use crate::container::sheet::{Role, Sheet};
use crate::roles::edge_files::EdgeFiles;
use crate::roles::edges::EdgeSheet;
use crate::{FormatError, Import, Result};

const UNNAMED: [&str; 2] = ["user", "item"];

/// The two types: those of an earlier import, or what the columns of the first table of edges are called.
fn types(import: &Import) -> Result<[String; 2]> {
    let earlier = import.fitted.iter().flat_map(|fitted| &fitted.relations).next();
    if let Some(&[source, _, destination]) =
        earlier.map(|name| Vec::from_iter(name.split(':'))).as_deref()
    {
        return Ok([source, destination].map(String::from));
    }
    let first = EdgeFiles::all(import).swap_remove(0);
    let path = &first.paths[0];
    // A pipe can be opened only once.
    if !(path.is_file() || path.is_dir()) || ["npy", "npz", "mtx"].contains(&&*files::ending(path))
    {
        return Ok(UNNAMED.map(String::from));
    }
    let table = EdgeSheet::open(import, &first, &Default::default())?;
    let (names, things) = (table.end_names(), table.end_names().map(thing));
    let are_things = table.sheet.has_header()
        && !is_source_name(names[0])
        && !is_destination_name(names[1])
        && things[0] != things[1]
        && things.iter().all(|thing| thing.len() > 1);
    Ok(if are_things { things } else { UNNAMED.map(String::from) })
}

/// Which of `types` the table at `path` is of, going by the name of a column or of the file.
fn type_of<'a>(import: &Import, path: &PathBuf, types: &'a [String; 2]) -> Option<&'a str> {
    let reading = import.reading(Role::Nodes, []).ok().filter(|_| path.is_file() || path.is_dir());
    let sheet = reading.and_then(|reading| Sheet::open(std::slice::from_ref(path), &reading).ok());
    let named = |name: &str| {
        types
            .iter()
            .find(|node_type| [name, name.trim_end_matches('s')].contains(&node_type.as_str()))
    };
    let column = sheet
        .iter()
        .flat_map(|sheet| sheet.names.iter().take(2))
        .find_map(|name| named(&thing(name)));
    column.or_else(|| files::stem(path).split(['_', '-']).find_map(named)).map(String::as_str)
}

/// `import` with the types in the names of its files, if it is bipartite.
pub fn with_types(mut import: Import) -> Result<Import> {
    if !import.bipartite {
        return Ok(import);
    }
    if import.src_type.is_some() || import.dst_type.is_some() || import.node_type.is_some() {
        return Err(FormatError::Options(
            "--bipartite makes the types itself; leave it out beside columns of types".into(),
        ));
    }
    if import.edges.iter().all(|path| split_name(path).0.is_some_and(|name| name.contains(':'))) {
        return Ok(import);
    }
    let (types, plain) = (types(&import)?, import.clone());
    let [edges, valid, test, nodes, labels, features] = import.tables_mut();
    for path in [edges, valid, test].into_iter().flatten() {
        if let (relation, file) = split_name(path)
            && !relation.is_some_and(|name| name.contains(':'))
        {
            *path = with_name(
                Some(&format!("{}:{}:{}", types[0], relation.unwrap_or("edge"), types[1])),
                file,
            );
        }
    }
    for (paths, flag) in [(nodes, "--nodes"), (labels, "--labels"), (features, "--features")] {
        for path in paths.iter_mut().filter(|path| split_name(path).0.is_none()) {
            match type_of(&plain, path, &types) {
                // Features may have the type in each id.
                None if flag == "--features" => {}
                None => {
                    return Err(FormatError::table(
                        path,
                        "could be of either type of node",
                        format!("pass {flag} {}=FILE or {flag} {}=FILE", types[0], types[1]),
                    ));
                }
                found => *path = with_name(found, path),
            }
        }
    }
    Ok(import)
}
