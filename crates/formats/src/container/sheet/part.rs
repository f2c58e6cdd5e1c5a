//! One file of a table: how it is laid out, and which of its rows are data.

use std::path::Path;
use std::sync::Arc;

use encoding_rs::Encoding;
use foldhash::HashMap;

use super::block::{Cells, Document};
use super::heading::{Heading, Sampled, Top, is_number, is_remark, usual_width};
use super::reader::{Block, Reader};
use super::reading::{Reading, Role};
use super::spelling::{is_comment, whole_number};
use super::sqlite;
use crate::container::files::TableFile;
use crate::error::listed;
use crate::{FormatError, Result};

/// About how many cells at the top of a table are looked at before it is read.
const SAMPLE_CELLS: usize = 100_000;

/// A way to find many of `names`, in any case.
pub fn finder(names: &[String]) -> impl Fn(&str) -> Option<usize> {
    let columns = || names.iter().enumerate().rev();
    let exact = HashMap::from_iter(columns().map(|(at, name)| (name.as_str(), at)));
    let loose = HashMap::from_iter(columns().map(|(at, name)| (name.to_lowercase(), at)));
    move |name| exact.get(name).or_else(|| loose.get(&name.to_lowercase())).copied()
}

/// An open file, whose first block has been looked at.
pub struct Opened {
    reader: Reader,
    first: Option<Block>,
}

impl Opened {
    pub fn new(mut reader: Reader) -> Result<Self> {
        Ok(Self { first: reader.next_block()?, reader })
    }

    pub fn next_block(&mut self) -> Result<Option<Block>> {
        self.first.take().map_or_else(|| self.reader.next_block(), |first| Ok(Some(first)))
    }

    /// Whether nothing follows the first block.
    pub fn is_one_block(&mut self) -> Result<bool> {
        Ok(self.reader.next_block()?.is_none())
    }

    /// The first rows that are not empty, as text.
    pub fn top(&self, path: &Path) -> Result<Vec<Sampled>> {
        let (mut rows, mut room) = (Vec::<Sampled>::new(), SAMPLE_CELLS);
        let mut keep = |line, cells: Cells| {
            if (room > 0 || rows.len() < 20) && !cells.are_empty_from(0) {
                let row = Vec::from_iter(
                    (0..cells.len()).map(|column| cells.get(column).text().into_owned()),
                );
                room = room.saturating_sub(row.iter().map(|cell| 1 + cell.len() / 64).sum());
                rows.push((line, row));
            }
            Ok(())
        };
        self.first.iter().try_for_each(|block| block.rows(path, &mut keep))?;
        Ok(rows)
    }

    /// The cells of the last of the comments that it starts with, which may name the columns.
    fn last_remark(&self) -> Option<Vec<String>> {
        let (Some(Block::Text(block)), Reader::Text(reader)) = (&self.first, &self.reader) else {
            return None;
        };
        let line =
            block.bytes.split(|&byte| byte == b'\n').take_while(|line| is_comment(line)).last()?;
        let cells =
            str::from_utf8(&line[1..]).ok()?.split(char::from(reader.separator)).map(str::trim);
        Some(cells.filter(|cell| !cell.is_empty()).map(String::from).collect())
    }
}

pub struct Part {
    pub path: Arc<Path>,
    /// Its place among the table's parts.
    pub index: usize,
    /// `None` unless it is delimited text.
    pub separator: Option<u8>,
    /// Those of the file's own columns, and then those of its partition.
    pub names: Option<Vec<String>>,
    /// The number of the file's own columns.
    pub width: usize,
    pub partition: Vec<String>,
    /// Where this part has each column of the first part, unless its rows are just as that one's.
    pub order: Option<Vec<usize>>,
    pub date_format: Option<String>,
    /// A row without a second id names a node, and no edge.
    pub lists_lone_nodes: bool,
    pub document: Option<Arc<Document>>,
    /// If it is in a SQLite file.
    table: Option<sqlite::Table>,
    encoding: Option<&'static Encoding>,
    /// The line of the header or title; data starts below it.
    heading_line: u64,
    is_ragged: bool,
    keeps_blanks: bool,
    /// Rows start with numbers, so one that starts with `#` is a comment even without a space.
    is_numeric: bool,
}

/// Whether the first of `rows` only counts those below it, as in OpenKE's files; or them and their numbers, as in
/// word2vec's.
fn starts_with_counts(path: &Arc<Path>, reading: &Reading, rows: &[Sampled]) -> Result<bool> {
    let Some(((_, first), below)) =
        rows.split_first().filter(|_| !reading.is_ragged && path.is_file())
    else {
        return Ok(false);
    };
    let (counts, width) = (
        Option::<Vec<_>>::from_iter(first.iter().map(|cell| whole_number(cell))),
        usual_width(below) as u64,
    );
    let claimed = match counts.as_deref() {
        Some(&[rows]) if width > 1 => rows,
        Some(&[rows, numbers])
            if width == numbers + 1 && (width > 2 || reading.role == Role::Features) =>
        {
            rows
        }
        _ => return Ok(false),
    };
    let (mut reader, mut found) = (Reader::open(path, reading, None)?, 0);
    while let Some(block) = reader.next_block()? {
        block.rows(path, |_, _| {
            found += 1;
            Ok(())
        })?;
    }
    Ok(found == claimed + 1)
}

impl Part {
    /// That of a row which is in no file.
    pub fn alone(path: &Path, names: Vec<String>, date_format: Option<&str>) -> Self {
        Self {
            path: path.into(),
            index: 0,
            separator: None,
            width: names.len(),
            names: Some(names),
            partition: Vec::new(),
            order: None,
            date_format: date_format.map(String::from),
            lists_lone_nodes: false,
            document: None,
            table: None,
            encoding: None,
            heading_line: 0,
            is_ragged: false,
            keeps_blanks: false,
            is_numeric: false,
        }
    }

    fn heading(
        opened: &Opened,
        path: &Arc<Path>,
        rows: &[Sampled],
        reading: &Reading,
        first: Option<&Self>,
    ) -> Result<Heading> {
        if let Some(names) = opened.reader.names() {
            return Ok(Heading { skipped: 0, width: names.len(), names: Some(names) });
        }
        if starts_with_counts(path, reading, rows)? {
            return Ok(Heading { skipped: 1, names: None, width: usual_width(&rows[1..]) });
        }
        let mut reading = reading.clone();
        reading.named.extend(
            first.iter().flat_map(|first| first.names.iter().flatten().map(|name| &**name)),
        );
        if first.is_some() && reading.header.0 == Some(true) {
            // Parts cut from one file have a header in the first alone.
            reading.header.0 = None;
        }
        let is_quoted =
            matches!(&opened.first, Some(Block::Text(block)) if block.bytes.starts_with(b"\""));
        match (
            Top { rows, reading: &reading, remark: opened.last_remark(), is_quoted }.heading(path),
            first,
        ) {
            (Err(FormatError::MaybeHeader { .. }), Some(first)) => {
                Ok(Heading { skipped: 0, names: None, width: first.width })
            }
            (heading, _) => heading,
        }
    }

    /// Finds how `file` is laid out, and gives its first rows of data too. `first` is the table's first part.
    pub fn find(
        file: &TableFile,
        opened: &Opened,
        reading: &Reading,
        first: Option<&Self>,
    ) -> Result<(Self, Vec<Vec<String>>)> {
        let path = Arc::from(&*file.path);
        let rows = opened.top(&path)?;
        let Heading { skipped, mut names, mut width } =
            Self::heading(opened, &path, &rows, reading, first)?;
        let heading_line = skipped.checked_sub(1).map_or(0, |row| rows[row].0);
        let mut rows = Vec::from_iter(rows.into_iter().skip(skipped).map(|(_, cells)| cells));
        // Separators at the ends of lines make no column.
        let is_empty = |row: &Vec<String>, column| row.get(column).is_none_or(String::is_empty);
        while width > 1
            && !reading.keeps_blanks
            && names.iter().chain(&rows).all(|row| is_empty(row, width - 1))
        {
            width -= 1;
        }
        names.iter_mut().for_each(|names| names.truncate(width));
        let (text, document) = match &opened.reader {
            Reader::Text(reader) => (Some(reader), None),
            Reader::Held(document, _) => (None, Some(Arc::clone(document))),
            _ => (None, None),
        };
        let is_numeric = text.is_some()
            && rows.iter().any(|row| is_number(&row[0]))
            && rows.iter().all(|row| is_number(&row[0]) || is_remark(&row[0]));
        rows.retain(|row| !(is_numeric && is_remark(&row[0])));
        // Some writers keep a partition's column in its files as well.
        let is_new = |(name, _): &&(String, String)| {
            !names.as_ref().is_some_and(|names| names.contains(name))
        };
        let (columns, partition): (Vec<_>, Vec<_>) =
            file.partition.iter().filter(is_new).cloned().unzip();
        names.iter_mut().for_each(|names| names.extend(columns.clone()));
        let mut part = Self {
            path,
            index: 0,
            separator: text.map(|reader| reader.separator),
            names,
            width,
            order: (!partition.is_empty()).then(|| (0..width + partition.len()).collect()),
            partition,
            date_format: reading.date_format.clone(),
            lists_lone_nodes: text
                .and_then(|reader| reader.edge_list.as_ref()?.source.as_ref())
                .is_some(),
            document,
            table: if let Reader::Sqlite(rows) = &opened.reader {
                Some(rows.table.clone())
            } else {
                None
            },
            encoding: reading.encoding,
            heading_line,
            is_ragged: reading.is_ragged,
            keeps_blanks: reading.keeps_blanks,
            is_numeric,
        };
        first.filter(|_| opened.first.is_some()).map_or(Ok(()), |first| part.follow(first))?;
        if let Some(order) = part.order.as_ref().filter(|_| !part.is_ragged) {
            for row in rows.iter_mut().filter(|row| row.len() >= part.width) {
                let cell = |&column: &usize| {
                    column
                        .checked_sub(part.width)
                        .map_or_else(|| &row[column], |at| &part.partition[at])
                        .clone()
                };
                *row = order.iter().map(cell).collect();
            }
        }
        Ok((part, rows))
    }

    /// Lines this part's columns up with those of `first`.
    fn follow(&mut self, first: &Self) -> Result<()> {
        let (Some(names), Some(wanted)) = (&self.names, &first.names) else {
            if self.partition.len() != first.partition.len()
                || (self.separator.is_none() && self.width < first.width)
            {
                return Err(FormatError::table(
                    &self.path,
                    "has other columns than the table's first part",
                    "give it apart",
                ));
            }
            (self.width, self.order) = (first.width, first.order.clone());
            return Ok(());
        };
        if names != wanted {
            let position = finder(names);
            let find = |name: &String| {
                position(name).ok_or_else(|| FormatError::NoColumn {
                    path: self.path.to_path_buf(),
                    name: name.clone(),
                    purpose: "a part of this table",
                    found: listed(names),
                })
            };
            self.order = Some(wanted.iter().map(find).collect::<Result<_>>()?);
        }
        Ok(())
    }

    pub fn reopen(&self) -> Result<Opened> {
        if let Some(document) = &self.document {
            return Opened::new(Reader::Held(Arc::clone(document), 0));
        }
        if let Some(table) = &self.table {
            return Opened::new(Reader::Sqlite(table.rows()?.into()));
        }
        if !self.path.is_file() {
            let remedy = "save it to a file, because it is read more than once";
            return Err(FormatError::unsupported(&self.path, "a stream", remedy));
        }
        // An edge list of NetworkX has its separator from the reader, which must find it again.
        let separator = self.separator.filter(|&separator| {
            separator != super::networkx::SEPARATOR || self.heading_line > 0 || self.names.is_none()
        });
        let reading = Reading {
            separator,
            encoding: self.encoding,
            is_ragged: self.is_ragged,
            ..Reading::new(Role::Numbers)
        };
        Opened::new(Reader::open(
            &self.path,
            &reading,
            self.names.as_ref().map(|names| &names[..self.width]),
        )?)
    }

    /// Calls `visit(line, cells)` for the rows of `block` that are data, which have all the table's columns.
    #[inline(always)]
    pub fn rows(
        &self,
        block: &Block,
        mut visit: impl FnMut(u64, Cells) -> Result<()>,
    ) -> Result<()> {
        let (width, names) =
            (self.width.max(1), self.names.as_ref().map(|names| &names[..self.width]));
        let first_name = names.and_then(|names| names.first()?.as_bytes().first());
        block.rows(
            &self.path,
            #[inline(always)]
            |line, cells| {
                if let Cells::Text(cells) = cells {
                    // Files that were joined end to end repeat their header.
                    let is_header = first_name == cells[0].as_bytes().first()
                        && names.is_some_and(|names| width > 1 && names.iter().eq(cells));
                    let is_comment = cells[0].starts_with('#')
                        && ((self.is_numeric && is_remark(cells[0]))
                            || (cells.len() == 1 && width > 1 && !self.is_ragged));
                    if is_header || is_comment {
                        return Ok(());
                    }
                }
                if line <= self.heading_line
                    || (cells.are_empty_from(0) && !(self.keeps_blanks && cells.len() == width))
                {
                    Ok(())
                } else if self.is_ragged || (cells.len() >= width && cells.are_empty_from(width)) {
                    visit(line, cells)
                } else {
                    Err(FormatError::Ragged {
                        path: self.path.to_path_buf(),
                        line,
                        found: cells.len(),
                        expected: self.width,
                    })
                }
            },
        )
    }
}
