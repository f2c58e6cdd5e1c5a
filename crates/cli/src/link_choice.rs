//! Which links a run learns from, and how they are held out.

use anyhow::Result;
use nhop_graph::{Dataset, Split};
use nhop_train::{ModelKind, Overrides};
use serde::{Deserialize, Serialize};

use crate::Usage;

/// What `--link-relation` calls all relations together.
const ALL: &str = "all";

/// It is kept with a run, in whose record a key that is left out means the default.
#[derive(Clone, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct LinkChoice {
    /// For --task link: split each source's links apart, with its latest held out if there is a --time [default shares: 0.8,0,0.2]
    #[arg(long)]
    pub per_user: bool,
    /// For --task link: the relation to predict, or `all`; the others only pass messages [default: the one between users and items, else all]
    #[arg(long, value_name = "NAME")]
    pub link_relation: Option<String>,
    /// Whether times only split the links, which are then ranked as one graph has them.
    #[arg(skip)]
    pub is_static: bool,
}

/// The names of the relations of `data` that are not added reverses.
pub fn forward_names(data: &Dataset) -> &[String] {
    let names = data.graph().relation_names();
    &names[..names.len().min(data.graph().forward_relations())]
}

/// The relation that is called `name`, with or without its types; without a name, the only one.
pub fn relation(data: &Dataset, name: Option<&str>) -> Result<u32, Usage> {
    let names = forward_names(data);
    let alike = Vec::from_iter((0..names.len()).filter(|&at| names[at].split(':').nth(1) == name));
    let found = match name {
        None => (names.len() <= 1).then_some(0),
        Some(name) => names
            .iter()
            .position(|other| other == name)
            .or(alike.first().copied().filter(|_| alike.len() == 1)),
    };
    found.map(|at| at as u32).ok_or_else(|| {
        Usage(match names {
            [] => "the graph has no relations; leave out --link-relation".into(),
            _ => format!(
                "choose a relation with --link-relation, such as {}",
                names[..names.len().min(20)].join(", ")
            ),
        })
    })
}

/// Among several relations, the one that recommendations would be in: that of all held-out links, if it leads from one
/// type to another; or without any, the only one between the only two types.
fn between_users_and_items(data: &Dataset) -> Result<Option<usize>> {
    let held_out = [Split::Valid, Split::Test].map(|split| data.links(split)).concat();
    if forward_names(data).len() < 2 || data.node_types().len() < 2 {
        return Ok(None);
    }
    let links = match held_out.is_empty() && data.node_types().len() == 2 {
        true => data
            .link_of_each_relation()?
            .into_iter()
            .flatten()
            .filter(|&link| data.is_bipartite(&[link]))
            .collect(),
        false => held_out,
    };
    let relation = links.first().map(|link| link.relation).filter(|_| data.is_bipartite(&links));
    Ok(relation
        .filter(|&only| links.iter().all(|link| link.relation == only))
        .map(|only| only as usize))
}

impl LinkChoice {
    /// Whether these flags, or the settings that are `given`, are only for links that are ranked in one graph.
    pub fn asks_for_lists(&self, given: &Overrides) -> bool {
        self.per_user
            || given.recommend == Some(true)
            || given.metric.is_some_and(|metric| metric.is_of_lists())
            || matches!(given.model, Some(ModelKind::LightGcn | ModelKind::Rows))
    }

    /// These flags, over the choice of an `earlier` run.
    pub fn over(&self, earlier: Option<&Self>, given: &Overrides) -> Result<Self, Usage> {
        let Some(earlier) = earlier else {
            return Ok(Self { is_static: self.asks_for_lists(given), ..self.clone() });
        };
        if self.per_user && !earlier.per_user {
            return Err(Usage(
                "the run was started without --per-user; leave it out to resume".into(),
            ));
        }
        Ok(Self {
            link_relation: self.link_relation.clone().or(earlier.link_relation.clone()),
            ..earlier.clone()
        })
    }

    /// Chooses the relation of a new run on `data`, if the flags have not. Returns its name if it has.
    pub fn settle(&mut self, data: &Dataset) -> Result<Option<&str>> {
        let found = self
            .link_relation
            .is_none()
            .then(|| between_users_and_items(data))
            .transpose()?
            .flatten();
        Ok(found.map(|at| self.link_relation.insert(forward_names(data)[at].clone()).as_str()))
    }

    /// The only relation of `data` whose links are examples, if there is one.
    pub fn relation(&self, data: &Dataset) -> Result<Option<u32>, Usage> {
        let is_all =
            |name: &str| name == ALL && !forward_names(data).iter().any(|other| other == ALL);
        self.link_relation
            .as_deref()
            .filter(|name| !is_all(name))
            .map(|name| relation(data, Some(name)))
            .transpose()
    }

    /// The flags, as they are written in a command.
    pub fn as_arguments(&self) -> impl Iterator<Item = String> {
        let relation = self.link_relation.iter().map(|name| format!("--link-relation={name}"));
        relation.chain(self.per_user.then(|| "--per-user".into()))
    }
}
