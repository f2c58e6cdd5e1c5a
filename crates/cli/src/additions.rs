//! `--add`: tables that hold only what is new.

use anyhow::Result;
use nhop_formats::Import;
use nhop_graph::Dataset;
use nhop_graph::output::protect;

use crate::data::DataFlags;
use crate::progress::during;

pub struct Additions(Option<Import>);

impl Additions {
    /// With `add`, the tables that `flags` name, which then no longer say where the data comes from. Otherwise none.
    pub fn take(flags: &mut DataFlags, add: bool) -> Result<Self> {
        if !add {
            return Ok(Self(None));
        }
        let given = std::mem::take(flags).given()?;
        let import = serde_json::from_value::<Import>(given.into())?.with_absolute_paths();
        import.paths().for_each(protect);
        Ok(Self(Some(import)))
    }

    /// `data` with these rows and edges.
    pub fn put_on(&self, data: Dataset) -> Result<Dataset> {
        let Some(import) = &self.0 else { return Ok(data) };
        Ok(during("adding the new rows", || import.added_to(&data))?)
    }
}
