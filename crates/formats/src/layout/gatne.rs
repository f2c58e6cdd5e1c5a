//! GATNE's text files: `train.txt` of `relation source destination`; `valid.txt` and `test.txt`, which add
//! 1 for a link or 0 for none; and perhaps `feature.txt`, in word2vec's format.

use std::collections::HashSet;
use std::path::Path;

use nhop_graph::{Features, Graph, GraphBuilder, GraphError, Link, NodeType};

use crate::build::held_out::HeldOut;
use crate::build::ids::Ids;
use crate::build::raw::RawDataset;
use crate::container::sheet::{Reading, Role, Row, Sheet};
use crate::error::excerpt;
use crate::{FormatError, Import, Result};

fn open(path: &Path) -> Result<Sheet> {
    Sheet::open(
        &[path.into()],
        &Reading { header: (Some(false), None), is_ragged: true, ..Reading::new(Role::Edges) },
    )
}

/// The number of cells in `row`, without those that blanks at its end leave.
fn filled(row: &Row) -> usize {
    (0..row.len()).rposition(|at| !row.cell(at).is_empty()).map_or(0, |last| last + 1)
}

pub(crate) fn is_at(folder: &Path) -> bool {
    let is_marked = |row: &Vec<String>| row.len() >= 4 && ["0", "1"].contains(&&*row[3]);
    let are_marked = |rows: &[Vec<String>]| {
        !rows.is_empty() && 2 * rows.iter().filter(|row| is_marked(row)).count() >= rows.len()
    };
    folder.join("train.txt").exists()
        && open(&folder.join("valid.txt")).is_ok_and(|sheet| are_marked(&sheet.sample))
}

/// The links of the file at `path` that are real, and those that are not.
fn links(
    path: &Path,
    columns: usize,
    nodes: &mut Ids,
    relations: &mut Ids,
) -> Result<[Vec<Link>; 2]> {
    let rows = open(path)?.collect(|row| {
        if filled(row) != columns {
            let problem = format!("has {} values, where GATNE's format has {columns}", filled(row));
            return Err(FormatError::line(path, row.line, problem, "fix or remove it"));
        }
        let mark = ["1", "0"].iter().position(|mark| columns == 3 || *mark == row.cell(3).text());
        Ok((
            [row.id(0)?, row.id(1)?, row.id(2)?].map(String::from),
            mark.ok_or_else(|| row.refuse(3, "1 or 0", "fix or remove it"))?,
        ))
    })?;
    let mut links = <[Vec<Link>; 2]>::default();
    for ([relation, source, destination], mark) in rows {
        links[mark].push(Link::new(
            nodes.intern(&source)?,
            nodes.intern(&destination)?,
            relations.intern(&relation)?,
        ));
    }
    Ok(links)
}

/// Features in the order of `nodes`, to which it adds those that only it names. Others get zeros.
fn features(path: &Path, nodes: &mut Ids) -> Result<Features> {
    let rows = open(path)?.collect(|row| {
        let value = |column| {
            let value =
                row.number(column).map(|value| value as f32).filter(|value| value.is_finite());
            value.ok_or_else(|| row.refuse(column, "a finite number", "fix it"))
        };
        Ok((
            row.line,
            row.id(0)?.to_string(),
            (1..filled(row)).map(value).collect::<Result<Vec<_>>>()?,
        ))
    })?;
    let has_counts =
        matches!(&rows[..], [(.., counts), (.., first), ..] if counts[..] == [first.len() as f32]);
    let rows = &rows[usize::from(has_counts)..];
    let (width, mut values) = (rows.first().map_or(0, |row| row.2.len()), Vec::new());
    if !rows.iter().any(|row| nodes.find(&row.1).is_some()) {
        return Err(FormatError::table(
            path,
            "none of its ids is that of a node",
            "check that the files belong together",
        ));
    }
    let mut seen = HashSet::new();
    for (line, id, row) in rows {
        if !seen.insert(id) {
            return Err(FormatError::line(
                path,
                *line,
                format!("repeats the id `{}`", excerpt(id)),
                "remove one",
            ));
        }
        if row.len() != width {
            return Err(FormatError::line(
                path,
                *line,
                format!("has {} features, and the first row {width}", row.len()),
                "fix or remove it",
            ));
        }
        let start = nodes.intern(id)? as usize * width;
        values.resize(nodes.count() * width, 0.0);
        values[start..start + width].copy_from_slice(row);
    }
    Features::new(values, width).map_err(FormatError::content(path))
}

pub(crate) fn read(import: &Import) -> Result<RawDataset> {
    import.choose_split(import.path(), Vec::new())?;
    let (path, mut nodes, mut relations) =
        (|name| import.path().join(name), Ids::default(), Ids::default());
    let [train, _] = links(&path("train.txt"), 3, &mut nodes, &mut relations)?;
    let [valid, false_valid] = links(&path("valid.txt"), 4, &mut nodes, &mut relations)?;
    let [test, false_test] = links(&path("test.txt"), 4, &mut nodes, &mut relations)?;
    let features = Some(path("feature.txt"))
        .filter(|path| path.exists())
        .map(|path| features(&path, &mut nodes))
        .transpose()?;
    if relations.count() > Graph::MAX_RELATIONS {
        return Err(FormatError::content(import.path())(GraphError::TooManyRelations {
            relations: relations.count(),
        }));
    }
    let (sources, destinations, kinds): (Vec<_>, Vec<_>, Vec<_>) = train
        .iter()
        .map(|link| (link.source.get(), link.destination.get(), link.relation as u16))
        .collect();
    let names =
        (0..relations.count() as u32).map(|relation| relations.text(relation).into()).collect();
    let graph = GraphBuilder::new(nodes.count(), &sources, &destinations)
        .relations(&kinds, names)
        .undirected(import.undirected)
        .build()?;
    let node_types = vec![
        NodeType::new("node", nodes.count())
            .with_features(features)?
            .with_ids(nodes.into_texts())?,
    ];
    Ok(RawDataset {
        node_types,
        held_out: HeldOut {
            links: [valid, test],
            non_links: [false_valid, false_test],
            is_published: true,
            unread: None,
        },
        ..RawDataset::new(graph, None, None)?
    })
}
