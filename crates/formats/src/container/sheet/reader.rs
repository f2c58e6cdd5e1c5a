//! One file of a table, whatever kind it is, as blocks of rows.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexSet;

use super::arrow::{Batch, BatchReader};
use super::block::{BLOCK, Cells, Document, Record, expand};
use super::json::{self, Lines};
use super::reading::Reading;
use super::text::{TextBlock, TextReader};
use super::{graphml, sqlite, workbook};
use crate::container::bytes::{Input, document};
use crate::container::{files, foreign};
use crate::{FormatError, Result};

pub enum Block {
    Text(TextBlock),
    Batch(Batch),
    /// With the table's width.
    Records(Vec<Record>, usize),
    Held(Arc<Document>, Range<usize>),
}

impl Block {
    /// Calls `visit(line, cells)` for each row.
    #[inline(always)]
    pub fn rows(&self, path: &Path, mut visit: impl FnMut(u64, Cells) -> Result<()>) -> Result<()> {
        match self {
            Self::Text(block) => block.rows(
                path,
                #[inline(always)]
                |line, cells| visit(line, Cells::Text(cells)),
            ),
            Self::Batch(batch) => batch.rows(path, &mut visit),
            Self::Records(records, width) => expand(records, *width, &mut visit),
            Self::Held(document, rows) => {
                expand(&document.records[rows.clone()], document.width, &mut visit)
            }
        }
    }
}

pub enum Reader {
    Text(Box<TextReader>),
    Batches(BatchReader),
    Lines(Arc<Path>, Lines),
    Sqlite(Box<sqlite::Rows>),
    /// With the first row that is yet to be given.
    Held(Arc<Document>, usize),
}

impl Reader {
    /// Tells the kind of `path` by its content. `keys` are the columns of JSON lines, if they are known.
    pub fn open(path: &Arc<Path>, reading: &Reading, keys: Option<&[String]>) -> Result<Self> {
        let input = Input::open(path)?;
        foreign::refuse(path, &input)?;
        let (head, start, ending) = (&input.head, input.start(), files::ending(path));
        let held = |document| Ok(Self::Held(Arc::new(document), 0));
        let is_named_parquet = ["parquet", "pq"].contains(&&*ending) && !head.is_empty();
        if (head.starts_with(b"PAR1") && head.contains(&0)) || is_named_parquet {
            BatchReader::parquet(path, input.into_file(path)?).map(Self::Batches)
        } else if head.starts_with(b"ARROW1\0") {
            BatchReader::ipc_file(path, input.into_file(path)?).map(Self::Batches)
        } else if head.starts_with(&[0xff; 4]) {
            BatchReader::ipc_stream(path, input.into_bytes()).map(Self::Batches)
        } else if workbook::starts(head) {
            held(workbook::read(path, reading)?)
        } else if graphml::direction(&start).is_some() {
            held(graphml::read(path, document(path, input, reading.encoding)?, reading.role)?)
        } else if json::is_lines(&start)
            || (["jsonl", "ndjson"].contains(&&*ending) && start.starts_with('{'))
        {
            Self::of_lines(path, input, reading, keys)
        } else if json::starts(&start) {
            held(json::read(path, document(path, input, reading.encoding)?, reading.role)?)
        } else {
            Ok(Self::Text(
                TextReader::open(path, input.into_text(reading.encoding), reading)?.into(),
            ))
        }
    }

    /// Any line may bring a new key, so a first pass finds them all. The rows of a pipe are kept from it.
    fn of_lines(
        path: &Arc<Path>,
        input: Input,
        reading: &Reading,
        keys: Option<&[String]>,
    ) -> Result<Self> {
        let names = IndexSet::from_iter(keys.into_iter().flatten().cloned());
        let (mut lines, mut records) =
            (Lines::new(input.into_text(reading.encoding), names), Vec::new());
        if keys.is_some() {
            return Ok(Self::Lines(Arc::clone(path), lines));
        }
        while let more = lines.next_records(path)?
            && !more.is_empty()
        {
            records.extend(if path.is_file() { Vec::new() } else { more });
        }
        let names = Vec::from_iter(lines.names);
        match path.is_file() {
            true => Self::open(path, reading, Some(&names)),
            false => Ok(Self::Held(
                Document { width: names.len(), names: Some(names), records, remark: None }.into(),
                0,
            )),
        }
    }

    /// The names of the columns, if the file keeps them apart from its rows.
    pub fn names(&self) -> Option<Vec<String>> {
        match self {
            Self::Text(reader) => {
                let keys = reader.edge_list.as_ref()?.keys.iter().cloned();
                Some(["source", "target"].map(String::from).into_iter().chain(keys).collect())
            }
            Self::Batches(reader) => Some(reader.names.clone()),
            Self::Lines(_, lines) => Some(lines.names.iter().cloned().collect()),
            Self::Sqlite(rows) => Some(rows.table.columns.clone()),
            Self::Held(document, _) => document.names.clone(),
        }
    }

    pub fn next_block(&mut self) -> Result<Option<Block>> {
        Ok(match self {
            Self::Text(reader) => reader.next_block()?.map(Block::Text),
            Self::Batches(reader) => reader.next_batch()?.map(Block::Batch),
            Self::Lines(path, lines) => {
                let (width, records) = (lines.names.len(), lines.next_records(path)?);
                if lines.names.len() > width {
                    return Err(FormatError::table(
                        path,
                        "has changed since it was first read",
                        "import it again",
                    ));
                }
                (!records.is_empty()).then_some(Block::Records(records, width))
            }
            Self::Sqlite(rows) => rows
                .next_records()?
                .map(|records| Block::Records(records, rows.table.columns.len())),
            Self::Held(document, next) => {
                let rows = *next
                    ..document
                        .records
                        .len()
                        .min(*next + (BLOCK / 8 / document.width.max(1)).max(32));
                *next = rows.end;
                (!rows.is_empty()).then(|| Block::Held(Arc::clone(document), rows))
            }
        })
    }
}
