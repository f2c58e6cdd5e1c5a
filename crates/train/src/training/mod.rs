//! The one training loop ([`fit`]), its step ([`trainer`]), and what they need.

mod fit;
mod folds;
mod optimizer;
mod replay;
mod resume;
mod trainer;

pub use self::folds::{cross_validate, cross_validate_with};
pub use self::trainer::Trainer;
