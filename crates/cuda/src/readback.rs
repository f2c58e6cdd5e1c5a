//! Values on their way from the device to the host, while both go on working.

use std::slice;

use bytemuck::Pod;

use crate::backend::Memory;
use crate::{Buffer, Event, Result, Span, Stream};

/// Pinned memory that receives one copy at a time, and is kept for the next.
#[derive(Debug, Default)]
pub struct Readback {
    host: Buffer,
    /// The end of the last copy, and its length.
    copied: Option<(Event, usize)>,
}

impl Readback {
    /// Queues a copy of `from` on `stream`, in place of the last. It waits only if it needs more room
    /// than ever before, or the last copy is still under way.
    ///
    /// # Safety
    /// `from` must remain valid until the copy has run.
    pub unsafe fn request(&mut self, stream: &Stream, from: Span) -> Result<()> {
        self.arrive()?;
        self.copied = None;
        if self.host.span().bytes() < from.bytes() {
            self.host =
                stream.gpu().allocate_in(Memory::Pinned, from.bytes() + from.bytes() / 4)?;
        }
        // SAFETY: the caller vouches for `from`. The host reads the other side only after the copy,
        // and a buffer is not freed before the work on it has run.
        unsafe { stream.copy(self.host.span(), from) }?;
        self.copied = Some((stream.record()?, from.bytes()));
        Ok(())
    }

    fn arrive(&self) -> Result<()> {
        match &self.copied {
            Some((event, _)) if !event.is_reached()? => event.synchronize(),
            _ => Ok(()),
        }
    }

    /// The values of the last request, once they have arrived.
    pub fn values<T: Pod>(&self) -> Result<&[T]> {
        self.arrive()?;
        Ok(match self.copied {
            // SAFETY: the copy has filled that many bytes of host memory that this value owns, and no
            // other can start while they are borrowed.
            Some((_, bytes @ 1..)) => bytemuck::cast_slice(unsafe {
                slice::from_raw_parts(self.host.span().address() as *const u8, bytes)
            }),
            _ => &[],
        })
    }
}
