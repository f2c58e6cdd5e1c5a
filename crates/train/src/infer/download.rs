//! A chunk's results on their way from the GPU to the host, while the next chunk is computed.

use nhop_cuda::{Readback, Stream};
use nhop_models::Accelerator;
use nhop_torch::tch::{Device, Kind, Tensor};

use super::tables::{Budget, Places};
use crate::{Result, Worker};

/// The values of a large matrix that travel at a time.
const PART: usize = 1 << 22;

/// `matrix` in f32 on the host. A large one passes through pinned buffers, from which all threads copy it on.
pub(super) fn whole(worker: &Worker, matrix: &Tensor) -> Result<Tensor> {
    let is_large = matrix.numel() > 2 * PART && matrix.device() == worker.device();
    let Some(gpu) = worker.gpu().filter(|_| is_large) else {
        return Ok(matrix.f_to_kind(Kind::Float)?.f_to_device(Device::Cpu)?);
    };
    let (rows, columns) = matrix.size2()?;
    let mut table = Budget::new(usize::MAX).table(rows as usize, columns as usize, Kind::Float)?;
    let (step, mut downloads) =
        (PART.div_ceil(columns as usize), [Download::new(gpu)?, Download::new(gpu)?]);
    let parts = matrix.f_split(step as i64, 0)?;
    for index in 0..=parts.len() {
        if let Some(part) = parts.get(index) {
            downloads[index % 2].start(std::slice::from_ref(part))?;
        }
        if let Some(last) = index.checked_sub(1) {
            table.put(
                &Places::Run(last * step..(rows as usize).min(index * step)),
                downloads[last % 2].take(0)?,
            )?;
        }
    }
    Ok(table.shallow_clone())
}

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
