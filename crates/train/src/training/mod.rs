//! The one training loop ([`fit`]), its step ([`trainer`]), and what they need.

mod fit;
mod optimizer;
mod predicting;
mod refit;
mod repeats;
mod replay;
mod resume;
mod start;
mod trainer;

pub use self::predicting::fit_and_predict;
pub use self::refit::fit;
pub(crate) use self::refit::on_cut;
pub use self::repeats::{cross_validate, cross_validate_with, over_seeds};
pub use self::start::fit_from;
pub use self::trainer::Trainer;
