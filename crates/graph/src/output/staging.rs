//! Work in progress on disk, which goes when its process ends or, after a kill, with the next write there.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// How the name of something still being written starts. A killed writer leaves one behind.
pub const PARTIAL_PREFIX: &str = ".nhop-partial-";

const LOCK: &str = "lock";
/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// What this process has made and not finished.
pub(super) struct Unfinished {
    stagings: Vec<PathBuf>,
    /// To be removed only if they are empty. Outer ones come first.
    folders: Vec<PathBuf>,
}

static UNFINISHED: Mutex<Unfinished> =
    Mutex::new(Unfinished { stagings: Vec::new(), folders: Vec::new() });

/// While the result lives, [`abandon`] waits.
pub(super) fn uninterrupted() -> MutexGuard<'static, Unfinished> {
    UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Removes all that is unfinished, for a process that is about to die. Renames that belong together are
/// completed first, and any thread that writes afterwards blocks for good.
pub fn abandon() {
    let unfinished = uninterrupted();
    for root in &unfinished.stagings {
        // Another thread may still be creating files.
        let _ = (0..8).find(|_| fs::remove_dir_all(root).is_ok() || !root.exists());
    }
    unfinished.folders.iter().rev().for_each(|folder| drop(fs::remove_dir(folder)));
    std::mem::forget(unfinished);
}

pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Where `path` leads if it is a symbolic link, whether or not anything is there.
pub(crate) fn followed(path: &Path) -> io::Result<PathBuf> {
    let mut path = PathBuf::from_iter(path.components());
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path = parent(&path).join(target);
    }
    Err(rustix::io::Errno::LOOP.into())
}

/// Creates the file `path` with what `fill` writes, and waits until that is on the disk.
pub(crate) fn create(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    let file = File::create(path)?;
    let mut writer = BufWriter::new(&file);
    fill(&mut writer)?;
    writer.flush()?;
    file.sync_all()
}

pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        // Not every file system syncs folders, and one may be writable but not readable.
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::InvalidInput | ErrorKind::Unsupported | ErrorKind::PermissionDenied
            ) =>
        {
            Ok(())
        }
        synced => synced,
    }
}

/// NFS locks only files, and only those that are open for writing.
fn open_lock(entry: &Path) -> io::Result<File> {
    let is_folder = fs::symlink_metadata(entry)?.is_dir();
    File::options().append(true).create(is_folder).open(match is_folder {
        true => entry.join(LOCK),
        false => entry.into(),
    })
}

pub(super) fn is_leftover(entry: &fs::DirEntry) -> bool {
    entry.file_name().to_string_lossy().starts_with(PARTIAL_PREFIX)
}

/// Removes what killed writers have left in `folder`. Where there are no locks, nothing is taken for that.
fn sweep(folder: &Path) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().filter(is_leftover);
    for path in entries.map(|entry| entry.path()).filter(|path| !path.is_symlink()) {
        if let Some(lock) = open_lock(&path).ok().filter(|lock| lock.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path));
            // NFS keeps an open file under another name.
            drop(lock);
            let _ = fs::remove_dir(&path);
        }
    }
}

/// A hidden folder for something that is being written. It is removed when dropped.
#[derive(Debug)]
pub struct Staging {
    root: PathBuf,
    lock: Option<File>,
}

impl Staging {
    /// A new one in `folder`.
    pub fn new_in(folder: &Path) -> io::Result<Self> {
        sweep(folder);
        loop {
            let mut unfinished = uninterrupted();
            let made = tempfile::Builder::new().prefix(PARTIAL_PREFIX).tempdir_in(folder);
            // Its message would name the hidden folder.
            let root = made.map_err(|error| io::Error::from(error.kind()))?.keep();
            unfinished.stagings.push(root.clone());
            drop(unfinished);
            let mut staging = Self { root, lock: None };
            match open_lock(&staging.root) {
                Ok(lock) => staging.lock = Some(lock).inspect(|lock| drop(lock.lock())),
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                Err(_) => {}
            }
            // Another writer may have swept it before it was locked.
            if staging.lock.is_some() && staging.root.join(LOCK).exists() {
                return Ok(staging);
            }
        }
    }

    /// Where the new file or folder is to be made.
    pub fn path(&self) -> PathBuf {
        self.root.join("new")
    }

    /// Where what it replaces can be put aside.
    pub(super) fn aside(&self) -> PathBuf {
        self.root.join("old")
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let mut unfinished = uninterrupted();
        self.lock = None;
        let _ = fs::remove_dir_all(&self.root);
        unfinished.stagings.retain(|root| *root != self.root);
    }
}

/// A folder and those above it, as far as they had to be created. When dropped, the empty ones are removed.
#[derive(Debug)]
pub struct NewFolder(Vec<PathBuf>);

impl NewFolder {
    /// Creates `path`, or what a link of that name leads to, unless it exists.
    pub fn create(path: &Path) -> io::Result<Self> {
        let path = followed(path)?;
        let absent = path
            .ancestors()
            .take_while(|ancestor| !ancestor.exists() && *ancestor != Path::new(""));
        let made = Self(absent.map(PathBuf::from).collect());
        let mut unfinished = uninterrupted();
        unfinished.folders.extend(made.0.iter().rev().cloned());
        let created = fs::create_dir_all(&path);
        drop(unfinished);
        created.map(|()| made)
    }
}

impl Drop for NewFolder {
    fn drop(&mut self) {
        let mut unfinished = uninterrupted();
        self.0.iter().for_each(|folder| drop(fs::remove_dir(folder)));
        unfinished.folders.retain(|folder| !self.0.contains(folder));
    }
}

/// An empty folder in `path`, or else in the nearest folder above it that exists.
pub(crate) fn stage_folder(path: &Path) -> io::Result<Staging> {
    let target = followed(path)?;
    let nearest = target.ancestors().find(|ancestor| ancestor.exists());
    let staging = Staging::new_in(nearest.unwrap_or(Path::new(".")))?;
    fs::create_dir(staging.path()).map(|()| staging)
}

/// Makes the folder `new` appear as `path`, with any folders above that.
pub(crate) fn rename_folder(new: &Path, path: &Path) -> io::Result<()> {
    let target = followed(path)?;
    let _above = NewFolder::create(parent(&target))?;
    sync_folder(new)?;
    fs::rename(new, &target)?;
    sync_folder(parent(&target))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_no_one_is_writing_is_swept() {
        let folder = tempfile::tempdir().unwrap();
        let live = Staging::new_in(folder.path()).unwrap();
        fs::write(live.path(), "half").unwrap();
        fs::create_dir_all(folder.path().join(".nhop-partial-killed/new")).unwrap();
        fs::write(folder.path().join(".nhop-partial-file"), "half").unwrap();
        drop(Staging::new_in(folder.path()).unwrap());
        assert!(live.path().exists());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        drop(live);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
