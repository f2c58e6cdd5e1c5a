//! A data set as a directory of `.npy` files and a manifest.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Component, Path};

use nhop_shm::Array;
use serde::{Deserialize, Serialize};

use crate::checksums::Sealed;
use crate::manifest::{FORMAT, HISTORY, Manifest, Preamble, Store, VERSION};
use crate::npy::{self, Element, Header};
use crate::output::{FolderKind, Update, locate};
use crate::{Dataset, GraphError};

const MANIFEST: &str = FolderKind::Dataset.manifest();

/// The contents of [`MANIFEST`].
#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(flatten)]
    manifest: Manifest<String>,
    /// By the file's name: of each array's values, and of the manifest.
    #[serde(default)]
    checksums: BTreeMap<String, u32>,
}

struct Writer<'a> {
    update: &'a Update,
    checksums: RefCell<BTreeMap<String, u32>>,
}

impl Store for Writer<'_> {
    type Reference = String;

    fn put<T: Element>(
        &self,
        name: &str,
        array: &mut Array<T>,
        shape: &[usize],
    ) -> Result<String, GraphError> {
        let (name, mut sum) = (format!("{name}.npy"), 0);
        self.update.write(&name, |file| {
            npy::write_header::<T>(file, shape)?;
            // In one pass, since the array may be larger than memory.
            bytemuck::cast_slice::<T, u8>(array).chunks(1 << 20).try_for_each(|part| {
                sum = crc32c::crc32c_append(sum, part);
                file.write_all(part)
            })
        })?;
        self.checksums.borrow_mut().insert(name.clone(), sum);
        Ok(name)
    }

    fn get<T: Element>(&self, _: &String, _: &[usize]) -> Result<Array<T>, GraphError> {
        Err(GraphError::damaged(None, "it is still being written"))
    }
}

struct Reader<'a> {
    folder: &'a Path,
    checksums: &'a BTreeMap<String, u32>,
    seals: RefCell<Vec<Sealed>>,
}

impl Store for Reader<'_> {
    type Reference = String;

    fn put<T: Element>(
        &self,
        _: &str,
        _: &mut Array<T>,
        _: &[usize],
    ) -> Result<String, GraphError> {
        Err(GraphError::damaged(Some(self.folder), "it is open for reading"))
    }

    fn get<T: Element>(&self, name: &String, shape: &[usize]) -> Result<Array<T>, GraphError> {
        if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_))) {
            let problem = format!("{name} is outside the data set");
            return Err(GraphError::damaged(Some(&self.folder.join(MANIFEST)), problem));
        }
        let path = locate(self.folder, name);
        let mut file = fs::File::open(&path).map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => GraphError::damaged(Some(&path), "it is missing"),
            _ => GraphError::io(&path)(error),
        })?;
        let size = file.metadata().map_err(GraphError::io(&path))?.len();
        let header = Header::read(&mut file, size, &path).map_err(|error| match error {
            GraphError::Npy { cause, .. } => GraphError::damaged(Some(&path), cause),
            error => error,
        })?;
        if header.shape() != shape || !header.holds::<T>() {
            let problem = format!("it holds {header}, but {MANIFEST} needs {} {shape:?}", T::DTYPE);
            return Err(GraphError::damaged(Some(&path), problem));
        }
        let array = Array::<T>::map(file, &path, header.data_offset(), header.count())?;
        if let Some(&sum) = self.checksums.get(name) {
            let seal = Sealed::new(name.clone(), array.bytes(), sum);
            if seal.is_checked_on_opening() {
                seal.verify()?;
            }
            self.seals.borrow_mut().push(seal);
        }
        Ok(array)
    }

    fn damaged(&self, problem: impl ToString) -> GraphError {
        GraphError::damaged(Some(&locate(self.folder, MANIFEST)), problem)
    }
}

impl Dataset {
    /// Whether `path` is a directory that [`save`](Self::save) wrote.
    pub fn is_at(path: &Path) -> bool {
        FolderKind::Dataset.is_at(path)
    }

    /// Maps the data set in `path`, checking headers, lengths, labels, splits and small arrays. Large tables of
    /// edges and features are not read, so this stays quick; [`verify`](Self::verify) checks those.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, GraphError> {
        let (folder, path) = (path.as_ref(), locate(path.as_ref(), MANIFEST));
        let text = fs::read(&path).map_err(GraphError::io(&path))?;
        let damaged = |error| GraphError::damaged(Some(&path), error);
        let Preamble { format, version, mut requires } =
            serde_json::from_slice(&text).map_err(damaged)?;
        if format != FORMAT {
            return Err(GraphError::damaged(Some(&path), format!("its format is not {FORMAT}")));
        }
        if version > VERSION {
            return Err(GraphError::TooNew { path, needs: format!("format version {version}") });
        }
        requires.retain(|addition| addition != HISTORY);
        if !requires.is_empty() {
            return Err(GraphError::TooNew { path, needs: requires.join(" and ") });
        }
        let Stored { manifest, checksums } = serde_json::from_slice(&text).map_err(damaged)?;
        let found = manifest.checksum().map_err(damaged)?;
        if checksums.get(MANIFEST).is_some_and(|&saved| saved != found) {
            return Err(GraphError::damaged(Some(&path), "it has changed since it was saved"));
        }
        let reader = Reader { folder, checksums: &checksums, seals: RefCell::default() };
        let data = manifest.get(&reader)?;
        Ok(Self { seals: reader.seals.into_inner().into(), ..data })
    }

    /// Writes the data set to a new or empty directory, in which it appears whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), GraphError> {
        self.write(path.as_ref(), false)
    }

    /// As [`save`](Self::save), but replaces a data set at `path`. Other files beside that stay, and other
    /// folders are still refused.
    pub fn save_over(&self, path: impl AsRef<Path>) -> Result<(), GraphError> {
        self.write(path.as_ref(), true)
    }

    /// Checks that [`save`](Self::save), or [`save_over`](Self::save_over), would accept `path`.
    pub fn check_destination(path: &Path, over: bool) -> Result<(), GraphError> {
        match FolderKind::Dataset.check(path) {
            Ok(replaces) if over || !replaces => Ok(()),
            Ok(_) | Err(GraphError::Foreign { .. }) => {
                Err(GraphError::Exists { path: path.into() })
            }
            Err(error) => Err(error),
        }
    }

    fn write(&self, path: &Path, over: bool) -> Result<(), GraphError> {
        Self::check_destination(path, over)?;
        // New checksums must not vouch for old damage.
        self.verify()?;
        self.graph.statistics()?;
        let update = Update::new(path, FolderKind::Dataset)?;
        let writer = Writer { update: &update, checksums: RefCell::default() };
        let manifest = Manifest::put(&mut self.clone(), &writer)?;
        let mut checksums = writer.checksums.into_inner();
        update.write(MANIFEST, |file| {
            checksums.insert(MANIFEST.into(), manifest.checksum()?);
            Ok(serde_json::to_writer_pretty(file, &Stored { manifest, checksums })?)
        })?;
        update.commit(&[])
    }
}
