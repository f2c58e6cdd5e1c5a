//! Public data sets by name, fetched from their publishers into a cache.

mod transfer;
mod unpack;

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use nhop_graph::atomic;

pub(crate) use self::unpack::{is_archive, unpack};
use crate::{FormatError, Import, Result};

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

type Watch<'a> = &'a mut dyn FnMut(Progress);

/// A data set that has a name.
struct Public<'a> {
    name: &'a str,
    address: &'a str,
    /// Its publisher's loader adds the reverse edges.
    undirected: bool,
}

const PUBLIC: &[Public] = &[
    Public {
        name: "cora",
        address: "https://linqs-data.soe.ucsc.edu/public/lbc/cora.tgz",
        undirected: true,
    },
    Public { name: "reddit", address: "https://data.dgl.ai/dataset/reddit.zip", undirected: false },
    Public {
        name: "ogbn-arxiv",
        address: "http://snap.stanford.edu/ogb/data/nodeproppred/arxiv.zip",
        undirected: false,
    },
    Public {
        name: "ogbn-products",
        address: "http://snap.stanford.edu/ogb/data/nodeproppred/products.zip",
        undirected: true,
    },
    Public {
        name: "ogbn-papers100M",
        address: "http://snap.stanford.edu/ogb/data/nodeproppred/papers100M-bin.zip",
        undirected: false,
    },
    Public {
        name: "ogbn-mag",
        address: "http://snap.stanford.edu/ogb/data/nodeproppred/mag.zip",
        undirected: false,
    },
    Public {
        name: "mag240m",
        address: "https://dgl-data.s3-accelerate.amazonaws.com/dataset/OGB-LSC/mag240m_kddcup2021.zip",
        undirected: false,
    },
    Public { name: "aifb", address: "https://data.dgl.ai/dataset/aifb.tgz", undirected: false },
    Public { name: "mutag", address: "https://data.dgl.ai/dataset/mutag.tgz", undirected: false },
    Public { name: "bgs", address: "https://data.dgl.ai/dataset/bgs.tgz", undirected: false },
    Public { name: "am", address: "https://data.dgl.ai/dataset/am.tgz", undirected: false },
];

/// In capitals, `MUTAG` is TU's set of molecules and not the RDF graph.
const TU: [&str; 12] = [
    "MUTAG",
    "PROTEINS",
    "IMDB-BINARY",
    "IMDB-MULTI",
    "COLLAB",
    "NCI1",
    "NCI109",
    "PTC_MR",
    "DD",
    "ENZYMES",
    "REDDIT-BINARY",
    "REDDIT-MULTI-5K",
];

pub(crate) fn names() -> String {
    Vec::from_iter(PUBLIC.iter().map(|public| public.name).chain(TU).chain(["tu/NAME"])).join(", ")
}

/// The name that `name` gives a set of TUDataset: `tu/NAME`, or one of the best known.
fn tu_name(name: &str) -> Option<&str> {
    let is_plain = |own: &&str| {
        !own.is_empty() && own.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    name.strip_prefix("tu/").filter(is_plain).or_else(|| {
        TU.into_iter()
            .find(|own| *own == name || (*own != "MUTAG" && own.eq_ignore_ascii_case(name)))
    })
}

/// `import` of the data set called `name`, in any case and with `_` for `-`, which is fetched if need be.
pub(crate) fn resolve(name: &Path, import: &Import, watch: Watch) -> Result<Import> {
    let of = |public: &Public, watch| {
        Ok(Import {
            source: Some(public.fetch(watch)?),
            undirected: import.undirected || public.undirected,
            ..import.clone()
        })
    };
    if let Some(own) = name.to_str().and_then(tu_name) {
        let (name, address) = (
            format!("tu-{own}"),
            format!("https://www.chrsmrrs.com/graphkerneldatasets/{own}.zip"),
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
