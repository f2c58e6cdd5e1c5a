//! The nodes or the edges of a GraphML file, as a table. No entity is expanded, and nothing is fetched.

use std::io::BufReader;
use std::path::Path;

use foldhash::HashMap;
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use super::block::Document;
use super::cell::Value;
use super::json::check_keys;
use super::reading::Role;
use crate::container::bytes::Bytes;
use crate::{FormatError, Result};

type Cause = Box<dyn std::error::Error>;

/// If `start` begins GraphML, whether its edges are undirected.
pub fn direction(start: &str) -> Option<bool> {
    let says = |word: &str| {
        ['"', '\''].iter().any(|quote| start.contains(&format!("edgedefault={quote}{word}")))
    };
    (start.starts_with('<') && start.contains("<graphml"))
        .then(|| says("undirected") && !says("directed"))
}

fn attribute(tag: &BytesStart, name: &str) -> Result<Option<String>, Cause> {
    let found = tag.try_get_attribute(name)?;
    Ok(found
        .map(|found| found.normalized_value(XmlVersion::Explicit1_0).map(String::from))
        .transpose()?)
}

/// A declared attribute.
struct Key {
    column: usize,
    is_text: bool,
}

#[derive(Default)]
struct Table {
    /// `node` or `edge`.
    element: &'static str,
    names: Vec<String>,
    keys: HashMap<String, Key>,
    defaults: Vec<(usize, Value)>,
    document: Document,
    /// The key that was declared last, if it is for this element.
    declared: Option<String>,
    is_undirected: bool,
    /// For each node or edge that is open, its row, if it is of this element; and whether it runs both ways.
    open: Vec<Option<(usize, bool)>>,
    /// The key of the value that is being read, and its text so far.
    value: Option<(String, String)>,
}

impl Table {
    fn start(&mut self, tag: &BytesStart) -> Result<(), Cause> {
        let needed = |name| {
            attribute(tag, name)?
                .ok_or_else(|| Cause::from(format!("<{}> lacks `{name}`", tag.name().0)))
        };
        match tag.local_name().into_inner() {
            "key" => {
                let is_wanted =
                    attribute(tag, "for")?.is_none_or(|kind| kind == self.element || kind == "all");
                // yEd keeps its drawings under keys of its own.
                self.declared = (is_wanted && attribute(tag, "yfiles.type")?.is_none())
                    .then(|| needed("id"))
                    .transpose()?;
                if let Some(id) = self.declared.clone() {
                    let name = attribute(tag, "attr.name")?.unwrap_or(id.clone());
                    let is_text = attribute(tag, "attr.type")?.is_none_or(|kind| kind == "string");
                    // NetworkX declares a name again for each type that its values have.
                    let fixed = if self.element == "node" { 1 } else { 2 };
                    // An attribute may be called as the element's own id or ends are.
                    let name = if self.names[..fixed].contains(&name) {
                        format!("data.{name}")
                    } else {
                        name
                    };
                    let column = self.names[fixed..]
                        .iter()
                        .position(|other| *other == name)
                        .map_or(self.names.len(), |at| fixed + at);
                    self.names.extend((column == self.names.len()).then_some(name));
                    self.keys.insert(id, Key { column, is_text });
                }
            }
            "graph" => {
                self.is_undirected =
                    attribute(tag, "edgedefault")?.is_some_and(|word| word == "undirected")
            }
            "hyperedge" => return Err("it has hyperedges".into()),
            element @ ("node" | "edge") if element == self.element => {
                let ids: &[_] = if element == "node" { &["id"] } else { &["source", "target"] };
                let ids = ids.iter().map(|name| Ok(Value::String(needed(name)?.into())));
                let cells = (0..)
                    .zip(ids.collect::<Result<Vec<_>, Cause>>()?)
                    .chain(self.defaults.iter().cloned());
                let is_directed = attribute(tag, "directed")?.map(|word| word == "true");
                if self.is_undirected && is_directed == Some(true) {
                    return Err("an undirected graph has a directed edge".into());
                }
                let records = &mut self.document.records;
                self.open
                    .push(Some((records.len(), !self.is_undirected && is_directed == Some(false))));
                records.push((records.len() as u64 + 1, cells.collect()));
            }
            "node" | "edge" => self.open.push(None),
            "data" => self.value = attribute(tag, "key")?.map(|key| (key, String::new())),
            "default" => self.value = self.declared.clone().map(|key| (key, String::new())),
            _ => {}
        }
        Ok(())
    }

    fn end(&mut self, element: &str) {
        let records = &mut self.document.records;
        match element {
            "node" | "edge" => {
                if let Some(Some((row, true))) = self.open.pop()
                    && element == "edge"
                {
                    let mut reverse = records[row].clone();
                    (reverse.1[0].0, reverse.1[1].0) = (1, 0);
                    records.push(reverse);
                }
            }
            "data" | "default" => {
                let Some((key, text)) = self.value.take() else { return };
                let Some(Key { column, is_text }) = self.keys.get(&key) else { return };
                let cell = (
                    *column,
                    if *is_text { Value::String } else { Value::Typed }(text.trim().into()),
                );
                match self.open.last() {
                    Some(Some((row, _))) => records[*row].1.push(cell),
                    None if element == "default" => self.defaults.push(cell),
                    _ => {}
                }
            }
            _ => {}
        }
    }

    /// Takes in `event`, and says whether more follow.
    fn take(&mut self, event: Event) -> Result<bool, Cause> {
        let mut add = |text: &str| self.value.iter_mut().for_each(|(_, all)| all.push_str(text));
        match event {
            Event::Start(tag) => self.start(&tag)?,
            Event::Empty(tag) => {
                self.start(&tag).map(|()| self.end(tag.local_name().into_inner()))?
            }
            Event::End(tag) if tag.local_name().into_inner() == "graphml" => return Ok(false),
            Event::End(tag) => self.end(tag.local_name().into_inner()),
            Event::Text(text) => add(&text.xml10_content()),
            Event::CData(text) => add(&text.xml10_content()),
            Event::GeneralRef(entity) => match entity.resolve_char_ref()? {
                Some(letter) => add(&letter.to_string()),
                None => add(resolve_predefined_entity(&entity.xml10_content())
                    .ok_or("it uses an entity of its own")?),
            },
            Event::DocType(text) if text.xml10_content().contains("<!ENTITY") => {
                return Err(
                    "it defines entities, which could expand without limit or fetch files".into()
                );
            }
            Event::Eof => return Err("it ends too soon".into()),
            _ => {}
        }
        Ok(true)
    }
}

pub fn read(path: &Path, text: Bytes, role: Role) -> Result<Document> {
    let (element, names): (_, &[_]) =
        if role == Role::Edges { ("edge", &["source", "target"]) } else { ("node", &["id"]) };
    let mut table = Table {
        element,
        names: names.iter().map(|name| name.to_string()).collect(),
        ..Table::default()
    };
    let (mut reader, mut buffer) = (Reader::from_reader(BufReader::new(text)), Vec::new());
    loop {
        buffer.clear();
        let goes_on = reader
            .read_event_into(&mut buffer)
            .map_err(Cause::from)
            .and_then(|event| table.take(event));
        let at = reader.buffer_position();
        if !goes_on.map_err(|cause| {
            FormatError::malformed(
                path,
                "GraphML that nhop reads",
                format!("{cause}, at byte {at}"),
            )
        })? {
            return Ok(Document {
                width: table.names.len(),
                names: Some(table.names),
                ..table.document
            });
        }
        check_keys(path, table.keys.len())?;
    }
}
