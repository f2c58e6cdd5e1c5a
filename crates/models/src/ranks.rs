//! The ranks that compute one batch together.

use std::error::Error;
use std::fmt::Debug;

use crate::block::{host_ids, id_tensor};
use crate::tch::{Device, Tensor};

pub(crate) type Outcome<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// The ranks that compute one batch together. All of them make the same calls in the same order.
pub trait Ranks: Debug + Send + Sync {
    /// Replaces the CPU tensor `values` by its sum over the ranks.
    fn sum(&self, values: &mut Tensor) -> Outcome<()>;

    /// The `ids` of all ranks, one after another.
    fn gather(&self, ids: &[u32]) -> Outcome<Vec<u32>>;

    /// As [`sum`](Self::sum), for a tensor on a GPU. Unless overridden, it goes through the host.
    fn sum_on_device(&self, values: &mut Tensor) -> Outcome<()> {
        let mut sum = values.f_to_device(Device::Cpu)?;
        self.sum(&mut sum)?;
        Ok(values.f_copy_(&sum)?)
    }

    /// As [`gather`](Self::gather), for `i32` vectors on a GPU that have the same length on all ranks.
    /// Unless overridden, it goes through the host.
    fn gather_on_device(&self, ids: &Tensor) -> Outcome<Tensor> {
        gather_through_host(self, ids)
    }
}

pub(crate) fn gather_through_host(ranks: &(impl Ranks + ?Sized), ids: &Tensor) -> Outcome<Tensor> {
    Ok(id_tensor(&ranks.gather(&host_ids(ids)?)?)?.f_to_device(ids.device())?)
}
