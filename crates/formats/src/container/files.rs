//! Files and folders by their names, and which of them an import has opened.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

use crate::{FormatError, Result};

/// The endings that say how a file is compressed, and not what it holds.
const COMPRESSED: [&str; 5] = [".gz", ".bz2", ".xz", ".zst", ".zstd"];
/// How deep the folders of a partitioned table may nest, which ends a circle of links.
const MAX_PARTITION_DEPTH: usize = 16;

thread_local!(static OPENED: RefCell<Option<BTreeSet<PathBuf>>> = const { RefCell::new(None) });

/// Opens a user's file, which no output may then replace.
pub fn open_input(path: &Path) -> io::Result<File> {
    OPENED.with_borrow_mut(|opened| opened.as_mut().map(|opened| opened.insert(path.into())));
    nhop_graph::output::open_input(path)
}

/// What `read` gives, and the files that it opened on this thread.
pub fn recording<T>(read: impl FnOnce() -> T) -> (T, BTreeSet<PathBuf>) {
    let outer = OPENED.replace(Some(BTreeSet::new()));
    (read(), OPENED.replace(outer).unwrap_or_default())
}

/// The last part of `path`.
pub fn name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into()
}

/// The name of `path` in lower case, without an ending such as `.gz`.
pub fn plain_name(path: &Path) -> String {
    let name = name(path).to_lowercase();
    COMPRESSED.iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(&name).into()
}

/// The end of that name, such as `csv`.
pub fn ending(path: &Path) -> String {
    plain_name(path).rsplit_once('.').map_or("", |(_, ending)| ending).into()
}

/// That name up to its first point.
pub fn stem(path: &Path) -> String {
    plain_name(path).split('.').next().unwrap_or_default().into()
}

/// `path`, or else the same with an ending such as `.gz`, if there is such a file.
pub fn find(path: &Path) -> Option<PathBuf> {
    let with = |ending: &&str| {
        let mut name = path.as_os_str().to_owned();
        name.push(ending);
        PathBuf::from(name)
    };
    [""].iter().chain(&COMPRESSED).map(with).find(|path| path.exists())
}

/// The name before the `=` in `path`, unless it is all a file's name.
pub fn split_name(path: &Path) -> (Option<&str>, &Path) {
    let halves = path.to_str().and_then(|text| text.split_once('='));
    match halves.filter(|(name, _)| !path.exists() && !name.contains('/')) {
        Some((name, file)) => (Some(name), file.as_ref()),
        None => (None, path),
    }
}

/// The reverse of [`split_name`].
pub fn with_name(name: Option<&str>, file: &Path) -> PathBuf {
    let mut path =
        std::ffi::OsString::from(name.map(|name| format!("{name}=")).unwrap_or_default());
    path.push(file);
    path.into()
}

/// What `folder` holds, in order, apart from hidden files and markers such as `_SUCCESS`.
pub fn visible_entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut paths =
        Vec::from_iter(entries.map_err(FormatError::io(folder))?.iter().map(|e| e.path()));
    paths.retain(|path| !plain_name(path).starts_with(['.', '_']));
    paths.sort();
    Ok(paths)
}

/// What `folder` holds, apart from hidden files and the prose that comes with data.
pub fn data_entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_prose = |path: &PathBuf| {
        ["readme", "licen", "citing"].iter().any(|word| plain_name(path).contains(word))
    };
    // A link to a folder could lead in a circle.
    let is_link_to_folder = |path: &PathBuf| path.is_symlink() && path.is_dir();
    let mut entries = visible_entries(folder)?;
    entries.retain(|path| !is_prose(path) && !is_link_to_folder(path));
    Ok(entries)
}

/// Whether `paths` differ only in their numbers, as the parts of one table do.
pub fn are_parts(paths: &[PathBuf]) -> bool {
    let without_numbers = |path: &PathBuf| match plain_name(path) {
        name if name.starts_with("part-") || name.contains('=') => "part".into(),
        name => name.replace(|c: char| c.is_ascii_digit(), ""),
    };
    paths.windows(2).all(|pair| without_numbers(&pair[0]) == without_numbers(&pair[1]))
}

/// One file of a table.
#[derive(Clone)]
pub struct TableFile {
    pub path: PathBuf,
    /// The columns that the folders above it give, as in `year=2024`, and their values.
    pub partition: Vec<(String, String)>,
}

impl TableFile {
    fn gather(self, all: &mut Vec<Self>) -> Result<()> {
        if !self.path.is_dir() {
            all.push(self);
            return Ok(());
        }
        // Their logs say which files are still part of the table.
        for (log, what, remedy) in [
            (
                "_delta_log",
                "a Delta table",
                "save deltalake.DeltaTable(path).to_pandas() as Parquet",
            ),
            (".hoodie", "a Hudi table", "save spark.read.format('hudi').load(path) as Parquet"),
        ] {
            if self.path.join(log).is_dir() {
                return Err(FormatError::unsupported(&self.path, what, remedy));
            }
        }
        for path in visible_entries(&self.path)? {
            let (mut partition, name) = (self.partition.clone(), name(&path));
            if path.is_dir() {
                let halves = name.split_once('=').filter(|_| partition.len() < MAX_PARTITION_DEPTH);
                let (column, value) = halves.ok_or_else(|| {
                    let problem = "is a folder inside a table's folder, and not named COLUMN=VALUE";
                    FormatError::table(&path, problem, "list the table's files")
                })?;
                let value = if value == "__HIVE_DEFAULT_PARTITION__" { "" } else { value };
                partition.push(
                    [column, value]
                        .map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned())
                        .into(),
                );
            }
            Self { path, partition }.gather(all)?;
        }
        Ok(())
    }
}

/// The files of the table whose parts are `paths`, or are in them.
pub fn parts(paths: &[PathBuf]) -> Result<Vec<TableFile>> {
    let mut all = Vec::new();
    for path in paths {
        TableFile { path: path.clone(), partition: Vec::new() }.gather(&mut all)?;
    }
    match (all.is_empty(), paths.first()) {
        (true, Some(folder)) => Err(FormatError::table(folder, "holds no files", "check the path")),
        _ => Ok(all),
    }
}
