//! A table in one or more files of any kind, read as rows of cells on all threads.

mod arrow;
mod block;
mod cell;
pub mod graphml;
mod heading;
pub mod json;
pub mod names;
mod networkx;
mod object;
mod part;
mod quotes;
mod reader;
mod reading;
mod row;
mod separator;
pub mod spelling;
pub mod sqlite;
mod text;
pub mod time;
pub mod workbook;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use rayon::prelude::*;

use self::block::Document;
pub use self::cell::{Cell, Value};
pub use self::heading::counts_up;
pub use self::object::Object;
use self::part::{Opened, Part, finder};
use self::reader::{Block, Reader};
pub use self::reading::{DOUBLE_COLON, Reading, Role};
pub use self::row::Row;
use super::files::{self, TableFile};
use crate::error::{excerpt, listed};
use crate::{FormatError, Result};

/// A table whose header has been read.
pub struct Sheet {
    parts: Vec<Part>,
    /// The first part as it was opened, so that one pass over a pipe works.
    opened: Mutex<Option<Opened>>,
    /// The header's names, or else the columns' numbers.
    pub names: Vec<String>,
    /// The first rows of data, as text.
    pub sample: Vec<Vec<String>>,
}

/// The row of text with which two of the first of `files` start, and which is therefore their header.
fn shared_header(files: &[TableFile], reading: &Reading) -> Vec<String> {
    let first_row = |file: &TableFile| {
        let reader = Reader::open(&Arc::from(&*file.path), reading, Some(&[]))
            .ok()
            .filter(|reader| reader.names().is_none())?;
        let (_, row) = Opened::new(reader).ok()?.top(&file.path).ok()?.into_iter().next()?;
        row.iter().all(|cell| heading::is_text(cell)).then_some(row)
    };
    let is_filled = |file: &&TableFile| {
        file.path.metadata().is_ok_and(|about| about.is_file() && about.len() > 0)
    };
    let mut rows =
        files.iter().filter(|_| files.len() > 1).filter(is_filled).take(2).map(first_row);
    rows.next()
        .flatten()
        .filter(|first| rows.next().flatten().as_ref() == Some(first))
        .unwrap_or_default()
}

impl Sheet {
    /// Opens the table whose parts are `paths`, or are in them. There must be at least one.
    pub fn open(paths: &[PathBuf], reading: &Reading) -> Result<Self> {
        let files = files::parts(paths)?;
        let (shared, mut reading) = (shared_header(&files, reading), reading.clone());
        reading
            .named
            .extend(shared.iter().map(String::as_str).filter(|_| reading.header.1 != Some(false)));
        let open = |file: &TableFile| Reader::open(&Arc::from(&*file.path), &reading, None);
        Self::of_readers(files.iter().map(|file| Ok((file.clone(), open(file)?))), &reading)
    }

    fn of_readers(
        readers: impl Iterator<Item = Result<(TableFile, Reader)>>,
        reading: &Reading,
    ) -> Result<Self> {
        let (mut parts, mut lead, mut sample, mut names) =
            (Vec::<Part>::new(), None, Vec::new(), Vec::new());
        for reader in readers {
            let (file, reader) = reader?;
            let (mut opened, first) =
                (Opened::new(reader)?, parts.first().filter(|first| first.width > 0));
            let (mut part, rows) = Part::find(&file, &opened, reading, first)?;
            if first.is_none() {
                let numbers = (1..=part.width).map(|number| number.to_string());
                names = part.names.clone().unwrap_or_else(|| {
                    numbers.chain(file.partition.into_iter().map(|(name, _)| name)).collect()
                });
                (parts, lead) = (Vec::new(), Some(opened));
            } else if rows.is_empty() && opened.is_one_block()? {
                continue;
            }
            sample = if sample.is_empty() { rows } else { sample };
            part.index = parts.len();
            parts.push(part);
        }
        Ok(Self { parts, opened: Mutex::new(lead), names, sample })
    }

    /// The table from the file `path` that has these `names` and `rows`.
    pub fn of_rows(
        path: &Path,
        names: Vec<String>,
        rows: impl Iterator<Item = Vec<Value>>,
    ) -> Result<Self> {
        let records = (1..).zip(rows.map(|row| row.into_iter().enumerate().collect())).collect();
        let document = Document { width: names.len(), names: Some(names), records, remark: None };
        let file = TableFile { path: path.into(), partition: Vec::new() };
        Self::of_readers(
            [Ok((file, Reader::Held(document.into(), 0)))].into_iter(),
            &Reading::new(Role::Edges),
        )
    }

    /// One `table` of a SQLite file.
    pub fn of_sqlite(table: &sqlite::Table, reading: &Reading) -> Result<Self> {
        let file = TableFile { path: table.path(), partition: Vec::new() };
        Self::of_readers([Ok((file, Reader::Sqlite(table.rows()?.into())))].into_iter(), reading)
    }

    /// The first part.
    pub fn path(&self) -> &Path {
        &self.parts[0].path
    }

    pub fn has_header(&self) -> bool {
        self.parts[0].names.is_some()
    }

    pub fn has_spaces(&self) -> bool {
        self.parts[0].separator == Some(b' ')
    }

    /// Whether a row without a second id names a node, and no edge.
    pub fn lists_lone_nodes(&self) -> bool {
        self.parts[0].lists_lone_nodes
    }

    /// What its reader chose or passed over.
    pub fn remarks(&self) -> Vec<String> {
        let find = self.finder();
        let further = self.parts[1..].iter().find_map(|part| {
            let names = Vec::from_iter(
                part.names
                    .iter()
                    .flatten()
                    .filter(|name| self.has_header() && find(name).is_none()),
            );
            let file = files::name(&part.path);
            (!names.is_empty()).then(|| {
                format!(
                    "not used, since the first part lacks them: the columns {} of {}",
                    listed(&names),
                    excerpt(&file)
                )
            })
        });
        self.parts[0]
            .document
            .iter()
            .filter_map(|document| document.remark.clone())
            .chain(further)
            .collect()
    }

    /// The sampled cells of `column`.
    pub fn sampled(&self, column: usize) -> impl Iterator<Item = &str> + Clone {
        self.sample.iter().filter_map(move |row| row.get(column)).map(String::as_str)
    }

    /// What a message calls `column`.
    pub fn name(&self, column: usize) -> String {
        Some(excerpt(&self.names[column]))
            .filter(|name| !name.is_empty())
            .unwrap_or((column + 1).to_string())
    }

    /// A way to find many columns by name, in any case.
    pub fn finder(&self) -> impl Fn(&str) -> Option<usize> {
        finder(&self.names)
    }

    /// Checks that no two of `columns` have the same name.
    pub fn check_distinct(&self, mut columns: impl Iterator<Item = usize>) -> Result<()> {
        let find = self.finder();
        columns.find(|&at| find(&self.names[at]) != Some(at)).map_or(Ok(()), |at| {
            let problem = format!("has two columns called `{}`", self.name(at));
            Err(FormatError::table(self.path(), problem, "rename one of them"))
        })
    }

    /// The column called `name` in any case, or else the one of that number; -1 is the last.
    pub fn find(&self, name: &str) -> Option<usize> {
        let by_number = || match name.parse::<isize>().ok()? {
            number @ 1.. => Some(number as usize - 1).filter(|&column| column < self.names.len()),
            0 => None,
            number => self.names.len().checked_add_signed(number),
        };
        self.called(name).first().copied().or_else(by_number)
    }

    /// The columns called `name`; or failing that, those called so in another case or with a type after it.
    fn called(&self, name: &str) -> Vec<usize> {
        let loose = name.trim().to_lowercase();
        let tests: [&dyn Fn(&str) -> bool; 3] =
            [&|other| other == name, &|other| other.trim().to_lowercase() == loose, &|other| {
                names::untyped(other).to_lowercase() == loose
            }];
        let fitting = |test: &dyn Fn(&str) -> bool| {
            Vec::from_iter((0..self.names.len()).filter(|&at| test(&self.names[at])))
        };
        tests.into_iter().map(fitting).find(|columns| !columns.is_empty()).unwrap_or_default()
    }

    /// As [`find`](Self::find), for a column that `purpose` needs.
    pub fn column(&self, name: &str, purpose: &'static str) -> Result<usize> {
        if let [first, second, ..] = self.called(name)[..] {
            let problem = format!(
                "the name `{}` fits columns {} and {}",
                excerpt(name),
                first + 1,
                second + 1
            );
            return Err(FormatError::table(
                self.path(),
                problem,
                format!("give {purpose} the column's number"),
            ));
        }
        self.find(name).ok_or_else(|| self.lacks(name, purpose))
    }

    pub fn lacks(&self, name: &str, purpose: &'static str) -> FormatError {
        let found = match self.has_header() {
            true => listed(&self.names),
            false => format!("{}, without a header", self.names.len()),
        };
        FormatError::NoColumn { path: self.path().into(), name: name.into(), purpose, found }
    }

    fn send_blocks(&self, blocks: &mpsc::SyncSender<Result<(Block, usize)>>) -> Result<()> {
        for (index, part) in self.parts.iter().enumerate() {
            let opened = self.opened.lock().ok().and_then(|mut opened| opened.take());
            let mut opened = opened.map_or_else(|| part.reopen(), Ok)?;
            while let Some(block) = opened.next_block()? {
                if blocks.send(Ok((block, index))).is_err() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Reads all rows. Threads `fold` a block of them each into a state that `start` makes, and
    /// `take` is given those states in the table's order, a few at a time.
    pub fn scan<S: Send>(
        &self,
        start: impl Fn() -> S + Sync,
        fold: impl Fn(&mut S, &Row) -> Result<()> + Sync,
        mut take: impl FnMut(Vec<S>) -> Result<()>,
    ) -> Result<()> {
        let round = 2 * rayon::current_num_threads();
        let read = |block: Result<(Block, usize)>| {
            let ((block, part), mut state) = (block?, start());
            let part = &self.parts[part];
            part.rows(
                &block,
                #[inline(always)]
                |line, cells| fold(&mut state, &Row { cells, line, part }),
            )
            .map(|()| state)
        };
        thread::scope(|scope| {
            let (sender, blocks) = mpsc::sync_channel(round);
            let send =
                move || self.send_blocks(&sender).map_err(|error| sender.send(Err(error)).is_ok());
            thread::Builder::new()
                .spawn_scoped(scope, send)
                .map_err(FormatError::io(self.path()))?;
            loop {
                let states: Vec<_> =
                    Vec::from_iter(blocks.iter().take(round)).into_par_iter().map(read).collect();
                if states.is_empty() {
                    return Ok(());
                }
                take(states.into_iter().collect::<Result<_>>()?)?;
            }
        })
    }

    /// What `read` gives for each row, in order.
    pub fn collect<T: Send>(&self, read: impl Fn(&Row) -> Result<T> + Sync) -> Result<Vec<T>> {
        let mut all = Vec::new();
        let push = |items: &mut Vec<T>, row: &Row| read(row).map(|item| items.push(item));
        let keep = |parts: Vec<Vec<T>>| {
            all.extend(parts.into_iter().flatten());
            Ok(())
        };
        self.scan(Vec::new, push, keep).map(|()| all)
    }
}
