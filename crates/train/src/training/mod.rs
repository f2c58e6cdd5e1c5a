//! The one training loop ([`fit`]), its step ([`trainer`]), and what they need.

mod fit;
mod optimizer;
mod repeats;
mod replay;
mod resume;
mod trainer;

pub use self::repeats::{cross_validate, cross_validate_with, over_seeds};
pub use self::trainer::Trainer;
