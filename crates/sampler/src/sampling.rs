//! What to sample.

use std::fmt;
use std::str::FromStr;

use nhop_graph::{Key, NodeId, Purpose};
use serde::{Deserialize, Serialize};

use crate::SampleError;

/// How many in-neighbours to draw per node. Written as a number, with -1 for all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "i64", into = "i64")]
pub enum Fanout {
    /// Every neighbour.
    All,
    /// This many, or without replacement all of them if there are no more.
    AtMost(u32),
}

impl TryFrom<i64> for Fanout {
    type Error = SampleError;

    fn try_from(count: i64) -> Result<Self, SampleError> {
        match (count, u32::try_from(count)) {
            (-1, _) => Ok(Self::All),
            (_, Ok(count)) => Ok(Self::AtMost(count)),
            _ => Err(SampleError::BadFanout(count.to_string())),
        }
    }
}

impl From<Fanout> for i64 {
    fn from(fanout: Fanout) -> i64 {
        match fanout {
            Fanout::All => -1,
            Fanout::AtMost(count) => count.into(),
        }
    }
}

impl FromStr for Fanout {
    type Err = SampleError;

    fn from_str(text: &str) -> Result<Self, SampleError> {
        text.trim().parse::<i64>().map_err(|_| SampleError::BadFanout(text.into()))?.try_into()
    }
}

impl fmt::Display for Fanout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        i64::from(*self).fmt(f)
    }
}

/// The settings of a sampler.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Sampling {
    pub(crate) fanouts: Vec<Fanout>,
    pub(crate) replace: bool,
    pub(crate) relabel_last_hop: bool,
    pub(crate) labor: bool,
    share_hops: bool,
    pub(crate) weighted: bool,
    pub(crate) per_relation: bool,
    pub(crate) edge_ids: bool,
    pub(crate) latest: bool,
}

impl Sampling {
    /// Uniform sampling without replacement. `fanouts` runs from the seeds outward.
    pub fn new(fanouts: impl Into<Vec<Fanout>>) -> Self {
        Self {
            fanouts: fanouts.into(),
            replace: false,
            relabel_last_hop: true,
            labor: false,
            share_hops: false,
            weighted: false,
            per_relation: false,
            edge_ids: false,
            latest: false,
        }
    }

    /// Draws with replacement: a node with any neighbour gets exactly its fanout.
    pub fn replace(self, replace: bool) -> Self {
        Self { replace, ..self }
    }

    /// Layer-neighbour sampling (LABOR-0; Balın and Çatalyürek, 2023). Each node's neighbours are
    /// distributed as before, but nodes prefer the same ones, so a batch has fewer distinct nodes.
    pub fn labor(self, labor: bool) -> Self {
        Self { labor, ..self }
    }

    /// Uses the same random numbers at every hop, which with LABOR leaves fewer nodes still.
    pub fn share_across_hops(self, share_hops: bool) -> Self {
        Self { share_hops, ..self }
    }

    /// Draws edges in proportion to the graph's weights. One of weight zero is never drawn.
    pub fn weighted(self, weighted: bool) -> Self {
        Self { weighted, ..self }
    }

    /// Applies each fanout to each of a node's relations, rather than to all its edges together.
    pub fn per_relation(self, per_relation: bool) -> Self {
        Self { per_relation, ..self }
    }

    /// With `false`, the last and largest hop keeps its global ids, for an input layer that reads
    /// the feature table in place. See [`Sample::last_hop`](crate::Sample::last_hop).
    pub fn relabel_last_hop(self, relabel_last_hop: bool) -> Self {
        Self { relabel_last_hop, ..self }
    }

    /// Has each block list the ids of its edges: their positions in the graph's
    /// [`sources`](nhop_graph::Graph::sources), which also index its weights and relations.
    pub fn edge_ids(self, edge_ids: bool) -> Self {
        Self { edge_ids, ..self }
    }

    /// Has a [`TimedSampler`](crate::TimedSampler) take the latest edges of the past, and not a uniform draw.
    pub fn latest(self, latest: bool) -> Self {
        Self { latest, ..self }
    }

    /// Keeps only the first `hops` fanouts.
    pub fn hops(mut self, hops: usize) -> Self {
        self.fanouts.truncate(hops);
        self
    }

    /// The fanouts, from the seeds outward.
    pub fn fanouts(&self) -> &[Fanout] {
        &self.fanouts
    }

    pub(crate) fn relabelled_hops(&self) -> usize {
        self.fanouts.len().saturating_sub(usize::from(!self.relabel_last_hop))
    }

    pub(crate) fn check(&self, has_weights: bool) -> Result<(), SampleError> {
        match (self.labor && self.replace, self.weighted && !has_weights) {
            (true, _) => Err(SampleError::LaborWithReplacement),
            (_, true) => Err(SampleError::NoWeights),
            _ => Ok(()),
        }
    }

    pub(crate) fn check_in_time(&self) -> Result<(), SampleError> {
        if self.labor || self.weighted || self.replace {
            Err(SampleError::NotInTime)
        } else {
            Ok(())
        }
    }

    /// Which random stream `hop` uses.
    pub(crate) fn stream(&self, hop: usize) -> u32 {
        if self.share_hops { 0 } else { hop as u32 }
    }

    pub(crate) fn hop_key(&self, step: Key, hop: usize) -> Key {
        step.of(Purpose::Sampling).at(self.stream(hop).into())
    }
}

/// What one batch asks of a [`Sampler`](crate::Sampler).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Request<'a> {
    pub(crate) seeds: &'a [NodeId],
    pub(crate) key: Key,
    pub(crate) hidden: &'a [[NodeId; 2]],
}

impl<'a> Request<'a> {
    /// The neighbourhood of `seeds` under `key`. Use a new key for each step.
    pub fn new(seeds: &'a [NodeId], key: Key) -> Self {
        Self { seeds, key, hidden: &[] }
    }

    /// Drops at every hop the edges that join a pair in `hidden`, whatever their relation. A pair is a
    /// destination and a source, and they ascend.
    pub fn hiding(self, hidden: &'a [[NodeId; 2]]) -> Self {
        Self { hidden, ..self }
    }
}
