//! A matrix of numbers from any file, and the rules that its values keep.

pub mod matrix;
pub mod numpy;
mod pickle;
pub mod saved;
pub mod tensors;
pub mod text;

use std::path::PathBuf;

use nhop_graph::npy::Element;
use nhop_graph::{Array, Features, LabelKind, Labels, NodeId};

use crate::FormatError;

/// What the numbers of a file stand for.
pub trait Rule: Copy + Sync {
    type Value: Element;

    /// The value, if `number` is allowed. A blank cell is NaN.
    fn admit(self, number: f64) -> Option<Self::Value>;

    /// Completes "must be".
    fn wanted(self) -> String;
}

/// Ids of this many nodes.
#[derive(Clone, Copy)]
pub struct Ids(pub usize);

impl Rule for Ids {
    type Value = u32;

    #[inline]
    fn admit(self, number: f64) -> Option<u32> {
        Some(number as u32).filter(|&id| f64::from(id) == number && (id as usize) < self.0)
    }

    fn wanted(self) -> String {
        format!("a node id in 0..{}", self.0)
    }
}

/// Counts of nodes or edges.
#[derive(Clone, Copy)]
pub struct Counts;

impl Rule for Counts {
    type Value = u64;

    fn admit(self, number: f64) -> Option<u64> {
        Some(number as u64).filter(|&count| count as f64 == number)
    }

    fn wanted(self) -> String {
        "a whole number, 0 or more".into()
    }
}

/// Finite numbers, or with `blanks` also missing ones.
#[derive(Clone, Copy)]
pub struct Reals {
    pub blanks: bool,
}

impl Rule for Reals {
    type Value = f32;

    #[inline]
    fn admit(self, number: f64) -> Option<f32> {
        Some(number as f32).filter(|real| real.is_finite() || (self.blanks && real.is_nan()))
    }

    fn wanted(self) -> String {
        format!("a finite number{}", if self.blanks { " or blank" } else { "" })
    }
}

/// A row-major matrix. A vector is one column.
pub struct Table<T> {
    pub path: PathBuf,
    pub values: Array<T>,
    pub rows: usize,
    pub columns: usize,
}

impl<T: Element> Table<T> {
    fn expect(
        self,
        what: &'static str,
        found: usize,
        expected: usize,
    ) -> Result<Self, FormatError> {
        if found == expected {
            return Ok(self);
        }
        Err(FormatError::Count { path: self.path, what, found, expected })
    }

    pub fn with_rows(self, expected: usize) -> Result<Self, FormatError> {
        let found = self.rows;
        self.expect("rows", found, expected)
    }

    /// An empty table has any number of columns.
    pub fn with_columns(self, expected: usize) -> Result<Self, FormatError> {
        let found = if self.rows == 0 { expected } else { self.columns };
        self.expect("columns", found, expected)
    }
}

/// Sources and destinations.
pub type Edges = [Array<u32>; 2];

impl Table<u32> {
    /// The edges of a table with a row for each.
    pub fn edge_rows(self) -> Result<Edges, FormatError> {
        let values = self.with_columns(2)?.values;
        Ok([0, 1]
            .map(|end| values.chunks_exact(2).map(|edge| edge[end]).collect::<Vec<_>>().into()))
    }

    /// The edges of a table with a column for each.
    pub fn edge_columns(self) -> Result<Edges, FormatError> {
        let Self { values, columns, .. } = self.with_rows(2)?;
        Ok([values.slice(0..columns), values.slice(columns..2 * columns)])
    }

    pub fn nodes(self) -> Result<Vec<NodeId>, FormatError> {
        Ok(self.with_columns(1)?.values.iter().copied().map(NodeId::new).collect())
    }
}

impl Table<f32> {
    pub fn features(self, nodes: usize) -> Result<Features, FormatError> {
        let Self { path, values, columns, .. } = self.with_rows(nodes)?;
        Features::new(values, columns).map_err(FormatError::content(&path))
    }

    /// One column of whole numbers is a class; several of 0 and 1, a set of classes; anything
    /// else, numbers to predict.
    pub fn labels(self, nodes: usize) -> Result<Labels, FormatError> {
        self.labels_of_kind(nodes, None)
    }

    pub fn labels_of_kind(
        self,
        nodes: usize,
        stated: Option<LabelKind>,
    ) -> Result<Labels, FormatError> {
        let Self { path, values, columns, .. } = self.with_rows(nodes)?;
        let mut given = values.iter().filter(|value| !value.is_nan());
        let kind = match columns {
            1 if given.clone().all(|value| value.fract() == 0.0) => LabelKind::Class,
            2.. if given.all(|&value| value == 0.0 || value == 1.0) => LabelKind::MultiLabel,
            _ => LabelKind::Regression,
        };
        Labels::new(stated.unwrap_or(kind), values.to_vec(), columns)
            .map_err(FormatError::content(&path))
    }
}
