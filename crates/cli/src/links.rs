//! `nhop predict` for a run that predicts links.

use std::path::{Path, PathBuf};

use anyhow::Result;
use nhop_formats::{Columns, Export, VectorFile};
use nhop_graph::{Dataset, Link, NodeId, NodeType, Split, Texts};
use nhop_models::End;
use nhop_train::{Event, Predictor, Worker};
use serde::{Deserialize, Serialize};

use crate::output::tell;
use crate::source::Source;
use crate::{Usage, link_choice, settings};

#[derive(Clone, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "For a run that predicts links")]
pub struct LinkFlags {
    /// Score the pairs in this table: a source and a destination, with a relation between them if there are any
    #[arg(long, value_name = "FILE", conflicts_with_all = ["chosen", "top_k", "embeddings"])]
    pub pairs: Option<PathBuf>,
    /// Write the best links for each row of this table, which is like that of --pairs with `?` for one end
    #[arg(long, value_name = "FILE", conflicts_with_all = ["chosen", "pairs", "embeddings", "link_relation"])]
    pub queries: Option<PathBuf>,
    /// Write the vectors of one end, whose dot products with the other's are the scores, as FAISS takes them
    #[arg(long, value_name = "END", value_parser = ["sources", "destinations"], conflicts_with_all = ["chosen", "pairs", "queries", "top_k", "embeddings"])]
    vectors: Option<String>,
    /// Write each node's best new links [default: 10, unless --pairs, --vectors or --embeddings is given]
    #[arg(long, value_name = "K", conflicts_with = "embeddings", value_parser = clap::value_parser!(u32).range(1..))]
    top_k: Option<u32>,
    /// Let --top-k list the links that were held out, as computed without them
    #[arg(long, value_name = "SPLITS", value_parser = ["all", "valid", "test"], num_args = 0..=1, require_equals = true, default_missing_value = "all", conflicts_with_all = ["pairs", "embeddings"])]
    include_held_out: Option<String>,
    /// The relation of those links, if the graph has several [default: the run's]
    #[arg(long, value_name = "NAME")]
    link_relation: Option<String>,
}

/// A link's source, destination and relation.
type Numbers = [u32; 3];

/// How many links a list has, and whether those that validate and test may be among them.
type Lists = (usize, [bool; 2]);

/// What to write.
#[derive(Serialize, Deserialize)]
pub enum Wanted {
    Pairs(Vec<Numbers>),
    /// For some nodes, links like this one; and for these ids that no node has, in their places among those.
    Best(Lists, Numbers, Vec<(usize, String)>),
    Answers(Lists, Vec<(Numbers, End)>),
    Vectors(Numbers, End),
}

impl LinkFlags {
    fn asks_for_lists(&self) -> bool {
        self.top_k.is_some()
            || self.include_held_out.is_some()
            || self.queries.is_some()
            || self.vectors.is_some()
    }

    pub fn refuse_for_other_tasks(&self) -> Result<(), Usage> {
        self.link_relation
            .iter()
            .for_each(|_| settings::warn_of_no_effect("link-relation", "a run on links"));
        match self.pairs.is_some() || self.asks_for_lists() {
            true => Err(Usage(
                "--include-held-out, --queries, --vectors, --pairs and --top-k are for a run that was trained with --task link".into(),
            )),
            false => Ok(()),
        }
    }

    pub fn refuse_in_time(&self) -> Result<(), Usage> {
        match self.asks_for_lists() || self.link_relation.is_some() {
            true => Err(Usage("a run in time makes no lists of the best links; give the pairs to score with --pairs, or train with --metric recall".into())),
            false => Ok(()),
        }
    }

    /// Checks that vectors may be written to `out`, if they are wanted.
    pub fn check_vectors(&self, out: &Path) -> Result<()> {
        self.vectors.iter().try_for_each(|_| Ok(VectorFile::new(out)?.check()?))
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
        if self.vectors.is_none() {
            tell(format!("left out of the lists: the links that a node has already{held_out}"));
        }
        match (&self.include_held_out, weighted) {
            (Some(_), _) => source.for_links(data, weighted),
            (None, true) => {
                Ok(data.clone().with_graph(data.graph().without_weightless_edges()?)?)
            }
            (None, false) => Ok(data),
        }
    }

    /// What to write of `data`, which `source` gave, and the type of the nodes that it starts from.
    pub fn wanted(&self, data: &Dataset, source: &Source) -> Result<(Wanted, usize)> {
        if let Some(file) = &self.pairs {
            return Ok((
                Wanted::Pairs(bytemuck::cast_vec(nhop_formats::read_links(file, data)?)),
                0,
            ));
        }
        // A link of a relation shows the types that it joins.
        let (examples, lists) =
            (data.link_of_each_relation()?, (self.top_k.unwrap_or(10) as usize, self.listed()));
        let like = |relation: u32| {
            examples.get(relation as usize).copied().flatten().unwrap_or(Link::new(0, 0, relation))
        };
        if let Some(file) = &self.queries {
            let query = |query: nhop_formats::Query| {
                let asked = if query.asks_for_source { End::Source } else { End::Destination };
                (
                    bytemuck::cast(asked.other().with(like(query.relation), query.given.index())),
                    asked,
                )
            };
            let queries = nhop_formats::read_queries(file, data)?.into_iter().map(query);
            return Ok((Wanted::Answers(lists, queries.collect()), 0));
        }
        let like =
            like(match source.links.relation(data)?.filter(|_| self.link_relation.is_none()) {
                Some(trained) => trained,
                None => link_choice::relation(data, self.link_relation.as_deref())?,
            });
        let wanted = match self.vectors.as_deref() {
            Some("sources") => Wanted::Vectors(bytemuck::cast(like), End::Source),
            Some(_) => Wanted::Vectors(bytemuck::cast(like), End::Destination),
            None => Wanted::Best(lists, bytemuck::cast(like), Vec::new()),
        };
        Ok((wanted, data.type_of(like.source)))
    }
}

fn listing<'a>(predictor: Predictor<'a>, listed: [bool; 2]) -> Predictor<'a> {
    let splits = [Split::Valid, Split::Test].into_iter().zip(listed).filter(|pair| pair.1);
    predictor.listing_held_out(&Vec::from_iter(splits.map(|pair| pair.0)))
}

/// Writes the columns `id`, `target`, `score` and with several relations `relation`. `sources` has each row's id, if
/// some are of no node.
fn write_links(
    data: &Dataset,
    links: &[(Link, f32)],
    sources: Option<Texts>,
    out: &Path,
) -> Result<()> {
    let (graph, export, mut types) = (data.graph(), Export::new(out)?, data.node_types());
    let (mut nodes, targets): (Vec<_>, Vec<_>) =
        links.iter().map(|(link, _)| (link.source, link.destination)).unzip();
    let (rows, mut target) =
        (NodeType::new("row", links.len()).with_ids(sources)?, Columns::one("target"));
    if rows.ids().is_some() {
        let id = |&node: &NodeId| types[data.type_of(node)].id(node).map(String::from);
        target = target.texts(targets.iter().map(id).collect::<Result<_, _>>()?);
        (nodes, types) = (rows.nodes().collect(), std::slice::from_ref(&rows));
    } else {
        target = target.nodes(targets);
    }
    let mut columns = vec![target, Columns::one("score")];
    columns.extend(
        (graph.forward_relations() > 1)
            .then(|| Columns::one("relation").classes(graph.relation_names())),
    );
    Ok(export.write(types, &nodes, &columns, |rows| {
        let (relations, scores) =
            links[rows].iter().map(|(link, score)| (link.relation as f32, *score)).unzip();
        Ok(vec![Vec::new(), scores, relations])
    })?)
}

/// Writes what is `wanted` for `nodes`, and returns the number of rows.
pub fn write(
    worker: &Worker,
    predictor: Predictor,
    (wanted, nodes): (Wanted, &[NodeId]),
    out: &Path,
    observe: impl FnMut(Event),
) -> Result<usize> {
    let (data, writes) = (worker.data(), worker.group().rank() == 0);
    let ids = |all: &NodeType, nodes: &[NodeId]| {
        nodes.iter().map(|&node| all.id(node).map(String::from)).collect::<Result<Vec<_>, _>>()
    };
    let mut sources = None;
    let links = match wanted {
        Wanted::Pairs(numbers) => {
            let links: Vec<Link> = bytemuck::cast_vec(numbers);
            let scores = predictor.score_links(&links, observe)?;
            links.into_iter().zip(scores).collect()
        }
        Wanted::Answers((count, listed), queries) => {
            let queries = Vec::from_iter(
                queries.into_iter().map(|(link, asked)| (bytemuck::cast(link), asked)),
            );
            listing(predictor, listed).complete(&queries, count, observe)?.concat()
        }
        Wanted::Best((count, listed), like, unknown) => {
            let (like, predictor) = (bytemuck::cast(like), listing(predictor, listed));
            let queries = Vec::from_iter(
                nodes.iter().map(|&source| (Link { source, ..like }, End::Destination)),
            );
            let mut lists = predictor.complete(&queries, count, observe)?;
            if !unknown.is_empty() {
                let popular = predictor.most_popular(like, count)?.into_iter();
                let popular = Vec::from_iter(
                    popular.map(|(destination, score)| (Link { destination, ..like }, score)),
                );
                let mut known = ids(&data.node_types()[data.type_of(like.source)], nodes)?
                    .into_iter()
                    .zip(lists);
                let mut all = Vec::new();
                for (place, id) in unknown {
                    all.extend(
                        known.by_ref().take(place - all.len()).chain([(id, popular.clone())]),
                    );
                }
                all.extend(known);
                sources =
                    Some(all.iter().flat_map(|(id, list)| list.iter().map(move |_| id)).collect());
                lists = all.into_iter().map(|(_, list)| list).collect();
            }
            let short = lists.iter().filter(|list| list.len() < count).count();
            if writes && short > 0 {
                tell(format!(
                    "{short} of the lists are shorter than {count}, and have all the new links that there can be"
                ));
            }
            lists.concat()
        }
        Wanted::Vectors(like, end) => {
            let like = bytemuck::cast(like);
            let (vectors, all) = (
                predictor.vectors(like, end, observe)?,
                &data.node_types()[data.type_of(end.of(like)[0])],
            );
            let rows = NodeType::new(all.name(), all.range().len()).with_ids(all.ids().cloned())?;
            if writes {
                let (file, width) = (VectorFile::new(out)?, vectors.size2()?.1 as usize);
                nhop_torch::read_matrix(&vectors, |values| file.write_rows(rows, values, width))??;
            }
            return Ok(all.range().len());
        }
    };
    if writes {
        write_links(data, &links, sources, out)?;
    }
    Ok(links.len())
}
