//! A chunk's results on their way from the GPU to the host, while the next chunk is computed.

use nhop_cuda::{Readback, Stream};
use nhop_models::Accelerator;
use nhop_torch::tch::{Kind, Tensor};

use crate::Result;

/// Holds one chunk's results at a time.
#[derive(Debug)]
pub(super) struct Download {
    gpu: Accelerator,
    stream: Stream,
    /// A copy for each result, and what it is being made of.
    copies: Vec<Readback>,
    sources: Vec<Tensor>,
}

impl Download {
    pub fn new(gpu: &Accelerator) -> Result<Self> {
        Ok(Self {
            gpu: gpu.clone(),
            stream: gpu.gpu().new_stream()?,
            copies: Vec::new(),
            sources: Vec::new(),
        })
    }

    /// Queues copying `results` as f32, once they have been computed. The last ones must have been taken.
    pub fn start(&mut self, results: &[Tensor]) -> Result<()> {
        let plain = results.iter().map(|result| result.f_to_kind(Kind::Float)?.f_contiguous());
        self.sources = plain.collect::<Result<_, _>>()?;
        self.copies.resize_with(results.len(), Readback::default);
        self.stream.wait(&self.gpu.stream()?.record()?)?;
        for (copy, source) in self.copies.iter_mut().zip(&self.sources) {
            // SAFETY: this value keeps the source until the copy has been waited for.
            unsafe { copy.request(&self.stream, self.gpu.span(source)) }?;
        }
        Ok(())
    }

    /// The values of result `index`, once they have arrived.
    pub fn take(&self, index: usize) -> Result<&[f32]> {
        Ok(self.copies[index].values()?)
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        // The sources must outlast their copies. If this fails, the GPU has failed.
        self.copies.iter().for_each(|copy| drop(copy.values::<u8>()));
    }
}
