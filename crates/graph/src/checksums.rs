//! Finding damage in a stored data set.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nhop_shm::Array;
use rayon::prelude::*;

use crate::GraphError;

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

    /// Whether it has at most `bytes`, and is no table of features unless `with_features`.
    pub fn is_within(&self, bytes: usize, with_features: bool) -> bool {
        let is_features = self.name.starts_with("features") || self.name.starts_with("columns");
        self.bytes.len() <= bytes && (with_features || !is_features)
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
