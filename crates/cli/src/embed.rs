//! `nhop embed`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use nhop_formats::{Notes, VectorFile};
use nhop_graph::output::{FileKind, FolderKind, check_file};
use nhop_graph::{Dataset, Split};
use nhop_models::tch::Tensor;
use nhop_train::{
    Config, Embedder, Embedding, Job, Location, Metric, ModelKind, Run, Settings, TaskKind,
    TrainError, Trainer, Worker,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Usage;
use crate::data::DataFlags;
use crate::embed_flags::MethodFlags;
use crate::info::Summary;
use crate::output::{self, tell};
use crate::placement::{self, PlacementFlags};
use crate::progress::{Progress, during};
use crate::runs::{self, Destination};
use crate::source::{Source, fractions, warn_of_leaks};

#[derive(clap::Args)]
pub struct Args {
    /// A data set, an edge list, or anything else that `nhop import` takes
    data: Option<PathBuf>,
    /// The file to write: .txt (word2vec's text), .npy, .safetensors, .parquet or .csv
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Follow edges only from source to destination [default: both ways]
    #[arg(long, conflicts_with = "undirected")]
    directed: bool,
    /// Hold links out, to score the vectors on: the shares that train, validate and test
    #[arg(long, value_name = "0.85,0.05,0.1", value_parser = fractions)]
    edge_split: Option<[f64; 3]>,
    /// Do not score the vectors on labels and held-out links
    #[arg(long)]
    no_score: bool,
    /// Continue from FILE.checkpoint, if there is one
    #[arg(long, conflicts_with = "force")]
    resume: bool,
    /// Discard FILE.checkpoint, if there is one
    #[arg(long)]
    force: bool,
    /// CPU threads that learn beside each GPU
    #[arg(long, value_name = "N", default_value_t = 0, requires = "gpu", value_parser = clap::value_parser!(u8))]
    cpu_workers: u8,
    /// Seconds between checkpoints
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    checkpoint_every: u32,
    #[command(flatten)]
    method: MethodFlags,
    #[command(flatten)]
    flags: DataFlags,
    #[command(flatten)]
    placement: PlacementFlags,
}

#[derive(Serialize, Deserialize)]
enum Learning {
    SkipGram(Embedding),
    Gatne(Box<Run>),
}

#[derive(Serialize, Deserialize)]
struct Work {
    learning: Learning,
    out: PathBuf,
    checkpoint: (PathBuf, Duration),
    is_fresh: bool,
    cpu_workers: usize,
    scores: bool,
}

impl Settings for Work {
    fn terms(&self) -> serde_json::Result<Value> {
        match &self.learning {
            Learning::SkipGram(settings) => serde_json::to_value(settings),
            Learning::Gatne(run) => serde_json::to_value(run.config()),
        }
    }

    fn config(&self) -> Option<&Config> {
        if let Learning::Gatne(run) = &self.learning { Some(run.config()) } else { None }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Outcome {
    nodes: usize,
    dimensions: usize,
    /// Of learning alone.
    seconds: f64,
    interrupted: bool,
    #[serde(flatten)]
    scores: BTreeMap<String, f64>,
}

/// GATNE's checkpoint is a run, and the other methods' a file.
fn is_file_of(checkpoint: &Path) -> bool {
    checkpoint.is_file()
        && FileKind::of(checkpoint).is_ok_and(|kind| kind == Some(FileKind::Checkpoint))
}

fn remove(checkpoint: &Path) -> Result<()> {
    if is_file_of(checkpoint) {
        return Ok(fs::remove_file(checkpoint)?);
    }
    Ok(FolderKind::Run.remove(checkpoint)?)
}

/// GATNE is a model of the common loop, which knows its width by another flag.
fn in_own_words(error: TrainError) -> TrainError {
    match error {
        TrainError::Setting { flag: "--hidden", found, wanted } => {
            TrainError::Setting { flag: "--dimensions", found, wanted }
        }
        error => error,
    }
}

fn prepare(args: &Args, job: &Job) -> Result<(Dataset, Work)> {
    let (is_here, checkpoint) = (job.is_first_host(), args.out.with_added_extension("checkpoint"));
    let file = is_here.then(|| VectorFile::new(&args.out)).transpose()?;
    runs::check_force(job, args.force)?;
    let begun = runs::restart_of(job)?;
    let is_own =
        begun.is_some() && fs::metadata(&checkpoint).and_then(|file| file.modified()).ok() >= begun;
    let is_saved = is_here && !is_own && (is_file_of(&checkpoint) || Run::is_at(&checkpoint));
    if is_saved && !(args.resume || args.force) {
        bail!(
            "{} is of an unfinished run; pass --resume to continue it, or --force to discard it",
            checkpoint.display()
        );
    }
    let mut flags = args.flags.clone();
    flags.undirected = !args.directed;
    let mut source = Source::required(args.data.as_deref(), &flags)?.meaning_direction();
    // Again after reading, when all inputs are known.
    let check = || file.iter().try_for_each(VectorFile::check);
    check()?;
    let mut data = source.load()?;
    if let Some(history) = data.history() {
        tell(
            "warning: embeddings take no account of times or of edges' labels, so they tell of all edges, also the latest",
        );
        let of_nodes = data.labels().cloned().filter(|_| history.examples_are_nodes());
        let splits = of_nodes.as_ref().map(|_| data.splits().clone()).unwrap_or_default();
        data = of_nodes
            .into_iter()
            .try_fold(data.with_history(None)?, Dataset::with_labels)?
            .with_splits(splits)?;
    }
    check()?;
    source.tell_news(&data)?;
    if data.graph_set().is_some() {
        return Err(Usage("this is a set of graphs; `nhop embed` takes one graph".into()).into());
    }
    source.edge_split = args.edge_split;
    // A published split stays as it is. One from the user's own files or column leaves the graph, as it does to train.
    let has_own_split = source.keeps_split_of(&data)
        && !Notes::of(&data)?.has_published_links()
        && data.non_links(Split::Test).is_empty();
    if args.edge_split.is_some() || has_own_split {
        data = source.for_links(data, true)?;
    }
    file.iter().try_for_each(|file| file.check_ids(&data))?;
    tell(format!("data: {}", Summary::of(&data).for_run(data.labels().is_none())));
    if args.edge_split.is_none() {
        warn_of_leaks(&data)?;
    }
    // One of the same kind stays until the next is saved.
    let is_in_the_way = is_saved && is_file_of(&checkpoint) != args.method.skip_gram().is_some();
    let discard = || if args.force && is_in_the_way { remove(&checkpoint) } else { Ok(()) };
    let learning = match args.method.skip_gram() {
        Some(method) => {
            let defaults = args
                .method
                .walks
                .into_iter()
                .fold(Embedding::for_data(&data, method), Embedding::with_walks);
            let settings = args.method.over(&defaults)?;
            settings.check()?;
            if args.directed {
                data = data.clone().with_graph(settings.following(data.graph())?)?;
            }
            discard()?;
            if is_here {
                check_file(&checkpoint, FileKind::Checkpoint)?;
            }
            Learning::SkipGram(settings)
        }
        None => {
            let mut config =
                args.method.over(&Config::for_task(&data, TaskKind::Walk, ModelKind::Gatne))?;
            config.check().and_then(|()| config.check_data(&data)).map_err(in_own_words)?;
            if args.directed {
                data = data.clone().with_graph(data.graph().reversed()?)?;
            }
            if data.graph().relations().is_none() {
                tell(
                    "warning: the graph has no relations; give GATNE's whole folder, or name their column with --relation",
                );
            }
            discard()?;
            config.checkpoint_every = args.checkpoint_every;
            let destination = Destination::new(job, &checkpoint, args.resume, true)?;
            Learning::Gatne(Box::new(destination.open(&config, &data, Value::Null)?))
        }
    };
    let checkpoint = (checkpoint, Duration::from_secs(args.checkpoint_every.into()));
    Ok((
        data,
        Work {
            learning,
            out: args.out.clone(),
            checkpoint,
            is_fresh: args.force && !is_own,
            cpu_workers: args.cpu_workers.into(),
            scores: !args.no_score,
        },
    ))
}

/// The vectors, and how many of them a node has.
fn learn(worker: &Worker, work: &Work) -> Result<(Tensor, usize), TrainError> {
    let mut progress = Progress::new(worker, Metric::RocAuc);
    match &work.learning {
        Learning::SkipGram(settings) => {
            let embedder = Embedder::new(worker, settings)
                .checkpoint(&work.checkpoint.0, work.checkpoint.1)
                .afresh(work.is_fresh);
            Ok((embedder.cpu_workers(work.cpu_workers).run(|event| progress.show(event))?, 1))
        }
        Learning::Gatne(run) => {
            let mut trainer = Trainer::new(worker, run.config())?;
            if trainer.fit_in(run, |event| progress.show(event))?.interrupted {
                return Err(TrainError::Interrupted);
            }
            Ok((trainer.vectors()?, worker.data().graph().relation_count()))
        }
    }
}

fn embed(worker: &Worker, work: Work) -> Result<Outcome> {
    placement::announce(worker)?;
    let (start, data) = (Instant::now(), worker.data());
    let (vectors, parts) = match learn(worker, &work) {
        Err(TrainError::Interrupted) => {
            runs::tell_hosts_of_interrupt(worker)?;
            return Ok(Outcome { interrupted: true, ..Outcome::default() });
        }
        learned => learned?,
    };
    let (seconds, dimensions, checkpoint) =
        (start.elapsed().as_secs_f64(), vectors.size()[1] as usize, &work.checkpoint.0);
    let mut outcome =
        Outcome { nodes: data.graph().node_count(), dimensions, seconds, ..Outcome::default() };
    if worker.group().rank() == 0 {
        let write = |values: &[f32]| {
            during("writing", || VectorFile::new(&work.out)?.write(data, values, dimensions))
        };
        // SAFETY: writing the file touches no tensor.
        unsafe { nhop_torch::view_matrix(&vectors, write) }??;
        // A checkpoint that stays costs only room.
        let _ = remove(checkpoint);
        if work.scores {
            let mut progress = Progress::new(worker, Metric::RocAuc);
            outcome.scores = nhop_train::score_vectors_with(data, &vectors, parts, |event| {
                progress.show(event)
            })?;
        }
    }
    Ok(outcome)
}

pub fn run(args: &Args, json: bool) -> Result<()> {
    let mut job = args.placement.job()?;
    if args.placement.leaves_gpu_placement_open() && args.method.skip_gram().is_some() {
        // Walks are made on the host.
        job = job.mode(Location::Host);
    }
    let outcome = job.run(|| prepare(args, &job), embed)?;
    if outcome.interrupted {
        bail!(runs::INTERRUPTED);
    }
    tell(format!(
        "wrote {} vectors of {} values to {}, learned in {:.1} s",
        outcome.nodes,
        outcome.dimensions,
        args.out.display(),
        outcome.seconds
    ));
    for name in ["micro_f1", "roc_auc"] {
        if let Some((score, baseline)) =
            outcome.scores.get(name).zip(outcome.scores.get(&format!("baseline_{name}")))
            && score <= baseline
        {
            tell(format!(
                "warning: the vectors do not beat the baseline: their {name} is {score:.4}, and its {baseline:.4}"
            ));
        }
    }
    if json {
        return output::print(serde_json::to_string(&outcome)?);
    }
    outcome.scores.iter().try_for_each(|(name, score)| output::print(format!("{name} {score:.4}")))
}
