//! Features that are numbers already: an array, a sparse matrix, or MUSAE's JSON.

use std::collections::HashSet;
use std::fmt;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use nhop_graph::Features;
use serde::Deserializer;
use serde::de::{Error, MapAccess, Visitor};

use super::ids::Ids;
use crate::matrix::{Matrix, sparse_features};
use crate::table::{self, Reals, Rule};
use crate::{FormatError, Result, files, numpy};

/// The nodes that the rows of an array are of.
pub(super) struct Positions {
    pub path: PathBuf,
    pub nodes: Vec<u32>,
    /// Rows go by number, so an id that has none is a mistake.
    pub must_cover: bool,
}

impl Positions {
    /// Row `i` is of the node whose id is `first + i`. Where the ids known so far are not those
    /// numbers, it is of the `i`th node.
    pub fn find(path: &Path, ids: &mut Ids, first: u32, rows: usize) -> Result<Self> {
        let nodes = match ids.count() {
            0 => ids.resolve_numbers(first, rows)?,
            known if known != rows => {
                return Err(FormatError::Count {
                    path: path.into(),
                    what: "rows",
                    found: rows,
                    expected: known,
                });
            }
            _ => {
                let by_id = (u64::from(first)..).take(rows).map(|id| ids.find(&id.to_string()));
                by_id.collect::<Option<_>>().unwrap_or_else(|| (0..rows as u32).collect())
            }
        };
        Ok(Self { path: path.into(), nodes, must_cover: true })
    }

    pub fn are_in_order(&self) -> bool {
        self.nodes.iter().copied().eq(0..self.nodes.len() as u32)
    }
}

pub(super) struct Given {
    pub features: Features,
    pub positions: Positions,
}

impl Given {
    pub fn is_at(path: &Path) -> bool {
        Matrix::is_at(path) || matches!(&*files::ending(path), "npy" | "json")
    }

    /// `width` is that of an earlier import, if there was one.
    pub fn read(path: &Path, ids: &mut Ids, width: Option<usize>) -> Result<Self> {
        let (features, first) = match &*files::ending(path) {
            "json" => return read_json(path, ids, width),
            "npy" => (numpy::read_features(path)?, 0),
            _ => Matrix::read(path, "attr")
                .and_then(|matrix| Ok((matrix.first_number, matrix.into_features()?)))
                .map(|(first, features)| (features, first))?,
        };
        Ok(Self { positions: Positions::find(path, ids, first, features.rows())?, features })
    }
}

/// Reads an object of lists, entering its keys as it goes.
struct Lists<'a> {
    ids: &'a mut Ids,
    nodes: Vec<u32>,
    lists: Vec<Vec<f64>>,
    /// Whether any number is written with a point.
    has_reals: bool,
}

impl<'de> Visitor<'de> for &mut Lists<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object that maps each id to a list of numbers")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let mut seen = Vec::new();
        while let Some((id, list)) = entries.next_entry::<String, Vec<serde_json::Number>>()? {
            let node = self.ids.intern(&id).map_err(A::Error::custom)?;
            seen.resize(self.ids.count(), false);
            if std::mem::replace(&mut seen[node as usize], true) {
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
fn read_json(path: &Path, ids: &mut Ids, width: Option<usize>) -> Result<Given> {
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(files::open_text(path)?));
    let mut found = Lists { ids, nodes: Vec::new(), lists: Vec::new(), has_reals: false };
    let read = json.deserialize_map(&mut found).and_then(|()| json.end());
    read.map_err(|cause| FormatError::malformed(path, "a JSON file of features", cause))?;
    let Lists { nodes, mut lists, has_reals, .. } = found;

    let length = lists.first().map_or(0, Vec::len);
    let is_even = lists.iter().all(|list| list.len() == length);
    let is_index = |&number: &f64| table::Ids(u32::MAX as usize).admit(number).is_some();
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
    let positions = Positions { path: path.into(), nodes, must_cover: false };
    Ok(Given { features: features.map_err(FormatError::content(path))?, positions })
}
