//! GIN (Xu and others, 2019).

use nhop_models::{Gin, Model};

use super::{Architecture, ModelSpec};
use crate::Result;

pub(super) struct Isomorphism;

impl Architecture for Isomorphism {
    fn model(&self, spec: &ModelSpec) -> Result<Box<dyn Model>> {
        spec.stack(|layer| {
            let widths = [layer.inputs, spec.config.hidden, layer.outputs];
            Ok(Gin::new(&layer.init, widths, [true, !layer.is_final])?)
        })
    }
}
