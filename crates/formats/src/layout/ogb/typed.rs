//! OGB's layout for graphs with types, as ogbn-mag has it.

use std::path::{Path, PathBuf};

use nhop_graph::{Graph, Split};

use super::{FEATURES, LABELS, csv, only_count, split_folder};
use crate::build::held_out::HeldOut;
use crate::build::raw::RawDataset;
use crate::build::typed_graph::TypedGraph;
use crate::container::array::text;
use crate::container::array::{Counts, Ids, Rule};
use crate::container::sheet::{Reading, Role, Sheet};
use crate::{FormatError, Import, Result};

fn open(path: PathBuf, has_header: bool) -> Result<Sheet> {
    Sheet::open(&[path], &Reading { header: (Some(has_header), None), ..Reading::new(Role::Nodes) })
}

fn read_types(path: &Path) -> Result<Vec<(String, usize)>> {
    let sheet = open(path.into(), true)?;
    let counts = sheet.collect(|row| {
        let count = |at| {
            row.number(at)
                .and_then(|n| Counts.admit(n))
                .ok_or_else(|| row.refuse(at, &Counts.wanted(), "fix it"))
        };
        (0..row.len()).map(count).collect::<Result<Vec<_>>>()
    })?;
    let [counts] = &counts[..] else {
        return Err(FormatError::unsupported(
            path,
            format!("the sizes of {} graphs", counts.len()),
            "give a single graph",
        ));
    };
    Ok(sheet.names.iter().cloned().zip(counts.iter().map(|&count| count as usize)).collect())
}

pub(super) fn read(import: &Import, raw: &Path) -> Result<RawDataset> {
    let (split, path) = (split_folder(import)?, csv(raw, "num-node-dict"));
    let mut graph = TypedGraph::new(import, &path, read_types(&path)?)?;
    let triples = open(csv(raw, "triplet-type-list"), false)?;
    for triple in triples.collect(|row| {
        Ok(Vec::from_iter((0..row.len()).map(|at| row.cell(at).text().into_owned())))
    })? {
        let [source, name, destination] = &triple[..] else {
            return Err(FormatError::Count {
                path: triples.path().into(),
                what: "columns",
                found: triple.len(),
                expected: 3,
            });
        };
        let folder = raw.join("relations").join(triple.join("___"));
        let (path, count) = (
            csv(&folder, "edge"),
            only_count(text::read(&csv(&folder, "num-edge-list"), Counts)?)?,
        );
        let ends = text::read(&path, Ids(Graph::MAX_NODES))?.with_rows(count)?.edge_rows()?;
        let weights = import.weight.as_ref().map(|name| {
            text::read(&csv(&folder, name), FEATURES)?.with_rows(count)?.with_columns(1)
        });
        let weights = weights.transpose()?.map(|table| table.values);
        graph.add_edges(
            [source, name, destination],
            [&ends[0], &ends[1]],
            weights.as_deref(),
            &path,
        )?;
    }
    let mut labelled = None;
    for (index, (name, nodes)) in graph.types().into_iter().enumerate() {
        let optional = |table: &str| {
            Some(csv(&raw.join(table).join(&name), table)).filter(|path| path.exists())
        };
        if let Some(path) = optional("node-feat") {
            graph.set_features(index, text::read(&path, FEATURES)?.features(nodes)?);
        }
        if let Some(path) = optional("node-label")
            && labelled.replace((index, name, text::read(&path, LABELS)?.labels(nodes)?)).is_some()
        {
            return Err(FormatError::unsupported(
                &path,
                "labels for a second type of node",
                "keep those of one",
            ));
        }
    }
    let Some((index, name, labels)) = labelled else {
        let unread = |folder: PathBuf| {
            HeldOut::unread(format!(
                "{}: splits of links are not read for OGB's typed graphs",
                folder.display()
            ))
        };
        return Ok(RawDataset {
            held_out: split.map(unread).unwrap_or_default(),
            ..graph.finish(0, None, None)?
        });
    };
    let splits = split.map(|folder| {
        let read = |split: Split| {
            text::read(&csv(&folder.join(&name), &split.to_string()), Ids(labels.rows()))?.nodes()
        };
        let [train, valid, test] = Split::ALL.map(read);
        Ok::<_, FormatError>(([train?, valid?, test?], folder))
    });
    let splits = splits.transpose()?;
    graph.finish(index, Some(labels), splits)
}
