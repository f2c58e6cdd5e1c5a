//! Parquet files, as blocks of cells. Values become the text that a CSV file would hold, so that
//! one set of rules serves both.

use std::cell::Cell;
use std::fmt::Write;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::{Arc, Once};

use nhop_graph::output::open_input;
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::record::reader::RowIter;
use serde_json::Value;

use super::Block;
use super::text::BLOCK;
use crate::{FormatError, Result};

/// Runs `read`. The library panics on some damaged files, which becomes an error, unprinted.
fn guarded<T>(path: &Path, read: impl FnOnce() -> Result<T, ParquetError>) -> Result<T> {
    thread_local!(static READING: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !READING.get() {
                usual(info)
            }
        }));
    });
    READING.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(read));
    READING.set(false);
    let outcome =
        outcome.unwrap_or(Err(ParquetError::General("its data cannot be decoded".into())));
    outcome.map_err(|cause| FormatError::malformed(path, "a readable Parquet file", cause))
}

fn render(field: &Field, text: &mut String) -> std::fmt::Result {
    match field {
        Field::Null => Ok(()),
        Field::Str(string) => text.write_str(string),
        Field::Bytes(bytes) => match bytes.as_utf8() {
            Ok(string) => text.write_str(string),
            Err(_) => bytes.data().iter().try_for_each(|byte| write!(text, "{byte:02x}")),
        },
        Field::Decimal(_) => text.write_str(field.to_string().trim_end_matches('.')),
        Field::Float(real) => write!(text, "{real}"),
        Field::Double(real) => write!(text, "{real}"),
        Field::ListInternal(list) => {
            text.push('[');
            for item in list.elements() {
                match item {
                    Field::Str(item) => {
                        write!(text, "\"{}\"", item.replace('\\', "\\\\").replace('"', "\\\""))
                    }
                    Field::Null => text.write_str("nan"),
                    _ => render(item, text),
                }?;
                text.push(',');
            }
            text.write_char(']')
        }
        other => write!(text, "{other}"),
    }
}

/// A Parquet file, as blocks.
pub(super) struct ParquetReader {
    path: Arc<Path>,
    rows: RowIter<'static>,
    next_row: u64,
    /// The file's columns in the order in which they are given: pandas stores its index last.
    order: Vec<usize>,
    /// The start and step of a first column that pandas has only described.
    range: Option<(i64, i64)>,
    pub names: Vec<String>,
}

/// Rows of cells, one after another.
pub(super) struct Cells {
    text: String,
    ends: Vec<usize>,
    width: usize,
    first_row: u64,
}

impl ParquetReader {
    pub fn open(path: &Arc<Path>) -> Result<Self> {
        let file = open_input(path).map_err(FormatError::io(path))?;
        guarded(path, || {
            let reader = SerializedFileReader::new(file)?;
            let metadata = reader.metadata().file_metadata();
            let pandas = metadata
                .key_value_metadata()
                .into_iter()
                .flatten()
                .find(|entry| entry.key == "pandas");
            let pandas: Option<Value> =
                pandas.and_then(|entry| serde_json::from_str(entry.value.as_ref()?).ok());
            let index = pandas
                .and_then(|pandas| pandas["index_columns"].as_array().cloned())
                .unwrap_or_default();
            let range = index.first().and_then(|own| {
                Some((own["name"].as_str()?, (own["start"].as_i64()?, own["step"].as_i64()?)))
            });
            let fields = metadata.schema().get_fields();
            let mut order = Vec::from_iter(0..fields.len());
            order.sort_by_key(|&at| !index.iter().any(|name| name == fields[at].name()));
            let names = range
                .iter()
                .map(|own| own.0)
                .chain(order.iter().map(|&at| fields[at].name()))
                .map(String::from)
                .collect();
            let range = range.map(|own| own.1);
            let rows = RowIter::from_file_into(Box::new(reader));
            Ok(Self { path: Arc::clone(path), rows, next_row: 1, order, range, names })
        })
    }

    pub fn next_block(&mut self) -> Result<Option<Block>> {
        let (width, first_row) = (self.names.len(), self.next_row);
        let mut cells = Cells { text: String::new(), ends: Vec::new(), width, first_row };
        guarded(&self.path, || {
            while width > 0 && cells.text.len() + cells.ends.len() < BLOCK {
                let Some(row) = self.rows.next() else { break };
                let row = row?.into_columns();
                let number = self.range.map(|(start, step)| {
                    Field::Long(start.wrapping_add(step.wrapping_mul(self.next_row as i64 - 1)))
                });
                for field in number.iter().chain(self.order.iter().map(|&at| &row[at].1)) {
                    render(field, &mut cells.text)
                        .map_err(|error| ParquetError::External(error.into()))?;
                    cells.ends.push(cells.text.len());
                }
                self.next_row += 1;
            }
            Ok((!cells.ends.is_empty()).then_some(Block::Cells(cells)))
        })
    }
}

impl Cells {
    /// Calls `visit(row, cells)` for each row; they count from 1.
    pub fn rows(&self, mut visit: impl FnMut(u64, &[&str]) -> Result<()>) -> Result<()> {
        let (mut cells, mut start) = (Vec::new(), 0);
        (self.first_row..).zip(self.ends.chunks(self.width)).try_for_each(|(row, ends)| {
            cells.clear();
            cells.extend(
                ends.iter().map(|&end| &self.text[std::mem::replace(&mut start, end)..end]),
            );
            visit(row, &cells)
        })
    }
}
