//! A request's rows of nodes. As with `--add`, a row replaces those features of a known node that it has columns for.

use std::ops::Range;

use nhop_graph::{Clock, EdgeRow, Features, Link, NodeId, Storage};

use super::catalog::Catalog;
use super::draft::Draft;
use crate::Result;
use crate::build::additions::OneHot;
use crate::container::sheet::Object;
use crate::derived::Raw;
use crate::encoder::{Encoder, tokens};
use crate::error::{excerpt, listed};
use crate::roles::key_of;
use crate::roles::times::{Survey, TimeColumn, kind_of};
use crate::schema::Target;

/// The key of the features that came as an array or a JSON file.
pub const GIVEN: &str = "features";

/// The id in `row`, if it is that of a node of this type.
pub fn id(catalog: &Catalog, row: &Object, node_type: usize) -> Result<Option<String>> {
    let key = catalog.table(node_type).and_then(|table| table.primary_key.as_ref());
    let columns = key
        .and_then(|key| key.names().iter().map(|name| row.find(name)).collect::<Option<Vec<_>>>());
    if let Some(columns) = columns {
        let id = key_of(&row.row(), &columns)
            .ok_or_else(|| row.refuse("has a blank key", "fill it in"))?;
        return Ok(Some(id.into()));
    }
    let known = catalog
        .notes
        .headings
        .nodes
        .get(catalog.type_name(node_type))
        .into_iter()
        .flat_map(|all| &all.ids);
    let column =
        row.find_any(known.chain(&catalog.notes.import.id).map(String::as_str).chain(["id"]));
    Ok(column.map(|column| row.row().id(column)).transpose()?.map(String::from))
}

/// The time in `column` of `row`, on `clock`.
pub fn time(row: &Object, column: usize, clock: Clock) -> Result<i64> {
    let (row, mut survey) = (row.row(), Survey::default());
    let stamp = TimeColumn::plain(column).require(&row, &mut survey)?;
    let wanted = format!("like the data's times, which are {}", kind_of(clock));
    stamp.on(clock).ok_or_else(|| row.refuse(column, &wanted, "fix it"))
}

/// The name of the column that says from when the nodes of this type exist.
pub fn time_name(catalog: &Catalog, node_type: usize) -> Option<&String> {
    let known = catalog.notes.headings.nodes.get(catalog.type_name(node_type));
    catalog
        .table(node_type)
        .map_or(known.and_then(|all| all.time.as_ref()), |table| table.time.as_ref())
}

/// The columns that the features of a type are made of, table by table.
fn needed(catalog: &Catalog, node_type: usize) -> impl Iterator<Item = Vec<&(String, Encoder)>> {
    let tables = catalog.encoding(node_type).into_iter().flat_map(|encoding| &encoding.tables);
    tables.map(|table| {
        table.iter().filter(|column| !matches!(column.1, Encoder::Ignored(_))).collect()
    })
}

/// The type that `row` names; or else the one with the most columns among those that it has all columns of.
fn type_of(catalog: &Catalog, row: &Object) -> Result<usize> {
    let (types, cells) = (catalog.data.node_types(), row.row());
    let named =
        |column: usize| types.iter().position(|nodes| nodes.name() == cells.cell(column).text());
    let unclear = |problem: &str| {
        let names = listed(&Vec::from_iter(types.iter().map(|nodes| nodes.name())));
        row.refuse(problem, format!("give it a `node_type`, one of {names}"))
    };
    let columns =
        |node_type| needed(catalog, node_type).flatten().map(|column| row.find(&column.0));
    let is_no_feature =
        |&column: &usize| !(0..types.len()).flat_map(columns).any(|found| found == Some(column));
    if types.len() == 1 {
        return Ok(0);
    }
    let keys = catalog.notes.import.node_type.iter().map(String::as_str).chain(["node_type"]);
    if let Some(column) = keys.filter_map(|key| row.find(key)).find(is_no_feature) {
        return named(column).ok_or_else(|| unclear("names none of the data's types"));
    }
    if let Some(node_type) = row.find("type").filter(is_no_feature).and_then(named) {
        return Ok(node_type);
    }
    let has_all = |&node_type: &usize| {
        id(catalog, row, node_type).is_ok_and(|id| id.is_some())
            && columns(node_type).all(|found| found.is_some())
    };
    let mut fitting = Vec::from_iter(
        (0..types.len()).filter(has_all).map(|node_type| (columns(node_type).count(), node_type)),
    );
    fitting.sort_unstable();
    let best = fitting.pop().filter(|best| fitting.last().is_none_or(|next| next.0 < best.0));
    best.map(|best| best.1).ok_or_else(|| unclear("does not show its type"))
}

/// The features in `column`: so many numbers; or if they are kept `sparse`, perhaps the positions of some ones.
pub fn given(
    row: &Object,
    column: usize,
    (width, sparse): (usize, bool),
) -> Result<Vec<(u32, f32)>> {
    let (row, is_place) =
        (row.row(), |&at: &f64| at.fract() == 0.0 && (0.0..width as f64).contains(&at));
    match row
        .cell(column)
        .numbers()
        .filter(|all| all.iter().all(|&value| (value as f32).is_finite()))
    {
        Some(all) if all.len() == width => {
            Ok((0..).zip(all.iter().map(|&value| value as f32)).collect())
        }
        Some(all) if sparse && all.iter().all(is_place) => {
            Ok(std::collections::BTreeSet::from_iter(all.iter().map(|&at| at as u32))
                .into_iter()
                .map(|at| (at, 1.0))
                .collect())
        }
        _ => {
            let or = if sparse { ", or of the positions that are 1" } else { "" };
            Err(row.refuse(column, &format!("a list of {width} finite numbers{or}"), "fix it"))
        }
    }
}

/// Replaces what `row` gives of `raw`. It must give all if the node `is_new`. Returns whether it gave any.
fn fill(
    draft: &mut Draft,
    (row, node_type): (&Object, usize),
    raw: &mut Raw,
    is_new: bool,
) -> Result<bool> {
    let (catalog, cells, mut first, mut has_any) = (draft.catalog, row.row(), 0, false);
    let forget = |raw: &mut Raw, span: Range<usize>| {
        raw.features.retain(|entry| !span.contains(&(entry.0 as usize)))
    };
    let lacks = |name: &str| {
        row.refuse(
            format!("has no `{}`, which the model needs", excerpt(name)),
            "give it, or null for a blank",
        )
    };
    for columns in needed(catalog, node_type) {
        let span = first..first + columns.iter().map(|column| column.1.width()).sum::<usize>();
        if !is_new && columns.iter().all(|column| row.find(&column.0).is_none()) {
            first = span.end;
            continue;
        }
        forget(raw, span);
        if !is_new && columns.iter().any(|column| column.1 == Encoder::Text) {
            raw.tokens.clear();
        }
        for (name, encoder) in columns {
            let (column, before) = (row.find(name).ok_or_else(|| lacks(name))?, raw.features.len());
            encoder.encode(&cells, column, |at, value| {
                raw.features.extend((value != 0.0).then_some(((first + at) as u32, value)))
            })?;
            match encoder {
                _ if cells.cell(column).is_missing() => {}
                Encoder::Text => raw.tokens.extend(
                    tokens(name, &cells.cell(column).text()).into_iter().map(|token| (token, 1.0)),
                ),
                Encoder::Categories { is_list: false, .. } if raw.features.len() == before => {
                    let (name, value) = (excerpt(name), excerpt(&cells.cell(column).text()));
                    draft.warn(format!(
                        "the run does not know the {name} `{value}`, and takes it for a blank"
                    ));
                }
                _ => {}
            }
            (first, has_any) = (first + encoder.width(), true);
        }
    }
    raw.tokens.sort_unstable_by_key(|entry| entry.0);
    raw.tokens.dedup();
    let stored =
        catalog.data.node_types()[node_type].features().filter(|_| !catalog.has_degree_features);
    let (width, notes) = (stored.map_or(0, Features::width).saturating_sub(first), &catalog.notes);
    let array = OneHot::of_features(&notes.codes, width);
    let Some(column) = row.find(GIVEN).filter(|_| width > 0) else {
        let lacking =
            || row.refuse("has no `features`", format!("give a list of {} numbers", array.width()));
        return if is_new && width > 0 { Err(lacking()) } else { Ok(has_any) };
    };
    if !notes.standardised.is_empty() || notes.import.mean_features == Some(true) {
        let problem = "has features, but the data's were derived from the whole of its arrays";
        return Err(row.refuse(problem, "use `nhop predict --data`"));
    }
    let is_sparse =
        notes.codes.is_empty() && stored.is_some_and(|table| table.storage() == Storage::Sparse);
    let values = given(row, column, (array.width(), is_sparse))?;
    forget(raw, first..first + width);
    let mut put = |at: u32, value: f32| {
        raw.features.extend((value != 0.0).then_some((first as u32 + at, value)))
    };
    match notes.codes.is_empty() {
        true => values.into_iter().for_each(|(at, value)| put(at, value)),
        false => array.encode(values.iter().map(|entry| entry.1).collect(), put),
    }
    Ok(true)
}

/// In a database, adds the edges of the foreign keys in the new `row`, and returns the nodes that they point at.
fn follow_keys(
    draft: &mut Draft,
    (row, node_type): (&Object, usize),
    node: NodeId,
) -> Result<Vec<NodeId>> {
    let (catalog, mut parents) = (draft.catalog, Vec::new());
    for (key, target) in catalog.table(node_type).into_iter().flat_map(|table| &table.foreign_keys)
    {
        let relation = (0..catalog.ends.len())
            .find(|&at| catalog.ends[at][0] == node_type && catalog.is_called(at, key));
        let parts = || key.split(',').map(|name| row.find(name.trim())).collect();
        let columns: Option<Vec<_>> = row.find(key).map(|column| vec![column]).or_else(parts);
        let columns = columns
            .ok_or_else(|| row.refuse(format!("has no `{}`", excerpt(key)), "give it, or null"))?;
        let Some((relation, id)) = relation.zip(key_of(&row.row(), &columns)) else { continue };
        let parent = catalog.ends[relation][1];
        let own_key = catalog.table(parent).and_then(|table| table.primary_key.as_ref());
        if matches!(target, Target::Columns { columns, .. } if Some(columns) != own_key) {
            let problem = format!("has `{}`, which points at no primary key", excerpt(key));
            return Err(row.refuse(problem, "use `nhop predict --data`"));
        }
        let Some(parent) = draft.find((parent, 0), &id) else {
            let problem = format!(
                "has the {} `{}`, which is no row of {}",
                excerpt(key),
                excerpt(&id),
                excerpt(target.table())
            );
            return Err(row.refuse(problem, "list that row before it, or give null"));
        };
        draft.request.add_edge(EdgeRow::new(Link {
            source: node,
            destination: parent,
            relation: relation as u32,
        }));
        parents.push(parent);
    }
    Ok(parents)
}

pub fn add(draft: &mut Draft, row: &Object) -> Result<()> {
    let (catalog, graph) = (draft.catalog, draft.graph_of(row)?);
    let (node_type, data) = (type_of(catalog, row)?, &catalog.data);
    let id = match id(catalog, row, node_type)? {
        Some(id) => id,
        None if catalog.table(node_type).is_some_and(|table| table.primary_key.is_none()) => {
            format!("new row {}", row.row().line)
        }
        None => {
            return Err(row.refuse(
                "has no id",
                "give it under its table's name for that column, or as `id`",
            ));
        }
    };
    let (node, is_new) = draft.find_or_add((node_type, graph), &id);
    let is_stored = node.index() < data.graph().node_count();
    if draft.rows.contains_key(&node) {
        return Err(
            row.refuse(format!("repeats the id `{}`", excerpt(&id)), "give each node one row")
        );
    }
    if is_stored && catalog.table(node_type).is_some() {
        let problem = format!(
            "has the key `{}`, whose row is in the database and cannot change",
            excerpt(&id)
        );
        return Err(row.refuse(problem, "give only new rows"));
    }
    let stored = &data.node_types()[node_type];
    let mut raw = if is_stored {
        Raw::of(stored, node.index() - stored.range().start)?
    } else {
        Raw::default()
    };
    if fill(draft, (row, node_type), &mut raw, is_new)? || is_new {
        draft.rows.insert(node, (node_type, raw));
    } else {
        draft.warn(format!("the row of `{}` has no column that the model reads", excerpt(&id)));
    }
    let (parents, Some(history)) = (follow_keys(draft, (row, node_type), node)?, data.history())
    else {
        return Ok(());
    };
    let since = match time_name(catalog, node_type).map(|name| (name, row.find(name))) {
        Some((_, Some(column))) => time(row, column, history.clock())?,
        Some((name, None)) if is_new => {
            return Err(row.refuse(format!("has no `{}`", excerpt(name)), "give its time"));
        }
        // A table without times that nothing points at has those of the rows that it points at.
        None if is_new && catalog.ends.iter().all(|ends| ends[1] != node_type) => {
            let since = |&parent: &NodeId| {
                draft.request.time_of(parent).unwrap_or(history.node_time(parent))
            };
            parents.iter().map(since).max().unwrap_or(Clock::ALWAYS)
        }
        _ if is_new => Clock::ALWAYS,
        _ => return Ok(()),
    };
    draft.request.set_time(node, since);
    Ok(())
}
