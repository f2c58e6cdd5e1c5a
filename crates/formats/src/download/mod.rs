//! Public data sets by name, fetched from their publishers into a cache.

mod transfer;

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use nhop_graph::atomic;

use crate::catalog::{PUBLIC, Public, tu_name};
use crate::container::archive::{Progress, Watch, unpack};
use crate::{FormatError, Import, Result};

/// `import` of the data set called `name`, in any case and with `_` for `-`, which is fetched if need be.
pub(crate) fn resolve(name: &Path, import: &Import, watch: Watch) -> Result<Import> {
    let of = |public: &Public, watch| {
        Ok(Import {
            source: Some(public.fetch(watch)?),
            undirected: import.undirected || public.undirected,
            ..import.clone()
        })
    };
    if let Some(set) = name.to_str().and_then(tu_name) {
        let (name, address) = (
            format!("tu-{set}"),
            format!("https://www.chrsmrrs.com/graphkerneldatasets/{set}.zip"),
        );
        return of(&Public { name: &name, address: &address, undirected: false }, watch);
    }
    let wanted = name.to_string_lossy().replace('_', "-");
    let found = PUBLIC.iter().find(|public| public.name.eq_ignore_ascii_case(&wanted));
    of(found.ok_or_else(|| FormatError::UnknownSource { path: name.into() })?, watch)
}

fn cache() -> Result<PathBuf> {
    let usual = || Some(dirs::cache_dir()?.join("nhop/data"));
    (env::var_os("NHOP_DATA").map(PathBuf::from).or_else(usual)).ok_or_else(|| {
        FormatError::Options("there is no cache folder; set NHOP_DATA to one".into())
    })
}

impl Public<'_> {
    /// The folder that holds the data set, which is downloaded and unpacked unless it is there.
    pub fn fetch(&self, watch: Watch) -> Result<PathBuf> {
        let cache = cache()?;
        let folder = cache.join(self.name);
        if folder.exists() {
            return Ok(folder);
        }
        fs::create_dir_all(&cache).map_err(FormatError::io(&cache))?;
        let lock = cache.join(format!(".{}.lock", self.name));
        let lock = File::create(&lock).map_err(FormatError::io(&lock))?;
        if let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
            watch(Progress {
                action: "waiting for",
                subject: "another download of it",
                done: 0,
                total: None,
            });
            lock.lock().map_err(FormatError::io(&cache))?;
        }
        if folder.exists() {
            return Ok(folder);
        }
        let file = self.address.rsplit('/').next().unwrap_or_default();
        let mirrored = |mirror: String| format!("{}/{file}", mirror.trim_end_matches('/'));
        let (address, archive) =
            (env::var("NHOP_MIRROR").map_or(self.address.into(), mirrored), cache.join(file));
        if !archive.exists() {
            transfer::download(&address, &archive, watch)?;
        }
        let unpacked =
            atomic::write_directory(&folder, false, |staging| unpack(&archive, staging, watch));
        // A damaged archive goes too, so that the next attempt fetches it anew. A full disk is no damage.
        if !matches!(unpacked, Err(FormatError::Io { .. } | FormatError::Graph(_))) {
            fs::remove_file(&archive).map_err(FormatError::io(&archive))?;
        }
        unpacked.map(|()| folder)
    }
}
