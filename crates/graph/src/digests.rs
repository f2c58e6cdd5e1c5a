//! Telling data sets apart.

use std::cell::RefCell;
use std::collections::BTreeMap;

use nhop_shm::Array;
use rayon::prelude::*;

use crate::manifest::{Manifest, Store};
use crate::npy::Element;
use crate::{Dataset, GraphError, Key};

struct Digests {
    reads_features: bool,
    found: RefCell<BTreeMap<String, String>>,
}

impl Store for Digests {
    type Reference = ();

    fn put<T: Element>(
        &self,
        name: &str,
        array: &mut Array<T>,
        shape: &[usize],
    ) -> Result<(), GraphError> {
        let is_skipped =
            !self.reads_features && (name.starts_with("features") || name.starts_with("columns"));
        let bytes = if is_skipped { &[] } else { bytemuck::cast_slice::<T, u8>(array) };
        let of_part = |(index, part): (usize, &[u8])| Key::new(index as u64).of_bytes(part).bits();
        let digest = bytes.par_chunks(1 << 20).enumerate().map(of_part).reduce(|| 0, |a, b| a ^ b);
        self.found
            .borrow_mut()
            .insert(name.into(), format!("shape {shape:?}, digest {digest:016x}"));
        Ok(())
    }

    fn get<T: Element>(&self, (): &(), _: &[usize]) -> Result<Array<T>, GraphError> {
        Err(GraphError::damaged(None, "a digest cannot be read back"))
    }
}

impl Dataset {
    /// The shape and a digest of each array, by the name of its file. They guard against accidents, not
    /// against forgery. Reads everything, except without `reads_features` those.
    pub fn digests(&self, reads_features: bool) -> Result<BTreeMap<String, String>, GraphError> {
        let digests = Digests { reads_features, found: RefCell::default() };
        Manifest::put(&mut self.clone().with_notes(Vec::new()), &digests)?;
        Ok(digests.found.into_inner())
    }
}
