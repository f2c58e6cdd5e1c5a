//! Where the graph, the features and each stage of a batch are.
//!
//! A [`Request`] is what the user asked for, and is checked before any data is read. With the
//! data's size it becomes a [`Plan`], which each rank carries out as a [`GpuData`].

mod features;
mod gpu_data;
mod history;
mod kernels;
mod plan;
mod request;
mod sparse;
mod stage;

use std::fmt;

use serde::{Deserialize, Serialize};

pub(crate) use self::features::{GpuFeatures, gather_from, hottest};
pub(crate) use self::gpu_data::GpuData;
pub(crate) use self::history::GpuHistory;
pub use self::kernels::PROGRAM;
pub use self::plan::Plan;
pub(crate) use self::plan::Sizes;
pub(crate) use self::request::{Request, Sharding};
pub(crate) use self::sparse::{Nonzeros, SparseTable};
pub(crate) use self::stage::Pipeline;
pub use self::stage::{FeatureStore, Place, Stage};

/// Where the graph or the features are kept during a run on GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Location {
    /// In host memory, read by CPU threads (`cpu`).
    Host,
    /// In host memory, which the GPU reads in place (`uva`).
    Pinned,
    /// In each GPU's own memory (`gpu`).
    Device,
}

impl Location {
    /// The value of `--mode` that keeps both the graph and the features here.
    pub fn mode(self) -> &'static str {
        ["cpu-cuda", "pinned-cuda", "cuda-cuda"][self as usize]
    }
}

impl fmt::Display for Location {
    /// As `--graph-device` and `--data-device` name it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["cpu", "uva", "gpu"][*self as usize])
    }
}
