//! Knowing a run or a data set by its content.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value;

pub(crate) const NEXT: &str = ".nhop-next";

/// Ends the name of an empty file in [`NEXT`], which stands for the removal of one.
pub(crate) const GONE: &str = ".gone";

/// Of a longer manifest, only the start is read.
const MAX_MANIFEST: u64 = 1 << 26;

/// Those that every data set has.
pub(crate) const DATASET_FILES: [&str; 5] =
    ["offsets.npy", "sources.npy", "train.npy", "valid.npy", "test.npy"];

/// Where the file `name` of the run or data set in `folder` is to be read.
pub fn locate(folder: &Path, name: impl AsRef<Path>) -> PathBuf {
    let next = folder.join(NEXT).join(&name);
    let is_updated = next.exists() || next.with_added_extension(&GONE[1..]).exists();
    if is_updated { next } else { folder.join(name) }
}

/// A folder that nhop writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FolderKind {
    /// A data set.
    Dataset,
    /// A run.
    Run,
}

impl fmt::Display for FolderKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["data set", "run"][*self as usize])
    }
}

impl FolderKind {
    /// That file's `format`.
    pub const fn format(self) -> &'static str {
        ["nhop-dataset", "nhop-run"][self as usize]
    }

    /// The name of the file that describes it.
    pub const fn manifest(self) -> &'static str {
        ["dataset.json", "run.json"][self as usize]
    }

    pub(crate) fn read_manifest(self, folder: &Path) -> Option<Vec<u8>> {
        let (path, mut text) = (locate(folder, self.manifest()), Vec::new());
        let file = path.is_file().then(|| File::open(path).ok())??;
        file.take(MAX_MANIFEST).read_to_end(&mut text).ok().map(|_| text)
    }

    /// Whether `folder` holds one, even a damaged one. A file's name is not enough for that.
    pub fn is_at(self, folder: &Path) -> bool {
        let Some(text) = self.read_manifest(folder) else { return false };
        let start = text.iter().copied().filter(|byte| !byte.is_ascii_whitespace());
        let ours = format!(r#"{{"format":"{}""#, self.format());
        start.take(ours.len()).eq(ours.bytes())
            || match serde_json::from_slice::<Value>(&text) {
                Ok(manifest) => manifest["format"] == self.format(),
                Err(_) => {
                    self == Self::Dataset
                        && DATASET_FILES.iter().all(|name| folder.join(name).is_file())
                }
            }
    }
}
