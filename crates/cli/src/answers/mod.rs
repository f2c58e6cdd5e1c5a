//! A run that is ready for requests, and its answers in JSON: what `serve`, `explain` and `report` share.

mod explanations;
mod predictions;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use nhop_formats::RequestReader;
use nhop_graph::{Dataset, NodeId, Question};
use nhop_train::{Job, Location, Predictor, Responder, Run, TaskKind};

pub use self::explanations::{Column, Explained, Wishes};
pub use self::predictions::columns;
use crate::additions::Additions;
use crate::data::DataFlags;
use crate::progress::Progress;
use crate::settings;
use crate::source::{Source, neighborhood, tell_warnings};

#[derive(Clone, clap::Args)]
pub struct RunFlags {
    /// A folder that `nhop train --out` wrote
    pub run: PathBuf,
    /// Another graph with the same features; or give tables with --edges [default: the run's own data]
    #[arg(long)]
    data: Option<PathBuf>,
    /// The tables hold only new rows and edges, which go on top of the data
    #[arg(long)]
    add: bool,
    #[command(flatten)]
    pub tables: DataFlags,
}

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Where it runs")]
pub struct DeviceFlags {
    /// The GPU that computes [default: none]
    #[arg(long, value_name = "N")]
    gpu: Option<usize>,
    /// Computing threads [default: the cores]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Memory for the layers of the whole graph; beyond it, a file in TMPDIR [default: a quarter of the host's]
    #[arg(long, value_name = "BYTES")]
    memory_budget: Option<ByteSize>,
}

impl DeviceFlags {
    pub fn job(&self) -> Result<Job> {
        let job = Job::new().stall_timeout(Duration::ZERO);
        let job = self.gpu.into_iter().fold(job, |job, gpu| job.gpus([gpu]).mode(Location::Host));
        let job = self.threads.into_iter().fold(job, Job::threads);
        let job = self
            .memory_budget
            .iter()
            .fold(job, |job, size| job.memory_budget(size.as_u64() as usize));
        job.check()?;
        Ok(job)
    }
}

/// A run and its data, whose features are not yet encoded.
pub struct Opened {
    pub run: Run,
    pub data: Dataset,
    pub reader: RequestReader,
    source: Source,
}

impl Opened {
    /// The run in `path`, on its own data.
    pub fn own(path: &Path) -> Result<Self> {
        let run = Run::open(path)?;
        let mut source = Source::of(&run)?.meaning_direction();
        let data = source.load()?;
        Self::over(run, source, data)
    }

    pub fn new(flags: &RunFlags) -> Result<Self> {
        let (run, mut tables) = (Run::open(&flags.run)?, flags.tables.clone());
        let additions = Additions::take(&mut tables, flags.add)?;
        let mut source = Source::of(&run)?.overridden(flags.data.as_deref(), &tables)?;
        let data = additions.put_on(source.load()?)?;
        if flags.add || flags.data.is_some() || tables.given()?.contains_key("edges") {
            tell_warnings(&data)?;
        }
        let written =
            (!flags.add && data.history().is_none()).then(|| source.edges_as_written(&data));
        let opened = Self::over(run, source, data)?;
        Ok(Self { reader: opened.reader.as_written(written.flatten()), ..opened })
    }

    /// As [`RequestReader::max_ids`].
    pub fn max_ids(self, most: usize) -> Self {
        Self { reader: self.reader.max_ids(most), ..self }
    }

    fn over(run: Run, mut source: Source, data: Dataset) -> Result<Self> {
        let config = run.config();
        let mut data = source.for_task(data, config.task)?;
        let is_link = config.task == TaskKind::Link;
        if is_link && config.weighted {
            data = data.clone().with_graph(data.graph().without_weightless_edges()?)?;
        }
        let subject =
            data.node_types().iter().position(|nodes| nodes.name() == run.labelled_type());
        let mut reader = RequestReader::new(&data)?
            .encoders(source.encoders().cloned())
            .subject(subject.unwrap_or(0))
            .reading(config.weighted || config.weighted_messages, config.edge_feats);
        if is_link {
            reader = reader.links(source.links.relation(&data)?, config.recommend);
        }
        Ok(Self { run, data, reader, source })
    }

    /// Gives `work` the model. If all `questions` are known, and are about the stored data, only what they read is
    /// prepared. Otherwise each layer is computed for the whole graph.
    pub fn respond<T>(
        &self,
        (device, max_edges): (&DeviceFlags, usize),
        questions: Option<&[Question]>,
        work: impl FnOnce(&Responder) -> Result<T>,
    ) -> Result<T> {
        let mut config = self.run.config().clone();
        let questions = questions
            .filter(|all| !all.iter().any(|one| matches!(one, Question::BestLinks { .. })));
        let asked =
            questions.map(|all| Vec::<NodeId>::from_iter(all.iter().flat_map(Question::nodes)));
        let read =
            asked.map(|nodes| neighborhood(&self.data, &config, &nodes)).transpose()?.flatten();
        let data = self.source.clone().encode_only(self.data.clone(), &config, read.as_deref())?;
        if device.gpu.is_none() {
            settings::fit_precision_to_cpu(&mut config);
        }
        let worker = device.job()?.worker(data, &())?;
        let predictor = Predictor::open(&worker, &self.run)?.precision(config.precision);
        let mut responder = Responder::new(&predictor)?.max_edges(max_edges);
        if questions.is_none() {
            let mut progress = Progress::new(&worker, config.metric);
            responder = responder.storing_layers(|event| progress.show(event))?;
        }
        work(&responder)
    }
}
