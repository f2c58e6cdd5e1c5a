//! The public data sets that have a name.

/// A data set that has a name.
pub struct Public<'a> {
    pub name: &'a str,
    pub address: &'a str,
    /// Its publisher's loader adds the reverse edges.
    pub undirected: bool,
}

pub const PUBLIC: &[Public] = &[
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
pub fn tu_name(name: &str) -> Option<&str> {
    let is_plain = |known: &&str| {
        !known.is_empty() && known.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    name.strip_prefix("tu/").filter(is_plain).or_else(|| {
        TU.into_iter()
            .find(|known| *known == name || (*known != "MUTAG" && known.eq_ignore_ascii_case(name)))
    })
}
