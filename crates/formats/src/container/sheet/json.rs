//! Tables in JSON: a line for each row, any of the forms that pandas writes, or NetworkX's node-link data.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use indexmap::{IndexMap, IndexSet};
use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::block::{BLOCK, Document, Record};
use super::cell::{Cell, Value};
use super::reading::Role;
use crate::container::bytes::Bytes;
use crate::{FormatError, Result};

const FORMAT: &str = "a table in JSON";
/// Python writes NaN into JSON, which does not have it.
const REMEDY: &str = "fix or remove it; NaN must be null";
/// An index without a name, as pandas would write it to CSV and read it back.
const INDEX: &str = "Unnamed: 0";
/// The most keys that the rows may have among them.
pub const MAX_KEYS: usize = 1 << 14;
/// The most bytes of a document, which is held whole, and of one line.
const MAX_DOCUMENT: u64 = 1 << 30;
const MAX_LINE: u64 = 64 << 20;

/// JSON whose objects keep their order.
enum Json {
    Plain(Value),
    Array(Vec<Json>),
    Object(Vec<(String, Json)>),
}

struct AnyJson;

impl<'de> Visitor<'de> for AnyJson {
    type Value = Json;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Json, E> {
        Ok(Json::Plain(Value::Null))
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Json, E> {
        Ok(Json::Plain(Value::Bool(flag)))
    }

    fn visit_i64<E>(self, whole: i64) -> Result<Json, E> {
        Ok(Json::Plain(Value::Int(whole)))
    }

    fn visit_u64<E>(self, whole: u64) -> Result<Json, E> {
        Ok(Json::Plain(
            whole.try_into().map_or_else(|_| Value::String(whole.to_string().into()), Value::Int),
        ))
    }

    fn visit_f64<E>(self, real: f64) -> Result<Json, E> {
        Ok(Json::Plain(Value::Float(real)))
    }

    fn visit_str<E>(self, text: &str) -> Result<Json, E> {
        Ok(Json::Plain(Value::String(text.into())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Json, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Json::Array)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Json, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Json::Object)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_any(AnyJson)
    }
}

impl Json {
    fn into_value(self) -> Value {
        match self {
            Self::Plain(value) => value,
            Self::Array(items) => Value::List(items.into_iter().map(Self::into_value).collect()),
            Self::Object(entries) => {
                Value::List(entries.into_iter().map(|(_, item)| item.into_value()).collect())
            }
        }
    }

    /// Adds it to `cells` as the column `name`; or if it is an object, as a column for each of its keys.
    fn flatten(self, name: String, names: &mut IndexSet<String>, cells: &mut Vec<(usize, Value)>) {
        match self {
            Self::Object(entries) => {
                for (key, inner) in entries {
                    inner.flatten(
                        if name.is_empty() { key } else { format!("{name}.{key}") },
                        names,
                        cells,
                    );
                }
            }
            other => cells.push((names.insert_full(name).0, other.into_value())),
        }
    }

    /// It as a row. The columns of one that is an array go by their numbers.
    fn into_cells(self, names: &mut IndexSet<String>) -> Vec<(usize, Value)> {
        let mut cells = Vec::new();
        match self {
            Self::Array(items) => (1..).zip(items).for_each(|(number, item): (u64, _)| {
                item.flatten(number.to_string(), names, &mut cells)
            }),
            other => other.flatten(String::new(), names, &mut cells),
        }
        cells
    }
}

/// The names and the cells of `object` as a row, if it is an object.
pub fn row_of(object: &serde_json::Value) -> Option<(Vec<String>, Vec<Value>)> {
    let mut names = IndexSet::new();
    let filled =
        Json::deserialize(object).ok().filter(|_| object.is_object())?.into_cells(&mut names);
    let mut cells = vec![Value::Null; names.len()];
    filled.into_iter().for_each(|(column, value)| cells[column] = value);
    Some((names.into_iter().collect(), cells))
}

pub fn check_keys(path: &Path, count: usize) -> Result<()> {
    if count <= MAX_KEYS {
        return Ok(());
    }
    let problem = format!("has more keys than the limit of {MAX_KEYS}");
    Err(FormatError::table(path, problem, "give each row as an object with the same keys"))
}

/// Whether the text that begins with `start` is JSON.
pub fn starts(start: &str) -> bool {
    let first = serde_json::Deserializer::from_str(start).into_iter::<IgnoredAny>().next();
    // A first cell of a table may be a list, and then a separator follows.
    let is_whole = || serde_json::from_str::<IgnoredAny>(start).is_ok() || is_lines(start);
    start.starts_with(['{', '['])
        && match first {
            Some(Ok(_)) => is_whole(),
            Some(Err(error)) => error.is_eof() || start[1..].trim_start().starts_with(['"', '{']),
            None => false,
        }
}

/// Whether the first line of `start` is JSON by itself, and more of it follows.
pub fn is_lines(start: &str) -> bool {
    start.split_once('\n').is_some_and(|(first, rest)| {
        serde_json::from_str::<IgnoredAny>(first).is_ok()
            && rest.trim_start().starts_with(['{', '['])
    })
}

/// If `start` begins node-link data, whether that says it is undirected.
pub fn node_link(start: &str) -> Option<bool> {
    let bare = start.replace(char::is_whitespace, "");
    let has = |key: &str| {
        bare.contains(&format!("\"{key}\":[{{")) || bare.contains(&format!("\"{key}\":[]"))
    };
    let is_graph =
        has("nodes") || ((has("links") || has("edges")) && bare.contains("\"directed\":"));
    (bare.starts_with('{') && !is_lines(start) && is_graph)
        .then(|| bare.contains("\"directed\":false"))
}

/// Whether `start` begins one object whose first value is a list of numbers.
pub fn is_of_lists(start: &str) -> bool {
    let first = start.strip_prefix('{').and_then(|rest| rest.split_once("\":"));
    let list = first.and_then(|(_, rest)| rest.trim_start().strip_prefix('['));
    !is_lines(start) && list.is_some_and(|list| !list.trim_start().starts_with(['{', '"', '[']))
}

/// A file with a row on each line.
pub struct Lines {
    text: BufReader<Bytes>,
    line: u64,
    pub names: IndexSet<String>,
}

impl Lines {
    pub fn new(text: Bytes, names: IndexSet<String>) -> Self {
        Self { text: BufReader::new(text), line: 0, names }
    }

    /// Some more rows, whose keys are added to the names; none at the end.
    pub fn next_records(&mut self, path: &Path) -> Result<Vec<Record>> {
        let (mut records, mut bytes, mut line) = (Vec::new(), 0, Vec::new());
        while bytes < BLOCK || records.is_empty() {
            line.clear();
            self.line += 1;
            match self
                .text
                .by_ref()
                .take(MAX_LINE)
                .read_until(b'\n', &mut line)
                .map_err(FormatError::io(path))?
            {
                0 => break,
                count => bytes += count,
            }
            if !line.trim_ascii().is_empty() {
                let row = serde_json::from_slice::<Json>(&line).map_err(|cause| {
                    let problem = format!(
                        "is not one whole value of JSON, from character {}",
                        cause.column()
                    );
                    FormatError::line(path, self.line, problem, REMEDY)
                })?;
                records.push((self.line, row.into_cells(&mut self.names)));
                check_keys(path, self.names.len())?;
            }
        }
        Ok(records)
    }
}

/// The rows of an object that has `entries`, which are columns, rows by id, or the parts of a larger whole.
fn rows_of(entries: Vec<(String, Json)>, role: Role) -> Vec<Json> {
    let mut entries = IndexMap::<_, _>::from_iter(entries);
    let parts: &[&str] =
        if role == Role::Edges { &["links", "edges", "data"] } else { &["nodes", "data"] };
    let is_table = |key: &&&str| matches!(entries.get(**key), Some(Json::Array(rows)) if !matches!(rows.first(), Some(Json::Plain(_))));
    if let Some(&key) = parts.iter().find(is_table)
        && let Some(Json::Array(mut rows)) = entries.swap_remove(key)
    {
        let names = entries.swap_remove("columns").map(Json::into_value);
        let mut index = match entries.swap_remove("index") {
            Some(Json::Array(index)) => index.into_iter(),
            _ => Vec::new().into_iter(),
        };
        for (position, row) in (0..).zip(&mut rows) {
            match (&mut *row, &names) {
                (Json::Array(cells), Some(Value::List(names))) => {
                    let cells = names
                        .iter()
                        .map(|name| Cell::from(name).text().into())
                        .zip(cells.drain(..));
                    *row = Json::Object(
                        index
                            .next()
                            .map(|id| (INDEX.into(), id))
                            .into_iter()
                            .chain(cells)
                            .collect(),
                    );
                }
                // A node's id comes first, and without one the links go by position.
                (Json::Object(cells), _) if key == "nodes" => {
                    match cells.iter().position(|(name, _)| name == "id") {
                        Some(id) => cells[..=id].rotate_right(1),
                        None => cells.insert(0, ("id".into(), Json::Plain(Value::Int(position)))),
                    }
                }
                _ => {}
            }
        }
        return rows;
    }
    let id = |id: String| ("id".to_string(), Json::Plain(Value::String(id.into())));
    if entries.values().all(|value| matches!(value, Json::Plain(_))) {
        return match role {
            Role::Edges => vec![Json::Object(entries.into_iter().collect())],
            _ => entries
                .into_iter()
                .map(|(key, value)| Json::Object(vec![id(key), ("label".into(), value)]))
                .collect(),
        };
    }
    // An object of objects has rows inside if its own keys are numbers, or are the more.
    let are_rows = match entries.first() {
        Some((_, Json::Object(cells))) => {
            let is_number = |key: &String| key.parse::<u64>().is_ok();
            !cells.iter().all(|(key, _)| is_number(key))
                && (entries.keys().all(is_number) || entries.len() > cells.len())
        }
        _ => false,
    };
    let mut rows = IndexMap::<String, Vec<(String, Json)>>::new();
    for (outer, inner) in entries {
        let cells = match inner {
            Json::Array(items) => {
                (0..).map(|position: u64| position.to_string()).zip(items).collect()
            }
            Json::Object(cells) => cells,
            plain => vec![("0".into(), plain)],
        };
        for (key, cell) in cells {
            let (row, column) = if are_rows { (outer.clone(), key) } else { (key, outer.clone()) };
            rows.entry(row)
                .or_insert_with_key(|row| vec![(INDEX.into(), id(row.clone()).1)])
                .push((column, cell));
        }
    }
    rows.into_values().map(Json::Object).collect()
}

/// The edges of `json` as rows, if it is PyG's `edge_index` or has each node's destinations under its key.
fn edges_in_lists(json: Json) -> Result<Vec<Json>, Json> {
    let edge = |(source, destination)| {
        Json::Object(vec![("src".into(), source), ("dst".into(), destination)])
    };
    fn ids(list: &Json) -> Option<&[Json]> {
        let Json::Array(items) = list else { return None };
        items.iter().all(|item| matches!(item, Json::Plain(_))).then_some(items)
    }
    let items = |list| if let Json::Array(items) = list { items } else { Vec::new() };
    let is_adjacency = |entries: &[(String, Json)]| {
        let keys = IndexSet::<_>::from_iter(entries.iter().map(|(key, _)| key.as_str()));
        let is_key =
            |item: &Json| matches!(item, Json::Plain(id) if keys.contains(&*Cell::from(id).text()));
        let lists = entries
            .iter()
            .map(|(_, list)| ids(list))
            .collect::<Option<Vec<_>>>()
            .unwrap_or_default();
        // Columns are as long as each other, and do not name each other.
        lists.iter().any(|list| list.len() != lists[0].len())
            || (lists.len() > 2 && lists.iter().all(|list| list.iter().all(is_key)))
    };
    match json {
        Json::Array(rows) if matches!(&rows[..], [first, second] if ids(first).zip(ids(second)).is_some_and(|(first, second)| first.len() > 4 && first.len() == second.len())) =>
        {
            let mut rows = rows.into_iter().map(items);
            let [sources, destinations] = [(); 2].map(|()| rows.next().unwrap_or_default());
            Ok(sources.into_iter().zip(destinations).map(edge).collect())
        }
        Json::Object(mut entries)
            if let Some(at) = entries.iter().position(|(key, _)| key == "edge_index") =>
        {
            edges_in_lists(entries.swap_remove(at).1)
        }
        Json::Object(entries) if is_adjacency(&entries) => {
            let of_node = |(key, list): (String, Json)| {
                items(list)
                    .into_iter()
                    .map(move |item| (Json::Plain(Value::String(key.as_str().into())), item))
            };
            Ok(entries.into_iter().flat_map(of_node).map(edge).collect())
        }
        other => Err(other),
    }
}

/// The table for `role` in a file that is one value.
pub fn read(path: &Path, text: Bytes, role: Role) -> Result<Document> {
    let mut bytes = Vec::new();
    let is_large = path.metadata().is_ok_and(|about| about.len() > MAX_DOCUMENT);
    if is_large
        || text.take(MAX_DOCUMENT + 1).read_to_end(&mut bytes).map_err(FormatError::io(path))?
            as u64
            > MAX_DOCUMENT
    {
        return Err(FormatError::table(
            path,
            "is one JSON value of more than the limit of 1 GiB",
            "save it as JSON lines or Parquet",
        ));
    }
    let refuse = |cause| FormatError::table(path, format!("not {FORMAT}: {cause}"), REMEDY);
    let json = serde_json::from_slice(&bytes).map_err(refuse)?;
    if let Json::Object(entries) = &json {
        let remedy = "load it with networkx, and save it with networkx.node_link_data";
        for (key, value) in entries {
            let what = match (key.as_str(), value) {
                ("adjacency", Json::Array(rows))
                    if matches!(rows.first(), Some(Json::Array(_))) =>
                {
                    "NetworkX's adjacency data"
                }
                ("elements", Json::Object(parts))
                    if parts.iter().any(|(part, _)| part == "edges") =>
                {
                    "a Cytoscape graph"
                }
                _ => continue,
            };
            return Err(FormatError::unsupported(path, what, remedy));
        }
    }
    let listed = if role == Role::Edges { edges_in_lists(json) } else { Err(json) };
    let remark = listed
        .is_ok()
        .then(|| "edges: the file has lists of ids, which name no node without an edge".into());
    let rows = match listed {
        Ok(rows) | Err(Json::Array(rows)) => rows,
        Err(Json::Object(entries)) => rows_of(entries, role),
        Err(Json::Plain(_)) => Vec::new(),
    };
    let (mut names, mut records) = (IndexSet::new(), Vec::new());
    for (number, row) in (1..).zip(rows) {
        records.push((number, row.into_cells(&mut names)));
        check_keys(path, names.len())?;
    }
    Ok(Document { width: names.len(), names: Some(names.into_iter().collect()), records, remark })
}
