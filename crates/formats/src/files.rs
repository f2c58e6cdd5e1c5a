//! Opening files and telling their kinds apart.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use nhop_graph::output::open_input;

use crate::{FormatError, Result};

/// The text of `path` as UTF-8, whether it is gzipped or has a byte-order mark.
pub(crate) fn open_text(path: &Path) -> Result<Box<dyn Read + Send>> {
    let mut file = BufReader::new(open_input(path).map_err(FormatError::io(path))?);
    let gzipped = file.fill_buf().map_err(FormatError::io(path))?.starts_with(&[0x1f, 0x8b]);
    let bytes: Box<dyn Read + Send> =
        if gzipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    Ok(Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)))
}

/// The name of `path` in lower case, without a `.gz`.
pub(crate) fn plain_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.strip_suffix(".gz").unwrap_or(&name).into()
}

/// The end of that name, such as `csv`.
pub(crate) fn ending(path: &Path) -> String {
    plain_name(path).rsplit_once('.').map_or("", |(_, ending)| ending).into()
}

/// What `folder` holds, in order, apart from hidden files and markers such as `_SUCCESS`.
pub(crate) fn visible_entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut paths =
        Vec::from_iter(entries.map_err(FormatError::io(folder))?.iter().map(|e| e.path()));
    paths.retain(|path| !plain_name(path).starts_with(['.', '_']));
    paths.sort();
    Ok(paths)
}

/// `paths`, with each folder replaced by the files in it.
pub(crate) fn parts(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut parts = Vec::new();
    for path in paths {
        parts.extend(if path.is_dir() { visible_entries(path)? } else { vec![path.clone()] });
    }
    if let Some(folder) = parts.iter().find(|part| part.is_dir()) {
        let remedy = "save the table without partition_cols, or list its files";
        return Err(FormatError::table(folder, "is a folder inside a table's folder", remedy));
    }
    match (parts.is_empty(), paths.first()) {
        (true, Some(folder)) => Err(FormatError::table(folder, "holds no files", "check the path")),
        _ => Ok(parts),
    }
}

/// What `folder` holds, apart from hidden files and the prose that comes with data.
pub(crate) fn data_entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_prose = |path: &PathBuf| {
        ["readme", "licen", "citing"].iter().any(|word| plain_name(path).contains(word))
    };
    // A link to a folder could lead in a circle.
    let is_link_to_folder = |path: &PathBuf| path.is_symlink() && path.is_dir();
    Ok(visible_entries(folder)?
        .into_iter()
        .filter(|path| !is_prose(path) && !is_link_to_folder(path))
        .collect())
}
