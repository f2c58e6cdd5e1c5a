//! Features that are numbers already: an array, a sparse matrix, or lists by id in JSON.

use std::collections::HashSet;
use std::fmt;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use nhop_graph::Features;
use serde::Deserializer;
use serde::de::{Error, MapAccess, Visitor};

use super::ids::Ids;
use crate::container::array::matrix::{Matrix, sparse_features};
use crate::container::array::{self, Reals, Rule, numpy, tensors};
use crate::container::bytes::{Input, open_text};
use crate::container::files;
use crate::container::sheet::{Reading, Role, Sheet, json};
use crate::error::excerpt;
use crate::{FormatError, Result};

/// The nodes that the rows of an array are of.
pub struct Positions {
    pub path: PathBuf,
    pub nodes: Vec<u32>,
    /// The row of each of those, unless all rows count.
    rows: Option<Vec<usize>>,
    /// Rows go by number, so an id that has none is a mistake.
    pub must_cover: bool,
}

impl Positions {
    /// See [`Ids::by_position`]. If no node is known yet, the rows make them. Beside stored nodes, they are of the new ones.
    pub fn find(path: &Path, ids: &mut Ids, first: u32, rows: usize) -> Result<Self> {
        let stored = ids.stored() as u32;
        let nodes = match ids.new_count() {
            0 if stored > 0
                && !ids
                    .by_position(first)
                    .iter()
                    .zip(first..)
                    .all(|(&node, id)| ids.text(node) == id.to_string()) =>
            {
                let problem = "has no ids, and the data's nodes are not numbered";
                return Err(FormatError::table(
                    path,
                    problem,
                    "list the ids in row order with --nodes",
                ));
            }
            0 => ids.resolve_numbers(first + stored, rows)?,
            known if known != rows => {
                return Err(FormatError::Count {
                    path: path.into(),
                    what: "rows",
                    found: rows,
                    expected: known,
                });
            }
            _ if stored > 0 => (stored..ids.count() as u32).collect(),
            _ => ids.by_position(first),
        };
        Ok(Self { path: path.into(), nodes, rows: None, must_cover: stored == 0 })
    }

    /// The nodes that the table `list` names in order, as `nhop embed` writes one beside a matrix of `count` rows.
    /// With a `prefix`, only the ids that have it count.
    fn listed(list: &Path, ids: &mut Ids, count: usize, prefix: Option<&str>) -> Result<Self> {
        let reading = Reading {
            separator: Some(b','),
            header: (Some(true), None),
            ..Reading::new(Role::Nodes)
        };
        let listed =
            Sheet::open(&[list.into()], &reading)?.collect(|row| row.id(0).map(String::from))?;
        if listed.len() != count {
            return Err(FormatError::Count {
                path: list.into(),
                what: "ids",
                found: listed.len(),
                expected: count,
            });
        }
        let (mut rows, mut nodes, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for (row, id) in listed.iter().enumerate() {
            let Some(id) = crate::export::unescaped(id).strip_prefix(prefix.unwrap_or_default())
            else {
                continue;
            };
            if !seen.insert(id) {
                return Err(FormatError::table(
                    list,
                    format!("has the duplicate id `{}`", excerpt(id)),
                    "list each once",
                ));
            }
            rows.push(row);
            nodes.push(ids.intern(id)?);
        }
        Ok(Self { path: list.into(), nodes, rows: Some(rows), must_cover: false })
    }

    /// Each row that counts, and its node.
    pub fn rows(&self) -> impl Iterator<Item = (usize, &u32)> {
        self.nodes
            .iter()
            .enumerate()
            .map(|(at, node)| (self.rows.as_ref().map_or(at, |rows| rows[at]), node))
    }
}

pub struct Given {
    pub features: Features,
    pub positions: Positions,
}

impl Given {
    /// Reads `paths`, unless they are a table. `width` is that of an earlier import, if there was one. With a
    /// `prefix`, only ids that have it count.
    pub fn read(
        paths: &[PathBuf],
        ids: &mut Ids,
        width: Option<usize>,
        prefix: Option<&str>,
    ) -> Result<Option<Self>> {
        let parts = Vec::from_iter(files::parts(paths)?.into_iter().map(|file| file.path));
        let path = &parts[0];
        let (features, first) = match &*files::ending(path) {
            "json" if prefix.is_none() && is_by_id(&Input::open(path)?.start()) => {
                return read_json(&parts, ids, width).map(Some);
            }
            "npy" | "npz" | "mtx" | "safetensors" if parts.len() > 1 => {
                return Err(FormatError::Options(
                    "--features takes one matrix or array, not several".into(),
                ));
            }
            "npy" => (numpy::read_features(path)?, 0),
            "safetensors" => (tensors::read_features(path)?, 0),
            "npz" | "mtx" => {
                let matrix = Matrix::read(path, "attr")?;
                let first = matrix.first_number;
                (matrix.into_features()?, first)
            }
            _ => return Ok(None),
        };
        let positions = match (path.with_extension("ids.csv"), prefix) {
            (list, _) if list.is_file() => Positions::listed(&list, ids, features.rows(), prefix)?,
            (_, None) => Positions::find(path, ids, first, features.rows())?,
            (_, Some(_)) => {
                return Err(FormatError::Options(
                    "say which type of node it is for, as in --features TYPE=FILE".into(),
                ));
            }
        };
        Ok(Some(Self { features, positions }))
    }
}

/// Whether the JSON that begins with `start` has a list for each id, and not one for each column.
fn is_by_id(start: &str) -> bool {
    let first_key = start.split('"').nth(1).unwrap_or_default();
    (json::is_of_lists(start) || !json::starts(start))
        && !crate::container::sheet::names::is_id_name(first_key)
}

/// Reads an object of lists, entering its keys as it goes.
struct Lists<'a> {
    ids: &'a mut Ids,
    nodes: Vec<u32>,
    lists: Vec<Vec<f64>>,
    /// Whether any number is written with a point.
    has_reals: bool,
    seen: Vec<bool>,
}

impl<'de> Visitor<'de> for &mut Lists<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object that maps each id to a list of numbers")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some((id, list)) = entries.next_entry::<String, Vec<serde_json::Number>>()? {
            let node = self.ids.intern(&id).map_err(A::Error::custom)?;
            self.seen.resize(self.ids.count(), false);
            if std::mem::replace(&mut self.seen[node as usize], true) {
                return Err(A::Error::custom(format!("duplicate id `{id}`")));
            }
            self.nodes.push(node);
            self.has_reals |= list.iter().any(serde_json::Number::is_f64);
            self.lists.push(list.iter().filter_map(serde_json::Number::as_f64).collect());
        }
        Ok(())
    }
}

/// Lists of whole numbers name the features that are 1. Any others are the features themselves.
fn read_json(parts: &[PathBuf], ids: &mut Ids, width: Option<usize>) -> Result<Given> {
    let (path, mut found) = (
        &parts[0],
        Lists { ids, nodes: Vec::new(), lists: Vec::new(), has_reals: false, seen: Vec::new() },
    );
    for part in parts {
        let mut json = serde_json::Deserializer::from_reader(BufReader::new(open_text(part)?));
        let read = json.deserialize_map(&mut found).and_then(|()| json.end());
        read.map_err(|cause| FormatError::malformed(part, "a JSON file of features", cause))?;
    }
    let Lists { nodes, mut lists, has_reals, .. } = found;

    let length = lists.first().map_or(0, Vec::len);
    let is_even = lists.iter().all(|list| list.len() == length);
    let is_index = |&number: &f64| array::Ids(u32::MAX as usize).admit(number).is_some();
    // Indices do not repeat within a list, as values do.
    let repeats = |list: &&Vec<f64>| {
        HashSet::<_>::from_iter(list.iter().map(|number| number.to_bits())).len() < length
    };
    let look_like_values = || has_reals || 10 * lists.iter().filter(repeats).count() > lists.len();
    let are_values = is_even && width.map_or_else(look_like_values, |width| width == length);
    let features = if lists.iter().flatten().all(is_index) && !are_values {
        let width = width.unwrap_or_else(|| {
            lists.iter().flatten().fold(0.0, |a: f64, &b| a.max(b)) as usize + 1
        });
        for list in &mut lists {
            list.sort_unstable_by(f64::total_cmp);
            list.dedup();
            list.retain(|&index| (index as usize) < width);
        }
        let entries = || {
            (0..)
                .zip(&lists)
                .flat_map(|(row, list)| list.iter().map(move |&at| (row, at as u32, 1.0)))
        };
        sparse_features([lists.len(), width], entries)
    } else if is_even {
        let values = lists
            .iter()
            .flatten()
            .map(|&number| Reals { blanks: false }.admit(number).unwrap_or(f32::INFINITY));
        Features::new(values.collect::<Vec<_>>(), length)
    } else {
        let what = "lists of different lengths that are not all indices";
        return Err(FormatError::unsupported(path, what, "give each node as many numbers"));
    };
    let positions = Positions { path: path.into(), nodes, rows: None, must_cover: false };
    Ok(Given { features: features.map_err(FormatError::content(path))?, positions })
}
