//! GCN (Kipf and Welling, 2017).

use nhop_models::{Gcn, Model};

use super::{Architecture, ModelSpec};
use crate::Result;

pub(super) struct Convolution;

impl Architecture for Convolution {
    fn model(&self, spec: &ModelSpec) -> Result<Box<dyn Model>> {
        spec.stack(|layer| Ok(Gcn::new(&layer.init, layer.inputs, layer.outputs)?))
    }
}
