//! Queueing lessons on a GPU.

use nhop_cuda::{Arg, Buffer, CudaError, Grid, Ring, Span, Stream, args};

use super::{Lesson, MOST_STALE, SkipGram};
use crate::{ModelError, PROGRAM, Result};

/// The kernel reads this many bytes of a vector at once.
const ALIGNMENT: u64 = 16;

/// Learns lesson after lesson in a table on a GPU, while the host makes the next ones.
#[derive(Debug)]
pub struct LessonQueue<'a> {
    parts: &'a [SkipGram],
    stream: &'a Stream,
    ring: &'a Ring,
    table: &'a Buffer,
    crowds: Buffer,
}

impl<'a> LessonQueue<'a> {
    /// A queue on `stream` that has each of `parts` learn every lesson. The lessons travel through `ring`.
    pub fn new(
        parts: &'a [SkipGram],
        table: &'a Buffer,
        stream: &'a Stream,
        ring: &'a Ring,
    ) -> Result<Self> {
        let entries = parts.iter().map(|part| part.crowd_entries(table)).max().unwrap_or(0);
        Ok(Self { parts, stream, ring, table, crowds: stream.gpu().allocate::<f32>(entries)? })
    }

    /// Queues `lesson`. This waits only if the GPU is several lessons behind, and once the ring has
    /// grown to so many it allocates nothing there.
    pub fn push(&self, lesson: &Lesson) -> Result<()> {
        let last_row = lesson.last_row();
        self.parts.iter().try_for_each(|part| part.check_on_gpu(self.table, last_row))?;
        let lists: [&[u8]; 2] = [&lesson.walks, &lesson.noise].map(|ids| bytemuck::cast_slice(ids));
        let staged = self.ring.stage::<CudaError>(&lists.map(<[u8]>::len), |list, bytes| {
            bytes.copy_from_slice(lists[list]);
            Ok(())
        })?;
        let lease = staged.lease(self.stream)?;
        let lists = [0, 1].map(|list| lease.parts()[list].span());
        self.parts.iter().try_for_each(|part| {
            // SAFETY: the lesson was checked, `crowds` suits every part, and the ring reuses the lists'
            // memory only after the work that is queued while the lease lasts.
            unsafe { part.launch(self.stream, self.table, &self.crowds, lesson, lists) }
        })
    }
}

impl SkipGram {
    /// Queues learning `lesson` on a GPU, with a warp for each walk. Dropping the result waits for that.
    /// For many lessons, a [`LessonQueue`] is faster.
    pub fn train_on(self, stream: &Stream, table: &Buffer, lesson: &Lesson) -> Result<[Buffer; 2]> {
        self.check_on_gpu(table, lesson.last_row())?;
        let (ids, walked) = ([&lesson.walks[..], &lesson.noise].concat(), lesson.walks.len());
        let crowds = stream.gpu().allocate::<f32>(self.crowd_entries(table))?;
        let uploaded = stream.upload(&ids)?;
        let lists = [0..walked, walked..ids.len()].map(|list| uploaded.span().part::<u32>(list));
        // SAFETY: the lesson was checked, `crowds` has its size, and no buffer is freed before its work has run.
        unsafe { self.launch(stream, table, &crowds, lesson, lists) }?;
        Ok([uploaded, crowds])
    }

    /// One for each row's input, and one for its context.
    fn crowd_entries(self, table: &Buffer) -> usize {
        2 * (table.span().bytes() / size_of::<f32>() / self.row_width())
    }

    fn check_on_gpu(self, table: &Buffer, last_row: usize) -> Result<()> {
        let span = table.span();
        if !span.address().is_multiple_of(ALIGNMENT) {
            let wanted = format!("a multiple of {ALIGNMENT}");
            return Err(ModelError::mismatch("the table's address", span.address(), wanted));
        }
        self.check(span.bytes() / size_of::<f32>(), last_row)
    }

    /// # Safety
    /// `lesson` must have passed [`check_on_gpu`](Self::check_on_gpu), and `crowds` have room for
    /// [`crowd_entries`](Self::crowd_entries). `walks` and `noise` must hold the lesson's until the work has run.
    unsafe fn launch(
        self,
        stream: &Stream,
        table: &Buffer,
        crowds: &Buffer,
        lesson: &Lesson,
        [walks, noise]: [Span; 2],
    ) -> Result<()> {
        let count = lesson.walks.len() / lesson.length;
        let [input, context] = self.roles.map(|role| role * self.width);
        let [length, width, window, negatives] =
            [lesson.length, self.width, self.window, self.negatives].map(|len| len as u32);
        let of_both: &[Arg] = args![
            crowds.span(),
            input != context,
            walks,
            count,
            length,
            noise,
            lesson.noise.len(),
            window,
            negatives,
        ];
        let of_learning: &[Arg] = args![
            table.span(),
            self.row_width(),
            input,
            context,
            width,
            lesson.key.bits(),
            lesson.rate,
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
