//! What a linear layer on the CPU leaves for an operator that does its backward pass.

use crate::Epilogue;
use crate::tch::Tensor;

pub(super) struct Product {
    pub x: Tensor,
    pub weight: Tensor,
    pub epilogue: Epilogue,
}

impl Clone for Product {
    fn clone(&self) -> Self {
        Self {
            x: self.x.shallow_clone(),
            weight: self.weight.shallow_clone(),
            epilogue: self.epilogue.clone(),
        }
    }
}
