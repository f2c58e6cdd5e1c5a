//! Queueing batches on a GPU.

use nhop_cuda::{Arg, Buffer, CudaError, Grid, Ring, Span, Stream, args};

use super::{MOST_STALE, SkipGram, WalkBatch};
use crate::{ModelError, PROGRAM, Result};

/// The kernel reads this many bytes of a vector at once.
const ALIGNMENT: u64 = 16;

/// Learns batch after batch in a table on a GPU, while the host makes the next ones.
#[derive(Debug)]
pub struct WalkQueue<'a> {
    parts: &'a [SkipGram],
    stream: &'a Stream,
    ring: &'a Ring,
    table: &'a Buffer,
    crowds: Buffer,
}

impl<'a> WalkQueue<'a> {
    /// A queue on `stream` that has each of `parts` learn every batch. The batches travel through `ring`.
    pub fn new(
        parts: &'a [SkipGram],
        table: &'a Buffer,
        stream: &'a Stream,
        ring: &'a Ring,
    ) -> Result<Self> {
        let entries = parts.iter().map(|part| part.crowd_entries(table)).max().unwrap_or(0);
        Ok(Self { parts, stream, ring, table, crowds: stream.gpu().allocate::<f32>(entries)? })
    }

    /// Queues `batch`. This waits only if the GPU is several batches behind, and once the ring has
    /// grown to so many it allocates nothing there.
    pub fn push(&self, batch: &WalkBatch) -> Result<()> {
        let last_row = batch.last_row();
        self.parts
            .iter()
            .try_for_each(|part| part.check_on_gpu(self.stream, self.table, last_row))?;
        let lists: [&[u8]; 2] = [&batch.walks, &batch.noise].map(|ids| bytemuck::cast_slice(ids));
        let staged = self.ring.stage::<CudaError>(&lists.map(<[u8]>::len), |list, bytes| {
            bytes.copy_from_slice(lists[list]);
            Ok(())
        })?;
        let lease = staged.lease(self.stream)?;
        let lists = [0, 1].map(|list| lease.parts()[list].span());
        self.parts.iter().try_for_each(|part| {
            // SAFETY: the batch was checked, `crowds` suits every part, and the ring reuses the lists'
            // memory only after the work that is queued while the lease lasts.
            unsafe { part.launch(self.stream, self.table, &self.crowds, batch, lists) }
        })
    }
}

impl SkipGram {
    /// Queues learning `batch` on a GPU, with a warp for each walk. Dropping the result waits for that.
    /// For many batches, a [`WalkQueue`] is faster.
    pub fn train_on(
        self,
        stream: &Stream,
        table: &Buffer,
        batch: &WalkBatch,
    ) -> Result<[Buffer; 2]> {
        self.check_on_gpu(stream, table, batch.last_row())?;
        let (ids, walked) = ([&batch.walks[..], &batch.noise].concat(), batch.walks.len());
        let crowds = stream.gpu().allocate::<f32>(self.crowd_entries(table))?;
        let uploaded = stream.upload(&ids)?;
        let lists = [0..walked, walked..ids.len()].map(|list| uploaded.span().part::<u32>(list));
        // SAFETY: the batch was checked, `crowds` has its size, and no buffer is freed before its work has run.
        unsafe { self.launch(stream, table, &crowds, batch, lists) }?;
        Ok([uploaded, crowds])
    }

    /// One for each row's input, and one for its context.
    fn crowd_entries(self, table: &Buffer) -> usize {
        2 * (table.span().bytes() / size_of::<f32>() / self.row_width())
    }

    fn check_on_gpu(self, stream: &Stream, table: &Buffer, last_row: usize) -> Result<()> {
        table.check_is_on(stream.gpu())?;
        let span = table.span();
        if !span.address().is_multiple_of(ALIGNMENT) {
            let wanted = format!("a multiple of {ALIGNMENT}");
            return Err(ModelError::mismatch("the table's address", span.address(), wanted));
        }
        self.check(span.bytes() / size_of::<f32>(), last_row)
    }

    /// # Safety
    /// `batch` must have passed [`check_on_gpu`](Self::check_on_gpu), and `crowds` have room for
    /// [`crowd_entries`](Self::crowd_entries). `walks` and `noise` must hold the batch's until the work has run.
    unsafe fn launch(
        self,
        stream: &Stream,
        table: &Buffer,
        crowds: &Buffer,
        batch: &WalkBatch,
        [walks, noise]: [Span; 2],
    ) -> Result<()> {
        let count = batch.walks.len() / batch.length;
        let [input, context] = self.roles.map(|role| role * self.width);
        let [length, width, window, negatives] =
            [batch.length, self.width, self.window, self.negatives].map(|len| len as u32);
        let of_both: &[Arg] = args![
            crowds.span(),
            input != context,
            walks,
            count,
            length,
            noise,
            batch.noise.len(),
            window,
            negatives,
        ];
        let of_learning: &[Arg] = args![
            table.span(),
            self.row_width(),
            input,
            context,
            width,
            batch.key.bits(),
            batch.rate,
            MOST_STALE,
        ];
        let grid = Grid::warps(count);
        stream.fill(crowds, 0)?;
        // SAFETY: the arguments are the kernels', and the caller vouches for the rows and the memory.
        unsafe {
            stream.launch(&PROGRAM, "skip_gram_crowds", grid, of_both)?;
            stream.launch(&PROGRAM, "skip_gram", grid, &[of_learning, of_both].concat())?;
        }
        Ok(())
    }
}
