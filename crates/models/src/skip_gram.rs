//! Skip-gram with negative sampling (Mikolov and others, 2013), on a table that is changed in place.
//!
//! Each node of a walk is in turn the centre of a window. The vectors of the others in the window learn
//! to predict the centre's context vector, against negatives that they all share (Ji and others, 2016).

use std::sync::atomic::AtomicU64;

use nhop_cuda::{Buffer, Grid, Stream, args};
use nhop_graph::{Key, NodeId};
use nhop_sampler::Walker;

use crate::{ModelError, PROGRAM, Result, cpu};

/// How a table of f32 is laid out, and what is learned in it.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct SkipGram {
    /// The values in a vector, a multiple of eight, and the vectors in a row.
    pub(crate) width: usize,
    pub(crate) vectors: usize,
    /// Which of a row's vectors predicts, and which is predicted.
    pub(crate) roles: [usize; 2],
    pub(crate) window: usize,
    pub(crate) negatives: usize,
}

/// Walks to learn from, as rows of the table.
#[derive(Clone, Debug)]
pub struct Lesson {
    pub(crate) walks: Vec<NodeId>,
    pub(crate) length: usize,
    pub(crate) noise: Vec<NodeId>,
    pub(crate) key: Key,
    pub(crate) rate: f32,
}

impl Lesson {
    /// `walks` of `length` nodes each, or fewer and then [`Walker::END`]. Negatives are drawn uniformly
    /// from `noise`, and the learning rate is `rate`.
    pub fn new(
        (walks, length): (Vec<NodeId>, usize),
        noise: Vec<NodeId>,
        key: Key,
        rate: f32,
    ) -> Result<Self> {
        if length == 0
            || !walks.len().is_multiple_of(length)
            || noise.is_empty()
            || noise.contains(&Walker::END)
        {
            return Err(ModelError::mismatch(
                "the length of a walk",
                length,
                "a divisor of their nodes, with some noise",
            ));
        }
        Ok(Self { walks, length, noise, key, rate })
    }

    /// Every mention of a row.
    pub fn rows_mut(&mut self) -> impl Iterator<Item = &mut NodeId> {
        self.walks.iter_mut().chain(&mut self.noise).filter(|node| **node != Walker::END)
    }

    /// The learning rate.
    pub fn rate(&self) -> f32 {
        self.rate
    }
}

impl SkipGram {
    /// For rows of `vectors` vectors of `dimensions` values, each padded with zeros to a multiple of eight.
    /// At first, vector 0 predicts vector 0, in a star, against no negatives.
    pub fn new(dimensions: usize, vectors: usize) -> Self {
        Self {
            width: dimensions.max(1).next_multiple_of(8),
            vectors: vectors.max(1),
            roles: [0; 2],
            window: 0,
            negatives: 0,
        }
    }

    /// Has vector `input` of a row predict vector `context` of another.
    pub fn roles(self, input: usize, context: usize) -> Self {
        Self { roles: [input, context], ..self }
    }

    /// Makes windows reach at most this far each way, uniformly from 1. With 0, a walk is a star: its first
    /// node is the only centre, and all others are in the window.
    pub fn window(self, window: usize) -> Self {
        Self { window, ..self }
    }

    /// Sets the negatives of a window.
    pub fn negatives(self, negatives: usize) -> Self {
        Self { negatives, ..self }
    }

    /// The values in a row of the table.
    pub fn row_width(self) -> usize {
        self.width * self.vectors
    }

    fn check(self, values: usize, lesson: &Lesson) -> Result<()> {
        let rows = values / self.row_width();
        let is_stray = |node: &&NodeId| node.index() >= rows && **node != Walker::END;
        match lesson.walks.iter().chain(&lesson.noise).find(is_stray) {
            Some(node) => {
                Err(ModelError::mismatch("a node of a walk", node.get(), format!("below {rows}")))
            }
            None if self.roles.iter().any(|&role| role >= self.vectors) => {
                Err(ModelError::mismatch("the roles", self.roles, "vectors of a row"))
            }
            None => Ok(()),
        }
    }

    /// Learns `lesson` on this thread. Each cell of `table` is two values. Other threads may do the same
    /// meanwhile, and then an update is now and then lost.
    pub fn train(self, table: &[AtomicU64], lesson: &Lesson) -> Result<()> {
        self.check(2 * table.len(), lesson).map(|()| cpu::skip_gram(self, table, lesson))
    }

    /// Queues learning `lesson` on a GPU, with a warp for each walk. Dropping the result waits for that.
    pub fn train_on(self, stream: &Stream, table: &Buffer, lesson: &Lesson) -> Result<[Buffer; 2]> {
        self.check(table.span().bytes() / size_of::<f32>(), lesson)?;
        let (walks, noise, count) = (
            stream.upload(&lesson.walks)?,
            stream.upload(&lesson.noise)?,
            lesson.walks.len() / lesson.length,
        );
        let [input, context] = self.roles.map(|role| role * self.width);
        let [length, width, window, negatives] =
            [lesson.length, self.width, self.window, self.negatives].map(|len| len as u32);
        let args = args![
            table.span(),
            self.row_width(),
            input,
            context,
            width,
            walks.span(),
            count,
            length,
            noise.span(),
            lesson.noise.len(),
            window,
            negatives,
            lesson.key.bits(),
            lesson.rate,
        ];
        // SAFETY: the arguments are the kernel's, every row was checked, and no buffer is freed before its work has run.
        unsafe { stream.launch(&PROGRAM, "skip_gram", Grid::warps(count), args) }?;
        Ok([walks, noise])
    }
}
