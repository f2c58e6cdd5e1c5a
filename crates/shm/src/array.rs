//! The immutable array and its handle.

use std::any::Any;
use std::fs::File;
use std::ops::{Deref, Range};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::Arc;
use std::{fmt, process, slice};

use bytemuck::Pod;
use memmap2::{Advice, MmapOptions, MmapRaw};
use serde::{Deserialize, Serialize};

use crate::{ShmError, segment};

/// An immutable `[T]` on the heap, in a mapped file or in shared memory. Cloning copies no data.
#[derive(Clone)]
pub struct Array<T> {
    start: NonNull<T>,
    len: usize,
    backing: Arc<Backing>,
    origin: Option<Arc<Path>>,
}

enum Backing {
    Heap {
        _owner: Box<dyn Any + Send + Sync>,
    },
    /// The file starts `skip` bytes into the mapping.
    Mapped {
        file: File,
        map: MmapRaw,
        skip: usize,
        segment: bool,
    },
}

// SAFETY: `start` points into `backing`, which is `Send` and `Sync`, and is only ever read.
unsafe impl<T: Sync> Send for Array<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Sync> Sync for Array<T> {}

/// What another process on this host needs to map an [`Array`]. Valid while that array lives.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Handle {
    descriptor: PathBuf,
    offset: u64,
    len: usize,
    segment: bool,
    origin: Option<PathBuf>,
}

impl<T: Pod + Send + Sync> Array<T> {
    /// Maps `len` values from byte `offset` of `file`; errors name it as `path`.
    ///
    /// The file must not be changed in place while it is mapped. nhop replaces files by renaming.
    pub fn map(file: File, path: &Path, offset: u64, len: usize) -> Result<Self, ShmError> {
        Ok(Self { origin: Some(path.into()), ..Self::mapped(file, path, offset, len, false)? })
    }

    fn mapped(
        file: File,
        path: &Path,
        offset: u64,
        len: usize,
        segment: bool,
    ) -> Result<Self, ShmError> {
        let failed = |cause| ShmError::Map { path: path.into(), cause };
        let size = file.metadata().map_err(failed)?.len() as usize;
        let whole = || Ok((MmapOptions::new().len(size).map_raw_read_only(&file)?, 0));
        let (map, skip) =
            if segment { segment::map(&file, size) } else { whole() }.map_err(failed)?;
        let needed = u128::from(offset) + len as u128 * size_of::<T>() as u128;
        if (size as u128) < needed {
            return Err(ShmError::Truncated { path: path.into(), found: size as u64, needed });
        }
        let start = NonNull::new(map.as_mut_ptr().wrapping_add(skip + offset as usize).cast::<T>())
            .filter(|start| start.is_aligned())
            .ok_or_else(|| ShmError::Misaligned { path: path.into(), offset })?;
        // Huge pages make random reads much cheaper; a refusal only costs speed.
        let _ = map.advise(Advice::HugePage);
        let backing = Arc::new(Backing::Mapped { file, map, skip, segment });
        Ok(Self { start, len, backing, origin: None })
    }

    /// A handle for other processes. An array on the heap first moves into a shared segment.
    pub fn share(&mut self) -> Result<Handle, ShmError> {
        let Backing::Mapped { file, map, skip, segment } = &*self.backing else {
            self.move_to_segment()?;
            return self.share();
        };
        Ok(Handle {
            descriptor: format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd()).into(),
            offset: (self.start.addr().get() - map.as_ptr().addr() - skip) as u64,
            len: self.len,
            segment: *segment,
            origin: self.origin().map(Path::to_path_buf),
        })
    }

    /// Moves the values into a shared segment, the only kind of memory that every system lets
    /// several processes pin for a GPU.
    pub fn move_to_segment(&mut self) -> Result<(), ShmError> {
        if !self.is_segment() {
            let file = segment::create(bytemuck::cast_slice(self))?;
            let moved = Self::mapped(file, Path::new("shared memory"), 0, self.len, true)?;
            *self = Self { origin: self.origin.take(), ..moved };
        }
        Ok(())
    }

    /// Maps the array that `handle` stands for.
    pub fn attach(handle: &Handle) -> Result<Self, ShmError> {
        let Handle { descriptor, offset, len, segment, origin } = handle;
        let file = File::options().read(true).write(*segment).open(descriptor);
        let file = if *segment { file.and_then(segment::sealed) } else { file };
        let file = file.map_err(|cause| ShmError::Map { path: descriptor.clone(), cause })?;
        let name = origin.as_ref().unwrap_or(descriptor);
        let array = Self::mapped(file, name, *offset, *len, *segment)?;
        Ok(Self { origin: origin.as_deref().map(Arc::from), ..array })
    }

    /// Whether the values are in a shared segment.
    pub fn is_segment(&self) -> bool {
        matches!(*self.backing, Backing::Mapped { segment: true, .. })
    }

    /// The file that the values came from, if any.
    pub fn origin(&self) -> Option<&Path> {
        self.origin.as_deref()
    }

    /// The array's memory, sharing it.
    pub fn bytes(&self) -> Array<u8> {
        let (backing, origin) = (Arc::clone(&self.backing), self.origin.clone());
        Array { start: self.start.cast(), len: self.len * size_of::<T>(), backing, origin }
    }

    /// Has the system read a mapped file page by page, as suits one that is larger than memory and
    /// is read at random. Otherwise each fault brings in megabytes.
    pub fn expect_random_reads(&self) {
        if let Backing::Mapped { map, segment: false, .. } = &*self.backing {
            // A refusal only costs speed.
            let _ = [Advice::NoHugePage, Advice::Random].map(|advice| map.advise(advice));
        }
    }

    /// Has the system start reading `range` from a mapped file, without waiting for it.
    pub fn read_ahead(&self, range: Range<usize>) {
        if let Backing::Mapped { map, segment: false, .. } = &*self.backing {
            let part = &self[range];
            let offset = part.as_ptr().addr() - map.as_ptr().addr();
            // A refusal only costs speed.
            let _ = map.advise_range(Advice::WillNeed, offset, size_of_val(part));
        }
    }

    /// A part of the array, sharing its memory.
    ///
    /// # Panics
    /// If `range` is out of bounds.
    pub fn slice(&self, range: Range<usize>) -> Self {
        let part = &self[range];
        Self { start: NonNull::from(part).cast(), len: part.len(), ..self.clone() }
    }
}

impl<T: Pod + Send + Sync> From<Vec<T>> for Array<T> {
    fn from(mut values: Vec<T>) -> Self {
        let (start, len) = (NonNull::from(values.as_mut_slice()).cast(), values.len());
        let backing = Arc::new(Backing::Heap { _owner: Box::new(values) });
        Self { start, len, backing, origin: None }
    }
}

impl<T: Pod + Send + Sync> Default for Array<T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<T> Deref for Array<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: every constructor checks that `len` aligned values lie inside `backing`, which
        // this array keeps alive and nothing here writes to; `T: Pod` makes any bytes valid.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T> fmt::Debug for Array<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Array").field("len", &self.len).field("origin", &self.origin).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn file_of(bytes: &[u8]) -> File {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        file
    }

    #[test]
    fn a_slice_of_a_file_is_shared_in_place_and_keeps_its_name() {
        let whole = Array::<u8>::map(file_of(b"abcdef"), Path::new("x.npy"), 1, 5).unwrap();
        let mut part = whole.slice(1..4);
        let attached = Array::<u8>::attach(&part.share().unwrap()).unwrap();
        assert_eq!((&*attached, attached.origin()), (&b"cde"[..], Some(Path::new("x.npy"))));
        assert!(!attached.is_segment());
    }

    #[test]
    fn an_empty_array_can_be_shared() {
        let mut empty = Array::<u64>::default();
        assert!(Array::<u64>::attach(&empty.share().unwrap()).unwrap().is_empty());
    }

    #[test]
    fn short_and_misaligned_files_are_refused() {
        let map = |offset, len| Array::<u32>::map(file_of(&[0; 12]), Path::new("x"), offset, len);
        assert!(matches!(map(4, 3), Err(ShmError::Truncated { needed: 16, .. })));
        assert!(matches!(map(0, usize::MAX), Err(ShmError::Truncated { .. })));
        assert!(matches!(map(2, 1), Err(ShmError::Misaligned { .. })));
    }

    #[test]
    fn a_part_of_a_segment_on_huge_pages_is_shared_whole() {
        let mut large = Array::from(Vec::from_iter(0..1_500_000u32));
        large.move_to_segment().unwrap();
        let attached = Array::<u32>::attach(&large.slice(7..1_500_000).share().unwrap()).unwrap();
        assert!(attached.iter().copied().eq(7..1_500_000));
    }
}
