//! Graph convolutions.

mod batched;
mod directions;
mod edge_gat;
mod gat;
mod gcn;
mod gin;
mod linear;
mod messages;
mod residual;
mod rgat;
mod rgcn;
mod sage;

use std::fmt::Debug;

pub use self::batched::over_batch;
pub use self::directions::BothDirections;
pub use self::edge_gat::EdgeGat;
pub use self::gat::{Gat, GatBuilder, Order, Skip};
pub use self::gcn::Gcn;
pub(crate) use self::gcn::{degrees, scaled_to_degrees};
pub use self::gin::Gin;
pub use self::linear::Linear;
pub use self::residual::{NormKind, ResidualBlock, ResidualBlockBuilder};
pub use self::rgat::{MlpHead, RelGat};
pub use self::rgcn::{Decomposition, RelGraphConv, RelGraphConvBuilder};
pub use self::sage::{Aggregator, NeighborMean, Sage};
use crate::tch::{Device, Tensor};
use crate::{Block, Epilogue, Pass, Result};

/// An argument that no other crate can name.
pub struct Sealed;

impl dyn Layer {
    /// Whether it is known never to write to its input, which may then be memory that others share.
    pub fn may_read_shared_memory(&self) -> bool {
        self.never_writes_input(Sealed)
    }
}

/// How much a layer has to do.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    sources: usize,
    destinations: usize,
    edges: usize,
}

impl Workload {
    /// A multiply-add along an edge waits for memory; one in a matrix product does not.
    const EDGE_COST: f64 = 8.0;

    /// `edges` edges from `sources` rows to `destinations` rows.
    pub fn new(sources: usize, destinations: usize, edges: usize) -> Self {
        Self { sources, destinations, edges }
    }

    /// Whether multiplying all sources by `weights` weights, and then aggregating `after` columns,
    /// costs less than aggregating `before` columns and then multiplying the destinations.
    fn favours_projecting(self, weights: usize, before: usize, after: usize) -> bool {
        let cost = |rows: usize, columns: usize| {
            rows as f64 * weights as f64 + Self::EDGE_COST * self.edges as f64 * columns as f64
        };
        cost(self.sources, after) < cost(self.destinations, before)
    }
}

/// One round of message passing.
///
/// Only [`forward`](Self::forward) is needed. For inference over a whole graph, a layer may also
/// split itself into [`project`](Self::project), done once per node, and [`combine`](Self::combine).
pub trait Layer: Debug {
    /// Maps `x`, a row per source of `block`, to a row per destination, and applies `epilogue`.
    /// The built-in layers also take a batch of such matrices, through [`over_batch`].
    fn forward(
        &self,
        pass: &Pass,
        block: &Block,
        x: &Tensor,
        epilogue: &Epilogue,
    ) -> Result<Tensor>;

    /// Whether on `device`, `forward` touches only those rows of `x` that the block names.
    fn reads_in_place(&self, _device: Device) -> bool {
        false
    }

    /// Only this crate can name the argument, so only its layers can say so.
    #[doc(hidden)]
    fn never_writes_input(&self, _: Sealed) -> bool {
        false
    }

    /// As [`Model::is_replayable`](crate::Model::is_replayable).
    fn is_replayable(&self) -> bool {
        false
    }

    /// Whether the layer needs [`Pass::with_degrees`].
    fn needs_degrees(&self) -> bool {
        false
    }

    /// Whether `project` and `combine` are the cheaper way to do `work`.
    fn should_project(&self, _work: Workload) -> bool {
        false
    }

    /// Matrices with a row for each row of `x`, which is of node `nodes[row]` (i64).
    fn project(&self, _pass: &Pass, _nodes: &Tensor, x: &Tensor) -> Result<Vec<Tensor>> {
        Ok(vec![x.shallow_clone()])
    }

    /// What `forward` gives, from the sources' projections. Touches only the rows that the block names.
    fn combine(
        &self,
        pass: &Pass,
        block: &Block,
        projected: &[Tensor],
        epilogue: &Epilogue,
    ) -> Result<Tensor> {
        self.forward(pass, block, &projected[0], epilogue)
    }
}
