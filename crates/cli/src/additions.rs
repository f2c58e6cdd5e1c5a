//! `--add`: tables that hold only what is new.

use anyhow::Result;
use nhop_formats::Import;
use nhop_graph::Dataset;
use nhop_graph::output::protect;

use crate::data::DataFlags;
use crate::progress::during;

pub struct Additions(Import);

impl Additions {
    pub fn new(flags: &DataFlags) -> Result<Self> {
        let import = serde_json::from_value::<Import>(flags.given()?.into())?.with_absolute_paths();
        import.paths().for_each(protect);
        Ok(Self(import))
    }

    /// `data` with these rows and edges.
    pub fn put_on(&self, data: &Dataset) -> Result<Dataset> {
        Ok(during("adding the new rows", || self.0.added_to(data))?)
    }
}
