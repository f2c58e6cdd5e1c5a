//! Runs and data sets: knowing them by their content, and replacing their own files and no others.
//!
//! An [`Update`] takes effect when its files are renamed, all at once, to the folder `.nhop-next`. They then
//! move out one by one. If that is cut short, readers [`locate`] the rest there and the next writer moves them.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::staging::{
    Staging, create, followed, is_leftover, rename_folder, stage_folder, sync_folder, uninterrupted,
};
use crate::GraphError;
use crate::folder_kind::{DATASET_FILES, FolderKind, GONE, NEXT};

/// The folder within a run's in which a search keeps its trials. It comes before the run, and is no part of it.
pub const TRIALS: &str = ".nhop-trials";

/// The folder within a run's in which Python keeps the frames that it trains on. It too comes before the run.
const INPUTS: &str = ".nhop-inputs";

const RUN_FILES: [&str; 6] = [
    "config.toml",
    "checkpoint.safetensors",
    "examples.safetensors",
    "metrics.jsonl",
    "results.json",
    "events.out.tfevents.nhop",
];

fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| !is_leftover(entry))
        .map(|entry| entry.file_name().to_string_lossy().into())
}

/// Adds the names of the arrays in a part of a data set's manifest. Class names and the like are in lists.
fn add_arrays(part: &Value, names: &mut BTreeSet<String>) {
    match part {
        Value::Array(parts) => parts.iter().for_each(|part| add_arrays(part, names)),
        Value::Object(parts) => parts.iter().for_each(|(key, part)| match part.as_str() {
            Some(name) if key != "name" && name.ends_with(".npy") && !name.contains('/') => {
                names.insert(name.into());
            }
            _ => add_arrays(part, names),
        }),
        _ => {}
    }
}

impl FolderKind {
    pub(super) const ALL: [Self; 2] = [Self::Dataset, Self::Run];

    /// The files in `folder`, which holds one, that are part of it.
    pub(super) fn own_files(self, folder: &Path) -> BTreeSet<String> {
        let mut names = BTreeSet::from([self.manifest().into()]);
        if self == Self::Run {
            names.extend(RUN_FILES.map(String::from));
            return names;
        }
        match serde_json::from_slice(&self.read_manifest(folder).unwrap_or_default()) {
            Ok(manifest) => add_arrays(&manifest, &mut names),
            Err(_) => names.extend(DATASET_FILES.map(String::from)),
        }
        names
    }

    /// Checks that one may be written at `folder`, and that it can be. Returns whether it would replace another.
    pub fn check(self, folder: &Path) -> Result<bool, GraphError> {
        let (is_there, failed) = (self.is_at(folder), GraphError::unwritable(folder));
        let target = followed(folder).map_err(&failed)?;
        let is_empty = || {
            fs::read_dir(folder).is_ok()
                && names_in(folder)
                    .all(|name| self == Self::Run && [TRIALS, INPUTS].contains(&&*name))
        };
        if target.exists() && !is_there && !is_empty() {
            return Err(GraphError::Foreign { path: folder.into(), kind: self });
        }
        stage_folder(folder).map_err(failed)?;
        Ok(is_there)
    }

    /// Completes an update of `folder` that was cut short.
    pub fn settle(self, folder: &Path) -> Result<(), GraphError> {
        let next = folder.join(NEXT);
        let mut names = Vec::from_iter(names_in(&next));
        // For readers that know nothing of updates.
        names.sort_by_key(|name| name == self.manifest());
        let done = |result: io::Result<()>| match result {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(GraphError::io(folder)(error)),
            _ => Ok(()),
        };
        for name in names {
            match name.strip_suffix(GONE) {
                Some(old) => [folder.join(old), next.join(&name)]
                    .into_iter()
                    .try_for_each(|path| done(fs::remove_file(path))),
                None => done(fs::rename(next.join(&name), folder.join(&name))),
            }?;
        }
        done(fs::remove_dir(&next).and_then(|()| sync_folder(folder)))
    }

    /// Removes the one in `folder`, if there is one, and the folder unless it holds anything else.
    pub fn remove(self, folder: &Path) -> Result<(), GraphError> {
        if self.is_at(folder) {
            Update::new(folder, self)?.commit(&[])?;
            let _ = fs::remove_dir(folder);
        }
        Ok(())
    }
}

/// New files for a run or data set, which appear together or not at all.
#[derive(Debug)]
pub struct Update {
    folder: PathBuf,
    kind: FolderKind,
    staging: Staging,
}

impl Update {
    /// For `folder`, which is created at the end if it does not exist.
    pub fn new(folder: &Path, kind: FolderKind) -> Result<Self, GraphError> {
        kind.settle(folder)?;
        let staging = stage_folder(folder).map_err(GraphError::unwritable(folder))?;
        Ok(Self { folder: folder.into(), kind, staging })
    }

    /// Prepares the file `name` with what `fill` writes.
    pub fn write(
        &self,
        name: &str,
        fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
    ) -> Result<(), GraphError> {
        create(&self.staging.path().join(name), fill)
            .map_err(GraphError::io(&self.folder.join(name)))
    }

    /// Puts the files in place of the folder's own, except those that are to be `kept`. Files that are not
    /// its own stay, and none is overwritten.
    pub fn commit(self, kept: &[&str]) -> Result<(), GraphError> {
        let (Self { folder, kind, .. }, new) = (&self, self.staging.path());
        let failed = GraphError::io(folder);
        if !folder.exists() {
            return rename_folder(&new, folder).map_err(failed);
        }
        let mut old = if kind.is_at(folder) { kind.own_files(folder) } else { BTreeSet::new() };
        for name in names_in(&new) {
            let path = folder.join(&name);
            let is_own = old.remove(&name);
            if fs::symlink_metadata(&path).is_ok_and(|found| !is_own || found.is_dir()) {
                return Err(GraphError::InTheWay { path, kind: *kind });
            }
        }
        for name in old.iter().filter(|name| !kept.contains(&name.as_str())) {
            if fs::symlink_metadata(folder.join(name)).is_ok_and(|found| !found.is_dir()) {
                File::create(new.join(format!("{name}{GONE}"))).map_err(&failed)?;
            }
        }
        sync_folder(&new).map_err(&failed)?;
        let _whole = uninterrupted();
        fs::rename(&new, folder.join(NEXT)).and_then(|()| sync_folder(folder)).map_err(&failed)?;
        kind.settle(folder)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::locate;
    use crate::{Communities, Dataset};

    #[test]
    fn an_update_that_is_cut_short_anywhere_reads_as_the_new_whole() {
        let [old, new] = [30, 40].map(|nodes| Communities::new(nodes).generate(0).unwrap());
        for moved in 0..8 {
            let root = tempfile::tempdir().unwrap();
            let folder = root.path().join("data");
            old.clone().with_notes(b"old".into()).save(&folder).unwrap();
            new.save(folder.join(NEXT)).unwrap();
            File::create(folder.join(NEXT).join("notes.npy.gone")).unwrap();
            for name in
                names_in(&folder.join(NEXT)).filter(|name| !name.ends_with(GONE)).take(moved)
            {
                fs::rename(folder.join(NEXT).join(&name), folder.join(name)).unwrap();
            }
            assert!(!locate(&folder, "notes.npy").exists());
            assert_eq!(Dataset::open(&folder).unwrap().graph().node_count(), 40);
            FolderKind::Dataset.settle(&folder).unwrap();
            assert_eq!(Dataset::open(&folder).unwrap().graph().node_count(), 40);
            assert_eq!(names_in(&folder).count(), 8);
        }
    }
}
