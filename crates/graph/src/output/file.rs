//! Single files that a user names.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::FolderKind;
use super::staging::{Staging, create, followed, parent, sync_folder, uninterrupted};
use crate::GraphError;

/// The files that this process has read, by device and inode, so under any name.
fn inputs() -> MutexGuard<'static, BTreeSet<[u64; 2]>> {
    static INPUTS: Mutex<BTreeSet<[u64; 2]>> = Mutex::new(BTreeSet::new());
    INPUTS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn identity(file: &Metadata) -> [u64; 2] {
    [file.dev(), file.ino()]
}

/// Opens a user's file, which [`check_file`] from then on knows as an input.
pub fn open_input(path: &Path) -> io::Result<File> {
    protect(path);
    File::open(path)
}

/// Has [`check_file`] take `path` for an input, if it exists.
pub fn protect(path: &Path) {
    inputs().extend(fs::metadata(path).as_ref().map(identity));
}

/// What a file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileKind {
    /// A table or vectors as text, whose name says which.
    Text,
    /// The table of ids beside a matrix.
    Ids,
    /// A web page.
    Html,
    /// A NumPy array.
    Npy,
    /// A Parquet table.
    Parquet,
    /// Tensors, other than a checkpoint's.
    Safetensors,
    /// One of nhop's checkpoints.
    Checkpoint,
}

impl FileKind {
    /// What the file `path` holds; `None` if nothing that nhop writes.
    pub fn of(path: &Path) -> io::Result<Option<Self>> {
        /// The metadata of safetensors may follow a long history.
        const MAX_HEADER: u64 = 100_000_000;
        let (mut file, mut start) = (File::open(path)?, Vec::new());
        file.by_ref().take(1024).read_to_end(&mut start)?;
        if let Some((&length, [b'{', ..])) = start.split_first_chunk()
            && let length @ ..MAX_HEADER = u64::from_le_bytes(length)
        {
            file.take(length).read_to_end(&mut start)?;
            let is_ours = String::from_utf8_lossy(&start).contains(r#""nhop-checkpoint""#);
            return Ok(Some(if is_ours { Self::Checkpoint } else { Self::Safetensors }));
        }
        // The last letter may be cut short.
        let is_utf8 = str::from_utf8(&start).err().is_none_or(|error| error.error_len().is_none());
        let text = start.trim_ascii_start().to_ascii_lowercase();
        Ok(match &start[..] {
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Some(Self::Npy),
            [b'P', b'A', b'R', b'1', ..] => Some(Self::Parquet),
            _ if !is_utf8 || start.contains(&0) || start.starts_with(b"%PDF") => None,
            _ if text.starts_with(b"<!doctype html") || text.starts_with(b"<html") => {
                Some(Self::Html)
            }
            [b'i', b'd', b'\n', ..] => Some(Self::Ids),
            _ => Some(Self::Text),
        })
    }

    /// Whether it may take the place of `path`, which holds `found`. Text could be anything, so its name decides.
    fn replaces(self, found: Self, path: &Path) -> bool {
        let ending = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let is_named_so = match self {
            Self::Text => true,
            Self::Html => matches!(&*ending, "html" | "htm"),
            Self::Npy => ending == "npy",
            Self::Parquet => ending == "parquet",
            Self::Safetensors => ending == "safetensors",
            Self::Ids | Self::Checkpoint => false,
        };
        found == self || (matches!(found, Self::Text | Self::Ids) && is_named_so)
    }

    fn describe(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Ids => "a list of ids",
            Self::Html => "a web page",
            Self::Npy => "a NumPy array",
            Self::Parquet => "a Parquet table",
            Self::Safetensors => "tensors",
            Self::Checkpoint => "a checkpoint",
        }
    }
}

/// Checks that a file of `kind` may be written at `path`, and that it can be. It may replace any file that is
/// not an [input](open_input), one of a run or a data set, or plainly of another kind.
pub fn check_file(path: &Path, kind: FileKind) -> Result<(), GraphError> {
    let refuse = |why: String| Err(GraphError::Protected { path: path.into(), why });
    let target = followed(path).map_err(GraphError::unwritable(path))?;
    let old = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        old => Some(old.map_err(GraphError::unwritable(path))?),
    };
    if old.as_ref().is_some_and(|old| inputs().contains(&identity(old))) {
        return refuse("is also an input".into());
    }
    for candidate in [path, &target] {
        let (folder, name) =
            (parent(candidate), candidate.file_name().unwrap_or_default().to_string_lossy());
        let mut owners = FolderKind::ALL.into_iter().filter(|owner| owner.is_at(folder));
        if let Some(owner) = owners.find(|owner| owner.own_files(folder).contains(&*name)) {
            return refuse(format!("belongs to the {owner} in {}", folder.display()));
        }
    }
    match old {
        Some(old) if old.is_dir() => return refuse("is a folder".into()),
        Some(old) if !old.is_file() => return refuse("is not a plain file".into()),
        Some(old) if old.len() > 0 => {
            let found = FileKind::of(path).map_err(GraphError::io(path))?;
            if !found.is_some_and(|found| kind.replaces(found, &target)) {
                let (found, kind) =
                    (found.map_or("other data", FileKind::describe), kind.describe());
                return refuse(format!("holds {found}, and would be replaced by {kind}"));
            }
        }
        _ => {}
    }
    Staging::new_in(parent(&target)).map(drop).map_err(GraphError::unwritable(path))
}

/// Files that replace their old versions together. One that is a symbolic link is written through it.
#[derive(Debug, Default)]
pub struct Files(Vec<(PathBuf, Staging)>);

impl Files {
    /// Prepares `path` with what `fill` writes.
    pub fn write(
        &mut self,
        path: &Path,
        fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
    ) -> Result<(), GraphError> {
        let prepare = || {
            let target = followed(path)?;
            let staging = Staging::new_in(parent(&target))?;
            create(&staging.path(), fill)?;
            if let Ok(old) = fs::metadata(&target) {
                // A private file stays so, where the file system has modes.
                let _ = fs::set_permissions(staging.path(), old.permissions());
            }
            Ok((target, staging))
        };
        self.0.push(prepare().map_err(GraphError::io(path))?);
        Ok(())
    }

    /// Puts them all in place, or on an error none. Even a kill cannot leave a new one beside an old one.
    pub fn commit(self) -> Result<(), GraphError> {
        let old = self.0.iter().filter(|(target, _)| self.0.len() > 1 && target.is_file());
        let aside = old.map(|(target, staging)| (target, [target.clone(), staging.aside()]));
        let new = self.0.iter().map(|(target, staging)| (target, [staging.path(), target.clone()]));
        let (moves, whole) = (Vec::from_iter(aside.chain(new)), uninterrupted());
        for (done, (target, [from, to])) in moves.iter().enumerate() {
            if let Err(error) = fs::rename(from, to) {
                moves[..done].iter().rev().for_each(|(_, [from, to])| drop(fs::rename(to, from)));
                return Err(GraphError::io(target)(error));
            }
        }
        drop(whole);
        let sync = |(target, _): &(PathBuf, _)| {
            sync_folder(parent(target)).map_err(GraphError::io(target))
        };
        self.0.iter().try_for_each(sync)
    }
}
