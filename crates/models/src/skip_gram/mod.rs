//! Skip-gram with negative sampling (Mikolov and others, 2013), on a table that is changed in place.
//!
//! Each node of a walk is in turn the centre of a window. The vectors of the others in the window learn
//! to predict the centre's context vector, against negatives that they all share (Ji and others, 2016).
//!
//! A vector is in several pairs at a time: those of a window, and on a GPU those of thousands of walks.
//! Their updates are stale, since none sees the others, and on a hub their sum would overshoot further
//! each time. So their learning rates are lowered until they add up to at most [`MOST_STALE`].

mod cpu;
mod gpu;

use std::sync::atomic::AtomicU64;

use nhop_graph::{Key, NodeId};
use nhop_sampler::Walker;

pub use self::gpu::WalkQueue;
use crate::{ModelError, Result};

/// Context vectors that meet a window at once. With their gradients they fill twelve of a CPU's registers.
pub(crate) const GROUP: usize = 6;
/// The most that the learning rates of a vector's simultaneous pairs add up to. Four times as much
/// diverges on real graphs, and the default rate in the default window is just this.
pub(crate) const MOST_STALE: f32 = 0.5;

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
pub struct WalkBatch {
    pub(crate) walks: Vec<NodeId>,
    pub(crate) length: usize,
    pub(crate) noise: Vec<NodeId>,
    pub(crate) key: Key,
    pub(crate) rate: f32,
}

impl WalkBatch {
    /// `walks` of `length` nodes each, or fewer and then [`Walker::END`]. Negatives are drawn uniformly
    /// from `noise`, and the learning rate is `rate`, or less for a vector that is in many pairs at a time.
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

    fn last_row(&self) -> usize {
        // Adding one wraps `Walker::END` to zero.
        let walked = self.walks.iter().fold(0, |end, id| id.get().wrapping_add(1).max(end));
        self.noise.iter().fold(walked.saturating_sub(1), |last, id| id.get().max(last)) as usize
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
        Self { window: window.min(1 << 30), ..self }
    }

    /// Sets the negatives of a window.
    pub fn negatives(self, negatives: usize) -> Self {
        Self { negatives, ..self }
    }

    /// The values in a row of the table.
    pub fn row_width(self) -> usize {
        self.width.saturating_mul(self.vectors)
    }

    /// The learning rate above which a higher one changes nothing, because every step is bounded.
    pub fn highest_rate(self) -> f32 {
        MOST_STALE / (1 + self.negatives).min(GROUP) as f32
    }

    /// Checks a table of `values` values against a batch's last row.
    fn check(self, values: usize, last_row: usize) -> Result<()> {
        let rows = values / self.row_width();
        if last_row >= rows {
            return Err(ModelError::mismatch(
                "a node of a walk",
                last_row,
                format!("below {rows}"),
            ));
        }
        if self.roles.iter().any(|&role| role >= self.vectors) {
            return Err(ModelError::mismatch("the roles", self.roles, "vectors of a row"));
        }
        Ok(())
    }

    /// Learns `batch` on this thread. Each cell of `table` is two values. Other threads may do the same
    /// meanwhile, and then an update is now and then lost.
    pub fn train(self, table: &[AtomicU64], batch: &WalkBatch) -> Result<()> {
        self.check(2 * table.len(), batch.last_row()).map(|()| cpu::skip_gram(self, table, batch))
    }
}
