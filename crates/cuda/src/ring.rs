//! A ring of pinned buffers through which host threads feed the GPU while it computes.
//!
//! A slot is a pinned buffer and its twin on the device. It goes round: a thread fills it and queues
//! the copy on the ring's own stream ([`Ring::stage`]); the consumer's stream waits for that copy
//! ([`Staged::lease`]); and once the consumer's work on it has run, it is filled again. No thread
//! ever waits for a slot: if none is free, the ring grows.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{ptr, slice};

use crate::backend::Memory;
use crate::{Buffer, CudaError, Event, Gpu, Result, Stream};

/// Parts start at multiples of this, which suits any type and any vector load.
const ALIGNMENT: usize = 256;
/// How many leases the host may end before the GPU has finished with the first.
const RUN_AHEAD: usize = 3;

#[derive(Debug, Default)]
struct Slot {
    host: Buffer,
    device: Buffer,
}

/// Oldest first, each with the end of the consumer's work on it.
type Returned = VecDeque<(Slot, Arc<Event>)>;

/// Staging buffers for one GPU. Clones are the same ring.
#[derive(Clone, Debug)]
pub struct Ring {
    copies: Stream,
    returned: Arc<Mutex<Returned>>,
    /// Slots that became too small. Freeing waits for the whole GPU, which a loading thread must
    /// not do while a step is being recorded, so they are kept as long as the ring.
    outgrown: Arc<Mutex<Vec<Slot>>>,
    slot_bytes: Arc<AtomicUsize>,
}

/// Parts on their way to the device.
#[derive(Debug)]
pub struct Staged {
    ring: Ring,
    slot: Slot,
    parts: Vec<Buffer>,
    copied: Event,
}

/// Parts that a stream may use. Dropping it returns the slot, once the work queued so far has run.
#[derive(Debug)]
pub struct Lease {
    staged: Staged,
    consumer: Stream,
}

impl Ring {
    /// An empty ring.
    pub fn new(gpu: &Gpu) -> Result<Self> {
        Ok(Self {
            copies: gpu.new_stream()?,
            returned: Arc::default(),
            outgrown: Arc::default(),
            slot_bytes: Arc::default(),
        })
    }

    fn returned(&self) -> MutexGuard<'_, Returned> {
        self.returned.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The number of slots that are not in use by the host.
    pub fn idle_slots(&self) -> usize {
        self.returned().len()
    }

    fn take(&self, bytes: usize) -> Result<Slot> {
        let mut returned = self.returned();
        // One whose parts are still held must keep its values.
        let oldest = returned.iter().position(|(slot, _)| !slot.device.is_shared());
        let free = oldest.map(|at| returned[at].1.is_reached()).transpose()? == Some(true);
        let slot = oldest.filter(|_| free).and_then(|at| returned.remove(at)).map(|(slot, _)| slot);
        drop(returned);
        match slot {
            Some(slot) if slot.host.span().bytes() >= bytes => return Ok(slot),
            slot => self.outgrown.lock().unwrap_or_else(PoisonError::into_inner).extend(slot),
        }
        // Batches differ in size. The margin, and never shrinking, keep outgrown slots few.
        let wanted = bytes.saturating_add(bytes / 4);
        let (gpu, bytes) =
            (self.copies.gpu(), self.slot_bytes.fetch_max(wanted, Ordering::Relaxed).max(wanted));
        let host = gpu.allocate_in(Memory::Pinned, bytes)?;
        // SAFETY: the buffer is new host memory of this length.
        unsafe { ptr::write_bytes(host.span().address() as *mut u8, 0, bytes) };
        Ok(Slot { host, device: gpu.allocate_in(Memory::Device, bytes)? })
    }

    /// Has `fill(index, part)` write parts of the given `sizes` in bytes, and starts copying them.
    pub fn stage<E: From<CudaError>>(
        &self,
        sizes: &[usize],
        mut fill: impl FnMut(usize, &mut [u8]) -> Result<(), E>,
    ) -> Result<Staged, E> {
        let padded = |size: &usize| size.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
        let total = sizes.iter().map(padded).fold(0, usize::saturating_add).max(ALIGNMENT);
        let slot = self.take(total)?;
        // SAFETY: the slot's host memory is initialised and at least this long. It is new, or the
        // work that followed its last copy has run, so nothing else reads it.
        let host =
            unsafe { slice::from_raw_parts_mut(slot.host.span().address() as *mut u8, total) };
        let (mut parts, mut start) = (Vec::new(), 0);
        for (index, &size) in sizes.iter().enumerate() {
            fill(index, &mut host[start..start + size])?;
            parts.push(slot.device.part::<u8>(start..start + size));
            start += size.next_multiple_of(ALIGNMENT);
        }
        // SAFETY: the slot is not filled again or freed before this copy has run.
        unsafe { self.copies.copy(slot.device.span(), slot.host.span().part::<u8>(0..total)) }?;
        Ok(Staged { ring: self.clone(), slot, parts, copied: self.copies.record()? })
    }
}

impl Staged {
    /// Makes later work on `consumer` wait for the copy. The host waits only if it has run far
    /// ahead of the GPU, which is what bounds the ring.
    pub fn lease(self, consumer: &Stream) -> Result<Lease> {
        let behind =
            self.ring.returned().iter().rev().nth(RUN_AHEAD).map(|(_, event)| Arc::clone(event));
        behind.map_or(Ok(()), |consumed| consumed.synchronize())?;
        consumer.wait(&self.copied)?;
        Ok(Lease { staged: self, consumer: consumer.clone() })
    }
}

impl Lease {
    /// The parts on the device. Their memory is used again once the lease and all their clones have gone.
    pub fn parts(&self) -> &[Buffer] {
        &self.staged.parts
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // Without an event the slot is freed instead, which waits for the GPU.
        if let Ok(consumed) = self.consumer.record() {
            self.staged.parts.clear();
            let slot = std::mem::take(&mut self.staged.slot);
            self.staged.ring.returned().push_back((slot, Arc::new(consumed)));
        }
    }
}
