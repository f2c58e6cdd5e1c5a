//! Names that a release had, and that have better ones now.

use nhop_graph::{Key, NodeId};

use crate::{Request, Sample, SampleError, Sampler};

impl Sampler {
    /// The answer to a request that [hides](Request::hiding) some edges.
    #[deprecated = "use `Sampler::answer` with `Request::hiding`"]
    pub fn sample_without(
        &mut self,
        seeds: &[NodeId],
        key: Key,
        hidden: &[[NodeId; 2]],
    ) -> Result<&Sample, SampleError> {
        self.answer(Request::new(seeds, key).hiding(hidden))
    }
}
