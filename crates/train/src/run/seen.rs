//! The examples that a run has seen, by the digests of their ids, so that no later score is of one that it learned from.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use nhop_graph::{Dataset, Key, NodeId, Split};
use rayon::prelude::*;
use safetensors::SafeTensors;
use safetensors::tensor::{Dtype, TensorView};

use crate::checkpoint::check_format;
use crate::data::names::{example_digest, id_digest, pair_name};
use crate::{Config, Result, TrainError};

const FORMAT: &str = "nhop-examples";
const VERSION: u32 = 1;
/// An example that is in several lists counts as of the first.
const LISTS: [&str; 4] = ["train", "valid", "test", "unused"];

/// What a run has done with a labelled example: its part of the split, or nothing.
pub(super) type Use = Option<Split>;

#[derive(Debug, Default)]
pub(crate) struct Seen {
    /// Each ascends.
    lists: [Vec<u64>; 4],
    /// For each type of node, those that have a learned row, in the rows' order.
    pub rows: Vec<Vec<u64>>,
}

/// The examples of `data` that could be trained on or scored, each with its digest.
pub(super) fn examples_of(data: &Dataset) -> Result<Vec<(NodeId, u64)>> {
    let all = match (data.labels(), data.history()) {
        (Some(labels), _) => Vec::from_iter(labels.labelled()),
        (_, history) => {
            (0..history.map_or(0, |all| all.example_count() as u32)).map(NodeId::new).collect()
        }
    };
    all.into_par_iter().map(|example| Ok((example, example_digest(data, example)?))).collect()
}

/// What gives the part of the split that an example of `data` is in.
pub(super) fn uses_in(data: &Dataset) -> impl Fn(NodeId) -> Use + use<> {
    let mut uses = Vec::new();
    for split in Split::ALL.into_iter().rev() {
        for example in data.splits().nodes(split).iter() {
            uses.resize(uses.len().max(example.index() + 1), None);
            uses[example.index()] = Some(split);
        }
    }
    move |example| uses.get(example.index()).copied().flatten()
}

/// A digest of what a run of `config` is tested on, whatever its order.
pub(super) fn test_digest(data: &Dataset, config: &Config) -> Result<String> {
    let digests = match config.built_in_task().holds_out_links() {
        true => (data.links(Split::Test).par_iter())
            .map(|link| {
                Ok(Key::new(0)
                    .of_bytes(pair_name(data, [link.source, link.destination])?.as_bytes())
                    .bits())
            })
            .collect::<Result<Vec<_>>>()?,
        false => data
            .splits()
            .nodes(Split::Test)
            .par_iter()
            .map(|&one| example_digest(data, one))
            .collect::<Result<_>>()?,
    };
    Ok(format!("{:016x}", digests.into_iter().fold(0, u64::wrapping_add)))
}

impl Seen {
    /// What a run of `config` sees of `data`.
    pub(super) fn of(data: &Dataset, config: &Config) -> Result<Self> {
        let (mut seen, use_of) = (Self::default(), uses_in(data));
        for (example, digest) in examples_of(data)? {
            seen.lists[use_of(example).map_or(3, |split| split as usize)].push(digest);
        }
        for nodes in data.node_types() {
            let learned = nodes.nodes().take_while(|_| config.learns_rows_of(nodes));
            seen.rows.push(learned.map(|node| id_digest(nodes, node)).collect::<Result<_>>()?);
        }
        Ok(seen.and(Self::default()))
    }

    /// These examples, with those that an `earlier` run has seen.
    pub(super) fn and(mut self, earlier: Self) -> Self {
        for (list, more) in self.lists.iter_mut().zip(earlier.lists) {
            list.extend(more);
            list.par_sort_unstable();
            list.dedup();
        }
        self
    }

    /// What was done with the example of that `digest`; `None` if it is new.
    pub(super) fn use_of(&self, digest: u64) -> Option<Use> {
        let list = self.lists.iter().position(|list| list.binary_search(&digest).is_ok())?;
        Some(Split::ALL.get(list).copied())
    }

    /// The number of examples.
    pub(super) fn count(&self) -> usize {
        self.lists.iter().map(Vec::len).sum()
    }

    /// The file's contents.
    pub(super) fn to_bytes(&self) -> Result<Vec<u8>, safetensors::SafeTensorError> {
        let rows =
            self.rows.iter().enumerate().map(|(index, rows)| (format!("rows.{index}"), rows));
        let views =
            LISTS.map(String::from).into_iter().zip(&self.lists).chain(rows).map(|(name, list)| {
                Ok((
                    name,
                    TensorView::new(Dtype::U64, vec![list.len()], bytemuck::cast_slice(list))?,
                ))
            });
        let views = views.collect::<Result<Vec<_>, safetensors::SafeTensorError>>()?;
        let sum = checksum(self.lists.iter().chain(&self.rows));
        // One entry, since several would be written in any order.
        safetensors::serialize(
            views,
            Some([("format".into(), format!("{FORMAT} {VERSION} {sum}"))].into()),
        )
    }

    /// What the file `path` holds, if there is one.
    pub(super) fn read(path: &Path) -> Result<Option<Self>> {
        let damaged = |cause: &dyn std::fmt::Display| {
            TrainError::run(path, format!("cannot be read ({cause}); restore it from a copy"))
        };
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(|error| damaged(&error))?,
        };
        let (_, header) = SafeTensors::read_metadata(&bytes).map_err(|error| damaged(&error))?;
        let mut words = header
            .metadata()
            .iter()
            .filter_map(|all| all.get("format"))
            .flat_map(|entry| entry.split(' '));
        check_format(
            path,
            words.next(),
            FORMAT,
            words.next().and_then(|word| word.parse().ok()),
            VERSION,
        )?;
        let tensors = SafeTensors::deserialize(&bytes).map_err(|error| damaged(&error))?;
        let list =
            |name: &str| Some(bytemuck::pod_collect_to_vec(tensors.tensor(name).ok()?.data()));
        let seen = Self {
            lists: LISTS.map(|name| list(name).unwrap_or_default()),
            rows: (0..).map_while(|index| list(&format!("rows.{index}"))).collect(),
        };
        if words.next() != Some(&checksum(seen.lists.iter().chain(&seen.rows))) {
            return Err(damaged(
                &"its contents do not have the checksum that they were saved with",
            ));
        }
        Ok(Some(seen))
    }
}

fn checksum<'a>(lists: impl Iterator<Item = &'a Vec<u64>>) -> String {
    let add = |sum: Key, list: &Vec<u64>| sum.of_bytes(bytemuck::cast_slice(list));
    format!("{:016x}", lists.fold(Key::new(0), add).bits())
}
