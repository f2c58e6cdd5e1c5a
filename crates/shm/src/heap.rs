//! Private memory for tables that are read at random.

use bytemuck::Pod;
use rustix::mm::{Advice, madvise};

use crate::ShmError;

const HUGE_PAGE: usize = 2 << 20;
const CACHE_LINE: usize = 64;

/// `len` zeros, on huge pages where the system has them. Too large a request is an error.
pub fn zeroed<T: Pod>(len: usize) -> Result<Vec<T>, ShmError> {
    let mut values = bytemuck::try_zeroed_vec::<T>(len)
        .map_err(|()| ShmError::OutOfMemory { bytes: len as u128 * size_of::<T>() as u128 })?;
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut values);
    let skip = bytes.as_ptr().align_offset(HUGE_PAGE);
    if let Some(pages) = bytes.get_mut(skip..).filter(|rest| rest.len() >= HUGE_PAGE) {
        let whole = pages.len() / HUGE_PAGE * HUGE_PAGE;
        // SAFETY: the range lies inside `values`, and this advice never changes its contents.
        // A refusal only costs speed.
        let _ = unsafe { madvise(pages.as_mut_ptr().cast(), whole, Advice::LinuxHugepage) };
    }
    Ok(values)
}

/// Starts loading `table[start..start + len]` into the cache. Any range is allowed.
#[inline(always)]
pub fn prefetch<T>(table: &[T], start: usize, len: usize) {
    let (first, last) =
        (table.as_ptr().wrapping_add(start).cast::<i8>(), len.saturating_sub(1) * size_of::<T>());
    let line = |offset: usize| {
        let _address = first.wrapping_add(offset);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch is a hint that reads nothing and cannot fault, whatever the address.
        unsafe {
            std::arch::x86_64::_mm_prefetch(_address, std::arch::x86_64::_MM_HINT_T0);
        }
    };
    // A chain of the two would cost more than the prefetches.
    (0..last.div_ceil(CACHE_LINE)).for_each(|index| line(index * CACHE_LINE));
    line(last);
}
