//! From the value of a key to the row that has it.

use std::path::Path;
use std::sync::Arc;

use crate::build::ids::{Ids, Keys};
use crate::container::sheet::{Row, Sheet};
use crate::error::excerpt;
use crate::roles::key_of;
use crate::{FormatError, Result};

/// The rows of a table by some of its columns.
#[derive(Default)]
pub struct Index {
    pub ids: Ids,
    /// The first row that has each id.
    rows: Vec<u32>,
    /// Why the columns are no primary key, if they are none.
    pub flaw: Option<FormatError>,
}

#[derive(Default)]
struct Block {
    keys: Keys,
    /// For each row its line, and whether it has a key.
    rows: Vec<(u64, bool)>,
    path: Option<Arc<Path>>,
}

impl Index {
    pub fn read(sheet: &Sheet, columns: &[usize]) -> Result<Self> {
        let read = |block: &mut Block, row: &Row| {
            let key = key_of(row, columns);
            key.iter().for_each(|key| block.keys.push(key));
            block.rows.push((row.line, key.is_some()));
            block.path.get_or_insert_with(|| Arc::clone(row.path()));
            Ok(())
        };
        let (mut index, mut count) = (Self::default(), 0..);
        sheet.scan(Block::default, read, |mut blocks| {
            index
                .ids
                .resolve(&mut Vec::from_iter(blocks.iter_mut().map(|block| &mut block.keys)))?;
            index.rows.resize(index.ids.count(), u32::MAX);
            for Block { keys, rows, path } in blocks {
                let mut ids = keys.nodes.into_iter();
                for ((line, has_key), row) in rows.into_iter().zip(&mut count) {
                    match has_key.then(|| ids.next()).flatten() {
                        Some(id) if index.rows[id as usize] == u32::MAX => {
                            index.rows[id as usize] = row
                        }
                        _ if index.flaw.is_some() => {}
                        id => {
                            let repeats = |id| {
                                format!("repeats the primary key `{}`", excerpt(index.ids.text(id)))
                            };
                            let problem = id.map_or("has no primary key".into(), repeats)
                                + ", so it is unclear which row other tables mean";
                            let remedy = "fix the row, or change `primary_key` in --schema";
                            index.flaw = Some(FormatError::line(
                                path.as_deref().unwrap_or(sheet.path()),
                                line,
                                problem,
                                remedy,
                            ));
                        }
                    }
                }
            }
            Ok(())
        })?;
        Ok(index)
    }

    /// The row that has `key`.
    pub fn find(&self, key: &str) -> Option<u32> {
        self.ids.find(key).map(|id| self.rows[id as usize])
    }
}
