//! Finding damage in a stored data set.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nhop_shm::Array;
use rayon::prelude::*;

use crate::{Dataset, GraphError};

/// Bytes that a thread reads at a time.
const PART: usize = 1 << 24;
/// Arrays up to this size are checked on opening.
const SMALL: usize = 1 << 24;

/// The CRC-32C of `bytes`, computed on all threads.
pub fn checksum(bytes: &[u8]) -> u32 {
    let parts = bytes.par_chunks(PART).map(|part| (crc32c::crc32c(part), part.len()));
    let join = |sum, (part, len)| crc32c::crc32c_combine(sum, part, len);
    parts.collect::<Vec<_>>().into_iter().fold(0, join)
}

/// An array of a stored data set, and the checksum that it was saved with.
#[derive(Debug)]
pub(crate) struct Sealed {
    name: String,
    bytes: Array<u8>,
    checksum: u32,
    is_verified: AtomicBool,
}

impl Sealed {
    pub fn new(name: String, bytes: Array<u8>, checksum: u32) -> Self {
        Self { name, bytes, checksum, is_verified: false.into() }
    }

    fn is_features(&self) -> bool {
        self.name.starts_with("features") || self.name.starts_with("columns")
    }

    /// Whether it is small, or all of it is read anyway.
    pub fn is_checked_on_opening(&self) -> bool {
        let is_read = ["labels", "notes", "train", "valid", "test"];
        self.bytes.len() <= SMALL || is_read.iter().any(|start| self.name.starts_with(start))
    }

    pub fn verify(&self) -> Result<(), GraphError> {
        if !self.is_verified.load(Relaxed) && checksum(&self.bytes) != self.checksum {
            let problem = "its values do not have the checksum that they were saved with";
            return Err(GraphError::damaged(self.bytes.origin(), problem));
        }
        self.is_verified.store(true, Relaxed);
        Ok(())
    }
}

impl Dataset {
    /// Whether it was opened from a folder with checksums. Those of release 0.1.0 have none.
    pub fn has_checksums(&self) -> bool {
        !self.seals.is_empty()
    }

    /// Reads all the files that it was opened from, and compares them with their checksums.
    pub fn verify(&self) -> Result<(), GraphError> {
        self.verify_up_to(usize::MAX, true)
    }

    /// As [`verify`](Self::verify), for the arrays of at most `bytes`; and of features only if `with_features`.
    pub fn verify_up_to(&self, bytes: usize, with_features: bool) -> Result<(), GraphError> {
        let is_due =
            |own: &&Sealed| own.bytes.len() <= bytes && (with_features || !own.is_features());
        self.seals.iter().filter(is_due).try_for_each(Sealed::verify)
    }
}
