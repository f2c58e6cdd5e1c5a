//! Memory that threads and processes change together, without locks.

use std::fs::File;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::{process, slice};

use memmap2::{Advice, MmapOptions, MmapRaw};

use crate::{ShmError, segment};

/// A `[AtomicU64]` that starts as zeros, on a page boundary.
#[derive(Debug)]
pub struct Cells {
    map: MmapRaw,
    len: usize,
    segment: Option<File>,
}

impl Cells {
    /// `len` cells for this process alone.
    pub fn private(len: usize) -> Result<Self, ShmError> {
        let map = MmapOptions::new().len(len.saturating_mul(8)).map_anon();
        let map = MmapRaw::from(map.map_err(|_| ShmError::OutOfMemory { bytes: 8 * len as u128 })?);
        // Huge pages make random reads much cheaper; a refusal only costs speed.
        let _ = map.advise(Advice::HugePage);
        Ok(Self { map, len, segment: None })
    }

    /// `len` cells that other processes can [`attach`](Self::attach) to.
    pub fn shared(len: usize) -> Result<Self, ShmError> {
        Self::of(segment::zeroed(len.saturating_mul(8))?, Path::new("shared memory"))
    }

    fn of(file: File, path: &Path) -> Result<Self, ShmError> {
        let map =
            MmapRaw::map_raw(&file).map_err(|cause| ShmError::Map { path: path.into(), cause })?;
        let _ = map.advise(Advice::HugePage);
        Ok(Self { len: map.len() / 8, map, segment: Some(file) })
    }

    /// Where other processes on this host find shared cells, while this value lives.
    pub fn path(&self) -> Option<PathBuf> {
        self.segment
            .as_ref()
            .map(|file| format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd()).into())
    }

    /// The cells at another process's [`path`](Self::path).
    pub fn attach(path: &Path) -> Result<Self, ShmError> {
        // Any other segment is read as values that never change.
        let name = format!("/memfd:{}", segment::CELLS);
        let open = |target: PathBuf| match target.to_string_lossy().starts_with(&name) {
            true => File::options().read(true).write(true).open(path).and_then(segment::sealed),
            false => Err(std::io::ErrorKind::InvalidInput.into()),
        };
        let file = path.read_link().and_then(open);
        Self::of(file.map_err(|cause| ShmError::Map { path: path.into(), cause })?, path)
    }
}

impl Deref for Cells {
    type Target = [AtomicU64];

    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is at least this many writable, aligned cells, and cannot shrink. Every
        // process reaches it through this type, so all concurrent accesses are atomic and of one size.
        unsafe { slice::from_raw_parts(self.map.as_ptr().cast(), self.len) }
    }
}
