//! A table in one or more text or Parquet files, read as rows of cells on all threads.

pub(crate) mod cell;
pub(crate) mod heading;
mod parquet;
mod part;
mod separator;
mod text;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use foldhash::HashMap;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use self::part::{Layout, Part};
use crate::error::{excerpt, listed};
use crate::{FormatError, Result, files};

const MAX_COLUMNS: usize = 1 << 20;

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
    fn name(self) -> &'static str {
        ["edges", "nodes", "labels", "features", "numbers"][self as usize]
    }
}

/// What is known of a table before it is read.
#[derive(Clone)]
pub(crate) struct Reading<'a> {
    pub role: Role,
    pub separator: Option<u8>,
    /// Whether it has a header, as said of this table and of all tables.
    pub header: (Option<bool>, Option<bool>),
    /// Columns that flags name.
    pub named: Vec<&'a str>,
    /// Whether an id is that of a node read earlier.
    pub is_known: Option<&'a dyn Fn(&str) -> bool>,
    /// Rows may have any number of cells.
    pub is_ragged: bool,
}

impl Reading<'_> {
    pub fn new(role: Role) -> Self {
        let header = (None, None);
        Self { role, separator: None, header, named: Vec::new(), is_known: None, is_ragged: false }
    }
}

enum Block {
    Text(text::TextBlock),
    Cells(parquet::Cells),
}

impl Block {
    #[inline(always)]
    fn rows(&self, path: &Path, visit: impl FnMut(u64, &[&str]) -> Result<()>) -> Result<()> {
        match self {
            Self::Text(block) => block.rows(path, visit),
            Self::Cells(block) => block.rows(visit),
        }
    }
}

fn too_wide(path: &Path, line: u64) -> FormatError {
    let problem = format!("has more columns than the limit of {MAX_COLUMNS}");
    FormatError::line(path, line, problem, "give wide features as a sparse matrix")
}

fn same_name(a: &str, b: &str) -> bool {
    a.trim().to_lowercase() == b.trim().to_lowercase()
}

/// A way to find many of `names`, in any case.
fn finder(names: &[String]) -> impl Fn(&str) -> Option<usize> {
    let columns = || names.iter().enumerate().rev();
    let exact = HashMap::from_iter(columns().map(|(at, name)| (name.as_str(), at)));
    let loose = HashMap::from_iter(columns().map(|(at, name)| (name.to_lowercase(), at)));
    move |name| exact.get(name).or_else(|| loose.get(&name.to_lowercase())).copied()
}

/// One row of data.
pub(crate) struct Row<'a> {
    pub cells: &'a [&'a str],
    /// For Parquet, the row's number.
    pub line: u64,
    layout: &'a Layout,
}

impl Row<'_> {
    pub fn path(&self) -> &Arc<Path> {
        &self.layout.path
    }

    /// Whether a comma in a number is its decimal mark, as it is beside any other separator.
    #[inline]
    pub fn has_decimal_commas(&self) -> bool {
        self.layout.separator.is_some_and(|separator| separator != b',')
    }

    /// Whether a comma in `column` could as well group thousands as mark decimals.
    pub fn may_group(&self, column: usize) -> bool {
        let parts =
            self.cells[column].split_once(',').filter(|_| self.layout.separator != Some(b';'));
        parts.is_some_and(|(whole, fraction)| {
            fraction.len() == 3 && whole.trim_start_matches('-') != "0"
        })
    }

    /// See [`cell::number`].
    #[inline]
    pub fn number(&self, column: usize) -> Option<f64> {
        cell::number(self.cells[column], self.has_decimal_commas())
    }

    /// The id in `column`, which must not be empty.
    #[inline(always)]
    pub fn id(&self, column: usize) -> Result<&str> {
        match self.cells[column] {
            "" => Err(self.refuse(column, "an id", "fill it in, or remove the line")),
            id => Ok(id),
        }
    }

    #[cold]
    pub fn refuse(&self, column: usize, wanted: &str, remedy: &'static str) -> FormatError {
        let own = self.layout.order.as_ref().map_or(column, |order| order[column]);
        let name = self.layout.names.as_ref().and_then(|names| names.get(own));
        let name = name.map(|name| format!(" ({})", excerpt(name))).unwrap_or_default();
        FormatError::Cell {
            path: self.path().to_path_buf(),
            line: self.line,
            column: format!("{}{name}", own + 1),
            text: excerpt(self.cells[column]),
            wanted: wanted.into(),
            remedy,
        }
    }
}

/// A table whose header has been read.
pub(crate) struct Sheet {
    layouts: Vec<Arc<Layout>>,
    /// The first part as it was opened, so that one pass over a pipe works.
    opened: Mutex<Option<Part>>,
    /// The header's names, or else the columns' numbers.
    pub names: Vec<String>,
    /// The first rows of data.
    pub sample: Vec<Vec<String>>,
}

impl Sheet {
    /// Opens the table whose parts are `paths`, or are in them. There must be at least one.
    pub fn open(paths: &[PathBuf], reading: &Reading) -> Result<Self> {
        let (mut layouts, mut opened, mut sample) = (Vec::<Arc<Layout>>::new(), None, Vec::new());
        for path in files::parts(paths)? {
            let first = layouts.first().map(|first| &**first).filter(|first| first.width > 0);
            let (layout, part, rows) = Layout::find(&path, reading, first)?;
            if first.is_none() {
                (layouts, opened, sample) = (Vec::new(), Some(part), rows);
            }
            layouts.push(Arc::new(layout));
        }
        let numbers = || (1..=layouts[0].width).map(|number| number.to_string()).collect();
        let names = layouts[0].names.clone().unwrap_or_else(numbers);
        Ok(Self { layouts, opened: Mutex::new(opened), names, sample })
    }

    /// The first part.
    pub fn path(&self) -> &Path {
        &self.layouts[0].path
    }

    pub fn has_header(&self) -> bool {
        self.layouts[0].names.is_some()
    }

    pub fn has_spaces(&self) -> bool {
        self.layouts[0].separator == Some(b' ')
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
        (self.names.iter().position(|own| own == name))
            .or_else(|| self.names.iter().position(|own| same_name(own, name)))
            .or_else(by_number)
    }

    /// As [`find`](Self::find), for a column that `purpose` needs.
    pub fn column(&self, name: &str, purpose: &'static str) -> Result<usize> {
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
        for (index, layout) in self.layouts.iter().enumerate() {
            let opened = self.opened.lock().ok().and_then(|mut opened| opened.take());
            let mut part = opened.map_or_else(|| Part::reopen(layout), Ok)?;
            while let Some(block) = part.next_block()? {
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
            self.layouts[part]
                .rows(
                    &block,
                    #[inline(always)]
                    |row| fold(&mut state, row),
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
