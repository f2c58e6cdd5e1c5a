//! One rank, and where its data is: all that training needs of the machine and of the other ranks.

mod collectives;
mod host_features;
pub(crate) mod memory;
pub(crate) mod placement;
pub(crate) mod recording;
mod shard;
pub(crate) mod stalls;
pub(crate) mod threads;
mod worker;

pub(crate) use self::host_features::{HostFeatures, read_rows};
pub(crate) use self::shard::{Route, Shard, distinct, share};
pub use self::worker::Worker;
pub(crate) use self::worker::degree;
