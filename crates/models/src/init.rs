//! Initial weights that depend on the seed and their name alone.

use nhop_graph::{Key, Purpose};

use crate::Result;
use crate::tch::{Tensor, nn};

/// A place in a `VarStore` with a random stream of its own.
#[derive(Clone, Debug)]
pub struct Init<'a> {
    path: nn::Path<'a>,
    key: Key,
}

impl<'a> Init<'a> {
    /// Creates variables under `path`, drawn from `seed`.
    pub fn new(path: nn::Path<'a>, seed: u64) -> Self {
        Self { path, key: Key::new(seed).of(Purpose::Weights) }
    }

    /// The place `name` under this one.
    pub fn sub(&self, name: impl ToString) -> Self {
        let name = name.to_string();
        Self { key: self.key_for(&name), path: self.path.sub(name) }
    }

    /// The path, for [`tch`](crate::tch)'s own layers.
    pub fn path(&self) -> &nn::Path<'a> {
        &self.path
    }

    fn key_for(&self, name: &str) -> Key {
        name.bytes().fold(self.key, |key, byte| key.at(byte.into()))
    }

    /// A `[rows, columns]` matrix, uniform with Glorot and Bengio's variance.
    pub fn glorot(&self, name: &str, rows: usize, columns: usize) -> Result<Tensor> {
        self.glorot_stack(name, &[rows, columns])
    }

    /// An array of `shape` whose last two axes are such matrices.
    pub fn glorot_stack(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let fans: usize = shape.iter().rev().take(2).sum();
        let (key, bound) = (self.key_for(name), (6.0 / fans as f32).sqrt());
        let variable =
            self.path.f_zeros(name, &Vec::from_iter(shape.iter().map(|&len| len as i64)))?;
        let draw = |index| bound * (2.0 * key.at(index as u64).unit() - 1.0);
        let values: Vec<_> = (0..variable.numel()).map(draw).collect();
        variable.f_detach()?.f_copy_(&Tensor::f_from_slice(&values)?.f_view_as(&variable)?)?;
        Ok(variable)
    }

    /// A vector of zeros.
    pub fn zeros(&self, name: &str, len: usize) -> Result<Tensor> {
        Ok(self.path.f_zeros(name, &[len as i64])?)
    }
}
