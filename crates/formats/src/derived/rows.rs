//! Some rows of a type of node, apart from its table.

use std::env;

use nhop_graph::{Features, NodeType, Storage};

use crate::Result;

/// A node's features and tokens that are not zero, before any derived encoder.
#[derive(Debug, Default)]
pub struct Raw {
    pub features: Vec<(u32, f32)>,
    pub tokens: Vec<(u32, f32)>,
}

impl Raw {
    pub fn of(nodes: &NodeType, row: usize) -> Result<Self> {
        let read =
            |table: Option<&Features>| table.map_or(Ok(Vec::new()), |table| table.nonzeros(row));
        Ok(Self { features: read(nodes.features())?, tokens: read(nodes.tokens())? })
    }
}

/// Nodes `like` those, with these `rows` in the same precision.
pub fn some_rows(like: &NodeType, rows: &[&Raw]) -> Result<NodeType> {
    let features = like.features().map(|table| match table.storage() {
        Storage::Sparse => {
            Features::from_nonzeros(rows.iter().map(|row| &row.features), table.width())
        }
        storage => Features::compute(
            [rows.len(), table.width()],
            storage,
            &env::temp_dir(),
            |row, values| {
                values.fill(0.0);
                rows[row].features.iter().for_each(|&(at, value)| values[at as usize] += value);
                Ok(())
            },
        ),
    });
    let tokens = like
        .tokens()
        .map(|table| Features::from_nonzeros(rows.iter().map(|row| &row.tokens), table.width()));
    Ok(NodeType::new(like.name(), rows.len())
        .with_features(features.transpose()?)?
        .with_tokens(tokens.transpose()?)?)
}
