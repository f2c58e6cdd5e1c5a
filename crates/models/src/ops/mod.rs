//! The fused operators. Each checks its arguments here, runs a kernel for the pass's device, and
//! records its own backward pass.

mod activate;
mod adam;
mod aggregate;
mod dense;

pub use self::activate::activate;
pub use self::adam::{AdamStep, adam};
pub use self::aggregate::{Reduce, aggregate, aggregate_beside_self};
pub use self::dense::dense;
use crate::tch::{Device, Kind, Tensor};
use crate::{ModelError, Result};

/// `tensor` as kernels read it: contiguous f32 of `shape`, in which `None` is any length.
fn operand(what: &'static str, tensor: &Tensor, shape: &[Option<i64>]) -> Result<Tensor> {
    let size = tensor.size();
    let fits = |(&found, wanted): (&i64, &Option<i64>)| wanted.is_none_or(|wanted| wanted == found);
    if size.len() != shape.len() || !size.iter().zip(shape).all(fits) || size.get(1) == Some(&0) {
        let lengths: Vec<_> =
            shape.iter().map(|len| len.map_or("_".into(), |len| len.to_string())).collect();
        return Err(ModelError::mismatch(what, size, format!("of shape [{}]", lengths.join(", "))));
    }
    if tensor.device() != Device::Cpu {
        return Err(ModelError::mismatch(
            what,
            tensor.device(),
            "on the CPU, where this pass runs",
        ));
    }
    Ok(tensor.f_to_kind(Kind::Float)?.f_contiguous()?)
}

fn matrix(what: &'static str, tensor: &Tensor) -> Result<(Tensor, i64, i64)> {
    let tensor = operand(what, tensor, &[None, None])?;
    let (rows, columns) = tensor.size2()?;
    Ok((tensor, rows, columns))
}
