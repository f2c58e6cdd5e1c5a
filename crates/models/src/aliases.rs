//! Names that a release had, and that have better ones now.

use crate::{Block, Epilogue, Meter, Network, Pass, Result, WalkBatch};

/// An [`Epilogue`].
#[deprecated = "renamed to `Epilogue`"]
pub type Finish = Epilogue;

/// A [`WalkBatch`].
#[deprecated = "renamed to `WalkBatch`"]
pub type Lesson = WalkBatch;

impl Network {
    /// The [`epilogue`](Self::epilogue) of layer `index`.
    #[deprecated = "renamed to `epilogue`"]
    pub fn finish(&self, pass: &Pass, block: &Block, index: usize) -> Result<Epilogue> {
        self.epilogue(pass, block, index)
    }
}

impl Meter {
    /// What all threads can do in a second.
    #[deprecated = "use the crate `nhop-probe`"]
    pub fn limits() -> Result<Self, nhop_shm::ShmError> {
        Ok(Self {
            flops: nhop_probe::peak_flops(),
            gathered_bytes: nhop_probe::peak_gathered_bytes()?,
        })
    }
}
