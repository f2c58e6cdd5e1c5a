//! What is known of a table before it is read.

use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

/// What a table is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// The edges.
    Edges,
    /// The nodes.
    Nodes,
    /// Labels, by id.
    Labels,
    /// Features, by id.
    Features,
    /// Numbers alone, in a layout that says what they mean.
    #[serde(skip)]
    Numbers,
}

impl Role {
    pub(crate) fn name(self) -> &'static str {
        ["edges", "nodes", "labels", "features", "numbers"][self as usize]
    }
}

/// The byte that stands for the separator `::`.
pub const DOUBLE_COLON: u8 = 0x1e;

#[derive(Clone)]
pub struct Reading<'a> {
    pub role: Role,
    pub separator: Option<u8>,
    pub encoding: Option<&'static Encoding>,
    /// Whether it has a header, as said of this table and of all tables.
    pub header: (Option<bool>, Option<bool>),
    /// Columns that flags name.
    pub named: Vec<&'a str>,
    /// Whether an id is that of a node read earlier.
    pub is_known: Option<&'a dyn Fn(&str) -> bool>,
    /// Rows may have any number of cells.
    pub is_ragged: bool,
    /// Empty rows and columns count, since they are values that are missing.
    pub keeps_blanks: bool,
    /// The sheets of workbooks that were asked for, each as `NAME` or `ROLE=NAME`.
    pub sheets: Vec<String>,
    pub date_format: Option<String>,
}

impl Reading<'_> {
    pub fn new(role: Role) -> Self {
        let (separator, encoding, header, named, sheets, date_format) = Default::default();
        Self {
            role,
            separator,
            encoding,
            header,
            named,
            is_known: None,
            is_ragged: false,
            keeps_blanks: false,
            sheets,
            date_format,
        }
    }
}
