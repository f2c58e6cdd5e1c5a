//! GraphBolt's tasks on links: sets of pairs, with labels and indexes or with lists of negatives.

use nhop_graph::{Graph, Link, Split};

use super::{Layout, Set, Task};
use crate::build::held_out::{HeldOut, corrupted};
use crate::build::typed_graph::TypedGraph;
use crate::container::array::{Counts, Ids};
use crate::{FormatError, Result, SplitChoice};

const PAIRS: &[&str] = &["seeds", "node_pairs"];

impl Layout<'_> {
    fn link_tasks(&self) -> Vec<&Task> {
        let has_pairs = |task: &&Task| {
            let [_, valid, test] = task.entries(PAIRS);
            valid.or(test).is_some_and(|entry| {
                entry
                    .read(self.root, Counts)
                    .map_or(entry.is_named(&PAIRS[1..]), |table| table.columns > 1)
            })
        };
        self.metadata.tasks.iter().flatten().filter(has_pairs).collect()
    }

    fn is_chosen(&self, task: &Task) -> bool {
        matches!(&self.import.split, Some(SplitChoice::Named(name)) if task.name.as_ref() == Some(name))
    }

    pub(super) fn names_link_task(&self) -> bool {
        self.import.split.is_some() && self.link_tasks().iter().any(|task| self.is_chosen(task))
    }

    /// The links and the non-links of `set`, whose ends are below `nodes`.
    fn pairs(&self, set: &Set, nodes: usize) -> Result<[Vec<Link>; 2]> {
        let find = |names: &[&str]| set.data.iter().find(|entry| entry.is_named(names));
        let ids = |names: &[&str], bound| {
            find(names).map(|entry| entry.read(self.root, Ids(bound))).transpose()
        };
        let pairs = ids(PAIRS, nodes)?.map(|table| table.links()).transpose()?.unwrap_or_default();
        let column = |name, bound| {
            let table =
                ids(&[name], bound)?.map(|table| table.with_rows(pairs.len())?.with_columns(1));
            Ok::<_, FormatError>(table.transpose()?.map(|table| table.values))
        };
        let Some(labels) = column("labels", 2)? else {
            let non_links = corrupted(
                &pairs,
                [ids(&["negative_srcs"], nodes)?, ids(&["negative_dsts"], nodes)?],
            )?;
            return Ok([pairs, non_links]);
        };
        let mut order = Vec::from_iter(0..pairs.len());
        if let Some(indexes) = column("indexes", usize::MAX)? {
            order.sort_by_key(|&at| indexes[at]);
        }
        Ok([1, 0].map(|label| {
            order.iter().filter(|&&at| labels[at] == label).map(|&at| pairs[at]).collect()
        }))
    }

    /// The split of the task on links, if there is one. A graph with types is given as `typed`.
    pub(super) fn held_out(&self, typed: Option<&TypedGraph>) -> HeldOut {
        let tasks = if self.import.as_first_release { Vec::new() } else { self.link_tasks() };
        let task = match (tasks.iter().find(|task| self.is_chosen(task)), &tasks[..]) {
            (Some(task), _) | (None, [task]) => task,
            (None, []) => return HeldOut::default(),
            _ => {
                let names =
                    tasks.iter().map(|task| task.name.clone().unwrap_or_default()).collect();
                return HeldOut::unread(FormatError::WhichSplit { path: self.path.clone(), names });
            }
        };
        HeldOut::published(|split| {
            let sets = if split == Split::Valid { &task.validation_set } else { &task.test_set };
            let mut all = <[Vec<Link>; 2]>::default();
            for set in sets.iter().flatten() {
                let nodes =
                    typed.map_or(self.metadata.graph.nodes[0].num as usize, |_| Graph::MAX_NODES);
                for (all, mut links) in all.iter_mut().zip(self.pairs(set, nodes)?) {
                    if let Some(graph) = typed {
                        let triple =
                            Vec::from_iter(set.r#type.iter().flat_map(|name| name.split(':')));
                        let untyped = |_| {
                            let cause = "a set of pairs needs a TYPE:NAME:TYPE";
                            FormatError::malformed(&self.path, "GraphBolt metadata", cause)
                        };
                        graph.renumber(triple.try_into().map_err(untyped)?, &mut links)?;
                    }
                    all.extend(links);
                }
            }
            Ok(all)
        })
    }
}
