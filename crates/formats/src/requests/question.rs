//! What a request asks: which keys say that depends on the model.

use nhop_graph::{Clock, EdgeRow, GraphSet, History, Link, NodeId, Question, Subject as About};
use serde_json::Value;

use super::catalog::Catalog;
use super::draft::{Draft, Subject, id_text};
use super::edges::{self, Ends};
use super::nodes;
use crate::build::history::order::place_in_order;
use crate::container::sheet::Object;
use crate::container::sheet::names::is_time_name;
use crate::container::sheet::time::is_date;
use crate::error::excerpt;
use crate::roles::times::time_text;
use crate::{FormatError, Result};

/// The length of a list, unless `top_k` gives it.
const TOP_K: usize = 10;
const LINKS_PER_ID: usize = 64;

type Read = (Question, Vec<Subject>);

fn refuse<T>(problem: impl Into<String>) -> Result<T> {
    Err(FormatError::Options(problem.into()))
}

fn subject(id: &str) -> Subject {
    Subject::from_iter([("id".into(), id.into())])
}

/// The node of this type with `id`. If there is none and one `may_be_unknown`, it is that, with a warning.
fn node(draft: &mut Draft, (node_type, id): (usize, &str), may_be_unknown: bool) -> Result<NodeId> {
    if let Some(node) = draft.find((node_type, 0), id) {
        return Ok(node);
    }
    let problem =
        format!("no {} has the id `{}`", excerpt(draft.catalog.type_name(node_type)), excerpt(id));
    if !may_be_unknown {
        return refuse(problem + "; check it, or give its row in `nodes`");
    }
    draft.warn(problem + ", so the model knows nothing of it");
    Ok(History::UNKNOWN)
}

fn nodes(
    draft: &mut Draft,
    node_type: usize,
    may_be_unknown: bool,
) -> Result<(Vec<NodeId>, Vec<Subject>)> {
    let ids = draft.list("ids")?.unwrap_or_default().iter().map(id_text);
    ids.map(|id| {
        id.and_then(|id| Ok((node(draft, (node_type, &id), may_be_unknown)?, subject(&id))))
    })
    .collect()
}

fn graphs(draft: &Draft, set: &GraphSet) -> Result<Read> {
    let given = || Ok(draft.graphs.keys().cloned().collect());
    let ids: Vec<String> =
        draft.list("ids")?.map_or_else(given, |ids| ids.iter().map(id_text).collect())?;
    let nodes = |id: &String| match (draft.graphs.get(id), draft.catalog.indexes[0].find(id)) {
        (Some(nodes), _) => Ok(nodes.clone()),
        (None, Some(graph)) => Ok(set.nodes(graph)?.to_vec()),
        _ => refuse(format!(
            "no graph has the id `{}`; check it, or give its `nodes` and `edges`",
            excerpt(id)
        )),
    };
    Ok((
        Question::Graphs(ids.iter().map(nodes).collect::<Result<_>>()?),
        ids.iter().map(|id| subject(id)).collect(),
    ))
}

fn pair(draft: &mut Draft, row: &Object) -> Result<(Link, Subject)> {
    let catalog = draft.catalog;
    let Ends { ids, relation } = edges::ends(draft, (row, 0), catalog.relation)?;
    let mut end = |end: usize| {
        node(draft, (catalog.ends[relation][end], &ids[end]), catalog.data.history().is_some())
    };
    let (link, mut subject) = (
        Link { source: end(0)?, destination: end(1)?, relation: relation as u32 },
        subject(&ids[0]),
    );
    subject.insert("target".into(), ids[1].clone().into());
    subject.extend(
        (catalog.ends.len() > 1)
            .then(|| ("relation".into(), catalog.relation_names()[relation].clone().into())),
    );
    Ok((link, subject))
}

fn lists(draft: &mut Draft) -> Result<Read> {
    let catalog = draft.catalog;
    let relation = match draft.body.get("relation").filter(|name| !name.is_null()) {
        Some(name) => (0..catalog.ends.len())
            .find(|&at| name.as_str().is_some_and(|name| catalog.is_called(at, name))),
        None => catalog.relation.map(|at| at as usize).or((catalog.ends.len() == 1).then_some(0)),
    };
    let Some(relation) = relation else {
        return refuse(format!("`relation` must be one of {}", catalog.list_relations()));
    };
    let count = draft
        .body
        .get("top_k")
        .filter(|count| !count.is_null())
        .map_or(Some(TOP_K as u64), Value::as_u64);
    let Some(count) =
        count.filter(|count| (1..=catalog.max_ids.min(u32::MAX as usize) as u64).contains(count))
    else {
        return refuse(format!(
            "`top_k` must be a whole number from 1 to the limit of {}",
            catalog.max_ids
        ));
    };
    let [from, node_type] = catalog.ends[relation];
    let (sources, mut subjects) = nodes(draft, from, catalog.recommends)?;
    if let most = catalog.max_ids.saturating_mul(LINKS_PER_ID)
        && sources.len() * count as usize > most
    {
        return refuse(format!(
            "the lists would have more than the limit of {most} links in all; ask for less at once, or raise --max-ids"
        ));
    }
    for subject in subjects.iter_mut().filter(|_| catalog.ends.len() > 1) {
        subject.insert("relation".into(), catalog.relation_names()[relation].clone().into());
    }
    Ok((
        Question::BestLinks {
            sources,
            relation: relation as u32,
            node_type,
            count: count as usize,
        },
        subjects,
    ))
}

/// The column with the time of the example in `row`, unless that is null.
fn time_column(catalog: &Catalog, row: &Object, about: About) -> Option<usize> {
    let named =
        row.find_any(&catalog.notes.headings.examples.time).or(edges::time_column(catalog, row));
    // As in a table of examples, it may also be the only date, or be called like a time.
    let only = |test: &dyn Fn(usize) -> bool| {
        let mut fitting = (0..row.names().len()).filter(|&at| about == About::Node && test(at));
        fitting.next().filter(|_| fitting.next().is_none())
    };
    let column = named
        .or_else(|| only(&|at| is_date(&row.row().cell(at).text())))
        .or_else(|| only(&|at| is_time_name(&row.names()[at])));
    column.filter(|&at| !row.row().cell(at).is_empty())
}

fn example(draft: &mut Draft, row: &Object, history: &History) -> Result<(EdgeRow, Subject)> {
    let (catalog, clock) = (draft.catalog, history.clock());
    let (mut example, mut subject) = if history.subject() == About::Pair {
        let (link, subject) = pair(draft, row)?;
        let mut example = EdgeRow::new(link);
        // A link that is yet to happen has no features.
        if !catalog.has_links {
            example.features = edges::features(catalog, row)?;
        }
        (example, subject)
    } else {
        let own = row
            .find_any(&catalog.notes.headings.examples.ids)
            .map(|column| row.row().id(column).map(String::from));
        let id = own
            .transpose()?
            .map_or_else(|| nodes::id(catalog, row, catalog.subject), |id| Ok(Some(id)))?
            .ok_or_else(|| row.refuse("has no id", "give it as `id`"))?;
        let node = node(draft, (catalog.subject, &id), true)?.get();
        (EdgeRow::new(Link::new(node, node, 0)), subject(&id))
    };
    match time_column(catalog, row, history.subject()) {
        _ if clock == Clock::Order
            && history.events().are_timed()
            && history.subject() == About::Pair =>
        {
            let is_same = |edge: &EdgeRow| {
                edge.link == example.link
                    || (catalog.is_undirected && edge.link == example.link.reversed())
            };
            if draft.request.edges().iter().any(is_same) {
                return Err(row.refuse(
                    "is among the new `edges` too, and would see itself there",
                    "take it out of those",
                ));
            }
            example.time = place_in_order(history, &catalog.data, example.link);
        }
        Some(column) if clock != Clock::Order => {
            example.time = nodes::time(row, column, clock)?;
            subject.insert("time".into(), time_text(clock, example.time).into());
        }
        None if clock != Clock::Order => {
            draft.warn("an example has no `time`, so it comes after all events".into())
        }
        _ => {}
    }
    Ok((example, subject))
}

fn examples(draft: &mut Draft, key: &'static str, history: &History) -> Result<Read> {
    if key != "ids" {
        let rows = draft.objects(key)?.map(|row| example(draft, &row?, history));
        return rows
            .collect::<Result<_>>()
            .map(|(rows, subjects)| (Question::Examples(rows), subjects));
    }
    let (nodes, subjects) = nodes(draft, draft.catalog.subject, false)?;
    let example = |&node: &NodeId| {
        let mut example = EdgeRow::new(Link { source: node, destination: node, relation: 0 });
        if history.examples_are_nodes() {
            example.time = draft.request.time_of(node).unwrap_or(history.node_time(node));
        }
        example
    };
    Ok((Question::Examples(nodes.iter().map(example).collect()), subjects))
}

pub fn read(draft: &mut Draft) -> Result<Read> {
    let (catalog, data) = (draft.catalog, &draft.catalog.data);
    let taken: &[_] = match data.history() {
        Some(history) if history.subject() == About::Pair => &["pairs", "examples"],
        Some(_) => &["ids", "examples"],
        None if catalog.has_links => &["ids", "pairs"],
        None => &["ids"],
    };
    let has = |key: &&str| draft.body.get(*key).is_some_and(|value| !value.is_null());
    let key = match Vec::from_iter(["ids", "pairs", "examples"].into_iter().filter(has))[..] {
        [] if !draft.graphs.is_empty() => "ids",
        [key] if taken.contains(&key) => key,
        _ => {
            return refuse(format!(
                "this run must be asked with `{}`",
                taken.join("`, or else with `")
            ));
        }
    };
    let count = draft.list(key)?.map_or(draft.graphs.len(), <[_]>::len);
    if count > catalog.max_ids {
        let most = catalog.max_ids;
        return refuse(format!(
            "`{key}` has {count} items, more than the limit of {most}; ask for less at once, or raise --max-ids"
        ));
    }
    let has_lists = catalog.has_links && data.history().is_none() && key == "ids";
    if let Some(key) = ["top_k", "relation"].into_iter().find(|key| has(key) && !has_lists) {
        return refuse(format!("`{key}` goes with the `ids` of a run on links without times"));
    }
    match (data.history(), data.graph_set()) {
        (Some(history), _) => examples(draft, key, history),
        (_, Some(set)) => graphs(draft, set),
        _ if has_lists => lists(draft),
        _ if catalog.has_links => {
            let pairs = draft.objects(key)?.map(|row| pair(draft, &row?));
            pairs.collect::<Result<_>>().map(|(links, subjects)| (Question::Links(links), subjects))
        }
        _ => nodes(draft, catalog.subject, false)
            .map(|(nodes, subjects)| (Question::Nodes(nodes), subjects)),
    }
}
