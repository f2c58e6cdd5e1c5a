//! Inference by request: answers whose cost follows the neighbourhood that a request touches, and not the graph.
//!
//! A request becomes a `plan` of the rows that each layer must compute, with a `hop` of edges for each layer. Whole graphs
//! and the trees of a `past` make a `scene`, which the model takes at once, as it does for `explain`.

mod explain;
mod hop;
mod inputs;
mod layers;
mod links;
mod past;
mod plan;
mod responder;
mod scene;

pub use self::explain::{Effect, Explanation, Feature, Fidelity};
pub use self::responder::{Answer, Responder};
