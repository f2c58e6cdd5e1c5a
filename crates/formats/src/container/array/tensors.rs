//! The matrix in a `.safetensors` file.

use std::io::Read;
use std::path::Path;

use half::{bf16, f16};
use nhop_graph::Features;
use safetensors::{Dtype, SafeTensors};

use crate::container::files::open_input;
use crate::error::listed;
use crate::{FormatError, Result};

pub fn read_features(path: &Path) -> Result<Features> {
    let mut bytes = Vec::new();
    open_input(path)
        .and_then(|mut file| file.read_to_end(&mut bytes))
        .map_err(FormatError::io(path))?;
    let file = SafeTensors::deserialize(&bytes)
        .map_err(|cause| FormatError::malformed(path, "a safetensors file", cause))?;
    let refuse = || {
        FormatError::unsupported(
            path,
            format!("the tensors {}", listed(&file.names())),
            "save one matrix of floats, with a row for each node",
        )
    };
    let [(_, tensor)] = &file.tensors()[..] else { return Err(refuse()) };
    let (&[_, width], data) = (tensor.shape(), tensor.data()) else { return Err(refuse()) };
    let values: Vec<f32> = match tensor.dtype() {
        Dtype::F32 => data.as_chunks().0.iter().map(|&value| f32::from_le_bytes(value)).collect(),
        Dtype::F64 => {
            data.as_chunks().0.iter().map(|&value| f64::from_le_bytes(value) as f32).collect()
        }
        Dtype::F16 => {
            data.as_chunks().0.iter().map(|&value| f16::from_le_bytes(value).into()).collect()
        }
        Dtype::BF16 => {
            data.as_chunks().0.iter().map(|&value| bf16::from_le_bytes(value).into()).collect()
        }
        _ => return Err(refuse()),
    };
    Features::new(values, width).map_err(FormatError::content(path))
}
