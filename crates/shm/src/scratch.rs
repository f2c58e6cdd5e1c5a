//! Working memory on disk.

use std::io;
use std::path::Path;

use memmap2::MmapRaw;
use rustix::fs::{FallocateFlags, fallocate};

use crate::ShmError;

/// Writable memory backed by a file without a name, which the system can page out and which
/// vanishes with the process.
#[derive(Debug)]
pub struct Scratch(MmapRaw);

impl Scratch {
    /// `bytes` zeros in `folder`. The space is reserved, so a full disk is an error here and not a
    /// SIGBUS later.
    pub fn new(folder: &Path, bytes: usize) -> Result<Self, ShmError> {
        let create = || -> io::Result<_> {
            let file = tempfile::tempfile_in(folder)?;
            fallocate(&file, FallocateFlags::empty(), 0, bytes.max(1) as u64)?;
            MmapRaw::map_raw(&file)
        };
        create().map(Self).map_err(|cause| ShmError::Scratch {
            folder: folder.into(),
            bytes,
            cause,
        })
    }

    /// Where it starts, on a page boundary.
    pub fn as_mut_ptr(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }
}
