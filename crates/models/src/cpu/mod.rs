//! The operators' kernels for the CPU. Arguments have been checked by [`ops`](crate::ops).
//!
//! Work is cut into pieces by the size of the data alone, and partial sums are added in order, so
//! results do not depend on the number of threads.

mod activate;
mod adam;
mod aggregate;
mod attention;
mod convolve;
mod dense;
mod edge_sums;
mod edges;
mod factors;
mod gemm;
mod heads;
mod host;
mod keys;
pub(crate) mod lanes;
mod layer_norm;
mod lists;
mod log_sum_exp;
mod meter;
mod nonzeros;
mod norm;
mod products;
mod relational;
mod select;
pub(crate) mod simd;
mod softmax;
mod source_gradient;
mod span;
mod sparse;
mod table;

pub(crate) use self::activate::{activate, activate_backward, exp_of_negative};
pub(crate) use self::adam::{adam, update_rows};
pub(crate) use self::aggregate::{aggregate, aggregate_backward, own_rows_beside};
pub(crate) use self::attention::{attention, attention_backward, scores_by_vectors};
pub(crate) use self::convolve::{convolve, convolve_backward, convolving_pays};
pub(crate) use self::dense::{dense, dense_backward, dense_backward_below_aggregate};
pub(crate) use self::edge_sums::{edge_destinations_backward, edge_sources_backward, edge_sums};
pub(crate) use self::layer_norm::{layer_norm, layer_norm_backward};
pub(crate) use self::log_sum_exp::{exponentials, transposed_product};
pub use self::meter::Meter;
pub(crate) use self::norm::{Scaling, moment, track};
pub(crate) use self::relational::{relational, relational_backward};
pub(crate) use self::select::PackedKeys;
pub use self::simd::{instruction_set, supports_bf16};
