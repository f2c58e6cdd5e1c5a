//! `nhop predict` for a run that predicts links.

use std::path::PathBuf;

use anyhow::Result;
use nhop_formats::{Columns, Export};
use nhop_graph::{Dataset, Link, NodeId, Split};
use nhop_train::{Event, Predictor, Worker};
use serde::{Deserialize, Serialize};

use crate::output::tell;
use crate::source::Source;
use crate::{Usage, settings};

#[derive(Clone, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "For a run that predicts links")]
pub struct LinkFlags {
    /// Score the pairs in this table: a source and a destination, with a relation between them if there are any
    #[arg(long, value_name = "FILE", conflicts_with_all = ["chosen", "top_k", "embeddings"])]
    pub pairs: Option<PathBuf>,
    /// Write each node's best new links [default: 10, unless --pairs or --embeddings is given]
    #[arg(long, value_name = "K", conflicts_with = "embeddings", value_parser = clap::value_parser!(u16).range(1..))]
    top_k: Option<u16>,
    /// Let --top-k list the links that were held out, as computed without them
    #[arg(long, value_name = "SPLITS", value_parser = ["all", "valid", "test"], num_args = 0..=1, require_equals = true, default_missing_value = "all", conflicts_with_all = ["pairs", "embeddings"])]
    include_held_out: Option<String>,
    /// The relation of those links, if the graph has several
    #[arg(long, value_name = "NAME")]
    link_relation: Option<String>,
}

/// The links to write, with their numbers in threes.
#[derive(Serialize, Deserialize)]
pub enum Wanted {
    Pairs(Vec<u32>),
    /// Of this many links, one of which the relation has; and whether those that validate and test are among them.
    Best(usize, [u32; 3], [bool; 2]),
}

/// Some link of `relation`, which shows the types that it joins.
fn example(data: &Dataset, relation: usize) -> Result<Link> {
    let graph = data.graph();
    for node in graph.nodes().filter(|_| graph.relations().is_some()) {
        if let Ok(edge) = graph.in_relations(node)?.binary_search(&(relation as u16)) {
            return Ok(Link {
                source: graph.in_neighbors(node)?[edge],
                destination: node,
                relation: relation as u32,
            });
        }
    }
    Ok(Link::new(0, 0, relation as u32))
}

impl LinkFlags {
    pub fn refuse_for_other_tasks(&self) -> Result<(), Usage> {
        self.link_relation
            .iter()
            .for_each(|_| settings::warn_of_no_effect("link-relation", "a run on links"));
        match self.pairs.is_some() || self.top_k.is_some() || self.include_held_out.is_some() {
            true => Err(Usage(
                "--include-held-out, --pairs and --top-k are for a run that was trained with --task link".into(),
            )),
            false => Ok(()),
        }
    }

    pub fn refuse_in_time(&self) -> Result<(), Usage> {
        match self.top_k.is_some() || self.include_held_out.is_some() || self.link_relation.is_some() {
            true => Err(Usage("a run in time makes no lists of the best links; give the pairs to score with --pairs".into())),
            false => Ok(()),
        }
    }

    fn listed(&self) -> [bool; 2] {
        ["valid", "test"].map(|split| {
            self.include_held_out.as_ref().is_some_and(|wanted| wanted == "all" || wanted == split)
        })
    }

    /// `data` as it is, or as training saw it if held-out links are to be listed. Says what a list leaves out.
    pub fn graph_to_use(&self, source: &Source, data: Dataset, weighted: bool) -> Result<Dataset> {
        let held_out = match self.listed() {
            _ if self.pairs.is_some() => return Ok(data),
            [true, true] => "",
            [true, false] => ", and those held out to test",
            [false, true] => ", and those held out to validate",
            [false, false] => {
                ", also those held out to validate and test; pass --include-held-out to list these"
            }
        };
        tell(format!("left out of the lists: the links that a node has already{held_out}"));
        match (&self.include_held_out, weighted) {
            (Some(_), _) => source.for_links(data, weighted),
            (None, true) => {
                Ok(data.clone().with_graph(data.graph().without_weightless_edges()?)?)
            }
            (None, false) => Ok(data),
        }
    }

    /// What to write, and the type of the nodes that it starts from.
    pub fn wanted(&self, data: &Dataset) -> Result<(Wanted, usize)> {
        if let Some(file) = &self.pairs {
            return Ok((
                Wanted::Pairs(
                    bytemuck::cast_slice(&nhop_formats::read_links(file, data)?).to_vec(),
                ),
                0,
            ));
        }
        let names = &data.graph().relation_names()
            [..data.graph().relation_names().len().min(data.graph().forward_relations())];
        let relation = match &self.link_relation {
            None if names.len() <= 1 => Some(0),
            wanted => names.iter().position(|name| Some(name) == wanted.as_ref()),
        };
        let some = names[..names.len().min(20)].join(", ");
        let link = example(
            data,
            relation.ok_or_else(|| {
                Usage(match names {
                    [] => "the graph has no relations; leave out --link-relation".into(),
                    _ => format!("choose a relation with --link-relation, such as {some}"),
                })
            })?,
        )?;
        Ok((
            Wanted::Best(self.top_k.unwrap_or(10).into(), bytemuck::cast(link), self.listed()),
            data.type_of(link.source),
        ))
    }
}

/// Writes the columns `id`, `target`, `score` and with several relations `relation`, and returns the number of rows.
pub fn write(
    worker: &Worker,
    predictor: Predictor,
    (wanted, nodes): (Wanted, &[NodeId]),
    export: &Export,
    observe: impl FnMut(Event),
) -> Result<usize> {
    let (links, scores): (Vec<Link>, Vec<f32>) = match wanted {
        Wanted::Pairs(numbers) => {
            let links = bytemuck::cast_slice(&numbers);
            (links.to_vec(), predictor.score_links(links, observe)?)
        }
        Wanted::Best(count, like, listed) => {
            let splits = [Split::Valid, Split::Test].into_iter().zip(listed).filter(|pair| pair.1);
            let predictor = predictor.listing_held_out(&Vec::from_iter(splits.map(|pair| pair.0)));
            predictor.best_links(nodes, bytemuck::cast(like), count, observe)?.into_iter().unzip()
        }
    };
    if worker.group().rank() == 0 {
        let (sources, targets): (Vec<_>, Vec<_>) =
            links.iter().map(|link| (link.source, link.destination)).unzip();
        let graph = worker.data().graph();
        let mut columns = vec![Columns::one("target").nodes(targets), Columns::one("score")];
        columns.extend(
            (graph.forward_relations() > 1)
                .then(|| Columns::one("relation").classes(graph.relation_names())),
        );
        export.write(worker.data().node_types(), &sources, &columns, |rows| {
            let relations = links[rows.clone()].iter().map(|link| link.relation as f32).collect();
            Ok(vec![Vec::new(), scores[rows].to_vec(), relations])
        })?;
    }
    Ok(links.len())
}
