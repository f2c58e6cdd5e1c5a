//! What an embedding computes.

use nhop_graph::{Dataset, Graph};
use nhop_models::SkipGram;
use serde::{Deserialize, Serialize};

use crate::{Result, Settings, TrainError};

/// The neighbours of one node that LINE draws together, and that share their negatives.
pub(super) const STAR: usize = 8;

/// A way to learn a vector for each node from edges alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Method {
    /// Skip-gram on random walks (Perozzi and others, 2014).
    DeepWalk,
    /// The same, on walks that `p` and `q` bias (Grover and Leskovec, 2016).
    Node2vec,
    /// The same, on single edges (Tang and others, 2015).
    Line,
}

/// What LINE's vectors preserve.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Proximity {
    /// Being neighbours.
    First,
    /// Sharing neighbours.
    Second,
    /// Each in half of the vector.
    Both,
}

/// The settings that decide what an [`Embedder`](crate::Embedder) computes. Each is the flag of the same name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
#[non_exhaustive]
pub struct Embedding {
    /// The method.
    pub method: Method,
    /// The values in a vector.
    pub dimensions: usize,
    /// The walks from each node.
    pub walks: usize,
    /// The hops in a walk.
    pub walk_length: usize,
    /// The most hops between two nodes that learn from each other.
    pub window: usize,
    /// How unlikely node2vec is to hop back.
    pub p: f64,
    /// How unlikely it is to leave the last node's neighbours.
    pub q: f64,
    /// The relations that hops take in turn; none allows all.
    pub metapath: Vec<String>,
    /// What LINE preserves.
    pub order: Proximity,
    /// The edges that LINE draws, for each order.
    pub samples: usize,
    /// The negatives for each pair.
    pub negatives: usize,
    /// The first learning rate. It falls linearly to nothing.
    pub lr: f64,
    /// The root of all randomness.
    pub seed: u64,
}

impl Settings for Embedding {}

impl Embedding {
    /// The defaults for `method` on data of this size.
    pub fn for_data(data: &Dataset, method: Method) -> Self {
        let (nodes, edges) = (data.graph().node_count(), data.graph().edge_count());
        Self {
            method,
            dimensions: 128,
            walks: 1,
            walk_length: 40,
            window: 10,
            p: 1.0,
            q: 1.0,
            metapath: Vec::new(),
            order: Proximity::Both,
            samples: (100 * edges).clamp(1000 * nodes, 10_000 * nodes).max(1),
            negatives: 5,
            lr: 0.025,
            seed: 0,
        }
        .with_walks((800_000 / nodes.max(1)).clamp(10, 160))
    }

    /// Sets the walks from each node, and a learning rate that suits so many. LINE takes no walks.
    #[must_use]
    pub fn with_walks(self, walks: usize) -> Self {
        Self {
            walks,
            lr: if self.method == Method::Line {
                self.lr
            } else {
                (walks as f64).recip().min(0.025)
            },
            ..self
        }
    }

    /// Checks that every setting is in its range.
    pub fn check(&self) -> Result<()> {
        let counts = [
            ("--dimensions", self.dimensions, 1 << 12),
            ("--walks", self.walks, 1 << 20),
            ("--walk-length", self.walk_length, 1 << 14),
            ("--window", self.window, 1 << 14),
            ("--samples", self.samples, 1 << 56),
            ("--negatives", self.negatives, 1 << 10),
        ];
        if let Some((flag, count, most)) =
            counts.into_iter().find(|(_, count, most)| !(1..=*most).contains(count))
        {
            return Err(TrainError::setting(flag, count, format!("between 1 and {most}")));
        }
        let amounts = [("--lr", self.lr), ("--p", self.p), ("--q", self.q)];
        if let Some((flag, amount)) =
            amounts.into_iter().find(|(_, amount)| !(1e-6..=1e6).contains(amount))
        {
            return Err(TrainError::setting(flag, amount, "between 0.000001 and 1000000"));
        }
        if !self.dimensions.is_multiple_of(self.parts().len()) {
            return Err(TrainError::setting(
                "--dimensions",
                self.dimensions,
                "even for --order both",
            ));
        }
        Ok(())
    }

    /// The graph to give an [`Embedder`](crate::Embedder) so that it follows the directed edges of `graph`.
    pub fn following(&self, graph: &Graph) -> Result<Graph> {
        // LINE's centre is an edge's destination, whose context the source predicts.
        Ok(if self.method == Method::Line { graph.clone() } else { graph.reversed()? })
    }

    /// How each part of a vector is learned. Part `i` is vector `i` of the table's rows.
    pub(super) fn parts(&self) -> Vec<SkipGram> {
        let part =
            |dimensions, vectors| SkipGram::new(dimensions, vectors).negatives(self.negatives);
        match (self.method, self.order) {
            (Method::Line, Proximity::First) => vec![part(self.dimensions, 1)],
            (Method::Line, Proximity::Second) => vec![part(self.dimensions, 2).roles(0, 1)],
            (Method::Line, Proximity::Both) => {
                vec![part(self.dimensions / 2, 3), part(self.dimensions / 2, 3).roles(1, 2)]
            }
            _ => vec![part(self.dimensions, 2).roles(0, 1).window(self.window)],
        }
    }
}
