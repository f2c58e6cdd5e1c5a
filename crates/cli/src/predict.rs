//! `nhop predict`.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nhop_formats::{Columns, Export};
use nhop_graph::output::protect;
use nhop_graph::{Dataset, NodeId, NodeType, Split};
use nhop_models::Precision;
use nhop_train::{Config, Location, Predictions, Predictor, Run, Settings, TaskKind, Worker};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::additions::Additions;
use crate::data::DataFlags;
use crate::examples::{self, Listing};
use crate::links::{self, LinkFlags, Wanted};
use crate::output::{self, tell};
use crate::placement::PlacementFlags;
use crate::progress::{Progress, during};
use crate::source::{Source, neighborhood, tell_warnings};
use crate::{Usage, answers, settings};

#[derive(clap::Args)]
pub struct Args {
    /// A folder that `nhop train --out` wrote
    run: PathBuf,
    /// Another graph with the same features; or give tables with --edges [default: the run's own data]
    #[arg(long)]
    data: Option<PathBuf>,
    /// The tables hold only new rows and edges, which go on top of the data
    #[arg(long)]
    add: bool,
    /// The file to write: .csv, .parquet or .npy
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Add each node's input to the last layer; for a run on links, write the nodes' embeddings
    #[arg(long)]
    embeddings: bool,
    /// On a CPU, store the hidden layers in bf16, which is faster and rounds them to three digits
    #[arg(long)]
    bf16_layers: bool,
    /// Only these nodes, in this order [default: all]
    #[arg(long, value_name = "ID,ID", value_delimiter = ',', group = "chosen")]
    ids: Option<Vec<String>>,
    /// Only the nodes that this file lists, one per line
    #[arg(long, value_name = "FILE", group = "chosen")]
    ids_file: Option<PathBuf>,
    /// Only the nodes of this split
    #[arg(long, value_name = "SPLIT", value_parser = ["train", "valid", "test"], group = "chosen")]
    only: Option<String>,
    #[command(flatten)]
    links: LinkFlags,
    #[command(flatten)]
    flags: DataFlags,
    #[command(flatten)]
    placement: PlacementFlags,
}

#[derive(Serialize, Deserialize)]
struct Work {
    run: Run,
    precision: Precision,
    bf16_layers: bool,
    links: Option<Wanted>,
    /// For a run in time, unless its examples are the nodes.
    listing: Option<Listing>,
    /// The type whose nodes are meant, unless the data is a set of graphs. `None` for all.
    node_type: Option<usize>,
    /// `None` for all of them.
    ids: Option<Vec<u32>>,
    embeddings: bool,
    out: PathBuf,
}

impl Settings for Work {
    fn terms(&self) -> serde_json::Result<Value> {
        let mut terms = serde_json::to_value(self.run.config())?;
        for (flag, value) in [
            ("ids", json!(self.ids)),
            ("embeddings", json!(self.embeddings)),
            ("bf16-layers", json!(self.bf16_layers)),
            ("pairs", json!(self.links)),
            ("examples", json!(self.listing)),
        ] {
            terms[flag] = value;
        }
        Ok(terms)
    }
}

/// What gets a row: the graphs of a set, or nodes.
fn subjects(data: &Dataset, node_type: Option<usize>) -> Result<NodeType> {
    Ok(match (data.graph_set(), node_type) {
        (Some(set), _) => set.as_type(),
        (_, Some(node_type)) => data.node_types()[node_type].clone(),
        _ => data.all_nodes()?,
    })
}

fn chosen(args: &Args, data: &Dataset, subject_type: &NodeType) -> Result<Option<Vec<NodeId>>> {
    let split = Split::ALL.into_iter().find(|split| Some(split.to_string()) == args.only);
    if let Some(split) = split.filter(|&split| data.splits().nodes(split).is_empty()) {
        return Err(Usage(format!("this data has no {split} nodes; leave out --only")).into());
    }
    Ok(match (&args.ids, &args.ids_file) {
        (Some(ids), _) => {
            let known = |(node, id): (Option<_>, _)| {
                node.ok_or_else(|| Usage(format!("--ids names `{id}`, which no node has")))
            };
            Some(
                subject_type
                    .find(ids)?
                    .into_iter()
                    .zip(ids)
                    .map(known)
                    .collect::<Result<_, _>>()?,
            )
        }
        (_, Some(file)) => Some(nhop_formats::read_nodes(file, subject_type)?),
        _ => split.map(|split| data.splits().nodes(split).to_vec()),
    })
}

/// The nodes whose features are read for the nodes or graphs that are `named`, if those are few.
fn nodes_read(data: &Dataset, run: &Run, named: &[NodeId]) -> Result<Option<Vec<NodeId>>> {
    let of_graphs = data
        .graph_set()
        .map(|set| named.iter().map(|&graph| set.nodes(graph)).collect::<Result<Vec<_>, _>>());
    neighborhood(
        data,
        run.config(),
        &of_graphs.transpose()?.map_or(named.to_vec(), |all| all.concat()),
    )
}

/// The users that are asked for, if not all are. Ids that none has go to `unknown`, with their places.
fn users(
    args: &Args,
    all: &NodeType,
    unknown: &mut Vec<(usize, String)>,
) -> Result<Option<Vec<NodeId>>> {
    let listed =
        args.ids_file.as_ref().map(|file| nhop_formats::read_ids(file, all)).transpose()?;
    let listed = listed.map(|rows| rows.into_iter().map(|(_, id)| id).collect());
    let Some(ids) = args.ids.clone().or(listed) else { return Ok(None) };
    let found = all.find(&ids)?;
    unknown.extend(ids.into_iter().enumerate().filter(|(place, _)| found[*place].is_none()));
    if let Some((_, id)) = unknown.first() {
        let (count, name, id) = (unknown.len(), all.name(), id.replace(char::is_control, " "));
        tell(format!(
            "warning: {count} of the ids, such as `{id}`, are of no {name}, and are given the most popular items"
        ));
    }
    Ok(Some(found.into_iter().flatten().collect()))
}

/// The examples of a run in time: those of `table`, or else the data's own.
fn list_examples(
    args: &Args,
    (data, source): (Dataset, &Source),
    task: TaskKind,
    table: Option<&Path>,
) -> Result<(Dataset, Listing)> {
    args.links.refuse_in_time()?;
    if args.ids.is_some() || args.ids_file.is_some() || (table.is_some() && args.only.is_some()) {
        let problem =
            "a run in time scores examples; list those that you want with --examples FILE alone";
        return Err(Usage(problem.into()).into());
    }
    let Some(table) = table else {
        let chosen = chosen(args, &data, data.labelled_type())?;
        return Listing::new(&data, chosen, None).map(|listing| (data, listing));
    };
    let (data, ids) = examples::read(table, task, data, source)?;
    Listing::new(&data, None, Some(ids)).map(|listing| (data, listing))
}

fn prepare(args: &Args, is_here: bool) -> Result<(Dataset, Work)> {
    let export = Export::new(&args.out).map_err(|error| Usage(error.to_string()))?;
    let run = Run::open(&args.run)?;
    let (mut flags, mut source) = (args.flags.clone(), Source::of(&run)?);
    let table = match &std::mem::take(&mut flags.examples)[..] {
        [] => args.links.pairs.clone().filter(|_| run.config().is_timed()),
        [table] => Some(table.clone()),
        _ => return Err(Usage("to predict, give --examples one table".into()).into()),
    };
    if table.is_some() {
        source = source.without_examples();
    }
    let additions = Additions::take(&mut flags, args.add)?;
    let mut source = source.overridden(args.data.as_deref(), &flags)?;
    args.ids_file
        .iter()
        .chain(&args.links.pairs)
        .chain(&args.links.queries)
        .chain(&table)
        .for_each(|path| protect(path));
    // Again after reading, when all inputs are known.
    let check = || {
        if is_here {
            args.links.check_vectors(&args.out).and_then(|()| Ok(export.check()?))
        } else {
            Ok(())
        }
    };
    check()?;
    let data = additions.put_on(source.load()?)?;
    if args.add || args.data.is_some() || flags.given()?.contains_key("edges") {
        tell_warnings(&data)?;
    }
    let data = source.for_task(data, run.config().task)?;
    let labelled =
        data.node_types().iter().position(|nodes| nodes.name() == run.labelled_type()).unwrap_or(0);
    // Nodes or graphs that are named are found first, so that only what they read is encoded.
    let has_labels =
        matches!(run.config().task, TaskKind::Node | TaskKind::Graph) && !run.config().is_timed();
    let named = (has_labels && args.only.is_none())
        .then(|| chosen(args, &data, &subjects(&data, Some(labelled))?));
    let named = named.transpose()?.flatten();
    let read = named.as_ref().map(|named| nodes_read(&data, &run, named)).transpose()?.flatten();
    let mut data = source.encode_only(data, run.config(), read.as_deref())?;
    check()?;
    run.check_applies_to(&data)?;
    if args.only.is_some() && run.init().is_some() && data.labels().is_some() {
        data = crate::later::split(&run, data, Run::keeping_split)?;
    }
    let [is_resplit, is_other_data] = [&["split", "split-seed", "split-column"][..], &["edges"]]
        .map(|keys| {
            args.flags.given().is_ok_and(|given| keys.iter().any(|&key| given.contains_key(key)))
        });
    if is_resplit && !is_other_data && !args.add && args.data.is_none() {
        tell(
            "warning: the flags ask for another split than the run had, so what is held out here may have trained there",
        );
    }
    let mut config = run.config().clone();
    let task = config.built_in_task();
    let is_link = task.holds_out_links();
    if !args.placement.on_gpu() {
        settings::fit_precision_to_cpu(&mut config);
    }
    let setting = Config::settings()
        .iter()
        .find(|setting| args.bf16_layers && setting.key() == "bf16-layers");
    if let Some(lack) = setting.and_then(|setting| setting.lack(&config, Some(&data))) {
        settings::warn_of_no_effect("bf16-layers", lack);
    }
    let (precision, out) = (config.precision, args.out.clone());
    let work = Work {
        run,
        precision,
        bf16_layers: args.bf16_layers,
        links: None,
        listing: None,
        node_type: None,
        ids: None,
        embeddings: args.embeddings,
        out,
    };
    if config.is_timed() && args.embeddings {
        return Err(Usage(
            "a run in time has no one embedding for each node; leave out --embeddings".into(),
        )
        .into());
    }
    if table.is_some() || data.history().is_some_and(|history| !history.examples_are_nodes()) {
        let (data, listing) = list_examples(args, (data, &source), config.task, table.as_deref())?;
        return Ok((data, Work { listing: Some(listing), ..work }));
    }
    if let Some(how) =
        settings::sampled_with(&config.eval_fanouts).filter(|_| !args.embeddings || is_link)
    {
        tell(format!("predicting as the run was scored: {how}"));
    }
    if !is_link {
        args.links.refuse_for_other_tasks()?;
    }
    if task.examples(&config).are_graphs() && args.embeddings {
        return Err(Usage("--embeddings is for runs on nodes and links".into()).into());
    }
    let lists_links = is_link && !args.embeddings;
    if lists_links {
        data = args.links.graph_to_use(&source, data, config.weighted)?;
    }
    let mut wanted = lists_links.then(|| args.links.wanted(&data, &source)).transpose()?;
    let node_type = wanted.as_ref().map_or(labelled, |wanted| wanted.1);
    let node_type = (!is_link || !args.embeddings).then_some(node_type);
    let subject_type = subjects(&data, node_type)?;
    let nodes = match &mut wanted {
        Some((Wanted::Best(.., unknown), _)) if config.recommend && args.only.is_none() => {
            users(args, &subject_type, unknown)?
        }
        _ if named.is_some() => named,
        _ => chosen(args, &data, &subject_type)?,
    };
    // Vectors have their ids in a file beside them.
    if !matches!(wanted, Some((Wanted::Vectors(..), _))) {
        export.check_ids(
            std::slice::from_ref(&subject_type),
            nodes.clone().unwrap_or_else(|| subject_type.nodes().collect()),
        )?;
    }
    let ids = nodes.map(|nodes| nodes.into_iter().map(NodeId::get).collect());
    Ok((data, Work { links: wanted.map(|wanted| wanted.0), node_type, ids, ..work }))
}

pub fn write(
    predictions: &Predictions,
    (subject_type, nodes): (&NodeType, &[NodeId]),
    (leading, run): (Vec<Columns>, &Run),
    export: &Export,
) -> Result<()> {
    let ([predicted, probabilities], embeddings) =
        (answers::columns(run, predictions), predictions.embeddings());
    let (unvalued, mut groups) = (vec![Vec::new(); leading.len()], leading);
    let embedding = Columns::several("embedding", 0..embeddings.map_or(0, |table| table.size()[1]));
    groups.extend([predicted, probabilities, embedding]);
    let values = |first: usize, count: usize| -> Result<_> {
        let (predicted, probabilities) = predictions.rows(first, count)?;
        let embedded = embeddings.map(|table| {
            nhop_torch::read_matrix(&table.narrow(0, first as i64, count as i64), <[f32]>::to_vec)
        });
        Ok(unvalued
            .iter()
            .cloned()
            .chain([predicted, probabilities, embedded.transpose()?.unwrap_or_default()])
            .collect())
    };
    Ok(export.write(std::slice::from_ref(subject_type), nodes, &groups, |rows| {
        values(rows.start, rows.len()).map_err(io::Error::other)
    })?)
}

fn predict(worker: &Worker, work: Work) -> Result<usize> {
    let export = Export::new(&work.out)?;
    let (predictor, mut progress) = (
        Predictor::open(worker, &work.run)?.precision(work.precision),
        Progress::new(worker, work.run.config().metric),
    );
    let predictor = if work.bf16_layers { predictor.bf16_layers() } else { predictor };
    if let Some(listing) = work.listing {
        let predictions =
            predictor.predict(bytemuck::cast_slice(&listing.numbers), false, |event| {
                progress.show(event)
            })?;
        let (rows, leading) = listing.into_columns()?;
        if worker.group().rank() == 0 {
            let (all, columns) = (Vec::from_iter(rows.nodes()), (leading, &work.run));
            during("writing", || write(&predictions, (&rows, &all), columns, &export))?;
        }
        return Ok(rows.range().len());
    }
    let subject_type = subjects(worker.data(), work.node_type)?;
    let nodes: Vec<_> = work.ids.map_or_else(
        || subject_type.nodes().collect(),
        |ids| ids.into_iter().map(NodeId::new).collect(),
    );
    if let Some(wanted) = work.links {
        return links::write(worker, predictor, (wanted, &nodes), &work.out, |event| {
            progress.show(event)
        });
    }
    let is_link = work.run.config().built_in_task().holds_out_links();
    let predictions =
        predictor.predict(&nodes, work.embeddings && !is_link, |event| progress.show(event))?;
    match (worker.group().rank(), is_link) {
        (1.., _) => {}
        (_, false) => during("writing", || {
            write(&predictions, (&subject_type, &nodes), (Vec::new(), &work.run), &export)
        })?,
        (_, true) => {
            let columns = [Columns::several("embedding", 0..work.run.config().hidden)];
            let values = |rows: std::ops::Range<usize>| {
                Ok(vec![predictions.rows(rows.start, rows.len()).map_err(io::Error::other)?.0])
            };
            during("writing", || {
                export.write(std::slice::from_ref(&subject_type), &nodes, &columns, values)
            })?;
        }
    }
    Ok(nodes.len())
}

pub fn run(args: &Args, json: bool) -> Result<()> {
    let mut job = args.placement.job()?;
    if args.placement.leaves_gpu_placement_open() {
        // Inference copies what it needs layer by layer, so nothing need stay on the GPU.
        job = job.mode(Location::Host);
    }
    let rows = job.run(|| prepare(args, job.is_first_host()), predict)?;
    tell(format!("wrote {rows} rows to {}", args.out.display()));
    if json {
        output::print(json!({ "rows": rows, "out": args.out.to_string_lossy() }))
    } else {
        Ok(())
    }
}
