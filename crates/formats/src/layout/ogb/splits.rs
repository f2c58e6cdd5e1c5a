//! OGB's splits: of nodes, graphs or links, as CSV files or as `torch.save` wrote them.

use std::path::{Path, PathBuf};

use nhop_graph::{Graph, Link, Split, Splits};

use super::csv;
use crate::build::held_out::{HeldOut, corrupted};
use crate::build::raw::RawDataset;
use crate::container::array::saved::{self, Saved};
use crate::container::array::text;
use crate::container::array::{Ids, Table};
use crate::{FormatError, Import, Result};

/// Whether the split in `folder` is kept as `torch.save` wrote it.
fn is_saved(folder: &Path) -> bool {
    folder.join("train.pt").exists() && !csv(folder, "test").exists()
}

/// The links and the non-links of one part, under the keys of any of OGB's sets of links.
fn saved_links(saved: &Saved, path: &Path, graph: &Graph) -> Result<[Vec<Link>; 2]> {
    let nodes = |key| saved.ids(Some(key), graph.node_count());
    let optional = |key| saved.has(key).then(|| nodes(key)).transpose();
    if saved.has("edge") {
        let non_links = optional("edge_neg")?.map(Table::links).transpose()?;
        return Ok([nodes("edge")?.links()?, non_links.unwrap_or_default()]);
    }
    let [source, destination, other_sources, other_destinations] = match saved.has("head") {
        true => ["head", "tail", "head_neg", "tail_neg"],
        false => ["source_node", "target_node", "source_node_neg", "target_node_neg"],
    };
    if saved.has("relation") && graph.relations().is_none() {
        let problem = "has relations, which the graph lacks";
        return Err(FormatError::table(
            path,
            problem,
            "name their file, as in --relation edge_reltype",
        ));
    }
    let sources = nodes(source)?.with_columns(1)?;
    let column = |table: Table<u32>| {
        Ok::<_, FormatError>(table.with_rows(sources.rows)?.with_columns(1)?.values)
    };
    let destinations = column(nodes(destination)?)?;
    let relations =
        saved.has("relation").then(|| column(saved.ids(Some("relation"), graph.relation_count())?));
    let relations = relations.transpose()?.unwrap_or_default();
    let link = |at: usize| {
        Link::new(sources.values[at], destinations[at], relations.get(at).copied().unwrap_or(0))
    };
    let links = Vec::from_iter((0..sources.rows).map(link));
    let non_links = corrupted(&links, [optional(other_sources)?, optional(other_destinations)?])?;
    Ok([links, non_links])
}

/// Adds the split in `folder` to `parts`.
pub(super) fn read(import: &Import, folder: PathBuf, parts: &mut RawDataset) -> Result<()> {
    let count = parts.membership.as_ref().map_or(parts.graph.node_count(), |set| set.count);
    let (is_saved, saved_at) =
        (is_saved(&folder), |split: Split| folder.join(format!("{split}.pt")));
    if is_saved && import.as_first_release {
        return Ok(());
    }
    let is_of_links =
        |saved: &Saved| Ok(["edge", "head", "source_node"].iter().any(|key| saved.has(key)));
    if is_saved && (parts.labels.is_none() || saved::read(&saved_at(Split::Test), is_of_links)?) {
        let links = |path: &Path| saved::read(path, |saved| saved_links(saved, path, &parts.graph));
        parts.held_out = HeldOut::published(|split| links(&saved_at(split)));
        return Ok(());
    }
    let read = |split: Split| match is_saved {
        true => saved::read(&saved_at(split), |saved| saved.ids(None, count)),
        false => text::read(&csv(&folder, &split.to_string()), Ids(count)),
    };
    let (valid, test) = (read(Split::Valid)?, read(Split::Test)?);
    if valid.columns == 2 || test.columns == 2 {
        let links = [valid.links()?, test.links()?];
        parts.held_out = HeldOut { links, is_published: true, ..HeldOut::default() };
    } else {
        let [train, valid, test] = [read(Split::Train)?.nodes()?, valid.nodes()?, test.nodes()?];
        let splits = match (&parts.labels, &parts.membership) {
            // A molecule may have been measured for none of the tasks.
            (Some(labels), Some(_)) => import.labelled_splits([train, valid, test], labels),
            _ => Splits::new(train, valid, test),
        };
        parts.splits = Some((splits, folder));
    }
    Ok(())
}
