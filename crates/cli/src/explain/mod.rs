//! `nhop explain`.

mod drawing;
mod layout;
mod page;
mod words;

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use nhop_formats::RequestReader;
use nhop_graph::output::{FileKind, check_file, protect};
use nhop_train::TaskKind;
use serde_json::{Map, Value, json};

use crate::Usage;
use crate::answers::{DeviceFlags, Opened, RunFlags, Wishes};
use crate::output::{self, tell};

#[derive(clap::Args)]
pub struct Args {
    /// The nodes or graphs to explain; for a run on links, the best new link of each
    #[arg(
        long,
        value_name = "ID,ID",
        value_delimiter = ',',
        group = "chosen",
        allow_hyphen_values = true
    )]
    ids: Option<Vec<String>>,
    /// Those that this file lists, one per line
    #[arg(long, value_name = "FILE", group = "chosen")]
    ids_file: Option<PathBuf>,
    /// Explain the link or the edge from each of those to this node
    #[arg(long, value_name = "ID", requires = "chosen", allow_hyphen_values = true)]
    to: Option<String>,
    /// For a run in time, the time of those examples [default: after all that the data has]
    #[arg(long, value_name = "TIME", requires = "chosen")]
    at: Option<String>,
    /// Explain the links or edges in this table, which has the columns of the run's edges
    #[arg(long, value_name = "FILE", conflicts_with = "chosen")]
    pairs: Option<PathBuf>,
    /// The relation of those links, if the graph has several [default: the run's]
    #[arg(long, value_name = "NAME", requires = "chosen")]
    link_relation: Option<String>,
    /// How many edges, and how many columns, to list
    #[arg(long, value_name = "N", default_value_t = Wishes::TOP as u32, value_parser = clap::value_parser!(u32).range(1..))]
    top: u32,
    /// The class, or the one of several outputs, to explain [default: the one predicted]
    #[arg(long, value_name = "NAME")]
    class: Option<String>,
    /// Also draw each neighbourhood, on this page
    #[arg(long, value_name = "FILE.html")]
    out: Option<PathBuf>,
    /// Refuse a neighbourhood of more edges, summed over the layers
    #[arg(long, value_name = "N", default_value_t = 1 << 24)]
    max_edges: usize,
    #[command(flatten)]
    run: RunFlags,
    #[command(flatten)]
    device: DeviceFlags,
}

/// The flags as the body of a request. `table` holds pairs or examples.
fn request(args: &Args, opened: &Opened, table: Option<&PathBuf>) -> Result<Map<String, Value>> {
    let (data, config, is_timed) =
        (&opened.data, opened.run.config(), opened.run.config().is_timed());
    let subjects =
        data.graph_set().map_or_else(|| data.labelled_type().clone(), |set| set.as_type());
    let listed =
        args.ids_file.as_ref().map(|file| nhop_formats::read_ids(file, &subjects)).transpose()?;
    let ids = args.ids.clone().or(listed.map(|rows| rows.into_iter().map(|row| row.1).collect()));
    let is_of_pairs = data.history().map(|history| history.subject() == nhop_graph::Subject::Pair);
    let has_pairs = is_of_pairs.unwrap_or(config.built_in_task().holds_out_links());
    let usage = |problem: &str| Err(Usage(problem.into()).into());
    let (key, items): (_, Vec<Value>) = match (ids, table) {
        (None, Some(table)) if is_timed || has_pairs => {
            (if is_timed { "examples" } else { "pairs" }, RequestReader::rows_of(table)?)
        }
        (None, Some(_)) => {
            return usage(
                "--pairs and --examples are for runs on links, edges or examples in time; give --ids",
            );
        }
        (Some(_), Some(_)) | (None, None) => {
            return usage(
                "say what to explain with one of --ids, --ids-file, --pairs and --examples",
            );
        }
        _ if args.at.is_some() && !is_timed => return usage("--at is for a run in time"),
        _ if args.to.as_ref().or(args.link_relation.as_ref()).is_some() && !has_pairs => {
            return usage("--to and --link-relation are for a run on links or edges");
        }
        _ if config.task == TaskKind::Edge && config.edge_feats => {
            return usage(
                "this run reads an edge's own features; give it with those in a table, with --pairs",
            );
        }
        _ if args.to.is_none() && is_of_pairs == Some(true) => {
            return usage(
                "this run is about pairs; give the other end with --to, or a table with --pairs",
            );
        }
        (Some(ids), _) if args.to.is_none() && args.at.is_none() => {
            ("ids", ids.into_iter().map(Value::from).collect())
        }
        (Some(ids), _) => {
            let rest =
                [("target", &args.to), ("time", &args.at), ("relation", &args.link_relation)]
                    .map(|(key, value)| Some((key, value.clone()?)));
            let row = |id| {
                Value::from_iter([("id", id)].into_iter().chain(rest.iter().flatten().cloned()))
            };
            (if is_timed { "examples" } else { "pairs" }, ids.into_iter().map(row).collect())
        }
    };
    if let Some(path) = table.or(args.ids_file.as_ref()).filter(|_| items.is_empty()) {
        return usage(&format!("{} has no rows, so there is nothing to explain", path.display()));
    }
    let relation = args.link_relation.clone().filter(|_| key == "ids");
    Ok(Map::from_iter([(key.into(), items.into()), ("relation".into(), relation.into())]))
}

pub fn run(args: &Args, json: bool) -> Result<()> {
    let mut flags = args.run.clone();
    let tables = Vec::from_iter(
        std::mem::take(&mut flags.tables.examples).into_iter().chain(args.pairs.clone()),
    );
    if tables.len() > 1 {
        return Err(Usage("give one table, with --pairs or --examples".into()).into());
    }
    tables.iter().chain(&args.ids_file).for_each(|path| protect(path));
    args.device.job().map(drop)?;
    let opened = Opened::new(&flags)?;
    args.out.iter().try_for_each(|out| check_file(out, FileKind::Html))?;
    let asked = opened.reader.read(&request(args, &opened, tables.first())?)?;
    asked.warnings().iter().for_each(|warning| tell(format!("warning: {warning}")));
    let (wishes, question) =
        (Wishes { top: args.top as usize, class: args.class.clone() }, asked.request().question());
    let (mut explanations, mut sections) = (Vec::new(), Vec::new());
    opened.respond(
        (&args.device, args.max_edges),
        Some(std::slice::from_ref(question)),
        |responder| {
            for index in 0..question.count() {
                let explained = opened.explain(responder, (&asked, index), &wishes)?;
                if args.out.is_some() {
                    sections.push(page::section(
                        &explained.json,
                        drawing::draw(&opened, &asked, &explained, wishes.top)?,
                    ));
                }
                match json {
                    true => explanations.push(explained.json),
                    false => output::print(words::text(&explained.json))?,
                }
            }
            Ok(())
        },
    )?;
    let result = json!({ "explanations": explanations });
    let Some(out) = &args.out else { return if json { output::print(result) } else { Ok(()) } };
    nhop_graph::atomic::write(out, |file| file.write_all(page::whole(&sections).0.as_bytes()))?;
    output::wrote_with(out, result, json)
}
