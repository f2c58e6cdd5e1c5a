//! `nhop predict`.

use std::io;
use std::path::PathBuf;

use anyhow::Result;
use nhop_formats::{Columns, Export};
use nhop_graph::{Dataset, LabelKind, NodeId, Split};
use nhop_models::Precision;
use nhop_train::{Location, Predictions, Predictor, Run, Settings, Worker};
use serde::{Deserialize, Serialize};

use crate::data::{DataFlags, Source};
use crate::output::{self, tell};
use crate::placement::PlacementFlags;
use crate::progress::Progress;
use crate::{Usage, settings};

#[derive(clap::Args)]
pub struct Args {
    /// A folder that `nhop train --out` wrote
    run: PathBuf,
    /// Another graph with the same features [default: the run's own data]
    #[arg(long)]
    data: Option<PathBuf>,
    /// The file to write: .csv, .parquet or .npy
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Add each node's input to the last layer
    #[arg(long)]
    embeddings: bool,
    /// Only these nodes, in this order [default: all]
    #[arg(long, value_name = "1,2,3", value_delimiter = ',', group = "nodes")]
    ids: Option<Vec<u32>>,
    /// Only the nodes that this file lists, one per line
    #[arg(long, value_name = "FILE", group = "nodes")]
    ids_file: Option<PathBuf>,
    /// Only the nodes of this split
    #[arg(long, value_name = "SPLIT", value_parser = ["train", "valid", "test"], group = "nodes")]
    only: Option<String>,
    #[command(flatten)]
    flags: DataFlags,
    #[command(flatten)]
    placement: PlacementFlags,
}

#[derive(Serialize, Deserialize)]
struct Task {
    run: Run,
    precision: Precision,
    /// `None` for all.
    ids: Option<Vec<u32>>,
    embeddings: bool,
    out: PathBuf,
}

impl Settings for Task {}

fn chosen(args: &Args, data: &Dataset) -> Result<Option<Vec<NodeId>>> {
    let nodes = data.graph().node_count();
    if let Some(id) = args.ids.iter().flatten().find(|&&id| id as usize >= nodes) {
        return Err(Usage(format!("--ids names node {id}, outside 0..{nodes}")).into());
    }
    let split = Split::ALL.into_iter().find(|split| Some(split.to_string()) == args.only);
    Ok(match (&args.ids, &args.ids_file) {
        (Some(ids), _) => Some(ids.iter().copied().map(NodeId::new).collect()),
        (_, Some(file)) => Some(nhop_formats::read_nodes(file, nodes)?),
        _ => split.map(|split| data.splits().nodes(split).to_vec()),
    })
}

fn prepare(args: &Args) -> Result<(Dataset, Task)> {
    Export::new(&args.out).map_err(|error| Usage(error.to_string()))?;
    let run = Run::open(&args.run)?;
    let source: Option<Source> = serde_json::from_value(run.source().clone())?;
    let data = source.unwrap_or_default().overridden(args.data.as_deref(), &args.flags)?.load()?;
    run.check_applies_to(&data)?;
    let mut config = run.config().clone();
    if !args.placement.on_gpu() {
        settings::fit_precision_to_cpu(&mut config);
    }
    let ids = chosen(args, &data)?.map(|nodes| nodes.into_iter().map(NodeId::get).collect());
    Ok((
        data,
        Task {
            run,
            precision: config.precision,
            ids,
            embeddings: args.embeddings,
            out: args.out.clone(),
        },
    ))
}

fn write(predictions: &Predictions, nodes: &[NodeId], export: &Export) -> Result<()> {
    let (outputs, embeddings) =
        (predictions.outputs().size()[1] as usize, predictions.embeddings());
    let is_number = predictions.kind() == LabelKind::Regression;
    let single = predictions.kind() == LabelKind::Class || outputs == 1;
    let groups = [
        if single { Columns::one("prediction") } else { Columns::numbered("prediction", outputs) }
            .whole(!is_number),
        Columns::numbered("probability", if is_number { 0 } else { outputs }),
        Columns::numbered("embedding", embeddings.map_or(0, |table| table.size()[1] as usize)),
    ];
    let values = |first: usize, count: usize| -> Result<_> {
        let (predicted, probabilities) = predictions.rows(first, count)?;
        let embedded = embeddings.map(|table| {
            nhop_torch::read_matrix(&table.narrow(0, first as i64, count as i64), <[f32]>::to_vec)
        });
        Ok(vec![predicted, probabilities, embedded.transpose()?.unwrap_or_default()])
    };
    Ok(export
        .write(nodes, &groups, |rows| values(rows.start, rows.len()).map_err(io::Error::other))?)
}

fn predict(worker: &Worker, task: Task) -> Result<usize> {
    let nodes: Vec<_> = match task.ids {
        Some(ids) => ids.into_iter().map(NodeId::new).collect(),
        None => worker.data().graph().nodes().collect(),
    };
    let (predictor, mut progress) =
        (Predictor::open(worker, &task.run)?.precision(task.precision), Progress::new(worker));
    let predictions = predictor.predict(&nodes, task.embeddings, |event| progress.show(event))?;
    if worker.group().rank() == 0 {
        write(&predictions, &nodes, &Export::new(&task.out)?)?;
    }
    Ok(nodes.len())
}

pub fn run(args: &Args, json: bool) -> Result<()> {
    let mut job = args.placement.job()?;
    if args.placement.leaves_gpu_placement_open() {
        // Inference copies what it needs layer by layer, so nothing need stay on the GPU.
        job = job.mode(Location::Host);
    }
    let rows = job.run(|| prepare(args), predict)?;
    tell(format!("wrote {rows} rows to {}", args.out.display()));
    if json {
        output::print(serde_json::json!({ "rows": rows, "out": args.out.to_string_lossy() }))
    } else {
        Ok(())
    }
}
