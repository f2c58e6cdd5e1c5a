//! A range of memory as a kernel addresses it.

use std::ops::Range;

/// A range of bytes as a kernel addresses it. It owns nothing. The default is a null pointer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    address: u64,
    bytes: usize,
}

impl Span {
    /// `bytes` bytes from `address`.
    pub fn new(address: u64, bytes: usize) -> Self {
        Self { address, bytes }
    }

    pub(crate) fn of<T>(values: *const [T]) -> Self {
        Self::new(values.expose_provenance() as u64, values.len() * size_of::<T>())
    }

    /// Where it starts.
    pub fn address(self) -> u64 {
        self.address
    }

    /// Its length.
    pub fn bytes(self) -> usize {
        self.bytes
    }

    /// The part that holds values `range` of type `T`.
    ///
    /// # Panics
    /// If that lies outside the span.
    #[must_use]
    pub fn part<T>(self, range: Range<usize>) -> Self {
        assert!(
            range.start <= range.end && range.end <= self.bytes / size_of::<T>().max(1),
            "outside the span"
        );
        Self::new(
            self.address + (range.start * size_of::<T>()) as u64,
            range.len() * size_of::<T>(),
        )
    }
}
