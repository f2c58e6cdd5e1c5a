//! The run directory: settings, metrics and the checkpoint. `docs/runs.md` specifies it.

mod events;
mod later;
mod pyg;
mod records;
mod seen;
mod shape;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nhop_dist::Group;
use nhop_graph::output::{FolderKind, NewFolder, Update, locate};
use nhop_graph::{Dataset, GraphError, atomic};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use self::shape::DataShape;
use crate::checkpoint::{self, Checkpoint, Fill, NamedTensor, TrainingState, check_format};
use crate::{Config, EpochRecord, Result, TrainError, Trial};

const FORMAT: &str = FolderKind::Run.format();
const VERSION: u32 = 1;
const MANIFEST: &str = FolderKind::Run.manifest();
const CONFIG: &str = "config.toml";
const CHECKPOINT: &str = "checkpoint.safetensors";
const EXAMPLES: &str = "examples.safetensors";

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Manifest {
    format: String,
    version: u32,
    data: DataShape,
    source: Value,
    /// In seconds after 1970.
    #[serde(default)]
    started: f64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    trials: Vec<Trial>,
    /// Where its folder was when it was given its `source`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    home: Option<PathBuf>,
    /// The run that it started from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    init: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    test_set: Option<String>,
}

/// A run's directory. It can be handed to ranks as part of a job's settings.
#[derive(Debug, Serialize, Deserialize)]
pub struct Run {
    path: PathBuf,
    manifest: Manifest,
    config: Config,
    /// The [`digest`] of the files that it was opened from.
    opened: Option<String>,
    /// Whether whatever the directory holds is to be replaced at the first checkpoint.
    fresh: bool,
    /// Held while this process may write, so that no two runs share the directory.
    #[serde(skip)]
    lock: Option<File>,
    /// Goes again unless something is saved in it.
    #[serde(skip)]
    made: Option<NewFolder>,
    /// Set once the directory is of this sitting, with the epochs that its logs have.
    #[serde(skip)]
    logged: OnceLock<AtomicUsize>,
    /// The file of its examples, on the rank that writes.
    #[serde(skip)]
    examples: OnceLock<Vec<u8>>,
}

/// The first key whose value differs, other than those in `free`, with both values.
fn difference(
    old: impl Serialize,
    new: impl Serialize,
    free: &[&str],
) -> Result<Option<(String, Value, Value)>> {
    let (old, new) = (serde_json::to_value(old)?, serde_json::to_value(new)?);
    // A setting that is not in use may have no key.
    let mut keys = [&old, &new].into_iter().filter_map(Value::as_object).flat_map(|all| all.keys());
    Ok(keys
        .find(|key| !free.contains(&key.as_str()) && new[key] != old[key])
        .map(|key| (key.clone(), old[key].clone(), new[key].clone())))
}

/// A checksum of what gives the weights their meaning: the data's shape and encoders in `manifest`, and the settings
/// in the text `config`, but for those that a resumed run may change. Stored checkpoints have it, so it goes by the
/// files' own keys, and no setting may become resumable later.
fn digest(manifest: &Value, config: &str) -> Option<String> {
    let mut fixed = BTreeMap::from_iter(toml::from_str::<toml::Table>(config).ok()?);
    for setting in Config::settings().iter().filter(|setting| setting.is_resumable) {
        fixed.remove(setting.key());
    }
    let mut text =
        serde_json::to_vec(&(&manifest["data"], &manifest["source"]["notes"], fixed)).ok()?;
    text.extend(
        manifest["source"].get("encoders").map(Value::to_string).unwrap_or_default().bytes(),
    );
    Some(format!("{:08x}", crc32c::crc32c(&text)))
}

impl Run {
    /// Whether `path` holds a run that has saved a checkpoint. One that has not counts as empty.
    pub fn is_at(path: &Path) -> bool {
        FolderKind::Run.is_at(path) && locate(path, CHECKPOINT).is_file()
    }

    /// Checks that [`create`](Self::create) would accept `path`.
    pub fn check_destination(path: &Path, replace: bool) -> Result<()> {
        if FolderKind::Run.check(path)? && Self::is_at(path) && !replace {
            let problem =
                "holds a run already; pass --resume to continue it, or --force to replace it";
            return Err(TrainError::run(path, problem));
        }
        Ok(())
    }

    /// Starts a run in a new or empty directory, or with `replace` in place of another run.
    /// `source` is kept for the caller, to find the data again. Nothing is written or removed until
    /// the first checkpoint, so a job that is refused or fails before it harms nothing.
    pub fn create(
        path: &Path,
        config: &Config,
        data: &Dataset,
        source: Value,
        replace: bool,
    ) -> Result<Self> {
        Self::check_destination(path, true)?;
        let mut run = Self::elsewhere(path, config, data)?;
        run.made = Some(NewFolder::create(path).map_err(|error| TrainError::run(path, error))?);
        (run.manifest.source, run.fresh) = (source, true);
        run.manifest.home = path.canonicalize().ok();
        run.lock()?;
        Self::check_destination(path, replace).map(|()| run)
    }

    /// Stands for the run in `path` on the host of rank 0. Other hosts use this, which touches no file.
    pub fn elsewhere(path: &Path, config: &Config, data: &Dataset) -> Result<Self> {
        let manifest = Manifest {
            format: FORMAT.into(),
            version: VERSION,
            data: DataShape::of(data, config)?,
            source: Value::Null,
            started: UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as f64,
            trials: Vec::new(),
            home: None,
            init: None,
            test_set: Some(seen::test_digest(data, config)?),
        };
        Ok(Self::with(path, manifest, config.clone()))
    }

    fn with(path: &Path, manifest: Manifest, config: Config) -> Self {
        let (lock, made, logged, examples) = Default::default();
        Self {
            path: path.into(),
            manifest,
            config,
            opened: None,
            fresh: false,
            lock,
            made,
            logged,
            examples,
        }
    }

    /// Opens the run in `path`, to read it.
    pub fn open(path: &Path) -> Result<Self> {
        let file = locate(path, MANIFEST);
        let text = fs::read(&file).map_err(|error| {
            TrainError::run(&file, format!("{error}; give a folder that `nhop train --out` wrote"))
        })?;
        let stored: Value =
            serde_json::from_slice(&text).map_err(|error| TrainError::run(&file, error))?;
        check_format(
            &file,
            stored["format"].as_str(),
            FORMAT,
            stored["version"].as_u64(),
            VERSION,
        )?;
        let manifest =
            Manifest::deserialize(&stored).map_err(|error| TrainError::run(&file, error))?;
        let file = locate(path, CONFIG);
        let text = fs::read_to_string(&file).map_err(|error| TrainError::run(&file, error))?;
        let config: Config =
            toml::from_str(&text).map_err(|error| TrainError::run(&file, error))?;
        config.check().map_err(|error| TrainError::run(&file, error))?;
        Ok(Self { opened: digest(&stored, &text), ..Self::with(path, manifest, config) })
    }

    /// Takes the run over, to continue it. `data` must be the same, and `config` may differ only in
    /// how long it runs and how often it evaluates and logs.
    pub fn resume(&mut self, config: &Config, data: &Dataset, source: Value) -> Result<()> {
        Self::check_destination(&self.path, true)?;
        self.lock()?;
        if let Some((key, old, new)) =
            difference(&self.manifest.data, DataShape::of(data, config)?, &[])?
        {
            let key = key.replace('_', " ");
            return Err(TrainError::run(
                &self.path,
                format!(
                    "was trained on other data ({key}: {old} then, {new} now); give the same data and data flags"
                ),
            ));
        }
        let free = Config::settings().iter().filter(|setting| setting.is_resumable);
        let free = Vec::from_iter(free.map(|setting| setting.key()));
        if let Some((key, old, new)) = difference(&self.config, config, &free)? {
            let run = self.path.display();
            let old = if old.is_null() { "none".into() } else { old.to_string() };
            return Err(TrainError::Contradiction(format!(
                "--{key} is {new}, but {run} was trained with {old}; leave the flag out to resume"
            )));
        }
        (self.manifest.source, self.config) = (source, config.clone());
        self.manifest.home = self.path.canonicalize().ok();
        Ok(())
    }

    /// Refuses data that this run's model cannot be applied to.
    pub fn check_applies_to(&self, data: &Dataset) -> Result<()> {
        let obstacle = self.manifest.data.obstacle_to(data, &self.config, true)?;
        obstacle.map_or(Ok(()), |problem| Err(TrainError::run(&self.path, problem)))
    }

    /// The name of each of the model's outputs; none if they are only numbered.
    pub fn output_names(&self) -> &[String] {
        &self.manifest.data.output_names
    }

    /// The name of the type of node that has the labels.
    pub fn labelled_type(&self) -> &str {
        &self.manifest.data.labelled_type
    }

    /// When the run was created, to the second below.
    pub fn started(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs((self.manifest.started as u32).into())
    }

    /// The directory.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where a `file` that its [`source`](Self::source) names is now: in its old place if that exists, and otherwise
    /// where it would be had it been moved together with the run, if that does.
    pub fn find(&self, file: &Path) -> PathBuf {
        let moved = || {
            let (then, now) = (self.manifest.home.as_ref()?, self.path.canonicalize().ok()?);
            let mut folders = then.ancestors().zip(now.ancestors());
            folders.find_map(|(then, now)| Some(now.join(file.strip_prefix(then).ok()?)))
        };
        moved().filter(|moved| !file.exists() && moved.exists()).unwrap_or(file.into())
    }

    /// What was given to [`create`](Self::create) as `source`.
    pub fn source(&self) -> &Value {
        &self.manifest.source
    }

    /// Records the trials of the [`Search`](crate::Search) that chose its settings.
    #[must_use]
    pub fn with_trials(mut self, trials: Vec<Trial>) -> Self {
        self.manifest.trials = trials;
        self
    }

    /// What was given to [`with_trials`](Self::with_trials).
    pub fn trials(&self) -> &[Trial] {
        &self.manifest.trials
    }

    /// The run's settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    pub(crate) fn data(&self) -> &DataShape {
        &self.manifest.data
    }

    /// Takes the lock, and completes what a killed writer left.
    fn lock(&mut self) -> Result<()> {
        let directory =
            File::open(&self.path).map_err(|error| TrainError::run(&self.path, error))?;
        // A file system without locks cannot tell, and then the run goes ahead.
        if let Err(fs::TryLockError::WouldBlock) = directory.try_lock() {
            return Err(TrainError::run(
                &self.path,
                "another process is training in it; stop that, or choose another --out",
            ));
        }
        self.lock = Some(directory);
        Ok(FolderKind::Run.settle(&self.path)?)
    }

    /// Writes the file `name`, and brings the logs up to `history`. With the first file of a sitting the settings
    /// appear, and what is outdated goes.
    fn put(&self, name: &str, fill: Fill, history: &[EpochRecord]) -> Result<(), GraphError> {
        if let Some(logged) = self.logged.get() {
            atomic::write(&self.path.join(name), fill)?;
            return self.add_to_logs(history, logged);
        }
        let update = Update::new(&self.path, FolderKind::Run)?;
        update.write(name, fill)?;
        update.write(MANIFEST, |file| Ok(serde_json::to_writer_pretty(file, &self.manifest)?))?;
        update.write(CONFIG, |file| {
            file.write_all(toml::to_string(&self.config).map_err(io::Error::other)?.as_bytes())
        })?;
        let mut kept = if self.fresh { Vec::new() } else { vec![CHECKPOINT, EXAMPLES] };
        self.examples
            .get()
            .iter()
            .try_for_each(|bytes| update.write(EXAMPLES, |file| file.write_all(bytes)))?;
        kept.extend(self.restart_logs(history, &update)?);
        update.commit(&kept)?;
        self.logged.get_or_init(|| history.len().into());
        Ok(())
    }

    /// The last checkpoint, if there is one.
    pub(crate) fn checkpoint(&self, group: &Group) -> Result<Option<Checkpoint>> {
        let is_fresh = group.any(self.fresh && self.logged.get().is_none() && group.rank() == 0)?;
        let path = locate(&self.path, CHECKPOINT);
        let found = if is_fresh { None } else { Checkpoint::find(&path, group)? };
        let saved_by = found.as_ref().and_then(|found| found.state.run.as_ref());
        let is_foreign = saved_by.zip(self.opened.as_ref()).is_some_and(|(saved_by, opened)| {
            saved_by != opened && Some(saved_by) != self.digest().as_ref()
        });
        if group.any(is_foreign && group.rank() == 0)? {
            let problem = format!(
                "was saved with another {MANIFEST} or {CONFIG} than those beside it; restore them, or train again with --force"
            );
            return Err(TrainError::run(&path, problem));
        }
        Ok(found)
    }

    /// That of the files that it writes.
    fn digest(&self) -> Option<String> {
        digest(&serde_json::to_value(&self.manifest).ok()?, &toml::to_string(&self.config).ok()?)
    }

    /// The checkpoint, which must have a best epoch.
    pub(crate) fn trained(&self, group: &Group) -> Result<Checkpoint> {
        let checkpoint =
            self.checkpoint(group)?.filter(|checkpoint| checkpoint.state.best_epoch > 0);
        checkpoint.ok_or_else(|| {
            TrainError::run(
                &self.path,
                "has not finished an epoch; continue it with `nhop train --resume`",
            )
        })
    }

    /// Replaces the checkpoint, and then adds to the logs, which are a copy of its history.
    pub(crate) fn save(
        &self,
        group: &Group,
        state: &TrainingState,
        tensors: &[NamedTensor],
    ) -> Result<()> {
        let put = |fill: Fill| self.put(CHECKPOINT, fill, &state.log());
        checkpoint::write(
            put,
            group,
            &TrainingState { run: self.digest(), ..state.clone() },
            tensors,
        )
    }
}
