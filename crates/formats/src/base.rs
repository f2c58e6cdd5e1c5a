//! What `--add` puts new rows on.

use std::sync::Arc;

use nhop_graph::Dataset;

/// The data set that an import adds to.
#[derive(Clone, Debug)]
pub struct Base {
    pub data: Arc<Dataset>,
    /// The columns of labels and of the split that its own import named, which new tables need not have.
    pub optional_columns: Vec<String>,
}

/// It is no setting, so it makes no difference between imports.
impl PartialEq for Base {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}
