//! Recognising how a source's files are laid out.
//!
//! A layout of arrays has a reader of its own. A layout of tables only says which file has which role.

mod bipartite;
pub mod dgl;
mod folder;
mod gatne;
mod graphbolt;
mod graphsaint;
mod neo4j;
mod npz;
mod ogb;
mod recommenders;
mod tu;

use std::path::Path;

use nhop_graph::Dataset;

use crate::build::raw::RawDataset;
use crate::container::bytes::Input;
use crate::container::files;
use crate::container::sheet::{Role, graphml, json, workbook};
use crate::{FormatError, Import, Result, database};

pub type Reader = fn(&Import) -> Result<RawDataset>;

pub enum Layout {
    /// nhop's own.
    Stored,
    /// With its name.
    Arrays(&'static str, Reader),
    Tables,
    /// With whether that is only a guess, which holds if the tables have keys in common.
    Database(bool),
}

type Recogniser = fn(&Path) -> bool;

const ARRAYS: [(Recogniser, &str, Reader); 7] = [
    (graphbolt::is_at, "GraphBolt", graphbolt::read),
    (ogb::is_at, "OGB", ogb::read),
    (ogb::mag240m::is_at, "MAG240M", ogb::mag240m::read),
    (tu::is_at, "TUDataset", tu::read),
    (gatne::is_at, "GATNE", gatne::read),
    (graphsaint::is_at, "GraphSAINT", graphsaint::read),
    (npz::is_at, "a graph in NumPy's arrays", npz::read),
];

/// The layout of the source of `import`, and `import` with the settings that it implies.
pub fn find(import: &Import) -> Result<(Layout, Import)> {
    let Some(source) = &import.source else {
        return Ok((Layout::Tables, complete(import.clone())?));
    };
    let at = |source: &Path| find(&Import { source: Some(source.into()), ..import.clone() });
    if Dataset::is_at(source) {
        return Ok((Layout::Stored, import.clone()));
    }
    if database::is_at(import, source) {
        return Ok((Layout::Database(false), import.clone()));
    }
    if let Some(&(_, name, read)) = ARRAYS.iter().find(|(is_at, ..)| is_at(source)) {
        return Ok((Layout::Arrays(name, read), npz::implied(ogb::implied(import.clone()))));
    }
    if !source.is_dir() || folder::is_one_table(source)? {
        return Ok((Layout::Tables, complete(import.clone().edges([source]))?));
    }
    let entries = files::data_entries(source)?;
    refuse_by_name(source, &entries)?;
    let raw = source.join("raw");
    let found = match &entries[..] {
        [only] if only.is_dir() || npz::is_at(only) || database::is_sqlite(only) => {
            return at(only);
        }
        [only] if !dgl::is_at(source) => {
            return Ok((Layout::Tables, complete(import.clone().edges([only]))?));
        }
        _ if dgl::is_at(source) => dgl::tables(import),
        _ => match neo4j::tables(import, &entries)?
            .or_else(|| recommenders::tables(import, &entries))
        {
            Some(tables) => Ok(tables),
            None => folder::tables(import),
        },
    };
    match found {
        // PyG keeps a data set's files as it found them.
        Err(FormatError::UnknownLayout { .. }) if entries.contains(&raw) && raw.is_dir() => {
            at(&raw)
        }
        Err(FormatError::UnknownLayout { .. }) if database::may_be_at(source) => {
            Ok((Layout::Database(true), import.clone()))
        }
        found => Ok((Layout::Tables, complete(found?)?)),
    }
}

fn refuse_by_name(folder: &Path, entries: &[std::path::PathBuf]) -> Result<()> {
    let has =
        |test: &dyn Fn(&str) -> bool| entries.iter().any(|path| test(&files::plain_name(path)));
    if has(&|name| name.starts_with("ind.") && name.ends_with(".graph")) {
        let remedy = "loading them would run code, so do that with torch_geometric.datasets.Planetoid, and give numpy.savez its edge_index, x, y and three masks under those names";
        return Err(FormatError::unsupported(folder, "Planetoid's pickles", remedy));
    }
    Ok(())
}

/// `import`, whose tables have their roles, with what their contents imply: one file may hold the nodes as well as
/// the edges, and say that those have no direction.
fn complete(mut import: Import) -> Result<Import> {
    if let [path] = &import.edges[..]
        && path.is_file()
    {
        let input = Input::open(path)?;
        let start = input.start();
        let is_undirected = graphml::direction(&start).or_else(|| json::node_link(&start));
        let is_workbook =
            workbook::starts(&input.head) && !["npz", "pt"].contains(&&*files::ending(path));
        let names_sheet = import.sheet.iter().any(|sheet| sheet.starts_with("nodes="));
        let has_nodes = is_undirected.is_some()
            || neo4j::is_single_export(&start)
            || (is_workbook
                && import.nodes.is_empty()
                && (names_sheet || workbook::has_sheet_for(path, Role::Nodes)?));
        if has_nodes && import.nodes.is_empty() {
            import.nodes = vec![path.clone()];
        }
        if is_undirected == Some(true) && !std::mem::replace(&mut import.undirected, true) {
            import.remark(
                "the file says that the graph is undirected, so each edge is given its reverse",
            );
        }
    }
    bipartite::with_types(neo4j::with_types(import)?)
}
