//! Zip and tar archives, of which only plain files inside the target folder are ever written.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::path::{Component, Path};

use zip::ZipArchive;

use super::bytes::{Input, MAX_RATIO};
use super::files::{self, open_input};
use crate::{FormatError, Result};

/// How far a download has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// `downloading`, `unpacking` or `waiting for`.
    pub action: &'static str,
    /// The address or the file.
    pub subject: &'a str,
    /// The bytes done.
    pub done: u64,
    /// The bytes in all, if that is known.
    pub total: Option<u64>,
}

pub type Watch<'a> = &'a mut dyn FnMut(Progress);

/// An archive may expand to `MAX_RATIO` times its size, or to this many bytes.
const ALWAYS_ALLOWED: u64 = 1 << 30;
const MAX_FILES: usize = 100_000;

pub fn is_archive(path: &Path) -> bool {
    path.is_file() && matches!(&*files::ending(path), "zip" | "tgz" | "tar")
}

struct Unpacker<'a> {
    archive: &'a Path,
    folder: &'a Path,
    limit: u64,
    done: u64,
    files: usize,
    watch: Watch<'a>,
}

impl Unpacker<'_> {
    fn damaged(&self, cause: impl ToString) -> FormatError {
        FormatError::malformed(self.archive, "a whole archive", cause)
    }

    fn refuse(&self, problem: String) -> FormatError {
        FormatError::table(
            self.archive,
            problem,
            "if you trust it, unpack it yourself and give the folder",
        )
    }

    fn check_room(&self, more: u64) -> Result<()> {
        match self.done.saturating_add(more) <= self.limit && self.files <= MAX_FILES {
            true => Ok(()),
            false => Err(self.refuse(format!(
                "expands beyond the limit of {} bytes or {MAX_FILES} files",
                self.limit
            ))),
        }
    }

    fn put(&mut self, name: &Path, size: u64, mut contents: impl Read) -> Result<()> {
        if !name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(self.refuse(format!("would write {} outside its folder", name.display())));
        }
        self.files += 1;
        self.check_room(size)?;
        let (path, subject) = (self.folder.join(name), self.archive.to_string_lossy());
        let created = fs::create_dir_all(path.parent().unwrap_or(self.folder))
            .and_then(|()| File::create(&path));
        let (mut file, mut buffer) = (created.map_err(FormatError::io(&path))?, vec![0; 1 << 16]);
        loop {
            (self.watch)(Progress {
                action: "unpacking",
                subject: &subject,
                done: self.done,
                total: None,
            });
            let count = contents.read(&mut buffer).map_err(|error| self.damaged(error))?;
            if count == 0 {
                return file.sync_all().map_err(FormatError::io(&path));
            }
            self.check_room(count as u64)?;
            self.done += count as u64;
            file.write_all(&buffer[..count]).map_err(FormatError::io(&path))?;
        }
    }

    fn unzip(&mut self, file: BufReader<File>) -> Result<()> {
        let mut zip = ZipArchive::new(file).map_err(|error| self.damaged(error))?;
        self.check_room(
            zip.decompressed_size().map_or(0, |size| size.try_into().unwrap_or(u64::MAX)),
        )?;
        for index in 0..zip.len() {
            let member = zip.by_index(index).map_err(|error| self.damaged(error))?;
            if member.is_file() {
                self.put(Path::new(&member.name().replace('\\', "/")), member.size(), member)?;
            }
        }
        Ok(())
    }

    fn untar(&mut self, stream: impl Read) -> Result<()> {
        // The limit also covers names and skipped entries, with room for each file's header.
        let mut tar = tar::Archive::new(stream.take(self.limit + 2048 * MAX_FILES as u64));
        for entry in tar.entries().map_err(|error| self.damaged(error))? {
            let entry = entry.map_err(|error| self.damaged(error))?;
            if entry.header().entry_type().is_file() {
                let name = entry.path().map_err(|error| self.damaged(error))?.into_owned();
                self.put(&name, entry.size(), entry)?;
            }
        }
        // The checksum is compared on reaching the end.
        io::copy(&mut tar.into_inner(), &mut io::sink())
            .map(drop)
            .map_err(|error| self.damaged(error))
    }
}

/// Writes the files of `archive` into `folder`. Links and devices are skipped.
pub fn unpack(archive: &Path, folder: &Path, watch: Watch) -> Result<()> {
    let file = open_input(archive).map_err(FormatError::io(archive))?;
    let size = file.metadata().map_err(FormatError::io(archive))?.len();
    let limit = size.saturating_mul(MAX_RATIO).max(ALWAYS_ALLOWED);
    let (mut unpacker, file) =
        (Unpacker { archive, folder, limit, done: 0, files: 0, watch }, BufReader::new(file));
    match &*archive.extension().unwrap_or_default().to_string_lossy().to_lowercase() {
        "zip" => unpacker.unzip(file),
        _ => unpacker.untar(Input::open(archive)?.into_bytes()),
    }
}
