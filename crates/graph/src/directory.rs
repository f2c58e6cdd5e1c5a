//! A data set as a directory of `.npy` files and a manifest.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Component, Path, PathBuf};

use nhop_shm::Array;

use crate::manifest::{FORMAT, Manifest, Preamble, Store, VERSION};
use crate::npy::{self, Element, Header};
use crate::{Dataset, GraphError, atomic};

const MANIFEST: &str = "dataset.json";

struct Directory<'a>(&'a Path);

impl Store for Directory<'_> {
    type Reference = PathBuf;

    fn put<T: Element>(
        &self,
        name: &str,
        array: &mut Array<T>,
        shape: &[usize],
    ) -> Result<PathBuf, GraphError> {
        let name = PathBuf::from(format!("{name}.npy"));
        atomic::write(&self.0.join(&name), |file| {
            npy::write_header::<T>(file, shape)?;
            file.write_all(bytemuck::cast_slice(array))
        })?;
        Ok(name)
    }

    fn get<T: Element>(&self, name: &PathBuf, shape: &[usize]) -> Result<Array<T>, GraphError> {
        if !name.components().all(|part| matches!(part, Component::Normal(_))) {
            let problem = format!("{} is outside the data set", name.display());
            return Err(GraphError::damaged(Some(&self.0.join(MANIFEST)), problem));
        }
        let path = self.0.join(name);
        let mut file = File::open(&path).map_err(GraphError::io(&path))?;
        let size = file.metadata().map_err(GraphError::io(&path))?.len();
        let header = Header::read(&mut file, size, &path)?;
        if header.shape() != shape || !header.holds::<T>() {
            let problem = format!("it holds {header}, but {MANIFEST} needs {} {shape:?}", T::DTYPE);
            return Err(GraphError::damaged(Some(&path), problem));
        }
        Ok(Array::map(file, &path, header.data_offset(), header.count())?)
    }
}

impl Dataset {
    /// Whether `path` is a directory that [`save`](Self::save) wrote.
    pub fn is_at(path: &Path) -> bool {
        path.join(MANIFEST).is_file()
    }

    /// Maps the data set in `path`, checking headers, lengths and splits. Edges and features are
    /// not read, so this takes no longer for a larger graph.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, GraphError> {
        let (directory, path) = (Directory(path.as_ref()), path.as_ref().join(MANIFEST));
        let text = fs::read(&path).map_err(GraphError::io(&path))?;
        let damaged = |error| GraphError::damaged(Some(&path), error);
        let Preamble { format, version, requires } =
            serde_json::from_slice(&text).map_err(damaged)?;
        if format != FORMAT {
            return Err(GraphError::damaged(Some(&path), format!("its format is not {FORMAT}")));
        }
        if version > VERSION {
            return Err(GraphError::TooNew { path, needs: format!("format version {version}") });
        }
        if !requires.is_empty() {
            return Err(GraphError::TooNew { path, needs: requires.join(" and ") });
        }
        let manifest: Manifest<PathBuf> = serde_json::from_slice(&text).map_err(damaged)?;
        manifest.get(&directory, &path)
    }

    /// Writes the data set to a new or empty directory, which appears whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), GraphError> {
        self.write(path.as_ref(), false)
    }

    /// As [`save`](Self::save), but replaces a data set at `path`. Other folders are still refused.
    pub fn save_over(&self, path: impl AsRef<Path>) -> Result<(), GraphError> {
        self.write(path.as_ref(), true)
    }

    /// Checks that [`save`](Self::save), or [`save_over`](Self::save_over), would accept `path`.
    pub fn check_destination(path: &Path, over: bool) -> Result<(), GraphError> {
        let empty = fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none());
        if !path.exists() || empty || (over && Self::is_at(path)) {
            return Ok(());
        }
        Err(GraphError::Exists { path: path.into() })
    }

    fn write(&self, path: &Path, over: bool) -> Result<(), GraphError> {
        Self::check_destination(path, over)?;
        self.graph.statistics()?;
        atomic::write_directory(path, over && Self::is_at(path), |staging| {
            let manifest = Manifest::put(&mut self.clone(), &Directory(staging))?;
            atomic::write(&staging.join(MANIFEST), |file| {
                Ok(serde_json::to_writer_pretty(file, &manifest)?)
            })
        })
    }
}
