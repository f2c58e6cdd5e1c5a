//! From the number of a step to a model's input.
//!
//! A [`Schedule`] deals out examples by number. [`Examples`] turns a rank's share of them into seeds, the [`loader`]
//! samples around those, and [`input`] makes whatever rows the loader cannot simply fetch.

pub(crate) mod edges;
mod examples;
pub(crate) mod input;
pub(crate) mod links;
pub(crate) mod loader;
pub(crate) mod names;
pub(crate) mod past;
mod schedule;
mod share;
pub(crate) mod whole_graph;

pub use self::examples::Examples;
pub use self::schedule::Schedule;
pub use self::share::{Seeds, Share};
