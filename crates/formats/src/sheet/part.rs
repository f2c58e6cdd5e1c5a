//! One file of a table: how it is laid out, and which of its rows are data.

use std::path::Path;
use std::sync::Arc;

use super::heading::{self, Sampled, Top, is_number, is_remark};
use super::parquet::ParquetReader;
use super::text::{TextReader, is_comment};
use super::{Block, Reading, Role, Row, finder};
use crate::error::listed;
use crate::{FormatError, Result, files};

/// About how many cells at the top of a table are looked at before it is read.
const SAMPLE_CELLS: usize = 100_000;

enum Reader {
    Text(TextReader),
    Parquet(Box<ParquetReader>),
}

/// An open file.
pub(super) struct Part {
    reader: Reader,
    first: Option<Block>,
}

impl Part {
    fn open(path: &Arc<Path>, separator: Option<u8>, is_ragged: bool) -> Result<Self> {
        let reader = match files::plain_name(path)
            .split('.')
            .skip(1)
            .any(|ending| matches!(ending, "parquet" | "pq"))
            && files::ending(path) != "csv"
        {
            true => Reader::Parquet(ParquetReader::open(path)?.into()),
            false => Reader::Text(TextReader::open(path, separator, is_ragged)?),
        };
        Ok(Self { reader, first: None })
    }

    pub fn reopen(layout: &Layout) -> Result<Self> {
        if !layout.path.is_file() {
            let remedy = "save it to a file, because it is read more than once";
            return Err(FormatError::unsupported(&layout.path, "a stream", remedy));
        }
        Self::open(&layout.path, layout.separator, layout.is_ragged)
    }

    pub fn next_block(&mut self) -> Result<Option<Block>> {
        match (self.first.take(), &mut self.reader) {
            (Some(first), _) => Ok(Some(first)),
            (None, Reader::Text(reader)) => reader.next_block(),
            (None, Reader::Parquet(reader)) => reader.next_block(),
        }
    }
}

pub(super) struct Layout {
    pub path: Arc<Path>,
    /// `None` for Parquet.
    pub separator: Option<u8>,
    pub names: Option<Vec<String>>,
    pub width: usize,
    /// Where this part has each column of the first part, if not in the same place.
    pub order: Option<Vec<usize>>,
    /// The line of the header or title; data starts below it.
    heading_line: u64,
    is_ragged: bool,
    /// A row of one empty cell is a missing value.
    keeps_blanks: bool,
    /// Rows start with numbers, so one that starts with `#` is a comment even without a space.
    is_numeric: bool,
}

/// The cells of the last of the comments that `block` starts with, which may name the columns.
fn last_remark(block: &Block, separator: u8) -> Option<Vec<String>> {
    let Block::Text(block) = block else { return None };
    let line =
        block.bytes.split(|&byte| byte == b'\n').take_while(|line| is_comment(line)).last()?;
    let cells = str::from_utf8(&line[1..]).ok()?.split(char::from(separator)).map(str::trim);
    Some(cells.filter(|cell| !cell.is_empty()).map(String::from).collect())
}

impl Layout {
    /// Opens `path`, and gives its first rows of data too. `first` is the table's first part.
    pub fn find(
        path: &Path,
        reading: &Reading,
        first: Option<&Self>,
    ) -> Result<(Self, Part, Vec<Vec<String>>)> {
        let path = Arc::from(path);
        let (mut part, mut rows) =
            (Part::open(&path, reading.separator, reading.is_ragged)?, Vec::<Sampled>::new());
        part.first = part.next_block()?;
        let mut room = SAMPLE_CELLS;
        let mut keep = |line, cells: &[&str]| {
            if (room > 0 || rows.len() < 20) && cells.iter().any(|cell| !cell.is_empty()) {
                room = room.saturating_sub(cells.len());
                rows.push((line, cells.iter().map(|&cell| cell.into()).collect()));
            }
            Ok(())
        };
        part.first.iter().try_for_each(|block| block.rows(&path, &mut keep))?;

        let (separator, heading) = match &part.reader {
            Reader::Parquet(reader) => {
                let (names, width) = (Some(reader.names.clone()), reader.names.len());
                (None, heading::Heading { skipped: 0, names, width })
            }
            Reader::Text(reader) => {
                let remark =
                    part.first.as_ref().and_then(|block| last_remark(block, reader.separator));
                let mut reading = reading.clone();
                reading.named.extend(
                    first.iter().flat_map(|first| first.names.iter().flatten().map(|name| &**name)),
                );
                if first.is_some() && reading.header.0 == Some(true) {
                    // Parts cut from one file have a header in the first alone.
                    reading.header.0 = None;
                }
                let is_quoted = matches!(&part.first, Some(Block::Text(block)) if block.bytes.starts_with(b"\""));
                let heading = match (
                    Top { rows: &rows, reading: &reading, remark, is_quoted }.heading(&path),
                    first,
                ) {
                    (Err(FormatError::MaybeHeader { .. }), Some(first)) => {
                        heading::Heading { skipped: 0, names: None, width: first.width }
                    }
                    (heading, _) => heading?,
                };
                (Some(reader.separator), heading)
            }
        };
        let heading_line = heading.skipped.checked_sub(1).map_or(0, |row| rows[row].0);
        let mut rows: Vec<_> =
            rows.into_iter().skip(heading.skipped).map(|(_, cells)| cells).collect();
        let (mut names, mut width) = (heading.names, heading.width);
        // Separators at the ends of lines make no column.
        let is_empty = |row: &Vec<String>, column| row.get(column).is_none_or(String::is_empty);
        while width > 1 && names.iter().chain(&rows).all(|row| is_empty(row, width - 1)) {
            width -= 1;
        }
        names.iter_mut().for_each(|names| names.truncate(width));
        let (is_ragged, keeps_blanks) = (reading.is_ragged, reading.role == Role::Numbers);
        let is_numeric = separator.is_some()
            && rows.iter().any(|row| is_number(&row[0]))
            && rows.iter().all(|row| is_number(&row[0]) || is_remark(&row[0]));
        rows.retain(|row| !(is_numeric && is_remark(&row[0])));
        let mut layout = Self {
            path,
            separator,
            names,
            width,
            order: None,
            heading_line,
            is_ragged,
            keeps_blanks,
            is_numeric,
        };
        first.map_or(Ok(()), |first| layout.follow(first))?;
        Ok((layout, part, rows))
    }

    /// Lines this part's columns up with those of `first`.
    fn follow(&mut self, first: &Self) -> Result<()> {
        let (Some(own), Some(wanted)) = (&self.names, &first.names) else {
            self.width = first.width;
            return Ok(());
        };
        if own != wanted {
            let position = finder(own);
            let find = |name: &String| {
                position(name).ok_or_else(|| FormatError::NoColumn {
                    path: self.path.to_path_buf(),
                    name: name.clone(),
                    purpose: "a part of this table",
                    found: listed(own),
                })
            };
            self.order = Some(wanted.iter().map(find).collect::<Result<_>>()?);
        }
        Ok(())
    }

    /// Calls `visit` for the rows of `block` that are data, with exactly the table's columns.
    #[inline(always)]
    pub fn rows(&self, block: &Block, mut visit: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        let (width, names) =
            (self.width, self.names.as_deref().filter(|_| self.separator.is_some()));
        let first_name = names.and_then(|names| names.first()?.as_bytes().first());
        block.rows(
            &self.path,
            #[inline(always)]
            |line, cells| {
                let is_empty = |cells: &[&str]| cells.iter().all(|cell| cell.is_empty());
                let is_blank_value = self.keeps_blanks && width <= 1 && cells.len() == 1;
                // Files that were joined end to end repeat their header.
                let is_header = first_name == cells[0].as_bytes().first()
                    && names.is_some_and(|names| width > 1 && names.iter().eq(cells));
                let is_comment =
                    self.is_numeric && cells[0].starts_with('#') && is_remark(cells[0]);
                if line <= self.heading_line
                    || is_header
                    || is_comment
                    || (is_empty(cells) && !is_blank_value)
                {
                    return Ok(());
                }
                if self.is_ragged {
                    return visit(&Row { cells, line, layout: self });
                }
                match (
                    cells.split_at_checked(width.max(1)).filter(|(_, rest)| is_empty(rest)),
                    &self.order,
                ) {
                    (Some((cells, _)), None) => visit(&Row { cells, line, layout: self }),
                    (Some(_), Some(order)) => {
                        let cells = &Vec::from_iter(order.iter().map(|&column| cells[column]));
                        visit(&Row { cells, line, layout: self })
                    }
                    (None, _) if cells.len() == 1 && cells[0].starts_with('#') => Ok(()),
                    (None, _) => {
                        let path = self.path.to_path_buf();
                        Err(FormatError::Ragged { path, line, found: cells.len(), expected: width })
                    }
                }
            },
        )
    }
}
