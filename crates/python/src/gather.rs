//! Copying chosen rows of a table of any type.

use nhop_shm::prefetch;

/// A row is prefetched this many rows before it is copied.
const AHEAD: usize = 12;
/// From this size, a result has left the cache before anyone reads it.
const STREAMED_BYTES: usize = 16 << 20;

/// Fills `out` with the `rows` of `table`, whose rows have `width` bytes.
pub fn gather(table: &[u8], width: usize, rows: &[i64], out: &mut [u8]) {
    match width {
        0 => {}
        1 => narrow::<1>(table, rows, out),
        2 => narrow::<2>(table, rows, out),
        4 => narrow::<4>(table, rows, out),
        8 => narrow::<8>(table, rows, out),
        _ if out.len() >= STREAMED_BYTES && width.is_multiple_of(16) => {
            streamed(table, width, rows, out)
        }
        _ => wide(table, width, rows, out, <[u8]>::copy_from_slice),
    }
}

fn narrow<const WIDTH: usize>(table: &[u8], rows: &[i64], out: &mut [u8]) {
    let (table, out) = (table.as_chunks::<WIDTH>().0, out.as_chunks_mut().0);
    out.iter_mut().zip(rows).for_each(|(out, &row)| *out = table[row as usize]);
}

#[inline(always)]
fn wide(table: &[u8], width: usize, rows: &[i64], out: &mut [u8], copy: impl Fn(&mut [u8], &[u8])) {
    for (at, (out, &row)) in out.chunks_exact_mut(width).zip(rows).enumerate() {
        if let Some(&later) = rows.get(at + AHEAD) {
            prefetch(table, later as usize * width, width.min(1024));
        }
        copy(out, &table[row as usize * width..][..width]);
    }
}

/// Writes past the cache, which saves reading each line of `out` before it is overwritten.
fn streamed(table: &[u8], width: usize, rows: &[i64], out: &mut [u8]) {
    use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};
    wide(table, width, rows, out, |out, row| {
        for (out, part) in
            bytemuck::cast_slice_mut::<_, __m128i>(out).iter_mut().zip(row.as_chunks::<16>().0)
        {
            // SAFETY: `out` is aligned and writable, and nothing touches it before the fence below.
            unsafe { _mm_stream_si128(out, bytemuck::cast(*part)) };
        }
    });
    // SAFETY: every x86-64 CPU has SSE.
    unsafe { _mm_sfence() };
}
